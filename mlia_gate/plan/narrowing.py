"""Choose the part of the work that a shard or the hook does. No model is parted from its source."""

import os
from collections.abc import Callable, Collection, Iterable, Sequence

from mlia_gate.data.options import Commit
from mlia_gate.data.results import Shard
from mlia_gate.formats import table
from mlia_gate.plan.find import Listing, Models
from mlia_gate.plan.sources import Sources
from mlia_gate.policy.keys import Policy
from mlia_gate.system import git
from mlia_gate.system.contents import File
from mlia_gate.system.files import is_inside, relative, repository_root, sha256


def families(
    chosen: Iterable[str], sources: Sources, totals: Sequence[list[str]]
) -> list[list[str]]:
    """The chosen models with their sources and totals, in groups that do not need each other."""
    family: dict[str, set[str]] = {}
    waiting, seen = list(chosen), set[str]()
    while waiting:
        path = waiting.pop()
        if path in seen:
            continue
        seen.add(path)
        others = [
            *sources.all_of(path),
            *(each for group in totals if path in group for each in group),
        ]
        waiting += others
        members = {path, *others}.union(*(family.get(each, ()) for each in (path, *others)))
        family |= dict.fromkeys(members, members)
    return sorted(map(sorted, {id(members): members for members in family.values()}.values()))


def shard(index: int, count: int, folder: str, base: str | None, work: object) -> Shard:
    """Its digest tells shards of different runs apart."""
    root = repository_root(folder)
    commits = [git.commit_of(root, ref) for ref in ("HEAD", base) if root and ref]
    return Shard(index, count, sha256(ascii((commits, work)).encode())[:16])


def to_commit(found: Listing, commit: Commit, policy: Policy) -> list[str]:
    """Drop from a listing what is no part of the commit. Return a warning for what is not built."""
    unbuilt = _unbuilt(found, policy)
    found.empty = [pattern for pattern in found.empty if pattern.text not in unbuilt]

    def counts(path: str) -> bool:
        if os.path.lexists(path):
            return commit.tracked is None or _is_tracked(path, commit.tracked)
        elsewhere = any(is_inside(path, each) for each in found.absent)
        return not elsewhere and policy.name(path) not in unbuilt

    found.models = {path: file for path, file in found.models.items() if counts(path)}
    deleted = [policy.name(path) for path in commit.touched if not os.path.lexists(path)]
    for pattern in found.patterns.finding:  # files that git does not track hide no deletion
        is_hit = pattern not in found.empty and any(map(pattern.matches, deleted))
        if is_hit and not any(pattern.matches(policy.name(path)) for path in found.models):
            found.empty += [] if found.absent else [pattern]
    found.absent = {path: error for path, error in found.absent.items() if path in commit.touched}
    return [f"`{text}` is not built, so it was not checked." for text in unbuilt]


def _is_tracked(path: str, tracked: Collection[str]) -> bool:
    """Also in a submodule, through a symlinked folder, and as a SavedModel."""
    if path in tracked:
        return True
    path = os.path.join(os.path.realpath(path), table.SAVED_MODEL_FILE)
    while path not in tracked and path != os.path.dirname(path):
        path = os.path.dirname(path)
    return path in tracked


def _unbuilt(found: Listing, policy: Policy) -> list[str]:
    """The patterns for models that a build writes to an ignored folder, and has not yet."""
    root, missing = policy.root or "", {}
    for pattern in found.patterns.finding if root else ():
        path = policy.locate(pattern.prefix)
        if is_inside(path, root) and not os.path.lexists(path):
            missing[pattern.text] = relative(path, root)
    ignored = git.ignored_folders(root, missing.values()) if missing else set()
    return [text for text, folder in missing.items() if folder in ignored]


def affected(
    chosen: Sequence[str],
    models: Models,
    sources: Sources,
    commit: Commit,
    files_of: Callable[[str], set[str]],
) -> list[str]:
    """The models that a commit touches, and the files that were generated from those.

    `files_of` gives the firmware's files that a model's checks read.
    """
    folders = [path for path in commit.touched if os.path.isdir(path)]  # submodules
    # A SavedModel's files lie up to two levels down.
    parents = {os.path.dirname(path) for path in commit.touched}
    touched = commit.touched.union(parents, map(os.path.dirname, parents))

    weights = (path for path in commit.touched if path.lower().endswith(table.WEIGHTS_SUFFIX))
    weighted = set(map(os.path.dirname, weights))

    def is_touched(path: str) -> bool:
        if os.path.dirname(path) in weighted:
            return True
        file = models[path]
        paths = {path, file.path} if isinstance(file, File) else {path}
        paths |= files_of(path) if commit.firmware else set()
        paths |= set(map(os.path.realpath, paths))
        return any(each in touched or any(is_inside(each, f) for f in folders) for each in paths)

    hit = set(filter(is_touched, chosen))
    return [path for path in chosen if path in hit or not hit.isdisjoint(sources.all_of(path))]
