"""Find the layers whose place, time or memory moved since the old version."""

from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from mlia_gate.data import figures
from mlia_gate.data.figures import Figure
from mlia_gate.data.results import MovedLayer, Op
from mlia_gate.data.units import short_name
from mlia_gate.judge.layer_pairs import Pair, pairs
from mlia_gate.rules import budgets, remedies
from mlia_gate.rules.rule import Advice, Finding, Rule
from mlia_gate.rules.subject import Subject, known

_LISTED, _BLAMED = 8, 3
_LEAST_SHARE = 0.01  # of the whole model's figure, for a layer to have moved
_Amounts = dict[tuple[int, int], int | None]  # by subgraph and index
# For each figure of a model, the one of its layers that it follows from.
_FOLLOWS = {
    figures.TIME: figures.LAYER_CYCLES,
    figures.CPU_INSTRUCTIONS: figures.LAYER_INSTRUCTIONS,
    figures.SRAM: figures.LAYER_MEMORY,
    figures.ARENA: figures.LAYER_MEMORY,
    figures.FLASH: figures.LAYER_WEIGHTS,
    figures.MACS: figures.LAYER_MACS,
}


class Movement(Struct, frozen=True):
    layer: MovedLayer
    is_altered: bool
    changed_place: bool
    shares: dict[Figure, float]  # how far each of its figures grew, as a share of the model's


def movements(subject: Subject) -> list[Movement]:
    """Compare each layer with its old version, in order. A compiled model has no layers to show."""
    old = known(subject.old)
    if not (old and subject.modified and known(subject.network.graph)):
        return []
    if subject.graph.compiled or old.graph.compiled:
        return []
    before, after = _amounts(old), _amounts(subject)
    both = {figure: (before[figure], after[figure]) for figure in after if figure in before}
    wholes = {figure: max(_whole(figure, side) for side in both[figure]) for figure in both}
    places = (_on_cpu(old), _on_cpu(subject)) if old.on_npu and subject.on_npu else (set(), set())

    def movement(pair: Pair) -> Movement:
        moved = {}
        for figure, (olds, news) in both.items():
            was = olds.get(pair.old.key) if pair.old else 0
            now = news.get(pair.new.key) if pair.new else 0
            if was is not None and now is not None and was != now:
                moved[figure] = was, now
        place: tuple[str, ...] = ()
        if pair.old and pair.new and (pair.old.key in places[0]) != (pair.new.key in places[1]):
            place = ("NPU → CPU" if pair.new.key in places[1] else "CPU → NPU",)
        operator = pair.new or pair.old
        assert operator
        layer = MovedLayer(
            subgraph=operator.subgraph,
            index=operator.index if pair.new else None,
            type=operator.type,
            name=operator.name,
            changes=(*place, *pair.changes),
            figures={figure.field: amounts for figure, amounts in moved.items()},
        )
        shares = {figure: (now - was) / wholes[figure] for figure, (was, now) in moved.items()}
        return Movement(layer, pair.is_altered, bool(place), shares)

    return list(map(movement, pairs(old.graph, subject.graph)))


def _amounts(subject: Subject) -> dict[Figure, _Amounts]:
    """Return each figure that was measured, by layer."""
    graph, placement, build = subject.graph, known(subject.placement), known(subject.figures)
    zeros: _Amounts = dict.fromkeys(subject.network.macs, 0)
    found = {figures.LAYER_MACS: subject.network.macs}
    if build and build.performance:
        costs = build.performance.layers
        found[figures.LAYER_CYCLES] = zeros | {cost.key: cost.cycles for cost in costs}
    if placement and placement.cpu_work:
        work = placement.cpu_work.layers
        found[figures.LAYER_INSTRUCTIONS] = zeros | {(0, w.index): w.instructions for w in work}
    if placement and build and build.memory:
        found[figures.LAYER_MEMORY] = {**budgets.in_use(subject)}
        found[figures.LAYER_WEIGHTS] = {**budgets.weights_by_layer(graph)}
    return found


