"""What can be asked of an engine. A request holds the arguments, and is its own cache key."""

import platform
from typing import Any, ClassVar, cast

from msgspec import Struct

from mlia_gate.data.facts import (
    Build,
    Conversion,
    Disagreement,
    Edit,
    LayerCost,
    Quantization,
    Score,
    Tosa,
)
from mlia_gate.data.graph import Graph
from mlia_gate.data.targets import Board, Kernels
from mlia_gate.engines import installed
from mlia_gate.system.contents import Snapshot


class Request(Struct, frozen=True, tag=True):
    function: ClassVar[str]  # under `engines`, and only imported when the cache has no answer
    answer: ClassVar[Any]  # its type
    label: ClassVar[str] = "Vela"  # for messages
    module: ClassVar[str] = ""  # a native one that it needs, and that is safe to fork with

    def environment(self) -> object:
        """Return what the answer depends on, besides the request and the gate's own code."""
        return installed.version(installed.VELA), installed.vela_ini()

    def release(self) -> str:
        """Return the release of Vela that must be installed first, if any."""
        return ""

    def weight(self) -> int:
        """Return about how long it takes, so that the longest can start first."""
        return 0


class Compile(Request, frozen=True):
    model: Snapshot
    board: Board
    builds: tuple[Kernels, ...]
    figures: bool  # without them it is much quicker
    function, answer = "vela.compiler.measure", cast(Any, Build)
    module = "ethosu.regor"

    def release(self) -> str:
        return "" if installed.is_own_vela(self.board) else self.board.release

    def weight(self) -> int:
        return self.model.size * (16 if self.figures else 2)


class CompileEdited(Compile, frozen=True):
    edit: Edit
    function, answer = "vela.compiler.measure_edited", tuple[Graph, Build]


class EarlierLayers(Request, frozen=True):
    model: Snapshot
    board: Board
    function, answer = "vela.compiler.earlier_layers", list[LayerCost]


class Constraints(Request, frozen=True):
    board: Board
    function, answer = "vela.compiler.constraints", dict[str, list[str]]


class AsItIs(Request, frozen=True):
    model: Snapshot
    board: Board | None
    builds: tuple[Kernels, ...]
    function, answer, label = "as_is.measure", Build, "Planning the memory"


class Legalize(Request, frozen=True):
    model: Snapshot
    engine: str
    text: bool
    function, answer, label = "tosa.legalize.measure", Tosa, "The TOSA engine"

    def environment(self) -> object:
        return installed.version(installed.TOSA_ENGINES[self.engine])

    def weight(self) -> int:
        return self.model.size + (1 << 20)  # it is slow to start


class Convert(Request, frozen=True):
    model: Snapshot
    quantization: Quantization
    calibration: Snapshot | None
    function, answer, label = "convert.convert", Conversion, "TensorFlow"

    def environment(self) -> object:
        return installed.tensorflow_version(), *map(installed.version, ("keras", "numpy"))

    def weight(self) -> int:
        return self.model.size


class Run(Request, frozen=True):
    model: Snapshot
    label = "Running the model"

    def environment(self) -> object:
        return tuple(map(installed.version, (installed.LITERT, installed.MICRO, "numpy")))

    def weight(self) -> int:
        return self.model.size * 100


class RunSamples(Run, frozen=True):
    samples: Snapshot
    most_bytes: int  # that an array may unpack to
    output: int
    edit: Edit | None
    function, answer = "run.score.measure", Score


class Compare(Run, frozen=True):
    on_cpu: tuple[int, ...]
    function, answer = "run.compare.measure", Disagreement | None


class Delegate(Run, frozen=True):
    function, answer = "run.xnnpack.measure", list[int]

    def environment(self) -> object:
        return installed.version(installed.LITERT), platform.machine()
