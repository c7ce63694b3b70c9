"""Find the limits that a model lost because it moved out of an override or a total."""

import os
from collections.abc import Iterator, Sequence

from msgspec import Struct

from mlia_gate.data.targets import Target
from mlia_gate.data.units import quoted, some
from mlia_gate.errors import Unknown
from mlia_gate.plan.loosened import describe_loss, weakened_limits
from mlia_gate.plan.pairing import Identity
from mlia_gate.policy.keys import Override, Policy
from mlia_gate.policy.patterns import Patterns, leave_out
from mlia_gate.policy.settings import Settings, settings_of
from mlia_gate.policy.tables import as_toml
from mlia_gate.rules.rule import override


class _Loss(Struct, frozen=True):
    what: str
    patterns: Patterns | None  # which matched the old path, and do not match the new one
    accepting_line: str = ""  # for an override at the new path
    target: Target | None = None


def lost_limits(policy: Policy, model: Identity, targets: Sequence[Target]) -> Unknown | None:
    """Return the error for a model that today's policy asks less of than at its old path.

    An override that only the new path has, and that sets the same key, accepts the move. A guess
    counts only within one folder. `targets` are those of the command line.
    """
    if not (model.old_path and model.has_moved):
        return None
    if model.is_guess and os.path.dirname(model.old_path) != os.path.dirname(model.path):
        return None
    old_name, name = policy.name(model.old_path), policy.name(model.path)
    old, new = settings_of(policy, old_name), settings_of(policy, name)
    losses = [*_lost_keys(old, new, bool(targets)), *_lost_rules(old, new, targets)]
    left_totals = list(_left_totals(policy, old_name, name))
    if not (losses or left_totals):
        return None
    patterns = {
        pattern.text: None
        for loss in (*losses, *left_totals)
        for pattern in (loss.patterns.finding if loss.patterns else ())
        if pattern.matches(old_name)
    }
    advice = [f"To keep its limits, correct {some(list(patterns))} so that it matches `{name}`."]
    if left_totals:
        advice.append(f"To take it out of a total, {leave_out(name)} there.")
    if losses:
        advice.append("To accept the move, add:")
    verb = "seems to replace" if model.is_guess else "was"
    lost = "; ".join(dict.fromkeys(loss.what for loss in (*losses, *left_totals)))
    return Unknown(
        "unchecked",
        f"it {verb} `{old_name}`, whose pattern does not match the new path, so {lost}",
        " ".join(advice),
        code=tuple(_accepting_overrides(name, losses, len(new.targets) > 1)),
    )


def _left_totals(policy: Policy, old_name: str, name: str) -> Iterator[_Loss]:
    """Yield each total that had the model, and that neither takes nor excludes its new path."""
    for total in policy.totals:
        is_mentioned = any(pattern.matches(name) for pattern in total.models.items)
        if total.models.matches(old_name) and not is_mentioned:
            yield _Loss(f"the total `{total.name}` no longer counts it", total.models)


def _only_in(settings: Settings, other: Settings) -> list[Override]:
    """Return the overrides that the first has and the second lacks, the deciding one first.

    Both come from one policy. So a key that differs, and that no entered override sets, was set
    by one that the model has left.
    """
    return [one for one in reversed(settings.overrides) if one not in other.overrides]


def _lost_rules(old: Settings, new: Settings, targets: Sequence[Target]) -> Iterator[_Loss]:
    left, entered = _only_in(old, new), _only_in(new, old)
    kept = targets or [target for target in old.targets if target in new.targets]
    for target in (None, *kept):
        for was, now in weakened_limits(old.on(target), new.on(target)):
            name = was.rule.name
            if any(name in one.rules and one.reaches(target) for one in entered):
                continue
            cause = next(one for one in left if name in one.rules and one.reaches(target))
            value = new.policy.written[name, now.value] if now and now.blocking else False
            line = f"rules.{name} = {as_toml(value)}"
            yield _Loss(describe_loss(was, now), cause.models, line, target)


def _lost_keys(old: Settings, new: Settings, has_other_targets: bool) -> Iterator[_Loss]:
    """Yield the loss of a target, of `source` or of `vela-version`, which take checks with them."""
    left, entered = _only_in(old, new), _only_in(new, old)
    dropped = [target.name for target in old.targets if target not in new.targets]
    if dropped and not has_other_targets and all(one.targets is None for one in entered):
        cause = next(one for one in left if one.targets is not None)
        line = f"targets = {as_toml([target.name for target in new.targets])}"
        yield _Loss(f"it is no longer checked on {some(dropped)}", cause.models, line)
    if old.source and new.source is None:
        cause = next(one for one in left if one.source is not None)
        source = old.policy.name(old.source)
        yield _Loss(f"`{source}` is no longer named as its source", cause.models, "source = false")
    pin = next((one for one in left if one.vela_version), None)
    is_unpinned = any(old.pinned(target) != new.pinned(target) for target in new.targets)
    if pin and is_unpinned and all(one.vela_version is None for one in entered):
        line = f"vela-version = {as_toml(new.policy.vela_version or False)}"
        yield _Loss(f"it is no longer judged by Vela {pin.vela_version}", pin.models, line)


def _accepting_overrides(name: str, losses: list[_Loss], by_target: bool) -> Iterator[str]:
    lines: dict[str, dict[str, None]] = {}
    for loss in losses:
        on = f"on = [{quoted(loss.target.name)}]" if loss.target and by_target else ""
        lines.setdefault(on, {})[loss.accepting_line] = None
    for on, own in lines.items():
        yield from override(name, *filter(None, (on, *own)))
