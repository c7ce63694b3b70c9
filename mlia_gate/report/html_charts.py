"""The geometry of the page's charts. Positions and sizes are percentages of the plot."""

import math
from collections.abc import Callable, Sequence
from itertools import groupby

from msgspec import Struct

from mlia_gate.data.results import Layer, Result

MOST_BARS = 130  # with more operators, a bar stands for the largest of its neighbours
_MOST_LABELS = 12
_FARTHEST_BUDGET = 5  # times the peak: a larger budget would flatten the bars


class Stretch(Struct, frozen=True):
    x: float
    width: float


class Bar(Struct, frozen=True):
    layer: Layer
    value: int
    x: float
    width: float
    height: float


class Chart(Struct, frozen=True):
    bars: tuple[Bar, ...]
    cpu: tuple[Stretch, ...]  # where CPU operators lie, which have no figure
    ticks: tuple[float, ...]  # the values of the grid lines, from the top of the plot down to 0
    first: Layer
    last: Layer
    per_bar: int  # operators
    few: bool  # each bar has room for a label

    @property
    def top(self) -> float:
        return self.ticks[0]

    @property
    def peak(self) -> Bar:
        return max(self.bars, key=lambda bar: bar.value)


def percent(part: float, whole: float) -> float:
    return round(min(max(100 * part / whole, 0), 100), 2) if whole > 0 else 0


def short_count(count: float) -> str:
    for suffix, factor in (("G", 10**9), ("M", 10**6), ("k", 10**3)):
        if count >= factor:
            return f"{count / factor:g}{suffix}"
    return f"{count:g}"


def cycles_chart(result: Result) -> Chart | None:
    return _chart(result.layers, lambda layer: layer.cycles, 0, 1000)


def instructions_chart(result: Result) -> Chart | None:
    on_cpu = [layer for layer in result.layers if layer.runs_on == "cpu" and not layer.subgraph]
    return _chart(on_cpu, lambda layer: layer.cpu_instructions, 0, 1000)


def sram_chart(result: Result) -> Chart | None:
    scheduled = [layer for layer in result.layers if layer.step is not None]
    scheduled.sort(key=lambda layer: layer.step or 0)
    peak = max((layer.sram_bytes or 0 for layer in scheduled), default=0)
    needed = max(peak, result.metrics.sram_needed_bytes or 0)
    near = [limit for limit, _ in sram_budgets(result) if limit <= _FARTHEST_BUDGET * needed]
    return _chart(scheduled, lambda layer: layer.sram_bytes, max([needed, *near]), 1024)


def sram_budgets(result: Result) -> list[tuple[float, bool]]:
    """Each with whether it blocks, those first. With no NPU, the arena's counts too."""
    rules = ("max-sram",) if result.metrics.npu_segments else ("max-sram", "max-arena")
    limits = {
        (each.limit, each.blocking)
        for each in result.checks
        if each.rule in rules and each.limit is not None
    }
    return sorted(limits, key=lambda each: (not each[1], each[0]))


def cpu_spans(layers: Sequence[Layer]) -> tuple[Stretch, ...]:
    """Where the CPU operators lie among all. One among thousands is still wide enough to see."""
    return _spans(layers, lambda layer: layer.runs_on == "cpu")


def _spans(layers: Sequence[Layer], is_marked: Callable[[Layer], bool]) -> tuple[Stretch, ...]:
    groups = _groups(layers)
    spans, start = [], 0
    for marked, run in groupby(any(map(is_marked, group)) for group in groups):
        length = len(list(run))
        if marked:
            spans.append(Stretch(percent(start, len(groups)), percent(length, len(groups))))
        start += length
    return tuple(spans)


def _groups(layers: Sequence[Layer]) -> list[Sequence[Layer]]:
    size = math.ceil(len(layers) / MOST_BARS) or 1
    return [layers[start : start + size] for start in range(0, len(layers), size)]


def _chart(
    layers: Sequence[Layer], figure: Callable[[Layer], int | None], reach: float, base: int
) -> Chart | None:
    """The axis covers every figure and `reach`, with ticks that are round in units of `base`."""
    figures = [value for value in map(figure, layers) if value is not None]
    if not figures:
        return None
    ticks = _ticks(max(reach, *figures, 4), base)
    groups = _groups(layers)
    slot = 100 / len(groups)
    width = min(slot * 0.78, 9)
    bars = []
    for place, group in enumerate(groups):
        known = [(value, layer) for layer in group if (value := figure(layer)) is not None]
        if known:
            value, layer = max(known, key=lambda pair: pair[0])
            x = round(place * slot + (slot - width) / 2, 2)
            height = max(percent(value, ticks[0]), 0.6 if value > 0 else 0)
            bars.append(Bar(layer, value, x, round(width, 2), height))
    per_bar, few = len(groups[0]), len(groups) <= _MOST_LABELS
    unknown = _spans(layers, lambda layer: layer.runs_on == "cpu" and figure(layer) is None)
    return Chart(tuple(bars), unknown, ticks, layers[0], layers[-1], per_bar, few)


def _ticks(most: float, base: int) -> tuple[float, ...]:
    unit = base ** int(math.log(most, base))
    power = 10 ** math.floor(math.log10(most / unit / 4))
    step = next(n * power * unit for n in (1, 2, 5, 10, 20) if 4 * n * power * unit >= most)
    return tuple(step * n for n in range(math.ceil(most / step), -1, -1))
