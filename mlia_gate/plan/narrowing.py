"""Choose the part of the work that a shard or the hook does.

A cluster is a set of models that have to be judged in one run: a file with its source, and the
members of a total.
"""

import functools
import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping

from msgspec.structs import replace

from mlia_gate.data.results import Shard
from mlia_gate.errors import Unknown
from mlia_gate.plan.plan import Model, Plan, Source
from mlia_gate.system import git
from mlia_gate.system.files import ancestors, path_key, repository_root, sha256

Dependencies = Mapping[str, Collection[str]]  # for a model, the others that judging it takes


def dependencies(
    sources: Mapping[str, str], totals: Iterable[Collection[str]], arrays: Collection[str] = ()
) -> Dependencies:
    """Combine each file's source, and the members of each total.

    Each of `arrays` also depends on the files made of it, which show whether it is Vela's input.
    """
    others: dict[str, list[str]] = defaultdict(list)
    for model, source in sources.items():
        others[model].append(source)
        if source in arrays:
            others[source].append(model)
    for members in map(list, totals):
        # In a ring, each member leads to all the others.
        for member, following in zip(members, members[1:] + members[:1], strict=True):
            others[member].append(following)
    return others


def _reachable(models: Iterable[str], others: Dependencies) -> set[str]:
    """Return these models, and all that they depend on in turn."""
    found, waiting = set(), list(models)
    while waiting:
        if (model := waiting.pop()) not in found:
            found.add(model)
            waiting += others.get(model, ())
    return found


def clusters(models: Iterable[str], others: Dependencies) -> list[list[str]]:
    """Split these models, with all that they depend on, into clusters that stand alone."""
    wanted = _reachable(models, others)
    neighbours: dict[str, list[str]] = defaultdict(list)
    for model in wanted:
        for other in others.get(model, ()):
            neighbours[model].append(other)
            neighbours[other].append(model)
    found: list[list[str]] = []
    in_a_cluster: set[str] = set()
    for model in sorted(wanted):
        if model not in in_a_cluster:
            found.append(sorted(_reachable([model], neighbours)))
            in_a_cluster.update(found[-1])
    return found


def dependencies_in(plan: Plan) -> Dependencies:
    sources = {m.name: m.source.name for m in plan.models if isinstance(m.source, Source)}
    arrays = {model.name for model in plan.models if model.is_linked}
    return dependencies(sources, (total.members for total in plan.totals), arrays)


def shard(index: int, count: int, folder: str, base: str | None, work: object) -> Shard:
    """Describe one shard, with a digest that tells the shards of different runs apart."""
    root = repository_root(folder)
    commits = [git.commit_of(root, ref) for ref in ("HEAD", base) if root and ref]
    return Shard(index, count, sha256(ascii((commits, work)).encode())[:16])


class Touched:
    """The paths that a commit changes."""

    def __init__(self, paths: Collection[str]) -> None:
        targets = (os.path.realpath(path) for path in paths if os.path.islink(path))
        self._keys = set(map(path_key, (*paths, *targets)))
        self._folders = {folder for key in self._keys for folder in ancestors(key)}
        self._reaches = functools.cache(self._reaches_one)  # models share most of their headers

    def reaches(self, files: Iterable[str]) -> bool:
        """Tell whether the commit changes one of these, a folder above it, or a file in it."""
        return any(map(self._reaches, files))

    def _reaches_one(self, file: str) -> bool:
        return any(
            key in self._folders or not self._keys.isdisjoint((key, *ancestors(key)))
            for key in {path_key(file), path_key(os.path.realpath(file))}
        )


def affected_part(plan: Plan, touched: Touched) -> Plan | None:
    """Keep the models whose files a commit touches, and those that judging them takes.

    Return None if the commit touches nothing that the Plan depends on.
    """
    touches_all = touched.reaches(plan.files)
    changed = {model.name for model in plan.models if touches_all or touched.reaches(model.files)}
    for total in plan.totals:
        if touched.reaches(total.files):
            changed.update(total.members)
    absent = {path: error for path, error in plan.absent.items() if touched.reaches([path])}
    if not (touches_all or changed or absent):
        return None
    affected = [
        model.name
        for model in plan.models
        if model.is_judged and any(one.name in changed for one in plan.chain(model))
    ]
    kept = _reachable(affected, dependencies_in(plan))
    return replace(
        plan,
        models=tuple(model for model in plan.models if model.name in kept),
        totals=tuple(total for total in plan.totals if total.members[0] in kept),
        absent=absent,
    )


def without_unbuilt_boards(plan: Plan) -> Plan:
    """Give no verdict to a model or a total on a target whose file waits for a build."""
    models, warnings = [], []
    for model in plan.models:
        targets = (place.target for place in model.places)
        why = next((target.unbuilt for target in targets if target and target.unbuilt), "")
        if why and model.is_judged:
            warnings.append(f"{why}, so `{model.name}` was not checked.")
        models.append(replace(model, is_judged=False) if why else model)
    return replace(
        plan,
        models=tuple(models),
        totals=tuple(total for total in plan.totals if not total.target.unbuilt),
        report=replace(plan.report, warnings=(*plan.report.warnings, *warnings)),
    )


def without_untracked_pasts(plan: Plan, is_tracked: Callable[[str], bool]) -> Plan:
    """Skip what needs the old version of a model outside git. The hook has no `--base-dir`."""

    def excused(model: Model) -> Model:
        is_outside = isinstance(model.old, Unknown) and model.old.cause == "outside-git"
        if not is_outside or is_tracked(model.name):
            return model
        why = Unknown("unbuilt", f"the old version of `{model.name}` is not in git")
        return replace(model, old=why)

    return replace(plan, models=tuple(map(excused, plan.models)))
