"""Try a policy on today's models, and correct it until a waiver covers each fault that is left."""

import itertools
from collections import defaultdict
from collections.abc import Collection, Sequence

from msgspec.structs import replace

from mlia_gate import checking
from mlia_gate.advise.first_policy import corrections, covering, layout, lines, wiring
from mlia_gate.advise.first_policy.applications import Application
from mlia_gate.advise.first_policy.corrections import faults
from mlia_gate.advise.first_policy.hardware import ANY_CORE, SOME_CORES, Board, distinct
from mlia_gate.advise.first_policy.origins import Origin
from mlia_gate.advise.first_policy.repository import Repository, holds
from mlia_gate.advise.first_policy.wiring import Use, Wiring
from mlia_gate.data.options import Options
from mlia_gate.data.results import Report, Result, verdict_of
from mlia_gate.data.units import some
from mlia_gate.errors import GateError
from mlia_gate.plan.make import make
from mlia_gate.policy import load
from mlia_gate.system.files import read_named

_MOST_ROUNDS = 8


class Trials:
    def __init__(
        self,
        repository: Repository,
        applications: Sequence[Application],
        wirings: Sequence[Wiring],
        pin: str,
        left_out: dict[str, str],
        options: Options,
    ) -> None:
        self._repository, self._pin, self.left_out = repository, pin, left_out
        self._options = replace(options, targets=(), figures=False)
        self._is_core_given = bool(options.targets)
        self._applications, self.wirings = applications, list(wirings)
        self.homes = wiring.homes(wirings)
        self.notes: list[str] = []
        self._results: list[Result] = []
        self._engines: dict[str, str] = {}

    @property
    def idle(self) -> list[Application]:
        """The applications that could run a model, and that have none."""
        used = {application for one in self.wirings for application in one.applications}
        return [one for one in self._applications if not (one in used or one.is_a_library)]

    def text(self) -> str:
        return layout.text(self._repository, self.homes, self.idle, self._pin, self.left_out)

    def run(self, text: str, only: Collection[str] = ()) -> Report:
        """Check a policy as if nothing had changed since the base, so that each rule has a say.

        With `only`, just those models and their sources are checked again.
        """
        own = self._repository.policy
        path = own.locate(load.FILE_NAMES[0])
        policy = load.at(
            path, lambda file: text.encode() if file == path else read_named(file, own.root)
        )
        assert policy
        present = [one.model.name for one in self.wirings]
        # To search for the models again would take longer than to check them.
        policy = replace(policy, models=covering.exactly(present))
        options = replace(self._options, models=[own.locate(name) for name in only])
        plan = make(policy, options, self._repository.tree)
        unchanged = tuple(replace(model, old=model.head) for model in plan.models)
        report = checking.carry_out(replace(plan, models=unchanged), options)
        checked = {result.model for result in report.results}
        kept = [r for r in self._results if r.model in present and r.model not in checked]
        self._results = sorted((*kept, *report.results), key=lambda result: result.order)
        self._engines |= report.engines
        verdict = verdict_of(self._results, report.errors)
        return replace(report, results=tuple(self._results), verdict=verdict, engines=self._engines)

    def settle(self) -> tuple[str, Report]:
        """Return the corrected policy, without waivers, and its report."""
        report = self.run(self.text())
        if self._choose_cores(report) | self._drop_refused_boards(report):
            report = self.run(self.text())
        if self._do_without_assertions(report):
            report = self.run(self.text())
        for _ in range(_MOST_ROUNDS):
            before = self._wanted()
            self._correct(report)
            after = self._wanted()
            if before == after:
                break
            report = self.run(self.text(), [name for name in after if after[name] != before[name]])
        return self.text(), report

    def _wanted(self) -> dict[str, lines.Wanted]:
        return {
            one.model.name: lines.of_model(one, self._pin, one.model.is_array)
            for one in self.wirings
        }

    def _choose_cores(self, report: Report) -> bool:
        """Where the core is not known and the worst build fails, take one that the models fit."""
        failing = {result.model for result, _ in faults(report) if result.target}
        groups = [group for group in self._with_unknown_cores() if failing & _shipping(group)]
        if self._is_core_given or not groups:
            return False
        unknown = [_uses_on_any_core(group) for group in groups]
        for use in itertools.chain(*unknown):
            use.boards = list(SOME_CORES)
        failed = [result for result, _ in faults(self.run(self.text()))]
        for group, uses in zip(groups, unknown, strict=True):
            names = _shipping(group)
            core = _best_core([result for result in failed if result.model in names])
            for use in uses:
                use.boards = [core]
            if core != ANY_CORE:
                self.notes.append(
                    f"No project names the core for {some(sorted(names), 2)}. Only some builds of "
                    f"the kernels suit them, and {core.name} is a guess that does."
                )
        return True

    def _with_unknown_cores(self) -> list[list[Wiring]]:
        """Group the models whose core is not known, by application or by their outermost folder."""
        loose = [home.folders[0] for home in self.homes if not home.application]
        groups: dict[object, list[Wiring]] = defaultdict(list)
        for home in self.homes:
            around = [folder for folder in loose if holds(folder, home.folders[0])]
            members = (one for one in home.members if ANY_CORE in one.boards)
            groups[home.application or min(around, key=len)] += members
        return list(groups.values())

    def _do_without_assertions(self, report: Report) -> bool:
        """Take assertions to be off where a model ships that would only trip one."""
        failing = _lacking_kernels(report)
        applications = (home for home in self.homes if home.application)
        homes = [home for home in applications if failing & _shipping(home.members)]
        if self._is_core_given or not homes:
            return False
        uses = {home: [use for one in home.members for use in one.uses] for home in homes}
        before = {home: [use.boards for use in uses[home]] for home in homes}
        for use in itertools.chain(*uses.values()):
            use.boards = [board.without_assertions() for board in use.boards]
        again = self.run(self.text(), [one.model.name for home in homes for one in home.members])
        cured = failing - _lacking_kernels(again)
        for home in homes:
            if names := sorted(cured & _shipping(home.members)):
                self.notes.append(
                    f"{some(names, 2)} would halt at an assertion of TFLite Micro, so its profile "
                    "takes those to be compiled out. Make sure that they are."
                )
            else:
                for use, boards in zip(uses[home], before[home], strict=True):
                    use.boards = boards
        return True

    def _drop_refused_boards(self, report: Report) -> bool:
        """Fall back on Vela's own settings, where it refuses the team's for every model."""
        uncompiled = {one.model.name for one in self.wirings if not one.model.is_compiled}
        boards = dict.fromkeys(board for one in self.wirings for board in one.boards)
        refused = {}
        for board in (board for board in boards if board.keys and board.npu):
            on_it = (result for result in report.results if result.target == board.name)
            results = [result for result in on_it if result.model in uncompiled]
            reasons = [check.message for result, check in faults(report) if result in results]
            if reasons and all(result.metrics.cpu_operators is None for result in results):
                refused[board] = Board.built_in(board.npu)
                self.notes.append(f"Your settings were left out, as Vela refuses: {reasons[0]}")
        for use in (use for one in self.wirings for use in one.uses):
            use.boards = distinct(refused.get(board, board) for board in use.boards)
        return bool(refused)

    def _correct(self, report: Report) -> None:
        self.left_out |= corrections.correct(self.homes, report, bool(self._pin))
        self.wirings = [one for one in self.wirings if one.model.name not in self.left_out]
        if not self.wirings:
            name, why = list(self.left_out.items())[-1]
            raise GateError(f"no model here can be checked. `{name}`: {why}")
        for one in self.wirings:
            if one.origin.source and one.origin.source.name in self.left_out:
                one.origin = Origin(None, is_written=False)
        self.homes = wiring.homes(self.wirings)


def _lacking_kernels(report: Report) -> set[str]:
    return {result.model for result, check in faults(report) if check.rule == "tflm-kernels"}


def _uses_on_any_core(group: Sequence[Wiring]) -> list[Use]:
    return [use for one in group for use in one.uses if use.boards == [ANY_CORE]]


def _best_core(failed: Sequence[Result]) -> Board:
    """Return the core with the fewest of these faults, unless all cores have as many."""
    targets = [result.target or "" for result in failed]
    counts = {core: sum(name.endswith(core.name) for name in targets) for core in SOME_CORES}
    return min(SOME_CORES, key=counts.__getitem__) if len(set(counts.values())) > 1 else ANY_CORE


def _shipping(group: Sequence[Wiring]) -> set[str]:
    """Return the models that the firmware surely runs or, if none is known, all."""
    sure = [one for one in group if one.is_sure]
    return {one.model.name for one in sure or group}
