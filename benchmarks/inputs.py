"""Build the benchmark's models in the folder given. It needs TensorFlow and the gate."""

import sys
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

sys.path.insert(0, str(Path(__file__).parent.parent / "tests/support"))
import programs
from builder import Net, classifier
from zoo import as_c_array


def quantized(model: keras.Model) -> bytes:
    samples = np.random.default_rng(0).random((2, *model.input_shape), dtype=np.float32)
    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: ([sample] for sample in samples)
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
    converter.inference_input_type = converter.inference_output_type = tf.int8
    return converter.convert()


def application(name: str) -> keras.Model:
    keras.utils.set_random_seed(0)
    image = keras.Input((224, 224, 3), batch_size=1)
    return getattr(keras.applications, name)(weights=None, input_tensor=image)


def deep(operators: int) -> bytes:
    net = Net()
    x = net.input([1, 8, 8, 8])
    for _ in range(operators):
        x = net.conv(x)
    return net.build(x)


def main(folder: Path) -> None:
    (folder / "many").mkdir(parents=True, exist_ok=True)
    for name in ("ResNet50", "MobileNetV2", "EfficientNetB0"):
        (folder / f"{name}.tflite").write_bytes(quantized(application(name)))
    application("MobileNetV2").save(folder / "MobileNetV2.keras")
    (folder / "array.cc").write_text(as_c_array((folder / "MobileNetV2.tflite").read_bytes()))
    for operators in (500, 5000):
        (folder / f"deep{operators}.tflite").write_bytes(deep(operators))
    for seed in range(500):
        (folder / f"many/{seed:03}.tflite").write_bytes(
            classifier(seed=seed, filters=8 + seed % 10)
        )
    (folder / "program.pte").write_bytes(programs.exported(weights=4_000_000))
    (folder / "done").touch()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
