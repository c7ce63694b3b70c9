"""A size, and where it is written."""

from msgspec import Struct


class Found(Struct, frozen=True):
    size: int
    line: int  # 0 in a file that has no lines
    file: str = ""  # if it is not the one that was searched
