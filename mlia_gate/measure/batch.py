"""Load a batch of models and their old versions, and measure what their rules need."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from mlia_gate.data.figures import TEMP_POOL
from mlia_gate.errors import Unknown
from mlia_gate.measure import derivation, linking, loading, questions
from mlia_gate.measure.measured import Batch, Case, Measured
from mlia_gate.measure.questions import Answers, Questions
from mlia_gate.measure.session import Session
from mlia_gate.plan import narrowing
from mlia_gate.plan.places import lost_targets, places_for
from mlia_gate.plan.plan import Model, Place, Plan, Source, Version
from mlia_gate.rules import scored_output
from mlia_gate.rules.generated import is_array_for_the_cpu
from mlia_gate.rules.resolver import op_resolver
from mlia_gate.rules.rule import Need
from mlia_gate.rules.scores import min_recall
from mlia_gate.rules.subject import NO_SAMPLES, Network, Subject, known, need
from mlia_gate.system.contents import File, Snapshot

_BATCH_SIZE = 48
_SamplesReader = Callable[[File | Unknown], Snapshot | Unknown]


def batches(plan: Plan) -> Iterator[list[Model]]:
    """Yield a few clusters of models at a time, so that memory stays flat.

    All that needs TensorFlow goes into the first batch, so that it is imported once.
    """
    with_tensorflow: list[Model] = []
    others: list[list[Model]] = []
    for names in narrowing.clusters(plan.by_name, narrowing.dependencies_in(plan)):
        cluster = [plan.by_name[name] for name in names]
        if any(model.is_converted for model in cluster):
            with_tensorflow += cluster
        else:
            others.append(cluster)
    batch = with_tensorflow
    for cluster in others:
        if len(batch) >= _BATCH_SIZE:
            yield batch
            batch = []
        batch += cluster
    yield batch


def measure(session: Session, plan: Plan, models: Sequence[Model]) -> Batch:
    """Load these models, ask the engines all that their rules need, and return them with it."""
    versions = (version for model in models for version in (model.head, model.old))
    networks = loading.load(session, (v for v in versions if isinstance(v, Version)))
    read_samples = functools.cache(functools.partial(loading.data, session, "the samples"))
    loaded = {model.name: _load(session, plan, model, networks, read_samples) for model in models}
    loaded = linking.as_linked(loaded, linking.possible_sources(loaded))

    members = {name for total in plan.totals for name in total.members if name in loaded}
    # The time of a compiled member is that of the model that it was made from.
    summed = {one.name for name in members for one in plan.chain(plan.by_name[name])}
    asked = [_ask(session, plan, loaded, name, name in summed) for name in loaded]
    answers = questions.fetch(
        session,
        [own for one in asked for case in one.cases for own in (case.about_head, case.about_old)],
        [output for one in asked for output in one.recompile.outputs.values()],
    )
    answered = {one.measured.model.name: _answer(one, loaded, answers) for one in asked}
    answered = derivation.with_old_pairs(session, answered)
    # Only the answers show which of the possible sources are real ones.
    answered = linking.as_linked(answered, linking.sources_of_compiled(answered))
    return _with_agreement(session, answered)


def _load(
    session: Session,
    plan: Plan,
    model: Model,
    networks: Mapping[Version, Network],
    read_samples: _SamplesReader,
) -> Measured:
    """Make a model's cases from its files. They have no facts from an engine yet."""
    head = networks[model.head] if isinstance(model.head, Version) else Network(model.head)
    old = networks[model.old] if isinstance(model.old, Version) else model.old

    scored = [limit.rule.figure for limit in model.general.limits if limit.rule.needs == "score"]
    is_run = bool(scored) or session.options.what_if
    recalls = [limit.value for limit in model.general.limits if limit.rule is min_recall]
    subject = Subject(
        model.name,
        head,
        samples=read_samples(model.samples) if is_run and model.samples else NO_SAMPLES,
        scored_by=tuple(figure.field for figure in scored if figure),
        output=model.output,
        min_recall=max(recalls, default=None),
        base_name=plan.base_name,
        derivation=model.source if isinstance(model.source, Unknown) else None,
        declaration=model.declaration,
        lost_limits=model.lost_limits,
    )
    usable_old = _usable(old, plan.base_name)
    if graph := known(head.graph):
        general, places = model.general, places_for(model, graph)
        if isinstance(usable_old, Network) and (old_graph := known(usable_old.graph)):
            subject = replace(subject, lost_targets=lost_targets(model, graph, old_graph))
    elif known(head.conversion):  # some rules can judge what the converter refused
        general, places = model.general, model.places
    else:
        general, places = Place(None, ()), ()
    cases = tuple(_case(subject, usable_old, place) for place in places)
    return Measured(
        model,
        _case(subject, usable_old, general),
        cases,
        isinstance(old, Network) and head.differs_from(old),
    )


