"""A size, and where it is written."""

from msgspec import Struct


class Found(Struct, frozen=True):
    size: int
    line: int
    file: str = ""  # if it is not the one that was searched
