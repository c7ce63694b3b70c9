"""Lay a network out in columns and lanes, as a commit graph is.

Each column is a picture of its own, so the browser wraps the network like text at any width.
"""

import math
from collections.abc import Collection, Sequence
from itertools import groupby

from msgspec import Struct

from mlia_gate.data.results import Layer

MOST_NAMED = 100  # with more operators, a box has room for the index alone
MOST_BOXES = 400  # with more, neighbours that run in the same place share a box
_GAP = 20  # to the left of each box, where edges change lanes
_STUB = 4  # to its right
_SPACE = 8  # above it
_LONGEST_LABEL = 12
_SHORT_TYPES = {
    "DEPTHWISE_CONV_2D": "DEPTHWISE",
    "FULLY_CONNECTED": "DENSE",
    "CONCATENATION": "CONCAT",
    "AVERAGE_POOL_2D": "AVG_POOL",
    "STRIDED_SLICE": "STRIDED_SL.",
    "READ_VARIABLE": "READ_VAR",
    "ASSIGN_VARIABLE": "ASSIGN_VAR",
    "UNIDIRECTIONAL_SEQUENCE_LSTM": "LSTM",
}


class Box(Struct, frozen=True):
    layers: tuple[Layer, ...]
    new: bool
    y: int


class Column(Struct, frozen=True):
    boxes: tuple[Box, ...]
    edges: str  # SVG path data
    height: int


class Diagram(Struct, frozen=True):
    subgraphs: dict[int, list[Column]]
    named: bool  # whether the boxes have room for a type
    folded: bool
    left_out: int  # operators
    box_x: int
    box_width: int
    box_height: int
    column_width: int


def box_label(operator_type: str) -> str:
    """Shorten an operator's type to fit in a box."""
    label = _SHORT_TYPES.get(operator_type, operator_type)
    return label if len(label) <= _LONGEST_LABEL else label[: _LONGEST_LABEL - 1] + "…"


def network(layers: Sequence[Layer], new: Collection[tuple[int | None, int | None]]) -> Diagram:
    """`new` holds the subgraph and index of each operator that newly fell to the CPU."""

    def kind(layer: Layer) -> tuple[int, str | None, bool]:
        return layer.subgraph, layer.runs_on, (layer.subgraph, layer.index) in new

    ordered = sorted(layers, key=lambda layer: (layer.subgraph, layer.index))
    folded = len(ordered) > MOST_BOXES
    groups = [tuple(run) for _, run in groupby(ordered, kind)] if folded else list(zip(ordered))
    named = folded or len(groups) <= MOST_NAMED
    width, height = (82, 34) if named else (30, 18)

    subgraphs = {}
    for subgraph, found in groupby(groups[:MOST_BOXES], lambda group: group[0].subgraph):
        members = list(found)
        fresh = [kind(group[0])[2] for group in members]
        subgraphs[subgraph] = _columns(members, fresh, width, height)
    left_out = sum(map(len, groups[MOST_BOXES:]))
    return Diagram(subgraphs, named, folded, left_out, _GAP, width, height, _GAP + width + _STUB)


def _feeders(groups: Sequence[tuple[Layer, ...]]) -> list[list[int]]:
    """For each group, the earlier groups that feed it. Any other edge is dropped."""
    owner = {layer.index: place for place, group in enumerate(groups) for layer in group}
    return [
        sorted({owner[i] for layer in group for i in layer.after if owner.get(i, place) < place})
        for place, group in enumerate(groups)
    ]


def _depths(feeders: list[list[int]]) -> list[int]:
    """Each group's column: an end comes as early as it can, and the rest as late."""
    depths: list[int] = []
    for sources in feeders:
        depths.append(max((depths[source] + 1 for source in sources), default=0))
    latest: dict[int, int] = {}
    for place in reversed(range(len(feeders))):
        depths[place] = latest.get(place, depths[place])
        for source in feeders[place]:
            latest[source] = min(latest.get(source, len(feeders)), depths[place] - 1)
    return depths


def _columns(
    groups: Sequence[tuple[Layer, ...]], fresh: Sequence[bool], width: int, height: int
) -> list[Column]:
    """A group keeps its lane until the column of the last group that it feeds."""
    feeders = _feeders(groups)
    depths = _depths(feeders)
    ends = depths.copy()
    for place, sources in enumerate(feeders):
        for source in sources:
            ends[source] = max(ends[source], depths[place])

    def top(place: int) -> int:
        return _SPACE + lanes[place] * (height + _SPACE)

    def middle(place: int) -> int:
        return top(place) + height // 2

    columns = []
    lanes: dict[int, int] = {}
    held: list[int] = []
    right = _GAP + width + _STUB
    for depth in range(max(depths) + 1):
        places = [place for place in range(len(groups)) if depths[place] == depth]
        places.sort(key=lambda place: min(map(top, feeders[place]), default=math.inf))
        passing = [place for place in held if ends[place] > depth]
        taken = {lanes[place] for place in passing}
        free = (lane for lane in range(len(groups)) if lane not in taken)
        lanes.update(zip(places, free, strict=False))

        edges = [f"M0 {middle(place)}H{right}" for place in passing]
        for place in places:
            end = middle(place)
            for start in map(middle, feeders[place]):
                curve = f"C{_GAP * 2 // 3} {start} {_GAP // 3} {end} {_GAP} {end}"
                edges.append(f"M0 {start}" + (f"H{_GAP}" if start == end else curve))
            if ends[place] > depth:
                edges.append(f"M{right - _STUB} {end}H{right}")
        boxes = tuple(Box(groups[place], fresh[place], top(place)) for place in places)
        lowest = max(map(top, held + places))
        columns.append(Column(boxes, "".join(edges), lowest + height + 2))
        held = passing + [place for place in places if ends[place] > depth]
    return columns
