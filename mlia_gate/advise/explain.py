"""All that can be measured of one model, with no limits to judge it by."""

from collections.abc import Callable, Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from mlia_gate.advise import what_if
from mlia_gate.data.facts import Build, Refusal, Tosa
from mlia_gate.data.results import FORMAT_VERSION, Check, Layer, Report, Result, Trial, verdict_of
from mlia_gate.data.targets import BUILT_IN, DEFAULT
from mlia_gate.data.units import short_name, show_ratio, show_size
from mlia_gate.errors import GateError
from mlia_gate.gate import cases, judge, layers, measure, selection
from mlia_gate.gate.run import Options, engines_of, session_for
from mlia_gate.gate.session import Session, Task
from mlia_gate.gate.waivers import Waivers
from mlia_gate.policy import load
from mlia_gate.policy.settings import Policy
from mlia_gate.rules import remedies
from mlia_gate.rules.subject import Subject

_WORTH_NAMING = 0.05  # of the cycles
_LOW_UTILIZATION = 0.25


class Extras(Struct, frozen=True):
    mlir: bool = False
    prune: float = 0.0
    clusters: int = 0


def explain(
    policy: Policy, path: str, options: Options, extras: Extras
) -> tuple[Report, Tosa | None]:
    """The policy only lends its profiles, the model's first target, and its settings."""
    chosen = selection.select(policy, [path])
    if len(chosen.models) != 1:
        raise GateError(f"`{path}` is {len(chosen.models)} models. Name one.")
    (name,) = chosen.models
    if options.targets:
        policy = load.retarget(policy, list(options.targets))
    else:
        targets = policy.settings(name).targets[:1] or (BUILT_IN[DEFAULT],)
        policy = replace(policy.with_targets(targets), follows_compiler=True)
    overrides = tuple(replace(each, rules={}, warnings={}) for each in policy.overrides)
    policy = replace(policy, rules={}, warnings={}, overrides=overrides)
    settings = policy.settings(name)
    source = cases.source_of(policy, name, settings, chosen.root_for(policy, name))
    with session_for(policy, options) as session:
        (case,) = cases.gather(session, policy, {name: (settings, source)}, None, figures=True)
        fact = _tosa(session, case.subjects[0], policy, extras.mlir) if case.subjects else None
        results = judge.results(case, Waivers(()), lambda *_: None, figures=True)
        for place, subject in enumerate(case.subjects[1:], 1):
            subject = replace(subject, tosa_fact=fact)
            trials = _trials(session, subject, options.what_if, extras)
            results[place] = _explained(results[place], subject, trials)
    engines = engines_of(
        policy, tosa=True, converted=bool(getattr(case.loaded, "conversion", None))
    )
    report = Report(FORMAT_VERSION, verdict_of(results, ()), tuple(results), (), engines=engines)
    return report, fact if isinstance(fact, Tosa) else None


def _tosa(
    session: Session, subject: Subject, policy: Policy, text: bool
) -> measure.TosaFact | None:
    if subject.graph.compiled:
        return None
    task = measure.tosa_task(session, subject.model, policy.tosa_engine, text)
    fact: measure.TosaFact = session.fetch([task])[task.key] if isinstance(task, Task) else task
    return fact


def _trials(session: Session, subject: Subject, everything: bool, extras: Extras) -> list[Trial]:
    board = subject.target.board if subject.target else None
    if not (everything or extras.prune or extras.clusters):
        return []
    if not board or subject.graph.compiled:
        raise GateError(
            "changes are measured by compiling, so they need a source model and an Ethos-U."
        )
    if not isinstance(subject.build_fact, Build):
        return []
    settings = dict.fromkeys(
        [(extras.prune, 0), (0.0, extras.clusters), (extras.prune, extras.clusters)]
    )
    changes = [what_if.reweighted(board, *pair) for pair in settings if any(pair)]
    if everything:
        sram = subject.metrics.sram_bytes or 0
        changes += what_if.schedules(board, [sram * part // 4 // 1024 * 1024 for part in (3, 2)])
        changes += what_if.integer_io(subject, board) + what_if.weight_changes(subject, board)
        changes += what_if.other_npus(board)
    (outcomes,) = what_if.tried(session, [(subject, list(dict.fromkeys(changes)))])
    return [what_if.trial(*outcome) for outcome in outcomes]


def _explained(result: Result, subject: Subject, trials: Sequence[Trial]) -> Result:
    build, tosa, checks, notes = subject.build_fact, subject.tosa_fact, result.checks, []
    if build is not None and not isinstance(build, Build):
        refused = isinstance(build, Refusal)
        advice = remedies.for_refusal(subject.graph) if refused else ()
        checks += (Check("compiles", "fail" if refused else "error", build.reason, advice=advice),)
    if isinstance(tosa, Tosa):
        verdict = "every operator legalizes" if tosa.compatible else "the model does not legalize"
        notes.append(f"TOSA: {verdict} ({subject.tosa_engine}).")
    elif subject.graph.compiled:
        notes.append("TOSA: the model is already compiled, so that applies to its source.")
    elif tosa is not None:
        notes.append(f"TOSA: {getattr(tosa, 'reason', tosa)}")
    rows = layers.of(subject)
    return replace(
        result,
        checks=checks,
        advice=(*result.advice, *_hot_spots(rows, result.metrics.npu_cycles or 0)),
        notes=tuple(notes),
        layers=rows,
        what_if=tuple(trials),
        tosa_operators=tosa.used if isinstance(tosa, Tosa) else (),
    )


def _hot_spots(rows: Sequence[Layer], total: int) -> Iterator[str]:
    timed = sorted(
        (row for row in rows if row.cycles and total), key=lambda row: -(row.cycles or 0)
    )
    if not timed:
        return

    def share(row: Layer) -> float:
        return (row.cycles or 0) / total

    def named(some: Sequence[Layer], figure: Callable[[Layer], str]) -> str:
        return ", ".join(
            f"`#{row.index} {row.type} {short_name(row.name)}` ({figure(row)})" for row in some[:3]
        )

    def cycles(row: Layer) -> str:
        return f"{show_ratio(share(row))} of the cycles"

    yield f"Most cycles: {named(timed, cycles)}. Making these smaller gains the most."
    heavy = [row for place, row in enumerate(timed) if place < 10 or share(row) >= _WORTH_NAMING]
    idle = [
        r
        for r in heavy
        if r.macs and not r.memory_bound and (r.utilization or 1) < _LOW_UTILIZATION
    ]
    if idle:
        yield (
            f"Low MAC utilization: {named(idle, lambda row: show_ratio(row.utilization or 0))}. "
            "Channel counts that are multiples of 16 fill the NPU best; depthwise layers never do."
        )
    if waiting := [row for row in heavy if row.memory_bound]:
        yield (
            f"Bound by memory: {named(waiting, cycles)}. "
            "Fewer weights or faster memory help there, and a larger NPU does not."
        )
    peak = max(timed, key=lambda row: row.sram_bytes or 0)
    if peak.sram_bytes:
        yield (
            f"SRAM peaks at {named([peak], lambda row: show_size(row.sram_bytes or 0))}. "
            "Smaller feature maps there lower it, and `--what-if` measures other schedules."
        )
