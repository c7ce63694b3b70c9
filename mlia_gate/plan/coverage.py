"""Find what would leave a model or a limit unjudged without anyone having said so."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence

from mlia_gate.data.targets import Target
from mlia_gate.data.units import some
from mlia_gate.errors import GateError
from mlia_gate.policy import settings
from mlia_gate.policy.keys import Override, Policy
from mlia_gate.policy.settings import Settings, settings_of

_ADD_TARGET = 'Add `targets = ["ethos-u55-128"]` to the policy'


def refuse_idle(policy: Policy, chosen: Sequence[Target]) -> None:
    """`chosen` are the targets of the command line."""
    policy = settings.with_targets(policy, chosen) if chosen else policy
    idle = settings.idle_rules(policy)
    if idle and not settings.all_targets(policy):
        raise GateError(f"`{idle[0].name}` needs a target. {_ADD_TARGET}.")
    if idle and idle == settings.rules_in_use(policy) and not policy.totals:
        names = " ".join(target.name for target in chosen)
        raise GateError(f"none of the policy's rules applies to `--target {names}`.")


def lacks_target(model: Settings, chosen: Sequence[Target]) -> bool:
    needs_one = model.in_a_total or any(rule.targets for rule in model.rules())
    return needs_one and not (chosen or model.targets)


def lacks_rules(model: Settings, chosen: Sequence[Target]) -> bool:
    return not (model.in_a_total or any(map(model.on, (None, *(chosen or model.targets)))))


def gaps(
    policy: Policy, paths: Collection[str], listed: Collection[str] | None, chosen: Sequence[Target]
) -> tuple[list[str], list[str]]:
    """Return errors and warnings, whatever part of the policy is run.

    `paths` are the models that are there. `listed` are all that the policy lists, if that is known.
    """
    if not (policy.overrides or policy.totals):
        return [], []
    every = {path: settings_of(policy, policy.name(path)) for path in {*paths, *(listed or ())}}
    errors: list[str] = []
    dead = [] if listed is None else list(_dead_patterns(policy, list(map(policy.name, every))))
    warnings = list(dead)
    if lost := [policy.name(path) for path in paths if lacks_target(every[path], chosen)]:
        errors.append(
            f"There is no target for {some(lost)}. {_ADD_TARGET} or its override, "
            "or turn off the rules that need one."
        )
    elif unjudged := [policy.name(path) for path in paths if lacks_rules(every[path], chosen)]:
        # With an override that has lost its model, this is likely a rename.
        (errors if dead else warnings).append(f"No rule applies to {some(unjudged)}.")
    if listed is not None and settings.all_targets(policy):  # else each run may give it others
        errors += _idle_overrides(policy, every.values(), chosen)
    return errors, warnings


def _idle_overrides(
    policy: Policy, models: Iterable[Settings], chosen: Sequence[Target]
) -> Iterator[str]:
    reached: dict[int, set[Target]] = defaultdict(set)  # the targets of each override's models
    for model in models:
        for override in model.overrides:
            reached[id(override)].update(model.targets, chosen)
    for number, override in enumerate(policy.overrides, 1):
        if (targets := reached[id(override)]) and (why := _idle(override, targets)):
            names = some(sorted(target.name for target in targets))
            yield (
                f"In overrides[{number}] of the policy, {why} of its models, which have {names}. "
                "Correct that, or add the target."
            )


def _idle(override: Override, targets: set[Target]) -> str:
    places = [target for target in targets if override.reaches(target)]
    if not places:
        return f"`on` names {some(override.on or ())}, which matches no target"
    for rule in settings.turned_on(override.rules, override.warnings):
        if rule.targets and not any(map(rule.applies_to, places)):
            return f"`{rule.name}` applies to no target"
    return ""


def _dead_patterns(policy: Policy, names: list[str]) -> Iterator[str]:
    for number, override in enumerate(policy.overrides, 1):
        for pattern in override.models.finding if override.models else ():
            needle = pattern.needle
            if not any(pattern.matches(name) for name in names if needle in name.casefold()):
                yield f"`{pattern.text}` in overrides[{number}] of the policy matches no model."
