"""The inventory: the models that a policy finds in a tree. The head and the base each have one."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping

from msgspec import Struct
from msgspec.structs import replace

from mlia_gate.data.units import some
from mlia_gate.errors import Cause, GateError, Unknown
from mlia_gate.formats import eon, table
from mlia_gate.plan import absent, model_file, walk
from mlia_gate.plan.inspector import PLAIN_CODE, Inspector
from mlia_gate.plan.model_file import ModelFile
from mlia_gate.policy.keys import Policy
from mlia_gate.policy.patterns import Pattern, Patterns, leave_out
from mlia_gate.system.contents import File
from mlia_gate.system.files import anchored, encodable, relative
from mlia_gate.system.tree import Tree, WorkingTree

Models = dict[str, ModelFile]  # by absolute path


class Inventory(Struct, frozen=True):
    models: Models = {}
    plain_code: frozenset[str] = frozenset()  # the C files that match, and hold no model
    absent: dict[str, str] = {}  # the paths that the checkout lacks, each with the error for it
    # The patterns that find no model. In the hook, one may wait for a build or for `git add`.
    empty: dict[Pattern, Unknown | None] = {}
    unbuilt: tuple[str, ...] = ()  # in the hook, the names and patterns that wait for a build
    notes: tuple[str, ...] = ()


class _Search(Struct, frozen=True):
    """What one pattern matches, before any file is opened."""

    paths: list[str]
    is_outright: bool = False  # it names one model in full
    absences: list[absent.Absence] = []


def inventory(tree: Tree, policy: Policy, inspector: Inspector) -> Inventory:
    """List the models that a policy's patterns find in a tree, and what keeps them from more."""
    patterns = policy.models or Patterns(())
    searches = {pattern: _search(tree, policy, patterns, pattern) for pattern in patterns.finding}
    paths = dict.fromkeys(path for search in searches.values() for path in search.paths)
    outright = {path for search in searches.values() if search.is_outright for path in search.paths}

    models, plain_code, unread = _open(tree, policy, inspector, list(paths), outright)
    refused, notes = _refuse_unread(tree, policy, unread, models, outright)
    models = model_file.with_pointers(tree, models) | refused

    absences = list(absent.left_out_by_git(tree, policy, patterns))
    absences += (absence for search in searches.values() for absence in search.absences)
    reaching_absent = {absence.pattern for absence in absences}
    empty = {
        pattern: _why_empty(tree, policy, pattern, search)
        for pattern, search in searches.items()
        if pattern not in reaching_absent and models.keys().isdisjoint(search.paths)
    }
    found = Inventory(
        models=_with_weights(tree, _without_parts(models, outright)),
        plain_code=frozenset(plain_code),
        absent={absence.path: absence.error for absence in absences if absence.error},
        empty=empty,
        notes=notes,
    )
    return _excusing_unbuilt(tree, policy, found)


def model_at(tree: WorkingTree, policy: Policy, file: str, inspector: Inspector) -> ModelFile:
    """Describe the one model at a path that a person gives, from the working directory."""
    path = anchored(file, policy.root or policy.folder)
    found = inventory(tree.unconfined(), with_models(policy, [path]), inspector).models
    if len(found) != 1:
        raise GateError(f"`{encodable(file)}` is {len(found)} models. Name one.")
    return next(iter(found.values()))


def with_models(policy: Policy, paths: Iterable[str]) -> Policy:
    """Return the policy with these very paths as its models."""
    names = (relative(path, policy.folder) for path in paths)
    return replace(policy, models=Patterns(tuple(Pattern(name, False, name) for name in names)))


def _why_empty(tree: Tree, policy: Policy, pattern: Pattern, search: _Search) -> Unknown | None:
    """In the hook, name the file that a pattern would find once it is added or built."""
    matched = tree.files(search.paths).values()
    unadded = (why for why in matched if isinstance(why, Unknown) and why.cause == "unadded")
    return next(unadded, None) or tree.why_unbuilt([*map(policy.locate, pattern.examples)])


def _excusing_unbuilt(tree: Tree, policy: Policy, found: Inventory) -> Inventory:
    """In the hook, list what is missing only for want of a build, and drop its errors."""
    patterns = [pattern for pattern, why in found.empty.items() if _has_cause(why, "unbuilt")]
    folders = [path for path in found.absent if tree.why_unbuilt([path])]
    models = [path for path, model in found.models.items() if _has_cause(model.file, "unbuilt")]
    return replace(
        found,
        absent={path: error for path, error in found.absent.items() if path not in folders},
        unbuilt=(*(pattern.text for pattern in patterns), *map(policy.name, folders + models)),
    )


