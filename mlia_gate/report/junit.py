"""JUnit XML: a suite for each model and target, and a case for each check."""

import os
from xml.etree.ElementTree import Element, indent, tostring

from junit_xml import TestCase, TestSuite

from mlia_gate.data.results import Check, Report, Result
from mlia_gate.report import numbers, text
from mlia_gate.report.plain import plain


def render(report: Report) -> str:
    suites = [
        _suite(result, plain(text.file_of(report, result)))
        for result in report.results
        if result.checks
    ]
    checks = _policy_checks(report)
    if not (checks or suites):  # some readers refuse a file with no case
        checks = [Check("policy", "pass", "there is no model to check")]
    if checks:
        suites.append(_suite(Result("mlia-gate", None, checks=tuple(checks)), file=None))

    # junit-xml's own root has no name, and has the attribute `disabled`.
    root = Element("testsuites", name="mlia-gate", time="0")
    root.extend(suites)
    for count in ("tests", "failures", "errors"):
        root.set(count, str(sum(int(suite.attrib[count]) for suite in suites)))
    indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, "unicode")}\n'


def _policy_checks(report: Report) -> list[Check]:
    """Return a check for each error and warning that concerns no one model."""
    checks = [Check(f"policy {n}", "error", error) for n, error in enumerate(report.errors, 1)]
    for number, warning in enumerate(report.warnings, 1):
        checks.append(Check(f"policy warning {number}", "warn", warning))
    return checks


def _suite(result: Result, file: str | None) -> Element:
    name = plain(text.title(result))
    case_file = file if _cases_take_files() else None
    cases = [_case(result, check, name, case_file) for check in result.checks]
    suite: Element = TestSuite(name, cases, file=file).build_xml_doc()
    del suite.attrib["disabled"]  # Jenkins's schema forbids it
    for case in suite:
        case.set("time", "0")  # junit-xml leaves out a time of 0, which some readers need
    return suite


def _cases_take_files() -> bool:
    """GitLab and GitHub's report actions link a case's `file`, which Jenkins's schema forbids."""
    return bool(os.environ.get("GITLAB_CI") or os.environ.get("GITHUB_ACTIONS"))


def _case(result: Result, check: Check, suite: str, file: str | None) -> TestCase:
    name = check.rule if check.blocking else f"{check.rule} (warning)"
    case = TestCase(plain(name), classname=suite, file=file)
    # junit-xml writes a failure with no message as a pass.
    message = plain(check.message).strip() or check.status
    lines = [message, *text.check_lines(check, most=200), *text.share_lines(result), *result.notes]
    lines += text.releases([result])
    if check.status != "pass" and (moved := numbers.movements(result)):
        lines.append(f"Changed: {moved}")
    body = "\n".join(map(plain, lines))
    match check.status:
        case "fail":
            case.add_failure_info(message, body)
        case "error":
            case.add_error_info(message, body)
        case "skipped" | "waived":
            case.add_skipped_info(message, body)
        case "warn":
            case.stdout = f"Warning: {body}"
        case "pass":
            case.stdout = body
    return case
