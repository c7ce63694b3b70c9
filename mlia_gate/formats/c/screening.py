"""Tell from its bytes that a C file has nothing to do with a model, as most in an SDK have not.

Whatever `array`, `taken` and `eon` find shows one of the signs here, and tests hold them to that.
RE2 looks for all the signs in one pass, which is twenty times quicker than those readers.
"""

import functools
from collections.abc import Callable, Iterator

from mlia_gate.formats.networks import IDENTIFIERS

# What the readers take for a space: comments, the end of a continued line, and raw strings.
_IGNORED = r'/\*(?:[^*]|\*+[^*/])*\*+/|//[^\r\n]*|\\\r?\n|R"[^\s()\\"]*\((?s:.*)"'
_SPACE = rf"(?:[\s\v]|{_IGNORED})*"
_REST_OF_AN_ITEM = rf"(?:[^,]|{_IGNORED})*"
_JOINT_OF_STRINGS = rf'(?:[\s\v"]|{_IGNORED})*'
_ANY_DIRECTIVE = rf"#(?:[^\n]|{_IGNORED})*"
# What may stand before an initializer's brace: anything but a string, as in `extern "C" {`.
_NO_LINKAGE = rf'(?:\A|[^"\s]|{_IGNORED}|{_ANY_DIRECTIVE}\n)\s*'
_INITIALIZER = rf"(?:=|{_NO_LINKAGE}\{{){_SPACE}"
_OTHER_SIGNS = (
    rf"{_INITIALIZER}(?:{_ANY_DIRECTIVE}{_SPACE})*#{_SPACE}include",
    rf"#{_SPACE}embed",
    r"INCBIN|\.incbin",
    r"used_operators_e",
    r"\A(?:\xff\xfe|\xfe\xff)",  # in UTF-16, no other sign would show
)


def may_concern_a_model(source: bytes) -> bool:
    """Tell whether a file may hold a model, take one in, or be one that was turned into code."""
    return _search()(source) is not None


@functools.cache
def _search() -> Callable[[bytes], object]:
    import re2  # noqa: PLC0415 - most runs meet no new C file

    options = re2.Options()
    options.encoding, options.never_capture = re2.Options.Encoding.LATIN1, True
    spellings = (spelling for each in IDENTIFIERS for spelling in _spellings(each))
    search: Callable[[bytes], object] = re2.compile(
        "|".join([*spellings, *_OTHER_SIGNS]).encode(), options
    ).search
    return search


def _spellings(identifier: bytes) -> Iterator[str]:
    """Yield the patterns for a format's identifier: as bytes in a list, as one word, as text."""
    yield f"{_REST_OF_AN_ITEM},{_REST_OF_AN_ITEM}".join(map(_as_number, identifier))
    yield _as_number(int.from_bytes(identifier, "little"))
    yield _JOINT_OF_STRINGS.join(map(_as_character, identifier))


def _as_number(value: int) -> str:
    return rf"(?i:\b(?:0*{value}|0x0*{value:x}|0+{value:o}|0b0*{value:b})[ul]*\b)"


def _as_character(value: int) -> str:
    return rf"(?:{chr(value)}|(?i:\\[xu]0*{value:x})|\\0?{value:o})"
