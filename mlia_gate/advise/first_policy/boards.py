"""Choose the boards that a model ships on."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterator, Sequence

from mlia_gate.advise.first_policy.applications import Application
from mlia_gate.advise.first_policy.hardware import ANY_CORE, Board, Profiles, distinct
from mlia_gate.advise.first_policy.models import Candidate
from mlia_gate.advise.first_policy.projects import Project
from mlia_gate.advise.first_policy.repository import Repository, holds
from mlia_gate.advise.first_policy.signs import Signs, likeness
from mlia_gate.advise.first_policy.toolchain import Toolchain, VelaCall, npus_in
from mlia_gate.data.targets import BOARDS, DEFAULT
from mlia_gate.policy import load

_BESIDE_AN_NPU = ("cortex-m55", "cortex-m85")  # the first is the usual one
_SETTING = r"(?m)=[ \t]*([\w-]+)[ \t]*$"


class Boards:
    def __init__(
        self,
        repository: Repository,
        signs: Sequence[Signs],
        models: Sequence[Candidate],
        given: Sequence[str],
    ) -> None:
        """`given` are the targets of the command line."""
        self._repository, self._signs = repository, signs
        self._npus = Counter(npu for model in models for npu in model.graph.accelerators)
        self.toolchain = Toolchain(repository)
        self._profiles = Profiles(self.toolchain)
        self.notes = self._profiles.notes
        self.given = distinct(map(self._given, given))

    def _given(self, name: str) -> Board:
        (target,) = load.targets(self._repository.policy, [name])
        if target.name in BOARDS:
            return self._profiles.as_compiled(target.name, self.toolchain.calls)[0]
        return Board(target.name, target.kind, target.board.accelerator if target.board else "")

    def of_compiled(
        self, model: Candidate, application: Application | None, has_source: bool
    ) -> list[Board]:
        """Return the NPU that a file was compiled for. Vela's options matter only with a source."""
        graph = model.graph
        npus = list(graph.accelerators) or (npus_in(model.file_name) if graph.from_vela else [])
        if not npus:
            is_for_linux = bool(graph.backends)
            return [Board.built_in("cortex-a")] if is_for_linux else self.cores(model, application)
        if graph.program or not has_source:
            return [self._profiles.in_mode(npus[0], "".join(graph.memory_modes[:1]))]
        return self._profiles.as_compiled(npus[0], self._calls(self._project(model, application)))

    def of_uncompiled(
        self,
        model: Candidate,
        application: Application | None,
        beside: Sequence[Candidate],
        registers_an_npu: bool,
    ) -> list[Board]:
        """Return the boards of a file that a build may compile. `beside` are its neighbours."""
        if listing := self._boards_that_list(model):
            return distinct(board for project in listing for board in self._of_board(project))
        project = self._project(model, application)
        calls = self._calls(project)
        npus = next(filter(None, self._signs_of_npus(model, project, beside)), [])
        runs_vela = any(not call.npu for call in calls)
        has_an_npu = registers_an_npu or runs_vela or self.toolchain.turns_an_npu_on(project.files)
        if has_an_npu and not (npus or _has_an_array(beside)):
            npus = [DEFAULT]
            self.notes.append(
                f"Nothing says which Ethos-U you have, so {DEFAULT} is a guess. "
                "`init --target NAME` chooses another."
            )
        return self._on(npus, calls) or self.cores(model, application)

    def _signs_of_npus(
        self, model: Candidate, project: Project, beside: Sequence[Candidate]
    ) -> Iterator[list[str]]:
        """Yield the NPUs that each sign gives for an uncompiled model, the nearest sign first."""
        toolchain = self.toolchain
        yield [call.npu for call in toolchain.calls if call.npu and call.file in project.own]
        yield [npu for other in beside for npu in other.graph.accelerators]
        yield toolchain.npus_in(project.own) or npus_in(model.file_name)
        # The other signs may be another application's.
        cores = toolchain.cores_in(project.own)
        if not _has_an_array(beside) and all(core in _BESIDE_AN_NPU for core in cores):
            yield [call.npu for call in self._calls(project) if call.npu]
            yield [npu for npu, _ in self._npus.most_common(1)]
            yield toolchain.npus_in(project.above)

    def cores(self, model: Candidate, application: Application | None) -> list[Board]:
        """Return the cores that a model's project names."""
        project = self._project(model, application)
        cores = self.toolchain.cores_in(project.own) or self.toolchain.cores_in(project.above)
        if not cores and self._npus:
            cores = [_BESIDE_AN_NPU[0]]
        return distinct(map(Board.built_in, cores)) or [ANY_CORE]

    def _project(self, model: Candidate, application: Application | None) -> Project:
        return application.project if application else Project(self._repository, model.folder)

    def _calls(self, project: Project) -> list[VelaCall]:
        """Return a project's calls of Vela or, if it has none, all."""
        calls = self.toolchain.calls
        return [call for call in calls if call.file in project.files] or calls

    def _on(self, npus: Sequence[str], calls: Sequence[VelaCall]) -> list[Board]:
        return distinct(board for npu in npus for board in self._profiles.as_compiled(npu, calls))

    def _boards_that_list(self, model: Candidate) -> list[Project]:
        """Return the other folders that have a model's path in a file, and that name their core."""
        folders = dict.fromkeys(
            posixpath.dirname(file.file)
            for file in self._signs
            if any(likeness(path, model.name) > 1 for path in file.paths)
        )
        others = (folder for folder in folders if not holds(folder, model.name))
        projects = (Project(self._repository, folder) for folder in others)
        return [project for project in projects if self.toolchain.cores_in(project.own)]

    def _of_board(self, project: Project) -> list[Board]:
        """Return a board's targets. It may leave Vela to a port, whose folder a setting names."""
        toolchain = self.toolchain
        settings = re.findall(_SETTING, "\n".join(map(self._repository.code, project.own)))
        own = [call for call in toolchain.calls if call.file in project.own]
        of_its_port = [
            call
            for call in toolchain.calls
            if posixpath.basename(posixpath.dirname(call.file)) in settings
        ]
        calls = own or of_its_port
        npus = [call.npu for call in calls if call.npu] or toolchain.npus_in(project.own)
        cores = map(Board.built_in, toolchain.cores_in(project.own))
        return self._on(npus, calls or toolchain.calls) or list(cores)


def _has_an_array(models: Sequence[Candidate]) -> bool:
    """Tell whether the firmware links a model, so that no build step compiles those beside it."""
    return any(model.is_array and not model.is_compiled for model in models)
