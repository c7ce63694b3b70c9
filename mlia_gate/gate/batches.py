"""Measure and judge the models a batch at a time, so that memory stays flat."""

from collections.abc import Iterator, Sequence
from functools import cached_property

from mlia_gate.data.results import Result
from mlia_gate.formats import table as formats
from mlia_gate.gate import cases, judge, twins
from mlia_gate.gate.comparison import Comparison
from mlia_gate.gate.session import Session
from mlia_gate.gate.waivers import Waivers
from mlia_gate.policy.settings import Limit, Policy
from mlia_gate.rules import keyless
from mlia_gate.rules.subject import Subject

_SIZE = 48


class Batches:
    def __init__(
        self, session: Session, policy: Policy, comparison: Comparison, figures: bool, what_if: bool
    ) -> None:
        self._session, self._policy, self._comparison = session, policy, comparison
        self._figures, self._what_if = figures, what_if
        self.waivers = Waivers(policy.waivers)
        self.modified: set[str] = set()
        self.judged: set[str] = set()  # by the names that the policy knows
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
        batch = self._gathered(names, self._figures)
        self.modified |= {case.name for case in batch if case.modified}
        self.judged |= {case.settings.model for case in batch if case.subjects}
        results = [
            result
            for case in batch
            for result in judge.results(case, self.waivers, self._source_of, self._figures)
        ]
        if not self._what_if:
            return results
        from mlia_gate.advise import what_if

        return what_if.for_failures(self._session, batch, results)

    def _gathered(self, names: Sequence[str], figures: bool) -> list[cases.Case]:
        policy, comparison = self._policy, self._comparison
        models = {}
        for name in names:
            settings = policy.settings(comparison.known_as.get(name, name))
            root = comparison.selection.root_for(policy, name)
            models[name] = settings, cases.source_of(policy, name, settings, root)
        return cases.gather(self._session, policy, models, comparison.base, figures)

    def _source_of(self, name: str, compiled: Subject, limit: Limit) -> str | None:
        """Name the source of a compiled model, if the same rule judges it on the same NPU."""
        for candidate in self._twins[name]:
            (case,) = self._gathered([candidate], figures=False)
            for source in case.subjects:
                same_npu = source.target and keyless.matches(compiled.graph, source.target)
                if same_npu and twins.stands_for(
                    source, case.settings.on(source.target), compiled, limit
                ):
                    return candidate
        return None

    @cached_property
    def _twins(self) -> dict[str, list[str]]:
        return twins.candidates(self._comparison.selection.models)
