"""Annotations on the files that need attention."""

from collections import defaultdict

from mlia_gate.data.results import BLOCKING, Report, Status
from mlia_gate.github.runner import Level, annotate
from mlia_gate.report.text import check_lines, file_of

LIMIT = 10  # GitHub shows no more of one level for a step


def write(report: Report) -> None:
    """One annotation for each file and level, so that the allowance covers the most files."""
    _write("error", report.errors, _by_file(report, BLOCKING))
    _write("warning", report.warnings, _by_file(report, ("warn",)))


def _by_file(report: Report, statuses: tuple[Status, ...]) -> dict[str, list[tuple[str, str]]]:
    """Return for each file the rule and the text of its checks that have these statuses."""
    found = defaultdict(list)
    for result in report.results:
        path = file_of(report, result)
        where = f" in the total {result.model}" if result.members else ""
        where += f" on {result.target}" if result.target else ""
        for check in result.checks:
            if check.status in statuses:
                lines = (f"{path}{where}: {check.rule}: {check.message}", *check_lines(check))
                found[path].append((check.rule, "\n  ".join(lines)))
    return found


def _write(level: Level, general: tuple[str, ...], files: dict[str, list[tuple[str, str]]]) -> None:
    entries = [(message, "mlia-gate", "") for message in general]
    for path, checks in files.items():
        rules = ", ".join(dict.fromkeys(rule for rule, _ in checks))
        entries.append(("\n".join(text for _, text in checks), f"mlia-gate: {rules}", path))
    if len(entries) > LIMIT:
        more = f"{len(entries) - LIMIT + 1} more are in the job summary."
        entries[LIMIT - 1 :] = [(more, "mlia-gate", "")]
    for message, title, path in entries:
        annotate(level, message, title, path)
