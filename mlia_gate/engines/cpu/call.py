"""One call of a kernel, and how often each of its loops runs."""

from msgspec import Struct

from mlia_gate.data.graph import Operator, Tensor
from mlia_gate.data.targets import Kernels

Terms = dict[str, int]  # how many times each piece of a kernel's code runs


class OddShapes(Exception):
    """An operator's tensors have shapes or types that its kernel cannot run on."""


class Call(Struct, frozen=True, gc=False):
    operator: Operator
    inputs: list[Tensor]  # by position, with ABSENT for any that it lacks
    output: Tensor  # the first
    build: Kernels

    def uses_cmsis_nn(self, data: Tensor) -> bool:
        return self.build != "reference" and not data.is_float


class Loops(Struct, frozen=True, gc=False):
    """The path that a call takes through the kernels, and the terms of its cost."""

    kernel: str
    type: str  # of the data; empty where the code is the same for all
    variant: str
    terms: Terms

    @property
    def path(self) -> str:
        return " ".join(filter(None, (self.kernel, self.type, self.variant)))


def require(is_sound: object) -> None:
    if not is_sound:
        raise OddShapes


def steps(count: int, at_once: int) -> int:
    """Return the turns of a loop that takes several items at once."""
    return -(-count // at_once)


def added(*parts: Terms, times: int = 1) -> Terms:
    """Return the terms of running all these parts, so many times."""
    total: Terms = {}
    for part in parts:
        for name, count in part.items():
            total[name] = total.get(name, 0) + times * count
    return total


def copied(times: int, size: int) -> Terms:
    """Return the terms of calls of `memcpy`, which ends with single words and single bytes."""
    return {
        "copies": times,
        "copied bytes": times * size,
        "last words": times * (size % 16 // 4),
        "last bytes": times * (size % 4),
    }
