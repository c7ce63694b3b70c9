"""Say how a change weakens the policy."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

from mlia_gate.data.targets import Target
from mlia_gate.data.units import some
from mlia_gate.errors import READ_ERRORS, Unknown
from mlia_gate.plan.pairing import Identity
from mlia_gate.policy import settings
from mlia_gate.policy.keys import Policy
from mlia_gate.policy.settings import Settings, settings_of
from mlia_gate.rules.rule import Limit
from mlia_gate.rules.waivers import FEWEST_DIGITS, Waiver
from mlia_gate.system.contents import File
from mlia_gate.system.tree import Tree


def loosened(old: Policy, new: Policy, models: Collection[Identity]) -> Iterator[str]:
    """Compare what two policies ask of these models, however they spell it."""
    affected: dict[str, list[str]] = defaultdict(list)
    for model in models:
        old_name, name = old.name(model.old_path or model.path), new.name(model.path)
        lines = list(_weakened_settings(settings_of(old, old_name), settings_of(new, name)))
        if model.has_moved:
            lines += _totals_left(new, new.name(model.old_path or ""), name)
        for line in dict.fromkeys(lines):
            affected[line].append(name)
    for line, names in affected.items():
        concerns_all = len(names) == len(models) > 1
        yield line if concerns_all else f"{line}, for {some(names, 3)}"
    if old.tosa_engine != new.tosa_engine:
        yield f"`tosa-engine` changed from {old.tosa_engine} to {new.tosa_engine}"
    yield from _weakened_totals(old, new)
    yield from _new_waivers(old, new, models)


def changed_samples(old: Policy, new: Policy, base: Tree, head: Tree) -> Iterator[str]:
    """Name the samples that changed. Both versions run on today's, so easier ones hide a loss."""
    for path in sorted(settings.samples(old) & settings.samples(new)):
        try:
            was, now = base.file(path), head.files([path]).get(path)
            if was and not (isinstance(now, File) and was.equals(now)):
                yield f"the samples in `{new.name(path)}` changed"
        except READ_ERRORS as error:
            yield f"the samples in `{new.name(path)}` may have changed: {Unknown.of(error)}"


def weakened_limits(
    old: Iterable[Limit], new: Collection[Limit]
) -> Iterator[tuple[Limit, Limit | None]]:
    """Yield each blocking limit that got weaker, with what is left of it."""
    blocking = {limit.rule: limit for limit in new if limit.blocking}
    warning = {limit.rule: limit for limit in new if not limit.blocking}
    for was in (limit for limit in old if limit.blocking):
        now = blocking.get(was.rule)
        if now is None:
            yield was, warning.get(was.rule)
        elif was.rule.kind.looser(now.value, was.value):
            yield was, now


def describe_loss(was: Limit, now: Limit | None) -> str:
    name, show = was.rule.name, was.rule.kind.show
    if now is None:
        return f"`{name}` was turned off"
    if not now.blocking:
        return f"`{name}` now only warns"
    if show(was.value) == show(now.value):
        return f"`{name}` is read from {show(now.value)} in another way"
    return f"`{name}` went from {show(was.value)} to {show(now.value)}"


def _weakened_settings(old: Settings, new: Settings) -> Iterator[str]:
    new_targets = {target.name: target for target in new.targets}
    for target in old.targets:
        if target.name not in new_targets:
            yield f"the target `{target.name}` was dropped"
        elif target != new_targets[target.name]:
            yield f"the definition of the target `{target.name}` changed"
    yield from _weakened_rules(old, new, [t for t in old.targets if t.name in new_targets])
    if old.samples.file and old.samples.file != new.samples.file:
        yield "`samples` names another file"
    if old.samples.file and (old.samples.output or 0) != (new.samples.output or 0):
        yield "`samples` names another output"
    if _conversion(old) != _conversion(new):
        yield "the settings under [convert] changed"
    if new.source == "" and old.source != "":
        yield "`source` was turned off"


def _conversion(settings: Settings) -> tuple[str, str]:
    """Return what [convert] itself says. Without it, the samples are the calibration data."""
    own_data = "" if settings.calibration == settings.samples.file else settings.calibration
    return settings.quantization, own_data


def _weakened_rules(old: Settings, new: Settings, targets: list[Target]) -> Iterator[str]:
    """Say each loss once, and name its targets unless it is on all of them."""
    losses: dict[str, list[str]] = {}
    for target in (None, *targets):
        for was, now in weakened_limits(old.on(target), new.on(target)):
            names = losses.setdefault(describe_loss(was, now), [])
            if target:
                names.append(target.name)
    for line, names in losses.items():
        yield f"{line} on {some(names)}" if 0 < len(names) < len(targets) else line


def _totals_left(policy: Policy, old_name: str, name: str) -> Iterator[str]:
    for total in policy.totals:
        if total.models.matches(old_name) and not total.models.matches(name):
            yield f"the total `{total.name}` no longer counts the model"


def _weakened_totals(old: Policy, new: Policy) -> Iterator[str]:
    new_totals = {total.name: total for total in new.totals}
    for total in old.totals:
        kept = new_totals.get(total.name)
        if kept is None:
            yield f"the total `{total.name}` was dropped"
            continue
        if (kept.models, kept.on) != (total.models, total.on):
            yield f"the total `{total.name}` covers other models or targets"
        for was, now in weakened_limits(total.limits, kept.limits):
            yield f"{describe_loss(was, now)}, for the total `{total.name}`"


def _new_waivers(old: Policy, new: Policy, models: Iterable[Identity]) -> Iterator[str]:
    old_paths = {model.path: model.old_path for model in models if not model.is_guess}
    for waiver in new.waivers:
        path = new.locate(waiver.model)
        old_name = old.name(old_paths.get(path) or path)
        if not any(was.model == old_name and was.includes(waiver) for was in old.waivers):
            yield _describe_waiver(waiver)


def _describe_waiver(waiver: Waiver) -> str:
    extent = f" {waiver.extent}" if waiver.extent else ""
    line = f"a new waiver of `{waiver.rule}`{extent} for `{waiver.model}`"
    if waiver.sha256:
        line += f" with the sha256 {waiver.sha256[:FEWEST_DIGITS]}"
    if waiver.expires:
        line += f", until {waiver.expires}"
    return f"{line}: {waiver.reason}"
