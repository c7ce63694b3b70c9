"""Set a model's first output against `y`, read both as labels and as expected values."""

import math
from collections import Counter

import numpy as np

from mlia_gate.data.facts import Labelled
from mlia_gate.engines.run.runtimes import Array


class Labels:
    """Top-1 along the output's last axis. A lone sigmoid stands for two classes."""

    def __init__(self, is_sigmoid: bool) -> None:
        self._is_sigmoid = is_sigmoid
        self._seen, self._right = Counter[int](), Counter[int]()
        self._fault = ""

    def add(self, output: Array, y: Array) -> None:
        """Both have a row for each sample."""
        if self._fault:
            return
        width = next((size for size in reversed(output.shape[1:]) if size > 1), 1)
        scores = output.reshape(-1, width)
        if width == 1 and self._is_sigmoid:
            scores = np.hstack([1 - scores, scores])
        try:
            labels = _labels(y, *scores.shape)
        except ValueError as error:
            self._fault = str(error)
            return
        right = (scores.argmax(axis=1) == labels) & ~np.isnan(scores).any(axis=1)
        self._seen.update(labels.tolist())
        self._right.update(labels[right].tolist())

    def result(self) -> Labelled | str:
        classes = {label: (self._right[label], self._seen[label]) for label in sorted(self._seen)}
        return self._fault or Labelled(classes)


def _labels(y: Array, count: int, classes: int) -> Array:
    if classes == 1:
        raise ValueError("the output is one number, and no sigmoid. Use `max-output-error`.")
    if y.size == count * classes:
        rows = y.reshape(count, classes)
        if not ((rows == rows.max(axis=1, keepdims=True)).sum(axis=1) == 1).all():
            raise ValueError("a row of `y` marks no class, or several. Give each sample one label.")
        one_hot: Array = rows.argmax(axis=1)
        return one_hot
    if y.size != count:
        raise ValueError(
            f"`y` has rows of the shape {list(y.shape[1:])}, and the output has {classes} classes. "
            "Save a label or a one-hot row for each sample."
        )
    labels = y.reshape(-1).astype(np.float64)
    if (wrong := labels[(labels < 0) | (labels >= classes) | (labels % 1 != 0)]).size:
        raise ValueError(
            f"`y` holds the label {wrong[0]:g}, and the output's classes are 0 to {classes - 1}."
        )
    return labels.astype(np.int64)


class Errors:
    """The root mean square of the error, over that of the expected values."""

    def __init__(self) -> None:
        self._error = self._expected = 0.0
        self._fault = ""

    def add(self, output: Array, y: Array) -> None:
        if squeezed(y.shape[1:]) != squeezed(output.shape[1:]):
            self._fault = (
                f"`y` has rows of the shape {list(y.shape[1:])}, and the output "
                f"{list(output.shape[1:])}. Save the expected output for each sample."
            )
            return
        expected = y.astype(np.float64).reshape(output.shape)
        self._error += float(np.square(output - expected).sum())
        self._expected += float(np.square(expected).sum())

    def result(self) -> float | str:
        if self._fault or not self._expected:
            return self._fault or "`y` is all zeros, so no error can be a share of it."
        return math.sqrt(self._error / self._expected)


def squeezed(shape: tuple[int, ...]) -> list[int]:
    return [size for size in shape if size != 1]
