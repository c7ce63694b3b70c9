"""Policy, models and base in; Report out. The only orchestration."""

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from mlia_gate import __version__
from mlia_gate.data.results import FORMAT_VERSION, Report, verdict_of
from mlia_gate.engines import installed
from mlia_gate.errors import GateError
from mlia_gate.gate import coverage, selection, twins
from mlia_gate.gate.batches import Batches
from mlia_gate.gate.comparison import compare
from mlia_gate.gate.session import Progress, Session
from mlia_gate.policy import load
from mlia_gate.policy.settings import Policy
from mlia_gate.system.cache import Cache
from mlia_gate.system.files import Scratch, relative


class Options(Struct, frozen=True, kw_only=True):
    targets: Sequence[str] = ()
    base: str | None = None
    base_policy: bool = False
    shard: tuple[int, int] | None = None
    what_if: bool = False
    figures: bool = True  # measure all of them, not only those that the rules need
    skip_unbuilt: bool = False  # only warn of models that a build has yet to write
    cache: bool = True
    jobs: int | None = None
    progress: Progress | None = None


def find_policy(path: str | None, have_models: bool) -> Policy:
    policy = load.named(path) if path else load.nearest(os.getcwd())
    if policy is None and not have_models:
        raise GateError(
            "there is no policy here and no model was named. "
            "Run `mlia-gate init` to write one, or `mlia-gate check MODEL`."
        )
    return policy or load.built_in(os.getcwd())


@contextlib.contextmanager
def session_for(policy: Policy, options: Options) -> Iterator[Session]:
    with Scratch() as scratch:
        yield Session(Cache(options.cache), scratch, policy.limits, options.jobs, options.progress)


def check(
    policy: Policy,
    named: Sequence[str],
    options: Options,
    only: Callable[[str], bool] | None = None,
) -> Report:
    """Judge the models that are named, or else the policy's. `only` narrows the run to a part."""
    comparison = compare(policy, named, options.base, options.base_policy)
    policy = coverage.retargeted(comparison.policy, list(options.targets))
    chosen, known_as = comparison.selection, comparison.known_as
    shard, names = None, chosen.models
    if options.shard:
        shard, names = selection.shard_of(chosen, policy, options.base, *options.shard)
    if only:  # a compiled model and its source are judged together
        pairs = twins.candidates(names).items()
        groups = ([name, *others] for name, others in pairs if any(map(only, (name, *others))))
        names = tuple({name for group in groups for name in group})
    unbuilt = selection.unbuilt(policy) if options.skip_unbuilt else []
    names = tuple(name for name in names if not any(each.matches(name) for each in unbuilt))
    with session_for(policy, options) as session:
        run = Batches(session, policy, comparison, options.figures, options.what_if)
        results = sorted(run.results(names), key=lambda result: result.model)
    errors, warnings = coverage.gaps(policy, chosen, known_as)
    excused = set(map(selection.no_model_error, unbuilt))
    errors = [error for error in (*comparison.errors, *errors) if error not in excused]
    listed = None if chosen.named else {known_as.get(name, name) for name in chosen.models}
    warnings += run.waivers.warnings(() if options.targets else run.judged, listed)
    if comparison.changes:
        warnings += twins.stale(names, run.modified, comparison.changes.added)
    warnings += [f"`{each.text}` is not built, so it was not checked." for each in unbuilt]
    folder = relative(policy.folder, policy.root or os.getcwd())
    return Report(
        FORMAT_VERSION,
        verdict_of(results, tuple(errors)),
        tuple(results),
        tuple(errors),
        (*comparison.warnings, *warnings),
        (*([] if policy.path else [load.built_in_note(policy)]), *comparison.notes, *chosen.notes),
        comparison.changes and replace(comparison.changes, modified=tuple(sorted(run.modified))),
        shard,
        "" if folder == "." or folder.startswith("..") else folder,
        engines_of(policy, any(r.needs == "tosa" for r in policy.rules_in_use()), run.converted),
    )


def engines_of(policy: Policy, tosa: bool, converted: bool) -> dict[str, str]:
    found = {"mlia-gate": __version__, installed.VELA: installed.version(installed.VELA)}
    if tosa:
        package = installed.TOSA_ENGINES[policy.tosa_engine]
        found[package] = installed.version(package)
    found["tensorflow"] = installed.tensorflow_version() if converted else None
    return {name: version for name, version in found.items() if version}
