"""The steps of action.yml. Each ends well whatever the verdict, so that the next one runs."""

import argparse
import contextlib
import glob
import os
import tempfile

import msgspec
from msgspec.structs import replace

from mlia_gate.cli import check
from mlia_gate.cli.output import Outputs
from mlia_gate.data.options import Options
from mlia_gate.data.results import Report, Status, error_report
from mlia_gate.engines.vela import releases
from mlia_gate.errors import GateError, describe
from mlia_gate.github import (
    annotations,
    base,
    clone,
    comment,
    downloads,
    draft,
    event,
    facts_cache,
    inputs,
    runner,
    trust,
)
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
    """Download what the check needs, with the token. A failure becomes the check's error report."""
    try:
        given, trigger = inputs.load(), event.load()
        runner.set_outputs({"scope": facts_cache.scope(given)})
        if trigger.name in ("pull_request_target", "workflow_run"):
            raise GateError(
                f"On `{trigger.name}` the checkout is not the change, so any change would pass. "
                "Check on `pull_request`, and comment on forks from `workflow_run` with `reports`."
            )
        os.chdir(given.working_directory)
        if root := repository_root(os.path.dirname(given.policy)):
            checkout = clone.Clone(root)
            with checkout.logged_in():
                found = base.fetch(checkout, trigger, given.base)
                if found:
                    runner.log(f"The base is {found.commit}.")
                    runner.set_outputs({"base": found.commit, "name": found.name})
                _bring_models(given, found.commit if found else None)
        elif given.base == "none":
            _bring_models(given, None)
        else:
            raise GateError(
                "There is no git repository here. Run `actions/checkout` first, with git "
                "installed, and set `working-directory` to its `path`."
            )
    except Exception as error:
        runner.set_outputs({"error": describe(error)})


def _bring_models(given: Inputs, base_commit: str | None) -> None:
    """Download the policy's models, and tell the next steps which engines to install for them."""
    with contextlib.suppress(GateError):  # the check reports a bad policy
        policy = load.find(given.policy, have_models=False)
        plan = downloads.bring(policy, replace(_options(given, base_commit), cache=False))
        runner.set_outputs({"releases": "_".join(plan.releases), "extras": " ".join(plan.extras)})


def _options(given: Inputs, base_commit: str | None) -> Options:
    return Options(
        base=base_commit,
        base_dir=given.base_dir or None,
        base_policy=given.by_base_policy and bool(base_commit or given.base_dir),
        what_if=given.what_if == "true",
    )


def _install() -> None:
    """Install Vela without the token, as a 3.x is built from source. The check reports a fault."""
    try:
        for release in os.environ["MLIA_RELEASES"].split("_"):
            releases.ensure(release)
        runner.set_outputs({"whole": "true"})
    except GateError as error:
        runner.log(str(error))


def _check() -> None:
    """Judge the models or merge reports, without the token, and write all that is published."""
    folder = tempfile.mkdtemp(prefix="mlia-gate-report-", dir=os.environ.get("RUNNER_TEMP"))
    default_paths = {kind: os.path.join(folder, name) for kind, name in _FILES.items()}
    given, report, named_paths = _try_report()
    paths = default_paths | named_paths
    try:
        summary, text = _render(report, given, Outputs(paths, given.template or None))
    except GateError as error:  # a bad template, or a report that cannot be written
        report = replace(report, verdict="error", errors=(*report.errors, str(error)))
        paths = default_paths | {kind: path for kind, path in paths.items() if _writable(path)}
        summary, text = _render(report, given, Outputs(paths))

    runner.add_summary(summary)
    # The job that made a report has already annotated its files.
    annotations.write(replace(report, results=(), warnings=()) if given.reports else report)
    counts = report.counts()
    step_outputs = paths | {name: str(counts[status]) for name, status in _COUNTS.items()}
    if _may_comment(given):
        step_outputs["draft"] = os.path.join(folder, "comment")
        write_atomically(step_outputs["draft"], msgspec.json.encode(text))
    step_outputs["facts"] = facts_cache.trim(os.environ.get("MLIA_GATE_CACHE_DIR", ""))
    runner.set_outputs(step_outputs | {"verdict": report.verdict})


def _try_report() -> tuple[Inputs, Report, dict[str, str]]:
    """Return the inputs, the report, and the paths that it may be written to. It never raises."""
    given = Inputs(comment="never")  # with bad inputs it is not known which comment is ours
    try:
        given = inputs.load()
        os.chdir(given.working_directory)
        paths = {kind: os.path.abspath(path) for kind in _FILES if (path := getattr(given, kind))}
        return given, _report(given, Outputs(paths, given.template or None)), paths
    except Exception as error:
        return given, error_report(describe(error)), {}


def _may_comment(given: Inputs) -> bool:
    # A run that was cancelled, or is waiting for approval, left nothing to say.
    has_report = not given.reports or any(map(os.path.exists, _report_files(given)))
    return given.comment != "never" and not given.shard and has_report


def _writable(path: str) -> bool:
    try:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "ab"):
            return True
    except OSError:
        return False


def _report(given: Inputs, outputs: Outputs) -> Report:
    """Make the report. It raises only if one of these outputs would replace an input."""
    if given.reports:
        files = _report_files(given)
        outputs.clear(files)
        return stored.load(files)
    if problem := os.environ.get("MLIA_FETCH_ERROR"):
        outputs.clear([given.policy])
        return error_report(problem)
    options = _options(given, os.environ.get("MLIA_FETCHED_BASE") or None)
    return check.report_for(given.policy or None, options, outputs, given.shard or None)


def _report_files(given: Inputs) -> list[str]:
    """Expand the `reports` input. A pattern that finds nothing stays, as a missing file."""
    files = []
    for pattern in filter(None, map(str.strip, given.reports.splitlines())):
        found = [] if os.path.exists(pattern) else sorted(glob.glob(pattern, recursive=True))
        files += found or [pattern]
    return files


def _render(report: Report, given: Inputs, outputs: Outputs) -> tuple[str, draft.Draft]:
    """Write the reports, and return the job summary and the comment."""
    summary = markdown.render(report, outputs.template, runner.SUMMARY_BYTES, whole=True)
    text = draft.of(report, given.comment_id, given.comment, outputs.template)
    outputs.emit(report)
    return summary, text


def _comment() -> None:
    """Post the comment, with the token. Whatever happens here leaves the verdict as it is."""
    try:
        text = msgspec.json.decode(read_bytes(os.environ["MLIA_DRAFT"]), type=draft.Draft)
        comment.post(text, inputs.given("comment_author"))
    except Exception as error:
        runner.annotate("warning", f"The comment was not posted. {describe(error)}")
