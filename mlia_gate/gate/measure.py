"""Run the probes that the rules and the reports need, and no others."""

import os
import sys
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from mlia_gate.data.facts import Build, LayerCost, Refusal, Tosa
from mlia_gate.data.targets import Board, Target
from mlia_gate.engines import installed
from mlia_gate.gate.session import Session, Task
from mlia_gate.rules.subject import Model, Skip
from mlia_gate.system.workers import Failure

BuildFact = Build | Refusal | Failure
TosaFact = Tosa | Refusal | Failure | Skip


class Request(Struct, frozen=True):
    model: Model
    target: Target
    needs_figures: bool  # a rule does
    shows_figures: bool  # a report does
    shows_layers: bool = False


class Measured(Struct, frozen=True):
    fact: BuildFact
    note: str = ""  # why figures that were only for display are missing


def board_key(
    session: Session, probe: str, model: Model, board: Board | None, *options: object
) -> str:
    vela = (installed.version(installed.VELA), board.ini or installed.vela_ini()) if board else None
    return session.cache.key(probe, model.digest, board, vela, options)


def vela_task(session: Session, model: Model, board: Board, figures: bool) -> Task:
    key = board_key(session, "vela", model, board, figures)
    weight = model.graph.size * (8 if figures else 1)
    return Task(
        key, "Vela", "vela.compiler.measure", (model.file, board, figures), Build | Refusal, weight
    )


def _build_task(session: Session, request: Request, figures: bool) -> Task:
    model, board = request.model, request.target.board
    if board and not model.graph.compiled:
        return vela_task(session, model, board, figures)
    key = board_key(session, "as-is", model, board)
    return Task(key, "Planning the memory", "as_is.measure", (model.file, board), Build, 0)


def _layers_task(session: Session, request: Request) -> Task | None:
    model, board = request.model, request.target.board
    if (
        not (request.shows_layers and board and len(model.graph.subgraphs) > 1)
        or model.graph.compiled
    ):
        return None
    key = board_key(session, "layers", model, board)
    return Task(
        key, "Vela", "vela.compiler.earlier_layers", (model.file, board), list[LayerCost], 0
    )


def tosa_engine_name(engine: str) -> str:
    package = installed.TOSA_ENGINES[engine]
    return f"{package} {installed.version(package) or ''}".strip()


def tosa_task(
    session: Session, model: Model, engine: str, text: bool = False
) -> Task | Failure | Skip:
    package = installed.TOSA_ENGINES[engine]
    if installed.version(package):
        key = session.cache.key("tosa", model.digest, tosa_engine_name(engine), text)
        args = model.file, engine, text
        return Task(
            key, "The TOSA engine", "tosa.legalize.measure", args, Tosa | Refusal, model.graph.size
        )
    if engine == "tosa-checker":
        return Failure(
            "tosa-checker is not installed. It only exists for Python 3.11 on Linux x86-64. There, "
            "run `pip install '.[tosa-checker]'` in a clone of mlia-gate; elsewhere, remove "
            "`tosa-engine` from the policy."
        )
    if sys.platform == "darwin":
        reason = f"{package} has no macOS build"
        return (
            Failure(f"{reason}. Run this job on Linux.") if os.environ.get("CI") else Skip(reason)
        )
    return Failure(f"{package} is not installed. Run `pip install {package}`.")


def measure(
    session: Session, requests: Sequence[Request], tosa_models: Sequence[Model], engine: str
) -> tuple[list[Measured], dict[str, TosaFact]]:
    """Return a build for each request, and a TOSA verdict for each model's digest."""
    full = [_build_task(session, request, figures=True) for request in requests]
    quick = [_build_task(session, request, figures=False) for request in requests]
    first = [
        whole
        if request.needs_figures
        or request.shows_figures
        or isinstance(session.cached(whole), Build)
        else part
        for request, whole, part in zip(requests, full, quick, strict=True)
    ]
    layers = [_layers_task(session, request) for request in requests]
    tosa = {model.digest: tosa_task(session, model, engine) for model in tosa_models}
    facts = session.fetch(
        task for task in (*first, *layers, *tosa.values()) if isinstance(task, Task)
    )

    # A verdict must not depend on which reports were asked for. So where only the placement is
    # needed and one kind of compile gave none, the other kind gets its turn.
    second: list[Task | None] = []
    for request, task, whole, part in zip(requests, first, full, quick, strict=True):
        fact = facts[task.key]
        retry = (
            not isinstance(fact, Build)
            if task is whole
            else isinstance(fact, Failure) and fact.crashed
        )
        second.append(
            (part if task is whole else whole) if retry and not request.needs_figures else None
        )
    facts |= session.fetch(task for task in second if task and task.key not in facts)

    measured = []
    for request, task, other, extra in zip(requests, first, second, layers, strict=True):
        fact, note = facts[task.key], ""
        if other and not isinstance(facts[other.key], Failure):
            fact, failed = facts[other.key], fact
            if isinstance(fact, Build) and fact.memory is None:
                note = f"The figures are missing: {failed.reason}"
        if (
            extra
            and isinstance(fact, Build)
            and fact.performance
            and isinstance(facts[extra.key], list)
        ):
            costs = (*facts[extra.key], *fact.performance.layers)
            fact = replace(fact, performance=replace(fact.performance, layers=costs))
        if isinstance(fact, Build) and not (request.needs_figures or request.shows_figures):
            fact = Build(fact.cpu_ops, fact.segments)  # the same, whatever the cache held
        measured.append(Measured(fact, note))
    return measured, {
        digest: facts[task.key] if isinstance(task, Task) else task for digest, task in tosa.items()
    }
