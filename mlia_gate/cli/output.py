"""The report options that several commands share, and writing what they ask for."""

import argparse
import contextlib
import os
import sys
import time
from collections.abc import Callable, Iterator

from mlia_gate.data.results import Report
from mlia_gate.errors import GateError
from mlia_gate.system.files import write_atomically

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


def prepare(args: argparse.Namespace) -> None:
    """Remove earlier reports, so that none can be taken for this run's."""
    from mlia_gate.formats import table as formats

    paths = list(requested(args).values())
    for path in paths:
        # `check --json a.tflite b.tflite` is an easy slip.
        if formats.by_name(path) or path.lower().endswith((".toml", ".ini")):
            raise GateError(f"a report would replace `{path}`. Give the option a file of its own.")
    for path in paths:
        if path != "-" and os.path.isfile(path) and not _is_stream(path):
            os.remove(path)
    if len(set(map(os.path.abspath, paths))) < len(paths):
        raise GateError("two reports cannot go to the same place.")


def _is_stream(path: str) -> bool:
    return os.path.abspath(path).startswith(("/dev/std", "/dev/fd/", "/proc/")) or (
        os.path.exists(path) and not os.path.isfile(path)
    )


def _render(name: str, report: Report, args: argparse.Namespace) -> str:
    if name == "json":
        from mlia_gate.report import stored

        return stored.render(report)
    if name == "junit":
        from mlia_gate.report import junit

        return junit.render(report)
    if name == "html":
        from mlia_gate.report import html

        return html.render(report)
    from mlia_gate.report import markdown

    return markdown.render(report, args.template)


def emit(
    report: Report, args: argparse.Namespace, text: Callable[[Report, bool], str] | None = None
) -> int:
    """Show the report, write each file that was asked for, and return the exit code."""
    from mlia_gate.cli import describe
    from mlia_gate.report import terminal

    files, problems = requested(args), []
    for name, path in files.items():
        try:
            _write(path, _render(name, report, args))
        except Exception as error:  # the other reports are still written
            cause = error.strerror if isinstance(error, OSError) else describe(error)
            problems.append(f"cannot write `{path}`: {cause}")
    stream = sys.stderr if "-" in files.values() else sys.stdout
    colour = stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    stream.write((text or terminal.render)(report, colour))
    if problems:
        raise GateError("; ".join(problems))
    return report.exit_code


def _write(path: str, text: str) -> None:
    if path == "-":
        sys.stdout.write(text)
    elif _is_stream(path):
        with open(path, "a", encoding="utf-8") as stream:
            stream.write(text)
    else:
        write_atomically(path, text.encode())


@contextlib.contextmanager
def progress_bar() -> Iterator[Callable[[int, int], None] | None]:
    """On a terminal, show a bar once the work has taken a second."""
    if not sys.stderr.isatty():
        yield None
        return
    started = time.monotonic()
    with contextlib.ExitStack() as stack:
        bar = None

        def show(done: int, total: int) -> None:
            nonlocal bar
            if bar is None and time.monotonic() - started > 1:
                from rich import progress
                from rich.console import Console

                # No thread of its own: workers are forked.
                bar = progress.Progress(
                    "{task.description}",
                    progress.BarColumn(),
                    progress.MofNCompleteColumn(),
                    progress.TimeElapsedColumn(),
                    console=Console(stderr=True),
                    auto_refresh=False,
                    transient=True,
                )
                stack.enter_context(bar).add_task("Measuring")
            if bar is not None:
                bar.update(bar.task_ids[0], completed=done, total=total, refresh=True)

        yield show
