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

# A file with none of these is passed over unread.
_WORDS = (
    b"arena", b"activation_buf", b"activationbuf", b"pool_size", b"poolsize",
    b"resolver", b"addethosu", b"addconv2d", b"addfullyconnected",
)  # fmt: skip
_MODEL_SUFFIXES = (b".tflite", b".pte", b".bpte")
_CONFIGURATION = re.compile(r"(?i).*\.(json|ya?ml)")
_RESOLVER = (
    r"(?i:resolver)\w*\s*(?:\.|->)\s*Add[A-Z]\w*\s*\("
    r"|(?:\.|->)\s*Add(?:EthosU|Conv2D|FullyConnected)\s*\("
    r"|AllOpsResolver\s+\w+\s*[;({]"
)
_ARRAY = (
    r"(?m)^(?![^\n]*\bextern\b)[^\n=]{0,200}?\b(?:u?int\d+_t|char|byte)\b[^\n=;]{0,200}?"
    rf"\b(\w*{ARENA}\w*)\s*\[[^\]\n]+\]\s*[^\[\s]"
)
# A constant, a macro and an option of Zephyr, each with a place for its name.
_DEFINITIONS = (
    r"\bconst(?:expr)?\b[\w \t:]{{0,80}}[ \t]({})\s*[={{]",
    r"(?m)^[ \t]*#[ \t]*define[ \t]+({})[ \t]+\S",
    r"(?m)^(?=CONFIG_)({})=",
)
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
        may_be_firmware = table.by_name(name) is table.C_ARRAY or last == "prj.conf"
        is_of_a_build = PROJECT_FILE.fullmatch(last) or _CONFIGURATION.fullmatch(last)
        if name in models or not (may_be_firmware or is_of_a_build):
            continue
        data = repository.read(name).lower()
        if may_be_firmware and any(word in data for word in _WORDS):
            found.append(_in_firmware(repository, name))
        elif any(suffix in data for suffix in _MODEL_SUFFIXES):
            found.append(Signs(name, paths=_paths(repository.code(name))))
    return found


def _in_firmware(repository: Repository, name: str) -> Signs:
    def beside(header: str, including: str) -> tuple[str, str] | None:
        path = posixpath.normpath(posixpath.join(posixpath.dirname(including), header))
        text = repository.code(path) if including else ""
        return (path, text) if text else None

    code = repository.code(name)
    has_an_arena = re.search(ARENA, code)
    arrays = dict.fromkeys(re.findall(_ARRAY, code)) if has_an_arena else ()
    return Signs(
        file=name,
        runs=runs_in(name, code, beside) if has_an_arena or "Interpreter" in code else [],
        has_resolver=bool(re.search(_RESOLVER, code)),
        arrays=[array for array in arrays if not NO_ARENA.match(array)],
        constants=constants_in(code),
        paths=_paths(code),
    )


def constants_in(code: str) -> dict[str, list[str]]:
    """Return the names that look like sizes. A constant comes before the macros that it may use."""
    found = {}
    for size, name in _NAMES.items():
        names = [one for form in _DEFINITIONS for one in re.findall(form.format(name), code)]
        if names:
            found[size] = list(dict.fromkeys(names))
    return found


def _paths(code: str) -> list[str]:
    """Return the headers that a file includes, and the models that it names in part or in full."""
    paths = re.findall(_INCLUDE, code)
    for line in code.split("\n"):
        written = re.findall(_FILE, line) if re.search(r"(?i)\.(tflite|b?pte)", line) else []
        for path in (re.sub(_VARIABLE, "*", one).replace("\\", "/") for one in written):
            is_a_model = table.by_name(path) in (*table.BINARIES, table.C_ARRAY)
            if is_a_model and len(table.stems(path)[0].replace("*", "")) > 1:
                paths.append(path)
    return paths


def likeness(path: str, name: str) -> int:
    """Count how many of a file's last names a written path has. With none, it is another file.

    A model's path may start with a folder on the board. That of a C file has to match in full.
    """
    written = [step for step in re.split(r"[\\/]", path.lower()) if step.strip(".")]
    count = 0
    for step, actual in zip(reversed(written), reversed(name.lower().split("/")), strict=False):
        if step == "*" or not fnmatchcase(actual, step):
            is_another = step != "*" and table.by_name(name) is table.C_ARRAY
            return 0 if is_another else count
        count += 1
    return count
