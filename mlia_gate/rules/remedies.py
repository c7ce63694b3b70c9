"""What to change, in the terms of a model's author: a Keras layer or a converter setting."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

from mlia_gate.data.facts import CpuCause
from mlia_gate.data.graph import Graph, Operator
from mlia_gate.data.results import Op
from mlia_gate.data.targets import Kernels
from mlia_gate.formats.tflite import PER_TENSOR, work
from mlia_gate.rules.rule import Advice, kinds_of
from mlia_gate.rules.subject import Subject

QUANTIZE = (
    "Quantize the whole model: set `converter.optimizations = [tf.lite.Optimize.DEFAULT]`, "
    "give a `representative_dataset`, and set "
    "`converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]`."
)
CALIBRATE = (
    "Only the weights are quantized. Convert with a representative dataset "
    "(`converter.representative_dataset`), so that the activations are int8 too."
)
FLOAT_ISLAND = (
    "The converter has no int8 form of this step, so it stays in float. Build it from other "
    "operators: `x * x` for a square, BatchNormalization for LayerNormalization, ReLU for ELU."
)
FIX_BATCH = (
    "Export with a fixed batch size 1, as in `keras.Input(shape, batch_size=1)`, "
    "and a number for every other dimension."
)
FEWER_WEIGHTS = "Give the layers with the most weights fewer filters or units."
SMALLER_MAPS = (
    "Shrink the largest feature maps: a smaller input, an earlier stride or fewer filters."
)
FEWER_CYCLES = "Give the slowest layers fewer filters, a smaller kernel or a smaller input."
FEWER_INSTRUCTIONS = "Give the dearest layers fewer filters, a smaller kernel or a smaller input."
FEWER_MACS = "Give these layers fewer filters, a smaller kernel or input."
# These suit any model, so they make way where the change that made it grow is known.
SHRINKING = (FEWER_WEIGHTS, SMALLER_MAPS, FEWER_CYCLES, FEWER_INSTRUCTIONS, FEWER_MACS)
WEIGHTS_OUTSIDE = (
    "its weights are stored after the flatbuffer, where TFLite Micro does not find them"
)
WEIGHTS_INSIDE = "Export it without `_experimental_use_buffer_offset`."
UNROLL = "Export the recurrent layer with a fixed batch size of 1 and `unroll=True`."
REPLACE = "Replace the layer with ones that `mlia-gate operators --target {}` lists."
REPLACE_FLEX = (
    "Flex operators need the full TensorFlow runtime. Replace the layer with builtin operators: "
    "https://ai.google.dev/edge/litert/models/ops_select"
)
REPLACE_CUSTOM = (
    "A custom operator needs a kernel of your own in the firmware. Replace the layer with builtin "
    "operators, or write and register one: https://ai.google.dev/edge/litert/models/ops_custom"
)

# For operators that an NPU lacks.
_BY_TYPE = {
    "VAR_HANDLE READ_VARIABLE ASSIGN_VARIABLE CALL_ONCE": (
        "These hold the model's state, and cost little. Pass the state as inputs and outputs "
        "instead, or judge this model by `allowed-cpu-ops`. An Ethos-U85 runs all but CALL_ONCE."
    ),
    "WHILE": f"A loop stays on the CPU. {UNROLL}",
    "IF": "A branch stays on the CPU. Decide in the firmware, with a model for each side.",
    "SHAPE FILL RANGE BROADCAST_ARGS": f"A shape is computed at run time. {FIX_BATCH}",
    "DEPTH_TO_SPACE": "Upsample with `Conv2DTranspose` or `UpSampling2D` instead.",
    "SPACE_TO_DEPTH": "Downsample with a strided `Conv2D` instead.",
    "SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND": f"These come from a dilated convolution. {FIX_BATCH}",
    "SVDF": "Build the layer from `DepthwiseConv1D` and `Dense` instead.",
    "CONV_3D CONV_3D_TRANSPOSE": "Fold one dimension into the channels and use `Conv2D`.",
    "SQUARE POW": "Write a square as `x * x`.",
    "CAST": "Keep the tensors in one quantized type, or cast in the firmware.",
    "DIV": "Multiply by the reciprocal instead.",
    "GATHER EMBEDDING_LOOKUP": "Look values up in the firmware, or slice at fixed positions.",
}
_SHORT_STRIDE = "Use a stride of 3 or less, if need be in two layers."
# For constraints that an operator breaks. The first with a phrase in Vela's words is used.
_BY_REASON = [
    (
        "stride>3",
        'Use a stride of 3 or less, or VALID padding (`padding="valid"`), which is slower.',
    ),
    ("stride h |stride height must|stride width must", _SHORT_STRIDE),
    ("per-axis quantization is only", PER_TENSOR),
    ("stride must be in", _SHORT_STRIDE),
    ("stride values|shape constraints", "Use `Conv2DTranspose` with `strides` of 1 or 2."),
    ("dynamic weights", "Multiply by constant weights, or keep both sides in int8."),
    ("dynamic|shapeless|constant shape|batch must be 1|batch size must be 1", FIX_BATCH),
    ("must be constant", "Give this layer constant parameters, not ones computed at run time."),
    (
        "quantization parameters must match",
        "Quantize after training, so that the layer's inputs and output share one scale.",
    ),
    (
        "missing quantization|must have quantization",
        "Plain integers have no scale. Do this step in the firmware, or on quantized tensors.",
    ),
    (
        "zeropoint|zero-point",
        "The zero point is not valid for this type. Convert again with a current converter, "
        "with int8 or int16 inputs and outputs.",
    ),
    (
        "datatype|data types must|32-bit|64-bit|must be int8|are int32",
        "The NPU does not compute in this type. Use int8 or int16 here, or do it in the firmware.",
    ),
    ("sum of absolute weights", "Give each output fewer inputs: pool first, or split the layer."),
    ("kernel constraints|kernel product", "Use a smaller window, in two layers if need be."),
    ("scale-factor", "Resize by 2, 4 or 8 at a time, the same in height and width."),
    ("reduced|depth must be", "Reduce over fewer elements, in two steps if need be."),
    ("per-axis", "Quantize this layer with one scale for the whole tensor."),
    ("peephole|projection|gate ", "Use a plain `LSTM`, with no peephole or projection."),
    ("permutations are supported", "Swap only two axes at a time, or pin a later Vela."),
    (
        "must have 2d shape",
        "Flatten the dense layer's input to 2 dimensions, or use a 1×1 `Conv2D`.",
    ),
    ("shape must match the ofm", "Broadcast only one of the two inputs."),
    ("elements must match", FIX_BATCH),
    ("fused activation function", "Move the activation into a layer of its own."),
]
# For operators of which Vela names no constraint.
_BY_CAUSE: dict[CpuCause, str] = {
    "unsupported": "Replace the layer with ones that `mlia-gate operators` lists.",
    "ignored": "Take the operator out of the profile's `ignore-ops`.",
    "unexplained": "Replace the layer, or try a later release of Vela.",
    "compiled": "Run `mlia-gate explain` on the source model for the reasons.",
}


def is_float(graph: Graph, operator: Operator) -> bool:
    return any(tensor.is_float for tensor in graph.tensors_of(operator))


def is_hybrid(graph: Graph, operator: Operator) -> bool:
    inputs = graph.inputs_of(operator)
    quantized = any(tensor.constant and tensor.scales and not tensor.is_float for tensor in inputs)
    return quantized and any(tensor.is_float and not tensor.constant for tensor in inputs)


def is_quantized(graph: Graph) -> bool:
    """Tell whether its activations are integers, wherever the converter could make them so."""
    operators = list(graph.operators())
    outputs = (tensor for operator in operators for tensor in graph.outputs_of(operator))
    has_integers = any(tensor.scales and not tensor.is_float for tensor in outputs)
    return has_integers and not any(is_hybrid(graph, operator) for operator in operators)


def for_floats(graph: Graph) -> str:
    """The remedy for float operators depends on how far quantization went."""
    if is_quantized(graph):
        return FLOAT_ISLAND
    return CALIBRATE if any(is_hybrid(graph, op) for op in graph.operators()) else QUANTIZE


def for_ports(type: str) -> str:
    """The remedy that gives a model's inputs and outputs this type."""
    settings = "`converter.inference_input_type` and `converter.inference_output_type`"
    return f"Set {settings} to `tf.{type}`."


