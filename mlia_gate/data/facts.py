"""What the engines measure. Facts depend on bytes and options alone, so they can be cached."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from mlia_gate.data.graph import Port
from mlia_gate.data.targets import Kernels

Quantization = Literal["int8", "int16x8", "none"]
OutputChoice = str | int | None  # a name or an index of the output that is scored
# Why an operator is on the CPU.
CpuCause = Literal[
    "constraint",  # it breaks a constraint, which Vela names
    "unsupported",  # the NPU has no such operator
    "ignored",  # the profile lists it under `ignore-ops`
    "unexplained",  # Vela named no constraint
    "compiled",  # the file was compiled or exported so, and does not say why
    "no-npu",  # the whole model runs on the CPU
]


class Edit(Struct, frozen=True):
    """A change to a copy of a model, to measure what it would gain."""

    integer_io: bool = False
    prune: float | Literal["2:4"] = 0.0
    clusters: int = 0

    @property
    def changes_weights(self) -> bool:
        return bool(self.prune or self.clusters)


class Placed(Struct, frozen=True, array_like=True):
    """An operator that is left on the CPU."""

    subgraph: int
    index: int
    cause: CpuCause
    reasons: tuple[str, ...] = ()  # the cause in words, which are Vela's for a constraint


class LayerCost(Struct, frozen=True, array_like=True):
    subgraph: int
    index: int
    cycles: int
    macs: int
    utilization: float
    memory_bound: bool
    sram: int

    @property
    def key(self) -> tuple[int, int]:
        return self.subgraph, self.index

    @staticmethod
    def of(key: tuple[int, int], steps: Sequence[Sequence[int]], units: int) -> "LayerCost":
        """Add up an operator's steps. Each has its cycles, those spent computing, MACs and SRAM."""
        cycles, computing, macs = (sum(step[column] for step in steps) for column in range(3))
        utilization = macs / (cycles * units) if cycles else 0.0
        sram = max(step[3] for step in steps)
        return LayerCost(*key, cycles, macs, utilization, cycles > 1.5 * computing, sram)


class Memory(Struct, frozen=True):
    flash: int
    arena: int | None  # the planned tensors; None where a shape is unknown
    arena_needed: int | None  # with variables and TFLite Micro's bookkeeping
    sram: int | None  # Vela's figure; None where it did not look
    arena_in_sram: bool
    by_build: dict[Kernels, int] = {}  # the arena that each build needs, of which the most counts
    # An ExecuTorch program has a second pool, for the NPU's scratch and the kernels' workspace.
    scratch: int | None = None
    temp_pool: int | None = None
    in_use: tuple[tuple[int, int, int], ...] = ()  # with no NPU, the planned bytes at each operator


class Performance(Struct, frozen=True):
    cycles: int
    clock_hz: float
    weights: int  # bytes of encoded weights and other constants
    areas: tuple[tuple[str, int, int], ...]  # name, bytes used, bytes moved
    layers: tuple[LayerCost, ...]  # in the order of the schedule


class CpuLayer(Struct, frozen=True, array_like=True):
    """The estimated work of one operator of the first subgraph, on the CPU."""

    index: int
    instructions: int | None
    why_unknown: str = ""
    costed_as: str = ""  # the kernel whose cost it takes, if its own was not measured
    cheaper: str = ""  # a nearby form that costs less. Only the dearest layers are asked


class CpuWork(Struct, frozen=True):
    """The estimated work of the CPU in one inference."""

    build: Kernels  # of a target's builds, the one that takes the most
    instructions: int | None  # None if those of a layer are unknown
    layers: tuple[CpuLayer, ...]  # the dearest first
    other_builds: dict[Kernels, int] = {}  # what each of the others takes


class Build(Struct, frozen=True):
    """A model as it would be deployed on one target."""

    cpu_ops: tuple[Placed, ...]
    segments: int
    # The deployed operators in order, by subgraph and index. NPU segments have the index -1.
    order: tuple[tuple[int, int], ...] = ()
    memory: Memory | None = None  # None when only placement was measured
    performance: Performance | None = None
    digest: str = ""  # the SHA-256 of the file that Vela wrote
    cpu_work: CpuWork | None = None  # None for an ExecuTorch program


class TosaOperation(Struct, frozen=True, array_like=True):
    name: str  # in MLIR, such as `tfl.unidirectional_sequence_lstm`
    operator: tuple[int, int] | None  # its subgraph and index in the model
    location: str
    fault: str  # why it does not legalize; empty if it does
    attributes: str = ""


class Tosa(Struct, frozen=True):
    engine: str  # its name and version
    compatible: bool
    operations: tuple[TosaOperation, ...]  # the converter lists only those with a fault
    used: tuple[str, ...]  # the TOSA operators; empty where the engine stopped at a fault
    mlir: str = ""  # only when asked for
    mlir_before: str = ""


class ConversionError(Struct, frozen=True):
    # NEEDS_FLEX_OPS, NEEDS_CUSTOM_OPS, UNSUPPORTED_CONTROL_FLOW_V1, GPU_NOT_COMPATIBLE, UNKNOWN,
    # or the gate's own DYNAMIC_SHAPE
    kind: str
    message: str
    operator: str = ""  # such as `tf.MaxPool3D`
    layer: str = ""


class Conversion(Struct, frozen=True):
    """A Keras model or a SavedModel after the TFLite converter."""

    tflite: bytes  # empty when the converter refused
    errors: tuple[ConversionError, ...]  # empty when it converted
    inputs: tuple[Port, ...]  # the source's own signature, before the batch is fixed at 1
    outputs: tuple[Port, ...]
    quantization: Quantization
    calibrated: bool  # on the user's data, not on random numbers
    # By its name in the signature, what Keras calls each output. They are in the model's order.
    keras_outputs: dict[str, tuple[str, ...]] = {}


class Labelled(Struct, frozen=True):
    classes: dict[int, tuple[int, int]]  # for each label, how many were right, and of how many

    @property
    def accuracy(self) -> float:
        return sum(right for right, _ in self.classes.values()) / self.seen

    @property
    def seen(self) -> int:
        return sum(seen for _, seen in self.classes.values())

    @property
    def commonest(self) -> int:
        return max(self.classes, key=lambda label: self.classes[label][1])

    @property
    def weakest(self) -> int:
        return min(self.classes, key=self.of)

    @property
    def recall(self) -> float:
        """That of the weakest class."""
        return self.of(self.weakest)

    def of(self, label: int) -> float:
        right, seen = self.classes.get(label, (0, 1))
        return right / seen


class Deviation(Struct, frozen=True):
    """How far the answers lie from `y`, by one measure."""

    of_model: float
    of_constant: float  # of one answer for all the samples. It is 0 if `y` is constant


class Score(Struct, frozen=True):
    """How a model did on some samples. Text in place of a figure says why `y` does not give it."""

    samples: int
    runtime: str
    labelled: Labelled | str
    relative_error: Deviation | str
    absolute_error: Deviation | str
    clipped: float | None  # the share of the first input's values that lie outside its range
    steps: int | None  # of that range's 256, how many the values span


class Disagreement(Struct, frozen=True):
    """Where TFLite Micro stops, or parts from LiteRT."""

    index: int | None  # in the first subgraph
    cause: Literal["stops", "differs"]
    reason: str
