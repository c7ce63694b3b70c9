"""Tell what each mention of a name does in a build's text: it sets it, uses it, or is unclear.

Only a known use is passed over. So a form that is not understood cannot let another value win.
"""

import itertools
import re

from msgspec import Struct

from mlia_gate.errors import GateError
from mlia_gate.formats.limits.build_file import BuildFile, Language
from mlia_gate.formats.limits.extent import value_at_start
from mlia_gate.formats.limits.number import size_of

_MOST_MENTIONS = 1000
_REACH = 1000  # characters that are looked at on each side of a mention
_OUT_OF_REACH = "\0"

_OPERATOR = re.compile(
    r"""["']?[ \t]*+(?:(?P<changes>(?:[-+*/%|&^!]|<<|>>)=)|(?::{0,3}|\?|:[A-Z]+)=(?!=)"""
    r"|(?P<colon>:)(?!:))[ \t]*+"
)
# These are matched against what precedes a mention on its line.
_STATEMENT = r"\s*+(?:-\s++)?(?:[\w.-]++:\s++)?(?:(?:export|override|set|readonly|local)\s++)*+"
_MESSAGE = r"\s*+(?!.*\beval\b)(?:@?echo\b|@?print[f(]|\$\((?:info|warning|error)\s)[^;&|]*"
_TEST = r"\s*+(?:else\s++)?(?:#?ifn?def|ifn?eq|#?if|#?elif|assert)\b[^;&|:]*"
_EXPORT = r"\s*+(?:export|readonly)\s[\w\s]*"
_OPERAND = r"\s*+[\w.]++\s*+=[\w\s$()*+/-]*(?<![-/][DU])"
_SIGIL = r"\s*+(?:my\s++)?\$"  # PowerShell and Perl have it where they set a variable too
_EXPANSION = r"\$(?:[({]|ENV\{|CACHE\{)?\Z|%\Z"

_CMAKE_COMMAND = r"(?im)^[ \t]*+(set|if|elseif|else|endif|while|message|mark_as_advanced)\s*+\("
_CMAKE_SETTER = r'(?i)\b(?:set\s*+\(|math\s*+\(\s*+EXPR\s)\s*+"?\Z'
_CMAKE_VALUE = r'\s++("[^";]*+"|[^\s()";]++)\s*+(?:\)|CACHE\s|PARENT_SCOPE\b)'


class Mention(Struct, frozen=True):
    """A place that may give the name a value."""

    offset: int
    written: str | None = None  # the value, if the form is understood
    size: int | None = None


def settings(source: BuildFile, name: str) -> list[Mention]:
    """Return each mention outside comments that is not just a use."""
    code = source.code.replace("\\\n", "  ")
    word = rf"(?:(?<![\w.-])|(?<=[-/][DU])(?<!\w[-/][DU])){re.escape(name)}(?!\w|[./-]\w)"
    matches = list(itertools.islice(re.finditer(word, code), _MOST_MENTIONS + 1))
    if len(matches) > _MOST_MENTIONS:
        raise GateError(f"it has `{name}` over {_MOST_MENTIONS:,} times. Give a `pattern`.")
    read = _in_cmake if source.language == "cmake" else _in_line
    mentions = (read(match, source.language) for match in matches)
    return [found for found in mentions if found and variable_in(found.written) != name]


def variable_in(written: str | None) -> str | None:
    """Return the variable that a value only hands on, as `$(NAME)` does."""
    match = re.fullmatch(r'\s*"?(?:\$\((\w+)\)|\$\{(\w+)\}|\$(\w+))"?\s*', written or "")
    return match[1] or match[2] or match[3] if match else None


def _in_cmake(word: re.Match[str], language: Language) -> Mention | None:
    code, start = word.string, word.start()
    before = code[max(start - _REACH, 0) : start]
    after = code[word.end() : word.end() + _REACH]
    if re.search(_CMAKE_SETTER, before):
        value = re.match(f'"?{_CMAKE_VALUE}', after)
        return Mention(start, value[1], size_of(value[1])) if value else Mention(start)
    if re.search(_EXPANSION, before) or (before.endswith("@") and after.startswith("@")):
        return None
    command, arguments = _open_command(before)
    is_description = command == "set" and re.search(r'\sCACHE\s++\w++\s++"', arguments)
    if is_description or command not in ("", "set"):
        return None
    return _in_line(word, language) if _OPERATOR.match(after) else Mention(start)


def _open_command(before: str) -> tuple[str, str]:
    """Return the known CMake command that this text ends inside, and its arguments so far."""
    commands = list(re.finditer(_CMAKE_COMMAND, before))
    if not commands:
        return "", ""
    arguments, depth = before[commands[-1].end() :], 1
    for bracket in re.findall(r'"(?:[^"\\]|\\.)*+"?|([()])', arguments):
        depth += (bracket == "(") - (bracket == ")")
        if depth == 0:
            return "", ""
    return commands[-1][1].lower(), arguments


def _in_line(word: re.Match[str], language: Language) -> Mention | None:
    before, after = _rest_of_line(word)
    if re.search(_CMAKE_SETTER, before):
        return _in_cmake(word, language)
    if re.fullmatch(_MESSAGE, before) and not re.search(r"[>|]", after):
        return None
    operator = _OPERATOR.match(after)
    assigns = after.startswith(("=", ":=")) or (operator and re.fullmatch(_SIGIL, before))
    if re.search(_EXPANSION, before) and not assigns:
        return None
    if not operator or operator["changes"] == "!=" or (language == "linker" and operator["colon"]):
        return None if _is_use(before, after, language) else Mention(word.start())
    if operator["changes"]:
        return Mention(word.start())
    is_word = operator[0] == operator[0].strip() and not re.fullmatch(_STATEMENT, before)
    rest = after[operator.end() :]
    written = value_at_start(rest, is_word)
    if default := re.fullmatch(rf'"?\$\{{{re.escape(word[0])}:?-(.*)\}}"?', written.strip()):
        written = default[1]
    size = size_of(written, language)
    if size is not None and written == rest and _goes_on(word, before, after, language):
        return Mention(word.start())
    return Mention(word.start(), written, size)


def _rest_of_line(word: re.Match[str]) -> tuple[str, str]:
    """Return what lies before and after a word on its line. A mark shows where that is cut."""
    code, start, end = word.string, word.start(), word.end()
    before = code[:start] if start <= _REACH else _OUT_OF_REACH + code[start - _REACH : start]
    after = code[end : end + _REACH] + (_OUT_OF_REACH if end + _REACH < len(code) else "")
    return before.rpartition("\n")[2], after.partition("\n")[0]


def _is_use(before: str, after: str, language: Language) -> bool:
    if language == "linker":
        return "#" not in before or bool(re.fullmatch(_TEST, before))
    if re.fullmatch(_TEST, before) or after.lstrip().startswith("=="):
        return True
    if re.fullmatch(_EXPORT, before):
        return "=" not in after
    return bool(re.fullmatch(_OPERAND, before) and re.match(r"\s*+(?:[-+*/)]|\Z)", after))


def _goes_on(word: re.Match[str], before: str, after: str, language: Language) -> bool:
    """Tell whether the next line starts with an operator that continues this line's value."""
    operator = r"[-+*/%<>&|?]" if language in ("linker", "c") else r"(?:[-+*/%]|<<|>>)[ 0-9(]"
    following = re.compile(rf"(\s*+){operator}").match(word.string, word.end() + len(after))
    if following is None or language in ("linker", "c"):
        return following is not None
    indent = len(following[1].rpartition("\n")[2])
    return indent > len(before) - len(before.lstrip())
