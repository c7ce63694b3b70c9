"""Policy, models and base in; Report out. The only orchestration."""

import os
from collections.abc import Collection, Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from mlia_gate import __version__, engines
from mlia_gate.cache import Cache
from mlia_gate.errors import GateError
from mlia_gate.files import Scratch, relative
from mlia_gate.gate import selection
from mlia_gate.gate.batches import Batches
from mlia_gate.gate.comparison import compare
from mlia_gate.gate.selection import Selection
from mlia_gate.gate.session import Progress, Session
from mlia_gate.policy import load
from mlia_gate.policy.settings import Policy
from mlia_gate.results import FORMAT_VERSION, Report, verdict_of


class Options(Struct, frozen=True):
    targets: Sequence[str] = ()
    base: str | None = None
    base_policy: bool = False
    shard: tuple[int, int] | None = None
    what_if: bool = False
    figures: bool = True  # measure all of them, not only those that the rules need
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


def check(
    policy: Policy, named: Sequence[str], options: Options, only: Collection[str] | None = None
) -> Report:
    """Judge the models that are named, or else the policy's. `only` narrows the run to a part."""
    comparison = compare(policy, named, options.base, options.base_policy)
    policy, chosen = _retargeted(comparison.policy, options.targets), comparison.selection
    shard, names = None, chosen.models
    if options.shard:
        shard, names = selection.shard_of(chosen, *options.shard)
    if only is not None:
        sources = selection.sources(chosen.models)
        wanted = {*only, *(source for name in only for source in sources.get(name, ()))}
        names = tuple(name for name in names if name in wanted)
    with Scratch() as scratch:
        session = Session(
            Cache(options.cache), scratch, policy.limits, options.jobs, options.progress
        )
        run = Batches(session, policy, comparison, options.figures, options.what_if)
        results = sorted(run.results(names), key=lambda result: result.model)
    errors = comparison.errors
    folder = relative(policy.folder, policy.root or os.getcwd())
    listed = None if chosen.named else set(chosen.models)
    judged = () if options.targets else {r.model for r in results} - run.unreadable
    return Report(
        FORMAT_VERSION,
        verdict_of(results, errors),
        tuple(results),
        errors,
        (*comparison.warnings, *run.waivers.warnings(judged, listed), *_idle(policy, chosen)),
        (*([] if policy.path else [load.BUILT_IN_NOTE]), *comparison.notes, *chosen.notes),
        comparison.changes and replace(comparison.changes, modified=tuple(sorted(run.modified))),
        shard,
        "" if folder == "." or folder.startswith("..") else folder,
        engines_of(policy, any(r.needs == "tosa" for r in policy.rules_in_use()), run.converted),
    )


def _retargeted(policy: Policy, names: Sequence[str]) -> Policy:
    if names:
        policy = load.retarget(policy, list(names))
    idle = load.idle_rules(policy)
    if idle and not policy.all_targets():
        raise GateError(
            f'`{idle[0]}` needs a target. Add `targets = ["ethos-u55-128"]` to the policy.'
        )
    if len(idle) == len(policy.rules_in_use()):
        raise GateError(f"none of the policy's rules applies to `--target {' '.join(names)}`.")
    return policy


def _idle(policy: Policy, chosen: Selection) -> Iterator[str]:
    for number, override in enumerate(policy.overrides, 1):
        if (
            override.models
            and not chosen.named
            and not any(map(override.models.matches, chosen.models))
        ):
            yield f"overrides[{number}] in the policy matches no model."


def engines_of(policy: Policy, tosa: bool, converted: bool) -> dict[str, str]:
    found = {"mlia-gate": __version__, engines.VELA: engines.version(engines.VELA)}
    if tosa:
        package = engines.TOSA_ENGINES[policy.tosa_engine]
        found[package] = engines.version(package)
    found["tensorflow"] = engines.tensorflow_version() if converted else None
    return {name: version for name, version in found.items() if version}
