"""How large a tensor arena TFLite Micro needs."""

from mlia_gate.model import planner
from mlia_gate.model.graph import Graph
from mlia_gate.model.lifetimes import Lifetimes


def planned(graph: Graph) -> int:
    """Return where the memory plan ends: Vela's if the file has one, else TFLite Micro's own."""
    tensors = [tensor for subgraph in graph.subgraphs for tensor in subgraph.tensors]
    if graph.plan:
        ends = (at + t.size for at, t in zip(graph.plan, tensors, strict=True) if at >= 0)
        return max(ends, default=0)
    lives = Lifetimes(graph)
    return planner.extent(
        [
            (-(-tensor.size // 16) * 16, first, last, -1)
            for number, subgraph in enumerate(graph.subgraphs)
            for tensor, first, last in zip(
                subgraph.tensors, lives.first[number], lives.last[number], strict=True
            )
            if tensor.size and not tensor.constant and not tensor.variable
        ]
    )


def needed(graph: Graph) -> int:
    """Return the size of an arena that the model runs in."""
    tensors = [tensor for subgraph in graph.subgraphs for tensor in subgraph.tensors]
    kept = sum(24 + 4 * tensor.scales + tensor.variable * tensor.size for tensor in tensors)
    return planned(graph) + kept + sum(192 for _ in graph.operators()) + 1024
