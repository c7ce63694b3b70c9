"""Find a size by a regular expression with one group."""

import re
from collections.abc import Iterable

from mlia_gate.data.references import Reference, Refusal
from mlia_gate.errors import GateError
from mlia_gate.formats.limits.build_file import BuildFile
from mlia_gate.formats.limits.found import Found
from mlia_gate.formats.limits.number import size_of, why_no_size
from mlia_gate.system import matching
from mlia_gate.system.cache import Cache

MOST_MATCHES = 1000
# An operator and an operand. With a space on one side only, it is an option, as in `4096 -O2`.
_OPERATOR = r"(?:[-+*/%]|<<|>>)"
_MORE_ARITHMETIC = (
    rf"[uUlL]*+\)*+(?:[ \t]++{_OPERATOR}[ \t]++[\w($]|[ \t]*+{_OPERATOR}[ \t]*+[\d(])"
)


def by_pattern(source: BuildFile, where: Reference, cache: Cache) -> Found:
    spans = matching.group_spans(where.pattern, source.text, MOST_MATCHES + 1, cache)
    return agreed_size(source, spans)


def agreed_size(source: BuildFile, spans: Iterable[matching.Span]) -> Found:
    """Return the one size that a pattern's group holds, wherever that is outside a comment."""
    spans = list(spans)
    if len(spans) > MOST_MATCHES:
        raise GateError(f"the pattern matches over {MOST_MATCHES:,} times. Make it narrower.")
    in_code = [span for span in spans if not _is_comment(source, span)]
    if not in_code:
        reason = "matches only in comments" if spans else "does not match"
        raise Refusal(f"the pattern {reason}. Correct it.", is_gone=True)
    first = _size_in(source, in_code[0])
    for span in in_code[1:]:
        if (size := _size_in(source, span)) != first:
            lines = source.line_at(in_code[0][0]), source.line_at(span[0])
            raise GateError(
                f"the pattern finds {first:,} on line {lines[0]} and {size:,} on line "
                f"{lines[1]}. Make it match only the one that your build takes."
            )
    return Found(first, source.line_at(in_code[0][0]))


def _is_comment(source: BuildFile, span: matching.Span) -> bool:
    start, end = span
    return source.code[start:end].isspace() and not source.text[start:end].isspace()


def _size_in(source: BuildFile, span: matching.Span) -> int:
    start, end = span
    if start < 0:
        raise GateError("the pattern matches without its group. Make the group a part of it all.")
    written = source.code[start:end]
    size = size_of(written, source.language)
    if size is None:
        fault = why_no_size(written)
    elif _cuts_a_number(source.code, start, end):
        fault = r"is only a part of a number. Take all of it, as `(\w+)` does"
    elif re.compile(_MORE_ARITHMETIC).match(source.code, end):
        fault = "is only a part of an expression. Take all of it, as `([^,;\\n]+)` may"
    else:
        return size
    raise GateError(f"what the pattern's group holds on line {source.line_at(start)} {fault}.")


def _cuts_a_number(code: str, start: int, end: int) -> bool:
    """Tell whether digits or a unit go on beside a span, as for the 64 of `64K`."""
    goes_on = re.compile(r"(?<=\w)(?![uUlL]+\b)(?:\w|[.'][0-9])").match(code, end)
    began = re.compile(r"(?:(?<=[0-9])|(?<=0[xX])|(?<=[0-9][._']))\w").match(code, start)
    return bool(goes_on or began)
