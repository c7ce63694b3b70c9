"""Prune and cluster a model's weights."""

import numpy as np
from numpy.typing import NDArray

from mlia_gate.data.facts import Edit
from mlia_gate.data.graph import Graph
from mlia_gate.formats.tflite import weights


def apply(model: bytearray, graph: Graph, edit: Edit) -> None:
    """Change the model's 8-bit weights in place."""
    for kind, tensor in weights.editable(graph):
        if tensor.type not in ("int8", "uint8") or not tensor.shape or abs(tensor.zero_point) > 255:
            continue
        stored = np.frombuffer(model, tensor.type, tensor.data_size, tensor.data_start)
        values = stored.astype(np.int16) - np.int16(tensor.zero_point)
        if edit.prune == "2:4":
            if kind != "DEPTHWISE_CONV_2D" and tensor.shape[-1] % 4 == 0:
                groups = values.reshape(-1, 4)
                smallest = np.argsort(np.abs(groups), axis=1, kind="stable")[:, :2]
                np.put_along_axis(groups, smallest, 0, axis=1)
        elif edit.prune:
            values[np.argsort(np.abs(values), kind="stable")[: int(values.size * edit.prune)]] = 0
        if edit.clusters:
            values = _clustered(values, edit.clusters, keep_zero=bool(edit.prune))
        stored[:] = values + tensor.zero_point


def _clustered(values: NDArray[np.int16], count: int, keep_zero: bool) -> NDArray[np.int16]:
    """Run k-means on the histogram, from evenly spaced centres."""
    levels = np.arange(values.min(), values.max() + 1)
    occurrences = np.bincount(values - levels[0])
    centres = np.linspace(levels[0], levels[-1], count)
    for _ in range(20):
        if keep_zero:  # pruned weights stay pruned
            centres[np.abs(centres).argmin()] = 0
        nearest = np.abs(levels[:, None] - centres).argmin(axis=1)
        table = np.rint(centres[nearest]).astype(np.int16)
        members = np.bincount(nearest, occurrences, count)
        means = np.bincount(nearest, occurrences * levels, count) / np.maximum(members, 1)
        centres = np.where(members > 0, means, centres)
    clustered: NDArray[np.int16] = table[values - levels[0]]
    return clustered
