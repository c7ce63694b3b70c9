"""The command line, and the one place where errors become exit codes."""

import argparse
import contextlib
import gc
import importlib
import io
import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from mlia_gate import __version__
from mlia_gate.errors import GateError

# Each is a module here with `add_arguments` and `run`. Only the one that is called is imported.
COMMANDS = {
    "check": "judge models by the policy",
    "hook": "the pre-commit entry point",
    "init": "write a first policy from the repository's models",
    "install": "install the releases of Vela that the policy pins",
    "explain": "show a model operator by operator",
    "report": "merge JSON reports and render them",
    "comment": "post or update the pull-request comment",
    "targets": "list the targets",
    "operators": "list what a target supports",
    "rules": "list the rules",
    "schema": "print the policy's JSON Schema",
    "action": "",  # the steps of action.yml
}


def _help(prog: str) -> argparse.HelpFormatter:
    return argparse.HelpFormatter(prog, width=100)  # finding the terminal's slows every run


def _parse(argv: Sequence[str]) -> tuple[str, argparse.Namespace]:
    if argv and argv[0] in COMMANDS:
        parser = argparse.ArgumentParser(
            f"mlia-gate {argv[0]}", description=COMMANDS[argv[0]], formatter_class=_help
        )
        importlib.import_module(f"{__name__}.{argv[0]}").add_arguments(parser)
        args, left = parser.parse_known_args(argv[1:])
        # Models may stand between options. The parser for that is slower.
        parse = parser.parse_intermixed_args if argv[0] == "check" else parser.parse_args
        return argv[0], parse(argv[1:]) if left else args
    parser = argparse.ArgumentParser(
        "mlia-gate",
        description="A merge check for neural networks that ship on Arm.",
        epilog="Exit codes: 0 the policy holds, 1 a rule failed, 2 something could not be decided.",
    )
    parser.add_argument("--version", action="version", version=f"mlia-gate {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in filter(COMMANDS.get, COMMANDS):
        commands.add_parser(name, help=COMMANDS[name])
    parser.parse_args(argv)
    raise GateError("the command comes first.")


def main(argv: Sequence[str]) -> int:
    try:
        name, args = _parse(argv)
        code: int = sys.modules[f"{__name__}.{name}"].run(args)
        sys.stdout.flush()
        return code
    except (Exception, KeyboardInterrupt) as error:
        from mlia_gate.report.text import for_log

        if not isinstance(error, BrokenPipeError):
            print(for_log(f"mlia-gate: {describe(error)}"), file=sys.stderr)
        return 2


def describe(error: BaseException) -> str:
    if isinstance(error, GateError):
        return str(error)
    if isinstance(error, OSError):
        return f"{error.strerror or error}{f': {error.filename}' if error.filename else ''}."
    if isinstance(error, KeyboardInterrupt):
        return "interrupted."
    if isinstance(error, MemoryError):
        return "out of memory."
    if os.environ.get("MLIA_GATE_DEBUG"):
        sys.excepthook(type(error), error, error.__traceback__)
    return (
        f"this is a bug in mlia-gate ({type(error).__name__}: {error}). "
        "Please report it, with the output of a run with MLIA_GATE_DEBUG=1."
    )


def run() -> NoReturn:
    """The whole process."""
    gc.disable()  # the gate makes few cycles, and collecting takes a tenth of a short run
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # A stream that is closed would hand its number to the next file that is opened.
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.open(os.devnull, os.O_RDWR), mode, closefd=False))  # noqa: SIM115
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="replace")
    code = main(sys.argv[1:])
    with contextlib.suppress(OSError):
        sys.stderr.flush()
    os._exit(code)  # nor does taking the interpreter apart serve anyone
