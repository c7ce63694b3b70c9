"""Measure and judge the models a batch at a time, so that memory stays flat."""

from collections.abc import Iterator, Sequence

from mlia_gate.gate import cases, judge, loading, selection
from mlia_gate.gate.comparison import Comparison
from mlia_gate.gate.session import Session
from mlia_gate.gate.waivers import Waivers
from mlia_gate.model import formats
from mlia_gate.model.graph import Graph
from mlia_gate.policy.settings import Limit, Policy, Settings
from mlia_gate.results import Result
from mlia_gate.rules import keyless
from mlia_gate.rules.subject import Model

_SIZE = 48


class Batches:
    def __init__(
        self, session: Session, policy: Policy, comparison: Comparison, figures: bool, what_if: bool
    ) -> None:
        self._session, self._policy, self._comparison = session, policy, comparison
        self._figures, self._what_if = figures, what_if
        self._sources = selection.sources(comparison.selection.models)
        self.waivers = Waivers(policy.waivers)
        self.modified: set[str] = set()
        self.unreadable: set[str] = set()
        self.converted = False

    def results(self, names: Sequence[str]) -> Iterator[Result]:
        # All that needs TensorFlow goes into the first batch, so that it is imported once.
        kinds = {name: formats.of_path(self._policy.locate(name)) for name in names}
        slow = {name for name in names if kinds[name] in ("keras", "saved-model")}
        self.converted = bool(slow)
        ordered = sorted(names, key=lambda name: name not in slow)
        size = _SIZE + len(slow)
        while ordered:
            batch, ordered, size = ordered[:size], ordered[size:], _SIZE
            yield from self._judged(batch)

    def _judged(self, names: Sequence[str]) -> list[Result]:
        models = {name: self._described(name) for name in names}
        base = self._comparison.base
        batch = cases.gather(self._session, self._policy, models, base, self._figures)
        self.modified |= {case.name for case in batch if case.modified}
        self.unreadable |= {case.name for case in batch if not isinstance(case.loaded, Model)}
        results = [
            result
            for case in batch
            for result in judge.results(case, self.waivers, self._source_of, self._figures)
        ]
        if not self._what_if:
            return results
        from mlia_gate.gate import what_if

        return what_if.for_failures(self._session, batch, results)

    def _described(self, name: str) -> tuple[Settings, loading.Source]:
        settings = self._policy.settings(self._comparison.judged_as.get(name, name))
        root = self._comparison.selection.root_for(self._policy, name)
        return settings, cases.source_of(self._policy, name, settings, root)

    def _source_of(self, name: str, graph: Graph, limit: Limit) -> str | None:
        """Name the source of a compiled model, if the same rule judges it on the same NPU."""
        for candidate in self._sources.get(name, ()):
            settings, source = self._described(candidate)
            model = loading.load(self._session, [source])[source]
            if not isinstance(model, Model) or model.graph.compiled:
                continue
            if _interface(model.graph) == _interface(graph) and any(
                other.rule is limit.rule and other.blocking >= limit.blocking
                for target in settings.targets
                if keyless.matches(graph, target)
                for other in settings.on(target)
            ):
                return candidate
        return None


def _interface(graph: Graph) -> list[list[int]]:
    main = graph.subgraphs[0]
    return [
        [main.tensors[index].elements for index in side] for side in (main.inputs, main.outputs)
    ]
