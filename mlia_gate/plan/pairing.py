"""Give each model its identity: which model of the base it is, and whether that is a guess."""

import functools
import os
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from difflib import SequenceMatcher

from msgspec import Struct

from mlia_gate.formats import table
from mlia_gate.plan.inspector import Inspector
from mlia_gate.plan.inventory import Models
from mlia_gate.plan.model_file import ModelFile
from mlia_gate.system.contents import File

_ALIKE = 0.7  # of two names that differ in little but a version
_Pairs = Iterable[tuple[str, str]]  # the old path, and the new
_Key = Callable[[ModelFile], Hashable]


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
    """Pair the models that left with those that arrived. Sure signs come first.

    Git does not see a rename if the model was also retrained, so guesses follow.
    """
    left = _Unpaired(gone, arrived)
    ports = functools.cache(functools.partial(_ports, inspector))

    def place_and_ports(model: ModelFile) -> Hashable:
        return _place(model), ports(model)

    sure_signs: list[Callable[[], _Pairs]] = [lambda: renamed_in_git, left.with_equal_bytes]
    guesses: list[Callable[[], _Pairs]] = [
        lambda: left.alone_with(lambda model: os.path.basename(model.path)),
        lambda: left.alone_with(_place),
        lambda: left.most_alike(place_and_ports, any_name=True),
        lambda: left.most_alike(_place, any_name=False),
        lambda: left.alone_with(lambda model: os.path.dirname(model.path)),
        lambda: left.alone_with(ports),
    ]
    identities = []
    for sign in sure_signs + guesses:
        if not (left.gone and left.arrived):
            break
        for old, new in list(sign()):
            if old in left.gone and new in left.arrived:
                del left.gone[old], left.arrived[new]
                identities.append(Identity(new, old, is_guess=sign in guesses))
    return identities


class _Unpaired:
    """The models that no sign has paired yet. Each method proposes pairs, the likeliest first."""

    def __init__(self, gone: Models, arrived: Models) -> None:
        self.gone, self.arrived = dict(gone), dict(arrived)

    def with_equal_bytes(self) -> _Pairs:
        equal = []
        for olds, news in self._groups(_size):
            equal += [(old, new) for old in olds for new in news if _have_equal_bytes(old, new)]
        return _by_likeness(equal)

    def alone_with(self, key: _Key) -> _Pairs:
        """Pair one model that left with one that arrived, if no others share this key."""
        groups = self._groups(key)
        return [
            (olds[0].path, news[0].path) for olds, news in groups if len(olds) == len(news) == 1
        ]

    def most_alike(self, key: _Key, any_name: bool) -> _Pairs:
        """Pair models that share this key. Unless as many came as left, names must be alike."""
        pairs = []
        for olds, news in self._groups(key):
            least = 0 if any_name or len(olds) == len(news) else _ALIKE
            pairs += [(old, new) for old in olds for new in news if _likeness(old, new) >= least]
        return _by_likeness(pairs)

    def _groups(self, key: _Key) -> Collection[tuple[list[ModelFile], list[ModelFile]]]:
        groups: dict[Hashable, tuple[list[ModelFile], list[ModelFile]]]
        groups = defaultdict(lambda: ([], []))
        for model in self.gone.values():
            groups[key(model)][0].append(model)
        for model in self.arrived.values():
            groups[key(model)][1].append(model)
        return groups.values()


def _by_likeness(pairs: list[tuple[ModelFile, ModelFile]]) -> Iterator[tuple[str, str]]:
    """Yield the paths of these pairs, those with the closest names and sizes first."""

    def closeness(pair: tuple[ModelFile, ModelFile]) -> float:
        sizes = [_size(model) + 1 for model in pair]
        return _likeness(*pair) + min(sizes) / max(sizes)

    return ((old.path, new.path) for old, new in sorted(pairs, key=closeness, reverse=True))


def _likeness(old: ModelFile, new: ModelFile) -> float:
    return SequenceMatcher(None, table.stems(old.path)[0], table.stems(new.path)[0]).ratio()


def _size(model: ModelFile) -> int:
    return model.file.size if isinstance(model.file, File) else 0


def _have_equal_bytes(old: ModelFile, new: ModelFile) -> bool:
    if isinstance(old.file, File) and isinstance(new.file, File):
        return old.format is new.format and old.file.equals(new.file)
    return False


def _place(model: ModelFile) -> Hashable:
    """Return a model's folder and kind. A source and its compiled file may move together."""
    is_named_by_vela = table.stems(model.path)[1] is not None
    return os.path.dirname(model.path), model.format, is_named_by_vela


def _ports(inspector: Inspector, model: ModelFile) -> Hashable:
    """Return the types and shapes of a model's ports. If unknown, they equal no others."""
    file = None if model.format.converted else model.file
    graph = inspector.graph(file) if isinstance(file, File) else None
    if graph is None:
        return object()
    return tuple(tuple((port.type, port.shape) for port in side) for side in graph.ports())
