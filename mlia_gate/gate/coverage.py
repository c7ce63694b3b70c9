"""Find what would leave a model unjudged without anyone having said so."""

from collections.abc import Iterator

from mlia_gate.data.units import some
from mlia_gate.errors import GateError
from mlia_gate.gate.selection import Selection
from mlia_gate.policy import load
from mlia_gate.policy.settings import Policy
from mlia_gate.rules.table import RULES

_ADD_TARGET = 'Add `targets = ["ethos-u55-128"]` to the policy.'


def retargeted(policy: Policy, names: list[str]) -> Policy:
    policy = load.retarget(policy, names) if names else policy
    idle = load.idle_rules(policy)
    if idle and not policy.all_targets():
        raise GateError(f"`{idle[0]}` needs a target. {_ADD_TARGET}")
    if len(idle) == len(policy.rules_in_use()):
        raise GateError(f"none of the policy's rules applies to `--target {' '.join(names)}`.")
    return policy


def gaps(
    policy: Policy, chosen: Selection, known_as: dict[str, str]
) -> tuple[list[str], list[str]]:
    """Return errors and warnings, for the policy's whole list whatever part of it is run."""
    if not policy.overrides:
        return [], []
    names = [known_as.get(name, name) for name in chosen.models]
    dead = [] if chosen.named else list(_dead_patterns(policy, names))
    errors: list[str] = []
    warnings = list(dead)
    unjudged = [name for name in names if not any(policy.settings(name).limits.values())]
    if unjudged:
        # With an override that has lost its model, this is likely a rename.
        (errors if dead else warnings).append(f"No rule applies to {some(unjudged)}.")
    if not policy.targets and any(
        RULES[n].targets for n, v in policy.rules.items() if v is not None
    ):
        placing = [override for override in policy.overrides if override.targets is not None]
        if lost := [name for name in names if not any(each.covers(name) for each in placing)]:
            errors.append(f"There is no target for {some(lost)}. {_ADD_TARGET}")
    return errors, warnings


def _dead_patterns(policy: Policy, names: list[str]) -> Iterator[str]:
    for number, override in enumerate(policy.overrides, 1):
        for pattern in override.models.items if override.models else ():
            if not pattern.excludes and not any(map(pattern.matches, names)):
                yield f"`{pattern.text}` in overrides[{number}] of the policy matches no model."
