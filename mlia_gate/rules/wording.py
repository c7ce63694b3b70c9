"""The same remedies for each format, in the terms of the tools that make it."""

from collections.abc import Callable, Sequence

from msgspec import Struct

from mlia_gate.data.graph import Dialect, Graph
from mlia_gate.data.results import Op
from mlia_gate.rules import remedies, torch_remedies
from mlia_gate.rules.rule import Advice


class Wording(Struct, frozen=True):
    for_fallbacks: Callable[[Graph, Sequence[Op]], tuple[Advice, ...]]
    for_floats: Callable[[Graph], str]
    for_custom: Callable[[str], str]
    island: str  # what `for_floats` says of a model that is quantized already
    integer_io: str
    fixed_shapes: str
    compile: str  # for the NPU in `{}`
    stand_in: str  # how to judge what a compiled file hides, short of an override


_WORDINGS: dict[Dialect, Wording] = {
    "tflite": Wording(
        remedies.for_fallbacks,
        remedies.for_floats,
        remedies.for_custom,
        remedies.FLOAT_ISLAND,
        remedies.INTEGER_IO,
        remedies.FIX_BATCH,
        "Compile the source model with `vela --accelerator-config {}`",
        "Check its source with it, as `model.tflite` for `model_vela.tflite`, on the same target "
        "and by the same limit, so that `up-to-date` passes. Or add:",
    ),
    "executorch": Wording(
        torch_remedies.for_fallbacks,
        torch_remedies.for_floats,
        lambda _: "Build the layer from ATen operators, or register its kernel in the firmware.",
        torch_remedies.FLOAT_ISLAND,
        "Run `QuantizeInputs` and `QuantizeOutputs` on the edge program.",
        "Export without `dynamic_shapes`.",
        'Quantize the model, and lower it with `EthosUCompileSpec("{}")` and `EthosUPartitioner`',
        "A `.pte` does not hold this, so add:",
    ),
}


def of(graph: Graph) -> Wording:
    return _WORDINGS[graph.dialect]
