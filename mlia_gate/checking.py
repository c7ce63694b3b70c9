"""Plan, measure, judge: from a Plan to its Report."""

from msgspec.structs import replace

from mlia_gate import __version__
from mlia_gate.data.options import Options
from mlia_gate.data.results import Report, Result, verdict_of, with_vela
from mlia_gate.engines import installed
from mlia_gate.judge import totals, waivers
from mlia_gate.judge.results import judge
from mlia_gate.measure.session import Session
from mlia_gate.measure.subjects import batches, is_converted, measure
from mlia_gate.plan.make import make
from mlia_gate.plan.plan import Plan
from mlia_gate.policy.keys import Policy
from mlia_gate.rules.rule import RUNS
from mlia_gate.system import contents


def check(policy: Policy, options: Options) -> Report:
    return carry_out(make(policy, options), options)


def carry_out(plan: Plan, options: Options) -> Report:
    results: list[Result] = []
    modified: list[str] = []
    with Session(plan.limits, options) as session:
        most, downloading = plan.limits.model_size, "Downloading the base's models"
        contents.download(plan.old_files, most, lambda: session.tell(downloading))
        for models in batches(plan):
            measured = measure(session, plan, models, options.figures)
            judged = judge(measured, options.figures)
            if options.what_if:
                from mlia_gate.advise import what_if

                judged = what_if.for_failures(session, measured, judged)
            results += [*judged, *totals.judge(plan.totals, measured)]
            modified += [each.model.name for each in measured if each.modified]
    results.sort(key=lambda result: result.order)
    start = plan.report
    return replace(
        start,
        verdict=verdict_of(results, start.errors),
        results=tuple(results),
        warnings=(*start.warnings, *waivers.warnings(plan, results)),
        changes=start.changes and replace(start.changes, modified=tuple(sorted(modified))),
        engines=with_vela(engines(plan, tosa="tosa" in plan.needs), results),
    )


def engines(plan: Plan, tosa: bool) -> dict[str, str]:
    """The version of each engine that the run used."""
    packages = [installed.VELA, installed.TOSA_ENGINES[plan.tosa_engine] if tosa else ""]
    found = {"mlia-gate": __version__} | {name: installed.version(name) for name in packages}
    if plan.needs & set(RUNS):
        found |= {name: installed.version(name) for name in (installed.LITERT, installed.MICRO)}
    if any(map(is_converted, plan.models)):
        found["tensorflow"] = installed.tensorflow_version()
    return {name: version for name, version in found.items() if version}
