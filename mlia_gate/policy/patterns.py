"""Lists of wildcard patterns, in which the last one that matches decides."""

import fnmatch
import functools
import os
import posixpath
import re
from collections.abc import Callable, Collection, Iterable

from msgspec import Struct

from mlia_gate.data.units import quoted
from mlia_gate.errors import GateError
from mlia_gate.formats import table
from mlia_gate.system.files import anchored, encodable, relative, repository_root

_WILDCARD = re.compile(r"[*?[{]")
_NOTHING = "(?!)"

_Ways = frozenset[tuple[str, ...]]  # each is the steps of a path that are still to be matched


class Pattern(Struct, frozen=True):
    text: str  # relative, with `/`
    excludes: bool
    prefix: str  # the folder before the first wildcard, or all of a literal path

    @property
    def literal(self) -> bool:
        return self.prefix == self.text

    @property
    def endings(self) -> tuple[str, ...]:
        """How a model file that it takes must end, in lower case. A quick first test."""
        extension = None if self.literal else re.search(r"\.\w+$", self.text)
        return (extension[0].lower(), table.SAVED_MODEL_FILE) if extension else table.ENDINGS

    @property
    def needle(self) -> str:
        """What each name that it matches holds, once casefolded. A quick first test."""
        pieces = re.split(r"[*?]", re.split(r"[\[{]", self.text)[0])
        return max((piece.strip("./") for piece in pieces), key=len).casefold()

    @property
    def examples(self) -> list[str]:
        """Made-up names of models that it matches."""
        if self.literal:
            return [self.text, f"{self.text}/any.tflite"]
        names = [re.sub(r"\*+|\?|\[.*?\]", "any", text) for text in _without_braces(self.text)]
        return names + [f"{name}.tflite" for name in names if self.text.endswith("*")]

    def matches(self, name: str) -> bool:
        folder, _, last = name.rpartition("/")
        return bool(self.matching(folder, [last]))

    def matching(self, folder: str, names: Collection[str]) -> set[str]:
        """Return those of the names in one folder that it matches."""
        if not self.literal:
            is_last_step = _last_step(self._left_after(folder))
            return {name for name in names if is_last_step(name.lower())}
        if _holds(self.text, folder):  # a folder stands for what is in it
            return set(names)
        own_folder, _, own_name = self.text.rpartition("/")
        return {own_name} if own_folder == folder and own_name in names else set()

    def enters(self, folder: str) -> bool:
        """Whether it could match something in this folder."""
        if _holds(folder, self.prefix):
            return True
        return self.matches(folder) if self.literal else any(self._left_after(folder))

    def takes_all_in(self, folder: str) -> bool:
        return self.matches(folder) if self.literal else ("**",) in self._left_after(folder)

    def _left_after(self, folder: str) -> _Ways:
        """The steps that are left to match, for each way in which the pattern can take a folder."""
        start = self.prefix and self.prefix + "/"
        if not f"{folder}/".startswith(start):
            return frozenset()
        below = folder[len(start) :].lower()
        ways = _alternatives(self.text[len(start) :])
        return _after_folder(ways, below) if below else ways


@functools.lru_cache(1024)  # the files of a folder are matched one after another
def _after_folder(ways: _Ways, folder: str) -> _Ways:
    return functools.reduce(_after_step, folder.split("/"), ways)


def _after_step(ways: _Ways, part: str) -> _Ways:
    taken = [steps for steps in _with_skips(ways) if steps and fnmatch.fnmatchcase(part, steps[0])]
    return frozenset([steps[1:] for steps in taken] + [s for s in taken if s[0] == "**"])


def _with_skips(ways: _Ways) -> _Ways:
    """Add the ways in which a `**` stands for no folder at all."""
    return ways | {steps[1:] for steps in ways if steps[:1] == ("**",)}


@functools.cache
def _last_step(ways: _Ways) -> Callable[[str], object]:
    """Return the test for a name that completes one of these ways."""
    last = [fnmatch.translate(steps[0]) for steps in _with_skips(ways) if len(steps) == 1]
    return re.compile("|".join(last) or _NOTHING).match


class Patterns(Struct, frozen=True):
    items: tuple[Pattern, ...]

    @classmethod
    def parse(cls, texts: Iterable[str], folder: str, start: str | None = None) -> "Patterns":
        """Patterns are given from `start`, and kept relative to `folder`."""
        items = []
        for text in texts:
            path = os.path.join(start or folder, text.removeprefix("!").replace("\\", "/"))
            if start:
                path = anchored(path, repository_root(folder) or folder)
            name = prefix = relative(path, folder)
            if (wildcard := _WILDCARD.search(name)) and not os.path.lexists(path):
                prefix = posixpath.dirname(name[: wildcard.start()])
            items.append(Pattern(name, text.startswith("!"), prefix))
        if items and all(item.excludes for item in items):
            raise GateError("these patterns only exclude. Put one that finds models before them.")
        return cls(tuple(items))

    @property
    def finding(self) -> list[Pattern]:
        return [item for item in self.items if not item.excludes]

    def matches(self, *names: str) -> bool:
        """Several names are those of one thing."""
        deciding = (item for item in reversed(self.items) if any(map(item.matches, names)))
        return not next((item.excludes for item in deciding), True)

    def leave_out_all_in(self, folder: str) -> bool:
        """Tell whether nothing in a folder can match, as a `!` pattern has the last word there."""
        for item in reversed(self.items):
            if item.excludes and item.takes_all_in(folder):
                return True
            if not item.excludes and item.enters(folder):
                return False
        return False

    def selects(self, name: str) -> bool:
        """Whether they take a file, or the SavedModel that it stands for."""
        folder, _, file = name.rpartition("/")
        return bool(self.selected(folder, [file]))

    def selected(self, folder: str, files: Collection[str]) -> set[str]:
        """Return those of one folder's files that they select."""
        saved_models = {file for file in files if file.lower() == table.SAVED_MODEL_FILE}
        chosen: set[str] = set()
        for item in self.items:
            taken = item.matching(folder, files)
            if saved_models and item.matches(folder or "."):
                taken |= saved_models
            chosen = chosen - taken if item.excludes else chosen | taken
        return chosen


def leave_out(name: str) -> str:
    """The end of an error that a `!` pattern would settle."""
    return f"add `{quoted('!' + encodable(name))}` to `models`"


def _holds(folder: str, name: str) -> bool:
    return folder in (name, ".") or name.startswith(folder + "/")


@functools.cache
def _alternatives(text: str) -> _Ways:
    """Case is ignored, so that `*.tflite` finds MODEL.TFLITE on every system."""
    text = re.sub(r"(?<![^/])(\*\*/)+(?=\*\*(/|$))", "", text).replace("[^", "[!")
    return frozenset(tuple(one.lower().split("/")) for one in _without_braces(text))


def _without_braces(text: str) -> list[str]:
    if "{" not in text:
        return [text]
    import bracex  # noqa: PLC0415 - few patterns need this package

    try:
        return bracex.expand(text)
    except (bracex.ExpansionLimitException, RecursionError):
        raise GateError(f"the braces in the pattern `{text}` give too many names.") from None
