"""Run each job in a process of its own, so that a crash or a hang costs only that job.

multiprocessing would not do, since its spawn mode runs the caller's main script again.
"""

import contextlib
import gc
import importlib
import itertools
import os
import pickle
import select
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Sequence
from typing import Any, NoReturn, Protocol

import msgspec

from mlia_gate.errors import Cause, GateError, Unknown
from mlia_gate.system.cache import packed, unpacked
from mlia_gate.system.files import Scratch, read_bytes, write_atomically
from mlia_gate.system.hosts import Hosts, is_secret

# A caller that has one of these may have threads that Python does not see.
_FRAMEWORKS = ("tensorflow", "keras", "torch", "jax")
_CANNOT_WRITE = 74
_HAS_LIFELINES = sys.platform == "linux"  # its kernel can end a process when a pipe closes
_TICK_SECONDS = 0.1
_CRASHED = "crashed on this model"
_own_path = ""  # inside a job: how the names of its files start
_own_job: "Job"


class Job(msgspec.Struct, frozen=True):
    label: str  # who did the work, for messages: "Vela"
    function: Callable[..., object]  # at the top level of a module
    args: tuple[Any, ...]
    seconds: float
    memory: int
    cores: int = 1  # that it may keep busy
    on_crash: str = _CRASHED  # what messages say then
    has_policy_limits: bool = True  # so messages can say which key raises them
    shares_process: bool = False  # where none can be forked, it may follow others in one process
    module: str = ""  # that it imports. That is done once, before the first fork
    launcher: str = ""  # the address of one that has imported the program that it runs

    def over(self, key: str, what: str) -> str:
        """Say that the job went over a limit, and which key raises that."""
        advice = f" Raise `{key}` under [limits] in the policy." if self.has_policy_limits else ""
        return what + advice


class _Process(Protocol):
    def has_ended(self) -> bool: ...
    def stop(self) -> int: ...  # it returns the exit code


def default_parallelism() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def printed() -> str:
    """Inside a job: what it has printed since the last call, native code included."""
    sys.stdout.flush()
    with open(f"{_own_path}.log", "r+b") as log:
        text = log.read().decode(errors="replace")
        log.truncate(0)
    return text.replace("\r\n", "\n")


def scratch_file() -> str:
    """Inside a job: a path for it to write, which is cleared away even if the job is killed."""
    return f"{_own_path}.scratch"


def scratch_folder() -> str:
    """Inside a job: a folder that it may make others in, which the gate clears away."""
    return os.path.dirname(_own_path)


def cores() -> int:
    """Inside a job: how many threads it may keep busy."""
    return _own_job.cores


def isolated(
    label: str, on_crash: str, function: Callable[..., object], *args: object
) -> bytes | Unknown:
    """Inside a job: run another with the same limits, so that its crash is only an answer."""
    _keep_temporary_files_here()
    job = Job(label, function, args, _own_job.seconds, _own_job.memory, on_crash=on_crash)
    ((_, answer),) = run([job], 1)
    return answer


def _keep_temporary_files_here() -> None:
    tempfile.tempdir = os.environ["TMPDIR"] = scratch_folder()


def launcher() -> str:
    """Inside a job: the address of the launcher for the program that it runs, if it has one."""
    return _own_job.launcher


@contextlib.contextmanager
def tied_to_the_job(process: int, lifeline: int) -> Iterator[None]:
    """Inside a job: have a process, which holds this pipe, end if the job is ended meanwhile."""
    with contextlib.suppress(ProcessLookupError):  # a launcher's fork may be through already
        end_with(lifeline, process)
    write_atomically(f"{_own_path}.pid", str(process).encode())
    yield
    os.remove(f"{_own_path}.pid")


def run(
    jobs: Iterable[Job],
    parallel: int,
    deadline: float = float("inf"),
    tick: Callable[[], None] = lambda: None,
    hosts: Hosts | None = None,
) -> Generator[tuple[int, bytes | Unknown], None, None]:
    """Start jobs in order. As each ends, yield its index and its result in MessagePack.

    At the deadline, a `time.monotonic()`, the jobs that are left are dropped.
    `tick` is called a few times a second. `hosts` lets several runs share their hosts.
    """
    waiting = enumerate(jobs)
    running: dict[int, _Worker] = {}
    next_tick = 0.0
    with Scratch() as scratch, contextlib.closing(Hosts()) as own_hosts:
        try:
            while time.monotonic() < deadline:
                for index, job in itertools.islice(waiting, parallel - len(running)):
                    running[index] = _Worker(job, scratch.path(), hosts or own_hosts)
                if not running:
                    return
                ended = [index for index, worker in running.items() if worker.ended()]
                for index in ended:
                    yield index, running.pop(index).result()
                if time.monotonic() > next_tick:
                    next_tick = time.monotonic() + _TICK_SECONDS
                    tick()
                if not ended:
                    _wait_for_any(running.values())
        finally:
            for worker in running.values():
                worker.stop()


