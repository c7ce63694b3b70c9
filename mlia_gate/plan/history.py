"""What became of each model since the base: which one it was, and where that version lies."""

import functools
import os
from collections.abc import Hashable, Iterable, Iterator, Sequence

from msgspec.structs import replace

from mlia_gate.errors import READ_ERRORS, GateError, Unknown
from mlia_gate.formats import table
from mlia_gate.plan.base import Base
from mlia_gate.plan.find import Listing
from mlia_gate.plan.plan import Version
from mlia_gate.policy.keys import Policy
from mlia_gate.policy.settings import Settings, settings_of
from mlia_gate.system import git
from mlia_gate.system.contents import File
from mlia_gate.system.files import relative
from mlia_gate.system.tree import Entry


class History:
    def __init__(self, base: Base, now: Listing, heads: Sequence[Policy], old: Policy) -> None:
        """A file of the base was a model if one of these policies would take it."""
        self.base, self._now, self.policy = base, now, old
        self._models = models = now.models
        self._weights = functools.cache(self._weights_in)
        listed = base.entries(models)
        gone = self._gone({(each.folder, each.models): each for each in (*heads, old)}.values())
        self.emptied = [path for path in gone if os.path.lexists(path)]  # C files with no model now
        arrived = [
            path
            for path, file in models.items()
            if path not in listed and isinstance(file, File) and os.path.lexists(path)
        ]
        self.renamed: list[tuple[str, str, bool]] = []
        if gone and arrived:
            from mlia_gate.plan import renames  # which reads models, as few runs need to here

            ports = functools.cache(self._ports)
            self.renamed = list(renames.between(gone, arrived, base.tree, ports))
        self.was = {new: old for old, new, _ in self.renamed}
        self.added = [path for path in arrived if path not in self.was]
        self.removed = [path for path in gone if path not in self.was.values()]

    def version(self, path: str, head: Version | Unknown) -> Version | Unknown:
        """A model's old version. It equals `head` if the model has not changed."""
        old, name = self.was.get(path, path), self.base.name
        if isinstance(head, Unknown):
            return head
        try:
            file = self.file(old, head.file.path)
            if file is None:
                return Unknown("inapplicable", f"the model is new since {name}")
            is_folder = file.old.is_folder if file.old else os.path.isdir(file.path)
            form = table.to_read(old, is_folder)
            version = Version(form, file, head.quantization)
            if form is table.EXECUTORCH or head.weights:
                return replace(
                    version,
                    weights=self._weights(os.path.dirname(file.path if path == old else old)),
                )
            return self._calibrated(version, old, head) if form.converted else version
        except READ_ERRORS as error:
            return Unknown.of(error).on_base(name)

    def _weights_in(self, folder: str) -> tuple[File, ...]:
        names = (
            each
            for each in self.base.names([folder], self._models)
            if os.path.dirname(each) == folder
        )
        paths = sorted(each for each in names if each.lower().endswith(table.WEIGHTS_SUFFIX))
        return tuple(filter(None, map(self.base.file, paths)))

    def settings(self, path: str) -> Settings:
        """What the base's policy asks of a model."""
        return settings_of(self.policy, self.policy.name(self.was.get(path, path)))

    def _calibrated(self, version: Version, old: str, head: Version) -> Version:
        """An old version gets the data that the base's policy names, as the base has it."""
        path = self.settings(old).calibration
        data = self.base.file(path) if path else None
        if path and data is None:  # the build makes it
            borrows = version.file != head.file
            return replace(
                version, calibration=File(path, self.base.tree.root), borrows_data=borrows
            )
        return replace(version, calibration=data)

    def file(self, old: str, today: str | None = None) -> File | None:
        """The file of the base that has an old model's bytes."""
        if table.by_name(old) is table.C_ARRAY and (carrier := self._carrier(old)):
            old = carrier.path
        return self.base.file(old, today)

    def _carrier(self, path: str) -> File | None:
        from mlia_gate.plan import arrays

        file = self.base.file(path)
        root, cache = self.base.tree.root, self._now.cache
        found = arrays.carriers(file, self.base.file, root, cache) if file else []
        return arrays.only(found, self.policy.folder)

    def _ports(self, path: str) -> Hashable:
        from mlia_gate.plan import renames

        try:
            file = self._models[path] if path in self._models else self.file(path)
        except GateError:
            file = None
        return renames.ports_of(
            file if isinstance(file, File) else None, self.policy.limits.model_size
        )

    def _gone(self, policies: Iterable[Policy]) -> dict[str, Entry]:
        """The base's models that are deleted, or whose C file holds none any more."""
        paths = {path for policy in policies for path in self._candidates(policy)}
        paths -= self.base.tree.unchanged(paths & self._now.plain_code)
        if missing := [path for path in paths if not os.path.lexists(path)]:
            root = self.base.tree.root
            tops = {relative(path, root).partition("/")[0] for path in missing}
            paths -= {path for path, _ in git.left_out(root, sorted(tops))}
        entries = self.base.entries(sorted(map(table.model_name, paths)))
        return {
            path: entry
            for path, entry in entries.items()
            if isinstance(entry, Entry) and (entry.is_folder or self._held_a_model(path))
        }

    def _candidates(self, policy: Policy) -> Iterator[str]:
        """The base's files that a policy would take, apart from those that are still models."""
        patterns = policy.models.finding if policy.models else []
        starts = {policy.locate(pattern.prefix) for pattern in patterns}
        paths = self.base.names(sorted(starts), self._models)
        for start in starts:
            if (real := os.path.realpath(start)) != start:  # a symlinked folder
                paths += [start + path[len(real) :] for path in self.base.tree.names([real])]
        endings = tuple({ending for pattern in patterns for ending in pattern.endings})
        parts = {file.path for file in self._models.values() if isinstance(file, File)}
        for path in paths:
            if path.lower().endswith(endings) and path not in self._models and path not in parts:
                form = table.by_name(path)
                left = form is table.C_ARRAY or not os.path.lexists(path)
                if form not in (None, table.UNREAD) and left and policy.selects(path):
                    yield path

    def _held_a_model(self, path: str) -> bool:
        if table.by_name(path) is not table.C_ARRAY:
            return True
        try:
            holder, carrier = self.base.file(path), self._carrier(path)
        except GateError:  # it did not pass then either
            return False
        # One that is on the disk as it was has only been left out by the patterns.
        return bool(holder and carrier and (holder.old or carrier.old))
