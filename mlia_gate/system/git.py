"""Running git."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping

from mlia_gate.errors import GateError
from mlia_gate.system.files import read_bytes

# Git sets these for its hooks, some as relative paths. They mislead a git run in another folder.
_HOOK_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_PREFIX")
_SUBMODULE = "160000"  # its mode
_LIST_UNIGNORED = ("ls-files", "-z", "--cached", "--others", "--exclude-standard", "--")


def run(
    folder: str,
    *args: str,
    stdin: bytes = b"",
    env: Mapping[str, str] | None = None,
    accept: tuple[int, ...] = (0,),
    quiet: bool = False,  # drop its output
) -> bytes:
    import subprocess

    environment = {name: value for name, value in os.environ.items() if name not in _HOOK_VARIABLES}
    environment |= {"GIT_TERMINAL_PROMPT": "0", "GIT_OPTIONAL_LOCKS": "0", **(env or {})}
    try:
        done = subprocess.run(
            ["git", *args],
            cwd=folder,
            input=stdin,
            stdout=subprocess.DEVNULL if quiet else subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=environment,
            timeout=900,
        )
    except FileNotFoundError:
        raise GateError("git is not installed, or not on the PATH.") from None
    except subprocess.TimeoutExpired:
        raise GateError("git gave no answer for 15 minutes.") from None
    if done.returncode not in accept:
        message = " ".join(done.stderr.decode(errors="replace").split())
        raise GateError("git: " + re.sub(r"://[^/ ]*@", "://", message)[:500])  # no credentials
    return done.stdout or b""


def names(output: bytes) -> list[str]:
    """Split the output of a command that was given `-z`."""
    return os.fsdecode(output).split("\0")[:-1]


def paths(root: str, names: Iterable[str]) -> list[str]:
    """Make git's names absolute."""
    start = os.path.join(root, "")
    return [start + name.replace("/", os.sep) for name in names]


def ignored_folders(root: str, folders: Iterable[str]) -> set[str]:
    """In which of these folders, given from the root, git would ignore any new file."""
    probes = {f"./{folder}/any-new-file": folder for folder in folders}
    stdin = os.fsencode("".join(f"{probe}\0" for probe in probes))
    output = run(root, "check-ignore", "--no-index", "--stdin", "-z", stdin=stdin, accept=(0, 1))
    return {probes[name] for name in names(output)}


def unignored(folder: str, paths: Iterable[str]) -> list[str]:
    """The files under these paths that are committed, or could be."""
    return names(run(folder, "--literal-pathspecs", *_LIST_UNIGNORED, *paths))


def ending_in(root: str | None, includes: Iterable[str]) -> list[str]:
    """The absolute path of each file that some include folder would find by one of these names."""
    tails = (re.sub(r"^(.*/)?\.\./|^\.?/", "", name.replace("\\", "/")) for name in includes)
    specs = [":(glob)**/" + re.sub(r"[][*?]", r"\\\g<0>", t) for t in tails if t.isprintable()]
    if not (root and specs):
        return []
    return paths(root, names(run(root, *_LIST_UNIGNORED, *specs)))


def left_out(root: str, tops: Iterable[str] = ".") -> Iterator[tuple[str, bool]]:
    """Yield each path under these that git tracks and the checkout lacks.

    It comes with True for a submodule, and False for a file outside a sparse checkout.
    """
    signs = f"{root}/.gitmodules", f"{own_folder(root)}/info/sparse-checkout"
    if not any(map(os.path.exists, signs)):
        return
    command = ("--literal-pathspecs", "ls-files", "-z", "-t", "--stage", "--", *tops)
    for line in names(run(root, *command)):
        if line.startswith("S") or line[2:8] == _SUBMODULE:
            path = os.path.join(root, os.path.normpath(line.partition("\t")[2]))
            if line[2:8] != _SUBMODULE:
                if not os.path.lexists(path):
                    yield path, False
            elif os.path.exists(os.path.join(path, ".git")):
                yield from left_out(path)
            elif not (os.path.isdir(path) and os.listdir(path)):
                yield path, True


def own_folder(root: str) -> str:
    """The folder of git's files for this working tree. Looking there is quicker than asking git."""
    folder = os.path.join(root, ".git")
    if os.path.isfile(folder):  # a linked worktree, or a submodule
        return os.path.join(root, os.fsdecode(read_bytes(folder)).partition(":")[2].strip())
    return folder


def commit_of(root: str, ref: str) -> str | None:
    command = ("rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}")
    return run(root, *command, accept=(0, 1)).decode().strip() or None
