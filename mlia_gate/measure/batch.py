"""Load a batch of models and their old versions, and measure what their rules need."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence

from msgspec.structs import replace

from mlia_gate.data.figures import TEMP_POOL
from mlia_gate.errors import Unknown
from mlia_gate.measure import derivation, loading, questions
from mlia_gate.measure.measured import Batch, Case, Measured
from mlia_gate.measure.questions import Answers, Questions
from mlia_gate.measure.session import Session
from mlia_gate.plan import narrowing
from mlia_gate.plan.places import places_for
from mlia_gate.plan.plan import Model, Place, Plan, Source, Version
from mlia_gate.rules.rule import Need
from mlia_gate.rules.subject import NO_SAMPLES, Network, Subject, known
from mlia_gate.system.contents import File, Snapshot

_BATCH_SIZE = 48
_SamplesReader = Callable[[File | Unknown], Snapshot | Unknown]


def batches(plan: Plan) -> Iterator[list[Model]]:
    """Yield a few clusters of models at a time, so that memory stays flat.

    All that needs TensorFlow goes into the first batch, so that it is imported once.
    """
    names = narrowing.clusters(plan.by_name, narrowing.needs_in(plan))
    batch: list[Model] = []
    others = []
    for cluster in ([plan.by_name[name] for name in cluster] for cluster in names):
        if any(model.is_converted for model in cluster):
            batch += cluster
        else:
            others.append(cluster)
    room = _BATCH_SIZE
    for cluster in others:
        if room <= 0:
            yield batch
            batch, room = [], _BATCH_SIZE
        batch += cluster
        room -= len(cluster)
    yield batch


def measure(session: Session, plan: Plan, models: Sequence[Model]) -> Batch:
    versions = (version for model in models for version in (model.head, model.old))
    networks = loading.load(session, (v for v in versions if isinstance(v, Version)))
    read_samples = functools.cache(functools.partial(loading.data, session, "the samples"))
    batch = {model.name: _loaded(session, plan, model, networks, read_samples) for model in models}

    summed = {name for total in plan.totals for name in total.members if name in batch}
    summed = {link.name for name in summed for link in plan.chain(plan.by_name[name])}
    asked = {name: _questions(session, plan, batch[name], name in summed) for name in batch}
    recompiles = {}
    for model in models:
        _, *sources = (batch[link.name] for link in plan.chain(model))
        recompiles[model.name] = derivation.recompile(batch[model.name], sources)
    answers = Answers(
        session,
        [own for pairs in asked.values() for pair in pairs for own in pair],
        [output for recompile in recompiles.values() for output in recompile.outputs.values()],
    )

    answered = {}
    for name, measured in batch.items():
        cases = [
            _answered(*pair, answers) for pair in zip(measured.cases(), asked[name], strict=True)
        ]
        if isinstance(source := measured.model.source, Source):
            found = derivation.derivation(measured, batch[source.name], recompiles[name], answers)
            cases[0] = replace(cases[0], subject=replace(cases[0].subject, derivation=found))
        answered[name] = replace(measured, general=cases[0], on_targets=tuple(cases[1:]))
    return _with_comparisons(session, answered)


def _loaded(
    session: Session,
    plan: Plan,
    model: Model,
    networks: Mapping[Version, Network],
    read_samples: _SamplesReader,
) -> Measured:
    """Make a model's cases from its files. They have no facts from an engine yet."""
    head = networks[model.head] if isinstance(model.head, Version) else Network(model.head)
    old = networks[model.old] if isinstance(model.old, Version) else model.old
    is_modified = isinstance(old, Network) and old is not head
    if isinstance(old, Network) and old.file and old.file == head.file:
        is_modified = False

    scored = [limit.rule.figure for limit in model.general.limits if limit.rule.needs == "score"]
    is_run = bool(scored) or session.options.what_if
    subject = Subject(
        model.name,
        head,
        samples=read_samples(model.samples) if is_run and model.samples else NO_SAMPLES,
        scored_by=tuple(figure.field for figure in scored if figure),
        base_name=plan.base_name,
        derivation=model.source if isinstance(model.source, Unknown) else None,
        declaration=model.declaration,
        lost_limits=model.lost_limits,
    )
    usable_old = _usable(old, plan.base_name)
    if graph := known(head.graph):
        general, places = model.general, places_for(model, graph)
    elif known(head.conversion):  # some rules can judge what the converter refused
        general, places = model.general, model.places
    else:
        general, places = Place(None, ()), ()
    cases = tuple(_case(subject, usable_old, place) for place in places)
    return Measured(model, _case(subject, usable_old, general), cases, is_modified)


def _usable(old: Network | Unknown, base_name: str) -> Network | Unknown:
    """Return an old version, or why nothing can be compared with it."""
    if isinstance(old, Unknown) or not isinstance(old.graph, Unknown):
        return old
    why = Unknown("refused", "it does not convert") if known(old.conversion) else old.graph
    return why.on_base(base_name)


def _case(model: Subject, old: Network | Unknown, place: Place) -> Case:
    limits = tuple(limit for limit in place.limits if limit.only in (None, model.network.dialect))
    has_own_pool = any(limit.blocking and limit.rule.figure is TEMP_POOL for limit in limits)
    subject = replace(model, target=place.target, has_own_temp_pool=has_own_pool)
    if isinstance(old, Unknown):
        return Case(replace(subject, base=old), limits)
    base = replace(subject, network=old, target=place.old_target or place.target)
    return Case(replace(subject, base=base), limits)


def _questions(
    session: Session, plan: Plan, measured: Measured, is_summed: bool
) -> list[tuple[Questions, Questions]]:
    """Return for each case the questions about the model, and those about its old version."""
    asked = []
    for case in measured.cases():
        subject, old = case.subject, known(case.subject.base)
        limits = measured.general.limits + case.limits if measured.model.is_judged else ()
        needs: set[Need | None] = {limit.rule.needs for limit in limits}
        if known(subject.samples) or subject.scored_by:
            needs.add("score")
        if is_summed:
            needs.add("figures")
        own = questions.about(session, subject, needs, plan.tosa_engine)
        asked.append((own, questions.about(session, old, needs, None) if old else Questions()))
    return asked


def _answered(case: Case, asked: tuple[Questions, Questions], answers: Answers) -> Case:
    subject = answers.given_to(case.subject, asked[0])
    if old := known(subject.base):
        subject = replace(subject, base=answers.given_to(old, asked[1]))
    return replace(case, subject=subject)


def _with_comparisons(session: Session, batch: Batch) -> Batch:
    """Compare the runtimes where a rule asks for it. That takes the placement, so it comes last."""

    def question(case: Case) -> object:
        is_needed = any(limit.rule.needs == "comparison" for limit in case.limits)
        return questions.comparison(case.subject) if is_needed else case.subject.comparison

    def answered(case: Case) -> Case:
        return replace(case, subject=replace(case.subject, comparison=answers.to(question(case))))

    cases = [case for measured in batch.values() for case in measured.on_targets]
    answers = Answers(session, (), map(question, cases))
    return {
        name: replace(measured, on_targets=tuple(map(answered, measured.on_targets)))
        for name, measured in batch.items()
    }