def for_other_builds(outcomes: Mapping[Kernels, str]) -> str:
    """Plain `cortex-m` is judged by its worst build. Say what each of these would give."""
    ways = {
        "reference": 'a profile with `kernels = "reference"`',
        "dsp": "`cortex-m4`, `cortex-m7` or `cortex-m33`",
        "helium": "`cortex-m55` or `cortex-m85`",
    }
    listed = "; ".join(f"{ways[build]} {outcome}" for build, outcome in outcomes.items())
    return f"`cortex-m` stands for any core, so name yours as the target: {listed}."


def for_custom(kind: str) -> str:
    if kind.startswith("FlexTensorList"):
        return f"TensorList operators come from a loop over a dynamic batch. {UNROLL}"
    return REPLACE_FLEX if kind.startswith("Flex") else REPLACE_CUSTOM


def for_refusal(graph: Graph) -> list[str]:
    """An engine that declines a model often does not say why. Name the usual causes."""
    operators, found = list(graph.operators()), []
    fused = {op.activation for op in operators if "LSTM" not in op.type or op.activation != "TANH"}
    if odd := sorted(fused & {"SIGN_BIT", "TANH"}):
        found.append(f"Move the fused activation {' and '.join(odd)} into a layer of its own.")
    if work.has_dynamic_shapes(graph) or any(op.type == "SHAPE" for op in operators):
        found.append(FIX_BATCH)
    if not found and any(is_float(graph, operator) for operator in operators):
        found.append(for_floats(graph))
    return found or ["Export the model again with a current TFLite converter."]


