"""Work out the bytes that a value stands for."""

import re

from mlia_gate.data.units import parse_size
from mlia_gate.errors import GateError
from mlia_gate.formats.c import arithmetic, cpp
from mlia_gate.formats.limits.build_file import Language

_LONGEST = 200
_SCALED = r"\b(0[xX][0-9a-fA-F]+|[0-9]+)([KkMm])\b"
_GROUPED_DIGITS = r"\b(?:0[xX][0-9a-fA-F]+(?:_[0-9a-fA-F]+)+|[1-9][0-9]*(?:_[0-9]+)+)\b"


def size_of(written: str, language: Language = "other") -> int | None:
    """Return the value of an integer expression, or of a size such as `20 KiB`, if it is one."""
    written = " ".join(written.split())
    if len(written) > _LONGEST:
        return None
    written = re.sub(r"/\*.*?\*/", " ", written).strip()
    if quoted := re.fullmatch(r"""(["'])(.*)\1""", written):
        written = quoted[2]
    if written.startswith("$(("):  # the shell's arithmetic
        written = written[1:]
    # C would drop the rest as a comment, or take `true` for 1.
    if re.search(r"//|/\*|#", written) or not re.search("[0-9]", written):
        return None
    written = re.sub(_GROUPED_DIGITS, lambda digits: digits[0].replace("_", ""), written)
    if language == "linker":
        written = re.sub(_SCALED, _in_bytes, written)
    try:
        number = arithmetic.value(cpp.preprocess(written).tokens)
        return parse_size(written if number is None else number)
    except GateError:
        return None


def why_no_size(written: str) -> str:
    """Say what is wrong with a value, without showing it.

    A pull request may name any file, and reports are public.
    """
    if re.search(_SCALED, written):
        return "has `K` or `M`, which only a linker script defines, so write `* 1024` there"
    if "$" in written:
        return "depends on another variable"
    return "is not a plain number of bytes, such as 65536"


def _in_bytes(scaled: re.Match[str]) -> str:
    return f"({scaled[1]} * {1 << (10 if scaled[2] in 'Kk' else 20)})"
