"""The checks that need no key in the policy."""

from collections.abc import Sequence

from mlia_gate.data.facts import Conversion, ConversionError
from mlia_gate.data.graph import Graph
from mlia_gate.data.results import Check, Op
from mlia_gate.data.targets import Target
from mlia_gate.rules import quantization, remedies
from mlia_gate.rules.subject import Finding, none_of

READABLE = "readable"
CONVERTS = "converts-to-tflite"
COMPILED_FOR = "compiled-for-target"

_ADVICE = {
    "NEEDS_FLEX_OPS": remedies.REPLACE_FLEX,
    "NEEDS_CUSTOM_OPS": remedies.REPLACE_CUSTOM,
    "UNSUPPORTED_CONTROL_FLOW_V1": (
        "TFLite has no TensorFlow 1 control flow. Export again from TensorFlow 2, "
        "or after `tf.compat.v1.enable_control_flow_v2()`."
    ),
    "DYNAMIC_SHAPE": (
        "Only the batch can be dynamic. Give the input a fixed size, "
        "or set `convert.calibration` to samples of the size that you deploy."
    ),
    "GPU_NOT_COMPATIBLE": "Replace the layer, or convert without the GPU as a supported backend.",
}
_NO_DETAILS = (
    "The converter named no cause that the gate knows. Convert the model in parts to find the "
    "layer, and export it again from a current TensorFlow with fixed shapes."
)
CRASH_ADVICE = (
    "TensorFlow is known to crash when it quantizes an LSTM, GRU or SimpleRNN. Build such a layer "
    'with `unroll=True`, or set `quantization = "none"` under [convert] in the policy.'
)


def _op(error: ConversionError) -> Op:
    return Op(
        None, None, error.operator or "the model", error.layer, (f"{error.kind}: {error.message}",)
    )


def converts(conversion: Conversion) -> Check:
    if conversion.tflite or not conversion.errors:
        return Check(CONVERTS, "pass", "it converts")
    kinds = dict.fromkeys(error.kind for error in conversion.errors)
    advice = (
        remedies.UNROLL if "TensorList" in error.operator else _ADVICE.get(error.kind, _NO_DETAILS)
        for error in conversion.errors
    )
    return Check(
        CONVERTS,
        "fail",
        f"it does not convert: {', '.join(kinds)}",
        ops=tuple(map(_op, conversion.errors)),
        advice=tuple(dict.fromkeys(advice)),
    )


def conversion_note(conversion: Conversion) -> str:
    data = "your calibration data" if conversion.calibrated else "random data"
    how = f"quantized to {conversion.quantization} with {data}"
    how = "not quantized" if conversion.quantization == "none" else how
    fixed = [port.shape[0] for port in conversion.inputs if port.shape and port.shape[0] > 0]
    batch = f"batch size {fixed[0] if fixed else 1}"
    return f"The figures come from the gate's own conversion: {batch}, {how}."


def from_conversion_errors(rule: str, conversion: Conversion) -> Finding | None:
    """The rules that a model can be seen to break although it does not convert."""
    if rule == "static-shapes":
        finding = quantization.fixed_shapes(conversion.inputs, conversion.outputs)
        return None if finding.holds else finding
    kind, what = {
        "no-flex-ops": ("NEEDS_FLEX_OPS", "Flex operator"),
        "no-custom-ops": ("NEEDS_CUSTOM_OPS", "custom operator"),
    }.get(rule, ("", ""))
    ops = [_op(error) for error in conversion.errors if error.kind == kind]
    return none_of(ops, what, _ADVICE[kind]) if ops else None


def matches(graph: Graph, target: Target) -> bool:
    return target.board is not None and graph.accelerators == (target.board.accelerator,)


def compiled_for(graph: Graph, target: Target) -> Check:
    made_for = " and ".join(graph.accelerators)
    if matches(graph, target):
        return Check(COMPILED_FOR, "pass", f"it was compiled for {made_for}")
    remedy = f"Check the source model instead, or add {made_for} to this model's targets."
    if target.board:
        option = f"--accelerator-config {target.board.accelerator}"
        remedy = f"Compile the source model with `vela {option}`, or make {made_for} its target."
    message = f"it was compiled for {made_for}, and would not run on {target.name}"
    return Check(COMPILED_FOR, "fail", message, advice=(remedy,))


def targets_for(graph: Graph, targets: Sequence[Target]) -> Sequence[Target]:
    """A compiled model is judged only where it can run, if there is such a target."""
    return [target for target in targets if graph.compiled and matches(graph, target)] or targets
