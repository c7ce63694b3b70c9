"""Annotations on the files that need attention."""

from collections.abc import Iterator

from mlia_gate.data.results import BLOCKING, Check, Report, Status
from mlia_gate.github.runner import Level, annotate
from mlia_gate.report.text import check_lines, file_of

LIMIT = 10  # GitHub shows no more of one level for a step


def write(report: Report) -> None:
    """One annotation for each file and level, so that the allowance covers the most files."""
    _write("error", report.errors, _by_file(report, BLOCKING))
    _write("warning", report.warnings, _by_file(report, ("warn",)))


def _by_file(report: Report, statuses: tuple[Status, ...]) -> dict[str, list[tuple[Check, str]]]:
    found: dict[str, list[tuple[Check, str]]] = {}
    for result in report.results:
        path = file_of(report, result)
        for check in result.checks:
            if check.status in statuses:
                where = f" in the total {result.model}" if result.members else ""
                where += f" on {result.target}" if result.target else ""
                found.setdefault(path, []).append((check, where))
    return found


def _write(
    level: Level, general: tuple[str, ...], files: dict[str, list[tuple[Check, str]]]
) -> None:
    entries = [(message, "mlia-gate", "") for message in general]
    for path, checks in files.items():
        rules = ", ".join(dict.fromkeys(check.rule for check, _ in checks))
        entries.append(("\n".join(_lines(path, checks)), f"mlia-gate: {rules}", path))
    if len(entries) > LIMIT:
        more = f"{len(entries) - LIMIT + 1} more are in the job summary."
        entries[LIMIT - 1 :] = [(more, "mlia-gate", "")]
    for message, title, path in entries:
        annotate(level, message, title, path)


def _lines(path: str, checks: list[tuple[Check, str]]) -> Iterator[str]:
    for check, where in checks:
        yield f"{path}{where}: {check.rule}: {check.message}"
        yield from (f"  {line}" for line in check_lines(check))
