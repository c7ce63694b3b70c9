"""Run the TFLite converter on a SavedModel, and read its errors."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec
import tensorflow as tf
from tensorflow.lite.python.convert_phase import ConverterError
from tensorflow.lite.python.lite import TFLiteSavedModelConverterV2

from mlia_gate.data.facts import ConversionError, Quantization
from mlia_gate.engines.convert.messages import cause, one_line
from mlia_gate.engines.convert.saved_model import Feeds
from mlia_gate.errors import ModelError

# What follows is MLIR, or advice on flags that the user does not set.
_DETAIL = re.compile(r"\nsee current operation|\nError code|\n\t|: %\d|\s(Please c|C)onsider using")
_SUMMARY = "Lowering tensor list ops"  # repeats other errors, and blames an unrelated operator
_OPS = tf.lite.OpsSet
_SCHEMES = {
    "int8": (_OPS.TFLITE_BUILTINS_INT8, tf.int8),
    "int16x8": (_OPS.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8, tf.int16),
}


class _Samples:
    """The converter's representative dataset. It notes when the model has run on all of it."""

    def __init__(self, feeds: Feeds) -> None:
        self._feeds = feeds
        self.finished = False

    def __call__(self) -> Iterator[tuple[str, dict[str, Any]]]:
        for key, feed in self._feeds.items():
            for values in zip(*feed.values(), strict=True):
                yield key, dict(zip(feed, values, strict=True))
        self.finished = True


def run(
    folder: str, feeds: Feeds, quantization: Quantization
) -> tuple[bytes, tuple[ConversionError, ...]]:
    samples = _Samples(feeds)
    try:
        return _convert(folder, list(feeds), samples, quantization), ()
    except ConverterError as error:
        found = [data for data in error.errors if not data.error_message.startswith(_SUMMARY)]
        errors = sorted(set(map(_error, found or error.errors)), key=msgspec.structs.astuple)
        return b"", tuple(errors) or (ConversionError("UNKNOWN", cause(error)),)
    except (RuntimeError, ValueError, tf.errors.OpError) as error:
        if samples.finished:
            return b"", (ConversionError("UNKNOWN", cause(error)),)
        # The samples may be at fault, so this says nothing about the model.
        raise ModelError(
            f"TensorFlow could not run it ({cause(error)}). Check that `convert.calibration` "
            "names real samples, or convert it yourself and check the `.tflite`."
        ) from None


def _convert(folder: str, keys: list[str], samples: _Samples, quantization: Quantization) -> bytes:
    # `from_saved_model` would rebuild the model's Python objects, which fails on those of
    # Keras 2, and would drop every signature of a Keras 3 export but one.
    converter = TFLiteSavedModelConverterV2(folder, {"serve"}, keys)
    if quantization != "none":
        operators, io_type = _SCHEMES[quantization]
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.representative_dataset = samples
        # An operator with no integer kernel stays in float, where the rules can point at it.
        converter.target_spec.supported_ops = [operators, _OPS.TFLITE_BUILTINS]
        converter.inference_input_type = converter.inference_output_type = io_type
    while True:
        try:
            return bytes(converter.convert())
        except RuntimeError as error:
            # With int16, an input or output next to such an operator has to stay in float too.
            side = re.match("Unsupported (input|output) type INT16", str(error))
            if not side or getattr(converter, f"inference_{side[1]}_type") == tf.float32:
                raise
            setattr(converter, f"inference_{side[1]}_type", tf.float32)


def unknown_operations(nodes: dict[str, str]) -> tuple[ConversionError, ...]:
    """The converter cannot even read a graph with an operation from another library."""
    return tuple(
        ConversionError("NEEDS_CUSTOM_OPS", f"`{op}` is not part of TensorFlow", f"tf.{op}", node)
        for op, node in sorted(nodes.items())
    )


def _error(data: Any) -> ConversionError:
    kind = data.ErrorCode.Name(data.error_code).removeprefix("ERROR_")
    names = [call.name for call in data.location.call]
    layer = names[0].partition("@")[0] if names else ""
    message = _DETAIL.split(data.error_message)[0]
    return ConversionError(kind, one_line(message), data.operator.name, layer)
