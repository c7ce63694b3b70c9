"""The requests that run a model, or the reason why it cannot be run."""

from mlia_gate.data.facts import Edit
from mlia_gate.engines import installed
from mlia_gate.errors import Unknown
from mlia_gate.measure.requests import Compare, Delegate, Request, RunSamples
from mlia_gate.rules.generated import WRONG_NPU
from mlia_gate.rules.subject import Subject

_COMPILED = Unknown("hidden", "a compiled model cannot be run on the host")


def _missing(*packages: str) -> Unknown | None:
    for package in (each for each in packages if not installed.version(each)):
        where = " It has wheels for Linux x86-64 only." if package == installed.MICRO else ""
        return Unknown(
            "unchecked", f"{package} is not installed.{where}", installed.how_to_add("run")
        )
    return None


def score(subject: Subject, most: int, edit: Edit | None = None) -> Request | Unknown:
    """`most` is the size that an array of samples may unpack to."""
    network, samples = subject.network, subject.samples
    if isinstance(network.graph, Unknown):
        return network.graph
    if isinstance(samples, Unknown):
        return samples
    if network.graph.is_final:
        return _COMPILED
    source = subject.conversion
    if source and source.quantization != "none" and not source.calibrated:
        reason = "it was quantized on random data. Name `calibration` data under [convert]."
        return Unknown("unchecked", reason)
    assert network.file
    in_micro = any(map(network.graph.is_integer_lstm, network.graph.operators()))
    missing = _missing(installed.MICRO if in_micro else installed.LITERT)
    return missing or RunSamples(network.file, samples, most, bool(source), edit)


def comparison(subject: Subject) -> Request | Unknown:
    """It needs the placement, so it is asked for after that."""
    if isinstance(subject.placement, Unknown):
        return subject.placement
    if subject.graph.is_final:
        return _COMPILED
    on_cpu = tuple(op.index for op in subject.build.cpu_ops if op.subgraph == 0)
    if not on_cpu:
        return Unknown("unchecked", "its operators on the CPU lie outside its first subgraph.")
    assert subject.network.file
    return _missing(installed.MICRO, installed.LITERT) or Compare(subject.network.file, on_cpu)


def delegated(subject: Subject) -> Request | list[int] | Unknown:
    if isinstance(subject.network.graph, Unknown):
        return subject.network.graph
    if subject.graph.compiled:
        return WRONG_NPU
    if subject.graph.program:
        taken = [op.type == "XnnpackBackend" for op in subject.graph.operators()]
        if any(taken) and not all(taken):
            return Unknown("hidden", "a program does not show how many operators XNNPACK took")
        return [index for index, is_taken in enumerate(taken) if is_taken]
    assert subject.network.file
    return _missing(installed.LITERT) or Delegate(subject.network.file)
