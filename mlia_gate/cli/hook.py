"""mlia-gate hook"""

import argparse
import functools
import os
from collections import defaultdict

from mlia_gate import git
from mlia_gate.files import relative, repository_root
from mlia_gate.model import formats
from mlia_gate.policy import find, load
from mlia_gate.policy.settings import Policy


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="*", metavar="FILE", help="the files that changed")
    parser.add_argument("--policy", metavar="FILE", help="by default the nearest above each file")


def run(args: argparse.Namespace) -> int:
    at = functools.cache(load.at)

    @functools.cache
    def nearest(folder: str) -> Policy | None:
        return next(filter(None, map(at, load.candidates(folder))), None)

    given = load.named(args.policy) if args.policy else None
    policies: dict[str | None, Policy] = {}
    changed: dict[str | None, list[str]] = defaultdict(list)
    for file in [os.path.abspath(file) for file in args.files] or _staged_deletions():
        policy = given or nearest(os.path.dirname(file))
        if policy:
            policies[policy.path] = policy
        changed[policy.path if policy else None].append(file)
    if strays := changed.pop(None, None):
        # A policy in a subfolder may name files outside it.
        others = list(filter(None, map(at, _tracked_policies())))
        for policy in others:
            policies[policy.path] = policy
            changed[policy.path] += strays
        models = [f for f in strays if formats.by_name(f) == "tflite" and os.path.lexists(f)]
        if models and not policies:
            policies[None], changed[None] = load.built_in(os.getcwd()), models
    return max([_check(policies[path], files) for path, files in changed.items()], default=0)


def _in_repository(*command: str) -> list[str]:
    """The files that a git command lists, or none outside a repository."""
    if (root := repository_root(os.getcwd())) is None:
        return []
    return [os.path.join(root, os.path.normpath(n)) for n in git.names(git.run(root, *command))]


def _tracked_policies() -> list[str]:
    return _in_repository("ls-files", "-z", "--", *(f"*/{name}" for name in load.FILE_NAMES))


def _staged_deletions() -> list[str]:
    """pre-commit never passes a deleted file, and deleting a model can empty a pattern."""
    return _in_repository(
        "diff", "--cached", "--name-only", "--no-renames", "--diff-filter=D", "-z"
    )


def _affected(policy: Policy, files: list[str]) -> set[str]:
    """The names of the policy's models that these files are, or are part of."""
    names = set()
    for file in files:
        name = relative(file, policy.folder)
        # Apart from `saved_model.pb`, a SavedModel's files lie in two folders of fixed names.
        head, found, _ = f"./{name}".replace("/assets/", "/variables/").rpartition("/variables/")
        if found and os.path.exists(os.path.join(policy.locate(head), formats.SAVED_MODEL)):
            name = f"{head}/{formats.SAVED_MODEL}".removeprefix("./")
        literal = policy.models and any(pattern.text == name for pattern in policy.models.items)
        if literal or formats.by_name(name) not in (None, "other"):
            names.add(name)
    return names


def _check(policy: Policy, files: list[str]) -> int:
    everything = not {policy.path, *policy.files}.isdisjoint(files)
    names = _affected(policy, files)
    if policy.models is not None:
        # A model file outside the patterns may have been renamed out of them.
        names = {n for n in names if formats.by_name(n) != "c" or find.selects(policy.models, n)}
    if not everything and not names:
        return 0
    from mlia_gate.cli import output
    from mlia_gate.gate import run as gate

    base = "HEAD" if policy.root and git.commit_of(policy.root, "HEAD") else None
    only = None if everything else set(map(find.model_name, names))
    with output.progress_bar() as progress:
        options = gate.Options(base=base, figures=False, progress=progress)
        report = gate.check(policy, () if policy.path else files, options, only)
    if not report.results and not report.errors and not everything:
        return 0
    return output.emit(report, argparse.Namespace())
