"""The event that started the workflow: the few fields of its payload that the gate uses."""

import os

import msgspec
from msgspec import Struct

from mlia_gate.errors import GateError
from mlia_gate.system.files import read_bytes


class Repository(Struct, frozen=True):
    full_name: str = ""
    default_branch: str = ""


class Branch(Struct, frozen=True):
    sha: str = ""
    ref: str = ""
    repo: Repository | None = None  # None once a fork is deleted


class PullRequest(Struct, frozen=True):
    number: int = 0
    head: Branch = Branch()
    base: Branch = Branch()
    updated_at: str = ""


class MergeGroup(Struct, frozen=True):
    base_sha: str = ""
    base_ref: str = ""


class WorkflowRun(Struct, frozen=True):
    event: str = ""
    head_sha: str = ""
    head_branch: str | None = None
    head_repository: Repository | None = None
    created_at: str = ""
    html_url: str = ""


class Event(Struct, frozen=True):
    name: str = ""
    number: int = 0
    ref: str | None = None
    before: str = ""
    deleted: bool = False
    repository: Repository = Repository()
    pull_request: PullRequest | None = None
    merge_group: MergeGroup = MergeGroup()
    workflow_run: WorkflowRun | None = None


def variable(name: str) -> str:
    if value := os.environ.get(name, "").strip():
        return value
    fix = "GitHub Actions sets it, so run this command in a workflow."
    if name == "GITHUB_TOKEN":
        fix = "Add `GITHUB_TOKEN: ${{ github.token }}` to the step's `env`."
    raise GateError(f"`{name}` is not set. {fix}")


def server_url() -> str:
    return (os.environ.get("GITHUB_SERVER_URL") or "https://github.com").rstrip("/")


def load() -> Event:
    name, path = variable("GITHUB_EVENT_NAME"), variable("GITHUB_EVENT_PATH")
    try:
        event = msgspec.json.decode(read_bytes(path), type=Event)
    except (OSError, ValueError, msgspec.DecodeError) as error:
        raise GateError(
            f"`GITHUB_EVENT_PATH` names `{path}`, which holds no readable event: {error}"
        ) from None
    return msgspec.structs.replace(event, name=name)
