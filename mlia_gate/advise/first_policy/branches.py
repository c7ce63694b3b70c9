"""Write a pattern that reads one of several values of a name, by the heading that it is under."""

import re
from collections.abc import Iterator

# An `#if` or the like, a section of an `.ini` file, and a target of Keil or of a CMSIS solution.
_DIRECTIVE = r"#[ \t]*(?:if|el)\w*.*"
_SECTION = r"\[[^\]\n]+\]|<TargetName>.*</TargetName>|- type:.*"
_VALUES = (r"([\w(][\w() *+]*)", r"(\w+)")


def patterns(code: str, name: str, line: int) -> Iterator[str]:
    """Yield the patterns that may read a name on some line. The caller has to try them."""
    before = "\n".join(code.split("\n")[: line - 1])
    headings = re.findall(rf"(?m)^[ \t]*(?:({_DIRECTIVE})|({_SECTION}))", before)
    for directive, section in headings[-1:]:
        heading = r"\s*".join(map(re.escape, (directive or section).split()))
        gap = r"[^#]*?(?:#define\s+)?" if directive else r"[\s\S]*?"
        start = heading.replace(r"\#", "#") + gap
        yield from (rf"{start}{name}[\s=:]+{value}" for value in _VALUES)


def lines_that_set(code: str, name: str) -> list[int]:
    """Return the lines of C on which a macro or a constant is given a value."""
    setting = rf"#\s*define\s+{name}\b|\b{name}\s*=[^=]"
    return [number for number, line in enumerate(code.split("\n"), 1) if re.search(setting, line)]
