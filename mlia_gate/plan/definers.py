"""Find the files that may define a macro behind the preprocessor's back.

Those are the repository's headers that an `#include` did not find, and the build's own files.
"""

import functools
import itertools
import os
import re
from collections.abc import Iterable, Iterator

from msgspec import Struct

from mlia_gate.errors import READ_ERRORS
from mlia_gate.formats.c import array, cpp
from mlia_gate.formats.limits.undecided import Definer
from mlia_gate.plan.firmware_files import is_the_runtimes
from mlia_gate.policy.keys import Policy
from mlia_gate.system.contents import File
from mlia_gate.system.files import ancestors, is_inside, text_of
from mlia_gate.system.tree import Tree, include_tail

PROJECT_FILE = re.compile(
    r"(?i)(cmakelists\.txt|(gnu)?makefile.*|kconfig.*|build(\.bazel|\.gn)?|meson\.build|scons.*"
    r"|cmake\w*presets\.json|platformio\.ini|mbed_\w+\.json|sdkconfig.*|\.cproject|.*defconfig"
    r"|.*\.(cmake|mk|mak|conf|uvprojx?|cprj|ewp|emproject|slcp|sh|bat|cmd|ps1|bzl|inc)"
    r"|(build|setup|make)\w*\.py|build_opt\.h|configurations\.xml"
    r"|.*\.(cproject|csolution|clayer|cdefault)\.ya?ml)"
)
# What a project file of another compiler implies, and what a compiler or Zephyr sets by the board.
_COMPILERS = {".uvprojx": ("__ARMCC_VERSION", "__CC_ARM"), ".ewp": ("__ICCARM__",)}
_BY_THE_BOARD = ("__ARM_ARCH", "__ARM_FEATURE_", "__ARM_FP", "CONFIG_BOARD_", "CONFIG_SOC_")
_FORCED_INCLUDE = r"""(?:-include|-imacros|--preinclude)[ ="]+(?:\S{0,200}/)?([\w.-]+\.h\w*)"""
SOURCE_FOLDERS = ("src", "source", "sources", "inc", "include", "main")
_COMMENT = r"(?m)<!--(?s:.*?)(?:-->|\Z)|(?:^|(?<=\s))#.*"
_DEFINITION = (
    rb"(?m)^[ \t]*#[ \t]*define[ \t]+(\w+)|\b(?:const|constexpr)\b[\w: \t]{1,80}?(\w++)\s*[={]"
)
_INCLUDE = rb'(?m)^[ \t]*#[ \t]*include[ \t]*["<]([^">\n]{1,500})'
_LARGEST = 4 << 20  # of a header, only so much is searched


class _Header(Struct, frozen=True):
    names: frozenset[str]  # of its macros and constants
    includes: list[str]


