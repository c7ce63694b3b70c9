"""Run the TFLite converter on a SavedModel, and read its errors."""

import re
from collections.abc import Iterator
from typing import Any

import tensorflow as tf
from tensorflow.lite.python.convert_phase import ConverterError
from tensorflow.lite.python.lite import TFLiteSavedModelConverterV2

from mlia_gate.errors import ModelError
from mlia_gate.facts import ConversionError, Quantization
from mlia_gate.probes.convert.messages import cause, one_line
from mlia_gate.probes.convert.saved_model import Feeds

_OPS = tf.lite.OpsSet
_SCHEMES = {
    "int8": (_OPS.TFLITE_BUILTINS_INT8, tf.int8),
    "int16x8": (_OPS.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8, tf.int16),
}


def run(
    folder: str, feeds: Feeds, quantization: Quantization
) -> tuple[bytes, tuple[ConversionError, ...]]:
    # `from_saved_model` would rebuild the model's Python objects, which fails on those of
    # Keras 2, and would drop every signature of a Keras 3 export but one.
    converter = TFLiteSavedModelConverterV2(folder, {"serve"}, list(feeds))
    if quantization != "none":
        operators, io_type = _SCHEMES[quantization]
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.representative_dataset = lambda: _samples(feeds)
        # An operator with no integer kernel stays in float, where the rules can point at it.
        converter.target_spec.supported_ops = [operators, _OPS.TFLITE_BUILTINS]
        converter.inference_input_type = converter.inference_output_type = io_type
    try:
        return bytes(converter.convert()), ()
    except ConverterError as error:
        errors = dict.fromkeys(map(_error, error.errors))
        return b"", tuple(errors) or (ConversionError("UNKNOWN", cause(error)),)
    except (RuntimeError, ValueError, tf.errors.OpError) as error:
        raise ModelError(
            f"the converter stopped before it could judge the model ({cause(error)}). "
            "Set `convert.calibration` to real samples, or convert it yourself and check the "
            "`.tflite`."
        ) from None


def unknown_operations(nodes: dict[str, str]) -> tuple[ConversionError, ...]:
    """The converter cannot even read a graph with an operation from another library."""
    return tuple(
        ConversionError("NEEDS_CUSTOM_OPS", f"`{op}` is not part of TensorFlow", f"tf.{op}", node)
        for op, node in sorted(nodes.items())
    )


def _samples(feeds: Feeds) -> Iterator[tuple[str, dict[str, Any]]]:
    for key, feed in feeds.items():
        for values in zip(*feed.values(), strict=True):
            yield key, dict(zip(feed, values, strict=True))


def _error(data: Any) -> ConversionError:
    kind = data.ErrorCode.Name(data.error_code).removeprefix("ERROR_")
    names = [call.name for call in data.location.call]
    layer = names[0].partition("@")[0] if names else ""
    message = re.split(r"\n(?:see current operation|Error code|\tFailed to)", data.error_message)[0]
    return ConversionError(kind, one_line(message), data.operator.name, layer)
