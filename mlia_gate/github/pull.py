"""Which pull request a run belongs to. Only the event and the API say so, never a report."""

import os
from urllib.parse import urlencode

from msgspec import Struct

from mlia_gate.errors import GateError
from mlia_gate.github.api import Api
from mlia_gate.github.event import Event, PullRequest, WorkflowRun, server_url


class Pull(Struct, frozen=True):
    number: int
    head: str  # the commit that was checked
    since: str  # when that commit was the head, in a form that sorts
    run_url: str


def concerns_pull(event: Event) -> bool:
    run = event.workflow_run
    return event.pull_request is not None or (run is not None and run.event == "pull_request")


def find(api: Api, repository: str, event: Event) -> Pull | None:
    """None if a `workflow_run` event's pull request has since been closed or pushed to."""
    if event.workflow_run:
        return _of_run(api, repository, event.workflow_run)
    pull = event.pull_request or PullRequest()
    if not (number := pull.number or event.number):
        raise GateError("The event at `GITHUB_EVENT_PATH` has no pull request number.")
    run = os.environ.get("GITHUB_RUN_ID")
    url = f"{server_url()}/{repository}/actions/runs/{run}" if run else ""
    return Pull(number, pull.head.sha, pull.updated_at, url)


def _of_run(api: Api, repository: str, run: WorkflowRun) -> Pull | None:
    # The event's own list of pull requests is empty for a fork.
    if not (run.head_repository and run.head_branch):
        return None
    source = run.head_repository.full_name
    head = f"{source.partition('/')[0]}:{run.head_branch}"
    query = urlencode({"state": "open", "head": head, "per_page": 100})
    pulls = [
        pull
        for pull in api.pages(f"/repos/{repository}/pulls?{query}", list[PullRequest])
        if pull.head.sha == run.head_sha and pull.head.repo and pull.head.repo.full_name == source
    ]
    if len(pulls) > 1:
        raise GateError(
            f"{len(pulls)} open pull requests have this branch as their head, and the event does "
            "not say which was checked. Give each a branch of its own."
        )
    return Pull(pulls[0].number, run.head_sha, run.created_at, run.html_url) if pulls else None