def _wait_for_any(workers: Collection["_Worker"]) -> None:
    """Sleep until a job may have ended. A fork closes its pipe then, but a host gives no sign."""
    forks = [worker.process for worker in workers if isinstance(worker.process, _Fork)]
    if sys.platform == "linux" and len(forks) == len(workers):
        pipes = select.poll()
        for fork in forks:
            pipes.register(fork.lifeline, select.POLLERR)
        pipes.poll(_TICK_SECONDS * 1000)
    else:
        age = time.monotonic() - max(worker.started for worker in workers)
        time.sleep(min(max(age / 100, 0.0003), 0.01))


def run_preloaded(
    jobs: Sequence[Job], parallel: int, preload: Callable[[], None], tick: Callable[[], None]
) -> Generator[tuple[int, bytes | Unknown], None, None]:
    """Like `run`, for jobs that need a slow import. One worker makes it, and forks for each job.

    Where it cannot fork, a few workers make it, and each then does several jobs.
    """
    seconds = sum(job.seconds for job in jobs) + 120
    memory = 2 * jobs[0].memory + 2**32
    whole = Job(jobs[0].label, _run_all, (jobs, parallel, preload), seconds, memory)
    ((_, answers),) = run([whole], 1, tick=tick)
    if isinstance(answers, Unknown):
        yield from ((index, answers) for index in range(len(jobs)))
    else:
        for index, answer in msgspec.msgpack.decode(answers):
            yield index, unpacked(answer)


def _run_all(jobs: Sequence[Job], parallel: int, preload: Callable[[], None]) -> object:
    _keep_temporary_files_here()
    if _may_fork():
        preload()
    sharing = [msgspec.structs.replace(job, shares_process=True) for job in jobs]
    return [(index, packed(answer)) for index, answer in run(sharing, parallel)]


class _Worker:
    def __init__(self, job: Job, path: str, hosts: Hosts) -> None:
        self._job, self._path = job, path
        self.started = time.monotonic()
        self._late = False
        self.process: _Process = _Fork(job, path) if _may_fork() else hosts.start(job, path)

    def ended(self) -> bool:
        if self.process.has_ended():
            return True
        self._late = time.monotonic() - self.started > self._job.seconds
        return self._late

    def stop(self) -> int:
        """End the job if it still runs, and return its exit code."""
        code = self.process.stop()
        if not _HAS_LIFELINES:  # so a program that the job runs would go on
            with contextlib.suppress(OSError):
                os.kill(int(read_bytes(f"{self._path}.pid")), signal.SIGTERM)
        return code

    def result(self) -> bytes | Unknown:
        code = self.stop()
        try:
            if code == 0 and not self._late:
                return unpacked(read_bytes(f"{self._path}.result"))
            cause, what = self._fate(code)
        except FileNotFoundError:
            cause, what = "crashed", "stopped without an answer."
        finally:
            for suffix in (".result", ".log", ".scratch", ".job", ".code"):
                with contextlib.suppress(OSError):
                    os.remove(self._path + suffix)
        return Unknown(cause, f"{self._job.label} {what}")

    def _fate(self, code: int) -> tuple[Cause, str]:
        if self._late:
            return "unchecked", self._job.over(
                "time", f"did not finish within {self._job.seconds:g} s."
            )
        if code == _CANNOT_WRITE:
            return "unchecked", "could not write to the temporary folder. Is it full?"
        if self._out_of_memory():
            return "unchecked", self._job.over("memory", "ran out of memory.")
        return fate(code, self._job.on_crash)

    def _out_of_memory(self) -> bool:
        with open(f"{self._path}.log", "rb") as log:
            log.seek(max(0, os.fstat(log.fileno()).st_size - 4096))
            last = log.read().lower()
        return any(sign in last for sign in (b"bad_alloc", b"out of memory", b"cannot allocate"))


def fate(code: int, on_crash: str = _CRASHED) -> tuple[Cause, str]:
    """What a process's exit code means. Only a crash says something about the model."""
    how = signal.strsignal(-code) if code < 0 else f"exit code {code}"
    if code in (-9, -signal.SIGTERM, -signal.SIGINT):
        return "unchecked", f"was stopped from outside ({how})."
    return "crashed", f"{on_crash} ({how})."


