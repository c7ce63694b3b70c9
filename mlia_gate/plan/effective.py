"""What is asked of one model, by the head's policy or, under `--base-policy`, by both."""

import posixpath
from collections.abc import Iterable, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from mlia_gate.data.facts import Quantization
from mlia_gate.data.targets import BUILT_IN, Target
from mlia_gate.plan import coverage
from mlia_gate.plan.pairing import Identity
from mlia_gate.plan.plan import Place
from mlia_gate.policy.keys import Policy
from mlia_gate.policy.settings import Settings, settings_of
from mlia_gate.rules.references import Reference
from mlia_gate.rules.rule import Limit
from mlia_gate.rules.waivers import Waiver


class TwoReadings(Struct, frozen=True):
    """A limit that the base's policy reads from the firmware, and the head's gives otherwise."""

    by_base: Reference
    by_head: Any


class Effective(Struct, frozen=True, kw_only=True):
    """A limit may still refer to the firmware, by a path from the folder of the head's policy."""

    general: Place
    places: tuple[Place, ...]
    spare_places: tuple[Place, ...]
    waivers: tuple[Waiver, ...]
    quantization: Quantization
    calibration: str  # an absolute path, or empty
    samples: str  # the same
    source: str | None  # the same, or None if the policy does not say


# The limits with no target, under None, and those on each target.
_Limits = dict[Target | None, list[Limit]]


def effective_settings(
    base_policy: Policy | None, head_policy: Policy, model: Identity, targets: Sequence[Target] = ()
) -> Effective:
    """Return what a model is held to. It reads no file.

    `base_policy` is given only if the run is judged by it. `targets` replace the model's own.
    """
    head = settings_of(head_policy, head_policy.name(model.path))

    def limits_by(settings: Settings, own_targets: Iterable[Target] = ()) -> _Limits:
        return {
            target: [
                _located(one, settings.policy, head_policy, model) for one in settings.on(target)
            ]
            for target in (None, *(own_targets or targets or settings.targets))
        }

    leading, limits = head, limits_by(head)
    if base_policy:
        leading = _leading_settings(base_policy, model, targets) or head
        head_limits, limits = limits, limits_by(leading)
        if model.has_moved and model.is_guess:
            limits = _joined(limits, limits_by(_settings_at(base_policy, model.old_path)))
        elif model.has_moved:
            at_new_path = limits_by(_settings_at(base_policy, model.path))
            limits = _joined(limits, _shared(at_new_path, head_limits))
        for target, own in limits.items():
            head_limits = limits_by(head, [target] if target else ())
            limits[target] = [reread(limit, head_limits[target]) for limit in own]

    follows_compiler = head_policy.follows_compiler and not targets
    spare = [target for target in BUILT_IN.values() if target.board and follows_compiler]
    general, *places = _places(limits, head)
    return Effective(
        general=general,
        places=tuple(places),
        spare_places=tuple(_places(limits_by(head, spare), head)[1:]) if spare else (),
        waivers=_waivers(
            base_policy or head_policy, model if base_policy else Identity(model.path)
        ),
        quantization=leading.quantization,
        # Data is no rule, and a change can replace it anyway, so it is the head's.
        calibration=head.calibration or leading.calibration,
        samples=head.samples or leading.samples,
        source=leading.source,
    )


def _settings_at(policy: Policy, path: str | None) -> Settings:
    return settings_of(policy, policy.name(path or ""))


def _proven_path(model: Identity) -> str:
    """Return the path that the base's policy knows a model by. A guess does not count."""
    return model.path if model.is_guess else model.old_path or model.path


def _leading_settings(
    policy: Policy, model: Identity, targets: Sequence[Target]
) -> Settings | None:
    """Return the base's settings for a model, unless they would leave it unjudged."""
    settings = _settings_at(policy, _proven_path(model))
    unjudged = coverage.lacks_target(settings, targets) or coverage.lacks_rules(settings, targets)
    return None if unjudged else settings


def _waivers(policy: Policy, model: Identity) -> tuple[Waiver, ...]:
    name = policy.name(_proven_path(model)) if policy.waivers else ""
    return tuple(waiver for waiver in policy.waivers if waiver.model == name)


def _shared(limits: _Limits, others: _Limits) -> _Limits:
    """Return the limits that both have, on the targets that both have."""
    return {
        target: [limit for limit in own if limit in others[target]]
        for target, own in limits.items()
        if target in others
    }


def _joined(limits: _Limits, more: _Limits) -> _Limits:
    """Return the limits of both. Of two targets with one name, the first stands."""
    joined = {target: list(own) for target, own in limits.items()}
    by_name = {target and target.name: target for target in limits}
    for target, own in more.items():
        kept = joined.setdefault(by_name.get(target and target.name, target), [])
        kept += [limit for limit in own if limit not in kept]
    return joined


def _places(limits: _Limits, head: Settings) -> list[Place]:
    """The release of Vela is always the head's, so that an upgrade can merge."""
    return [Place(target and head.pinned(target), tuple(own)) for target, own in limits.items()]


def _located(limit: Limit, policy: Policy, head_policy: Policy, model: Identity) -> Limit:
    """Fill in a reference's `{folder}` and `{stem}`, and start its paths at the head's policy."""
    if not isinstance(limit.value, Reference):
        return limit
    folder, name = posixpath.split(policy.name(model.path))
    filled = limit.value.filled(folder or ".", posixpath.splitext(name)[0])
    return from_head_folder(replace(limit, value=filled), policy, head_policy)


def from_head_folder(limit: Limit, policy: Policy, head_policy: Policy) -> Limit:
    """Give the paths in a limit from the folder of the head's policy, if the policy has moved."""
    reference = limit.value
    if not isinstance(reference, Reference) or policy.folder == head_policy.folder:
        return limit

    def moved(path: str) -> str:
        return path and head_policy.name(policy.locate(path))

    folders = tuple(map(moved, reference.include_dirs))
    return replace(
        limit, value=replace(reference, path=moved(reference.path), include_dirs=folders)
    )


def reread(limit: Limit, head_limits: Iterable[Limit]) -> Limit:
    """Add the head's value to a limit that the base reads from the firmware, if that differs."""
    same_rule = [other for other in head_limits if other.rule is limit.rule]
    if not (isinstance(limit.value, Reference) and same_rule):
        return limit
    by_head = min(same_rule, key=lambda other: other.blocking != limit.blocking).value
    if isinstance(by_head, Reference):
        by_head = replace(by_head, also=limit.value.also)
    return (
        limit if by_head == limit.value else replace(limit, value=TwoReadings(limit.value, by_head))
    )
