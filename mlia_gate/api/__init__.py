"""The Python API. A wrong argument raises a TypeError, and any other fault is in the report."""

from collections.abc import Iterable

from msgspec.structs import replace

from mlia_gate import checking
from mlia_gate.advise import explain as explaining
from mlia_gate.api import arguments
from mlia_gate.api.arguments import Model, Models, Path, PolicyArgument
from mlia_gate.api.reports import Explanation, Report
from mlia_gate.data.options import Options
from mlia_gate.data.results import error_report
from mlia_gate.data.units import parse_shard
from mlia_gate.errors import GateError
from mlia_gate.system.files import Scratch

__all__ = ["Explanation", "Report", "check", "diff", "explain"]


def check(
    models: Models = (),
    *,
    policy: PolicyArgument = None,
    targets: str | Iterable[str] = (),
    base: str | None = None,
    base_dir: Path | None = None,
    base_policy: bool = False,
    shard: tuple[int, int] | str | None = None,
    what_if: bool = False,
    figures: bool = True,
    cache: bool = True,
    jobs: int | None = None,
) -> Report:
    """Do what `mlia-gate check` does, and return a report that is true only for a pass.

    `models` takes paths, or a mapping from names to candidates: bytes, Keras models or paths. A
    candidate that is named after a file is tried in its place. `policy` is a path or a mapping.
    With `figures=False`, only what the rules need is measured, which is quicker.
    """
    part = arguments.shard(shard)
    options = replace(
        _work_options(what_if, cache, jobs),
        targets=arguments.targets(targets),
        base=arguments.text("base", base, 'a git commit, such as "main"'),
        base_dir=arguments.text("base_dir", base_dir, "the path of a folder"),
        base_policy=arguments.flag("base_policy", base_policy),
        figures=arguments.flag("figures", figures),
    )
    try:
        with Scratch() as scratch:
            paths, candidates = arguments.paths_and_candidates(models, scratch)
            found = arguments.policy_for(policy, have_models=bool(paths or candidates))
            pair = None if part is None else parse_shard(part)
            options = replace(options, models=paths, candidates=candidates, shard=pair)
            report = checking.check(found, options)
    except (GateError, OSError) as error:
        return Report.of(error_report(str(error)))
    if candidates or found.is_from_python:  # `mlia-gate waive` could not repeat this run
        report = replace(report, acceptances=())
    return Report.of(report)


def explain(
    model: Model,
    *,
    target: str | None = None,
    policy: PolicyArgument = None,
    what_if: bool = False,
    cache: bool = True,
    jobs: int | None = None,
) -> Explanation:
    """Do what `mlia-gate explain` does, for a path, bytes or a Keras model."""
    return _explained([("model", model)], target, policy, _work_options(what_if, cache, jobs))


def diff(
    old: Model,
    new: Model,
    *,
    target: str | None = None,
    policy: PolicyArgument = None,
    what_if: bool = False,
    cache: bool = True,
    jobs: int | None = None,
) -> Explanation:
    """Do what `mlia-gate diff` does. Each model is a path, bytes or a Keras model."""
    options = _work_options(what_if, cache, jobs)
    return _explained([("old", old), ("new", new)], target, policy, options)


def _work_options(what_if: object, cache: object, jobs: object) -> Options:
    return Options(
        what_if=arguments.flag("what_if", what_if),
        cache=arguments.flag("cache", cache),
        jobs=arguments.jobs(jobs),
    )


def _explained(
    models: list[tuple[str, Model]], target: object, policy: object, options: Options
) -> Explanation:
    """Explain the last of these arguments. One before it is its old version."""
    target_name = arguments.text("target", target, 'a name such as "ethos-u55-128"')
    options = replace(options, targets=[target_name] if target_name else [])
    try:
        with Scratch() as scratch:
            *olds, new = (arguments.sole_model(name, model, scratch) for name, model in models)
            options = replace(options, old=olds[0] if olds else None)
            if arguments.is_path(models[-1][1]):
                options = replace(options, models=[new.file])
            else:
                options = replace(options, candidates=[new])
            found = arguments.policy_for(policy, have_models=True, needs_rules=False)
            plan = explaining.plan_for(found, options)
            return Explanation.of(explaining.explain(plan, options, explaining.Extras())[0])
    except (GateError, OSError) as error:
        return Explanation.of(error_report(str(error)))
