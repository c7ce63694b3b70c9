"""Write a pattern that reads one place in a file, to offer it as a way out.

It is made of the policy's own name and of fixed parts. So it shows nothing of the file.
"""

import contextlib
import re
from collections.abc import Sequence

from msgspec.structs import replace

from mlia_gate.data.references import Reference, WayOut
from mlia_gate.errors import GateError
from mlia_gate.formats.limits.build_file import BuildFile
from mlia_gate.formats.limits.by_pattern import MOST_MATCHES, agreed_size
from mlia_gate.formats.limits.found import Found

_LARGEST = 1 << 20  # of a file for which patterns are tried

# What may follow a name. The widest group is first, so that none takes a part of an expression.
AFTER_A_SETTING = tuple(
    rf"[^\w($]+({value}+)"
    for value in (r"[^\n;]", r'[^\n;,"<]', r'[^\n)"]', r"\S", r'[^\s,;"<>)\]}]', r"\w")
)
AFTER_A_MENTION = (
    r'\s+"[^"]*"\s+(\w+)',  # an option with its description
    r"[ \t]+(?:EQU[ \t]+)?([\w(].*)",  # a macro
    r'[\s,]+"?(\w+)"?\s*\)',  # the last argument of a call
)
AFTER_A_REGION = (r"[\s(:][^=]*=[^=]*\bLENGTH\s*=\s*(.+)",)


def is_counted(pattern: str) -> bool:
    """Tell whether an offered pattern goes by the count of mentions, which any edit may change."""
    return pattern.startswith(r"\A")


def pattern_for(
    source: BuildFile, name: str, offset: int, endings: Sequence[str], size: int | None = None
) -> tuple[str, Found] | None:
    """Return a pattern that reads the name at this offset, and what it finds.

    Each is tried first. With `size`, it has to find that.
    """
    is_searchable = re.search(r"\w", name) and source.text.count(name) <= MOST_MATCHES
    if len(source.text) > _LARGEST or not is_searchable:
        return None
    plain = re.escape(name)
    counted = rf"\A(?>[\s\S]*?{plain}){{{source.text.count(name, 0, offset) + 1}}}"
    for ending in endings:
        here = re.compile(plain + ending).match(source.text, offset)
        if here is None or _found(source, [here], size) is None:
            continue
        for pattern in (plain + ending, counted + ending):
            matches = list(re.finditer(pattern, source.text))
            is_here = any(match.span(1) == here.span(1) for match in matches)
            if is_here and (found := _found(source, matches, size)):
                return pattern, found
    return None


def way_to(
    source: BuildFile,
    where: Reference,
    offset: int,
    endings: Sequence[str],
    size: int | None = None,
) -> list[WayOut]:
    """Offer to read the reference's name at this offset alone, if a pattern can."""
    if (offer := pattern_for(source, where.name, offset, endings, size)) is None:
        return []
    pattern, found = offer
    when = f"If your build takes the {found.size:,} on line {found.line}:"
    return [WayOut(when, replace(where, name="", pattern=pattern))]


def _found(source: BuildFile, matches: list[re.Match[str]], size: int | None) -> Found | None:
    with contextlib.suppress(GateError):
        found = agreed_size(source, (match.span(1) for match in matches))
        return found if size in (None, found.size) else None
    return None
