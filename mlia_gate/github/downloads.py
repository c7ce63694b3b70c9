"""Download what a checkout lacks of the policy's models, so that the check needs no token.

No engine runs here. What cannot be had is left for the check to report.
"""

import contextlib
import os
from collections import defaultdict
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

from mlia_gate.data.options import Options
from mlia_gate.errors import GateError
from mlia_gate.github import runner
from mlia_gate.github.clone import Clone
from mlia_gate.plan.make import make
from mlia_gate.plan.plan import Plan
from mlia_gate.policy.keys import Policy
from mlia_gate.system import contents, git, lfs
from mlia_gate.system.files import Scratch, confine, files_of, read_bytes, relative, repository_root


def bring(policy: Policy, base: str | None, by_base_policy: bool) -> Plan:
    root, paths = policy.root, make(policy, Options(cache=False)).inputs
    submodules = {repository_root(os.path.dirname(path)) for path in paths} - {None, root}
    if base and root:
        _each(filter(None, submodules), lambda folder: _fetch_submodule(root, base, folder))
    options = Options(base=base, base_policy=by_base_policy and bool(base), cache=False)
    _unpack(paths, root)
    plan = make(policy, options)
    if _unpack(plan.inputs - paths, root):  # an array or the base's policy named more
        plan = make(policy, options)
    files = {file.path: file for file in plan.old_files}
    contents.download(files.values(), most := plan.limits.model_size * 8)

    def fetch(path: str) -> None:  # git keeps what it has to download for this
        with Scratch() as scratch:
            files[path].snapshot(most, scratch)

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


def _unpack(paths: Iterable[str], top: str | None) -> bool:
    """Replace Git LFS pointers in the working tree. `git lfs pull` cannot name every path."""
    files = {os.path.realpath(file) for path in paths for file in files_of(path)}
    by_root: dict[str, dict[str, bytes]] = defaultdict(dict)

    def note(path: str) -> None:
        is_small = os.path.isfile(path) and os.path.getsize(path) < lfs.POINTER_SIZE
        if is_small and lfs.is_pointer(pointer := read_bytes(confine(path, top))):
            by_root[repository_root(path) or os.path.dirname(path)][path] = pointer

    _each(sorted(files), note)
    unpacked = [_unpack_in(root, pointers) for root, pointers in by_root.items()]
    return any(unpacked)


def _unpack_in(root: str, pointers: dict[str, bytes]) -> bool:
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
    return bool(unpacked)


def _settle(root: str, names: list[str]) -> None:
    """Keep `git status` clean for later steps. It takes a file of another size for modified."""
    differing = git.names(git.run(root, "diff", "--name-only", "-z"))
    same = "".join(f"{name}\0" for name in set(names).difference(differing))
    git.run(root, "update-index", "-z", "--stdin", stdin=os.fsencode(same))


def _fetch_submodule(root: str, base: str, folder: str) -> None:
    commit = Clone(root).ask("rev-parse", "--verify", f"{base}:{relative(folder, root)}")
    if commit:
        Clone(folder).fetch(commit)
