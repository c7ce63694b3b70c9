"""The report options that several commands share, and writing what they ask for."""

import argparse
import contextlib
import importlib
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from typing import TextIO

from mlia_gate.cli import describe
from mlia_gate.data.options import Progress
from mlia_gate.data.results import Report
from mlia_gate.errors import GateError
from mlia_gate.formats import table
from mlia_gate.report import terminal
from mlia_gate.system.files import files_of, write_atomically

FORMATS = {
    "junit": "JUnit XML",
    "markdown": "the Markdown of the pull-request comment",
    "json": "JSON",
    "html": "one self-contained page",
}


def add_arguments(parser: argparse.ArgumentParser, *formats: str) -> None:
    for name in formats or FORMATS:
        text = f"write {FORMATS[name]}; - is standard output"
        parser.add_argument(f"--{name}", metavar="FILE", help=text)
    if not formats:
        parser.add_argument("--template", metavar="FILE", help="a Jinja template for the Markdown")


def add_work_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--no-cache", action="store_true", help="measure everything again")
    parser.add_argument(
        "--jobs", type=at_least(1), metavar="N", help="workers; one a core by default"
    )


def at_least(least: int) -> Callable[[str], int]:
    def whole_number(text: str) -> int:
        if not text.isdecimal() or int(text) < least:
            raise argparse.ArgumentTypeError(f"this takes a whole number from {least} up")
        return int(text)

    return whole_number


def requested(args: argparse.Namespace) -> dict[str, str]:
    return {name: path for name in FORMATS if (path := getattr(args, name, None))}


def prepare(args: argparse.Namespace, inputs: Iterable[str | None] = ()) -> None:
    """Remove earlier reports, so that none can be taken for this run's. Never remove an input."""
    paths = list(requested(args).values())
    if len(set(map(os.path.realpath, paths))) < len(paths):
        raise GateError("two reports cannot go to the same place.")
    existing = [
        path for path in paths if path != "-" and os.path.isfile(path) and not _is_stream(path)
    ]
    given = filter(None, (getattr(args, "template", None), *inputs)) if existing else ()
    read = {os.path.realpath(file) for path in given for file in files_of(path)}
    for path in paths:
        # `check --json a.tflite b.tflite` is an easy slip, and a bad policy hides its inputs.
        is_data = table.by_name(path) or path.lower().endswith((".toml", ".ini", ".npy", ".npz"))
        if is_data or (path in existing and (os.path.realpath(path) in read or _is_binary(path))):
            raise GateError(f"a report would replace `{path}`. Give the option a file of its own.")
    for path in existing:
        os.remove(path)


def _is_binary(path: str) -> bool:
    """No report is, so this is a model or data under any name."""
    with open(path, "rb") as file:
        return b"\0" in file.read(64)


def _is_stream(path: str) -> bool:
    return os.path.abspath(path).startswith(("/dev/std", "/dev/fd/", "/proc/")) or (
        os.path.exists(path) and not os.path.isfile(path)
    )


def _render(name: str, report: Report, args: argparse.Namespace) -> str:
    """Only the module of a format that is asked for is imported."""
    module = importlib.import_module(f"mlia_gate.report.{'stored' if name == 'json' else name}")
    text: str = (
        module.render(report, args.template) if name == "markdown" else module.render(report)
    )
    return text


def emit(
    report: Report, args: argparse.Namespace, text: Callable[[Report, bool], str] | None = None
) -> int:
    """Show the report, write each file that was asked for, and return the exit code."""
    files, problems = requested(args), []
    for name, path in files.items():
        try:
            _write(path, _render(name, report, args))
        except Exception as error:  # the other reports are still written
            cause = error.strerror if isinstance(error, OSError) else describe(error)
            problems.append(f"cannot write `{path}`: {cause}")
    stream = sys.stderr if "-" in files.values() else sys.stdout
    colour = stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    show(stream, (text or terminal.render)(report, colour))
    if problems:
        raise GateError("; ".join(problems))
    return report.exit_code


def _write(path: str, text: str) -> None:
    if path == "-":
        show(sys.stdout, text)
    elif _is_stream(path):
        with contextlib.suppress(BrokenPipeError), open(path, "a", encoding="utf-8") as stream:
            stream.write(text)
    else:
        write_atomically(path, text.encode())


def show(stream: TextIO, text: str) -> None:
    """A reader that has left, as `head` does, changes neither the reports nor the exit code."""
    try:
        stream.write(text)
        stream.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


@contextlib.contextmanager
def progress_line() -> Iterator[Progress | None]:
    """On a terminal, say what goes on once the work has taken a second."""
    started, shown = time.monotonic(), ""

    def tell(what: str) -> None:
        nonlocal shown
        seconds = time.monotonic() - started
        if seconds > 1 and (line := f"{what}, {seconds:.0f} s".ljust(len(shown))) != shown:
            shown = line
            show(sys.stderr, f"\r{line}")

    try:
        yield tell if sys.stderr.isatty() else None
    finally:
        if shown:
            show(sys.stderr, f"\r{' ' * len(shown)}\r")
