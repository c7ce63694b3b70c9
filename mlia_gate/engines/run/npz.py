"""Read the arrays of a `.npz` a few rows at a time. Nothing in it is ever unpickled."""

import contextlib
import math
import zipfile
import zlib
from collections.abc import Iterator

import numpy as np

from mlia_gate.engines.run.runtimes import Array
from mlia_gate.errors import GateError

_DAMAGE = (ValueError, EOFError, zipfile.BadZipFile, zlib.error, NotImplementedError, RuntimeError)


@contextlib.contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except _DAMAGE:
        raise GateError(
            "the file is damaged, or no `.npz`. Write it with `numpy.savez(path, x=x, y=y)`."
        ) from None


class Rows:
    def __init__(self, archive: zipfile.ZipFile, name: str, most: int) -> None:
        self.name = name
        with _reading():
            self._file = archive.open(f"{name}.npy")
            is_first = np.lib.format.read_magic(self._file) == (1, 0)
            module = np.lib.format
            header = module.read_array_header_1_0 if is_first else module.read_array_header_2_0
            self.shape, self._by_column, self._type = header(self._file)
        if self._type.kind not in "biuf":
            raise GateError(f"`{name}` holds {self._type.name} values. Save arrays of numbers.")
        if not self.shape or min(self.shape) < 1:
            raise GateError(f"`{name}` holds no samples. Save them along its first axis.")
        if (size := math.prod(self.shape) * self._type.itemsize) > most:
            raise GateError(
                f"`{name}` unpacks to {size:,} bytes, over the limit of {most:,}. "
                "Use fewer samples, or raise `model-size` under [limits] in the policy."
            )

    def __len__(self) -> int:
        return self.shape[0]

    def batches(self, rows: int) -> Iterator[Array]:
        """An array that was saved by column has to be read whole."""
        whole = self._read(self.shape[::-1]).T if self._by_column else None
        for start in range(0, len(self), rows):
            shape = (min(rows, len(self) - start), *self.shape[1:])
            batch = self._read(shape) if whole is None else whole[start : start + rows]
            if batch.dtype.kind == "f":
                with np.errstate(over="ignore"):
                    batch = batch.astype(np.float32, copy=False)
                if not np.isfinite(batch).all():
                    row = start + int(np.argwhere(~np.isfinite(batch))[0][0])
                    raise GateError(
                        f"`{self.name}[{row}]` holds NaN or infinity. Drop that sample."
                    )
            yield batch

    def _read(self, shape: tuple[int, ...]) -> Array:
        with _reading():
            data = self._file.read(math.prod(shape) * self._type.itemsize)
            return np.frombuffer(data, self._type).reshape(shape)


def opened(path: str) -> tuple[zipfile.ZipFile, list[str]]:
    """The archive, and the names of its arrays."""
    with _reading():
        archive = zipfile.ZipFile(path)
    return archive, [name[:-4] for name in archive.namelist() if name.endswith(".npy")]