def for_fallbacks(subject: Subject, ops: Sequence[Op]) -> tuple[Advice, ...]:
    """One line for each cause, however many operators share it."""
    if not ops:
        return ()
    graph = subject.graph
    causes = {(placed.subgraph, placed.index): placed.cause for placed in subject.build.cpu_ops}
    conversions = {operator.key for operator in graph.io_conversions()}
    floats = for_floats(graph)
    groups: dict[tuple[str, str], list[Op]] = defaultdict(list)
    for op in ops:
        operator = graph.operator(op.subgraph or 0, op.index or 0)
        if operator.key in conversions:
            group = "converting float inputs or outputs", for_ports("int8")
        elif operator.custom:
            group = "", for_custom(op.type)
        elif is_float(graph, operator) and not operator.calls:
            group = "float", floats
        else:
            group = "", _remedy(op, causes[operator.key])
        groups[group].append(op)
    return tuple(
        Advice(remedy, _about(state, members, alone=len(ops) == 1))
        for (state, remedy), members in groups.items()
    )


def _remedy(op: Op, cause: CpuCause) -> str:
    if cause in ("unsupported", "compiled"):
        for kinds, remedy in _BY_TYPE.items():
            if op.type in kinds.split():
                return remedy
    return _BY_CAUSE.get(cause) or _for_constraint(" ".join(op.reasons))


def _for_constraint(words: str) -> str:
    """The remedy for a constraint, given in Vela's words."""
    for phrases, remedy in _BY_REASON:
        if re.search(phrases, words.lower()):
            return remedy
    return f"Change the layer to meet Vela's condition: {words}"


def _about(state: str, ops: list[Op], alone: bool) -> str:
    if state:
        return f"{len(ops)} {'operator is' if len(ops) == 1 else 'operators are'} {state}. "
    return "" if alone else f"{kinds_of(ops, 6)}: "
