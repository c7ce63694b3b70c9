"""Open the firmware's files for one reading, and remember where it looked."""

import codecs
import functools
import os
import posixpath
from collections.abc import Sequence

from mlia_gate.errors import GateError, NotFound, Unknown
from mlia_gate.formats.c import array, cpp
from mlia_gate.policy.keys import Policy
from mlia_gate.system.files import confine, text_of
from mlia_gate.system.tree import Tree

LARGEST = 1 << 30  # a header may hold a model
_RESOLVER_CLASSES = ("micro_mutable_op_resolver.h", "all_ops_resolver.h")
_ANY_HEADER = "any-new-header.h"  # to ask whether git would ignore one in some folder


class FirmwareFiles:
    def __init__(self, tree: Tree, policy: Policy) -> None:
        self.tree, self.policy = tree, policy
        self.looked_at: set[str] = set()
        # Each path that was tried for a file that was found nowhere, with its include folder.
        self.missing: dict[str, str | None] = {}
        self.texts: list[str] = []

    def text(self, name: str) -> str:
        """Read the file that the policy names."""
        path = confine(self.policy.locate(name), self.policy.root)
        self.looked_at.add(path)
        if (file := self.tree.file(path)) is None:
            self.missing[path] = None
            raise NotFound(f"`{os.path.basename(path)}` does not exist.")
        self.texts.append(self._decoded(path, file.read_named()))
        return self.texts[-1]

    def header(self, path: str) -> str | None:
        """Read a header, if the repository has one at this path."""
        try:
            self.looked_at.add(confine(path, self.policy.root))
        except GateError:
            return None
        file = self.tree.file(path) if self.tree.listing(path) is None else None
        if file is None or not (file.blobs or os.path.isfile(file.path)):
            return None
        self.texts.append(self._decoded(path, file.read(LARGEST)))
        return self.texts[-1]

    def _decoded(self, path: str, data: bytes) -> str:
        if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or 0 in data[:2]:
            raise GateError(f"`{self.shown(path)}` is in UTF-16, or is no text. Save it in UTF-8.")
        return text_of(data)

    def shown(self, file: str) -> str:
        """Return a path as reports write it."""
        return self.policy.name(file) if os.path.isabs(file) else file

    def missing_products(self) -> set[str]:
        """Return the missing paths that a build would write.

        A folder that has been built is taken to be whole. A header that it lacks is an SDK's.
        """
        products = self.tree.ignored(self.missing)
        folders = {self.missing[path] for path in products}
        built = {folder for folder in folders if folder and self._is_built(folder)}
        return {path for path in products if self.missing[path] not in built}

    def _is_built(self, folder: str) -> bool:
        """Tell whether git ignores any header in a folder, and some ignored file is there."""
        listing = self.tree.listing(folder)
        names = [*listing.files, *listing.folders] if listing else []
        any_header = os.path.join(folder, _ANY_HEADER)
        present = [os.path.join(folder, name) for name in names if not name.startswith(".")]
        ignored = self.tree.ignored([any_header, *present])
        return any_header in ignored and len(ignored) > 1

    def _require_folder(self, name: str) -> str:
        """Return the path of a folder in `include-dirs`. It raises if there is none."""
        folder = self.policy.locate(name)
        if why := self.tree.why_unadded_folder(folder):
            self.looked_at.add(folder)
            raise why
        if self.tree.listing(folder) is None:
            self.looked_at.add(folder)
            self.missing[folder] = None
            if self.tree.why_unbuilt([os.path.join(folder, _ANY_HEADER)]):
                raise Unknown("unbuilt", f"`{name}` is not built")
            raise GateError(f"`{name}` in `include-dirs` is no folder.")
        return folder

    def includer(
        self, include_dirs: Sequence[str], more_folders: Sequence[str] = (), model: str = ""
    ) -> cpp.Include:
        """Return what finds an `#include`. One of the file `model` gives a mark in its place."""
        folders = list(map(self._require_folder, include_dirs))

        @functools.cache
        def include(name: str, including: str) -> tuple[str, str] | None:
            name = name.replace("\\", "/")
            if model and posixpath.basename(name) == os.path.basename(model):
                return model, array.MODEL
            if "\0" in name or is_the_runtimes(name):
                return None
            starts = filter(None, (os.path.dirname(including), *folders, *more_folders))
            candidates = {
                os.path.normpath(os.path.join(start, name)): os.path.normpath(start)
                for start in starts
            }
            for path in candidates:
                if (text := self.header(path)) is not None:
                    return os.path.realpath(path), text
            self.missing.update(candidates if including else {})
            return None

        return include


def is_the_runtimes(name: str) -> bool:
    """Tell TFLite Micro's own headers, which hold none of a team's settings, and are long."""
    is_in_its_folder = "tensorflow/lite/" in name and "/examples/" not in name
    return is_in_its_folder or "flatbuffers/" in name or name.endswith(_RESOLVER_CLASSES)
