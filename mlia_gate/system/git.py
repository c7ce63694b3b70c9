"""Running git."""

import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping

from mlia_gate.errors import GateError
from mlia_gate.system.files import ancestors, is_inside, read_bytes, relative

# Git sets these for its hooks, some as relative paths. They mislead a git run in another folder.
_HOOK_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_PREFIX")
SUBMODULE, SYMLINK = "160000", "120000"  # their modes
_LIST_UNIGNORED = ("ls-files", "-z", "--cached", "--others", "--exclude-standard", "--")


def run(
    folder: str,
    *args: str,
    stdin: bytes = b"",
    env: Mapping[str, str] | None = None,
    accept: tuple[int, ...] = (0,),
    quiet: bool = False,  # drop its output
) -> bytes:
    import subprocess  # noqa: PLC0415 - many runs do without git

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


def top_names(root: str, paths: Iterable[str]) -> list[str]:
    """Return the first name of each path that lies in a repository. For the root it is `.`."""
    start = len(os.path.join(root, ""))
    tops = {path[:start] + path[start:].partition(os.sep)[0] for path in paths}
    return sorted({top[start:] or "." for top in tops if is_inside(top, root)})


def within_reason(names: list[str]) -> list[str]:
    """Return these names as a command's paths, or the whole repository if they are too many."""
    return names if 0 < len(names) < 200 and "." not in names else ["."]


def staged_paths(root: str, *command: str) -> list[str]:
    """Run a command that lists files, on the index of the commit that is being made."""
    return paths(root, names(run(root, *command, env=staging_environment())))


def staging_environment() -> dict[str, str]:
    """Return what leads git to that index. `commit --all` stages into one of its own."""
    index = os.environ.get("GIT_INDEX_FILE")
    return {"GIT_INDEX_FILE": os.path.abspath(index)} if index else {}


def ignored(root: str, candidates: Collection[str]) -> set[str]:
    """Return those of these absolute paths that git ignores, and in which it tracks nothing."""
    by_name = {relative(path, root): path for path in candidates}
    matched = _matching_ignore_rules(root, by_name)
    if not matched:
        return set()
    listing = ("--literal-pathspecs", "ls-files", "-z", "--", *within_reason(matched))
    tracked = paths(root, names(run(root, *listing)))
    return {by_name[name] for name in matched}.difference(tracked, *map(ancestors, tracked))


def ignored_folders(root: str, folders: Iterable[str]) -> set[str]:
    """Return those of these folders, given from the root, where git would ignore any new file."""
    probes = {f"{folder}/any-new-file": folder for folder in folders}
    return {probes[name] for name in _matching_ignore_rules(root, probes)}


def _matching_ignore_rules(root: str, candidates: Iterable[str]) -> list[str]:
    stdin = os.fsencode("".join(f"./{name}\0" for name in candidates))
    output = run(root, "check-ignore", "--no-index", "--stdin", "-z", stdin=stdin, accept=(0, 1))
    return [name.removeprefix("./") for name in names(output)]


def unignored(folder: str, paths: Iterable[str]) -> list[str]:
    """The files under these paths that are committed, or could be."""
    return names(run(folder, "--literal-pathspecs", *_LIST_UNIGNORED, *paths))


def with_submodules(root: str) -> list[str]:
    """Return the tracked paths, also those in submodules, or none if there is no submodule."""
    if not os.path.exists(os.path.join(root, ".gitmodules")):
        return []
    return paths(root, names(run(root, "ls-files", "-z", "--recurse-submodules")))


def left_out(root: str, tops: Iterable[str] = ".") -> Iterator[tuple[str, bool]]:
    """Yield each path under these that git tracks and the checkout lacks.

    It comes with True for a submodule, and False for a file outside a sparse checkout.
    """
    signs = f"{root}/.gitmodules", f"{own_folder(root)}/info/sparse-checkout"
    if not any(map(os.path.exists, signs)):
        return
    command = ("--literal-pathspecs", "ls-files", "-z", "-t", "--stage", "--", *tops)
    for line in names(run(root, *command)):
        if line.startswith("S") or line[2:8] == SUBMODULE:
            path = os.path.join(root, os.path.normpath(line.partition("\t")[2]))
            if line[2:8] != SUBMODULE:
                if not os.path.lexists(path):
                    yield path, False
            elif os.path.exists(os.path.join(path, ".git")):
                yield from left_out(path)
            elif not (os.path.isdir(path) and os.listdir(path)):
                yield path, True


def own_folder(root: str) -> str:
    """Return the folder of git's own files for this working tree."""
    folder = os.path.join(root, ".git")
    if os.path.isfile(folder):  # a linked worktree, or a submodule
        return os.path.join(root, os.fsdecode(read_bytes(folder)).partition(":")[2].strip())
    return folder


def commit_of(root: str, ref: str) -> str | None:
    command = ("rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}")
    return run(root, *command, accept=(0, 1)).decode().strip() or None
