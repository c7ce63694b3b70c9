"""All that can be measured of one model, and for `diff` of its old version, with no limits."""

from collections.abc import Callable, Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from mlia_gate import checking
from mlia_gate.data.facts import CpuLayer, Tosa
from mlia_gate.data.options import Options
from mlia_gate.data.results import (
    FORMAT_VERSION,
    Changes,
    Check,
    Layer,
    Report,
    Result,
    Trial,
    verdict_of,
    with_vela,
)
from mlia_gate.data.targets import BUILT_IN, DEFAULT, KERNELS
from mlia_gate.data.units import show_ratio, show_size
from mlia_gate.errors import GateError, Unknown
from mlia_gate.judge import layers
from mlia_gate.judge.results import array_notes, of_models
from mlia_gate.judge.status import status_of
from mlia_gate.measure import questions
from mlia_gate.measure.batch import measure
from mlia_gate.measure.session import Session
from mlia_gate.plan.make import make
from mlia_gate.plan.plan import Place, Plan
from mlia_gate.policy.keys import Policy
from mlia_gate.policy.settings import settings_of
from mlia_gate.report.text import op_label
from mlia_gate.rules import cpu_time, keyless, remedies
from mlia_gate.rules.subject import UNMEASURED, Subject, known
from mlia_gate.what_if import changes, newer_vela
from mlia_gate.what_if.trials import trial, tried

_WORTH_NAMING = 0.05  # of the cycles
_LOW_UTILIZATION = 0.25


class Extras(Struct, frozen=True):
    mlir: bool = False
    prune: float = 0.0
    clusters: int = 0


def plan_for(policy: Policy, options: Options) -> Plan:
    """The policy only lends its profiles, the model's first target, and its settings."""
    overrides = tuple(
        replace(each, rules={}, warnings={}, source=None, targets=each.targets and each.targets[:1])
        for each in policy.overrides
    )
    without_limits = replace(policy, rules={}, warnings={}, totals=(), overrides=overrides)
    lent = replace(without_limits, models=None, targets=policy.targets[:1], follows_compiler=True)
    plan = make(lent, options)
    if len(plan.models) != 1:
        raise GateError(f"`{options.models[0]}` is {len(plan.models)} models. Name one.")
    (model,) = plan.models
    places = model.places or (Place(settings_of(policy, model.name).pinned(BUILT_IN[DEFAULT]), ()),)
    # The file is explained as it lies there, also before `dvc add`.
    head = model.head if isinstance(model.head, Unknown) else replace(model.head, pointer=None)
    return replace(plan, models=(replace(model, head=head, places=places),))


def explain(plan: Plan, options: Options, extras: Extras) -> tuple[Report, Tosa | None]:
    has_trials = bool(options.what_if or extras.prune or extras.clusters)
    with Session(plan.resources, replace(options, what_if=has_trials, figures=True)) as session:
        batch = measure(session, plan, plan.models)
        general, *subjects = (case.subject for case in batch[plan.models[0].name].cases())
        tosa = session.ask(questions.tosa(general.network, plan.tosa_engine, extras.mlir))
        results = of_models(batch, figures=True)
        conversion = known(general.network.conversion)
        notes = (keyless.conversion_note(conversion),) if conversion and conversion.tflite else ()
        results[0] = replace(results[0], notes=notes)
        for number, subject in enumerate(subjects if known(general.network.graph) else (), 1):
            trials = _trials(session, subject, options.what_if, extras) if has_trials else []
            results[number] = _explained(results[number], replace(subject, tosa=tosa), trials)
    engines = with_vela(checking.engines(plan, tosa=True), results)
    report = Report(FORMAT_VERSION, verdict_of(results, ()), tuple(results), engines=engines)
    if options.old:
        report = _compared(report, [general, *subjects], plan.base_name)
    return report, known(tosa)


def _compared(report: Report, subjects: Sequence[Subject], old_name: str) -> Report:
    """Add the old version's figures to the report of `diff`, or else why it has none."""
    results, errors = [], []
    for result, subject in zip(report.results, subjects, strict=True):
        old = subject.old
        old_metrics = None if isinstance(old, Unknown) else old.metrics
        results.append(replace(result, base_metrics=old_metrics))
        why = old if isinstance(old, Unknown) else old.figures
        is_new_readable = not isinstance(subject.network.graph, Unknown)
        if isinstance(why, Unknown) and why is not UNMEASURED and is_new_readable:
            errors.append(why.reason if why.in_base else why.on_base(old_name).reason)
    problems = tuple(dict.fromkeys(errors))
    verdict = verdict_of(results, problems)
    return replace(
        report, verdict=verdict, results=tuple(results), errors=problems, changes=Changes(old_name)
    )


