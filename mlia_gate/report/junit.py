"""JUnit XML: a suite for each model and target, and a case for each check."""

import os
from collections import Counter
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from mlia_gate.data.results import Check, Report, Result
from mlia_gate.report import numbers, text

_TAGS = {"fail": "failure", "error": "error", "skipped": "skipped", "waived": "skipped"}
_GENERAL = "mlia-gate"


def render(report: Report) -> str:
    results = [result for result in report.results if result.checks]
    # What concerns no one model. It is never empty, as some readers refuse a file with no case.
    checks = [Check(f"policy {n}", "error", error) for n, error in enumerate(report.errors, 1)]
    for number, warning in enumerate(report.warnings, 1):
        checks.append(Check(f"policy warning {number}", "warn", warning))
    if checks or not results:
        checks = checks or [Check("policy", "pass", "there is no model to check")]
        results.append(Result(_GENERAL, None, checks=tuple(checks)))
    root = Element("testsuites", name="mlia-gate", time="0")
    for result in results:
        tags = Counter(_TAGS.get(check.status) for check in result.checks)
        counts = {"errors": tags["error"], "failures": tags["failure"], "skipped": tags["skipped"]}
        counts |= {"tests": tags.total(), "time": 0}
        name = text.plain(text.title(result))
        suite = SubElement(root, "testsuite", {k: str(n) for k, n in counts.items()}, name=name)
        suite.extend(_case(result, check, name) for check in result.checks)
        if result.model != _GENERAL:
            file = text.plain(text.file_of(report, result))
            for element in (suite, *suite) if _cases_take_files() else (suite,):
                element.set("file", file)
    for count in ("tests", "failures", "errors"):
        root.set(count, str(sum(int(suite.attrib[count]) for suite in root)))
    indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, "unicode")}\n'


def _cases_take_files() -> bool:
    """GitLab and GitHub's report actions link a case's `file`, which Jenkins's schema forbids."""
    return bool(os.environ.get("GITLAB_CI") or os.environ.get("GITHUB_ACTIONS"))


def _case(result: Result, check: Check, suite: str) -> Element:
    name = check.rule if check.blocking else f"{check.rule} (warning)"
    case = Element("testcase", name=text.plain(name), classname=suite, time="0")
    message = text.plain(check.message).strip() or check.status
    lines = [message, *text.check_lines(check, most=200), *result.notes]
    lines += text.releases([result])
    if check.status != "pass" and (moved := numbers.movements(result)):
        lines.append(f"Changed: {moved}")
    body = "\n".join(map(text.plain, lines))
    if tag := _TAGS.get(check.status):
        SubElement(case, tag, type=tag, message=message).text = body
    else:
        SubElement(case, "system-out").text = f"Warning: {body}" if check.status == "warn" else body
    return case