class DefinerSearch:
    """It reads each file once, for all the readings in one tree."""

    def __init__(self, tree: Tree, policy: Policy) -> None:
        self._tree, self._policy = tree, policy
        self._text = functools.cache(self._read)
        self._header = functools.cache(self._scan_header)
        self._words = functools.cache(self._scan_project_file)
        self._forced_includes = functools.cache(self._scan_forced_includes)
        self._listing = functools.cache(lambda folder: tree.listing(folder, follow_links=False))

    def find(
        self, names: Iterable[str], source: str, lost: Iterable[str], looked_at: set[str]
    ) -> dict[str, Definer]:
        """Return a file for each of these names that one may define. `lost` are the includes."""
        wanted, found, forced = set(names), dict[str, Definer](), list[str]()
        for path in self._project_files(source) if wanted else ():
            looked_at.add(path)
            forced += self._forced_includes(path)
            for name in wanted & self._words(path):
                found.setdefault(name, Definer(self._policy.name(path), "project"))
        for path, definer in self.lost_headers(source, lost) if wanted else ():
            looked_at.add(path)
            for name in wanted & {cpp.HAS_INCLUDE, *self._header(path).names}:
                found.setdefault(name, definer)
        for path, definer in self.lost_headers(source, forced):
            looked_at.add(path)
            for name in wanted & self._header(path).names:
                found.setdefault(name, Definer(definer.file, "project"))
        by_the_board = (name for name in wanted if name.startswith(_BY_THE_BOARD))
        return dict.fromkeys(by_the_board, Definer("", "toolchain")) | found

    def has(self, path: str, pattern: re.Pattern[bytes]) -> bool:
        return bool(pattern.search(self._text(path)))

    def lost_headers(
        self, source: str, lost: Iterable[str], at_any_depth: bool = True
    ) -> Iterator[tuple[str, Definer]]:
        """Yield each header that these includes may mean, and then what those include.

        Of several with one name, the nearest to the source comes first.
        """

        def distance(path: str) -> tuple[int, str]:
            return -len(os.path.commonpath([path, source])), path

        waiting = [(name, source, Definer("", "header")) for name in dict.fromkeys(lost)]
        seen, searched = {source}, set[str]()
        for name, including, before in waiting:  # it grows on the way
            beside = os.path.normpath(os.path.join(os.path.dirname(including), name))
            namesakes = self._tree.ending_in(name, any_case=True)
            is_beside = including != source and beside in namesakes
            if not is_beside and (name in searched or is_the_runtimes(name)):
                continue
            searched.update(() if is_beside else [name])
            for path in [beside] if is_beside else sorted(namesakes, key=distance):
                if path not in seen:
                    seen.add(path)
                    definer = self._as_definer(path, "" if is_beside else name, before)
                    yield path, definer
                    includes = self._header(path).includes if at_any_depth else []
                    waiting += ((more, path, definer) for more in includes)

    def _as_definer(self, path: str, include: str, before: Definer) -> Definer:
        """Describe a header, with the include folders that it takes to get there."""
        name, tail = self._policy.name(path), include_tail(include)
        if before.kind == "misspelt" or not name.endswith(tail):
            return Definer(name, "misspelt")
        folder = name.removesuffix(tail).rstrip("/") or "."
        return Definer(name, "header", (*before.include_dirs, *[folder] * bool(include)))

    def _project_files(self, source: str) -> list[str]:
        """Return those of the application, and those that lie directly in a folder above it.

        The application is the nearest folder that has one, itself or in a subfolder.
        """
        top = self._policy.root or os.path.commonpath([self._policy.folder, source])
        folders = [folder for folder in ancestors(source) if is_inside(folder, top)]
        outer = itertools.dropwhile(
            lambda folder: os.path.basename(folder).lower() in SOURCE_FOLDERS, folders
        )
        application = next((folder for folder in outer if any(self._under(folder, 1))), None)
        above = [path for folder in folders for path in self._under(folder, 0)]
        return [*above, *(self._under(application, 2) if application else ())]

    def _under(self, folder: str, depth: int) -> Iterator[str]:
        if listing := self._listing(folder):
            names = sorted(filter(PROJECT_FILE.fullmatch, listing.files))
            yield from (os.path.join(folder, name) for name in names)
            for name in sorted(listing.folders) if depth else ():
                yield from self._under(os.path.join(folder, name), depth - 1)

    def _scan_project_file(self, path: str) -> frozenset[str]:
        """Return the macros that a file may define: any word outside its comments."""
        text = re.sub(_COMMENT, "", text_of(self._text(path)))
        text = re.sub(r"\bCONFIG_\w+=n\b", "", text)
        options = re.findall(r"(?m)^\s*(?:menu)?config\s+(\w+)", text)
        words = re.findall(r"(?:[-/]D(?=\w))?(\w+)", text)
        words += _COMPILERS.get(os.path.splitext(path)[1], ())
        return frozenset((*words, *(f"CONFIG_{option}" for option in options)))

    def _scan_forced_includes(self, path: str) -> list[str]:
        """Return the headers that a project file has the compiler read before any source."""
        return re.findall(_FORCED_INCLUDE, text_of(self._text(path)))

    def _scan_header(self, path: str) -> _Header:
        code = array.without_comments(self._text(path))
        names = frozenset(text_of(b"".join(both)) for both in re.findall(_DEFINITION, code))
        return _Header(names, list(map(text_of, re.findall(_INCLUDE, code))))

    def _read(self, path: str) -> bytes:
        """Read a file. One that the commit lacks, or that cannot be read, is taken as empty."""
        file = self._tree.files([path]).get(path)
        try:
            return file.read(1 << 30)[:_LARGEST] if isinstance(file, File) else b""
        except READ_ERRORS:
            return b""