def forks_are_allowed() -> bool:
    return sys.platform == "linux" and os.environ.get("MLIA_GATE_WORKERS") != "spawn"


def _may_fork() -> bool:
    """Forking is quick, but only safe on Linux and with one thread."""
    foreign = not _own_path and any(name in sys.modules for name in _FRAMEWORKS)
    return forks_are_allowed() and not foreign and threading.active_count() == 1


class _Fork:
    def __init__(self, job: Job, path: str) -> None:
        if job.module:
            with contextlib.suppress(ImportError):  # the job meets this too, and reports it
                importlib.import_module(job.module)
        self._code: int | None = None
        # The child ends when this pipe closes, even if the gate itself is killed.
        lifeline, self.lifeline = os.pipe()
        try:
            self._pid = os.fork()
            if self._pid == 0:
                os.close(self.lifeline)
                _work_and_exit(job, path, lifeline)
        finally:
            os.close(lifeline)

    def _reap(self, options: int) -> int | None:
        if self._code is None:
            pid, status = os.waitpid(self._pid, options)
            self._code = os.waitstatus_to_exitcode(status) if pid else None
        return self._code

    def has_ended(self) -> bool:
        return self._reap(os.WNOHANG) is not None

    def stop(self) -> int:
        if self._code is None:
            os.kill(self._pid, signal.SIGKILL)
        return self.wait()

    def wait(self) -> int:
        code = self._reap(0) or 0
        os.close(self.lifeline)
        return code


def serve(lifeline: int) -> None:
    """Be a host: do each job whose path arrives, in a forked child where that is possible."""
    end_with(lifeline, os.getpid())
    for line in sys.stdin:
        path = os.fsdecode(bytes.fromhex(line))
        job: Job = pickle.loads(read_bytes(f"{path}.job"))
        if job.shares_process:
            code = _work(job, path, lifeline)
        elif _may_fork():
            gc.disable()  # a collection would only copy the host's pages into the child
            code = _Fork(job, path).wait()
        else:
            _work_and_exit(job, path, lifeline)
        try:
            write_atomically(f"{path}.code", str(code).encode())
        except OSError:
            os._exit(_CANNOT_WRITE)


def _work_and_exit(job: Job, path: str, lifeline: int) -> NoReturn:
    """A child's whole life. It never returns into the parent's code."""
    code = 1
    try:
        code = _work(job, path, lifeline)
    finally:
        os._exit(code)


def _work(job: Job, path: str, lifeline: int) -> int:
    """Do a job in this process, write its result, and return an exit code."""
    global _own_path, _own_job
    _own_path, _own_job = path, job
    try:
        log = os.open(f"{path}.log", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        os.dup2(log, 1)
        os.dup2(log, 2)
        sys.stdout = sys.stderr = open(log, "w", encoding="utf-8", errors="replace")  # noqa: SIM115
        for name in list(filter(is_secret, os.environ)):
            del os.environ[name]
        _confine(job, lifeline)
        with open(f"{path}.result", "wb") as file:
            file.write(packed(_answer(job)))
    except OSError:
        return _CANNOT_WRITE
    return 0


def _answer(job: Job) -> bytes | Unknown:
    try:
        return msgspec.msgpack.encode(job.function(*job.args))
    except MemoryError:
        return Unknown("unchecked", f"{job.label} {job.over('memory', 'ran out of memory.')}")
    except GateError as error:
        return Unknown.of(error)
    except Exception as error:
        return Unknown("unchecked", f"{job.label} failed: {type(error).__name__}: {error}")


def end_with(lifeline: int, process: int) -> None:
    """Have the kernel end a process when the other end of this pipe closes."""
    if sys.platform == "linux":
        import fcntl  # noqa: PLC0415 - Windows lacks it

        fcntl.fcntl(lifeline, fcntl.F_SETOWN, process)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)


def _confine(job: Job, lifeline: int) -> None:
    if sys.platform == "win32":
        return
    import resource  # noqa: PLC0415 - Windows lacks it

    if faulthandler := sys.modules.get("faulthandler"):
        faulthandler.disable()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGIO, signal.SIGALRM):
        signal.signal(number, signal.SIG_DFL)
    signal.alarm(int(min(job.seconds, 10**8)) + 10)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if sys.platform == "linux":
        end_with(lifeline, os.getpid())
        with open("/proc/self/statm", "rb") as statm:
            inherited = int(statm.read().split()[5]) * resource.getpagesize()
        _, hard = resource.getrlimit(resource.RLIMIT_DATA)
        limit = inherited + job.memory
        resource.setrlimit(resource.RLIMIT_DATA, (limit if hard < 0 else min(limit, hard), hard))
