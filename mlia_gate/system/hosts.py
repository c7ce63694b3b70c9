"""Start jobs where this process may not fork: each goes to a new Python, which is its host.

A host that is still there after its job takes the next, so that Python and the engines are not
started again. Its own side is `serve` in `workers.py`.
"""

import contextlib
import os
import pickle
import subprocess
import sys

from mlia_gate.system.files import read_bytes

_SECRET_WORDS = ("TOKEN", "SECRET", "PASSWORD", "CREDENTIAL", "AUTH", "_KEY", "GIT_CONFIG")
_SCRIPT = (
    "import sys; sys.path[:] = sys.argv[2:]; "
    "from mlia_gate.system.workers import serve; serve(int(sys.argv[1]))"
)


def is_secret(variable: str) -> bool:
    return any(word in variable.upper() for word in _SECRET_WORDS)


def without_secrets() -> dict[str, str]:
    """Return the environment for a process that reads models."""
    return {name: value for name, value in os.environ.items() if not is_secret(name)}


class _Host:
    def __init__(self) -> None:
        # The host ends when this pipe closes, even if the gate itself is killed.
        lifeline, self._lifeline = os.pipe()
        try:
            self.process = subprocess.Popen(
                # -P keeps the working directory, which a pull request controls, off the path.
                [sys.executable, "-P", "-c", _SCRIPT, str(lifeline), *map(str, sys.path)],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=() if sys.platform == "win32" else (lifeline,),
                env=without_secrets(),
            )
        finally:
            os.close(lifeline)

    def take(self, path: str) -> None:
        assert self.process.stdin
        with contextlib.suppress(OSError):  # it has ended, which its exit code will tell
            self.process.stdin.write(os.fsencode(path).hex().encode() + b"\n")

    def end(self) -> int:
        assert self.process.stdin
        self.process.kill()
        self.process.stdin.close()
        os.close(self._lifeline)
        return self.process.wait()


class HostedJob:
    def __init__(self, host: _Host, path: str, idle: list[_Host]) -> None:
        self._host, self._idle = host, idle
        self._code_file = f"{path}.code"  # which a host writes if it outlives the job
        host.take(path)

    def has_ended(self) -> bool:
        return os.path.exists(self._code_file) or self._host.process.poll() is not None

    def stop(self) -> int:
        if not os.path.exists(self._code_file):
            return self._host.end()
        self._idle.append(self._host)
        return int(read_bytes(self._code_file))


class Hosts:
    """The hosts that wait for a job."""

    def __init__(self) -> None:
        self._idle: list[_Host] = []

    def start(self, job: object, path: str) -> HostedJob:
        """Start a job. The names of its files start with `path`."""
        with open(f"{path}.job", "wb") as file:
            pickle.dump(job, file)
        return HostedJob(self._idle.pop() if self._idle else _Host(), path, self._idle)

    def close(self) -> None:
        while self._idle:
            self._idle.pop().end()
