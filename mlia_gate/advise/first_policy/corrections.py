"""Change what a first policy asks, where today's models do not meet it and no waiver fits."""

import math
from collections.abc import Iterator, Sequence

from mlia_gate.advise import waive
from mlia_gate.advise.first_policy import lines
from mlia_gate.advise.first_policy.origins import Origin
from mlia_gate.advise.first_policy.wiring import Bound, Home, Wiring
from mlia_gate.data.results import BLOCKING, Check, Report, Result
from mlia_gate.rules.table import RULES

# These fail on the board, so they are waived, and stay in every report.
_FAULTS = (
    "tflm-kernels", "no-flex-ops", "cortex-a-compatible", "up-to-date", "compiled-for-target",
)  # fmt: skip
_STEP = 5  # percent, for the level of `min-npu-ratio`
_NO_SOURCE = Origin(None, is_written=True)


def faults(report: Report) -> Iterator[tuple[Result, Check]]:
    for result in report.results:
        yield from ((result, check) for check in result.checks if check.status in BLOCKING)


def correct(homes: Sequence[Home], report: Report, is_pinned: bool) -> dict[str, str]:
    """Answer each fault of a report. Return the models that cannot pass at all, with why."""
    places = {one.model.name: (one, home) for home in homes for one in home.members}
    hopeless = {}
    for result, check in faults(report):
        one, home = places[result.model]
        if bounds := _bounds(one, result, check):
            _doubt_unless_sure(bounds, result, check)
        elif check.rule not in RULES:
            if not _answer_keyless(one, result, check, is_pinned):
                hopeless[result.model] = check.message
        elif check.rule == "aligned-const-array":
            for other, _ in places.values():
                other.off[check.rule] = ""
        elif check.rule in ("min-npu-ratio", "tosa-compatible"):
            _lower_for_all(home, one, result, check)
        elif not (check.rule in _FAULTS and waive.can_be_waived(result, check)):
            one.off[check.rule] = f"today: {check.message}"
    return hopeless


def _bounds(wiring: Wiring, result: Result, check: Check) -> list[Bound]:
    """Return the limits from the firmware that a check is about."""
    return [
        use.bounds[check.rule]
        for use, boards in lines.boards_by_use(wiring)
        if check.rule in use.bounds and any(board.name == result.target for board in boards)
    ]


def _doubt_unless_sure(bounds: Sequence[Bound], result: Result, check: Check) -> None:
    """Shipping firmware works, so a tie that fails is only kept if the code shows it."""
    if waive.can_be_waived(result, check) and any(bound.is_sure for bound in bounds):
        return
    if not (check.origin and check.value and check.limit):
        for bound in bounds:
            bound.doubt = f"today: {check.message}"
        return
    for bound in bounds:
        # It may be the model of another branch of the code, which has an arena for it.
        fitting = [wire for wire in bound.other_branches() if wire.size >= check.value]
        if len(fitting) == 1:
            bound.wire, bound.other_branches = fitting[0], list
        else:
            bound.doubt = f"the model needs {check.value:,} B, and this is {check.limit:,} B"


def _lower_for_all(home: Home, one: Wiring, result: Result, check: Check) -> None:
    """Bring a rule down to what this model meets, for all the models of its home."""
    ratio = result.metrics.npu_ratio if check.rule == "min-npu-ratio" else None
    percent = _STEP * math.floor(100 * (ratio or 0) / _STEP)
    for member in home.members:
        if percent:
            member.npu_percent = min(member.npu_percent, percent)
        else:
            member.off[check.rule] = f"`{one.model.file_name}` does not meet it"


def _answer_keyless(one: Wiring, result: Result, check: Check, is_pinned: bool) -> bool:
    """Answer a check that cannot be turned off. Tell whether there is an answer."""
    if is_pinned and one.model.graph.from_vela and not one.is_unpinned:
        one.is_unpinned = True
        return True
    if check.rule in _FAULTS and waive.can_be_waived(result, check):
        return True
    if check.rule == "up-to-date" and one.origin != _NO_SOURCE:
        one.origin = _NO_SOURCE
        return True
    return False
