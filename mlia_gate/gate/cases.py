"""Load a batch of models and their old versions, and measure what their rules need."""

import functools
from collections.abc import Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from mlia_gate.data.facts import Build
from mlia_gate.data.targets import BUILT_IN, Target
from mlia_gate.errors import GateError, ModelError
from mlia_gate.gate import loading, measure
from mlia_gate.gate.base import Base
from mlia_gate.gate.loading import Loaded, Source
from mlia_gate.gate.measure import Request
from mlia_gate.gate.session import Session
from mlia_gate.policy.settings import Policy, Settings
from mlia_gate.rules import keyless
from mlia_gate.rules.subject import Model, Skip, Subject
from mlia_gate.system.files import read_named, text_of
from mlia_gate.system.workers import Failure

_NoModel = Skip | GateError | None


class Case(Struct):
    """One model with all that is known of it."""

    name: str
    settings: Settings
    loaded: Loaded
    modified: bool = False
    subjects: list[Subject] = []  # for no target, and then for each that it is judged on
    notes: dict[str | None, list[str]] = {}  # by target


def source_of(policy: Policy, name: str, settings: Settings, root: str | None) -> Source:
    convert = settings.convert
    calibration = convert.calibration and policy.locate(convert.calibration)
    return Source(policy.locate(name), root, convert.quantization, calibration, policy.root)


def gather(
    session: Session,
    policy: Policy,
    models: Mapping[str, tuple[Settings, Source]],
    base: Base | GateError | None,
    figures: bool,
) -> list[Case]:
    olds = {name: _old_source(session, base, source) for name, (_, source) in models.items()}
    sources = [source for _, source in models.values()]
    loaded = loading.load(session, sources + [s for s in olds.values() if isinstance(s, Source)])
    base_name = base.name if isinstance(base, Base) else ""
    cases: list[Case] = []
    befores: list[Model | _NoModel] = []
    for name, (settings, source) in models.items():
        old, case = olds[name], Case(name, settings, loaded[source])
        before = _before(loaded[old], base_name) if isinstance(old, Source) else old
        if isinstance(old, Source) and old != source:
            digests = [each.digest for each in (before, case.loaded) if isinstance(each, Model)]
            case.modified = len(digests) < 2 or digests[0] != digests[1]
        if isinstance(before, GateError) and isinstance(base, Base):
            case.notes[None] = [f"It could not be compared with {base_name}: {before}"]
        if policy.follows_compiler and isinstance(case.loaded, Model):
            own = tuple(BUILT_IN[n] for n in case.loaded.graph.accelerators[:1] if n in BUILT_IN)
            case.settings = policy.with_targets(own).settings(name) if own else settings
        cases.append(case)
        befores.append(before)
    _measure(session, policy, cases, befores, base_name, figures)
    return cases


def _old_source(
    session: Session, base: Base | GateError | None, source: Source
) -> Source | _NoModel:
    if not isinstance(base, Base):
        return base
    try:
        path = base.fetch(source.path, session.scratch)
    except (GateError, OSError) as error:
        return GateError(str(error))
    if path is None:
        return Skip(f"the model is new since {base.name}")
    return source if path == source.path else replace(source, path=path, root=None)


def _before(old: Loaded, base_name: str) -> Model | Skip | GateError:
    """A broken base skips the rules against it, so that its fix can merge."""
    if isinstance(old, Model):
        return old
    if isinstance(old, Failure) and not old.crashed:
        return GateError(old.reason)
    why = old if isinstance(old, ModelError) else "it does not convert"
    return Skip(f"the model on {base_name} is itself broken: {why}")


def _measure(
    session: Session,
    policy: Policy,
    cases: Sequence[Case],
    befores: Sequence[Model | _NoModel],
    base_name: str,
    figures: bool,
) -> None:
    requests: dict[tuple[str, str, bool], Request] = {}  # by model, target, and being the base
    tosa_models = []
    for case, before in zip(cases, befores, strict=True):
        if not isinstance(model := case.loaded, Model):
            continue
        if any(limit.rule.needs == "tosa" for limit in case.settings.on(None)):
            tosa_models += [] if model.graph.compiled else [model]
        for target in keyless.targets_for(model.graph, case.settings.targets):
            needs = {limit.rule.needs for limit in case.settings.on(target)}
            if _buildable(model, target) and (figures or needs - {"graph"}):
                request = Request(model, target, "figures" in needs, figures, figures)
                requests[case.name, target.name, False] = request
                if isinstance(before, Model) and _buildable(before, target):
                    old = replace(request, model=before, shows_layers=False)
                    requests[case.name, target.name, True] = old
    answers, tosa = measure.measure(
        session, list(requests.values()), tosa_models, policy.tosa_engine
    )
    built = dict(zip(requests, answers, strict=True))

    @functools.cache
    def read_text(name: str) -> str:
        return text_of(read_named(policy.locate(name), policy.root))

    engine = measure.tosa_engine_name(policy.tosa_engine)
    for case, before in zip(cases, befores, strict=True):
        if not isinstance(model := case.loaded, Model):
            continue
        for place in (None, *keyless.targets_for(model.graph, case.settings.targets)):
            name = place.name if place else ""
            new, was = built.get((case.name, name, False)), built.get((case.name, name, True))
            old_fact = was.fact if was else None
            base = Subject(before, place, old_fact) if isinstance(before, Model) else before
            fact = new.fact if new else None
            case.subjects.append(
                Subject(
                    model, place, fact, tosa.get(model.digest), engine, base, base_name, read_text
                )
            )
            if place and new and new.note:
                case.notes[place.name] = [new.note]
            elif place and new and not isinstance(new.fact, Build) and not case.settings.on(place):
                case.notes[place.name] = [f"There are no figures: {new.fact.reason}"]


def _buildable(model: Model, target: Target) -> bool:
    if model.graph.compiled:
        return keyless.matches(model.graph, target)
    return target.kind != "cortex-a"
