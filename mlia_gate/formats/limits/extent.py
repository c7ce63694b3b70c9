"""Find where a value ends in a line. Where that is not sure, the value takes in more, not less."""

import re

_NEXT_SETTING = r"(?<!\s)\s++[\w.]++=(?!=)"
_ENDS = (
    r",(?!\s*+[0-9])",  # but not in `4,096`
    r";(?![0-9])",
    r"</",  # of an element in XML
    r"""\\?["'](?![\w$"'*+(-])""",  # of a string around the whole setting
    r"\s&&\s(?=[A-Za-z.])",
    _NEXT_SETTING,
)
_GOES_ON = r"(?i:[kmg](?:i?b)?|(?:kilo|mega)bytes?|if|and|or)\b"
_NEXT_WORD = rf"""(?<!\s)\s++(?!{_GOES_ON})(?=-{{0,2}}[A-Za-z_.$"'])"""
_END_OF_GENERATOR = r"(?<!>)>++(?![\w(]|\s++[0-9(])"  # of CMake's `$<...>`


def value_at_start(rest: str, is_word: bool) -> str:
    """Cut a value from the rest of its line. `is_word` says that it may be one of a command's."""
    next_word = _NEXT_WORD if is_word else _NEXT_SETTING
    if quoted := re.match(rf"""(["']).*?\1(?=\s*+(?:[,;)\]}}]|/?>|\Z)|{next_word})""", rest):
        return quoted[0]
    ends = "|".join((*_ENDS, _NEXT_WORD, _END_OF_GENERATOR) if is_word else _ENDS)
    marks = rf"(?P<opens>[(\[{{])|(?P<closes>[)\]}}])|/\*.*?(?:\*/|\Z)|(?P<ends>{ends})"
    depth = 0
    for mark in re.finditer(marks, rest):
        depth += bool(mark["opens"]) - bool(mark["closes"])
        if depth < 0 or (depth == 0 and mark["ends"]):
            return rest[: mark.start()]
    return rest
