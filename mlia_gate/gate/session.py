"""Get facts: from the cache if they are there, else from workers. Equal work is done once."""

import contextlib
import importlib
import math
from collections.abc import Callable, Iterable
from typing import Any

import msgspec

from mlia_gate.policy.settings import Limits
from mlia_gate.system import workers
from mlia_gate.system.cache import Cache
from mlia_gate.system.files import Scratch
from mlia_gate.system.workers import Failure, Job

Progress = Callable[[int, int], None]  # jobs done, and jobs known so far


class Task(msgspec.Struct, frozen=True):
    key: str
    label: str
    probe: str  # `module.function` under `probes`, which is only imported on a cache miss
    args: tuple[Any, ...]
    answer: Any  # the type of the fact
    weight: int  # about how long it takes, relative to the others


class Session:
    def __init__(
        self,
        cache: Cache,
        scratch: Scratch,
        limits: Limits,
        jobs: int | None,
        progress: Progress | None,
    ) -> None:
        self.cache, self.scratch, self.limits = cache, scratch, limits
        self._parallel = jobs or workers.default_parallelism()
        self._progress = progress
        self._done = self._total = 0
        self.what_if_seconds = limits.what_if_time / 1000  # that are left

    def cached(self, task: Task) -> Any:
        entry = self.cache.get(task.key)
        return None if entry is None else msgspec.msgpack.decode(entry, type=task.answer)

    def fetch(
        self, tasks: Iterable[Task], deadline: float = math.inf, preload: str = ""
    ) -> dict[str, Any]:
        """Return a fact or a Failure for each key, except for those that the deadline cut off.

        `preload` names a probe's function that imports what all the tasks need.
        """
        unique = {task.key: task for task in tasks}
        facts = {
            key: fact for key, task in unique.items() if (fact := self.cached(task)) is not None
        }
        missing = [task for key, task in unique.items() if key not in facts]
        if not missing:
            return facts
        missing.sort(key=lambda task: -task.weight)
        seconds, memory = self.limits.time / 1000, self.limits.memory
        jobs = [
            Job(task.label, _function(task.probe), task.args, seconds, memory) for task in missing
        ]
        self._total += len(jobs)
        if preload:
            answers = workers.run_preloaded(jobs, self._parallel, _function(preload), self._tick)
        else:
            answers = workers.run(jobs, self._parallel, deadline, self._tick)
        with contextlib.closing(answers):
            for index, answer in answers:
                task = missing[index]
                if isinstance(answer, Failure):
                    facts[task.key] = answer
                else:
                    facts[task.key] = msgspec.msgpack.decode(answer, type=task.answer)
                    self.cache.put(task.key, answer)
                self._done += 1
        return facts

    def _tick(self) -> None:
        if self._progress:
            self._progress(self._done, self._total)


def _function(probe: str) -> Callable[..., Any]:
    module, _, name = probe.rpartition(".")
    function: Callable[..., Any] = getattr(
        importlib.import_module(f"mlia_gate.engines.{module}"), name
    )
    return function
