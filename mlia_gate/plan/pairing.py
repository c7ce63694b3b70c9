"""Give each model its identity: which model of the base it is, and whether that is a guess."""

import functools
import os
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable
from difflib import SequenceMatcher

from msgspec import Struct

from mlia_gate.formats import table
from mlia_gate.plan.inspector import Inspector
from mlia_gate.plan.inventory import Models
from mlia_gate.plan.model_file import ModelFile, readable_files
from mlia_gate.system.by_contents import ByContents
from mlia_gate.system.contents import File

_ALIKE = 0.7  # of two names that differ in little but a version
_Pairs = Iterable[tuple[str, str]]  # the old path, and the new
_Trait = Callable[[ModelFile], Hashable]


class Identity(Struct, frozen=True):
    """A guess may add a check. It never removes one, and carries no waiver and no looser limit."""

    path: str
    old_path: str | None = None  # None for a model that has no old version
    is_guess: bool = False  # neither git nor equal bytes show that it moved

    @property
    def has_moved(self) -> bool:
        return self.old_path not in (None, self.path)


def pair(
    gone: Models, arrived: Models, renamed_in_git: _Pairs, inspector: Inspector
) -> list[Identity]:
    """Pair the models that left with those that arrived, by the surest sign that applies."""
    unpaired = _Unpaired(gone, arrived, inspector)
    known = unpaired.take(renamed_in_git)
    known += unpaired.take(unpaired.with_equal_bytes())

    # Git does not see a rename if the model was also retrained.
    ports = functools.cache(functools.partial(_ports, inspector))

    def folder_kind_and_ports(model: ModelFile) -> Hashable:
        return _folder_and_kind(model), ports(model)

    guessed = unpaired.take(unpaired.alone_with(_file_name))
    guessed += unpaired.take(unpaired.alone_with(_folder_and_kind))
    guessed += unpaired.take(unpaired.most_alike(folder_kind_and_ports, any_name=True))
    guessed += unpaired.take(unpaired.most_alike(_folder_and_kind, any_name=False))
    guessed += unpaired.take(unpaired.alone_with(_folder))
    guessed += unpaired.take(unpaired.alone_with(ports))
    return [
        *(Identity(new, old) for old, new in known),
        *(Identity(new, old, is_guess=True) for old, new in guessed),
    ]


class _Unpaired:
    """The models that are still to be paired. Most methods propose pairs, the likeliest first."""

    def __init__(self, gone: Models, arrived: Models, inspector: Inspector) -> None:
        self._gone, self._arrived, self._inspector = dict(gone), dict(arrived), inspector
        self._sizes = {path: file.size for path, file in readable_files(gone | arrived).items()}

    def take(self, proposed: _Pairs) -> list[tuple[str, str]]:
        """Accept each of these pairs whose models are both still free, and return those."""
        taken = []
        for old, new in proposed:
            if old in self._gone and new in self._arrived:
                del self._gone[old], self._arrived[new]
                taken.append((old, new))
        return taken

    def with_equal_bytes(self) -> _Pairs:
        old_files = readable_files(self._gone)
        by_contents = ByContents(old_files)
        pairs = []
        for new, file in readable_files(self._arrived).items():
            if file.is_folder:
                pairs += [(old, new) for old in old_files if old_files[old].equals(file)]
            elif by_contents.has_size(file.size):
                pairs += [(old, new) for old in by_contents.holding(self._inspector.bytes_of(file))]
        return self._closest_first(pairs, least_likeness=0)

    def alone_with(self, trait: _Trait) -> _Pairs:
        """Pair one model that left with one that arrived, if no others share this trait."""
        groups = self._groups(trait)
        return [(olds[0], news[0]) for olds, news in groups if len(olds) == len(news) == 1]

    def most_alike(self, trait: _Trait, any_name: bool) -> _Pairs:
        """Pair models that share this trait. Unless as many came as left, names must be alike."""
        pairs: list[tuple[str, str]] = []
        for olds, news in self._groups(trait):
            least_likeness = 0 if any_name or len(olds) == len(news) else _ALIKE
            pairs += self._closest_first(
                [(old, new) for old in olds for new in news], least_likeness
            )
        return pairs

    def _groups(self, trait: _Trait) -> Collection[tuple[list[str], list[str]]]:
        """Return the old paths and the new paths of each set of models that share a trait."""
        if not (self._gone and self._arrived):
            return []
        groups: dict[Hashable, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
        for path, model in self._gone.items():
            groups[trait(model)][0].append(path)
        for path, model in self._arrived.items():
            groups[trait(model)][1].append(path)
        return groups.values()

    def _closest_first(self, pairs: _Pairs, least_likeness: float) -> list[tuple[str, str]]:
        """Sort pairs by how close their names and sizes are. Drop those whose names are unlike."""
        closeness = {}
        for old, new in pairs:
            likeness = SequenceMatcher(None, table.stems(old)[0], table.stems(new)[0]).ratio()
            sizes = self._sizes.get(old, 0) + 1, self._sizes.get(new, 0) + 1
            if likeness >= least_likeness:
                closeness[old, new] = likeness + min(sizes) / max(sizes)
        return sorted(closeness, key=closeness.__getitem__, reverse=True)


def _file_name(model: ModelFile) -> Hashable:
    return os.path.basename(model.path)


def _folder(model: ModelFile) -> Hashable:
    return os.path.dirname(model.path)


def _folder_and_kind(model: ModelFile) -> Hashable:
    """Return what tells a source from its compiled file, when the two are renamed together."""
    is_named_by_vela = table.stems(model.path)[1] is not None
    return _folder(model), model.format, is_named_by_vela


def _ports(inspector: Inspector, model: ModelFile) -> Hashable:
    """Return the types and shapes of a model's ports. If unknown, they equal no others."""
    file = None if model.format.converted else model.file
    graph = inspector.graph(file) if isinstance(file, File) else None
    if graph is None:
        return object()
    return tuple(tuple((port.type, port.shape) for port in side) for side in graph.ports())
