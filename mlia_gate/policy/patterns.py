"""Lists of wildcard patterns, in which the last one that matches decides."""

import functools
import os
import posixpath
import re
from collections.abc import Iterable

from msgspec import Struct

from mlia_gate.errors import GateError
from mlia_gate.formats import table as formats
from mlia_gate.system.files import anchored, relative, repository_root

_WILDCARD = re.compile(r"[*?[{]")


class Pattern(Struct, frozen=True):
    text: str  # relative, with `/`
    excludes: bool
    literal: bool

    @property
    def prefix(self) -> str:
        """The folder before the first wildcard, or all of a literal path."""
        wildcard = None if self.literal else _WILDCARD.search(self.text)
        return posixpath.dirname(self.text[: wildcard.start()]) if wildcard else self.text

    @property
    def endings(self) -> tuple[str, ...]:
        """How a model file that it takes must end, in lower case. A quick first test."""
        extension = None if self.literal else re.search(r"\.\w+$", self.text)
        return (extension[0].lower(), formats.SAVED_MODEL) if extension else formats.ENDINGS

    def matches(self, name: str) -> bool:
        if self.literal:  # a folder stands for what is in it
            return self.text in (name, ".") or name.startswith(self.text + "/")
        prefix = self.prefix and self.prefix + "/"
        if not name.startswith(prefix):
            return False
        expressions = _expressions(self.text[len(prefix) :])
        return any(expression.match(name[len(prefix) :]) for expression in expressions)


class Patterns(Struct, frozen=True):
    items: tuple[Pattern, ...]

    @classmethod
    def parse(cls, texts: Iterable[str], folder: str, start: str | None = None) -> "Patterns":
        """Patterns are given from `start`, and kept relative to `folder`."""
        items = []
        for text in texts:
            path = os.path.join(start or folder, text.removeprefix("!").replace("\\", "/"))
            name = relative(
                anchored(path, repository_root(folder) or folder) if start else path, folder
            )
            literal = not _WILDCARD.search(name) or os.path.lexists(path)
            items.append(Pattern(name, text.startswith("!"), literal))
        if items and all(item.excludes for item in items):
            raise GateError("these patterns only exclude. Put one that finds models before them.")
        return cls(tuple(items))

    def matches(self, *names: str) -> bool:
        """Several names are those of one thing."""
        deciding = (item for item in reversed(self.items) if any(map(item.matches, names)))
        return not next((item.excludes for item in deciding), True)


@functools.cache
def _expressions(text: str) -> list[re.Pattern[str]]:
    from wcmatch import glob

    # Case is ignored so that `*.tflite` finds MODEL.TFLITE on every system.
    flags = glob.GLOBSTAR | glob.BRACE | glob.DOTGLOB | glob.IGNORECASE | glob.FORCEUNIX
    try:
        return list(map(re.compile, glob.translate(text, flags=flags)[0]))
    except Exception as error:  # wcmatch has no public class for its limit on braces
        raise GateError(f"the pattern `{text}` cannot be used: {error}.") from None
