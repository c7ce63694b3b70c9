"""Run requests in worker processes. Only a request that the cache cannot answer gets here."""

import importlib
import math
from collections.abc import Callable, Generator, Sequence
from typing import Any

from msgspec.structs import astuple

from mlia_gate.data.options import Options, Resources
from mlia_gate.engines import installed
from mlia_gate.engines.vela import command, releases
from mlia_gate.errors import GateError, Unknown
from mlia_gate.measure.requests import Compile, Request
from mlia_gate.system import workers
from mlia_gate.system.hosts import Hosts
from mlia_gate.system.programs import Launchers


class Runner:
    def __init__(self, resources: Resources, options: Options) -> None:
        self._resources, self._options = resources, options
        self._done = self._total = 0
        self._install_errors: dict[str, Unknown | None] = {"": None}  # by the release of Vela
        self._hosts, self._launchers = Hosts(), Launchers()

    def close(self) -> None:
        self._hosts.close()
        self._launchers.close()

    def answers(
        self, requests: Sequence[Request], deadline: float, preload: str
    ) -> Generator[tuple[Request, bytes | Unknown], None, None]:
        """Yield each request with its encoded answer, as soon as it has one."""
        ready = []
        for request in requests:
            if why := self._why_not_installed(request.release()):
                yield request, why
            else:
                ready.append(request)
        if not ready:
            return
        if deadline == math.inf:
            ready.sort(key=lambda request: -request.weight())
        self._total += len(ready)
        ended = self._start(ready, deadline, preload)
        try:
            for index, answer in ended:
                self._done += 1
                yield ready[index], answer
        finally:
            ended.close()

    def _start(
        self, requests: list[Request], deadline: float, preload: str
    ) -> Generator[tuple[int, bytes | Unknown], None, None]:
        cores = self._options.jobs or workers.default_parallelism()
        allowed = self._resources.time / 1000, self._resources.memory, cores
        # They are made one by one, so that the first runs while the next one's engine is imported.
        jobs = (
            workers.Job(
                request.label,
                _engine(request.function),
                astuple(request),
                *allowed,
                module=request.module,
                launcher=self._launcher(request),
            )
            for request in requests
        )
        if preload:
            return workers.run_preloaded(list(jobs), cores, _engine(preload), self._show_progress)
        return workers.run(jobs, cores, deadline, self._show_progress, self._hosts)

    def _launcher(self, request: Request) -> str:
        """Return the address of a launcher, for a request that takes Vela's command."""
        if isinstance(request, Compile) and not installed.uses_core(request.board):
            return self._launchers.address(command.program(request.board))
        return ""

    def _why_not_installed(self, release: str) -> Unknown | None:
        """Install a release of Vela, the first time that it is needed. Return why that failed."""
        if release not in self._install_errors:
            try:
                releases.ensure(release, self._options.progress)
                self._install_errors[release] = None
            except GateError as error:
                self._install_errors[release] = Unknown.of(error)
        return self._install_errors[release]

    def _show_progress(self) -> None:
        self._options.tell(f"Measuring: {self._done} of {self._total} done")


def _engine(function: str) -> Callable[..., Any]:
    """Import a function by its name under `engines`."""
    module, _, name = function.rpartition(".")
    found: Callable[..., Any] = getattr(
        importlib.import_module(f"mlia_gate.engines.{module}"), name
    )
    return found
