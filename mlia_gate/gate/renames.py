"""Pair the models that left with those that arrived."""

import os
import posixpath
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from mlia_gate.data.results import Rename
from mlia_gate.formats import table as formats
from mlia_gate.policy import find
from mlia_gate.policy.settings import Policy
from mlia_gate.system import git
from mlia_gate.system.files import is_inside, relative
from mlia_gate.system.tree import Entry, Tree


def between(
    gone: dict[str, Entry], arrived: Sequence[str], tree: Tree, policy: Policy
) -> list[Rename]:
    """Try the surest signs first. Models go by their names in `policy`."""
    olds, news, found = list(gone), list(arrived), []

    def identical() -> Iterator[Rename]:  # git only sees the files that it tracks
        for new in list(news):
            yield from (
                Rename(old, new) for old in olds if tree.same(gone[old], policy.locate(new))
            )

    def place(name: str) -> object:  # a source and its compiled twin may move together
        return posixpath.dirname(name), formats.by_name(name), formats.stems(name)[1] is None

    signs: list[Callable[[], Iterator[Rename]]] = [
        lambda: _seen_by_git(olds + news, tree, policy),
        lambda: _alone(olds, news, posixpath.basename, guessed=False),
        identical,
        # Git does not see a retrained model under a new name as a rename.
        lambda: _alone(olds, news, place, guessed=True),
        lambda: _alone(olds, news, posixpath.dirname, guessed=True),
    ]
    for sign in signs:
        for rename in list(sign()) if olds and news else ():
            if rename.old in olds and rename.new in news:
                olds.remove(rename.old)
                news.remove(rename.new)
                found.append(rename)
    return found


def _seen_by_git(names: Sequence[str], tree: Tree, policy: Policy) -> Iterator[Rename]:
    paths = [relative(p, tree.root) for p in map(policy.locate, names) if is_inside(p, tree.root)]
    options = ("-z", "--name-status", "--find-renames", "--diff-filter=R", tree.commit)
    command = (
        "--literal-pathspecs",
        "diff-index",
        *options,
        "--",
        *(paths if len(paths) < 400 else ()),
    )
    words = git.names(git.run(tree.root, *command))
    models = [find.model_name(relative(os.path.join(tree.root, w), policy.folder)) for w in words]
    return map(Rename, models[1::3], models[2::3])


def _alone(
    olds: Sequence[str], news: Sequence[str], key: Callable[[str], object], guessed: bool
) -> Iterator[Rename]:
    """Pair models where exactly one left and one arrived with the same key."""
    groups: dict[object, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
    for side, names in enumerate((olds, news)):
        for name in names:
            groups[key(name)][side].append(name)
    return (
        Rename(old[0], new[0], guessed) for old, new in groups.values() if len(old) == len(new) == 1
    )
