"""Try a policy on today's models, and correct it until only faults that a waiver covers are left."""

import itertools
import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from msgspec.structs import replace

from mlia_gate import checking
from mlia_gate.advise import waive
from mlia_gate.advise.first_policy import covering, layout, lines, wiring
from mlia_gate.advise.first_policy.boards import ANY_CORE, SOME_CORES, Board
from mlia_gate.advise.first_policy.origins import Origin
from mlia_gate.advise.first_policy.repository import Repository, holds
from mlia_gate.advise.first_policy.wiring import Home, Use, Wiring
from mlia_gate.data.options import Options
from mlia_gate.data.results import Check, Report, Result, verdict_of
from mlia_gate.data.units import some
from mlia_gate.errors import GateError
from mlia_gate.plan.make import make
from mlia_gate.policy import load
from mlia_gate.rules.table import RULES
from mlia_gate.system.files import read_named

_MOST_ROUNDS = 8
# These fail on the board, so they stay in every report.
_FAULTS = (
    "tflm-kernels",
    "no-flex-ops",
    "cortex-a-compatible",
    "up-to-date",
    "compiled-for-target",
)
_Fault = tuple[Result, Check]


class Trials:
    def __init__(
        self,
        repository: Repository,
        wirings: Sequence[Wiring],
        pin: str,
        left_out: dict[str, str],
        options: Options,
    ) -> None:
        self._repository, self._pin, self.left_out = repository, pin, left_out
        self._options = replace(options, targets=(), figures=False)
        self._is_core_given = bool(options.targets)
        self.wirings = list(wirings)
        self.homes = wiring.homes(wirings)
        self.notes: list[str] = []
        self._results: list[Result] = []
        self._engines: dict[str, str] = {}

    def text(self) -> str:
        return layout.text(self._repository, self.homes, self._pin, self.left_out)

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
        failing = {result.model for result, _ in _faults(report) if result.target}
        groups = [group for group in self._with_unknown_cores() if failing & _shipping(group)]
        if not groups or self._is_core_given:
            return False
        unknown = [
            [use for one in group for use in one.uses if use.boards == [ANY_CORE]]
            for group in groups
        ]
        for use in itertools.chain(*unknown):
            use.boards = list(SOME_CORES)
        faults = list(_faults(self.run(self.text())))
        for group, uses in zip(groups, unknown, strict=True):
            targets = [
                result.target or "" for result, _ in faults if result.model in _shipping(group)
            ]
            counts = {
                core: sum(name.endswith(core.name) for name in targets) for core in SOME_CORES
            }
            core = ANY_CORE
            if len(set(counts.values())) > 1:
                core = min(SOME_CORES, key=counts.__getitem__)
                self.notes.append(
                    f"No project names the core for {some(sorted(_shipping(group)), 2)}. Only some builds "
                    f"of TFLite Micro suit them, and {core.name} is a guess that does."
                )
            for use in uses:
                use.boards = [core]
        return True

    def _with_unknown_cores(self) -> list[list[Wiring]]:
        """Group the models whose core is not known, by application or by their outermost folder."""
        folders = covering.outermost(
            [home.folders[0] for home in self.homes if not home.application]
        )
        groups: dict[object, list[Wiring]] = defaultdict(list)
        for home in self.homes:
            key = home.application or next(
                folder for folder in folders if holds(folder, home.folders[0])
            )
            groups[key] += [one for one in home.members if ANY_CORE in one.boards]
        return list(groups.values())

    def _drop_refused_boards(self, report: Report) -> bool:
        """Fall back on Vela's own settings, where it refuses the team's for every model."""
        refused = {}
        for board in {
            board for one in self.wirings for board in one.boards if board.keys and board.npu
        }:
            names = {one.model.name for one in self.wirings if not one.model.is_compiled}
            results = [r for r in report.results if r.target == board.name and r.model in names]
            if results and all(result.metrics.cpu_operators is None for result in results):
                refused[board] = Board.built_in(board.npu)
                why = next(
                    (check.message for result, check in _faults(report) if result in results), ""
                )
                self.notes.append(f"Your settings were left out, since Vela refuses them: {why}")
        for use in (use for one in self.wirings for use in one.uses):
            use.boards = list(dict.fromkeys(refused.get(board, board) for board in use.boards))
        return bool(refused)

    def _correct(self, report: Report) -> None:
        places = {one.model.name: (one, home) for home in self.homes for one in home.members}
        uses = {one: lines.boards_by_use(one) for one in self.wirings}
        for result, check in _faults(report):
            if result.model not in places:
                self.left_out[result.model] = check.message
                continue
            one, home = places[result.model]
            own = [
                use
                for use, boards in uses[one]
                if any(board.name == result.target for board in boards)
            ]
            self._answer(one, home, own, result, check)
        self.wirings = [one for one in self.wirings if one.model.name not in self.left_out]
        if not self.wirings:
            name, why = list(self.left_out.items())[-1]
            raise GateError(f"no model here can be checked. `{name}`: {why}")
        for one in self.wirings:
            if one.origin.source and one.origin.source.name in self.left_out:
                one.origin = Origin(None, is_written=False)
        self.homes = wiring.homes(self.wirings)

    def _answer(
        self, one: Wiring, home: Home, uses: Sequence[Use], result: Result, check: Check
    ) -> None:
        """Change what is asked of a model that does not pass, unless a waiver is the answer."""
        rule, today = check.rule, f"today: {check.message}"
        can_be_waived = waive.can_be_waived(result, check)
        if bounds := [use.bounds[rule] for use in uses if rule in use.bounds]:
            if not (can_be_waived and any(bound.is_sure for bound in bounds)):
                for bound in bounds:
                    bound.doubt = _shortfall(check) or today
        elif rule == "min-npu-ratio" and (ratio := result.metrics.npu_ratio or 0) >= 0.05:
            for member in home.members:
                member.npu_percent = min(member.npu_percent, 5 * math.floor(20 * ratio))
        elif rule in ("min-npu-ratio", "tosa-compatible"):
            for member in home.members:
                member.off[rule] = f"`{one.model.file_name}` does not meet it"
        elif rule == "aligned-const-array":
            for member in self.wirings:
                member.off[rule] = ""
        elif rule not in RULES and self._pin and one.model.graph.from_vela and not one.is_unpinned:
            one.is_unpinned = True
        elif rule in _FAULTS and can_be_waived:
            return
        elif rule in RULES:
            one.off[rule] = today
        elif rule == "up-to-date" and one.origin != Origin(None, is_written=True):
            one.origin = Origin(None, is_written=True)
        else:
            self.left_out[result.model] = check.message


def _shortfall(check: Check) -> str:
    """Say briefly by how much a size is too small, if the check is of one."""
    if check.origin and check.value and check.limit:
        return f"the model needs {check.value:,} B, and this is {check.limit:,} B"
    return ""


def _shipping(group: Sequence[Wiring]) -> set[str]:
    """Return the models that the firmware surely runs or, if none is known, all."""
    sure = [
        one
        for one in group
        if any(bound.is_sure for use in one.uses for bound in use.bounds.values())
    ]
    return {one.model.name for one in sure or group}


def _faults(report: Report) -> Iterator[_Fault]:
    for result in report.results:
        yield from ((result, check) for check in result.checks if check.status in ("fail", "error"))
