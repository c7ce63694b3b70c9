"""Tell each cause once: for all the rules that it breaks, on each target and in each made file."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from mlia_gate.data.results import BLOCKING, NOTABLE, URGENCY, Check, Op, Result
from mlia_gate.data.units import some
from mlia_gate.report import numbers


class Problem(NamedTuple):
    """A result that needs a reader, with all the others that would only repeat it."""

    result: Result
    targets: list[str]  # on which its checks are the very same
    checks: list[Check]
    also: list[str]  # sentences on what was left out


class _Told:
    """The layers, reasons and remedies that a reader has seen."""

    def __init__(self) -> None:
        self._reasons: dict[tuple[object, ...], set[str]] = {}
        self._lines: set[str] = set()

    def rest_of(self, check: Check) -> Check:
        """Return a check without what has been told, which it then counts as too."""
        ops = tuple(filter(None, map(self._rest_of_op, check.ops)))
        advice = tuple(line for line in check.advice if check.code or line not in self._lines)
        message = "the same" if check.message in self._lines else check.message
        self._lines.update((check.message, *advice))
        return replace(check, message=message, ops=ops, advice=advice)

    def _rest_of_op(self, op: Op) -> Op | None:
        key = op.subgraph, op.index, op.type, op.name
        if key not in self._reasons:
            self._reasons[key] = set(op.reasons)
            return op
        fresh = tuple(reason for reason in op.reasons if reason not in self._reasons[key])
        self._reasons[key].update(fresh)
        return replace(op, reasons=fresh, new=False, cpu_instructions=None) if fresh else None


def notable_checks(result: Result) -> list[Check]:
    """Return the checks that need a reader, without what an earlier one has shown."""
    return list(map(_Told().rest_of, _notable(result)))


def _notable(result: Result) -> list[Check]:
    """The worst come first, and among those the ones that name a layer that has just fallen."""
    checks = [check for check in result.checks if check.status in NOTABLE]
    blocked = {check.rule for check in checks if check.status in BLOCKING}
    checks = [check for check in checks if check.status != "warn" or check.rule not in blocked]

    def order(check: Check) -> tuple[int, bool, bool]:
        return URGENCY.index(check.status), not any(op.new for op in check.ops), not check.ops

    return sorted(checks, key=order)


def told_once(results: Sequence[Result]) -> list[Problem]:
    """Return the problems among these results, worst first. A source precedes what it made."""
    sources = {result.model: result.source for result in results if result.source}
    lineages = {result.model: _lineage(result.model, sources) for result in results}
    families: dict[str, list[Result]] = defaultdict(list)
    for result in sorted(results, key=lambda each: URGENCY.index(each.status)):
        if result.status != "pass":
            families[lineages[result.model][-1]].append(result)

    def order(result: Result) -> tuple[int, int, float]:
        return URGENCY.index(result.status), len(lineages[result.model]), -_overshoot(result)

    problems: list[Problem] = []
    for family in families.values():
        family.sort(key=order)
        problems += _of_one_family(family)
    return sorted(problems, key=lambda problem: URGENCY.index(problem.result.status))


def _overshoot(result: Result) -> float:
    """Add up by what share a result is past each of its budgets."""
    budgets = (check for check in _notable(result) if check.limit)
    return sum((numbers.excess(check) or 0) / (check.limit or 1) for check in budgets)


def _lineage(model: str, sources: dict[str, str]) -> list[str]:
    """Return a model, its source, the source of that, and so on."""
    names = [model]
    while names[-1] in sources and sources[names[-1]] not in names:
        names.append(sources[names[-1]])
    return names


def _of_one_family(family: Iterable[Result]) -> list[Problem]:
    problems: list[Problem] = []
    repeats: dict[int, list[Result]] = defaultdict(list)  # by the place of what they repeat
    for result in family:
        checks = _notable(result)
        earlier = [_first_to_tell(check, problems) for check in checks]
        own = [check for check, place in zip(checks, earlier, strict=True) if place is None]
        places = [place for place in earlier if place is not None]
        if own:
            problem = Problem(result, [result.target] if result.target else [], [], [])
            problem.checks.extend(map(_Told().rest_of, own))
            if places:
                rules = some([check.rule for check in checks if check not in own], 8)
                where = _name(problems[places[0]].result, beside=result)
                problem.also.append(f"It also breaks {rules}, as told for {where}.")
            problems.append(problem)
        elif result.target and _is_the_very_same(result, problems[places[0]].result):
            problems[places[0]].targets.append(result.target)
        else:
            repeats[places[0]].append(result)
    for place, results in repeats.items():
        problems[place].also.extend(_repeated_by(problems[place].result, results))
    return problems


def _is_the_very_same(one: Result, other: Result) -> bool:
    return one.model == other.model and bool(other.target) and _notable(one) == _notable(other)


def _first_to_tell(check: Check, problems: Sequence[Problem]) -> int | None:
    """Return the place of the problem that makes a check needless to tell."""
    for place, problem in enumerate(problems):
        if any(_covers(told, check) for told in problem.result.checks):
            return place
    return None


def _covers(told: Check, check: Check) -> bool:
    """Tell whether the fix for one check is also the fix for another."""
    if (told.rule, told.status, told.origin) != (check.rule, check.status, check.origin):
        return False
    layers = {(op.type, op.name) for op in told.ops}
    if told.code != check.code or any((op.type, op.name) not in layers for op in check.ops):
        return False
    are_growths = told.base_limit is not None and check.base_limit is not None
    if told.message == check.message or are_growths:
        return True
    excess, told_excess = numbers.excess(check), numbers.excess(told)
    return excess is not None and told_excess is not None and excess <= told_excess


def _name(result: Result, beside: Result) -> str:
    return f"`{result.target if result.model == beside.model and result.target else result.model}`"


def _repeated_by(told: Result, results: Sequence[Result]) -> Iterator[str]:
    """Name the other targets and the related files that have nothing more to tell."""
    if targets := [each.target for each in results if each.model == told.model and each.target]:
        yield f"The same cause shows on {some(targets, 8)}."
    if files := list(dict.fromkeys(each.model for each in results if each.model != told.model)):
        yield f"The same cause shows in {some(files, 8)}, made from the same model."
