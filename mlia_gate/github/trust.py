"""Let git use the workspace in a container, where another user owns it.

`actions/checkout` trusts the folder only in a temporary home of its own.
"""

import contextlib
import os
import tempfile
from collections.abc import Iterator

from mlia_gate.errors import GateError
from mlia_gate.github.clone import with_variables
from mlia_gate.system import git
from mlia_gate.system.files import is_inside, repository_root


@contextlib.contextmanager
def checkout(folder: str) -> Iterator[None]:
    """Trust the repository that holds this folder, and its submodules, for this process alone.

    Git before 2.38 takes `safe.directory` only from a global file, so this stands in for that one.
    """
    root, workspace = repository_root(folder), os.environ.get("GITHUB_WORKSPACE")
    if not (root and workspace and is_inside(os.path.realpath(root), os.path.realpath(workspace))):
        yield
        return
    given, settings = map(os.environ.get, ("GIT_CONFIG_GLOBAL", "XDG_CONFIG_HOME"))
    with tempfile.TemporaryDirectory() as temporary:
        file = os.path.join(temporary, "config")

        def add(key: str, value: str) -> None:
            git.run(temporary, "config", "--file", file, "--add", key, value)

        for own in [given] if given else [f"{settings or '~/.config'}/git/config", "~/.gitconfig"]:
            add("include.path", own)
        with with_variables({"GIT_CONFIG_GLOBAL": file}):
            waiting = [root]
            while waiting:
                add("safe.directory", os.path.realpath(waiting[-1]).replace(os.sep, "/"))
                waiting += _submodules(waiting.pop())
            yield


def _submodules(root: str) -> list[str]:
    if not os.path.exists(os.path.join(root, ".gitmodules")):
        return []
    with contextlib.suppress(GateError):
        lines = git.names(git.run(root, "ls-files", "-z", "--stage"))
        links = (line for line in lines if line.startswith(git.SUBMODULE))
        paths = (os.path.join(root, line.partition("\t")[2]) for line in links)
        return [path for path in paths if os.path.exists(os.path.join(path, ".git"))]
    return []
