"""Which request gives each fact that a rule may need, or else why there is none."""

import os
import platform
import sys
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict, astuple, replace

from mlia_gate.data.facts import Build, Edit, LayerCost
from mlia_gate.data.targets import Target
from mlia_gate.engines import installed, pools
from mlia_gate.errors import ModelError, Unknown
from mlia_gate.formats.tflite import NO_SPARSITY
from mlia_gate.measure.requests import (
    AsItIs,
    Compare,
    Compile,
    Delegate,
    EarlierLayers,
    Legalize,
    Request,
    RunSamples,
)
from mlia_gate.measure.session import Session
from mlia_gate.rules import scored_output
from mlia_gate.rules.generated import WRONG_NPU, runs_on
from mlia_gate.rules.rule import Need
from mlia_gate.rules.subject import UNMEASURED, Network, Subject

_SPARSE = ModelError(
    "Vela reads sparse weights as dense ones, past their end, so its output is wrong and its "
    f"figures are chance. {NO_SPARSITY}"
)
_COMPILED = Unknown("hidden", "a compiled model cannot be run on the host")


class Questions(Struct, frozen=True):
    """What is asked about one subject. Each is a request, or an answer that needs no engine."""

    placement: Request | Build | Unknown = UNMEASURED
    figures: Request | Build | Unknown = UNMEASURED
    tosa: Request | Unknown = UNMEASURED
    score: Request | Unknown = UNMEASURED
    delegated: Request | list[int] | Unknown = UNMEASURED
    earlier_layers: Request | None = None  # for the figures of a model with several subgraphs

    def requests(self) -> Iterator[Request]:
        return (question for question in astuple(self) if isinstance(question, Request))


def about(
    session: Session, subject: Subject, needs: Collection[Need | None], tosa_engine: str | None
) -> Questions:
    """Return the questions that give a subject's rules their facts, and the reports theirs."""
    questions = Questions(
        tosa=tosa(subject.network, tosa_engine) if tosa_engine and "tosa" in needs else UNMEASURED,
        score=score(subject, session.resources.model_size) if "score" in needs else UNMEASURED,
        delegated=_delegated(subject) if "delegated" in needs else UNMEASURED,
    )
    target = subject.target
    if target is None or target.kind == "cortex-a":
        return questions
    full = build(subject.network, target, figures=True)
    quick = build(subject.network, target, figures=False) if isinstance(full, Compile) else full
    if isinstance(full, Compile) and subject.graph.computes_with_sparse_weights:
        return replace(questions, placement=_SPARSE, figures=_SPARSE)
    if session.options.figures or "figures" in needs:
        layers = _earlier_layers(subject, full) if session.options.figures else None
        return replace(questions, placement=full, figures=full, earlier_layers=layers)
    if "placement" in needs or "agreement" in needs:
        is_cached = isinstance(full, Request) and session.knows(full)
        return replace(questions, placement=full if is_cached else quick)
    return questions


def fetch(
    session: Session, questions: Collection[Questions], more: Iterable[object] = ()
) -> "Answers":
    """Get the facts for many questions together, so that the workers are kept busy."""
    requests = [request for own in questions for request in own.requests()]
    facts = session.fetch([*requests, *(one for one in more if isinstance(one, Request))])
    second_tries: dict[Request, Request] = {}
    for placement in (own.placement for own in questions):
        if isinstance(placement, Compile) and _is_worth_retrying(placement, facts[placement]):
            second_tries[placement] = replace(placement, figures=not placement.figures)
    facts |= session.fetch({*second_tries.values()} - facts.keys())
    return Answers(facts, second_tries)


class Answers(Struct, frozen=True):
    facts: dict[Request, Any]
    second_tries: dict[Request, Request]  # for a placement, where the first compile gave none

    def to(self, question: object) -> Any:
        """Return the fact for a request. Any other question is its own answer."""
        return self.facts[question] if isinstance(question, Request) else question

    def given_to(self, subject: Subject, questions: Questions) -> Subject:
        """Return the subject with the answers to its questions."""
        if isinstance(placement := questions.placement, Request):
            questions = replace(questions, placement=self.second_tries.get(placement, placement))
        facts = {name: self.to(question) for name, question in asdict(questions).items()}
        if isinstance(layers := facts.pop("earlier_layers"), list):
            facts["figures"] = _with_layers(facts["figures"], layers)
        return replace(subject, **facts)


def _is_worth_retrying(request: Compile, fact: object) -> bool:
    """Tell whether the other kind of compile may give the placement, where this one did not.

    So a verdict does not depend on whether a report asked for figures. A full compile that
    crashes is the last word: it is what the `vela` command does.
    """
    if not (isinstance(fact, Unknown) and installed.uses_core(request.board)):
        return False
    return fact.cause == ("unchecked" if request.figures else "crashed")


