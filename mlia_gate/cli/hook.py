"""mlia-gate hook"""

import argparse
import functools
import os

from mlia_gate.errors import GateError
from mlia_gate.formats import table as formats
from mlia_gate.policy import find, load
from mlia_gate.policy.settings import Policy
from mlia_gate.system import git
from mlia_gate.system.files import anchored, is_inside, relative, repository_root


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="*", metavar="FILE", help="the files that changed")
    parser.add_argument("--policy", metavar="FILE", help="by default the nearest above each file")


def run(args: argparse.Namespace) -> int:
    root = repository_root(os.getcwd())
    # pre-commit never passes a deleted file, and deleting a model can empty a pattern.
    deletions = ("diff", "--cached", "--name-only", "--no-renames", "--diff-filter=D", "-z")
    files = [anchored(file, root or os.getcwd()) for file in args.files] + _listed(root, *deletions)
    shares = [(load.named(args.policy), files)] if args.policy else _by_policy(files, root)
    return max([_check(policy, changed) for policy, changed in shares], default=0)


def _listed(root: str | None, *command: str) -> list[str]:
    if root is None:
        return []
    index = os.environ.get("GIT_INDEX_FILE")  # `commit --all` stages into one of its own
    output = git.run(
        root, *command, env={"GIT_INDEX_FILE": os.path.abspath(index)} if index else {}
    )
    return [os.path.join(root, os.path.normpath(name)) for name in git.names(output)]


def _by_policy(files: list[str], root: str | None) -> list[tuple[Policy, list[str]]]:
    """A file goes to every policy that may name it, but the nearest above it hides the higher."""
    at = functools.cache(load.at)
    nearest = functools.cache(functools.partial(load.nearest, at=at))
    above = {file: nearest(os.path.dirname(file)) for file in files}
    policies = {policy.path: policy for policy in above.values() if policy}
    broken = False
    for path in _listed(root, "ls-files", "-z", "--", *(f"*{name}" for name in load.FILE_NAMES)):
        try:
            if os.path.basename(path) in load.FILE_NAMES and (policy := at(path)):
                policies[path] = policy
        except GateError:  # it is reported when it, or a file under it, changes
            broken = True
    if not policies and not broken:
        models = [f for f in files if formats.by_name(f) == "tflite" and os.path.lexists(f)]
        return [(load.built_in(os.getcwd()), models)]

    def hidden(file: str, policy: Policy) -> bool:
        near = above[file]
        if near is None or near is policy:
            return False
        return is_inside(near.folder, policy.folder) and _claims(near, file)

    return [(each, [f for f in files if not hidden(f, each)]) for each in policies.values()]


def _is_model(policy: Policy, file: str) -> bool:
    name = relative(file, policy.folder)
    if policy.models is None:
        return policy.path is None
    if formats.by_name(name) in (None, "other"):
        return any(pattern.text == name for pattern in policy.models.items)
    return find.selects(policy.models, name)


@functools.cache
def _own_files(path: str | None, named: frozenset[str]) -> set[str]:
    """The policy and the files that it names, and where their symlinks lead."""
    return {each for file in (*named, path) if file for each in (file, os.path.realpath(file))}


def _claims(policy: Policy, file: str) -> bool:
    return file in _own_files(policy.path, policy.files) or _is_model(policy, file)


def _may_matter(policy: Policy, file: str) -> bool:
    """Also a symlink's target, a submodule, and the weights of a SavedModel."""
    return (
        formats.by_name(file.replace(os.sep, "/")) in ("tflite", "keras", "saved-model")
        or os.path.basename(os.path.dirname(file)) in formats.SAVED_MODEL_FOLDERS
        or _is_model(policy, file)
        or os.path.isdir(file)
    )


def _check(policy: Policy, files: list[str]) -> int:
    everything = not _own_files(policy.path, policy.files).isdisjoint(files)
    changed = [file for file in files if _may_matter(policy, file)]
    if not everything and not changed:
        return 0
    from mlia_gate.cli import output
    from mlia_gate.gate import run as gate

    # Without its source, a compiled model may no longer pass.
    deleted = [f for f in changed if formats.by_name(f) != "c" and not os.path.lexists(f)]
    everything |= any(_is_model(policy, file) for file in deleted)
    folders = [file for file in changed if os.path.isdir(file)]
    touched = {place for file in changed for place in _up(file)}

    def affected(name: str) -> bool:
        paths = policy.locate(name), os.path.realpath(policy.locate(name))
        return not touched.isdisjoint(paths) or any(is_inside(paths[1], each) for each in folders)

    base = "HEAD" if policy.root and git.commit_of(policy.root, "HEAD") else None
    with output.progress_bar() as progress:
        options = gate.Options(base=base, figures=False, skip_unbuilt=True, progress=progress)
        named = () if policy.path else files
        report = gate.check(policy, named, options, None if everything else affected)
    lost = report.errors or (report.changes and report.changes.removed)
    if everything or report.results or (lost and any(_is_model(policy, f) for f in changed)):
        return output.emit(report, argparse.Namespace())
    return 0


def _up(file: str) -> tuple[str, str, str]:
    """A file, and the folders of which it may be a part if they are a SavedModel."""
    return file, os.path.dirname(file), os.path.dirname(os.path.dirname(file))
