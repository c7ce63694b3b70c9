"""What a repository's own files say of its toolchain and its firmware."""

import contextlib
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
from msgspec import Struct

from mlia_gate.data.targets import BOARDS
from mlia_gate.errors import READ_ERRORS, GateError
from mlia_gate.formats import table
from mlia_gate.plan.plan import Model
from mlia_gate.policy import profiles
from mlia_gate.policy.keys import Policy
from mlia_gate.system import git
from mlia_gate.system.contents import File
from mlia_gate.system.files import files_of, text_of

VENDORED = re.compile(
    r"(?i)(.*/)?(third[_-]?party|vendor|external|node_modules|managed_components)(?=/)"
)
_LARGEST = 1 << 19
_SCRIPTS = (
    r"(?i)(requirements.*\.txt|makefile|dockerfile|cmakelists\.txt"
    r"|\.(toml|cfg|py|sh|bat|ps1|ya?ml|cmake|mk))$"
)
_PIN = (
    r"""(?i)(?:ethos[-_]u[-_]vela["']?\s*==?|vela[-_]version["']?\s*[:?]?[= ])"""
    r"""\s*["']?v?(\d+\.\d+\.\d+)"""
)
_OPTIONS = ("accelerator-config", "system-config", "memory-mode", "optimise")
_RESOLVER = r"(?m)^[^/\n]*(MutableOpResolver\s*<|AllOpsResolver\s+\w|\.AddEthosU\s*\()"
_ARENA = (
    r"(?im)^[ \t]*(?:#\s*define\s+|[\w \t:]*\bconst(?:expr)?\b[\w \t:]*\s)"
    r"(\w*arena_?(?:size|sz|bytes)\w*)\s*[\s={]"
)


class ResolverFile(Struct, frozen=True):
    """A file with an op resolver."""

    file: str
    arenas: list[str]  # the constants in it, or in the headers beside it, that look like one's size
    words: set[str]


class Survey:
    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        folder = policy.folder
        names = git.unignored(folder, ["."]) if policy.root else map(policy.name, files_of(folder))
        self._names = sorted(n for n in names if n.isprintable() and not VENDORED.match(n))
        self.pins: dict[str, str] = {}  # each release of Vela, and a file that pins it
        self.options: dict[str, dict[str, str]] = defaultdict(dict)  # of `vela`: value to file
        for name, text in self._texts(_SCRIPTS):
            text = re.sub(r"(?m)^\s*#.*", "", text)
            for release in re.findall(_PIN, text):
                with contextlib.suppress(GateError):
                    self.pins.setdefault(profiles.release(release), name)
            for option in _OPTIONS if "vela" in text else ():
                for value in re.findall(rf"""--{option}["',]*[= ]+["']?([A-Za-z][\w-]*)""", text):
                    self.options[option].setdefault(value, name)
        self.inis = {
            name: text for name, text in self._texts(r"(?i)\.ini$") if "[System_Config." in text
        }
        sources = self._texts(r"(?i)\.(cc|cpp|cxx|ino)$")
        self.firmware = [self._firmware(*each) for each in sources if re.search(_RESOLVER, each[1])]

    def _text(self, name: str) -> str:
        try:
            return text_of(File(self._policy.locate(name), self._policy.root).read(_LARGEST))
        except READ_ERRORS:
            return ""

    def _texts(self, pattern: str) -> Iterator[tuple[str, str]]:
        return ((name, self._text(name)) for name in self._names if re.search(pattern, name))

    def _firmware(self, name: str, text: str) -> ResolverFile:
        folder = posixpath.dirname(name)
        headers = re.findall(r'#\s*include\s*"([^"\n]+)"', text)
        nearby = (self._text(posixpath.join(folder, header)) for header in headers[:40])
        own, *others = (re.findall(_ARENA, each) for each in (text, *nearby))
        arenas = own or [arena for each in others for arena in each]
        return ResolverFile(name, list(dict.fromkeys(arenas)), set(re.findall(r"\w+", text)))

    def forget_board(self) -> None:
        self.inis = {}
        self.options = {_OPTIONS[0]: self.options[_OPTIONS[0]]}

    def only(self, option: str) -> str | None:
        """The value that the scripts give an option of `vela`, if they agree."""
        values = self.options.get(option, {})
        return next(iter(values)) if len(values) == 1 else None

    def accelerators(self) -> list[str]:
        return [name for name in self.options.get("accelerator-config", ()) if name in BOARDS]

    def sections(self, ini: str, option: str) -> list[str]:
        """What a configuration offers for `system-config` or `memory-mode`."""
        kind = option.title().replace("-", "_")
        return re.findall(rf"(?m)^\s*\[{kind}\.([\w.-]+)\]", self.inis[ini])

    def firmware_of(
        self, clusters: Sequence[Sequence[Model]]
    ) -> list[tuple[list[ResolverFile], bool]]:
        """For each cluster, the files that may run its models, and whether one plainly does."""
        named = [self._naming(cluster) for cluster in clusters]
        taken = {each.file for naming in named for each in naming}
        free = [each for each in self.firmware if each.file not in taken]
        unnamed = free, len(free) == len(clusters) == 1
        return [(naming, len(naming) == 1) if naming else unnamed for naming in named]

    def _naming(self, cluster: Sequence[Model]) -> list[ResolverFile]:
        marks = {table.stems(model.name)[0] for model in cluster}
        marks |= {getattr(model.declaration, "name", "") for model in cluster}
        marks = {mark for mark in marks if len(mark) > 2 and mark.lower() != "model"}
        return [each for each in self.firmware if marks & each.words]

    def manifest(self, model: str) -> tuple[str, str] | None:
        """A JSON file of the model's name that gives an arena's size, and that key."""
        file = f"{posixpath.splitext(model)[0]}.json"
        with contextlib.suppress(msgspec.DecodeError, RecursionError):
            keys = list(_arena_keys(msgspec.json.decode(self._text(file))))
            if len(keys) == 1:
                return file, keys[0]
        return None


def _arena_keys(value: Any, start: str = "") -> Iterator[str]:
    for key, inner in value.items() if isinstance(value, dict) else ():
        if "arena" in key.lower() and type(inner) is int:
            yield start + key
        yield from _arena_keys(inner, f"{start}{key}.")
