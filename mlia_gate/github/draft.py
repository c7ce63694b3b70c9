"""The comment's text, made apart from posting it: a team's template never meets the token."""

import re
from typing import Literal

from msgspec import Struct

from mlia_gate.data.results import Report
from mlia_gate.errors import GateError
from mlia_gate.report import markdown

When = Literal["always", "on-change", "never"]

# GitHub's limit is 65,536 characters. The rest is for the marker and the footer.
MAX_BYTES = 64_000


class Draft(Struct, frozen=True):
    marker: str  # the comment's first line
    text: str
    create: bool  # if not, only an earlier comment is brought up to date


def marker(id: str) -> str:
    if not re.fullmatch(r"[\w ./,:+@=()-]{0,100}", id):
        raise GateError(
            "A comment's id is at most 100 letters, digits, spaces and `_./,:+@=()-`. "
            "Choose a simpler one."
        )
    return f"<!-- mlia-gate: {id} -->" if id else "<!-- mlia-gate -->"


def of(report: Report, id: str, when: When, template: str | None) -> Draft:
    news = report.verdict != "pass" or report.changed()
    text = markdown.render(report, template, MAX_BYTES)
    return Draft(marker(id), text, create=when == "always" or news)
