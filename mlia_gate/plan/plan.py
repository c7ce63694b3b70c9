"""The Plan: all that a run has to measure and judge. Later steps see nothing else of the policy."""

import functools
import posixpath
from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

from mlia_gate.data.facts import OutputChoice, Quantization
from mlia_gate.data.options import Resources
from mlia_gate.data.results import Report
from mlia_gate.data.targets import Target
from mlia_gate.engines import installed
from mlia_gate.errors import Unknown
from mlia_gate.formats.c.findings import Declaration
from mlia_gate.formats.table import Format
from mlia_gate.rules.rule import RUNS, Limit, Need
from mlia_gate.rules.waivers import Waiver
from mlia_gate.system.contents import File
from mlia_gate.system.files import encodable


class Version(Struct, frozen=True):
    """Where one version of a model lies, and how it is read."""

    format: Format
    file: File  # for a C file that takes its model in, the file that it names
    quantization: Quantization = "int8"
    calibration: File | None = None
    # Why an old version has today's calibration data: the base lacks the file, or named none.
    borrows_data: Literal["uncommitted", "unnamed"] | None = None
    weights: tuple[File, ...] = ()  # the `.ptd` files beside it
    missing_weights: Unknown | None = None  # in the hook, why there may be more of those
    pointer: File | None = None  # the `.dvc` file that it has to match


class Place(Struct, frozen=True):
    """A model's limits on one target or, with no target, those that need none."""

    target: Target | None
    limits: tuple[Limit, ...]
    old_target: Target | None = None  # the same, if the base has another release of Vela for it


class Source(Struct, frozen=True):
    """The model that a file was generated from."""

    name: str
    is_given: bool  # by the policy
    is_suspected: bool = False  # it counts only if Vela made the base's file of the base's source


class Model(Struct, frozen=True, kw_only=True):
    name: str  # as reports give it
    head: Version | Unknown
    old: Version | Unknown
    general: Place
    places: tuple[Place, ...]
    spare_places: tuple[Place, ...] = ()  # for a compiled model that suits none of its places
    waivers: tuple[Waiver, ...] = ()
    source: Source | Unknown | None = None
    parents: frozenset[int] = frozenset()  # in the hook, those of a merge that have it as it is
    declaration: Declaration | Unknown | None = None  # of a C array
    is_linked: bool = False  # it is an array, and the policy takes it to be deployed as it is
    samples: File | Unknown | None = None
    output: OutputChoice = None
    lost_limits: Unknown | None = None  # it has moved or is new, and an override misses it
    files: frozenset[str] = frozenset()  # its verdict depends on these, and on those of its source
    is_judged: bool = True  # in the hook, a build product only serves the models that need it

    @property
    def is_converted(self) -> bool:
        return isinstance(self.head, Version) and self.head.format.converted


class Total(Struct, frozen=True, kw_only=True):
    """The limits on the sum of some models, on one target."""

    name: str
    target: Target
    members: tuple[str, ...]
    required: tuple[str, ...]  # the members that may not lack this target
    limits: tuple[Limit, ...]
    waivers: tuple[Waiver, ...] = ()
    files: frozenset[str] = frozenset()  # that its limits are read from


class Invocation(Struct, frozen=True):
    """How another command, run in the same folder, names the inputs of this run."""

    options: tuple[str, ...] = ()  # for its policy, its targets and its base
    folder: str = "."  # from the working directory to the policy's folder

    def argument(self, model: str) -> str:
        """Return a model's path in a form that is neither an option nor an exclusion."""
        path = posixpath.normpath(posixpath.join(self.folder, model))
        return encodable(f"./{path}" if path.startswith(("-", "!")) else path)


class Plan(Struct, frozen=True, dict=True, kw_only=True):
    models: tuple[Model, ...]  # each one's source is among them, and so is each member of a total
    totals: tuple[Total, ...] = ()
    resources: Resources = Resources()
    tosa_engine: str = "converter"
    waivers: tuple[Waiver, ...] = ()  # of any model, also one that this run leaves out
    has_own_targets: bool = True  # those of the policy, so a waiver that is not needed is unused
    uses_base_policy: bool = False  # so a waiver that the change itself adds does not count
    once_merged: "Plan | None" = None  # then the head's policy applies, if that is another
    invocation: Invocation = Invocation()
    files: frozenset[str] = frozenset()  # every verdict depends on these
    model_files: frozenset[str] = frozenset()  # also of the models that this run leaves out
    absent: dict[str, str] = {}  # each path that the checkout lacks, with the error for it
    report: Report  # what is known before anything is measured

    @functools.cached_property
    def by_name(self) -> dict[str, Model]:
        return {model.name: model for model in self.models}

    @property
    def _all_models(self) -> tuple[Model, ...]:
        """Its models, also as the head's policy has them."""
        return self.models + (self.once_merged.models if self.once_merged else ())

    def chain(self, model: Model) -> Iterator[Model]:
        """Yield a model, its source, that one's source, and so on."""
        yield model
        while isinstance(model.source, Source):
            yield (model := self.by_name[model.source.name])

    @property
    def files_of_verdicts(self) -> frozenset[str]:
        """Each file that some verdict of this run depends on."""
        return self.files.union(*(m.files for m in self.models), *(t.files for t in self.totals))

    @property
    def inputs(self) -> frozenset[str]:
        """Each file that a report may not replace."""
        own = self.files_of_verdicts | self.model_files
        return own | self.once_merged.inputs if self.once_merged else own

    @property
    def old_files(self) -> list[File]:
        """The files of the old versions that lie in git."""
        olds = (model.old for model in self._all_models if isinstance(model.old, Version))
        files = (file for old in olds for file in (old.file, old.calibration, *old.weights))
        return [file for file in dict.fromkeys(files) if file and file.blobs]

    @property
    def releases(self) -> list[str]:
        """The releases of Vela that the run may need, besides the gate's own."""
        places = (place for model in self._all_models for place in model.places)
        targets = (target for place in places for target in (place.target, place.old_target))
        boards = (target.board for target in targets if target and target.board)
        return sorted({board.release for board in boards if not installed.is_own_vela(board)})

    @property
    def needs(self) -> set[Need | None]:
        places = (place for model in self._all_models for place in (model.general, *model.places))
        return {limit.rule.needs for place in places for limit in place.limits}

    @property
    def extras(self) -> list[str]:
        """What the Action has to install for it, by the names of the files in `requirements/`."""
        versions = (version for model in self.models for version in (model.head, model.old))
        wanted = {
            "tosa" if self.tosa_engine == "converter" else "tosa-checker": "tosa" in self.needs,
            "tensorflow": any(isinstance(v, Version) and v.format.converted for v in versions),
            "run": bool(self.needs & set(RUNS)) or any(model.samples for model in self.models),
        }
        more = self.once_merged.extras if self.once_merged else []
        return sorted({name for name in wanted if wanted[name]}.union(more))

    @property
    def base_name(self) -> str:
        return self.report.changes.ref if self.report.changes else ""
