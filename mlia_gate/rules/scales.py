"""Rules on how coarsely a model's outputs are quantized."""

from collections.abc import Iterator

from msgspec import Struct

from mlia_gate.data.graph import Graph, Operator, Subgraph
from mlia_gate.data.results import Op
from mlia_gate.errors import Unknown
from mlia_gate.rules.rule import Finding, fails, passes, pointed_at, rule
from mlia_gate.rules.subject import Subject, need
from mlia_gate.rules.values import NUMBER, SHARE_GROWTH

# These hand on the values of their first input as they are.
_REARRANGING = ("EXPAND_DIMS", "RESHAPE", "SLICE", "SQUEEZE", "STRIDED_SLICE", "TRANSPOSE")
_REMEDY = (
    "The output spans a wide range. If values of different ranges share it, as boxes in pixels "
    "and scores do, give each an output of its own, or scale them all to 0..1."
)


class _Output(Struct, frozen=True):
    name: str
    shape: tuple[int, ...]
    scale: float  # 0 if the file shows no quantization of it
    producer: Op | None


def _outputs(graph: Graph) -> list[_Output]:
    found = []
    for subgraph in map(graph.subgraphs.__getitem__, graph.entries):
        producers = {index: op for op in subgraph.operators for index in op.outputs}
        for index in subgraph.outputs:
            tensor, scale = subgraph.tensors[index], _scale(subgraph, producers, index)
            producer = pointed_at(producers[index]) if index in producers else None
            found.append(_Output(tensor.name, tensor.shape, scale, producer))
    return found


def _scale(subgraph: Subgraph, producers: dict[int, Operator], index: int) -> float:
    """Return an output's scale. Converting it or rearranging it does not make it finer."""
    scale, seen = subgraph.tensors[index].scale, set()
    while index not in seen and (op := producers.get(index)) and _keeps_values(op):
        seen.add(index)
        index = op.inputs[0]
        scale = max(scale, subgraph.tensors[index].scale)
    return float(f"{scale:.7g}")  # all that a float32 holds


def _keeps_values(op: Operator) -> bool:
    has_an_input = bool(op.inputs) and op.inputs[0] >= 0
    return has_an_input and bool(op.converts or (op.type in _REARRANGING and not op.custom))


def _skip_random_calibration(subject: Subject) -> None:
    if subject.conversion and not subject.conversion.calibrated:
        raise Unknown(
            "inapplicable",
            "scales from random data mean nothing, so check the `.tflite` you ship, "
            "or name `calibration` data under [convert]",
        )


@rule("max-output-scale", "no output is quantized more coarsely than this", NUMBER, "0.1")
def max_output_scale(subject: Subject, limit: float) -> Finding:
    _skip_random_calibration(subject)
    subject.require("scales")
    outputs = _outputs(subject.graph)
    coarse = [output for output in outputs if not output.scale <= limit]
    if not coarse:
        largest = max((output.scale for output in outputs), default=0.0)
        found = f"the largest scale is {largest:.3g}" if largest else "no output is quantized"
        return passes(f"{found}, limit {limit:g}")
    faults = (f"`{output.name}` has a scale of {output.scale:.3g}" for output in coarse[:6])
    ops = (output.producer for output in coarse if output.producer)
    return fails(f"{', '.join(faults)}, limit {limit:g}", ops, _REMEDY)


class _Pair(Struct, frozen=True):
    old: _Output
    new: _Output

    @property
    def growth(self) -> float:
        return round(self.new.scale / self.old.scale - 1, 5)

    def __str__(self) -> str:
        scales = f"from {self.old.scale:.3g} to {self.new.scale:.3g}"
        return f"the scale of `{self.new.name}` went {scales} ({self.growth:+.0%})"


@rule("max-output-scale-growth", "no output's scale grew by more than this share",
      SHARE_GROWTH, '"700%"', needs_base=True)  # fmt: skip
def max_output_scale_growth(subject: Subject, limit: float) -> Finding:
    base, base_name = need(subject.old), subject.base_name
    _skip_random_calibration(subject)
    _skip_random_calibration(base)
    outputs = _outputs(subject.graph)
    if not any(output.scale for output in outputs):
        if "scales" in subject.graph.hides:
            raise Unknown("inapplicable", "this format holds no scales for integer outputs")
        return passes("no output is quantized")
    pairs = [one for one in _pairs(_outputs(base.graph), outputs) if one.old.scale > 0]
    if not pairs:
        raise Unknown("inapplicable", f"its outputs had no scale on {base_name} to compare with")
    allowed = f"since {base_name}, limit +{SHARE_GROWTH.show(limit)}"
    if coarser := [pair for pair in pairs if not pair.growth <= limit]:
        ops = (pair.new.producer for pair in coarser if pair.new.producer)
        return fails(f"{', '.join(map(str, coarser[:6]))} {allowed}", ops, _REMEDY)
    worst = max(pairs, key=lambda pair: pair.growth)
    return passes(f"{worst if worst.growth > 0 else 'no output got coarser'} {allowed}")


def _pairs(olds: list[_Output], news: list[_Output]) -> Iterator[_Pair]:
    """Pair each output with the one that it was in the base.

    Firmware reads outputs by their place. If their number changed, those that kept their name and
    shape are pairs. Any other may now hold the values of each that is gone, so it gets the finest.
    """
    if len(olds) == len(news):
        yield from map(_Pair, olds, news)
        return
    old_by_look = {(old.name, old.shape): old for old in olds}
    new_looks = {(new.name, new.shape) for new in news}
    gone = [old for old in olds if (old.name, old.shape) not in new_looks and old.scale > 0]
    finest = min(gone, key=lambda old: old.scale, default=None)
    for new in news:
        if old := old_by_look.get((new.name, new.shape), finest):
            yield _Pair(old, new)
