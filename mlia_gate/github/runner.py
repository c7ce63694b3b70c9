"""What a step can tell GitHub's runner: log lines, annotations, outputs and the job summary."""

import os
from collections.abc import Mapping
from typing import Literal

from mlia_gate.report.plain import for_log

Level = Literal["error", "warning"]

SUMMARY_BYTES = 1_000_000  # the runner drops a summary above 1 MiB
_MESSAGE_LENGTH = 4000  # and cuts an annotation at 4,096 characters


def log(line: str) -> None:
    print(for_log(line), flush=True)


def annotate(level: Level, message: str, title: str = "mlia-gate", file: str = "") -> None:
    message = "\n".join(map(for_log, message.splitlines()))
    if len(message) > _MESSAGE_LENGTH:
        message = message[:_MESSAGE_LENGTH] + "…"
    place = f"file={_property(file)}," if file else ""
    print(f"::{level} {place}title={_property(title)}::{_escape(message)}", flush=True)


def _escape(text: str) -> str:
    return text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")


def _property(text: str) -> str:
    return _escape(for_log(text)).replace(":", "%3A").replace(",", "%2C")


def set_outputs(outputs: Mapping[str, object]) -> None:
    end = os.urandom(16).hex()
    lines = (f"{name}<<{end}\n{value}\n{end}\n" for name, value in outputs.items())
    _append("GITHUB_OUTPUT", "".join(lines))


def add_summary(markdown: str) -> None:
    _append("GITHUB_STEP_SUMMARY", markdown)


def _append(variable: str, text: str) -> None:
    if path := os.environ.get(variable):
        with open(path, "ab") as file:
            file.write(text.encode(errors="replace"))
