"""The steps of a conversion. A Keras model is exported as a SavedModel and then treated as one."""

import os

import keras
import msgspec

from mlia_gate.data.facts import Conversion, ConversionError, Quantization
from mlia_gate.engines.convert import converter, keras_file, samples, saved_model
from mlia_gate.system.files import Scratch


def convert(path: str, quantization: Quantization, calibration: str | None) -> Conversion:
    keras.backend.clear_session()  # TensorFlow numbers names as it goes
    with Scratch() as scratch:
        source = saved_model.read(path) if os.path.isdir(path) else None
        model = None if source else keras_file.load(path, scratch)
        inputs, outputs = (source.inputs, source.outputs) if source else keras_file.ports(model)
        try:
            data = samples.make(inputs, calibration)
        except samples.UnknownSize as why:
            error = ConversionError("DYNAMIC_SHAPE", str(why))
            return Conversion(b"", (error,), inputs, outputs, quantization, False)
        if source is None:
            fixed = [
                msgspec.structs.replace(port, shape=array.shape[1:])
                for port, array in zip(inputs, data, strict=True)
            ]
            source = saved_model.read(keras_file.export(model, fixed, scratch))
        if source.unknown:
            tflite, errors = b"", converter.unknown_operations(source.unknown)
        else:
            folder = scratch.path()
            feeds = saved_model.write(source, data, folder)
            tflite, errors = converter.run(folder, feeds, quantization)
    calibrated = calibration is not None and quantization != "none"
    names = {} if model is None else keras_file.output_names(model)
    return Conversion(tflite, errors, inputs, outputs, quantization, calibrated, names)
