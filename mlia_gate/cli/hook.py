"""mlia-gate hook"""

import argparse
import functools
import os
import posixpath

from mlia_gate.cli import staged
from mlia_gate.errors import GateError
from mlia_gate.formats import table
from mlia_gate.policy import load, settings
from mlia_gate.policy.keys import Policy
from mlia_gate.system.files import anchored, is_inside, repository_root

_NO_HEADERS = (".md", ".rst", ".py", ".ipynb", ".yml", ".yaml", ".png", ".jpg", ".tflite")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="*", metavar="FILE", help="the files that changed")
    parser.add_argument("--policy", metavar="FILE", help="by default the nearest above each file")


def run(args: argparse.Namespace) -> int:
    root = repository_root(os.getcwd())
    change = staged.Change(root)
    files = [anchored(file, root or os.getcwd()) for file in args.files] + change.unlisted()
    shares = [(load.named(args.policy), files)] if args.policy else _by_policy(files, change)
    return max([_check(policy, changed, change) for policy, changed in shares], default=0)


def _by_policy(files: list[str], change: staged.Change) -> list[tuple[Policy, list[str]]]:
    """A file goes to every policy that may name it, but the nearest above it hides the higher."""
    at = functools.cache(load.at)

    @functools.cache
    def nearest(folder: str) -> Policy | None:
        return next(filter(None, map(at, load.candidates(folder))), None)

    above = {file: nearest(os.path.dirname(file)) for file in files}
    policies = {policy.path: policy for policy in above.values() if policy}
    models = [f for f in files if table.by_name(f) in table.BINARIES and os.path.lexists(f)]
    for path in change.tracked(*(f"*{name}" for name in load.FILE_NAMES)):
        try:
            if os.path.basename(path) in load.FILE_NAMES and (policy := at(path)):
                policies[path] = policy
        except GateError:
            if not all(map(above.get, models)):  # it may be the only one to name such a model
                raise
    if not policies:
        return [(load.fallback(os.getcwd()), models)] if models else []

    def hidden(file: str, policy: Policy) -> bool:
        near = above[file]
        if near is None or near is policy:
            return False
        claimed = file in _own_files(near.path, near.files) or _is_model(near, file)
        return claimed and is_inside(near.folder, policy.folder)

    return [(each, [f for f in files if not hidden(f, each)]) for each in policies.values()]


def _is_model(policy: Policy, file: str) -> bool:
    if policy.models is None:
        return policy.path is None
    if table.by_name(file) is None:
        return any(pattern.text == policy.name(file) for pattern in policy.models.items)
    return policy.selects(file)


@functools.cache
def _own_files(path: str | None, named: frozenset[str]) -> set[str]:
    """The policy and the files that it names, and where their symlinks lead."""
    return {each for file in (*named, path) if file for each in (file, os.path.realpath(file))}


def _may_matter(policy: Policy, file: str) -> bool:
    """Also a symlink's target, a submodule, and the weights of a SavedModel."""
    return (
        table.by_name(file) in (*table.BINARIES, table.KERAS, table.SAVED_MODEL)
        or file.lower().endswith(table.WEIGHTS_SUFFIX)
        or os.path.basename(os.path.dirname(file)) in table.SAVED_MODEL_FOLDERS
        or _is_model(policy, file)
        or os.path.isdir(file)
    )


def _firmware_files(policy: Policy, files: list[str]) -> list[str]:
    """Those that a limit may come from. Planning finds out which do."""
    paths = {each.path.lower() for each in settings.references(policy)}
    endings = tuple(posixpath.basename(path).rpartition("}")[2] for path in paths if path)
    reads_c = any(not path or table.by_name(path) is table.C_ARRAY for path in paths)
    return [
        file
        for file in files
        if file.lower().endswith(endings) or (reads_c and not file.lower().endswith(_NO_HEADERS))
    ]


def _named_by_arrays(policy: Policy, change: staged.Change) -> set[str]:
    """Each file name in the C files where the policy looks. An array may take one of them in."""
    starts = []
    for pattern in policy.models.finding if policy.models else ():
        if table.by_name(pattern.text) in (None, table.C_ARRAY):
            starts.append(os.path.realpath(policy.locate(pattern.prefix)))
    return change.file_names_in(starts, table.C_ARRAY.suffixes.split())


def _check(policy: Policy, files: list[str], change: staged.Change) -> int:
    everything = not _own_files(policy.path, policy.files).isdisjoint(files)
    named = _named_by_arrays(policy, change) if files else set()
    firmware = _firmware_files(policy, files) + [f for f in files if os.path.basename(f) in named]
    changed = list({*firmware, *(f for f in files if _may_matter(policy, f))})
    if not everything and not changed:
        return 0
    # Most commits end above, without these.
    from mlia_gate import checking
    from mlia_gate.cli import output
    from mlia_gate.data.options import Commit, Options
    from mlia_gate.plan.make import make
    from mlia_gate.plan.plan import Version

    models = [file for file in changed if _is_model(policy, file)]
    # Without its source, a compiled model may no longer pass.
    deleted = [file for file in models if not os.path.lexists(file)]
    everything |= any(table.by_name(file) not in (table.C_ARRAY, table.UNREAD) for file in deleted)
    tracked = frozenset([*change.tracked(), *files]) if change.root else None
    with output.progress_line() as progress:
        options = Options(
            models=() if policy.path else files,
            base=change.base() if policy.root else None,
            commit=Commit(frozenset(changed), everything, tracked, change.merged(), bool(firmware)),
            figures=False,
            progress=progress,
        )
        plan = make(policy, options)
        judged = {each.head.file.path for each in plan.models if isinstance(each.head, Version)}
        change.require_on_disk({*changed, *judged, *_own_files(policy.path, policy.files)})
        report = checking.carry_out(plan, options)
    lost = report.errors or (report.changes and report.changes.removed)
    if everything or report.results or (lost and (models or any(map(os.path.isdir, changed)))):
        return output.emit(report, argparse.Namespace())
    return 0
