"""Look through the team's own files for the signs of firmware that runs a model."""

import posixpath
import re
from collections.abc import Collection
from fnmatch import fnmatchcase

from msgspec import Struct

from mlia_gate.advise.first_policy.repository import Repository
from mlia_gate.advise.first_policy.runs import ARENA, NO_ARENA, Run, runs_in
from mlia_gate.formats import table
from mlia_gate.plan.definers import PROJECT_FILE
from mlia_gate.system.files import text_of

# A file with none of these is passed over unread.
_WORDS = (
    b"arena", b"activation_buf", b"activationbuf", b"pool_size", b"poolsize",
    b"resolver", b"addethosu", b"addconv2d", b"addfullyconnected",
)  # fmt: skip
_MODEL_SUFFIXES = (b".tflite", b".pte", b".bpte")
_CONFIGURATION = re.compile(r"(?i).*\.(json|ya?ml)")
_RESOLVER = r"(?i:resolver)\w*\s*(?:\.|->)\s*Add[A-Z]\w*\s*\(|(?:\.|->)\s*Add(?:EthosU|Conv2D|FullyConnected)\s*\(|AllOpsResolver\s+\w+\s*[;({]"
_ARRAY = rf"(?m)^(?![^\n]*\bextern\b)[^\n=]*\b(?:u?int\d+_t|char|byte)\b[^\n=;]*?\b(\w*{ARENA}\w*)\s*\[[^\]\n]+\]\s*[^\[\s]"
# A constant, a macro, or an option of Zephyr.
_CONSTANT = r"(?m)\bconst(?:expr)?\b[\w \t:]*[ \t]({0})\s*[={{]|^[ \t]*#[ \t]*define[ \t]+({0})[ \t]+\S|^(?=CONFIG_)({0})="
_NAMES = {
    "arena": rf"\w*{ARENA}(?i:(?:_?buf)?(?:fer)?_?(?:size|sz|bytes|len))",
    "method pool": r"(?i:\w*method_?alloc[a-z]*_?pool_?size)",
    "temp pool": r"(?i:(?!\w*fast)\w*temp_?alloc[a-z]*_?pool_?size)",
}
_VARIABLE = r"\$\([^()]*\)|\$?\{[^{}]*\}|\$\w+|%s"
_FILE = rf"(?i)(?:{_VARIABLE}|[\w./\\+-])++"
_INCLUDE = r'(?m)^[ \t]*#[ \t]*include[ \t]*["<]([^">\n]+)'


class Signs(Struct, frozen=True):
    """What one file shows."""

    file: str
    runs: list[Run] = []
    has_resolver: bool = False  # it fills one
    arrays: list[str] = []  # that it declares as arenas
    constants: dict[str, list[str]] = {}  # by what their names say that they are the size of
    paths: list[str] = []  # of the headers and the models that it names, with `*` for a variable

    @property
    def is_firmware(self) -> bool:
        return bool(self.runs or self.has_resolver or self.arrays or self.constants)


def all_signs(repository: Repository, models: Collection[str]) -> list[Signs]:
    """Return the signs in each file that has any. The models' own files are not searched."""
    found = []
    for name in repository.names:
        last = posixpath.basename(name)
        is_code = table.by_name(name) is table.C_ARRAY
        if name in models or not (
            is_code or PROJECT_FILE.fullmatch(last) or _CONFIGURATION.fullmatch(last)
        ):
            continue
        data = repository.read(name).lower()
        has_words = (is_code or last == "prj.conf") and any(word in data for word in _WORDS)
        if has_words or any(suffix in data for suffix in _MODEL_SUFFIXES):
            found.append(_signs(repository, name, is_code, has_words))
    return found


def _signs(repository: Repository, name: str, is_code: bool, has_words: bool) -> Signs:
    code = repository.code(name)
    paths = [*re.findall(_INCLUDE, code), *_model_paths(code)]
    if not has_words:
        return Signs(name, paths=paths)

    def beside(header: str, including: str) -> tuple[str, str] | None:
        path = posixpath.normpath(posixpath.join(posixpath.dirname(including), header))
        text = text_of(repository.read(path)) if including else ""
        return (path, text) if text else None

    return Signs(
        name,
        runs_in(name, name, code, beside)
        if is_code and re.search(f"{ARENA}|Interpreter", code)
        else [],
        bool(re.search(_RESOLVER, code)),
        [name for name in dict.fromkeys(re.findall(_ARRAY, code)) if not NO_ARENA.match(name)],
        constants_in(code),
        paths,
    )


def constants_in(code: str) -> dict[str, list[str]]:
    """Return the names that look like sizes. A constant comes before the macros that it may use."""
    found = {}
    for size, name in _NAMES.items():
        matches = re.findall(_CONSTANT.format(name), code)
        if names := [match[form] for form in range(3) for match in matches if match[form]]:
            found[size] = list(dict.fromkeys(names))
    return found


def _model_paths(code: str) -> list[str]:
    lines = (line for line in code.split("\n") if re.search(r"(?i)\.(tflite|b?pte)", line))
    paths = (re.sub(_VARIABLE, "*", path) for line in lines for path in re.findall(_FILE, line))
    named = (path for path in paths if table.by_name(path) in (*table.BINARIES, table.C_ARRAY))
    return [
        path for path in named if len(table.stems(path.replace("\\", "/"))[0].replace("*", "")) > 1
    ]


def likeness(path: str, name: str) -> int:
    """Count how many of a file's last names a written path has. With none, it is another file."""
    pairs = zip(
        re.split(r"[\\/]+", path.lower())[::-1], name.lower().split("/")[::-1], strict=False
    )
    count = 0
    for written, actual in pairs:
        if written == "*" or not fnmatchcase(actual, written):
            break
        count += 1
    is_header = table.by_name(name) is table.C_ARRAY  # an `#include` has no folder of the board's
    return 0 if is_header and count < len(re.findall(r"[^\\/]*[^\\/.*][^\\/]*", path)) else count
