"""Find the commit that a run is compared with, and fetch it into the checkout."""

import re

from msgspec import Struct

from mlia_gate.errors import GateError
from mlia_gate.github.clone import Clone
from mlia_gate.github.event import Event, PullRequest

_COMMIT = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")


class BaseCommit(Struct, frozen=True):
    commit: str
    name: str = ""  # for reports, which otherwise show the short hash


def fetch(clone: Clone, event: Event, wanted: str) -> BaseCommit | None:
    """`wanted` is the `base` input. None means that this run has no base, never that it failed."""
    if wanted == "none":
        return None
    try:
        base = _named(clone, wanted) if wanted else _of_event(clone, event)
        if base:
            clone.fetch(_checked(base.commit))
    except GateError as error:
        raise GateError(
            f"The base could not be fetched: {str(error).rstrip('.')}. Give the job "
            "`contents: read`, or name another commit in the `base` input."
        ) from None
    return base


def _named(clone: Clone, name: str) -> BaseCommit:
    if _COMMIT.fullmatch(name):
        return BaseCommit(name)
    return BaseCommit(clone.commit(name) or clone.remote_commit(name.removeprefix("origin/")), name)


def _of_event(clone: Clone, event: Event) -> BaseCommit | None:
    if event.name == "pull_request" or event.pull_request:
        return _of_pull_request(clone, event.pull_request or PullRequest())
    if event.name == "merge_group":
        group = event.merge_group
        return BaseCommit(group.base_sha, group.base_ref.removeprefix("refs/heads/"))
    # After a branch is deleted, the checkout is of the default branch.
    if event.name not in ("push", "workflow_dispatch") or event.deleted:
        return None
    if event.before.strip("0") and not (event.ref or "").startswith("refs/tags/"):
        return BaseCommit(event.before)
    # A new branch or a manual run: what has this branch changed?
    default, ref = event.repository.default_branch, event.ref or ""
    if not default or not ref.startswith("refs/heads/") or ref == f"refs/heads/{default}":
        return None
    tip = clone.commit(f"refs/remotes/origin/{default}") or clone.remote_commit(default)
    return BaseCommit(clone.merge_base(clone.commit("HEAD"), tip), default)


def _of_pull_request(clone: Clone, pull: PullRequest) -> BaseCommit:
    parents = clone.parents()
    if parents[1:] == [pull.head.sha]:
        # GitHub's test merge. The event's `base.sha` can lag behind its first parent.
        return BaseCommit(parents[0], pull.base.ref)
    # The workflow checked out the branch itself, which lacks the base branch's later changes.
    fork_point = clone.merge_base(clone.commit("HEAD"), _checked(pull.base.sha))
    return BaseCommit(fork_point, pull.base.ref)


def _checked(commit: str) -> str:
    if not _COMMIT.fullmatch(commit):
        raise GateError("the event names no base commit")
    return commit
