"""One comment on a pull request, found again by its author and its first line."""

import re

from msgspec import Struct

from mlia_gate.errors import GateError
from mlia_gate.github import event, pull, runner
from mlia_gate.github.api import Api, Refused, Transient, retrying
from mlia_gate.github.draft import Draft
from mlia_gate.github.pull import Pull

ACTIONS_BOT = "github-actions[bot]"
_FIXES = {
    401: "Pass a valid token as `GITHUB_TOKEN`.",
    404: "Check `GITHUB_REPOSITORY`, and that the token has `pull-requests: write`.",
}


class User(Struct, frozen=True):
    login: str = ""


class Comment(Struct, frozen=True):
    id: int
    user: User | None = None
    body: str | None = None


def post(draft: Draft, author: str = "") -> None:
    """Post or update the comment, and log what came of it. A read-only token only warns."""
    trigger = event.load()
    if not pull.concerns_pull(trigger):
        runner.log(f"No comment: this `{trigger.name}` event has no pull request.")
        return
    api, repository = Api(), event.variable("GITHUB_REPOSITORY")
    if not re.fullmatch(r"[\w.-]+/[\w.-]+", repository, re.ASCII):
        raise GateError("`GITHUB_REPOSITORY` must have the form `owner/name`.")

    def attempt() -> str:
        target = pull.find(api, repository, trigger)
        if target is None:
            return "No comment: no open pull request has this run's commit as its head."
        return _upsert(api, f"/repos/{repository}/issues", target, draft, author)

    try:
        runner.log(retrying(attempt))
    except Refused as error:
        if error.status != 403:
            raise GateError(f"{error} {_FIXES.get(error.status, '')}".strip()) from None
        runner.annotate(
            "warning",
            f"The comment was not posted. {error} Give the job `pull-requests: write`. A fork's "
            "token is always read-only: comment from a `workflow_run` workflow.",
        )


def _upsert(api: Api, issues: str, target: Pull, draft: Draft, author: str) -> str:
    path = f"{issues}/{target.number}/comments"
    comments = api.pages(f"{path}?per_page=100", list[Comment])
    marked = [comment for comment in comments if _line(comment, 0) == draft.marker]
    login = author or _login(api, marked)
    own = [comment for comment in marked if _is_by(comment, login)]
    if any(_is_newer(comment, target) for comment in own):
        return "The comment is about a newer commit, and was left as it is."
    body = _body(draft, target)
    if own:
        # Two first runs at once can each post. Neither comment may go stale.
        if not (stale := [comment for comment in own if comment.body != body]):
            return f"The comment on pull request {target.number} is up to date."
        for comment in stale:
            _update(api, f"{issues}/comments/{comment.id}", body)
        return f"Updated the comment on pull request {target.number}."
    if not draft.create:
        return "No comment: the policy holds and no model changed."
    posted = api.request("POST", path, Comment, {"body": body})
    if posted.user and not _is_by(posted, login) and (author or "[bot]" in posted.user.login):
        runner.annotate(
            "warning",
            f"The comment was posted as `{posted.user.login}`. Set the `comment-author` input, or "
            "`--author`, to that name, or each run will post another.",
        )
    return f"Posted a comment on pull request {target.number}."


def _update(api: Api, path: str, body: str) -> None:
    try:
        api.request("PATCH", path, Comment, {"body": body})
    except Refused as error:
        if error.status == 404:  # it was deleted since it was listed
            raise Transient(str(error)) from None
        raise


def _login(api: Api, marked: list[Comment]) -> str:
    """Whose the token is. GitHub tells only a person's token, so ask only where it matters."""
    if all(_is_by(comment, ACTIONS_BOT) for comment in marked):
        return ACTIONS_BOT
    try:
        return api.request("GET", "/user", User).login or ACTIONS_BOT
    except Refused:
        return ACTIONS_BOT


def _is_by(comment: Comment, login: str) -> bool:
    return comment.user is not None and comment.user.login.lower() == login.lower()


def _line(comment: Comment, index: int) -> str:
    lines = (comment.body or "").splitlines()
    return lines[index].rstrip() if index < len(lines) else ""


def _is_newer(comment: Comment, target: Pull) -> bool:
    stamp = re.fullmatch(r"<!-- head (\S+) (\S+) -->", _line(comment, 1))
    return bool(stamp and target.since and stamp[1] != target.head and stamp[2] > target.since)


def _body(draft: Draft, target: Pull) -> str:
    # The stamp line is always there, so that a report's text can never pose as one.
    stamp = f"<!-- head {target.head} {target.since} -->"
    footer = [f"Commit {target.head[:7]}"] if target.head else []
    footer += [f"[Run and full report]({target.run_url})"] if target.run_url else []
    body = f"{draft.marker}\n{stamp}\n\n{draft.text.strip()}"
    return f"{body}\n\n<sub>{' · '.join(footer)}</sub>" if footer else body
