"""Answer requests: from the cache if it can, else from workers. Equal work is done once."""

import contextlib
import functools
import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import msgspec

from mlia_gate.data.options import Options, Resources
from mlia_gate.errors import Unknown
from mlia_gate.measure.requests import Request
from mlia_gate.system.cache import Cache, packed, unpacked
from mlia_gate.system.files import Scratch

if TYPE_CHECKING:
    from mlia_gate.measure.running import Runner


class Session(contextlib.AbstractContextManager["Session"]):
    def __init__(self, resources: Resources, options: Options) -> None:
        self.resources, self.options = resources, options
        self.cache, self.scratch = Cache(options.cache), Scratch()
        self.what_if_seconds_left = resources.what_if_time / 1000
        self._cleanup = contextlib.ExitStack()

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()
        self.scratch.__exit__()
        self.cache.tidy()

    def knows(self, request: Request) -> bool:
        """Tell whether the cache has the answer."""
        return self.cache.has(self._key(request))

    def ask(self, request: Request | Unknown) -> Any:
        """Return the fact for one request, or an Unknown."""
        return request if isinstance(request, Unknown) else self.fetch([request])[request]

    def fetch(
        self, requests: Iterable[Request], deadline: float = math.inf, preload: str = ""
    ) -> dict[Request, Any]:
        """Return a fact or an Unknown for each request.

        With a deadline they start in the order given, and those that it cuts off are left out.
        `preload` names an engine's function that imports what all of them need.
        """
        keys = {request: self._key(request) for request in dict.fromkeys(requests)}
        facts: dict[Request, Any] = {}
        missing = []
        for request, key in keys.items():
            if entry := self.cache.get(key):
                facts[request] = _fact(request, unpacked(entry))
            else:
                missing.append(request)
        if missing:
            with contextlib.closing(self._runner.answers(missing, deadline, preload)) as answers:
                for request, answer in answers:
                    facts[request] = _fact(request, answer)
                    if isinstance(answer, bytes) or answer.cause == "refused":
                        self.cache.put(keys[request], packed(answer))
        return facts

    @functools.cached_property
    def _runner(self) -> "Runner":
        from mlia_gate.measure.running import Runner  # noqa: PLC0415 - it starts the engines

        return self._cleanup.enter_context(Runner(self.resources, self.options))

    def _key(self, request: Request) -> str:
        return self.cache.key(request, request.environment())


def _fact(request: Request, answer: bytes | Unknown) -> Any:
    if isinstance(answer, Unknown):
        return answer
    return msgspec.msgpack.decode(answer, type=request.answer)
