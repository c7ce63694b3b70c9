"""Quantities, as people write them and as reports show them."""

import math
import re
from collections.abc import Iterable, Sequence

from mlia_gate.errors import GateError

_SIZES = {"": 1, "b": 1, "byte": 1, "bytes": 1, "kib": 2**10, "mib": 2**20, "gib": 2**30}
_DECIMAL_SIZES = {"kB": 10**3, "MB": 10**6, "GB": 10**9}
_MILLISECONDS = {"us": 0.001, "µs": 0.001, "μs": 0.001, "ms": 1, "s": 1000, "min": 60000}
_HERTZ = {"hz": 1, "khz": 10**3, "mhz": 10**6, "ghz": 10**9}


def _split(value: object, example: str) -> tuple[float, str]:
    """Return a number that is not negative, and its unit."""
    number, unit = math.nan, ""
    if isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 1e18:
        number = value
    elif isinstance(value, str):
        match = re.fullmatch(r"\s*([0-9]{1,18}(?:\.[0-9]*)?|\.[0-9]+)\s*([^\d\s,.]*)\s*", value)
        if match:
            number, unit = float(match[1]), match[2]
    if not number >= 0:
        raise GateError(f"{_as_typed(value)} is not {example}.")
    return number, unit


def _as_typed(value: object) -> str:
    return f'"{value}"' if isinstance(value, str) else str(value).lower()


def parse_ratio(value: object, most: float = 1) -> float:
    number, unit = _split(value, 'a ratio such as "95%" or 0.95')
    if unit == "" and 1 < number <= 100:
        raise GateError(f'{number:g} is ambiguous. Write "{number:g}%" or {number / 100:g}.')
    ratio = round(number / 100, 12) if unit == "%" else number
    if unit not in ("", "%") or ratio > most:
        raise GateError(f'{_as_typed(value)} is not a ratio from "0%" to "100%".')
    return ratio


def parse_size(value: object) -> int:
    number, unit = _split(value, 'a size such as "512 KiB" or 524288')
    factor = _DECIMAL_SIZES.get(unit) or _SIZES.get(unit.lower())
    if factor is None and unit.lower() in ("k", "kb", "m", "mb", "g", "gb"):
        prefix = unit[0].upper()
        decimal = next(name for name in _DECIMAL_SIZES if name[0].upper() == prefix)
        raise GateError(
            f'{_as_typed(value)} is ambiguous. Write "{number:g} {prefix}iB" for powers of 1,024 '
            f'or "{number:g} {decimal}" for powers of 1,000.'
        )
    if factor is None:
        raise GateError(f"`{unit}` is not a unit of size. Use B, KiB, MiB, kB or MB.")
    if factor == 1 and number != int(number):
        raise GateError(f'{_as_typed(value)} is no whole number of bytes. Add a unit: "1.5 MiB".')
    if number * factor >= 2**60:
        raise GateError(
            f"{_as_typed(value)} is more than any memory. Set the rule to false instead."
        )
    return int(round(number * factor, 6))


def parse_time(value: object) -> float:
    """Return milliseconds."""
    number, unit = _split(value, 'a time such as "20 ms"')
    if unit.lower() not in _MILLISECONDS:
        raise GateError(
            f'{_as_typed(value)} needs a unit of time, as in "{number:g} ms": us, ms, s.'
        )
    return round(number * _MILLISECONDS[unit.lower()], 9)


def parse_clock(value: object) -> float:
    """Return hertz."""
    number, unit = _split(value, 'a clock such as "64 MHz"')
    if unit.lower() not in _HERTZ:
        raise GateError(f'{_as_typed(value)} needs a unit, as in "64 MHz": Hz, kHz, MHz, GHz.')
    if number * _HERTZ[unit.lower()] < 1:
        raise GateError(f"{_as_typed(value)} is no clock that a core runs at.")
    return number * _HERTZ[unit.lower()]


def parse_number(value: object) -> float:
    number, unit = _split(value, "a number such as 0.1")
    if unit:
        raise GateError(f"{_as_typed(value)} takes no unit.")
    return number


def parse_count(value: object) -> int:
    number, unit = _split(value, "a whole number")
    if unit or number != int(number):
        raise GateError(f"{_as_typed(value)} is not a whole number.")
    return int(number)


def parse_shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"\s*([0-9]{1,6})\s*/\s*([0-9]{1,6})\s*", text)
    if not (match and 1 <= int(match[1]) <= int(match[2])):
        raise GateError(f"there is no shard `{text}`. Write it like `2/4`, and count from 1.")
    return int(match[1]), int(match[2])


def show_ratio(ratio: float) -> str:
    """Only all and nothing are shown as 100% and 0%."""
    percent = round(ratio * 100, 1)
    if 0 < ratio < 1:
        percent = min(max(percent, 0.1), 99.9)
    return f"{percent:g}%"


def show_points(difference: float) -> str:
    """How far a ratio moved."""
    points = f"{abs(difference) * 100:.3g}"
    return "1 point" if points == "1" else f"{points} points"


def show_size(size: float) -> str:
    for unit, factor in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if abs(size) >= factor:
            return f"{round(size / factor, 1 if unit == 'KiB' else 2):.15g} {unit}"
    return f"{size:.0f} B"


def show_bytes(size: float) -> str:
    """A size to the byte, for figures that people copy into firmware."""
    return f"{size:,.0f} B" if size < 1024 else f"{show_size(size)} ({size:,.0f} B)"


def show_limit(size: float) -> str:
    """A size that is never rounded."""
    return show_size(size) if parse_size(show_size(size)) == size else f"{size:,.0f} B"


def show_time(milliseconds: float) -> str:
    if abs(milliseconds) < 0.9995:
        return f"{milliseconds * 1000:.3g} µs"
    return f"{milliseconds:,.0f} ms" if abs(milliseconds) >= 100 else f"{milliseconds:.3g} ms"


def show_count(count: float) -> str:
    return f"{count:,.0f}"


def show_roughly(count: float) -> str:
    """An estimated count, to three digits."""
    rounded = float(f"{count:.3g}")
    for word, factor in (("billion", 10**9), ("million", 10**6)):
        if rounded >= factor:
            return f"{rounded / factor:,g} {word}"
    return show_count(rounded)


def show_shape(shape: tuple[int, ...]) -> str:
    return "×".join("?" if size < 0 else str(size) for size in shape) or "scalar"


def quoted(text: str) -> str:
    """A string in TOML."""
    return '"' + re.sub(r'["\\\x00-\x1f\x7f]', lambda c: f"\\u{ord(c[0]):04x}", text) + '"'


def quoted_list(texts: Iterable[str]) -> str:
    """An array of strings in TOML."""
    return f"[{', '.join(map(quoted, texts))}]"


def some(names: Sequence[str], most: int = 20) -> str:
    """The first few names, as code."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(f"`{name}`" for name in names[:most]) + more


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def short_name(name: str, most: int = 80) -> str:
    """The layer in a tensor's name, which lists each step that the converter fused into it."""
    first, *rest = name.split(";")
    if rest:
        folder = first.rpartition("/")[0]
        first = folder if folder and all(step.startswith(folder + "/") for step in rest) else first
    end = most // 3
    return first if len(first) <= most else f"{first[: most - end - 1]}…{first[-end:]}"
