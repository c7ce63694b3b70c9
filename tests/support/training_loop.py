"""Call the API as training code does, with TensorFlow at work in a thread. It prints JSON."""

import json
import os
import sys
import threading
from pathlib import Path

import keras
import numpy as np
from keras import layers

import mlia_gate

X = np.random.default_rng(0).random((40, 4), dtype=np.float32)


class ReLU(keras.Layer):
    """A layer of the user's own, under the name of a built-in one."""

    def call(self, x):
        return x * x


class Subclassed(keras.Model):
    def call(self, x):
        return x


def chain(*steps):
    return keras.Sequential([keras.Input((4,)), *steps])


def two_headed():
    x = keras.Input((4,))
    right, wrong = (layers.Dense(4, use_bias=False, name=name) for name in ("right", "wrong"))
    model = keras.Model(x, {"boxes": wrong(x), "classes": right(x)})
    right.set_weights([np.eye(4)])
    wrong.set_weights([-np.eye(4)])
    return model


def checks(report):
    return {
        f"{result.model} {check.rule}": f"{check.status}: {check.message}"
        for result in report.results
        for check in result.checks
    }


def tensorflow_starts(call):
    """Return a call's result, and how many new processes imported TensorFlow for it."""
    Path("starts").write_text("")
    return call(), len(set(Path("starts").read_text().split()))


def keep_training(stop):
    model = chain(layers.Dense(1))
    model.compile("sgd", "mse")
    while not stop.wait(0.2):
        model.train_on_batch(X, X[:, :1])


def main():
    np.savez("s.npz", x=X, y=X.argmax(axis=1))
    outputs = {"by-key": "classes", "by-layer": "right", "by-index": 1, "first": 0}
    overrides = [
        {
            "models": name,
            "samples": {"file": "s.npz", "output": output},
            "rules": {"min-accuracy": 0.9},
        }
        for name, output in outputs.items()
    ]
    rules = {"max-flash": "1 MiB", "same-io-shapes": True, "same-io": True}
    policy = {"targets": "cortex-m4", "rules": rules, "overrides": overrides}
    plain = {f"units-{units}": chain(layers.Dense(units)) for units in (1, 2, 3)}
    candidates = plain | dict.fromkeys(outputs, two_headed())
    candidates |= {"same.tflite": plain["units-2"], "other.tflite": plain["units-3"]}
    candidates |= {"own": chain(ReLU()), "lambda": chain(layers.Lambda(lambda x: x))}
    candidates["subclassed"] = Subclassed()

    stop = threading.Event()
    training = threading.Thread(target=keep_training, args=(stop,), daemon=True)
    training.start()
    report, starts = tensorflow_starts(lambda: mlia_gate.check(candidates, policy=policy, jobs=2))
    os.environ["MLIA_GATE_WORKERS"] = "spawn"
    unforked, unforked_starts = tensorflow_starts(
        lambda: mlia_gate.check(plain, policy=policy, jobs=1, cache=False)
    )
    found = {
        "checks": checks(report),
        "starts": [starts, unforked_starts],
        "same_unforked": all(
            result in report.results for result in unforked.results if result.target
        ),
        "still_training": training.is_alive(),
    }
    stop.set()
    training.join()
    json.dump(found, sys.stdout)


if __name__ == "__main__":
    main()
