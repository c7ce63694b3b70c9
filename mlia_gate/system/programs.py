"""Run a Python program from a job, in a Python of its own that ends with the job.

On Linux a launcher imports the program once, and each run is a fork of that. Its side is
`launcher.py`.
"""

import contextlib
import json
import os
import socket
import subprocess
import sys
from collections.abc import Sequence

from msgspec import Struct

from mlia_gate.system import workers
from mlia_gate.system.files import Scratch
from mlia_gate.system.hosts import without_secrets

# Isolated, and unbuffered so that the last line of its output is the last thing that happened.
_PYTHON = (sys.executable, "-I", "-S", "-u", "-Xutf8", "-Wignore")
_START = (
    "import runpy, sys; package = sys.argv.pop(1); sys.path += sys.argv.pop(1).split('\\n'); "
    "runpy.run_module(package, run_name='__main__')"
)
_LAUNCHER = os.path.join(os.path.dirname(__file__), "launcher.py")
_ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1"}  # which also makes it safe to fork after numpy


class Program(Struct, frozen=True):
    package: str  # as `python -m` takes it
    folders: tuple[str, ...]  # its path has only these, and the standard library

    @property
    def words(self) -> tuple[str, str]:
        return self.package, "\n".join(self.folders)


def run(program: Program, arguments: Sequence[str], folder: str) -> tuple[int, str]:
    """Inside a job: run a program in a folder. Return its exit code and its output."""
    workers.printed()
    lifeline, held = os.pipe()
    try:
        code = _run_forked(workers.launcher(), arguments, folder, lifeline)
        if code is None:
            code = _run_anew(program, arguments, folder, lifeline)
        return code, workers.printed()
    finally:
        os.close(lifeline)
        os.close(held)


def _run_anew(program: Program, arguments: Sequence[str], folder: str, lifeline: int) -> int:
    command = [*_PYTHON, "-c", _START, *program.words, *arguments]
    process = subprocess.Popen(
        command, cwd=folder, env=os.environ | _ONE_THREAD, stdin=lifeline, stdout=1, stderr=1
    )
    with workers.tied_to_the_job(process.pid, lifeline):
        return process.wait()


def _run_forked(address: str, arguments: Sequence[str], folder: str, lifeline: int) -> int | None:
    """Return the exit code, or None if there is no launcher or it has ended."""
    if sys.platform != "linux" or not address:
        return None
    import resource  # noqa: PLC0415 - Windows lacks it

    request = json.dumps([folder, arguments, resource.getrlimit(resource.RLIMIT_DATA)])
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as connection:
        try:
            connection.connect(address)
            socket.send_fds(connection, [request.encode()], [lifeline, 1])
            with workers.tied_to_the_job(int(connection.recv(32)), lifeline):
                return int(connection.recv(32))
        except (OSError, ValueError):
            return None


class Launchers(contextlib.ExitStack):
    """The launchers of one run. Closing this ends them."""

    def __init__(self) -> None:
        super().__init__()
        self._scratch = self.enter_context(Scratch())  # which only this user can enter
        self._addresses: dict[Program, str] = {}

    def address(self, program: Program) -> str:
        """Return where a program's launcher listens, or nothing if it cannot have one."""
        if program not in self._addresses:
            self._addresses[program] = ""
            if workers.forks_are_allowed():
                with contextlib.suppress(OSError):  # a socket's path has to be short
                    self._addresses[program] = self._start(program)
        return self._addresses[program]

    def _start(self, program: Program) -> str:
        """Listen first, so that jobs can connect while the launcher imports."""
        address = self._scratch.path()
        lifeline, held = os.pipe()
        self.callback(os.close, lifeline)
        self.callback(os.close, held)
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
            listener.bind(address)
            listener.listen()
            process = subprocess.Popen(
                [*_PYTHON, _LAUNCHER, *program.words, str(listener.fileno())],
                cwd=os.path.dirname(address),
                env=without_secrets() | _ONE_THREAD,
                stdin=lifeline,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[listener.fileno()],
            )
        self.callback(process.wait)
        self.callback(process.kill)
        workers.end_with(lifeline, process.pid)
        return address
