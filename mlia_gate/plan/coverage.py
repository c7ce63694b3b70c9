"""Find what would leave a model or a limit unjudged without anyone having said so.

Wherever `targets` are passed, they are those of the command line, which replace each model's own.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from msgspec import Struct

from mlia_gate.data.targets import Target
from mlia_gate.data.units import some
from mlia_gate.errors import GateError
from mlia_gate.policy import settings
from mlia_gate.policy.keys import Override, Policy
from mlia_gate.policy.settings import Settings, settings_of

_ADD_TARGET = 'Add `targets = ["ethos-u55-128"]` to the policy'


class Gaps(Struct, frozen=True):
    errors: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()


def refuse_idle(policy: Policy, targets: Sequence[Target]) -> None:
    """Raise if a rule needs a target and there is none, or if no rule applies to these."""
    policy = settings.with_targets(policy, targets) if targets else policy
    idle = settings.idle_rules(policy)
    if idle and not settings.all_targets(policy):
        raise GateError(f"`{idle[0].name}` needs a target. {_ADD_TARGET}.")
    if idle and idle == settings.rules_in_use(policy) and not policy.totals:
        names = " ".join(target.name for target in targets)
        raise GateError(f"none of the policy's rules applies to `--target {names}`.")


def lacks_target(model: Settings, targets: Sequence[Target]) -> bool:
    needs_one = model.in_a_total or any(rule.targets for rule in model.rules())
    return needs_one and not (targets or model.targets)


def lacks_rules(model: Settings, targets: Sequence[Target]) -> bool:
    places = (None, *(targets or model.targets))
    return not (model.in_a_total or any(map(model.on, places)))


def gaps(
    policy: Policy,
    names: Collection[str],
    unseen: Collection[str] | None,
    targets: Sequence[Target],
) -> Gaps:
    """Look through the whole policy, whatever part of it is run.

    `names` are its models. `unseen` are the names and patterns that the checkout lacks, or that
    wait for a build. It is None if the policy's own list was not searched.
    """
    if not (policy.overrides or policy.totals):
        return Gaps()
    models = {name: settings_of(policy, name) for name in names}
    dead = [] if unseen is None else list(_dead_patterns(policy, [*names, *unseen]))
    errors, warnings = [], list(dead)
    if untargeted := [name for name in names if lacks_target(models[name], targets)]:
        errors.append(
            f"There is no target for {some(untargeted)}. {_ADD_TARGET} or its override, "
            "or turn off the rules that need one."
        )
    elif without := [name for name in names if lacks_rules(models[name], targets)]:
        message = f"No rule applies to {some(without)}."
        if dead and not all(_is_exempted(name, models[name]) for name in without):
            errors.append(message)  # most likely a model was renamed, and its override was not
        else:
            warnings.append(message)
    # A policy with no target at all may be given other ones on each run.
    if unseen is not None and settings.all_targets(policy):
        models |= {name: settings_of(policy, name) for name in unseen}
        errors += _idle_overrides(policy, models, targets)
    return Gaps(tuple(errors), tuple(warnings))


def unruled(policy: Policy, candidates: Iterable[str], targets: Sequence[Target]) -> Iterator[str]:
    """Yield an error if the policy has rules only for other names than those of some candidates."""
    names = sorted(name for name in candidates if lacks_rules(settings_of(policy, name), targets))
    if names:
        yield (
            f"Nothing would be checked for {some(names)}. Name a candidate after the file whose "
            "overrides it should get, or add a rule for all models."
        )


def _is_exempted(name: str, model: Settings) -> bool:
    """Tell whether an override names this model in full, and turns a rule off for it."""
    return any(
        None in override.rules.values() and name in (p.text for p in override.models.finding)
        for override in model.overrides
        if override.models
    )


def _dead_patterns(policy: Policy, names: list[str]) -> Iterator[str]:
    folded = {name: name.casefold() for name in names}
    for citation, override in policy.cited_overrides():
        patterns = override.models.finding if override.models else []
        for pattern in patterns:
            needle = pattern.needle
            if not any(pattern.matches(name) for name in names if needle in folded[name]):
                which = "" if len(patterns) == 1 else f" `{pattern.text}`"
                yield f"In {citation}, the pattern{which} matches no model."


def _idle_overrides(
    policy: Policy, models: Mapping[str, Settings], targets: Sequence[Target]
) -> Iterator[str]:
    """Yield an error for each override that has no effect on any target of its models."""
    targets_by_override: dict[int, set[Target]] = defaultdict(set)
    for model in models.values():
        for override in model.overrides:
            targets_by_override[id(override)].update(model.targets, targets)
    for citation, override in policy.cited_overrides():
        its_targets = targets_by_override[id(override)]
        if its_targets and (why := _why_idle(override, its_targets)):
            names = some(sorted(target.name for target in its_targets))
            yield (
                f"In {citation}, {why} of its models, which have {names}. "
                "Correct that, or add the target."
            )


def _why_idle(override: Override, its_targets: set[Target]) -> str:
    reached = [target for target in its_targets if override.reaches(target)]
    if not reached:
        return f"`on` names {some(override.on or ())}, which matches no target"
    for rule in settings.turned_on(override.rules, override.warnings):
        if rule.targets and not any(map(rule.applies_to, reached)):
            return f"`{rule.name}` applies to no target"
    return ""
