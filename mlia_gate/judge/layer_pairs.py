"""Pair the operators of two versions of a model, and say what changed in each."""

import difflib
from collections.abc import Callable, Hashable, Iterator, Sequence

from msgspec import Struct

from mlia_gate.data.graph import Graph, Operator, Tensor
from mlia_gate.data.units import show_shape

_MOST_COMPARISONS = 250_000  # beyond this, matching passes over a look that many operators have
_OWN_TRAITS = {"stride", "dilation", "window", "type"}  # the others may follow from the input


class Pair(Struct, frozen=True):
    """One layer. It lacks a side if it was added or removed."""

    old: Operator | None
    new: Operator | None
    changes: tuple[str, ...]
    is_altered: bool  # it has changed itself, and not only in what flows through it


class _Layer(Struct, frozen=True):
    operator: Operator
    traits: dict[str, str]

    @property
    def look(self) -> Hashable:
        return self.operator.type, *self.traits.values()


_Sides = tuple[_Layer | None, _Layer | None]
_Key = Callable[[_Layer], Hashable]
# What shows two operators to be one layer, the surest first. Converters number names as they go.
_KEYS: tuple[_Key, ...] = (
    lambda layer: (layer.look, layer.operator.name),
    lambda layer: layer.look,
    lambda layer: (layer.operator.type, layer.operator.name),
    lambda layer: layer.operator.type,
)


def pairs(old: Graph, new: Graph) -> list[Pair]:
    """Return every layer of either version, in order."""
    olds, news = ([_Layer(op, _traits(g, op)) for op in g.operators()] for g in (old, new))
    return [_pair(*sides) for sides in _aligned(olds, news, _KEYS)]


def _aligned(olds: list[_Layer], news: list[_Layer], keys: Sequence[_Key]) -> Iterator[_Sides]:
    """Match what the first key shows to be equal, and leave the gaps to the other keys."""
    if not (keys and olds and news):
        yield from ((layer, None) for layer in olds)
        yield from ((None, layer) for layer in news)
        return
    is_large = len(olds) * len(news) > _MOST_COMPARISONS
    old_keys, new_keys = list(map(keys[0], olds)), list(map(keys[0], news))
    matcher = difflib.SequenceMatcher(None, old_keys, new_keys, autojunk=is_large)
    for tag, old_start, old_end, new_start, new_end in matcher.get_opcodes():
        before, after = olds[old_start:old_end], news[new_start:new_end]
        if tag == "equal" or _types(before) == _types(after):
            yield from zip(before, after, strict=True)
        else:
            yield from _aligned(before, after, keys[1:])


def _types(layers: list[_Layer]) -> list[str]:
    return [layer.operator.type for layer in layers]


def _traits(graph: Graph, operator: Operator) -> dict[str, str]:
    data, results = graph.data_of(operator), graph.outputs_of(operator)
    constants = (tensor for tensor in graph.inputs_of(operator) if tensor.constant)
    weights = [tensor for tensor in constants if len(tensor.shape) > 1 and tensor.type != "int32"]
    return {
        "stride": _step(operator.strides),
        "dilation": _step(operator.dilations),
        "window": str(operator.window),
        "weights": _shapes(weights[:1]),
        "activation": operator.activation,
        "type": ", ".join(dict.fromkeys(tensor.type for tensor in (*results, *weights))),
        "input": _shapes(data),
        "output": _shapes(results),
    }


def _step(step: tuple[int, int]) -> str:
    return str(step[0]) if step[0] == step[1] else show_shape(step)


def _shapes(tensors: Sequence[Tensor]) -> str:
    return " and ".join(show_shape(tensor.shape) for tensor in tensors[:3]) or "none"


def _pair(old: _Layer | None, new: _Layer | None) -> Pair:
    if old is None or new is None:
        change = "removed" if old else "added"
        return Pair(old.operator if old else None, new.operator if new else None, (change,), True)
    changed = [name for name in old.traits if old.traits[name] != new.traits[name]]
    changes = tuple(f"{name} {old.traits[name]} → {new.traits[name]}" for name in changed)
    is_altered = bool(changed) and ("input" not in changed or not _OWN_TRAITS.isdisjoint(changed))
    return Pair(old.operator, new.operator, changes, is_altered)
