"""Write the example models: small, untrained, and quantized to int8 at batch size 1.

Needs the `tensorflow` extra. Run it as `python examples/make_models.py`.
"""

from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from keras import layers


def keyword_spotter():
    """A depthwise-separable network on one second of audio features."""
    return [
        keras.Input((49, 10, 1), batch_size=1, name="features"),
        layers.Conv2D(16, (10, 4), strides=2, padding="same", activation="relu", name="stem"),
        layers.DepthwiseConv2D(3, padding="same", activation="relu", name="depthwise1"),
        layers.Conv2D(32, 1, activation="relu", name="pointwise1"),
        layers.DepthwiseConv2D(3, padding="same", activation="relu", name="depthwise2"),
        layers.Conv2D(32, 1, activation="relu", name="pointwise2"),
        layers.GlobalAveragePooling2D(name="pool"),
        layers.Dense(12, activation="softmax", name="keywords"),
    ]


def gesture():
    """A network on 128 readings of a three-axis accelerometer."""
    return [
        keras.Input((128, 3, 1), batch_size=1, name="motion"),
        layers.Conv2D(8, (4, 3), padding="same", activation="relu", name="conv1"),
        layers.MaxPooling2D(3, name="pool1"),
        layers.Conv2D(16, (4, 1), padding="same", activation="relu", name="conv2"),
        layers.MaxPooling2D((3, 1), name="pool2"),
        layers.Flatten(name="flatten"),
        layers.Dense(16, activation="relu", name="hidden"),
        layers.Dense(4, activation="softmax", name="gestures"),
    ]


def person_detector():
    """An Ethos-U55 cannot run `downsample`: its stride of 4 is too large with "same" padding."""
    return [
        keras.Input((96, 96, 1), batch_size=1, name="image"),
        layers.Conv2D(8, 3, strides=2, padding="same", activation="relu", name="stem"),
        layers.Conv2D(16, 5, strides=4, padding="same", activation="relu", name="downsample"),
        layers.Conv2D(32, 3, padding="same", activation="relu", name="features"),
        layers.GlobalAveragePooling2D(name="pool"),
        layers.Dense(2, activation="softmax", name="person"),
    ]


def quantize(model):
    samples = np.random.default_rng(0).random((16, *model.input_shape), dtype=np.float32)
    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: ([sample] for sample in samples)
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
    converter.inference_input_type = converter.inference_output_type = tf.int8
    return converter.convert()


if __name__ == "__main__":
    folder = Path(__file__).parent / "models"
    folder.mkdir(exist_ok=True)
    for make in (keyword_spotter, gesture, person_detector):
        keras.utils.set_random_seed(0)
        model = keras.Sequential(make(), name=make.__name__)
        for layer in model.layers:
            if getattr(layer, "bias", None) is not None:  # the converter drops a bias of zeros
                layer.bias.assign(keras.random.normal(layer.bias.shape, stddev=0.05))
        (folder / f"{model.name}.tflite").write_bytes(quantize(model))