def _trials(session: Session, subject: Subject, everything: bool, extras: Extras) -> list[Trial]:
    board = subject.target.board if subject.target else None
    if not board or subject.graph.is_final:
        raise GateError(
            "changes are measured by compiling, so they need a model that is not compiled, "
            "and an Ethos-U as its `--target`."
        )
    if not known(subject.figures):
        return []
    settings = [(extras.prune, 0), (0.0, extras.clusters), (extras.prune, extras.clusters)]
    found = [changes.reweighted(board, *pair) for pair in settings if any(pair)]
    if everything:
        sram = subject.metrics.sram_bytes or 0
        found += newer_vela.upgrades(subject, board)
        found += changes.schedules(board, [sram * part // 4 // 1024 * 1024 for part in (3, 2)])
        found += changes.integer_io(subject, board) + changes.weight_changes(subject, board)
        found += changes.other_npus(board)
    (outcomes,) = tried(session, [(subject, list(dict.fromkeys(found)))])
    return [trial(*outcome) for outcome in outcomes]


def _explained(result: Result, subject: Subject, trials: Sequence[Trial]) -> Result:
    why, tosa, checks = subject.figures, subject.tosa, result.checks
    if isinstance(why, Unknown) and why is not UNMEASURED and why.cause != "inapplicable":
        advice = tuple(remedies.for_refusal(subject.graph)) if why.cause == "refused" else ()
        checks += (Check("compiles", status_of(why), why.reason, advice=advice),)
    verdict = str(tosa)
    if isinstance(tosa, Tosa):
        verdict = "every operator legalizes" if tosa.compatible else "the model does not legalize"
        verdict += f" ({tosa.engine})"
    rows = layers.of(subject)
    hot_spots = _hot_spots(rows, result.metrics.npu_cycles or 0)
    return replace(
        result,
        checks=checks,
        advice=(*result.advice, *hot_spots, *_cpu_spots(subject)),
        notes=(f"TOSA: {verdict.removesuffix('.')}.", *array_notes(subject)),
        layers=rows,
        what_if=tuple(trials),
        tosa_operators=tosa.used if isinstance(tosa, Tosa) else (),
    )


def _hot_spots(rows: Sequence[Layer], total: int) -> Iterator[str]:
    """Name the layers that take the most cycles and memory. `total` is all the NPU's cycles."""
    timed = [row for row in rows if row.cycles and total]
    timed.sort(key=lambda row: -(row.cycles or 0))
    peak = max(timed or rows, key=lambda row: row.sram_bytes or 0, default=None)
    at_peak = peak and peak.sram_bytes and f"`{op_label(peak)}` ({show_size(peak.sram_bytes)})"
    if not timed:
        if at_peak:
            yield f"The planned memory peaks at {at_peak}."
        return

    def share(row: Layer) -> float:
        return (row.cycles or 0) / total

    def named(some: Sequence[Layer], figure: Callable[[Layer], str]) -> str:
        return ", ".join(f"`{op_label(row)}` ({figure(row)})" for row in some[:3])

    def cycles(row: Layer) -> str:
        return f"{show_ratio(share(row))} of the cycles"

    yield f"Most cycles: {named(timed, cycles)}. Making these smaller gains the most."
    heavy = [row for place, row in enumerate(timed) if place < 10 or share(row) >= _WORTH_NAMING]
    computing = [row for row in heavy if row.macs and not row.memory_bound]
    if idle := [row for row in computing if (row.utilization or 1) < _LOW_UTILIZATION]:
        yield (
            f"Low MAC utilization: {named(idle, lambda row: show_ratio(row.utilization or 0))}. "
            "Channel counts that are multiples of 16 fill the NPU best; depthwise layers never do."
        )
    if waiting := [row for row in heavy if row.memory_bound]:
        yield (
            f"Bound by memory: {named(waiting, cycles)}. "
            "Fewer weights or faster memory help there, and a larger NPU does not."
        )
    if at_peak:
        yield (
            f"SRAM peaks at {at_peak}. "
            "Smaller feature maps there lower it, and `--what-if` measures other schedules."
        )


def _cpu_spots(subject: Subject) -> Iterator[str]:
    """Name the CPU's dearest layers and their cheaper forms, or a layer whose work is unknown."""
    build = known(subject.placement)
    if not (build and (work := build.cpu_work) and work.layers):
        return
    operators = subject.graph.subgraphs[0].operators

    def named(layer: CpuLayer) -> str:
        return f"`{op_label(operators[layer.index])}`"

    if not (whole := work.instructions):
        unknown = next(layer for layer in work.layers if layer.instructions is None)
        yield f"The CPU's work in {named(unknown)} is not known. {unknown.why_unknown}."
        return
    dearest = cpu_time.dearest(work)
    shares = (f"{named(one)} ({show_ratio((one.instructions or 0) / whole)})" for one in dearest)
    yield f"Most CPU instructions, with {KERNELS[work.build]}: {', '.join(shares)}."
    yield from (f"{named(layer)}: {layer.cheaper}." for layer in dearest if layer.cheaper)
