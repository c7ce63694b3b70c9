"""Find the files that make up one model in a tree."""

import os
import re
from collections.abc import Iterator, Mapping
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from mlia_gate.data.units import some
from mlia_gate.errors import Unknown
from mlia_gate.formats import table
from mlia_gate.formats.table import Format
from mlia_gate.plan.inspector import Inspector
from mlia_gate.plan.walk import DVC_SUFFIX
from mlia_gate.policy.keys import Policy
from mlia_gate.policy.patterns import leave_out
from mlia_gate.system.contents import File
from mlia_gate.system.files import ancestors, is_inside
from mlia_gate.system.tree import Tree


class ModelFile(Struct, frozen=True, kw_only=True):
    """One model of an inventory. Paths are absolute."""

    path: str
    format: Format
    file: File | Unknown  # that has the model's bytes
    holder: str  # that file's path: its own, or that of a file that its C code takes in
    presence: Literal["present", "missing", "in-dvc"] = "present"
    code: File | None = None  # the C file itself
    pointer: File | None = None  # the `.dvc` file that says which bytes the holder should have
    weights: tuple[File, ...] = ()
    missing_weights: Unknown | None = None
    looked_at: frozenset[str] = frozenset()  # each path that decided any of this, also if missing
    is_judged: bool = True
    parents: frozenset[int] = frozenset()  # of an old model in a merge: those that have today's


def readable_files(models: Mapping[str, ModelFile]) -> dict[str, File]:
    """Return the file of each of these models that has one."""
    return {path: model.file for path, model in models.items() if isinstance(model.file, File)}


def plain(path: str, file: File | Unknown) -> ModelFile:
    """Describe a model that is just the file or the folder at this path."""
    form = table.to_read(path, isinstance(file, File) and file.is_folder)
    code = file if form is table.C_ARRAY and isinstance(file, File) else None
    return ModelFile(
        path=path, format=form, file=file, holder=path, code=code, looked_at=frozenset([path])
    )


def missing(tree: Tree, path: str) -> ModelFile:
    """Describe a model that the policy or a `.dvc` file names, and that is not there."""
    pointer = path + DVC_SUFFIX
    if not tree.files([pointer]):
        return replace(plain(path, tree.expected(path)), presence="missing")
    unpulled = Unknown("unchecked", "it is kept in DVC, and has not been pulled. Run `dvc pull`.")
    model = plain(path, tree.why_unbuilt([path]) or unpulled)
    return replace(model, presence="in-dvc", looked_at=frozenset([path, pointer]))


def with_pointers(tree: Tree, models: Mapping[str, ModelFile]) -> dict[str, ModelFile]:
    """Give each model that DVC keeps its `.dvc` file."""
    paths = {path: models[path].holder + DVC_SUFFIX for path in readable_files(models)}
    found, completed = tree.files(paths.values()), dict(models)
    for path, pointer_path in paths.items():
        if isinstance(pointer := found.get(pointer_path), File):
            looked_at = models[path].looked_at | {pointer_path}
            completed[path] = replace(models[path], pointer=pointer, looked_at=looked_at)
    return completed


def in_code(
    tree: Tree, path: str, code: File, policy: Policy, inspector: Inspector
) -> ModelFile | None:
    """Describe the model that a C file holds or takes in. Return None if it has none."""
    contents = inspector.code_contents(code)
    holders: dict[str, File | Unknown] = {path: code} if contents.holds_model else {}
    looked_at = {path}
    for name in contents.taken_in:
        candidates = list(_candidate_paths(name, path, policy))
        files = _find_taken_in(tree, name, candidates)
        looked_at.update(candidates, files)
        if not files and re.search(r"(?i)\.(tflite|b?pte)", name):
            lost = _fault(f"it takes in `{name}`, which was not found.", path, policy)
            why = tree.why_unbuilt(candidates) or lost
            return replace(plain(path, code), file=why, looked_at=frozenset(looked_at))
        for holder, file in files.items():
            if isinstance(file, Unknown) or inspector.is_model(holder, file):
                holders[holder] = file
    if not holders:
        return None
    holder, file = next(iter(holders.items()))
    if len(holders) > 1:
        names = some(list(map(policy.name, holders)))
        file = _fault(f"it takes in {len(holders)} models: {names}.", path, policy)
    return replace(plain(path, code), file=file, holder=holder, looked_at=frozenset(looked_at))


def _candidate_paths(name: str, code: str, policy: Policy) -> Iterator[str]:
    """Yield where a file that is taken in may lie: beside the code, or where the build runs."""
    if policy.root and is_inside(code, policy.root):
        top = policy.root
    else:
        top = os.path.commonpath([policy.folder, os.path.dirname(code)])
    for folder in ancestors(code):
        candidate = os.path.normpath(os.path.join(folder, name))
        if is_inside(folder, top) and is_inside(candidate, top):
            yield candidate


def _find_taken_in(tree: Tree, name: str, candidates: list[str]) -> dict[str, File | Unknown]:
    """Return the first candidate that is there, or else what an include folder may give."""
    found = tree.files(candidates)
    for candidate in candidates:
        if candidate in found:
            return {candidate: found[candidate]}
    return tree.files(tree.ending_in(name))


def _fault(what: str, path: str, policy: Policy) -> Unknown:
    """Return the error for a C file that is itself at fault. In the base, that only skips."""
    return Unknown(
        "faulty", f"{what} Name each model's own file, and {leave_out(policy.name(path))}."
    )


def with_weights(tree: Tree, models: list[ModelFile]) -> list[ModelFile]:
    """Give models whose bytes lie in one folder the `.ptd` files there."""
    folder = os.path.dirname(models[0].holder)
    listing = tree.listing(folder)
    names = {name.removesuffix(DVC_SUFFIX) for name in listing.files} if listing else set()
    paths = [
        os.path.join(folder, n) for n in sorted(names) if n.lower().endswith(table.WEIGHTS_SUFFIX)
    ]
    found = tree.files(paths)
    weights = tuple(file for file in map(found.get, paths) if isinstance(file, File))
    unreadable = next((why for why in found.values() if isinstance(why, Unknown)), None)
    why_missing = unreadable or tree.why_unbuilt({*paths} - found.keys())
    # Only the program says which weights it needs, so try the names that they may have.
    lacking = [model for model in models if found.keys().isdisjoint(_likely_weights(model))]
    why_lacking = tree.why_unbuilt({path for model in lacking for path in _likely_weights(model)})
    lacking_paths = {model.path for model in lacking}
    return [
        replace(
            model,
            weights=weights,
            missing_weights=why_missing or (why_lacking if model.path in lacking_paths else None),
            looked_at=model.looked_at.union(paths),
        )
        for model in models
    ]


def _likely_weights(model: ModelFile) -> list[str]:
    folder, stems = os.path.dirname(model.holder), (table.stems(model.holder)[0], "weights")
    return [os.path.join(folder, stem + table.WEIGHTS_SUFFIX) for stem in stems]
