"""What the Arm NN TFLite delegate takes, from its documentation and source."""

from mlia_gate.data.graph import Operator
from mlia_gate.rules import generated, remedies
from mlia_gate.rules.rule import (
    Finding,
    fails,
    for_its_operators,
    kinds_of,
    passes,
    pointed_at,
    rule,
)
from mlia_gate.rules.subject import Subject

DELEGATE = "the Arm NN TFLite delegate (operator table of 24.05)"
CAVEAT = "This goes by operator type: parameters can still cause a fallback at run time."

_UNLISTED = """
    ABS ADD ARG_MAX ARG_MIN BATCH_MATMUL BATCH_TO_SPACE_ND BROADCAST_TO CAST CEIL DEPTH_TO_SPACE
    DEQUANTIZE DIV ELU EQUAL EXP EXPAND_DIMS FILL FLOOR FLOOR_DIV GATHER GATHER_ND GELU GREATER
    GREATER_EQUAL HARD_SWISH L2_NORMALIZATION L2_POOL_2D LEAKY_RELU LESS LESS_EQUAL
    LOCAL_RESPONSE_NORMALIZATION LOG LOGICAL_AND LOGICAL_NOT LOGICAL_OR LOGISTIC LOG_SOFTMAX
    LSTM MAXIMUM MEAN MINIMUM MIRROR_PAD MUL NEG NOT_EQUAL PACK PAD PADV2 POW PRELU QUANTIZE
    RANK REDUCE_MAX REDUCE_MIN REDUCE_PROD RELU RELU6 RELU_N1_TO_1 RESHAPE RESIZE_BILINEAR
    RESIZE_NEAREST_NEIGHBOR REVERSE_V2 RSQRT SCATTER_ND SHAPE SIN SLICE SOFTMAX
    SPACE_TO_BATCH_ND SPACE_TO_DEPTH SPLIT SPLIT_V SQRT SQUARED_DIFFERENCE SQUEEZE STRIDED_SLICE
    SUB SUM TANH TILE TRANSPOSE TRANSPOSE_CONV UNIDIRECTIONAL_SEQUENCE_LSTM UNPACK
"""
_FUSING = """
    AVERAGE_POOL_2D CONCATENATION CONV_2D CONV_3D DEPTHWISE_CONV_2D FULLY_CONNECTED MAX_POOL_2D
"""
_ACTIVATIONS = ("NONE", "RELU", "RELU6", "RELU_N1_TO_1", "SIGMOID", "TANH")
# Each operator's fused activations. Empty where the delegate states no list and so refuses none.
SUPPORTED: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(_UNLISTED.split(), ()),
    **dict.fromkeys(_FUSING.split(), _ACTIVATIONS),
    **dict.fromkeys(("AveragePool3D", "MaxPool3D"), (*_ACTIVATIONS, "SIGN_BIT")),
}


def _fault(op: Operator) -> tuple[str, str] | None:
    """Return why the delegate declines an operator, and the remedy."""
    if op.custom and (op.type not in SUPPORTED or op.type.isupper()):
        kind = "Flex" if op.is_flex else "custom"
        return f"The delegate takes no such {kind} operator", remedies.for_custom(op.type)
    if op.type not in SUPPORTED:
        remedy = remedies.REPLACE.format("cortex-a")
        return "The delegate does not take this operator", remedy
    activations = SUPPORTED[op.type]
    if activations and op.activation not in activations:
        reason = f"Its fused activation is {op.activation}; supported: {', '.join(activations)}"
        return reason, "Use a supported activation, or move this one into a layer of its own."
    return None


@rule("cortex-a-compatible", "the Arm NN delegate takes each operator and its fused activation",
      targets=("cortex-a",), only="tflite", lists_operators=True)  # fmt: skip
def cortex_a_compatible(subject: Subject, _: bool) -> Finding:
    if subject.graph.compiled:
        raise generated.WRONG_NPU
    faults = [(op, fault) for op in subject.graph.operators() if (fault := _fault(op))]
    if not faults:
        return passes(f"{DELEGATE} takes every operator. {CAVEAT}")
    kinds = kinds_of(op for op, _ in faults)
    finding = fails(
        f"{kinds} would fall back from {DELEGATE} to the TFLite runtime. {CAVEAT}",
        (pointed_at(op, reason) for op, (reason, _) in faults),
        *(remedy for _, (_, remedy) in faults),
    )
    return for_its_operators(finding)
