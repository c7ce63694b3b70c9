"""Plan, measure, judge: from a policy to its Report."""

from msgspec.structs import replace

from mlia_gate.data.options import Options
from mlia_gate.data.results import Report, Result, verdict_of, with_vela
from mlia_gate.engines import installed
from mlia_gate.judge import acceptance, results, totals, waivers
from mlia_gate.measure.batch import batches, measure
from mlia_gate.measure.session import Session
from mlia_gate.plan.make import make
from mlia_gate.plan.plan import Plan
from mlia_gate.policy.keys import Policy
from mlia_gate.rules.rule import RUNS
from mlia_gate.rules.waivers import Waiver
from mlia_gate.system import contents
from mlia_gate.version import VERSION


def check(policy: Policy, options: Options) -> Report:
    return carry_out(make(policy, options), options)


def carry_out(plan: Plan, options: Options) -> Report:
    """Measure and judge the models of a Plan, a batch at a time."""
    found: list[Result] = []
    modified: list[str] = []
    digests: dict[Waiver, str | None] = {}
    most_bytes = plan.resources.model_size
    contents.download(plan.old_files, most_bytes, lambda: options.tell("Downloading the base"))
    with Session(plan.resources, options) as session:
        for models in batches(plan):
            batch = measure(session, plan, models)
            judged = results.of_models(batch, options.figures)
            if options.what_if:
                from mlia_gate.what_if import trials  # noqa: PLC0415 - few runs ask for it

                judged = trials.for_failures(session, batch, judged)
            found += [*judged, *totals.of_totals(plan.totals, batch)]
            modified += [model.name for model in models if batch[model.name].is_modified]
            digests |= waivers.digests(batch)
    if plan.uses_base_policy:
        found = list(map(acceptance.under_the_bases_policy, found))
    if plan.once_merged and verdict_of(found, ()) == "pass":
        found = acceptance.with_own_failures(found, carry_out(plan.once_merged, options).results)
    found.sort(key=lambda result: result.order)
    report = plan.report
    errors = (*dict.fromkeys(plan.absent.values()), *report.errors)
    return replace(
        report,
        verdict=verdict_of(found, errors),
        results=tuple(found),
        errors=errors,
        warnings=(*report.warnings, *waivers.warnings(plan, found, digests)),
        changes=report.changes and replace(report.changes, modified=tuple(sorted(modified))),
        engines=with_vela(engines(plan, tosa="tosa" in plan.needs), found),
        acceptances=acceptance.against_the_base(plan, found),
    )


def engines(plan: Plan, tosa: bool) -> dict[str, str]:
    """Return the version of the gate, and of each engine that the run used."""
    packages = [installed.VELA]
    if tosa:
        packages.append(installed.TOSA_ENGINES[plan.tosa_engine])
    if plan.needs & set(RUNS):
        packages += [installed.LITERT, installed.MICRO]
    found = {"mlia-gate": VERSION} | {name: installed.version(name) for name in packages}
    if any(model.is_converted for model in plan.models):
        found["tensorflow"] = installed.tensorflow_version()
    return {name: version for name, version in found.items() if version}
