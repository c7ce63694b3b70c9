"""The same remedies for each format, in the terms of the tools that make it."""

from collections.abc import Callable, Sequence

from msgspec import Struct

from mlia_gate.data.graph import Dialect, Graph
from mlia_gate.data.results import Op
from mlia_gate.rules import remedies, torch_remedies
from mlia_gate.rules.rule import Advice
from mlia_gate.rules.subject import Subject


class Wording(Struct, frozen=True):
    for_fallbacks: Callable[[Subject, Sequence[Op]], tuple[Advice, ...]]
    for_floats: Callable[[Graph], str]
    for_custom: Callable[[str], str]
    for_ports: Callable[[str], str]  # given the type that the inputs and outputs must have
    is_quantized: Callable[[Graph], bool]  # as far as it can be, so that only islands are left
    fixed_shapes: str
    compile: str  # for the NPU in `{}`
    stand_in: str  # how to judge what a compiled file hides, short of an override


_WORDINGS: dict[Dialect, Wording] = {
    "tflite": Wording(
        remedies.for_fallbacks,
        remedies.for_floats,
        remedies.for_custom,
        remedies.for_ports,
        remedies.is_quantized,
        remedies.FIX_BATCH,
        "Compile the source model with `vela --accelerator-config {}`",
        "Check its source with it, as `model.tflite` for `model_vela.tflite`, on the same target "
        "and by the same limit, so that `up-to-date` passes. Or add:",
    ),
    "executorch": Wording(
        torch_remedies.for_fallbacks,
        torch_remedies.for_floats,
        lambda _: "Build the layer from ATen operators, or register its kernel in the firmware.",
        lambda _: "Run `QuantizeInputs` and `QuantizeOutputs` on the edge program.",
        torch_remedies.is_quantized,
        "Export without `dynamic_shapes`.",
        'Quantize the model, and lower it with `EthosUCompileSpec("{}")` and `EthosUPartitioner`',
        "A `.pte` does not hold this, so add:",
    ),
}


def of(graph: Graph) -> Wording:
    return _WORDINGS[graph.dialect]


def how_to_compile(graph: Graph, npu: str) -> str:
    return of(graph).compile.format(npu)
