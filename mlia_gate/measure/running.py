"""Run requests in worker processes. Only a request that the cache cannot answer gets here."""

import contextlib
import functools
import importlib
import math
from collections.abc import Callable, Generator, Sequence
from typing import TYPE_CHECKING, Any

from msgspec.structs import astuple

from mlia_gate.data.options import Options, Resources
from mlia_gate.data.targets import Board
from mlia_gate.engines import installed, vela_config
from mlia_gate.errors import GateError, Unknown
from mlia_gate.measure.requests import Compile, Request
from mlia_gate.system import workers
from mlia_gate.system.hosts import Hosts

if TYPE_CHECKING:
    from mlia_gate.measure.vela_commands import VelaCommands


class Runner(contextlib.ExitStack):
    """Closing it ends the processes that it keeps for later jobs."""

    def __init__(self, resources: Resources, options: Options) -> None:
        super().__init__()
        self._resources, self._options = resources, options
        self._cores = options.jobs or workers.default_parallelism()
        self._done = self._total = 0
        self._hosts = self.enter_context(contextlib.closing(Hosts()))
        self._prepare_vela = functools.cache(self._prepare_for)

    def answers(
        self, requests: Sequence[Request], deadline: float, preload: str
    ) -> Generator[tuple[Request, bytes | Unknown], None, None]:
        """Yield each request with its encoded answer, as soon as it has one."""
        ready = []
        for request in requests:
            release = request.release()
            if release and (why := self._commands.why_not_installed(release)):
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
        # They are made one by one, so that the first runs while the next one's engine is imported.
        jobs = map(self._job, requests)
        if preload:
            return workers.run_preloaded(list(jobs), self._cores, _engine(preload), self._tick)
        return workers.run(jobs, self._cores, deadline, self._tick, self._hosts)

    def _job(self, request: Request) -> workers.Job:
        return workers.Job(
            request.label,
            _engine(request.function),
            astuple(request),
            seconds=self._resources.time / 1000,
            memory=self._resources.memory,
            cores=self._cores,
            module=request.module,
            launcher=self._prepare_vela(request.board) if isinstance(request, Compile) else "",
        )

    def _prepare_for(self, board: Board) -> str:
        """Do once what each compile would repeat. Return the launcher, if it takes the command."""
        with contextlib.suppress(GateError):  # the job meets this too, and reports it
            vela_config.resolve(board)  # which keeps the parsed configuration
        return "" if installed.uses_core(board) else self._commands.launcher(board)

    @functools.cached_property
    def _commands(self) -> "VelaCommands":
        from mlia_gate.measure.vela_commands import VelaCommands  # noqa: PLC0415 - few runs need it

        return self.enter_context(VelaCommands(self._options.progress))

    def _tick(self) -> None:
        self._options.tell(f"Measuring: {self._done} of {self._total} done")
        if self._options.while_idle and self._total - self._done <= self._cores:
            self._options.while_idle()


def _engine(function: str) -> Callable[..., Any]:
    """Import a function by its name under `engines`."""
    module, _, name = function.rpartition(".")
    found: Callable[..., Any] = getattr(
        importlib.import_module(f"mlia_gate.engines.{module}"), name
    )
    return found
