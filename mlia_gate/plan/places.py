"""Choose the places that a model is judged on. For a compiled one, the file has a say in that."""

from msgspec.structs import replace

from mlia_gate.data.graph import Graph
from mlia_gate.data.targets import Target
from mlia_gate.plan.plan import Model, Place
from mlia_gate.rules.generated import other_modes, runs_on


def places_for(model: Model, graph: Graph) -> tuple[Place, ...]:
    """Return the places where a compiled model can run, if it has any, and else all of them."""
    if not graph.compiled:
        return model.places
    on_its_npu = _on_its_npu(model.places, graph)
    in_its_mode = tuple(p for p in on_its_npu if p.target and not other_modes(graph, p.target))
    spare = tuple(_with_its_mode(place, graph) for place in _on_its_npu(model.spare_places, graph))
    return in_its_mode or spare or on_its_npu or model.places


def lost_targets(model: Model, graph: Graph, old: Graph) -> tuple[Target, ...]:
    """Return the targets that a model's old version could run on, and its new one cannot."""
    was_for_the_cpu = model.is_linked and not old.is_final
    return tuple(
        target
        for target in (place.target for place in model.places)
        if target and runs_on(old, target) and not runs_on(graph, target)
        if not (target.board and (was_for_the_cpu or (old.program and not old.compiled)))
    )


def _on_its_npu(places: tuple[Place, ...], graph: Graph) -> tuple[Place, ...]:
    return tuple(place for place in places if place.target and runs_on(graph, place.target))


def _with_its_mode(place: Place, graph: Graph) -> Place:
    if not (place.target and place.target.board and graph.memory_modes):
        return place
    board = replace(place.target.board, memory_mode=graph.memory_modes[0])
    return replace(place, target=replace(place.target, board=board))
