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
from types import ModuleType
from typing import Any, NoReturn

from mlia_gate.errors import GateError, describe
from mlia_gate.report.plain import for_log
from mlia_gate.version import VERSION

# Each is a module here with `add_arguments` and `run`. Only the one that is called is imported,
# since some need Jinja or an HTTP client.
COMMANDS = {
    "check": "judge models by the policy",
    "hook": "the pre-commit entry point",
    "init": "write a first policy from the repository's models",
    "waive": "add the narrowest waiver for each failure to the policy",
    "install": "install the releases of Vela that the policy pins",
    "explain": "show a model operator by operator",
    "diff": "compare two model files, figure by figure and layer by layer",
    "extract": "write the model in a C array to a file",
    "report": "merge JSON reports and render them",
    "comment": "post or update the pull-request comment",
    "targets": "list the targets",
    "operators": "list what a target supports",
    "rules": "list the rules",
    "schema": "print the policy's JSON Schema",
    "action": "",  # the steps of action.yml, which the help leaves out
}


class _GivenOnce(argparse.Action):
    """Stores an option's value. argparse itself would drop an earlier one without a word."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: Any,
        option_string: str | None = None,
    ) -> None:
        earlier = getattr(namespace, self.dest, self.default)
        if option_string and earlier not in (self.default, values):
            parser.error(
                f"`{option_string}` is given twice, as `{earlier}` and as `{values}`. It takes one "
                "value, so run the command once for each."
            )
        setattr(namespace, self.dest, values)


def _parse(argv: Sequence[str]) -> tuple[ModuleType, argparse.Namespace]:
    """Return the command's module and its arguments."""
    if not argv or argv[0] not in COMMANDS:
        _overview().parse_args(argv)  # which prints the help or the version, and exits
        raise GateError("the command comes first.")
    name, *words = argv
    command = importlib.import_module(f"{__name__}.{name}")
    parser = argparse.ArgumentParser(f"mlia-gate {name}", description=COMMANDS[name])
    parser.register("action", None, _GivenOnce)
    command.add_arguments(parser)
    if name == "hook":  # pre-commit passes file names as they are, also `-notes.txt`
        words = [f"./{w}" if w.startswith("-") and os.path.lexists(w) else w for w in words]
    # Models may stand between the options of `check` and `waive`.
    parse = parser.parse_intermixed_args if name in ("check", "waive") else parser.parse_args
    return command, parse(words)


def _overview() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "mlia-gate",
        description="A merge check for neural networks that ship on Arm.",
        epilog="Exit codes: 0 the policy holds, 1 a rule failed, 2 something could not be decided.",
    )
    parser.add_argument("--version", action="version", version=f"mlia-gate {VERSION}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        if summary:
            commands.add_parser(name, help=summary)
    return parser


def main(argv: Sequence[str]) -> int:
    """Run one command, and return its exit code."""
    try:
        command, args = _parse(argv)
        code: int = command.run(args)
        sys.stdout.flush()
        return code
    except BrokenPipeError:
        return 2
    except (Exception, KeyboardInterrupt) as error:
        print(for_log(f"mlia-gate: {describe(error)}"), file=sys.stderr)
        return 2


def run() -> NoReturn:
    """Be the whole process."""
    gc.disable()  # the gate makes few cycles, so collecting them is wasted work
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
    os._exit(code)  # all is written, so Python need not take itself apart