def _search(tree: Tree, policy: Policy, patterns: Patterns, pattern: Pattern) -> _Search:
    """Find what one pattern matches, less what the other patterns exclude."""
    start = policy.locate(pattern.prefix)
    listing = tree.listing(start) if pattern.literal else None
    is_outright = pattern.literal and (listing is None or table.SAVED_MODEL_FILE in listing.files)
    if misspelling := tree.misspelling(start):
        raise GateError(f"models: `{pattern.text}` {misspelling}")
    try:
        if not is_outright:  # reading a single file is refused in the same way
            tree.verify_inside(start)
    except GateError as error:
        raise GateError(f"models: `{pattern.text}` {error}") from None
    if is_outright:
        path = policy.locate(table.model_name(pattern.text))
        return _Search([path] if patterns.matches(pattern.text) else [], is_outright=True)

    found = walk.candidates(tree, pattern, patterns, policy.folder)
    paths: list[str] = []
    for folder, files in found.items():
        names = {name.removesuffix(walk.DVC_SUFFIX) for name in files}
        for deciding in {Patterns((pattern,)), patterns}:
            names = deciding.selected(folder, names)
        paths += table.model_paths(policy.locate(folder), names)
    unpulled = absent.left_out_by_dvc(tree, policy, patterns, pattern, walk.in_dvc(found))
    return _Search(sorted(paths), absences=list(unpulled))


def _open(
    tree: Tree, policy: Policy, inspector: Inspector, paths: list[str], outright: Collection[str]
) -> tuple[Models, list[str], dict[str, str]]:
    """Return the models at these paths, the C files that hold none, and why others are not read."""
    files = tree.files(paths)
    models, plain_code, unread = {}, [], {}
    for path in paths:
        inspector.tell("Looking for models")
        file = files.get(path)
        if path not in outright and _is_plain_code(path, file, inspector):
            plain_code.append(path)
            continue
        if table.is_unread(path, path in outright):
            unread[path] = table.why_unread(path)
            continue
        is_unadded = _is_unadded(tree, path, file)
        if is_unadded and path not in outright:  # no wildcard will find it in the commit
            continue
        model = model_file.plain(path, file) if file else model_file.missing(tree, path)
        if isinstance(file, File) and model.format is table.C_ARRAY:
            if inspector.code_contents(file).is_from_eon:
                unread[path] = eon.WHY_UNREAD
                continue
            in_code = model_file.in_code(tree, path, file, policy, inspector)
            if in_code is None and path not in outright:
                plain_code.append(path)
                continue
            model = in_code or model
        if not (is_unadded or tree.is_judged(path)):
            model = replace(model, is_judged=False)
        if encodable(name := policy.name(path)) != name:
            raise GateError(f"the name of `{encodable(name)}` is not UTF-8. Rename the file.")
        models[path] = model
    inspector.remember_plain_code()
    return models, plain_code, unread


def _is_plain_code(path: str, file: File | Unknown | None, inspector: Inspector) -> bool:
    is_code = table.by_name(path) is table.C_ARRAY
    return is_code and isinstance(file, File) and inspector.code_contents(file) is PLAIN_CODE


def _is_unadded(tree: Tree, path: str, file: File | Unknown | None) -> bool:
    """Tell whether the commit will lack a model, or the `.dvc` file of one that is missing."""
    if file is None:
        path += walk.DVC_SUFFIX
        file = tree.files([path]).get(path)
    return _has_cause(file, "unadded") and not tree.is_judged(path)


def _has_cause(file: File | Unknown | None, cause: Cause) -> bool:
    return isinstance(file, Unknown) and file.cause == cause


def _refuse_unread(
    tree: Tree, policy: Policy, unread: Mapping[str, str], models: Models, outright: Collection[str]
) -> tuple[Models, tuple[str, ...]]:
    """Return an error for each model in another format, or a note if its export lies beside it."""

    def without_suffix(path: str) -> str:
        return os.path.join(os.path.dirname(path), table.stems(path)[0])

    exported = set(map(without_suffix, models)) if unread else set()
    refused, beside = {}, []
    for path in filter(tree.is_judged, sorted(unread)):
        name, stem = encodable(policy.name(path)), without_suffix(path)
        if stem in exported and path not in outright:
            beside.append(name)
            continue
        error = Unknown("unchecked", f"{unread[path]}, or {leave_out(name)}.")
        exports = [export for export in (f"{stem}.tflite", f"{stem}.pte") if policy.selects(export)]
        model = model_file.plain(path, tree.why_unbuilt(exports) or error)
        refused[path] = replace(model, format=table.UNREAD)
    note = f"Not read, as a model of the same name is checked: {some(beside)}."
    return refused, (note,) if beside else ()


def _without_parts(models: Models, outright: Collection[str]) -> Models:
    """Drop each file of bare numbers that a C file includes. It is that file's model."""
    taken_in = {model.holder for model in models.values() if model.holder != model.path}
    parts = {path for path in taken_in if table.by_name(path) is table.C_ARRAY} - {*outright}
    return {path: model for path, model in models.items() if path not in parts}


def _with_weights(tree: Tree, models: Models) -> Models:
    """Return the models in order, each with the `.ptd` files that it may need."""
    by_folder = defaultdict(list)
    for model in models.values():
        if model.format.has_weights and isinstance(model.file, File):
            by_folder[os.path.dirname(model.holder)].append(model)
    completed = dict(sorted(models.items()))
    for neighbours in by_folder.values():
        completed |= {model.path: model for model in model_file.with_weights(tree, neighbours)}
    return completed
