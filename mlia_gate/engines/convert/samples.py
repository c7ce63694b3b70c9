"""The data that quantization measures ranges on: the user's, or seeded random numbers."""

import re
import zipfile
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from mlia_gate.data.graph import Port
from mlia_gate.data.units import some
from mlia_gate.engines.convert.messages import cause
from mlia_gate.errors import GateError, ModelError

Array = np.ndarray[Any, Any]
MAX_SAMPLES = 200
_RANDOM_SAMPLES = 8
_TYPES = re.compile(r"(float|u?int)(8|16|32|64)|complex\d+|bool|string")


class UnknownSize(Exception):
    """A dimension besides the batch is dynamic, and there is no data to take its size from."""


def make(inputs: Sequence[Port], calibration: str | None) -> list[Array]:
    """One array for each input. Each row of it is a whole value for that input."""
    if not inputs:
        raise ModelError("it has no inputs. Export it with a signature that takes a tensor.")
    for port in inputs:
        if not _TYPES.fullmatch(port.type):
            raise ModelError(
                f"input `{port.name}` is of type {port.type}, which no samples can be made of. "
                "Convert the model yourself and check the `.tflite`."
            )
    if calibration is None:
        generator = np.random.default_rng(0)
        return [_random(port, generator) for port in inputs]
    try:
        arrays = _match(inputs, _load(calibration))
        data = [_fit(port, array) for port, array in zip(inputs, arrays, strict=True)]
        counts = sorted({len(array) for array in data})
        if len(counts) > 1:
            raise GateError(
                f"its arrays hold different numbers of samples ({counts[0]} and {counts[-1]}). "
                "Give every input the same number."
            )
        # Spread over the whole file, which may be sorted by class.
        rows = np.linspace(0, counts[0] - 1, min(counts[0], MAX_SAMPLES)).round().astype(int)
        return [_cast(port, array[rows]) for port, array in zip(inputs, data, strict=True)]
    except GateError as error:
        raise ModelError(f"the calibration data cannot be used: {error}") from None


def _shape(port: Port) -> tuple[int, ...]:
    return (1, *port.shape[1:]) if port.shape[:1] == (-1,) else port.shape


def _dtype(port: Port) -> np.dtype[Any]:
    return np.dtype("S" if port.type == "string" else port.type)


def _random(port: Port, generator: np.random.Generator) -> Array:
    shape, dtype = (_RANDOM_SAMPLES, *_shape(port)), _dtype(port)
    if -1 in shape:
        raise UnknownSize(f"input `{port.name}` has the shape {list(port.shape)}")
    if dtype.kind in "iu":
        # Wider integers are mostly indices, and only 0 is sure to be in range.
        if dtype.itemsize > 2:
            return np.zeros(shape, dtype)
        return generator.integers(0, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    # Above 0, so that a logarithm or a square root stays finite.
    return generator.uniform(0.001, 1, shape).astype(dtype)


def _load(path: str) -> Array | dict[str, Array]:
    try:
        with open(path, "rb") as file:
            head = file.read(64)
        if head.startswith(b"\x93NUMPY"):
            return np.asarray(np.load(path, mmap_mode="r", allow_pickle=False))
        if not head.startswith(b"PK"):
            raise GateError("it is not a NumPy file. Write it with `numpy.save` or `numpy.savez`.")
        with np.load(path, allow_pickle=False) as archive:
            return {name: np.asarray(archive[name]) for name in archive.files}
    except OSError as error:
        raise GateError(f"{error.strerror}. Check `convert.calibration`.") from None
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        if re.search("allow_pickle|Python objects", str(error)):
            raise GateError(
                "it holds Python objects, which are never unpickled. Save arrays of numbers."
            ) from None
        raise GateError(f"the file is damaged ({cause(error)}). Save it again.") from None


def _match(inputs: Sequence[Port], loaded: Array | dict[str, Array]) -> list[Array]:
    arrays = list(loaded.values()) if isinstance(loaded, dict) else [loaded]
    if len(inputs) == len(arrays) == 1:
        return arrays
    if len(inputs) == 1 and isinstance(loaded, dict) and "x" in loaded:  # a file of samples
        return [loaded["x"]]
    names = [port.name for port in inputs]
    if isinstance(loaded, dict) and loaded.keys() >= set(names):
        return [loaded[name] for name in names]
    held = (some(list(loaded)) or "nothing") if isinstance(loaded, dict) else "one array"
    raise GateError(
        f"it holds {held}, but the model's inputs are {some(names)}. "
        "Save a `.npz` with one array for each input, under the input's name."
    )


def _fit(port: Port, array: Array) -> Array:
    shape = _shape(port)
    if array.size == 0:
        raise GateError(f"it has no samples for `{port.name}`. Save at least one.")
    rows = array
    if shape and array.ndim == len(shape) and len(array) >= shape[0] > 0:
        batches = len(array) // shape[0]
        rows = array[: batches * shape[0]].reshape(batches, shape[0], *array.shape[1:])
    sides = zip(shape, rows.shape[1:], strict=False)
    if rows.ndim != len(shape) + 1 or any(wanted not in (-1, given) for wanted, given in sides):
        expected = ", ".join(["samples", *map(str, shape[1:] if shape[:1] == (1,) else shape)])
        raise GateError(
            f"the array for `{port.name}` has the shape {list(array.shape)}. "
            f"Save it as [{expected}]."
        )
    return rows


def _cast(port: Port, array: Array) -> Array:
    dtype = _dtype(port)
    # Integers for a float input are mostly raw pixels that missed their preprocessing.
    if array.dtype.kind not in {"i": "iu", "u": "iu", "S": "SU"}.get(dtype.kind, dtype.kind):
        raise GateError(
            f"the array for `{port.name}` is {array.dtype.name}, but the input is {port.type}. "
            "Save the values as the model takes them, after any preprocessing."
        )
    if array.dtype.kind == "U":
        return np.char.encode(array)
    with np.errstate(over="ignore"):
        cast = array.astype(dtype, copy=False)
    if dtype.kind in "fc" and not np.isfinite(cast).all():
        raise GateError(f"the array for `{port.name}` holds NaN or infinity. Drop those samples.")
    if dtype.kind in "iu" and not np.array_equal(cast, array):
        raise GateError(
            f"the array for `{port.name}` holds values that do not fit {port.type}. "
            "Save the values as the model takes them."
        )
    return cast
