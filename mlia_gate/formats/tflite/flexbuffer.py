"""Read the integers from a custom operator's options, which are a FlexBuffers map."""

_INTEGERS, _MAP = (1, 2), 9


def integers(data: bytes) -> dict[str, int]:
    """Damaged options give wrong or missing entries, never an error. No value is negative."""

    def number(position: int, width: int) -> int:
        return int.from_bytes(data[position : position + width], "little") if position >= 0 else 0

    def follow(position: int, width: int) -> int:
        return position - number(position, width)

    if len(data) < 3 or data[-2] >> 2 != _MAP:
        return {}
    values, width = follow(len(data) - 2 - data[-1], data[-1]), 1 << (data[-2] & 3)
    count = min(number(values - width, width), len(data))
    keys, key_width = follow(values - 3 * width, width), min(number(values - 2 * width, width), 8)
    result = {}
    for index in range(count):
        if number(values + count * width + index, 1) >> 2 in _INTEGERS:
            key = data[max(follow(keys + index * key_width, key_width), 0) :].partition(b"\0")[0]
            result[key.decode(errors="replace")] = number(values + index * width, width)
    return result
