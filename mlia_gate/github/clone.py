"""Git in a workflow's checkout, which is shallow and may hold no credentials."""

import contextlib
import os
import tempfile
import urllib.parse
from collections.abc import Iterator, Mapping

from mlia_gate.errors import GateError
from mlia_gate.github.event import server_url
from mlia_gate.system import git
from mlia_gate.system.files import read_bytes, write_atomically

_FETCH = ("fetch", "--quiet", "--no-tags", "--no-recurse-submodules", "--no-auto-gc")
_ALTERNATES = "GIT_ALTERNATE_OBJECT_DIRECTORIES"
_SSH_VARIABLES = ("GIT_SSH_COMMAND", "SSH_AUTH_SOCK")
_HELPER = '!answer() { echo username=x-access-token; echo "password=$GITHUB_TOKEN"; }; answer'


class Clone:
    def __init__(self, folder: str) -> None:
        self.folder = folder

    def run(self, *args: str) -> bytes:
        return git.run(self.folder, *args)

    def ask(self, *args: str) -> str:
        """Git's answer, or nothing if it has none."""
        try:
            return os.fsdecode(self.run(*args)).strip()
        except GateError:
            return ""

    def commit(self, name: str) -> str:
        """The commit of this name, or nothing if the checkout lacks it."""
        return git.commit_of(self.folder, name) or ""

    def parents(self) -> list[str]:
        """From the commit itself: in a shallow clone `HEAD^1` does not resolve."""
        lines = self.run("cat-file", "commit", "HEAD").partition(b"\n\n")[0].split(b"\n")
        return [line[7:].decode() for line in lines if line.startswith(b"parent ")]

    def is_shallow(self) -> bool:
        return self.ask("rev-parse", "--is-shallow-repository") == "true"

    def remote_commit(self, name: str) -> str:
        names = (f"refs/heads/{name}", f"refs/tags/{name}^{{}}", f"refs/tags/{name}", name)
        listing = os.fsdecode(self.run("ls-remote", "--", "origin", *names))
        found = {ref: commit for commit, ref in map(str.split, listing.splitlines())}
        for ref in names:
            if ref in found:
                return found[ref]
        raise GateError(f"`origin` has no branch or tag `{name}`.")

    def has(self, commit: str) -> bool:
        """Asked in any other way, a partial clone would fetch it with its whole history."""
        return bool(self.ask("rev-list", "--missing=allow-any", "--no-walk", commit, "--"))

    def fetch(self, commit: str) -> None:
        """Bring one commit into the store. The clone keeps its objects, refs and depth."""
        if self.has(commit):
            return
        paths = self.run(
            "rev-parse", "--path-format=absolute", "--git-path", "objects", "--git-path", "shallow"
        )
        objects, shallow = os.fsdecode(paths).splitlines()
        before = read_bytes(shallow) if os.path.exists(shallow) else None
        places = {"GIT_OBJECT_DIRECTORY": store(), _ALTERNATES: objects}
        try:
            command = (*_FETCH, "--no-write-fetch-head", "--depth=1", "--", "origin", commit)
            git.run(self.folder, *command, env=places)
        finally:
            if before is not None:
                write_atomically(shallow, before)
            elif os.path.exists(shallow):
                os.remove(shallow)

    def merge_base(self, one: str, other: str) -> str:
        """Where two commits part. If the clone cannot tell, their history is read apart."""
        if not self.is_shallow() and self.has(other):
            found = self.ask("merge-base", "--", one, other)
        else:
            url = os.fsdecode(self.run("remote", "get-url", "origin")).strip()
            with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
                history = Clone(folder)
                history.run("init", "--quiet")
                history.run("remote", "add", "--", "origin", url)
                with history.logged_in():
                    history.run(*_FETCH, "--filter=tree:0", "--", "origin", one, other)
                found = history.ask("merge-base", "--", one, other)
        if not found:
            raise GateError(f"`{one[:7]}` and `{other[:7]}` have no history in common.")
        return found

    @contextlib.contextmanager
    def logged_in(self) -> Iterator[None]:
        """Have git give the token to GitHub's server alone. It is in no file or command line.

        It goes through a credential helper, since Git LFS would add a header of ours to its own.
        """
        token, server = os.environ.get("GITHUB_TOKEN", "").strip(), server_url()
        # GitHub refuses a request with two logins, and actions/checkout may have left one.
        header = self.ask("config", "--get-urlmatch", "http.extraheader", f"{server}/")
        settings = self._https_in_place_of_ssh(server)
        if token and not header.lower().startswith("authorization:"):
            settings += [
                (f"credential.{server}.helper", ""),  # so that no other helper stores it
                (f"credential.{server}.helper", _HELPER),
                (f"lfs.{server}/.access", "basic"),  # or Git LFS writes this into the clone
            ]
        variables: dict[str, str] = {}
        first = int(os.environ.get("GIT_CONFIG_COUNT") or 0)
        for index, (key, value) in enumerate(settings, first):
            variables |= {f"GIT_CONFIG_KEY_{index}": key, f"GIT_CONFIG_VALUE_{index}": value}
            variables["GIT_CONFIG_COUNT"] = str(index + 1)
        with with_variables(variables):
            yield

    def _https_in_place_of_ssh(self, server: str) -> list[tuple[str, str]]:
        """Rewrite a submodule's `git@HOST:` as actions/checkout does, unless the job has a key."""
        if any(map(os.environ.get, _SSH_VARIABLES)) or self.ask("config", "core.sshCommand"):
            return []
        host = urllib.parse.urlsplit(server).hostname
        return [(f"url.{server}/.insteadOf", f"git@{host}:")]


def store() -> str:
    """A folder of git objects outside the workspace, for the commits that the Action fetches."""
    temporary = os.environ.get("RUNNER_TEMP") or tempfile.gettempdir()
    os.makedirs(folder := os.path.join(temporary, "mlia-gate-objects"), exist_ok=True)
    return folder


def reading_the_store() -> contextlib.AbstractContextManager[None]:
    folders = filter(None, (os.environ.get(_ALTERNATES), store()))
    return with_variables({_ALTERNATES: os.pathsep.join(folders)})


@contextlib.contextmanager
def with_variables(variables: Mapping[str, str]) -> Iterator[None]:
    before = dict(os.environ)
    os.environ.update(variables)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)
