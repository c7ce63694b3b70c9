"""What to change in an ExecuTorch program, in PyTorch's terms."""

from collections import defaultdict
from collections.abc import Sequence

from mlia_gate.data.graph import Graph
from mlia_gate.data.results import Op
from mlia_gate.rules.rule import Advice, kinds_of
from mlia_gate.rules.subject import Subject

QUANTIZE = (
    "Quantize the model with `prepare_pt2e`, calibration and `convert_pt2e`, with the quantizer "
    "for your target, such as `EthosUQuantizer`, before you lower it."
)
INTEGER_IO = (
    "Run `QuantizeInputs` and `QuantizeOutputs` on the edge program, or list these kernels under "
    "`allowed-cpu-ops`."
)
FLOAT_ISLAND = (
    "This step stays in float. Move it out of `forward`, or build it from operators that quantize."
)
_BY_NAME = {
    "topk sort argmax argmin": "Return the scores from `forward`, and pick in the firmware.",
    "embedding index index_select gather": "Look values up in the firmware, or use fixed slices.",
    "_clone_dim_order _to_dim_order_copy permute_copy": (
        "This changes the memory format. Export with example inputs in the layout that the first "
        "layer takes."
    ),
    "sym_size sym_numel": "A shape is computed at run time. Export without `dynamic_shapes`.",
}


def for_fallbacks(subject: Subject, ops: Sequence[Op]) -> tuple[Advice, ...]:
    graph = subject.graph
    ends = {operator.key for operator in graph.io_conversions()}
    groups: dict[str, list[Op]] = defaultdict(list)
    for op in ops:
        operator = graph.operator(op.subgraph or 0, op.index or 0)
        name = operator.kernel
        remedy = next((text for names, text in _BY_NAME.items() if name in names.split()), "")
        if operator.key in ends:
            remedy = f"These convert the float inputs and outputs. {INTEGER_IO}"
        elif operator.converts:
            remedy = "These convert around another operator on the CPU, and go when it does."
        elif not graph.compiled:
            remedy = f"Nothing was delegated to the NPU. {QUANTIZE}"
        remedy = remedy or (
            "`EthosUPartitioner` did not take it, and logs why at the level INFO. See that it is "
            "quantized, or build the layer from other operators."
        )
        groups[remedy].append(op)
    return tuple(Advice(remedy, f"{kinds_of(each, 4)}: ") for remedy, each in groups.items())


def is_quantized(graph: Graph) -> bool:
    return any(op.converts for op in graph.operators())


def for_floats(graph: Graph) -> str:
    return FLOAT_ISLAND if is_quantized(graph) else QUANTIZE
