"""The Plan: all that a run has to measure and judge. Later steps see nothing else of the policy."""

from typing import TYPE_CHECKING

from msgspec import Struct

from mlia_gate.data.facts import Quantization
from mlia_gate.data.results import Report
from mlia_gate.data.targets import Target
from mlia_gate.engines import installed
from mlia_gate.errors import Unknown
from mlia_gate.formats.table import Format
from mlia_gate.policy.keys import Limits, Waiver
from mlia_gate.rules.rule import RUNS, Limit, Need
from mlia_gate.system.contents import File

if TYPE_CHECKING:
    from mlia_gate.formats.c.declaration import Declaration

__all__ = ["Limits", "Model", "Place", "Plan", "Total", "Version", "Waiver"]


class Version(Struct, frozen=True):
    """Where one version of a model lies, and how it is read."""

    format: Format
    file: File  # for a C file that takes its model in, the file that it names
    quantization: Quantization = "int8"
    calibration: File | None = None
    borrows_data: bool = False  # git has no calibration data for this old version, so it is today's
    weights: tuple[File, ...] = ()  # the `.ptd` files beside it


class Place(Struct, frozen=True):
    target: Target | None
    old_target: Target | None  # the same, with the release of Vela that the base has
    limits: tuple[Limit, ...]


class Model(Struct, frozen=True):
    name: str  # as reports give it
    head: Version | Unknown
    base: Version | Unknown
    general: Place  # with the rules that need no target
    places: tuple[Place, ...]
    spare: tuple[Place, ...]  # for a compiled model that suits none of its places
    waivers: tuple[Waiver, ...]
    is_copy: bool  # an array, or a file that the policy gives a `source`
    sources: tuple[str, ...] | Unknown  # the models that it may have been generated from
    source_is_given: bool  # by the policy
    kin: tuple[str, ...]  # their sources, and the other files that were made of them
    declaration: "Declaration | Unknown | None"  # of a C array
    samples: File | None
    in_a_total: bool  # or the source of a model that is


class Total(Struct, frozen=True):
    """The limits on the sum of some models, on one target."""

    name: str
    target: Target
    members: tuple[str, ...]
    limits: tuple[Limit, ...]
    waivers: tuple[Waiver, ...]


class Plan(Struct, frozen=True):
    families: tuple[tuple[Model, ...], ...]  # a generated file is judged together with its source
    totals: tuple[Total, ...]
    limits: Limits
    tosa_engine: str
    waivers: tuple[Waiver, ...]
    own_targets: bool  # those of the policy, so that a waiver that is not needed is unused
    inputs: frozenset[str]  # the files that the run reads
    report: Report  # what is known before anything is measured

    @property
    def models(self) -> list[Model]:
        return [model for family in self.families for model in family]

    @property
    def old_files(self) -> list[File]:
        """The files of the old versions that are not on the disk."""
        olds = (model.base for model in self.models if isinstance(model.base, Version))
        files = (file for old in olds for file in (old.file, old.calibration, *old.weights))
        return [file for file in dict.fromkeys(files) if file and file.old]

    @property
    def releases(self) -> list[str]:
        """The releases of Vela that the run may need, besides the gate's own."""
        places = (place for model in self.models for place in model.places)
        targets = (each for place in places for each in (place.target, place.old_target))
        boards = (target.board for target in targets if target and target.board)
        return sorted({board.release for board in boards if not installed.is_own_vela(board)})

    @property
    def needs(self) -> set[Need | None]:
        places = (place for model in self.models for place in (model.general, *model.places))
        return {limit.rule.needs for place in places for limit in place.limits}

    @property
    def extras(self) -> list[str]:
        """What the Action has to install for it, by the names of the files in `requirements/`."""
        versions = (each for model in self.models for each in (model.head, model.base))
        wanted = {
            "tosa" if self.tosa_engine == "converter" else "tosa-checker": "tosa" in self.needs,
            "tensorflow": any(isinstance(v, Version) and v.format.converted for v in versions),
            "run": bool(self.needs & set(RUNS)) or any(model.samples for model in self.models),
        }
        return sorted(name for name in wanted if wanted[name])

    @property
    def base_name(self) -> str:
        return self.report.changes.ref if self.report.changes else ""
