"""Download what a checkout lacks of the policy's models, so that the check needs no token.

No engine runs here. What cannot be had is left for the check to report.
"""

import contextlib
import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import ThreadPoolExecutor

from mlia_gate.data.options import Options
from mlia_gate.errors import GateError, Unknown
from mlia_gate.github import runner
from mlia_gate.github.clone import Clone
from mlia_gate.plan.inspector import Inspector
from mlia_gate.plan.inventory import inventory
from mlia_gate.plan.make import make
from mlia_gate.plan.plan import Plan
from mlia_gate.plan.scope import hidden_folder
from mlia_gate.policy.keys import Policy
from mlia_gate.system import contents, git, lfs
from mlia_gate.system.contents import File
from mlia_gate.system.files import Scratch, confine, files_of, read_bytes, relative, repository_root
from mlia_gate.system.tree import WorkingTree


class _DownloadingTree(WorkingTree):
    """The working tree, in which a file is fetched from Git LFS when it is first looked up."""

    def files(self, paths: Collection[str]) -> dict[str, File | Unknown]:
        _unpack(paths, self.git_root)
        return super().files(paths)


def bring(policy: Policy, options: Options) -> Plan:
    """Plan the run, and download each file that the Plan reads, of the head and of the base."""
    tree = _DownloadingTree(policy.root, hidden_folder(policy, options))
    if (root := policy.root) and (base := options.base):
        models = inventory(tree, policy, Inspector(options)).models.values()
        roots = {repository_root(os.path.dirname(os.path.realpath(m.holder))) for m in models}
        submodules = filter(None, roots - {root})
        _each(submodules, lambda folder: _fetch_submodule(root, base, folder))
    plan = make(policy, options, tree)
    files = {file.path: file for file in plan.old_files}
    most_bytes = plan.resources.model_size * 8  # a C array may be that large
    contents.download(files.values(), most_bytes)

    def fetch(path: str) -> None:  # git keeps what it has to download for this
        with Scratch() as scratch:
            files[path].snapshot(most_bytes, scratch)

    _each(files, fetch)
    return plan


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


def _unpack(paths: Iterable[str], top: str | None) -> None:
    """Replace Git LFS pointers in the working tree. `git lfs pull` cannot name every path."""
    by_root: dict[str, dict[str, bytes]] = defaultdict(dict)

    def note(path: str) -> None:
        if lfs.is_pointer(pointer := read_bytes(confine(path, top))):
            by_root[repository_root(path) or os.path.dirname(path)][path] = pointer

    files = {os.path.realpath(file) for path in paths for file in files_of(path)}
    regular = filter(os.path.isfile, sorted(files))
    _each([file for file in regular if os.path.getsize(file) < lfs.POINTER_SIZE], note)
    for root, pointers in by_root.items():
        _unpack_in(root, pointers)


def _unpack_in(root: str, pointers: dict[str, bytes]) -> None:
    unpacked: list[str] = []

    def unpack(path: str) -> None:
        data = lfs.fetch(root, path, pointers[path])
        with open(path, "wb") as file:
            file.write(data)
        unpacked.append(relative(path, root))

    lfs.download(root, {path: each for path in pointers if (each := lfs.parse(pointers[path]))})
    _each(pointers, unpack)
    with contextlib.suppress(GateError):
        _settle(root, unpacked)


def _settle(root: str, names: list[str]) -> None:
    """Keep `git status` clean for later steps. It takes a file of another size for modified."""
    differing = git.names(git.run(root, "diff", "--name-only", "-z"))
    same = "".join(f"{name}\0" for name in set(names).difference(differing))
    git.run(root, "update-index", "-z", "--stdin", stdin=os.fsencode(same))


def _fetch_submodule(root: str, base: str, folder: str) -> None:
    commit = Clone(root).ask("rev-parse", "--verify", f"{base}:{relative(folder, root)}")
    if commit:
        Clone(folder).fetch(commit)
