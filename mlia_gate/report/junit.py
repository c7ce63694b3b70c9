"""JUnit XML: a suite for each model and target, and a case for each check."""

from xml.etree import ElementTree

from junit_xml import TestCase, TestSuite

from mlia_gate.data.results import Check, Report, Result
from mlia_gate.report import text


def render(report: Report) -> str:
    suites = [
        TestSuite(text.plain(text.title(result)), [_case(result, check) for check in result.checks])
        for result in report.results
        if result.checks
    ]
    # What concerns no one model. It is never empty, as some readers refuse a file with no case.
    general = Result("mlia-gate", None)
    checks = [Check(f"policy {n}", "error", error) for n, error in enumerate(report.errors, 1)]
    checks += [
        Check(f"policy warning {n}", "warn", line) for n, line in enumerate(report.warnings, 1)
    ]
    if checks or not suites:
        checks = checks or [Check("policy", "pass", "there is no model to check")]
        suites.append(TestSuite(general.model, [_case(general, check) for check in checks]))
    root = ElementTree.Element("testsuites", name="mlia-gate")
    root.extend(suite.build_xml_doc() for suite in suites)
    for suite in root:
        del suite.attrib["disabled"]  # Jenkins's schema refuses it
    for count in ("tests", "failures", "errors"):
        root.set(count, str(sum(int(suite.attrib[count]) for suite in root)))
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def _case(result: Result, check: Check) -> TestCase:
    name = check.rule if check.blocking else f"{check.rule} (warning)"
    case = TestCase(text.plain(name), text.plain(text.title(result)))
    message = text.plain(check.message).strip() or check.status  # an empty one would pass
    lines = [message, *text.check_lines(check, most=200), *result.notes]
    if check.status != "pass" and (moved := text.movements(result)):
        lines.append(f"Changed: {moved}")
    body = "\n".join(map(text.plain, lines))
    if check.status == "fail":
        case.add_failure_info(message, body)
    elif check.status == "error":
        case.add_error_info(message, body)
    elif check.status in ("skipped", "waived"):
        case.add_skipped_info(message, body)
    else:
        case.stdout = f"Warning: {body}" if check.status == "warn" else body
    return case