def _whole(figure: Figure, amounts: _Amounts) -> int:
    known_amounts = [amount or 0 for amount in amounts.values()]
    return max(known_amounts, default=0) if figure is figures.LAYER_MEMORY else sum(known_amounts)


def _on_cpu(subject: Subject) -> set[tuple[int, int]]:
    return {operator.key for operator in subject.cpu_operators()}


def most(all_movements: list[Movement]) -> tuple[MovedLayer, ...]:
    """Return the layers that moved most. Those that changed their place come first."""

    def distance(movement: Movement) -> float:
        return max(map(abs, movement.shares.values()), default=0)

    moved = [m for m in all_movements if m.changed_place or distance(m) >= _LEAST_SHARE]
    moved.sort(key=lambda movement: (not movement.changed_place, -distance(movement)))
    return tuple(movement.layer for movement in moved[:_LISTED])


def with_causes(
    finding: Finding, rule: Rule, subject: Subject, all_movements: list[Movement]
) -> Finding:
    """Put the layers where a figure grew at the head of its failure, with what changed in them."""
    figure = _grown_part(rule.figure, subject) if rule.figure else None
    blamed = _blamed(all_movements, figure) if figure else []
    if not (figure and blamed):
        return finding
    # For a growth, a layer that is merely large is beside the point.
    ops = _ops(blamed, figure, finding.ops, keeps_all=not rule.needs_base)
    finding = replace(finding, ops=tuple(ops))
    if cause := _cause(blamed[0], all_movements):
        undo = (
            f"Undo the change in `{cause.type} {short_name(cause.name)}` ({cause.changes[0]}), "
            "or make up for it in other layers."
        )
        others = (advice for advice in finding.advice if advice.remedy not in remedies.SHRINKING)
        return replace(finding, advice=(Advice(undo), *others))
    return finding


def _blamed(all_movements: list[Movement], figure: Figure) -> list[Movement]:
    """Return the layers in which a figure grew most. For memory, the highest of them come first."""
    grown = [movement for movement in all_movements if movement.shares.get(figure, 0) > 0]
    grown.sort(key=lambda movement: -movement.shares[figure])
    blamed = grown[:1] + [m for m in grown[1:] if m.shares[figure] >= _LEAST_SHARE]
    if figure is figures.LAYER_MEMORY:
        blamed.sort(key=lambda movement: -movement.layer.figures[figure.field][1])
    return blamed[:_BLAMED]


def _cause(blamed: Movement, all_movements: list[Movement]) -> MovedLayer | None:
    """Return this layer if it was altered, or else the earlier one that gave it more to do."""
    earlier = all_movements[: all_movements.index(blamed) + 1]
    altered = (movement.layer for movement in reversed(earlier) if movement.is_altered)
    changed = (movement.layer for movement in all_movements if movement.layer.changes)
    return next(altered, None) or next(changed, None)


def _grown_part(figure: Figure, subject: Subject) -> Figure | None:
    """Return the figure of the layers that made this one of the model grow, if it has grown."""
    old = known(subject.old)

    def growth(of: Figure) -> float:
        before, after = of.of(old.metrics if old else None), of.of(subject.metrics)
        return 0 if before is None or after is None else after - before

    if growth(figure) <= 0 or (figure is figures.SRAM and not subject.memory.arena_in_sram):
        return None
    if figure is figures.LATENCY:
        is_the_npus = growth(figures.TIME) > growth(figure) / 2
        return figures.LAYER_CYCLES if is_the_npus else figures.LAYER_INSTRUCTIONS
    return _FOLLOWS.get(figure)


def _ops(
    blamed: list[Movement], figure: Figure, named: tuple[Op, ...], keeps_all: bool
) -> Iterator[Op]:
    """Yield the blamed layers, and then the others that the rule named, or those new on the CPU."""
    others = {(op.subgraph, op.index): op for op in named}
    for layer in (movement.layer for movement in blamed):
        op = Op(layer.subgraph, layer.index, layer.type, layer.name)
        op = others.pop((layer.subgraph, layer.index), op)
        yield replace(op, reasons=(figures.movement_of(layer, [figure]), *op.reasons))
    yield from (op for op in others.values() if keeps_all or op.new)
