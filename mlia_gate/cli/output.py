"""The options that several commands share, and writing the reports that they ask for."""

import argparse
import contextlib
import functools
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from typing import TextIO

from msgspec import Struct

from mlia_gate.data.options import Progress
from mlia_gate.data.results import Report, error_report
from mlia_gate.errors import GateError, describe
from mlia_gate.formats import table
from mlia_gate.report import stored, terminal
from mlia_gate.system.files import files_of, write_atomically

FORMATS = {
    "junit": "JUnit XML",
    "markdown": "the Markdown of the pull-request comment",
    "json": "JSON",
    "html": "one self-contained page",
}
_DATA_SUFFIXES = (".toml", ".ini", ".npy", ".npz")
TerminalText = Callable[[Report, bool], str]  # from a report, and whether to use colour


def add_arguments(parser: argparse.ArgumentParser, *formats: str) -> None:
    """Add an option for each of these formats, or for all of them."""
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
    """Return an argument type for whole numbers from this one up."""

    def whole_number(text: str) -> int:
        if not text.isdecimal() or int(text) < least:
            raise argparse.ArgumentTypeError(f"this takes a whole number from {least} up")
        return int(text)

    return whole_number


class Outputs(Struct, frozen=True):
    """The reports that a run writes, besides the terminal's."""

    paths: dict[str, str] = {}  # by format
    template: str | None = None

    @staticmethod
    def of(args: argparse.Namespace) -> "Outputs":
        paths = {name: path for name in FORMATS if (path := getattr(args, name, None))}
        return Outputs(paths, getattr(args, "template", None))

    @property
    def stream(self) -> TextIO:
        """The stream for what people read, which makes way for a report on standard output."""
        return sys.stderr if "-" in self.paths.values() else sys.stdout

    def clear(self, inputs: Iterable[str | None]) -> None:
        """Remove earlier reports, so that none passes for this run's. Never remove an input."""
        paths = list(self.paths.values())
        if len(set(map(os.path.realpath, paths))) < len(paths):
            raise GateError("two reports cannot go to the same place.")
        earlier = [p for p in paths if p != "-" and os.path.isfile(p) and not _is_stream(p)]
        read = _real_files([self.template, *inputs]) if earlier else set()
        for path in paths:
            # `check --json a.tflite b.tflite` is an easy slip, and a bad policy hides its inputs.
            looks_like_input = table.by_name(path) or path.lower().endswith(_DATA_SUFFIXES)
            is_input = path in earlier and (os.path.realpath(path) in read or _is_binary(path))
            if looks_like_input or is_input:
                raise GateError(
                    f"a report would replace `{path}`. Give the option a file of its own."
                )
        for path in earlier:
            os.remove(path)

    def prepare(self) -> None:
        """Load what the reports need, ahead of their writing. A fault shows only then."""
        for name in self.paths:
            with contextlib.suppress(Exception):
                _load_renderer(name)

    def emit(self, report: Report, text: TerminalText = terminal.render) -> int:
        """Write each file, show the report, and return the exit code."""
        problems = []
        for name, path in self.paths.items():
            try:
                _write(path, self.render(name, report))
            except Exception as error:  # the other reports are still written
                cause = error.strerror if isinstance(error, OSError) else describe(error)
                problems.append(f"cannot write `{path}`: {cause}")
        show(self.stream, text(report, _takes_colour(self.stream)))
        if problems:
            raise GateError("; ".join(problems))
        return report.exit_code

    def render(self, name: str, report: Report) -> str:
        """Render one format. Jinja and junit-xml are loaded only for those that use them."""
        if name == "junit":
            from mlia_gate.report import junit  # noqa: PLC0415

            return junit.render(report)
        if name == "markdown":
            from mlia_gate.report import markdown  # noqa: PLC0415

            return markdown.render(report, self.template)
        if name == "html":
            from mlia_gate.report import html  # noqa: PLC0415

            return html.render(report)
        return stored.render(report)


@functools.cache
def _load_renderer(name: str) -> None:
    """Render an empty report, which imports the libraries and compiles the template."""
    Outputs().render(name, error_report(""))


def _real_files(paths: Iterable[str | None]) -> set[str]:
    return {os.path.realpath(file) for path in paths if path for file in files_of(path)}


def _is_binary(path: str) -> bool:
    """Tell a model or data under any name from a report, which is always text."""
    with open(path, "rb") as file:
        return b"\0" in file.read(64)


def _is_stream(path: str) -> bool:
    if os.path.abspath(path).startswith(("/dev/std", "/dev/fd/", "/proc/")):
        return True
    return os.path.exists(path) and not os.path.isfile(path)


def _takes_colour(stream: TextIO) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def _write(path: str, text: str) -> None:
    if path == "-":
        show(sys.stdout, text)
    elif _is_stream(path):
        with contextlib.suppress(BrokenPipeError), open(path, "a", encoding="utf-8") as stream:
            stream.write(text)
    else:
        write_atomically(path, text.encode())


def show(stream: TextIO, text: str) -> None:
    """Print text. A reader that has left, as `head` does, changes nothing else about the run."""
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
        line = f"{what}, {seconds:.0f} s".ljust(len(shown))
        if seconds > 1 and line != shown:
            shown = line
            show(sys.stderr, f"\r{line}")

    try:
        yield tell if sys.stderr.isatty() else None
    finally:
        if shown:
            show(sys.stderr, f"\r{' ' * len(shown)}\r")
