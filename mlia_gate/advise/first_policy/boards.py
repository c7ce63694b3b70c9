"""Choose the targets that each model ships on, and write the profiles that they need."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from mlia_gate.advise.first_policy.applications import Application
from mlia_gate.advise.first_policy.models import Candidate
from mlia_gate.advise.first_policy.projects import Project
from mlia_gate.advise.first_policy.repository import Repository, holds
from mlia_gate.advise.first_policy.signs import Signs, likeness
from mlia_gate.advise.first_policy.toolchain import Toolchain, VelaCall, npus_in
from mlia_gate.data.targets import BOARDS, BUILT_IN, CORES, DEFAULT, TargetKind, memory_kind
from mlia_gate.engines import vela_config
from mlia_gate.errors import GateError
from mlia_gate.policy import load


class Board(Struct, frozen=True):
    """A target of the policy. One that has keys is a profile."""

    name: str
    kind: TargetKind
    npu: str = ""
    keys: tuple[tuple[str, str], ...] = ()

    @staticmethod
    def built_in(name: str) -> "Board":
        return Board(name, BUILT_IN[name].kind, name if name in BOARDS else "")

    def for_application(self, name: str) -> "Board | None":
        """Return the same hardware under an application's name, if a profile can describe it."""
        if not (self.keys or self.name in BOARDS or self.name in CORES):
            return None
        keys = self.keys or (("accelerator" if self.npu else "cpu", self.name),)
        plain = re.sub(r"[^A-Za-z0-9_]+", "-", name).strip("-")
        return replace(self, name=f"{plain}-{self.name.removeprefix('ethos-')}", keys=keys)


_BESIDE_AN_NPU = {"cortex-m55", "cortex-m85"}
ANY_CORE = Board.built_in("cortex-m")
# One for each build of TFLite Micro, to stand in for a core that is not known.
SOME_CORES = (
    Board.built_in("cortex-m4"),
    Board.built_in("cortex-m55"),
    Board("reference-kernels", "cortex-m", keys=(("kernels", "reference"),)),
)


