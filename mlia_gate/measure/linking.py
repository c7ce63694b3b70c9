"""Firmware links an array as it is, so an array of an uncompiled model has no use of an NPU."""

from collections.abc import Collection

from msgspec.structs import replace

from mlia_gate.errors import Unknown
from mlia_gate.measure.measured import Batch, Case, Measured
from mlia_gate.plan.plan import Source
from mlia_gate.rules.generated import is_array_for_the_cpu
from mlia_gate.rules.subject import known


def possible_sources(batch: Batch) -> set[str]:
    """Return the models that may turn out to be the source of a compiled one."""
    sources = (measured.model.source for measured in batch.values())
    return {source.name for source in sources if isinstance(source, Source)}


def sources_of_compiled(batch: Batch) -> set[str]:
    """Return the models that the policy or the bytes show to be the source of a compiled one."""
    return {
        measured.model.source.name
        for measured in batch.values()
        if isinstance(measured.model.source, Source) and _is_compiled_from_its_source(measured)
    }


def _is_compiled_from_its_source(measured: Measured) -> bool:
    """Tell whether Vela made a file of its source. The hook assumes so of one that is not built."""
    graph, derivation = measured.general.subject.network.graph, measured.general.subject.derivation
    if isinstance(graph, Unknown):
        return graph.cause == "unbuilt"
    if not (graph.from_vela or graph.compiled) or isinstance(derivation, Unknown | None):
        return False
    return derivation.is_given or bool(derivation.made_on)


def as_linked(batch: Batch, sources: Collection[str]) -> Batch:
    """Mark the arrays with nothing for an NPU, and keep each to the targets where it can run.

    Those among `sources` are Vela's input, and are left as they are.
    """
    return {
        name: _as_linked(measured) if name not in sources and _is_unsettled(measured) else measured
        for name, measured in batch.items()
    }


def _is_unsettled(measured: Measured) -> bool:
    subject = measured.general.subject
    return measured.model.is_linked and is_array_for_the_cpu(subject) and not subject.is_linked


def _as_linked(measured: Measured) -> Measured:
    """Drop an array's cases on an NPU, unless it has no others, or has been through Vela."""
    targets = (case.subject.target for case in measured.on_targets)
    npus = tuple(target for target in targets if target and target.board)
    graph = known(measured.general.subject.network.graph)
    keeps_them = len(npus) == len(measured.on_targets) or (graph and graph.from_vela)
    unused = () if keeps_them else npus

    def marked(case: Case) -> Case:
        return replace(case, subject=replace(case.subject, is_linked=True, unused_npus=unused))

    kept = (case for case in measured.on_targets if case.subject.target not in unused)
    return replace(measured, general=marked(measured.general), on_targets=tuple(map(marked, kept)))