def _usable(old: Network | Unknown, base_name: str) -> Network | Unknown:
    """Return an old version, or why nothing can be compared with it."""
    if isinstance(old, Unknown) or not isinstance(old.graph, Unknown):
        return old
    why = Unknown("refused", "it does not convert") if known(old.conversion) else old.graph
    return why.on_base(base_name)


def _case(model: Subject, old: Network | Unknown, place: Place) -> Case:
    """Put a model and its old version on the target of a place."""
    limits = tuple(limit for limit in place.limits if limit.only in (None, model.network.dialect))
    has_own_pool = any(limit.blocking and limit.rule.figure is TEMP_POOL for limit in limits)
    has_resolver = any(limit.blocking and limit.rule is op_resolver for limit in limits)
    subject = replace(
        model, target=place.target, has_own_temp_pool=has_own_pool, has_resolver_rule=has_resolver
    )
    if isinstance(old, Unknown):
        return Case(replace(subject, old=old), limits)
    old_subject = replace(subject, network=old, target=place.old_target or place.target)
    if known(subject.samples):
        output = scored_output.counterpart(old, subject.network, need(subject.output))
        old_subject = replace(old_subject, output=output)
    return Case(replace(subject, old=old_subject), limits)


class _AskedCase(Struct, frozen=True):
    case: Case
    about_head: Questions
    about_old: Questions


class _Asked(Struct, frozen=True):
    """All that is asked about one model."""

    measured: Measured
    cases: list[_AskedCase]  # the general one first
    recompile: derivation.Recompile


def _ask(session: Session, plan: Plan, batch: Batch, name: str, is_summed: bool) -> _Asked:
    measured, cases = batch[name], []
    for case in measured.cases():
        subject, old = case.subject, known(case.subject.old)
        limits = measured.general.limits + case.limits if measured.model.is_judged else ()
        needs: set[Need | None] = {limit.rule.needs for limit in limits}
        if known(subject.samples):
            needs.add("score")
        if is_summed:
            needs.add("figures")
        if measured.model.is_linked and is_array_for_the_cpu(subject) and subject.graph.from_vela:
            needs.add("placement")  # for `compiled-for-target`
        about_head = questions.about(session, subject, needs, plan.tosa_engine)
        about_old = questions.about(session, old, needs, tosa_engine=None) if old else Questions()
        cases.append(_AskedCase(case, about_head, about_old))
    _, *sources = (batch[model.name] for model in plan.chain(measured.model))
    return _Asked(measured, cases, derivation.recompile(measured, sources))


def _answer(asked: _Asked, batch: Batch, answers: Answers) -> Measured:
    """Return a model with the facts that were asked for."""
    general, *on_targets = (_with_facts(case, answers) for case in asked.cases)
    measured = replace(asked.measured, general=general, on_targets=tuple(on_targets))
    if isinstance(source := measured.model.source, Source):
        found = derivation.derivation(asked.measured, batch[source.name], asked.recompile, answers)
        return derivation.with_derivation(measured, found)
    return measured


def _with_facts(asked: _AskedCase, answers: Answers) -> Case:
    subject = answers.given_to(asked.case.subject, asked.about_head)
    if old := known(subject.old):
        subject = replace(subject, old=answers.given_to(old, asked.about_old))
    return replace(asked.case, subject=subject)


def _with_agreement(session: Session, batch: Batch) -> Batch:
    """Find where the runtimes disagree, if a rule asks. That takes the placement, so it is last."""
    asked = {
        (name, case.subject.target): questions.agreement(case.subject)
        for name, measured in batch.items()
        for case in measured.on_targets
        if any(limit.rule.needs == "agreement" for limit in case.limits)
    }
    answers = questions.fetch(session, (), asked.values())

    def answered(case: Case) -> Case:
        if (question := asked.get((case.subject.name, case.subject.target))) is None:
            return case
        return replace(case, subject=replace(case.subject, disagreement=answers.to(question)))

    return {
        name: replace(measured, on_targets=tuple(map(answered, measured.on_targets)))
        for name, measured in batch.items()
    }
