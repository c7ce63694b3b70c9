"""Load a batch of models and their old versions, and measure what their rules need."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from mlia_gate.data.graph import Graph
from mlia_gate.data.targets import Target
from mlia_gate.errors import Unknown
from mlia_gate.measure import loading, needs, running
from mlia_gate.measure.needs import Asked
from mlia_gate.measure.session import Session
from mlia_gate.plan.plan import Model, Place, Plan, Version
from mlia_gate.rules.generated import other_modes, runs_on
from mlia_gate.rules.rule import Limit
from mlia_gate.rules.subject import Network, Source, Subject, known
from mlia_gate.system.contents import Snapshot

_BATCH = 48
# A model's name, and whose facts are meant: ("own" or "base", a target) or ("source", a name).
_Whose = tuple[str, str, Target | str | None]
_Facts = Mapping[_Whose, dict[Any, Any]]


class Measured(Struct):
    model: Model
    subjects: list[Subject]  # for no target, and then for each that it is judged on
    modified: bool


def batches(plan: Plan) -> Iterator[list[Model]]:
    """A few families at a time, so that memory stays flat.

    All that needs TensorFlow goes into the first batch, so that it is imported once.
    """
    slow = [any(is_converted(model) for model in family) for family in plan.families]
    batch = [m for family, first in zip(plan.families, slow, strict=True) if first for m in family]
    room = _BATCH
    for family, first in zip(plan.families, slow, strict=True):
        if room <= 0:
            yield batch
            batch, room = [], _BATCH
        if not first:
            batch += family
            room -= len(family)
    yield batch


def _is_scored(model: Model) -> bool:
    return any(limit.rule.needs == "score" for limit in model.general.limits)


def is_converted(model: Model) -> bool:
    return isinstance(model.head, Version) and model.head.format.converted


def measure(session: Session, plan: Plan, models: Sequence[Model], figures: bool) -> list[Measured]:
    """With `figures`, also measure all that the reports can show."""
    versions = (each for model in models for each in (model.head, model.base))
    networks = loading.load(session, (each for each in versions if isinstance(each, Version)))
    samples = functools.cache(functools.partial(loading.samples, session))
    batch = {
        model.name: _loaded(
            model,
            networks,
            samples(model.samples if _is_scored(model) or session.runs_trials else None),
            plan.base_name,
        )
        for model in models
    }
    questions: dict[_Whose, Asked] = {}
    for each in batch.values():
        questions |= _questions(session, each, batch, figures, plan.tosa_engine)
    facts = dict(zip(questions, needs.answered(session, list(questions.values())), strict=True))
    for each in batch.values():
        each.subjects = [_with_facts(subject, facts) for subject in each.subjects]
    _compare(session, list(batch.values()))
    for each in batch.values():
        each.subjects[0] = _with_sources(each, batch, facts)
    return list(batch.values())


def _compare(session: Session, batch: list[Measured]) -> None:
    asked: dict[tuple[int, int], Asked] = {
        (model, place): {"comparison": running.comparison(subject)}
        for model, each in enumerate(batch)
        for place, subject in enumerate(each.subjects)
        if any(limit.rule.needs == "comparison" for limit in subject.limits)
    }
    for (model, place), facts in zip(
        asked, needs.answered(session, list(asked.values())), strict=True
    ):
        batch[model].subjects[place] = replace(batch[model].subjects[place], **facts)


def _loaded(
    model: Model, networks: Mapping[Version, Network], samples: Snapshot | Unknown, base_name: str
) -> Measured:
    head = networks[model.head] if isinstance(model.head, Version) else Network(model.head)
    old = networks[model.base] if isinstance(model.base, Version) else model.base
    differs = (
        isinstance(old, Network) and old is not head and not (old.file and old.file == head.file)
    )
    if isinstance(old, Network) and isinstance(why := old.graph, Unknown):
        refused = Unknown("refused", "it does not convert") if known(old.conversion) else why
        old = refused.on_base(base_name)
    figures = (each.rule.figure for each in model.general.limits if each.rule.needs == "score")
    run: dict[str, Any] = {
        "samples": samples,
        "scored_by": tuple(each.field for each in figures if each),
    }

    def limits(place: Place) -> tuple[Limit, ...]:
        return tuple(each for each in place.limits if each.only in (None, head.dialect))

    subjects = [
        Subject(
            model.name,
            head,
            place.target,
            limits(place),
            base=Subject(model.name, old, place.old_target, limits(place), **run)
            if isinstance(old, Network)
            else old,
            base_name=base_name,
            declaration=model.declaration,
            **run,
        )
        for place in _places(model, head)
    ]
    return Measured(model, subjects, differs)


def _places(model: Model, network: Network) -> list[Place]:
    """A compiled model is judged only where it can run, if there is such a target."""
    graph = known(network.graph)
    if graph is None:
        converter_refused = known(network.conversion) is not None
        return [model.general, *model.places] if converter_refused else [Place(None, None, ())]
    fitting = [place for place in model.places if place.target and runs_on(graph, place.target)]
    exact = [place for place in fitting if place.target and not other_modes(graph, place.target)]
    spare = [
        _in_its_mode(place, graph)
        for place in model.spare
        if place.target and runs_on(graph, place.target)
    ]
    places = (exact or spare or fitting) if graph.compiled else None
    return [model.general, *(places or model.places)]


def _in_its_mode(place: Place, graph: Graph) -> Place:
    if not (place.target and place.target.board and graph.memory_modes):
        return place
    board = replace(place.target.board, memory_mode=graph.memory_modes[0])
    return replace(place, target=replace(place.target, board=board))


def _questions(
    session: Session, each: Measured, batch: Mapping[str, Measured], figures: bool, engine: str
) -> dict[_Whose, Asked]:
    name, general, asked = each.model.name, each.subjects[0], dict[_Whose, Asked]()
    for subject in each.subjects:
        wanted, target = {one.rule.needs for one in general.limits + subject.limits}, subject.target
        if known(subject.samples):
            wanted.add("score")
        if each.model.in_a_total:
            wanted.add("figures")
        asked[name, "own", target] = needs.requests(session, subject, wanted, figures, engine)
        asked[name, "base", target] = needs.requests(session, subject.base, wanted, figures)
    for source in _sources(each.model):
        asked[name, "source", source] = _recompiles(each, batch[source].subjects[0].network)
    return asked


def _with_facts(subject: Subject, facts: _Facts) -> Subject:
    base = subject.base
    if isinstance(base, Subject):
        base = replace(base, **facts[subject.name, "base", subject.target])
    return replace(subject, base=base, **facts[subject.name, "own", subject.target])


def _with_sources(each: Measured, batch: Mapping[str, Measured], facts: _Facts) -> Subject:
    model, general = each.model, replace(each.subjects[0], is_copy=each.model.is_copy)
    if isinstance(direct := model.sources, Unknown):
        return replace(general, sources=direct)
    sources = (
        Source(name, batch[name].subjects[0], name in direct, facts[model.name, "source", name])
        for name in _sources(model)
    )
    return replace(general, sources=tuple(sources))


def _sources(model: Model) -> tuple[str, ...]:
    return () if isinstance(model.sources, Unknown) else (*model.sources, *model.kin)


def _recompiles(generated: Measured, source: Network) -> Asked:
    """Vela is deterministic, so compiling the source again shows whether a file was made of it."""
    own, theirs = known(generated.subjects[0].network.graph), known(source.graph)
    if not (own and own.from_vela and theirs and not theirs.from_vela):
        return {}
    targets = (subject.target for subject in generated.subjects)
    return {
        target: needs.build(source, target, figures=True)
        for target in targets
        if target and target.board and runs_on(own, target)
    }
