"""Download what a checkout lacks of the policy's models, so that the check needs no token.

No model is parsed here. What cannot be had is left for the check to report.
"""

import contextlib
import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

from mlia_gate.errors import GateError
from mlia_gate.gate.base import Base
from mlia_gate.gate.comparison import compare
from mlia_gate.gate.loading import files_of
from mlia_gate.gate.selection import select
from mlia_gate.github import runner
from mlia_gate.github.clone import Clone
from mlia_gate.policy.settings import Policy
from mlia_gate.system import git
from mlia_gate.system.files import (
    LFS_POINTER,
    LFS_POINTER_SIZE,
    Scratch,
    confine,
    relative,
    repository_root,
)


def bring(policy: Policy, base: str | None, by_base_policy: bool) -> None:
    paths = list(map(policy.locate, select(policy).models))
    _unpack(policy, paths)
    if base is None or policy.root is None:
        return
    submodules = {repository_root(os.path.dirname(path)) for path in paths} - {None, policy.root}
    root = policy.root
    _each(filter(None, submodules), lambda folder: _fetch_submodule(root, base, folder))
    comparison = compare(policy, (), base, by_base_policy)
    judging, old = comparison.policy, comparison.base
    paths = list(map(judging.locate, comparison.selection.models))
    if judging is not policy:
        _unpack(judging, paths)
    if isinstance(old, Base):

        def fetch(path: str) -> None:  # git keeps what it has to download for this
            with Scratch() as scratch:
                old.fetch(path, scratch)

        _each(paths, fetch)


def _each(paths: Iterable[str], download: Callable[[str], None]) -> None:
    def attempt(path: str) -> str:
        try:
            download(path)
        except (GateError, OSError) as error:
            return f"Could not download `{relative(path, os.getcwd())}`: {error}"
        return ""

    with ThreadPoolExecutor(8) as pool:
        for problem in filter(None, pool.map(attempt, paths)):
            runner.log(problem)


def _unpack(policy: Policy, models: list[str]) -> None:
    """Replace Git LFS pointers in the working tree. `git lfs pull` cannot name every path."""
    files = {os.path.realpath(f) for path in (*models, *policy.files) for f in files_of(path)}

    unpacked: list[str] = []

    def unpack(path: str) -> None:
        if not os.path.isfile(path) or os.path.getsize(path) >= LFS_POINTER_SIZE:
            return
        with open(confine(path, policy.root), "rb") as file:
            pointer = file.read()
        if pointer.startswith(LFS_POINTER):
            folder, name = os.path.split(path)
            command = ("-c", "lfs.fetchinclude=", "-c", "lfs.fetchexclude=", "lfs", "smudge")
            environment = {"GIT_LFS_SKIP_SMUDGE": "0"}
            data = git.run(folder, *command, "--", name, stdin=pointer, env=environment)
            with open(path, "wb") as file:
                file.write(data)
            unpacked.append(path)

    _each(sorted(files), unpack)
    roots = {path: repository_root(path) for path in unpacked}
    for root in filter(None, set(roots.values())):
        with contextlib.suppress(GateError):
            _settle(root, [relative(path, root) for path in unpacked if roots[path] == root])


def _settle(root: str, names: list[str]) -> None:
    """Keep `git status` clean for later steps. It takes a file of another size for modified."""
    differing = git.names(git.run(root, "diff", "--name-only", "-z"))
    same = "".join(f"{name}\0" for name in set(names).difference(differing))
    git.run(root, "update-index", "-z", "--stdin", stdin=os.fsencode(same))


def _fetch_submodule(root: str, base: str, folder: str) -> None:
    commit = Clone(root).ask("rev-parse", "--verify", f"{base}:{relative(folder, root)}")
    if commit:
        Clone(folder).fetch(commit)