def _with_layers(fact: Build | Unknown, earlier: list[LayerCost]) -> Build | Unknown:
    if isinstance(fact, Unknown) or fact.performance is None:
        return fact
    performance = replace(fact.performance, layers=(*earlier, *fact.performance.layers))
    return replace(fact, performance=performance)


def build(network: Network, target: Target, figures: bool) -> Request | Build | Unknown:
    """Ask how a model is deployed on a target. Without `figures`, only its placement is wanted."""
    graph, file = network.graph, network.file
    if isinstance(graph, Unknown):
        return graph
    assert file
    if not runs_on(graph, target):
        return WRONG_NPU
    if graph.program:  # it is all in the graph, so no worker is needed
        return pools.measure(graph, graph.program)
    if target.board and not graph.compiled:
        has_quicker_way = installed.uses_core(target.board)
        return Compile(file, target.board, target.builds, figures or not has_quicker_way)
    return AsItIs(file, target.board, target.builds)


def _earlier_layers(subject: Subject, full: object) -> Request | None:
    if isinstance(full, Compile) and installed.uses_core(full.board):
        return EarlierLayers(full.model, full.board) if len(subject.graph.subgraphs) > 1 else None
    return None


def tosa(network: Network, engine: str, text: bool = False) -> Request | Unknown:
    """Ask whether a model legalizes to TOSA. With `text`, also ask for the MLIR."""
    graph, file, package = network.graph, network.file, installed.TOSA_ENGINES[engine]
    if isinstance(graph, Unknown):
        return graph
    assert file
    if graph.is_final:
        reason = "the model is already compiled, so TOSA applies to its source"
        return Unknown("inapplicable", reason)
    if installed.version(package):
        return Legalize(file, engine, text)
    if engine == "tosa-checker":
        return Unknown(
            "unchecked",
            "tosa-checker is not installed. It only exists for Python 3.11 on Linux x86-64. There, "
            "run `pip install '.[tosa-checker]'` in a clone of mlia-gate; elsewhere, remove "
            "`tosa-engine` from the policy.",
        )
    if sys.platform != "darwin":
        return Unknown("unchecked", f"{package} is not installed. Run `pip install {package}`.")
    return _lacked_by_the_platform(f"{package} has no macOS build")


def _lacked_by_the_platform(reason: str) -> Unknown:
    """Skip what no install could give a developer's machine. A CI job has to check it."""
    if os.environ.get("CI"):
        return Unknown("unchecked", f"{reason}. Run this job on Linux x86-64.")
    return Unknown("inapplicable", reason)


def score(subject: Subject, most_bytes: int, edit: Edit | None = None) -> Request | Unknown:
    """Ask how a model does on its samples. An array of them may unpack to `most_bytes`."""
    network, samples = subject.network, subject.samples
    if isinstance(network.graph, Unknown):
        return network.graph
    if isinstance(samples, Unknown):
        return samples
    if network.graph.is_final:
        return _COMPILED
    conversion = subject.conversion
    if conversion and conversion.quantization != "none" and not conversion.calibrated:
        reason = "it was quantized on random data. Name `calibration` data under [convert]."
        return Unknown("unsuited", reason)
    choice = subject.output
    output = choice if isinstance(choice, Unknown) else scored_output.chosen(network, choice)
    if isinstance(output, Unknown):
        return output
    assert network.file
    needs_micro = any(map(network.graph.is_integer_lstm, network.graph.operators()))
    missing = _missing_runtime(installed.MICRO if needs_micro else installed.LITERT)
    return missing or RunSamples(network.file, samples, most_bytes, output.position, edit)


def agreement(subject: Subject) -> Request | Unknown:
    """Ask whether TFLite Micro agrees with LiteRT. The subject must have its placement."""
    if isinstance(subject.placement, Unknown):
        return subject.placement
    if subject.graph.is_final:
        return _COMPILED
    on_cpu = tuple(op.index for op in subject.build.cpu_ops if op.subgraph == 0)
    if not on_cpu:
        return Unknown("unchecked", "its operators on the CPU lie outside its first subgraph.")
    assert subject.network.file
    missing = _missing_runtime(installed.MICRO) or _missing_runtime(installed.LITERT)
    return missing or Compare(subject.network.file, on_cpu)


def _delegated(subject: Subject) -> Request | list[int] | Unknown:
    """Ask which operators XNNPACK takes."""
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
    return _missing_runtime(installed.LITERT) or Delegate(subject.network.file)


def _missing_runtime(package: str) -> Unknown | None:
    if installed.version(package):
        return None
    if package == installed.MICRO and (sys.platform, platform.machine()) != ("linux", "x86_64"):
        return _lacked_by_the_platform(f"{package} has a build for Linux x86-64 only")
    return Unknown("unchecked", f"{package} is not installed.", installed.how_to_add("run"))
