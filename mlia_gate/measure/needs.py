"""Which request gives each fact that a rule may need, and getting those facts."""

import os
import sys
from collections.abc import Collection, Sequence
from typing import Any

from msgspec.structs import replace

from mlia_gate.data.facts import Build
from mlia_gate.data.targets import Target
from mlia_gate.engines import installed, pools
from mlia_gate.errors import ModelError, Unknown
from mlia_gate.formats.tflite import NO_SPARSITY
from mlia_gate.measure import running
from mlia_gate.measure.requests import AsItIs, Compile, EarlierLayers, Legalize, Request
from mlia_gate.measure.session import Session
from mlia_gate.rules.generated import WRONG_NPU, runs_on
from mlia_gate.rules.rule import Need
from mlia_gate.rules.subject import Network, Subject

# Requests, or answers that are at hand, by where each goes, such as a field of Subject.
Asked = dict[Any, object]


_SPARSE = ModelError(
    "Vela reads sparse weights as dense ones, past their end, so its output is wrong and its "
    f"figures are chance. {NO_SPARSITY}"
)


def build(network: Network, target: Target, figures: bool) -> Request | Build | Unknown:
    graph, file = network.graph, network.file
    if isinstance(graph, Unknown):
        return graph
    assert file
    if not runs_on(graph, target):
        return WRONG_NPU
    if graph.program:  # it is all in the graph, so no worker is needed
        return pools.measure(graph, graph.program)
    if target.board and not graph.compiled:
        figures |= not installed.uses_core(target.board)  # the command has no quicker way
        return Compile(file, target.board, target.builds, figures)
    return AsItIs(file, target.board, target.builds)


def tosa(network: Network, engine: str, text: bool = False) -> Request | Unknown:
    graph, file, package = network.graph, network.file, installed.TOSA_ENGINES[engine]
    if isinstance(graph, Unknown):
        return graph
    assert file
    if graph.is_final:
        return Unknown(
            "inapplicable", "the model is already compiled, so TOSA applies to its source"
        )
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
    if os.environ.get("CI"):
        return Unknown("unchecked", f"{package} has no macOS build. Run this job on Linux.")
    return Unknown("inapplicable", f"{package} has no macOS build")


def requests(
    session: Session,
    subject: Subject | Unknown,
    wanted: Collection[Need | None],
    figures: bool,
    tosa_engine: str = "",
) -> Asked:
    """`figures` adds what only reports show. An old version comes without a TOSA engine."""
    if isinstance(subject, Unknown):
        return {}
    network, target, asked = subject.network, subject.target, Asked()
    if "tosa" in wanted and tosa_engine:
        asked["tosa"] = tosa(network, tosa_engine)
    if "score" in wanted:
        asked["score"] = running.score(subject, session.limits.model_size)
    if "delegated" in wanted:
        asked["delegated"] = running.delegated(subject)
    if target is None or target.kind == "cortex-a":
        return asked
    full = build(network, target, figures=True)
    if isinstance(full, Compile) and subject.graph.computes_with_sparse_weights:
        return asked | {"figures": _SPARSE, "placement": build(network, target, figures=False)}
    if figures or "figures" in wanted:
        asked["figures"] = asked["placement"] = full
    elif "placement" in wanted or "comparison" in wanted:
        is_known = isinstance(full, Request) and session.knows(full)
        asked["placement"] = full if is_known else build(network, target, figures=False)
    if not (figures and isinstance(full, Compile) and installed.uses_core(full.board)):
        return asked
    if len(subject.graph.subgraphs) > 1:
        asked["layers"] = EarlierLayers(full.model, full.board)
    return asked


def answered(session: Session, questions: Sequence[Asked]) -> list[dict[str, Any]]:
    """Get all the facts at once, so that the workers are kept busy."""
    wanted = (each for asked in questions for each in asked.values() if isinstance(each, Request))
    facts: dict[Any, Any] = session.fetch(wanted)
    placements = (
        each for asked in questions if isinstance(each := asked.get("placement"), Compile)
    )
    again = {each: other for each in placements if (other := _instead(each, facts[each]))}
    facts |= session.fetch(other for other in again.values() if other not in facts)
    answers = []
    for asked in questions:
        found: dict[str, Any] = {
            name: facts[each] if isinstance(each, Request) else each for name, each in asked.items()
        }
        if isinstance(placement := asked.get("placement"), Compile) and placement in again:
            found["placement"] = facts[again[placement]]
        if isinstance(earlier := found.pop("layers", None), list):
            found["figures"] = _with_layers(found["figures"], earlier)
        answers.append(found)
    return answers


def _instead(request: Compile, fact: object) -> Compile | None:
    """The other kind of compile, where the first one's lack of an answer says nothing of it.

    So a verdict does not depend on whether a report asked for figures. A full compile that
    crashes is the last word: it is what the `vela` command does.
    """
    if not (isinstance(fact, Unknown) and installed.uses_core(request.board)):
        return None
    retry = fact.cause == ("unchecked" if request.figures else "crashed")
    return replace(request, figures=not request.figures) if retry else None


def _with_layers(fact: Build | Unknown, earlier: list[Any]) -> Build | Unknown:
    if isinstance(fact, Unknown) or fact.performance is None:
        return fact
    speed = replace(fact.performance, layers=(*earlier, *fact.performance.layers))
    return replace(fact, performance=speed)
