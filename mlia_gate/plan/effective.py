"""What is asked of one model, by the head's policy or, under `--base-policy`, by both."""

import posixpath
from collections.abc import Iterable, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from mlia_gate.data.facts import OutputChoice, Quantization
from mlia_gate.data.references import Reference
from mlia_gate.data.targets import BUILT_IN, Target
from mlia_gate.plan import coverage
from mlia_gate.plan.pairing import Identity
from mlia_gate.plan.plan import Place
from mlia_gate.policy.keys import Policy
from mlia_gate.policy.settings import Settings, settings_of
from mlia_gate.rules.rule import Limit
from mlia_gate.rules.waivers import Waiver
from mlia_gate.system.files import relative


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
    output: OutputChoice
    source: str | None  # an absolute path; empty for `source = false`; None if nothing is said


def effective_settings(
    base_policy: Policy | None, head_policy: Policy, model: Identity, targets: Sequence[Target] = ()
) -> Effective:
    """Return what a model is held to. It reads no file.

    `base_policy` is given only if the run is judged by it. `targets` replace the model's own.
    """
    head = _settings_at(head_policy, model.path)
    asking = _Asking(head, model.path, targets)
    if base_policy is None:
        leading, places, waivers = head, asking.places(head), _waivers_at(head_policy, model.path)
    else:
        # The base's policy knows a model by its old path, unless the move is only a guess.
        known_path = model.path if model.is_guess else model.old_path or model.path
        leading = _settings_at(base_policy, known_path)
        if coverage.lacks_target(leading, targets) or coverage.lacks_rules(leading, targets):
            leading = head
        places = _joined(asking.places(leading), _added_by_a_move(base_policy, model, asking))
        places = [asking.with_head_values(place) for place in places]
        waivers = _waivers_at(base_policy, known_path)
        if known_path != model.path:  # a waiver at the new path counts if it is for these bytes
            waivers += tuple(one for one in _waivers_at(base_policy, model.path) if one.sha256)

    general, *on_targets = map(asking.pinned, places)
    samples = head.samples if head.samples.file else leading.samples
    return Effective(
        general=general,
        places=tuple(on_targets),
        spare_places=tuple(asking.spare_places()),
        waivers=waivers,
        quantization=leading.quantization,
        # Data is no rule, and a change can replace it anyway, so it is the head's.
        calibration=head.calibration or leading.calibration,
        samples=samples.file,
        output=samples.output,
        source=leading.source,
    )


class _Asking(Struct, frozen=True):
    """Turns any settings into the places of one model."""

    head: Settings  # what the head's policy says of the model
    path: str
    targets: Sequence[Target]  # of the command line

    def places(self, settings: Settings) -> list[Place]:
        """Return the place with no target, and then one for each target."""
        return [
            self.place(settings, target) for target in (None, *(self.targets or settings.targets))
        ]

    def place(self, settings: Settings, target: Target | None) -> Place:
        limits = (self._filled(limit, settings.policy) for limit in settings.on(target))
        return Place(target, tuple(limits))

    def spare_places(self) -> list[Place]:
        """Return a place on each NPU, if the policy lets a compiled model choose its own."""
        if self.targets or not self.head.policy.follows_compiler:
            return []
        npus = (target for target in BUILT_IN.values() if target.board)
        return [self.pinned(self.place(self.head, npu)) for npu in npus]

    def with_head_values(self, place: Place) -> Place:
        head_limits = self.place(self.head, place.target).limits
        return replace(
            place, limits=tuple(with_head_value(one, head_limits) for one in place.limits)
        )

    def pinned(self, place: Place) -> Place:
        """Give a place the head's release of Vela under any policy, so that upgrades can merge."""
        return replace(place, target=self.head.pinned(place.target)) if place.target else place

    def _filled(self, limit: Limit, policy: Policy) -> Limit:
        """Fill in a reference's `{folder}` and `{stem}`, and start it at the head's policy."""
        if not isinstance(limit.value, Reference):
            return limit
        folder, name = posixpath.split(relative(self.path, policy.folder))
        reference = limit.value.filled(folder or ".", posixpath.splitext(name)[0])
        return from_head_folder(replace(limit, value=reference), policy, self.head.policy)


def _settings_at(policy: Policy, path: str) -> Settings:
    return settings_of(policy, policy.name(path))


def _waivers_at(policy: Policy, path: str) -> tuple[Waiver, ...]:
    name = policy.name(path)
    return tuple(waiver for waiver in policy.waivers if waiver.model == name)


def _added_by_a_move(base_policy: Policy, model: Identity, asking: _Asking) -> list[Place]:
    """Return the limits that a model which has moved gets from its other path."""
    if not (model.old_path and model.has_moved):
        return []
    if model.is_guess:
        return asking.places(_settings_at(base_policy, model.old_path))
    # It is known by its old path. At the new one, only what both policies ask counts.
    by_head = {place.target: place.limits for place in asking.places(asking.head)}
    return [
        Place(place.target, tuple(one for one in place.limits if one in by_head[place.target]))
        for place in asking.places(_settings_at(base_policy, model.path))
        if place.target in by_head
    ]


def _joined(places: list[Place], more: list[Place]) -> list[Place]:
    """Return the limits of both. Of two targets with one name, the first stands."""
    by_target: dict[str, Place] = {}
    for place in (*places, *more):
        name = place.target.name if place.target else ""
        first = by_target.setdefault(name, place)
        added = tuple(limit for limit in place.limits if limit not in first.limits)
        by_target[name] = replace(first, limits=first.limits + added)
    return list(by_target.values())


def from_head_folder(limit: Limit, policy: Policy, head_policy: Policy) -> Limit:
    """Give the paths in a limit from the folder of the head's policy, if the policy has moved."""
    reference = limit.value
    if not isinstance(reference, Reference) or policy.folder == head_policy.folder:
        return limit

    def moved(path: str) -> str:
        return head_policy.name(policy.locate(path)) if path else ""

    return replace(limit, value=reference.with_paths(moved))


def with_head_value(limit: Limit, head_limits: Iterable[Limit]) -> Limit:
    """Add the head's value to a limit that the base reads from the firmware, if that differs."""
    same_rule = [other for other in head_limits if other.rule is limit.rule]
    if not (isinstance(limit.value, Reference) and same_rule):
        return limit
    in_same_table = (other for other in same_rule if other.blocking == limit.blocking)
    by_head = next(in_same_table, same_rule[0]).value
    if isinstance(by_head, Reference):
        by_head = replace(by_head, also=limit.value.also)
    if by_head == limit.value:
        return limit
    return replace(limit, value=TwoReadings(limit.value, by_head))
