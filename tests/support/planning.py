"""Policies, trees and Plans for the tests of `plan/` and `judge/`."""

import hashlib
import os

from mlia_gate.data.options import Options
from mlia_gate.plan.inspector import Inspector
from mlia_gate.plan.inventory import inventory
from mlia_gate.policy import load
from mlia_gate.system.commit import Commit
from mlia_gate.system.commit_tree import CommitTree
from mlia_gate.system.tree import WorkingTree

FOLDER = os.path.abspath("/repository")  # of the policies that need no files
TOP = 'models = "**/*"\ntargets = "ethos-u55-128"\n'


def policy_of(text, folder=FOLDER, top=TOP):
    """Read a policy from its text, as if it lay in this folder."""
    path = os.path.join(folder, "mlia-gate.toml")
    return load.at(path, {path: (top + text).encode()}.get)


def at(name, folder=FOLDER):
    return os.path.normpath(os.path.join(folder, name))


def override(models, *lines):
    return "\n".join(("", "[[overrides]]", f'models = "{models}"', *lines, ""))


def inspector():
    return Inspector(Options(cache=False))


def head_of(project):
    return CommitTree(Commit(str(project.path), project.git("rev-parse", "HEAD")))


def policy_for(project, *patterns):
    top = f"models = {list(patterns or ['**/*'])}\n"
    return policy_of("rules.no-flex-ops = true", str(project.path), top)


def found_in(project, *patterns, tree=None):
    """Return the inventory of a project's working tree, or of another tree."""
    policy = policy_for(project, *patterns)
    return inventory(tree or WorkingTree(policy.root), policy, inspector())


def names(project, paths):
    return sorted(os.path.relpath(path, project.path).replace(os.sep, "/") for path in paths)


def dvc_pointer(name, is_folder=False, data=b"any bytes"):
    """Return a `.dvc` file, as `dvc add` writes it."""
    digest = hashlib.md5(data).hexdigest() + ".dir" * is_folder
    count = "  nfiles: 2\n" * is_folder
    return f"outs:\n- md5: {digest}\n  size: {len(data)}\n{count}  hash: md5\n  path: {name}\n"
