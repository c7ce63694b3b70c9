"""Tables of text, aligned for a terminal or as Markdown."""

import argparse
from collections.abc import Sequence

from mlia_gate.report import escape
from mlia_gate.report.plain import for_log

Row = Sequence[str]


def add_format(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--format", choices=("text", "markdown"), default="text")
    parser.add_argument(
        "--markdown", dest="format", action="store_const", const="markdown", help="as a table"
    )


def aligned(header: Row, rows: Sequence[Row], right: Sequence[str] = ()) -> list[str]:
    """`right` names the columns of numbers. Columns that are empty throughout are left out."""
    columns = [column for column in zip(header, *rows, strict=True) if any(column[1:])]
    padded = []
    for column in columns:
        cells = list(map(for_log, column))
        pad, width = str.rjust if column[0] in right else str.ljust, max(map(len, cells))
        padded.append([pad(cell, width) for cell in cells])
    return ["  ".join(row).rstrip() for row in zip(*padded, strict=True)]


def render(form: str, header: Row, rows: Sequence[Row]) -> str:
    """Backticks in a cell mark code."""
    if form == "text":
        lines = aligned(header, [[cell.replace("`", "") for cell in row] for row in rows])
    else:
        cells = [header, ["---"] * len(header), *([escape.prose(c) for c in row] for row in rows)]
        lines = [f"| {' | '.join(row)} |" for row in cells]
    return "\n".join(lines) + "\n"
