"""Set a model's output against `y`, read both as labels and as expected values."""

import math
from collections import Counter
from collections.abc import Iterable

import numpy as np

from mlia_gate.data.facts import Deviation, Labelled
from mlia_gate.engines.run.runtimes import Array


class Labels:
    """Top-1 along the output's last axis. A lone sigmoid, or each of a map, is two classes."""

    def __init__(self, is_sigmoid: bool) -> None:
        self._is_sigmoid = is_sigmoid
        self._seen, self._right = Counter[int](), Counter[int]()
        self._fault = ""

    def add(self, output: Array, y: Array) -> None:
        """Both have a row for each sample."""
        if self._fault:
            return
        width = next((size for size in reversed(output.shape[1:]) if size > 1), 1)
        if self._is_sigmoid and output.shape[-1] == 1 and len(squeezed(output.shape[1:])) > 1:
            width = 1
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
        raise ValueError("the output is one number, and no sigmoid. Use `max-absolute-error`.")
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
    """How far the answers lie from the expected values, and how far a constant answer would."""

    def __init__(self) -> None:
        self._model = _Distance()
        self._rows = 0
        self._sum_of_y: Array | float = 0.0
        self._sum_of_answers: Array | float = 0.0
        self._fault = ""

    def add(self, output: Array, y: Array) -> None:
        if squeezed(y.shape[1:]) != squeezed(output.shape[1:]):
            self._fault = (
                f"`y` has rows of the shape {list(y.shape[1:])}, and the output "
                f"{list(output.shape[1:])}. Save the expected output for each sample."
            )
            return
        answers, expected = _flat_rows(output), _flat_rows(y)
        self._model.add(answers - expected)
        self._rows += len(expected)
        self._sum_of_y += expected.sum(axis=0)
        self._sum_of_answers += answers.sum(axis=0)

    def result(self, y_again: Iterable[Array]) -> tuple[Deviation | str, Deviation | str]:
        """Return the RMS error as a share of the RMS of `y`, and the mean absolute error.

        The constant is the mean of `y`. Where `y` is lopsided, others have less absolute error, so
        the model's own mean answer is tried too.
        """
        if self._fault:
            return self._fault, self._fault
        zero, mean, own_mean = _Distance(), _Distance(), _Distance()
        first_row, varies = None, False
        for expected in map(_flat_rows, y_again):
            first_row = expected[0] if first_row is None else first_row
            varies = varies or bool((expected != first_row).any())
            zero.add(expected)
            mean.add(expected - self._sum_of_y / self._rows)
            own_mean.add(expected - self._sum_of_answers / self._rows)
        of_constant = min(mean.absolute, own_mean.absolute) if varies else 0.0
        absolute = Deviation(self._model.absolute, of_constant)
        if not zero.rms:
            return "`y` is all zeros, so no error can be a share of it.", absolute
        relative = Deviation(self._model.rms / zero.rms, mean.rms / zero.rms if varies else 0.0)
        return relative, absolute


class _Distance:
    """The mean size and the root mean square of some differences."""

    def __init__(self) -> None:
        self._count, self._sizes, self._squares = 0, 0.0, 0.0

    def add(self, differences: Array) -> None:
        self._count += differences.size
        self._sizes += float(np.abs(differences).sum())
        self._squares += float(np.square(differences).sum())

    @property
    def absolute(self) -> float:
        return self._sizes / self._count

    @property
    def rms(self) -> float:
        return math.sqrt(self._squares / self._count)


def _flat_rows(values: Array) -> Array:
    return values.astype(np.float64).reshape(len(values), -1)


def squeezed(shape: tuple[int, ...]) -> list[int]:
    return [size for size in shape if size != 1]
