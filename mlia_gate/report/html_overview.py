"""The rows of the page's overview, each with the limit that its model is closest to."""

import math
from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from mlia_gate.data.figures import Figure
from mlia_gate.data.results import NOTABLE, Check, Report, Result
from mlia_gate.report import numbers, text

NEARLY = 0.05  # with less of a limit left than this, a figure is nearly over it


class Headroom(Struct, frozen=True):
    figure: Figure
    share: float  # of the limit that is left, and negative if the check does not hold
    level: Literal["over", "near", "clear"]
    word: str  # for a level that is not clear


class Row(Struct, frozen=True):
    result: Result
    number: int  # of the result's card, from 1
    gates: dict[Figure, Check]
    headrooms: dict[Figure, Headroom]
    rules: list[str]  # that need a reader

    @property
    def least(self) -> Headroom | None:
        return min(self.headrooms.values(), key=lambda headroom: headroom.share, default=None)


def rows(report: Report, results: Sequence[Result]) -> list[Row]:
    """Return the rows in the report's order, and among equals the least headroom first.

    A model's checks that need no target get a row only when there is something to say.
    """
    targeted = {result.model for result in results if result.target}
    blocks = text.blocks_with_no_target(report)
    found = [
        Row(result, number, gates, _headrooms(result, gates), _rules(result, blocks[result.model]))
        for number, (result, gates) in enumerate(numbers.gated(report, results), 1)
        if result.target or result.status != "pass" or result.model not in targeted
    ]
    found.sort(key=lambda row: row.least.share if row.least else math.inf)
    by_result = {id(row.result): row for row in found}
    return [by_result[id(result)] for result in text.in_order(report, (r.result for r in found))]


def columns(shown: Sequence[Row]) -> list[Figure]:
    return numbers.columns([(row.result, row.gates) for row in shown])


def _rules(result: Result, blocks: Sequence[Check]) -> list[str]:
    """Name a result's notable rules, and those with no target that block its model."""
    notable = (check.rule for check in (*result.checks, *blocks) if check.status in NOTABLE)
    return list(dict.fromkeys(notable))


def _headrooms(result: Result, gates: dict[Figure, Check]) -> dict[Figure, Headroom]:
    found = {}
    for figure, check in gates.items():
        share = numbers.room(figure, check)
        if share is None or check.status == "skipped":
            continue
        side = "under" if figure.more_is_better else "over"
        # A rule against the base leaves little room by design, which is news only once it is used.
        got_worse = (figure.gain(result.base_metrics, result.metrics) or 0) < 0
        if share < 0:
            word = side if numbers.excess(check) else "not met"
            found[figure] = Headroom(figure, share, "over", word)
        elif share < NEARLY and (check.limit is not None or got_worse):
            found[figure] = Headroom(figure, share, "near", f"nearly {side}")
        else:
            found[figure] = Headroom(figure, share, "clear", "")
    return found
