"""Time whole processes, in turn, so that each sees the same machine."""

import os
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

Argv = Sequence[str | Path]


@dataclass
class Work:
    commands: Sequence[Argv]  # several run two at a time
    folder: Path
    cached: bool = False
    codes: Sequence[int] = (0,)  # any other exit code means that the work was not done


@dataclass
class Timing:
    seconds: float  # the median
    mebibytes: float  # the largest process


def _run(command: Argv, work: Work, cache: str) -> float:
    environment = os.environ | {"XDG_CACHE_HOME": cache, "MLIA_GATE_CACHE_DIR": ""}
    with tempfile.TemporaryFile() as log:
        child = subprocess.Popen(command, cwd=work.folder, env=environment, stdout=log, stderr=log)
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
        if child.returncode not in work.codes:
            log.seek(0)
            raise SystemExit(f"{command} gave {child.returncode}:\n{log.read().decode()[-2000:]}")
    return usage.ru_maxrss / 1024


def _once(work: Work, cache: str) -> Timing:
    if not work.cached:
        shutil.rmtree(cache, ignore_errors=True)
    start = time.perf_counter()
    if len(work.commands) == 1:
        peak = _run(work.commands[0], work, cache)
    else:
        with ThreadPoolExecutor(2) as pool:
            peak = max(pool.map(lambda command: _run(command, work, cache), work.commands))
    return Timing(time.perf_counter() - start, peak)


def side_by_side(works: Sequence[Work], seconds: float) -> list[Timing]:
    """After one round to warm up, do at least three, and more while `seconds` last."""
    with tempfile.TemporaryDirectory() as caches:
        start, rounds = time.monotonic(), []
        while len(rounds) < 4 or time.monotonic() - start < seconds:
            rounds.append([_once(work, f"{caches}/{n}") for n, work in enumerate(works)])
    return [
        Timing(statistics.median(t.seconds for t in runs), max(t.mebibytes for t in runs))
        for runs in zip(*rounds[1:], strict=True)
    ]
