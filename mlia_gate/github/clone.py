"""Git in a workflow's checkout, which is shallow and may hold no credentials."""

import base64
import contextlib
import os
import tempfile
from collections.abc import Iterator

from mlia_gate.errors import GateError
from mlia_gate.github.event import server_url
from mlia_gate.system import git

_FETCH = ("fetch", "--quiet", "--no-tags", "--no-recurse-submodules", "--no-auto-gc")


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

    def fetch(self, commit: str) -> None:
        """Bring one commit. No ref moves, and no history that is here gets cut off."""
        if not self.commit(commit):
            depth = ["--depth=1"] if self.is_shallow() else []
            self.run(*_FETCH, "--no-write-fetch-head", *depth, "--", "origin", commit)

    def merge_base(self, one: str, other: str) -> str:
        """Where two commits part. A shallow clone cannot tell, so their history is read apart."""
        if not self.is_shallow():
            self.fetch(other)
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
        """Have git send the token to GitHub's server alone. It is in no file or command line."""
        token, server = os.environ.get("GITHUB_TOKEN", "").strip(), f"{server_url()}/"
        # GitHub refuses a request with two such headers, and actions/checkout may have left one.
        header = self.ask("config", "--get-urlmatch", "http.extraheader", server)
        before = dict(os.environ)
        if token and not header.lower().startswith("authorization:"):
            login = base64.b64encode(f"x-access-token:{token}".encode()).decode()
            index = int(os.environ.get("GIT_CONFIG_COUNT") or 0)
            os.environ["GIT_CONFIG_COUNT"] = str(index + 1)
            os.environ[f"GIT_CONFIG_KEY_{index}"] = f"http.{server}.extraheader"
            os.environ[f"GIT_CONFIG_VALUE_{index}"] = f"AUTHORIZATION: basic {login}"
        try:
            yield
        finally:
            os.environ.clear()
            os.environ.update(before)