class Boards:
    def __init__(
        self,
        repository: Repository,
        signs: Sequence[Signs],
        models: Sequence[Candidate],
        given: Sequence[str],
    ) -> None:
        self._repository, self._signs, self._models = repository, signs, models
        self.toolchain = Toolchain(repository)
        self.notes: dict[str, None] = {}
        self._profiles: dict[tuple[tuple[str, str], ...], Board] = {}
        self.given = [
            self._on(target.name, self.toolchain.calls)[0]
            if target.name in BOARDS
            else Board(name, target.kind, target.board.accelerator if target.board else "")
            for name, target in zip(given, load.targets(repository.policy, given), strict=False)
        ]

    def of_compiled(
        self, model: Candidate, applications: Sequence[Application], has_source: bool
    ) -> list[Board]:
        """Return the NPU that a file was compiled for. Vela's options matter only for its source."""
        graph = model.graph
        npus = list(graph.accelerators) or (npus_in(model.file_name) if graph.from_vela else [])
        if graph.backends and not npus:
            return [Board.built_in("cortex-a")]
        if not npus:
            return self.cores(model, applications)
        mode = next(iter(graph.memory_modes), "")
        if memory_kind(mode) not in ("", memory_kind(BOARDS[npus[0]].memory_mode)):
            name = f"{npus[0]}-{memory_kind(mode).lower().replace('_', '-')}"
            return [self._profile(name, {"accelerator": npus[0], "memory-mode": mode})]
        if graph.program or not has_source:
            return [Board.built_in(npus[0])]
        return self._on(npus[0], self._calls(self._projects(model, applications)))

    def of_uncompiled(
        self,
        model: Candidate,
        applications: Sequence[Application],
        beside: Sequence[Candidate],
        registers_an_npu: bool,
    ) -> list[Board]:
        """Return the boards of a file that a build may compile. `beside` share its application."""
        if listing := self._naming_boards(model):
            return _distinct(board for project in listing for board in self._of_board(project))
        files = self._projects(model, applications)
        calls = self._calls(files)
        npus = next(filter(None, self._signs_of_npus(model, applications, beside, calls)), [])
        is_for_the_cpu = any(other.is_array and not other.is_compiled for other in beside)
        has_an_npu = (
            registers_an_npu
            or any(not call.npu for call in calls)
            or self.toolchain.turns_an_npu_on(files)
        )
        if has_an_npu and not (npus or is_for_the_cpu):
            npus = [DEFAULT]
            self.notes[
                f"Nothing says which Ethos-U you have, so {DEFAULT} is a guess. `init --target NAME` chooses another."
            ] = None
        on_npus = _distinct(board for npu in npus for board in self._on(npu, calls))
        return on_npus or self.cores(model, applications)

    def _signs_of_npus(
        self,
        model: Candidate,
        applications: Sequence[Application],
        beside: Sequence[Candidate],
        calls: Sequence[VelaCall],
    ) -> Iterator[list[str]]:
        """Yield the NPUs that each sign gives for an uncompiled model, the nearest sign first."""
        own = [file for application in applications for file in application.project.own]
        yield [call.npu for call in calls if call.npu and call.file in own]
        yield [npu for other in beside for npu in other.graph.accelerators]
        yield self.toolchain.npus_in(own) or npus_in(model.file_name)
        is_for_the_cpu = any(other.is_array for other in beside)
        if not is_for_the_cpu and set(self.toolchain.cores_in(own)) <= _BESIDE_AN_NPU:
            yield [call.npu for call in calls if call.npu]
            anywhere = Counter(npu for other in self._models for npu in other.graph.accelerators)
            yield [npu for npu, _ in anywhere.most_common(1)]
            yield self.toolchain.npus_in(self._projects(model, applications))

    def cores(self, model: Candidate, applications: Sequence[Application]) -> list[Board]:
        """Return the cores that a model's projects name."""
        files = self._projects(model, applications)
        own = [file for application in applications for file in application.project.own]
        cores = self.toolchain.cores_in(own) or self.toolchain.cores_in(files)
        if not cores and any(other.graph.compiled for other in self._models):
            cores = ["cortex-m55"]  # an Ethos-U's usual core
        return _distinct(map(Board.built_in, cores)) or [ANY_CORE]

    def _projects(self, model: Candidate, applications: Sequence[Application]) -> list[str]:
        projects = [one.project for one in applications] or [
            Project(self._repository, model.folder)
        ]
        return [file for project in projects for file in (*project.own, *project.above)]

    def _calls(self, files: Sequence[str]) -> list[VelaCall]:
        """Return the calls of Vela in these files or, if they have none, all."""
        return [call for call in self.toolchain.calls if call.file in files] or self.toolchain.calls

    def _naming_boards(self, model: Candidate) -> list[Project]:
        """Return the folders that list a model in a file of their own, and name their hardware."""
        naming = (
            file.file
            for file in self._signs
            if any(likeness(path, model.name) > 1 for path in file.paths)
        )
        folders = dict.fromkeys(posixpath.dirname(file) for file in naming)
        projects = (
            Project(self._repository, folder) for folder in folders if not holds(folder, model.name)
        )
        return [project for project in projects if self.toolchain.cores_in(project.own)]

    def _of_board(self, project: Project) -> list[Board]:
        """A board may leave Vela to the scripts of a port, whose folder one of its settings names."""
        code = "\n".join(map(self._repository.code, project.own))
        settings = set(re.findall(r"(?m)=[ \t]*([\w-]+)[ \t]*$", code))
        calls = [call for call in self.toolchain.calls if call.file in project.own] or [
            call
            for call in self.toolchain.calls
            if posixpath.basename(posixpath.dirname(call.file)) in settings
        ]
        npus = [call.npu for call in calls if call.npu] or self.toolchain.npus_in(project.own)
        on_npus = [board for npu in npus for board in self._on(npu, calls or self.toolchain.calls)]
        return on_npus or list(map(Board.built_in, self.toolchain.cores_in(project.own)))

    def _on(self, npu: str, calls: Sequence[VelaCall]) -> list[Board]:
        """Return a board for each way in which the team has Vela compile for an NPU."""
        own = [call for call in calls if call.npu == npu] or [
            call for call in calls if not call.npu
        ]
        return _distinct(self._board(npu, call) for call in own or [VelaCall("", ())])

    def _board(self, npu: str, call: VelaCall) -> Board:
        keys = {
            key: value for key, value in call.options if key not in ("accelerator-config", "config")
        }
        ini = self.toolchain.ini_of(call)
        if not ({"system-config", "memory-mode"} & keys.keys()):
            ini, sections = self._only_configuration(ini)
            keys |= sections
        usual = BOARDS[npu]
        system, mode = (
            keys.get("system-config", usual.system_config),
            keys.get("memory-mode", usual.memory_mode),
        )
        try:
            text = self._repository.read(ini).decode(errors="replace") if ini else None
            vela_config.resolve(replace(usual, system_config=system, memory_mode=mode, ini=text))
        except GateError as error:
            self.notes[f"The settings for Vela in `{call.file or ini}` were left out: {error}"] = (
                None
            )
            return Board.built_in(npu)
        if (
            not ini
            and len(keys) <= 2
            and {*keys.values()} <= {usual.system_config, usual.memory_mode}
        ):
            return Board.built_in(npu)
        return self._profile(
            f"{npu}-board", {"accelerator": npu, **({"vela-config": ini} if ini else {}), **keys}
        )

    def _only_configuration(self, named: str) -> tuple[str, dict[str, str]]:
        """Return the team's configuration and its sections, if there is nothing to choose."""
        inis = [named] if named else self.toolchain.inis
        for ini in inis:
            sections = {
                key: self.toolchain.sections(ini, key) for key in ("system-config", "memory-mode")
            }
            if len(inis) == 1 and all(len(names) == 1 for names in sections.values()):
                return ini, {key: names[0] for key, names in sections.items()}
            self.notes[
                f"No script says which sections of `{ini}` Vela is given. Name them in a profile."
            ] = None
        return "", {}

    def _profile(self, name: str, keys: dict[str, str]) -> Board:
        """Return the profile with these keys. A second of one name gets a number."""
        items = tuple(keys.items())
        if items not in self._profiles:
            count = sum(board.name.startswith(name) for board in self._profiles.values())
            numbered = f"{name}-{count + 1}" if count else name
            self._profiles[items] = Board(numbered, "ethos-u", keys["accelerator"], items)
        return self._profiles[items]


def _distinct(boards: Iterable[Board]) -> list[Board]:
    """Keep one of the cores that have the same build of TFLite Micro, and each other board once."""
    found: dict[object, Board] = {}
    for board in boards:
        found.setdefault(CORES.get(board.name, board), board)
    return list(found.values())
