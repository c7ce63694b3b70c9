"""Answer requests: from the cache if it can, else from workers. Equal work is done once."""

import contextlib
import functools
import importlib
import math
from collections.abc import Callable, Generator, Iterable
from typing import Any

import msgspec
from msgspec.structs import astuple

from mlia_gate.data.options import Options, Progress
from mlia_gate.errors import GateError, Unknown
from mlia_gate.measure.requests import Request
from mlia_gate.plan.plan import Limits
from mlia_gate.system.cache import Cache, packed, unpacked
from mlia_gate.system.files import Scratch


class Session(contextlib.AbstractContextManager["Session"]):
    def __init__(self, limits: Limits, options: Options) -> None:
        self.cache, self.scratch, self.limits = Cache(options.cache), Scratch(), limits
        self._jobs = options.jobs
        self.runs_trials = options.what_if
        self.tell = options.tell
        self._done = self._total = 0
        self._install = functools.cache(functools.partial(_install, progress=options.progress))
        self.what_if_seconds = limits.what_if_time / 1000  # that are left

    def __exit__(self, *_: object) -> None:
        self.scratch.__exit__()
        self.cache.tidy()

    def knows(self, request: Request) -> bool:
        return self.cache.has(self._key(request))

    def ask(self, request: Request | Unknown) -> Any:
        return request if isinstance(request, Unknown) else self.fetch([request])[request]

    def fetch(
        self, requests: Iterable[Request], deadline: float = math.inf, preload: str = ""
    ) -> dict[Request, Any]:
        """Return a fact or an Unknown for each request.

        With a deadline they start in the order given, and those that it cuts off are left out.
        `preload` names an engine's function that imports what all of them need.
        """
        keys = {request: self._key(request) for request in requests}
        entries = ((request, self.cache.get(key)) for request, key in keys.items())
        facts = {each: _fact(each, unpacked(entry)) for each, entry in entries if entry}
        for request in keys:
            if request not in facts and (why := self._install(request.release())):
                facts[request] = why
        missing = [request for request in keys if request not in facts]
        if not missing:
            return facts
        if deadline == math.inf:
            missing.sort(key=lambda request: -request.weight())
        self._total += len(missing)
        with contextlib.closing(self._answers(missing, deadline, preload)) as answers:
            for index, answer in answers:
                request = missing[index]
                facts[request] = _fact(request, answer)
                if isinstance(answer, bytes) or answer.cause == "refused":
                    self.cache.put(keys[request], packed(answer))
                self._done += 1
        return facts

    def _answers(
        self, requests: list[Request], deadline: float, preload: str
    ) -> Generator[tuple[int, bytes | Unknown], None, None]:
        from mlia_gate.system import workers  # which a cached run does without

        cores = self._jobs or workers.default_parallelism()
        limits = self.limits.time / 1000, self.limits.memory, cores
        # The first one runs while the next one's engine is imported.
        jobs = (
            workers.Job(each.label, _function(each.function), astuple(each), *limits)
            for each in requests
        )
        if preload:
            return workers.run_preloaded(list(jobs), cores, _function(preload), self._tick)
        return workers.run(jobs, cores, deadline, self._tick)

    def _key(self, request: Request) -> str:
        return self.cache.key(request, request.environment())

    def _tick(self) -> None:
        self.tell(f"Measuring: {self._done} of {self._total} done")


def _install(release: str, progress: Progress | None) -> Unknown | None:
    if release:
        from mlia_gate.engines.vela import releases

        try:
            releases.ensure(release, progress)
        except GateError as error:
            return Unknown.of(error)
    return None


def _fact(request: Request, answer: bytes | Unknown) -> Any:
    if isinstance(answer, Unknown):
        return answer
    return msgspec.msgpack.decode(answer, type=request.answer)


def _function(name: str) -> Callable[..., Any]:
    module, _, last = name.rpartition(".")
    function: Callable[..., Any] = getattr(
        importlib.import_module(f"mlia_gate.engines.{module}"), last
    )
    return function
