"""Pair the models that left with those that arrived."""

import os
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from difflib import SequenceMatcher

from mlia_gate.errors import READ_ERRORS
from mlia_gate.formats import networks, table
from mlia_gate.formats.c import array
from mlia_gate.system import git
from mlia_gate.system.contents import File
from mlia_gate.system.files import is_inside, relative
from mlia_gate.system.tree import Entry, Tree

_Pairs = Iterable[tuple[str, str]]  # the old path, and the new
_ALIKE = 0.7  # for two names that differ in little but a version


def between(
    gone: Mapping[str, Entry], arrived: Iterable[str], tree: Tree, ports: Callable[[str], Hashable]
) -> Iterator[tuple[str, str, bool]]:
    """Yield each old path with its new one, and whether that is a guess. Sure signs come first.

    Git does not see a retrained model under a new name as a rename.
    """
    olds, news = list(gone), list(arrived)

    def groups(key: Callable[[str], Hashable]) -> list[tuple[list[str], list[str]]]:
        found: dict[Hashable, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
        for side, paths in enumerate((olds, news)):
            for path in paths:
                found[key(path)][side].append(path)
        return list(found.values())

    def alone(key: Callable[[str], Hashable]) -> _Pairs:
        return [(old[0], new[0]) for old, new in groups(key) if len(old) == len(new) == 1]

    def closest(key: Callable[[str], Hashable], sure: bool) -> _Pairs:
        """Unless the key is `sure` or as many came as left, the names must be alike."""
        ranked = []
        for left, came in groups(key):
            for old, new in ((old, new) for old in left for new in came):
                alike = SequenceMatcher(None, table.stems(old)[0], table.stems(new)[0]).ratio()
                sizes = gone[old].size + 1, os.path.getsize(new) + 1
                if sure or len(left) == len(came) or alike >= _ALIKE:
                    ranked.append((-alike - min(sizes) / max(sizes), old, new))
        return [(old, new) for _, old, new in sorted(ranked)]

    signs: list[tuple[Callable[[], _Pairs], bool]] = [
        (lambda: _seen_by_git(olds + news, tree), False),
        (lambda: alone(os.path.basename), False),
        (lambda: [(old, new) for new in news for old in olds if gone[old].same(new)], False),
        (lambda: alone(_place), True),
        (lambda: closest(lambda path: (_place(path), ports(path)), sure=True), True),
        (lambda: closest(_place, sure=False), True),
        (lambda: alone(os.path.dirname), True),
        (lambda: alone(ports), True),
    ]
    for sign, guessed in signs:
        for old, new in sign() if olds and news else ():
            if old in olds and new in news:
                olds.remove(old)
                news.remove(new)
                yield old, new, guessed


def _place(path: str) -> Hashable:
    """A source and its compiled file may move together."""
    return os.path.dirname(path), table.by_name(path), table.stems(path)[1] is None


def ports_of(file: File | None, most: int) -> Hashable:
    """The types and shapes of a model's inputs and outputs. If unknown, they equal no others."""
    try:
        if file and table.by_name(file.path) is not table.KERAS:
            graph = networks.read(array.extract(file.read(most)))
            return tuple(tuple((port.type, port.shape) for port in side) for side in graph.ports())
    except READ_ERRORS:
        pass
    return object()


def _seen_by_git(paths: list[str], tree: Tree) -> _Pairs:
    names = [relative(path, tree.root) for path in paths if is_inside(path, tree.root)]
    options = ("-z", "--name-status", "--find-renames", "--diff-filter=R", tree.commit, "--")
    specs = names if len(names) < 400 else ()
    words = git.names(git.run(tree.root, "--literal-pathspecs", "diff-index", *options, *specs))
    models = [os.path.normpath(os.path.join(tree.root, table.model_name(word))) for word in words]
    return zip(models[1::3], models[2::3], strict=True)
