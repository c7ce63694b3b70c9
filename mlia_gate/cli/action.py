"""The steps of action.yml. Each ends well whatever the verdict, so that the next one runs."""

import argparse
import contextlib
import glob
import os
import tempfile

import msgspec
from msgspec.structs import replace

from mlia_gate.cli import check, describe, output
from mlia_gate.data.options import Options
from mlia_gate.data.results import Report, Status, error_report
from mlia_gate.errors import GateError
from mlia_gate.github import annotations, clone, draft, facts_cache, inputs, runner, trust
from mlia_gate.github.inputs import Inputs
from mlia_gate.policy import load
from mlia_gate.report import markdown, stored
from mlia_gate.system.files import read_bytes, repository_root, write_atomically

_FILES = {
    "junit": "mlia-gate.xml",
    "markdown": "mlia-gate.md",
    "json": "mlia-gate.json",
    "html": "mlia-gate.html",
}
_COUNTS: dict[str, Status] = {
    "passed": "pass",
    "failed": "fail",
    "errors": "error",
    "warnings": "warn",
    "waived": "waived",
    "skipped": "skipped",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("step", choices=("fetch", "install", "check", "comment"))


def run(args: argparse.Namespace) -> int:
    step = {"fetch": _fetch, "install": _install, "check": _check, "comment": _comment}[args.step]
    if step in (_install, _comment) or inputs.given("reports"):
        step()
        return 0
    policy = os.path.join(inputs.given("working_directory"), inputs.given("policy"))
    with trust.checkout(os.path.dirname(policy)), clone.reading_the_store():
        step()
    return 0


def _fetch() -> None:
    """With the token. A failure is handed on, and becomes the check's error report."""
    from mlia_gate.github import base, downloads, event

    try:
        given, trigger = inputs.load(), event.load()
        runner.set_outputs({"scope": facts_cache.scope(given)})
        if trigger.name in ("pull_request_target", "workflow_run"):
            raise GateError(
                f"On `{trigger.name}` the checkout is not the change, so any change would pass. "
                "Check on `pull_request`, and comment on forks from `workflow_run` with `reports`."
            )
        os.chdir(given.working_directory)
        root = repository_root(os.path.dirname(given.policy))
        if root is None:
            if given.base == "none":
                return
            raise GateError(
                "There is no git repository here. Run `actions/checkout` first, with git "
                "installed, and set `working-directory` to its `path`."
            )
        checkout = clone.Clone(root)
        with checkout.logged_in():
            if found := base.fetch(checkout, trigger, given.base):
                runner.log(f"The base is {found.commit}.")
                runner.set_outputs({"base": found.commit, "name": found.name})
            with contextlib.suppress(GateError):  # the check reports a bad policy
                policy = load.find(given.policy, False)
                plan = downloads.bring(
                    policy, found.commit if found else None, given.by_base_policy
                )
                runner.set_outputs(
                    {"releases": "_".join(plan.releases), "extras": " ".join(plan.extras)}
                )
    except Exception as error:
        runner.set_outputs({"error": describe(error)})


def _install() -> None:
    """Without the token, since a 3.x is built from source. The check reports what fails here."""
    from mlia_gate.engines.vela import releases

    try:
        for release in os.environ["MLIA_RELEASES"].split("_"):
            releases.ensure(release)
        runner.set_outputs({"whole": "true"})
    except GateError as error:
        runner.log(str(error))


def _check() -> None:
    """Without the token: judge or merge, and write all that will be published."""
    folder = tempfile.mkdtemp(prefix="mlia-gate-report-", dir=os.environ.get("RUNNER_TEMP"))
    paths = defaults = {kind: os.path.join(folder, name) for kind, name in _FILES.items()}
    given = Inputs(comment="never")  # with bad inputs it is not known which comment is ours
    try:
        given = inputs.load()
        os.chdir(given.working_directory)
        named = {kind: os.path.abspath(path) for kind in paths if (path := getattr(given, kind))}
        report = _report(given, named)
        paths = defaults | named
    except Exception as error:
        report = error_report(describe(error))

    try:
        summary, comment = _render(report, given, paths, given.template or None)
    except GateError as error:  # a bad template, or a report that cannot be written
        report = replace(report, verdict="error", errors=(*report.errors, str(error)))
        paths = defaults | {kind: path for kind, path in paths.items() if _writable(path)}
        summary, comment = _render(report, given, paths, None)

    runner.add_summary(summary)
    # The job that made a report has already annotated its files.
    annotations.write(replace(report, results=(), warnings=()) if given.reports else report)
    counts = report.counts()
    outputs = paths | {name: str(counts[status]) for name, status in _COUNTS.items()}
    # A run that was cancelled, or is waiting for approval, left nothing to say.
    has_report = not given.reports or any(map(os.path.exists, _parts(given)))
    if given.comment != "never" and not given.shard and has_report:
        outputs["draft"] = os.path.join(folder, "comment")
        write_atomically(outputs["draft"], msgspec.json.encode(comment))
    outputs["facts"] = facts_cache.trim(os.environ.get("MLIA_GATE_CACHE_DIR", ""))
    runner.set_outputs(outputs | {"verdict": report.verdict})


def _writable(path: str) -> bool:
    try:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "ab"):
            return True
    except OSError:
        return False


def _report(given: Inputs, paths: dict[str, str]) -> Report:
    """It raises only if a report would replace an input, which the default places cannot."""
    args = argparse.Namespace(
        **paths, template=given.template, policy=given.policy or None, shard=given.shard or None
    )
    if given.reports:
        parts = _parts(given)
        output.prepare(args, parts)
        return stored.load(parts)
    if problem := os.environ.get("MLIA_FETCH_ERROR"):
        output.prepare(args, [given.policy])
        return error_report(problem)
    base = os.environ.get("MLIA_FETCHED_BASE") or None
    by_base_policy, what_if = given.by_base_policy and bool(base), given.what_if == "true"
    return check.judged(args, Options(base=base, base_policy=by_base_policy, what_if=what_if))


def _parts(given: Inputs) -> list[str]:
    return [path for line in given.reports.splitlines() for path in _found(line.strip())]


def _found(pattern: str) -> list[str]:
    """A pattern that finds nothing stays, and is reported as a missing file."""
    if not pattern or os.path.exists(pattern):
        return [pattern] if pattern else []
    return sorted(glob.glob(pattern, recursive=True)) or [pattern]


def _render(
    report: Report, given: Inputs, paths: dict[str, str], template: str | None
) -> tuple[str, draft.Draft]:
    summary = markdown.render(report, template, runner.SUMMARY_BYTES)
    comment = draft.of(report, given.comment_id, given.comment, template)
    output.emit(report, argparse.Namespace(**paths, template=template))
    return summary, comment


def _comment() -> None:
    """With the token. Whatever happens here leaves the verdict as it is."""
    from mlia_gate.github import comment

    try:
        text = msgspec.json.decode(read_bytes(os.environ["MLIA_DRAFT"]), type=draft.Draft)
        comment.post(text, inputs.given("comment_author"))
    except Exception as error:
        runner.annotate("warning", f"The comment was not posted. {describe(error)}")
