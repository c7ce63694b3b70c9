"""Reject the architectures that the board cannot hold, train the rest, and save what passes.

Run it in a copy of this folder, with the extras `tensorflow` and `run`. The data is made up: each
image shows one warm bar, which lies flat or stands upright.
"""

import sys
import tomllib
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from keras import layers

import mlia_gate

SIZE = 16
# The filters and the stride of each architecture, in order of preference.
ARCHITECTURES = {"wide": (64, 2), "strided": (8, 4), "small": (8, 2)}
# The outputs of each task, and the one that the policy scores.
TASKS = {
    "classifier": (["classes"], "classes"),
    "detector": (["box", "classes"], "classes"),
    "regressor": (["degrees"], "degrees"),
}
HEADS = {  # the units, the activation and the loss of each output
    "box": (2, "sigmoid", "mse"),
    "classes": (2, "softmax", "sparse_categorical_crossentropy"),
    "degrees": (1, None, "mse"),
}


def make_data(count, seed):
    """Return images, and what each output should be for them."""
    random = np.random.default_rng(seed)
    images = random.uniform(0, 0.1, (count, SIZE, SIZE, 1)).astype(np.float32)
    corners = random.integers(0, SIZE - 8, (count, 2))
    upright, warmth = random.integers(0, 2, count), random.uniform(0.3, 0.9, count)
    for image, (top, left), is_upright, value in zip(images, corners, upright, warmth, strict=True):
        height, width = (8, 2) if is_upright else (2, 8)
        image[top : top + height, left : left + width] += value
    return images, {"box": corners / SIZE, "classes": upright, "degrees": 10 * warmth[:, None]}


def build(outputs, filters, stride):
    image = keras.Input((SIZE, SIZE, 1), name="image")
    x = layers.Conv2D(filters, 3, padding="same", activation="relu", name="stem")(image)
    x = layers.Conv2D(filters, 5, stride, padding="same", activation="relu", name="down")(x)
    x = layers.Flatten(name="flatten")(x)
    heads = {name: layers.Dense(*HEADS[name][:2], name=name)(x) for name in outputs}
    return keras.Model(image, heads)


def train(model, images, truths):
    outputs = model.output
    model.compile(keras.optimizers.Adam(0.01), {name: HEADS[name][2] for name in outputs})
    model.fit(images, {name: truths[name] for name in outputs}, epochs=6, verbose=0)


def quantize(model, images):
    image = keras.Input(images.shape[1:], batch_size=1, name="image")
    converter = tf.lite.TFLiteConverter.from_keras_model(keras.Model(image, model(image)))
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: ([one[None]] for one in images[:100])
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
    converter.inference_input_type = converter.inference_output_type = tf.int8
    return converter.convert()


def main():
    keras.utils.set_random_seed(0)
    untrained = {
        f"{task}-{name}": build(outputs, *architecture)
        for task, (outputs, _) in TASKS.items()
        for name, architecture in ARCHITECTURES.items()
    }
    policy = tomllib.loads(Path("mlia-gate.toml").read_text())
    board = {"targets": policy["targets"], "rules": policy["rules"]}
    sweep = mlia_gate.check(untrained, policy=board, figures=False)
    print(sweep)

    images, truths = make_data(1000, seed=0)
    test_images, test_truths = make_data(200, seed=1)
    Path("data").mkdir(exist_ok=True)
    trained = {}
    for task, (_, scored) in TASKS.items():
        fitting = [name for name in untrained if name.startswith(task) and name in sweep.passing]
        if not fitting:
            sys.exit(f"No architecture for the {task} fits the board.")
        print(f"Training {fitting[0]}")
        train(untrained[fitting[0]], images, truths)
        trained[f"models/{task}.tflite"] = quantize(untrained[fitting[0]], images)
        np.savez(f"data/{task}.npz", x=test_images, y=test_truths[scored])

    report = mlia_gate.check(trained)
    print(report)
    if not report:
        sys.exit(report.exit_code)
    Path("models").mkdir(exist_ok=True)
    for name, data in trained.items():
        Path(name).write_bytes(data)


if __name__ == "__main__":
    main()
