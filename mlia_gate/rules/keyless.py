"""The checks that a model can be read and converted, and kept its limits. They need no key."""

from mlia_gate.data.facts import Conversion, ConversionError
from mlia_gate.data.results import Op
from mlia_gate.errors import Unknown
from mlia_gate.rules import remedies
from mlia_gate.rules.rule import Finding, fails, passes, rule
from mlia_gate.rules.subject import Subject, need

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
_CRASH_ADVICE = (
    "TensorFlow is known to crash when it quantizes an LSTM, GRU or SimpleRNN. Build such a layer "
    'with `unroll=True`, or set `quantization = "none"` under [convert] in the policy.'
)


@rule("readable", "the file holds a whole model, in a format that the gate reads")
def readable(subject: Subject, _: bool) -> Finding:
    if subject.network.conversion is None:
        need(subject.network.graph)
    return passes("it can be read")


@rule("keeps-limits", "a model that has moved or is new is not missed by its override")
def keeps_limits(subject: Subject, _: bool) -> None:
    if subject.lost_limits:
        raise subject.lost_limits


@rule("converts-to-tflite", "TensorFlow converts the Keras file or the SavedModel")
def converts(subject: Subject, _: bool) -> Finding | None:
    why = subject.network.conversion
    if isinstance(why, Unknown) and why.cause == "crashed":
        raise Unknown(why.cause, why.reason, _CRASH_ADVICE)
    if subject.conversion is None:
        return None
    errors = subject.conversion.errors
    if not errors:
        return passes("it converts")
    kinds = ", ".join(dict.fromkeys(error.kind for error in errors))
    return fails(f"it does not convert: {kinds}", map(op_of, errors), *map(_remedy, errors))


def _remedy(error: ConversionError) -> str:
    if "TensorList" in error.operator:
        return remedies.UNROLL
    return _ADVICE.get(error.kind, _NO_DETAILS)


def op_of(error: ConversionError) -> Op:
    reason = f"{error.kind}: {error.message}"
    return Op(None, None, error.operator or "the model", error.layer, (reason,))


def conversion_note(conversion: Conversion) -> str:
    data = "your calibration data" if conversion.calibrated else "random data"
    how = f"quantized to {conversion.quantization} with {data}"
    how = "not quantized" if conversion.quantization == "none" else how
    fixed = [port.shape[0] for port in conversion.inputs if port.shape and port.shape[0] > 0]
    batch = f"batch size {fixed[0] if fixed else 1}"
    return f"The figures come from the gate's own conversion: {batch}, {how}."
