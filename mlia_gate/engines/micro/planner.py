"""Place buffers as TFLite Micro's greedy planner does, without its quadratic search."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence

# Size, first step, last step, and an offset that was fixed offline or else -1.
Allocation = tuple[int, int, int, int]
# Occupied addresses: the sorted edges of ranges that do not touch, as start, end, start, end.
_Ranges = list[int]

_SEARCH_STEPS = 1_000_000  # and this many more for each buffer:
_SEARCH_STEPS_EACH = 20


def extent(buffers: Sequence[Allocation]) -> int:
    """Return where the plan ends.

    Fixed buffers come first, then the largest, and of equals the later. Each takes the lowest
    address that is free for its whole life.

    Two lives overlap when one holds the other's first step. So a binary tree over the steps keeps,
    for each block of steps, the addresses of the buffers that live through it and of those that
    start in it, and a buffer meets a logarithmic number of blocks.

    Thousands of long, interleaved lives can still make the search slow. Past a budget, each
    remaining buffer goes above all that it overlaps, which is never below its true place.
    """
    leaves = 1 << (max((last for _, _, last, _ in buffers), default=0) + 1).bit_length()
    lives = [_blocks(leaves + first, leaves + last + 1) for _, first, last, _ in buffers]
    through: dict[int, _Ranges] = {block: [] for life in lives for block in life}
    starting: dict[int, _Ranges] = {block: [] for block in through}
    heights = {leaves.bit_length() - block.bit_length() for block in through}
    budget = _SEARCH_STEPS + _SEARCH_STEPS_EACH * len(buffers)
    end = 0
    order = sorted(range(len(buffers)), key=lambda i: (buffers[i][3] >= 0, buffers[i][0], i))
    for index in reversed(order):
        size, first, _, offset = buffers[index]
        life = lives[index]
        around = [block for up in heights if (block := (leaves + first) >> up) in through]
        if offset < 0:
            taken = [ranges for block in around if (ranges := through[block])]
            taken += [ranges for block in life if (ranges := starting[block])]
            if budget > 0:
                offset, steps = _lowest_gap(taken, size)
                budget -= steps
            else:
                offset = max((ranges[-1] for ranges in taken), default=0)
        for block in life:
            _occupy(through[block], offset, offset + size)
        for block in around:
            _occupy(starting[block], offset, offset + size)
        end = max(end, offset + size)
    return end


def _blocks(low: int, high: int) -> list[int]:
    """The fewest nodes that cover the leaves from `low` up to `high`. Node n has 2n and 2n + 1."""
    blocks = []
    while low < high:
        if low & 1:
            blocks.append(low)
        if high & 1:
            blocks.append(high - 1)
        low, high = (low + 1) >> 1, high >> 1
    return blocks


def _lowest_gap(taken: list[_Ranges], size: int) -> tuple[int, int]:
    """Return the lowest free offset, and the number of steps that it took to find."""
    offset = steps = 0
    while True:
        before = offset
        for ranges in taken:
            edge = bisect_right(ranges, offset)
            if edge & 1 or (edge < len(ranges) and ranges[edge] < offset + size):
                offset = ranges[edge | 1]
        steps += len(taken)
        if offset == before:
            return offset, steps


def _occupy(ranges: _Ranges, start: int, end: int) -> None:
    low, high = bisect_left(ranges, start), bisect_right(ranges, end)
    ranges[low:high] = (start, end)[low & 1 : 2 - (high & 1)]
