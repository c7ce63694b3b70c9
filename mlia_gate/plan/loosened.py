"""How a change weakens the policy."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping

from mlia_gate.data.targets import Target
from mlia_gate.data.units import some
from mlia_gate.policy.keys import Policy, Waiver
from mlia_gate.policy.settings import Settings, settings_of
from mlia_gate.rules.rule import Limit
from mlia_gate.rules.table import WAIVABLE


def loosened(
    old: Policy, new: Policy, before: Iterable[str], now: Collection[str], was: Mapping[str, str]
) -> list[str]:
    """Compare what the two policies ask of each model, however they spell it.

    `before` are the models that the old policy finds today, and `now` those of the new one.
    `was` gives the old path of a model that has moved.
    """

    def old_name(path: str) -> str:
        return old.name(was.get(path, path))

    lines = [f"`{new.name(path)}` is no longer checked" for path in before if path not in now]
    models: dict[str, list[str]] = defaultdict(list)
    for path in now:
        name = new.name(path)
        for line in dict.fromkeys(
            _weakened(settings_of(old, old_name(path)), settings_of(new, name))
        ):
            models[line].append(name)
    for line, names in models.items():
        lines.append(line if len(names) == len(now) > 1 else f"{line}, for {some(names, 3)}")
    if old.tosa_engine != new.tosa_engine:
        lines.append(f"`tosa-engine` changed from {old.tosa_engine} to {new.tosa_engine}")
    lines += _weakened_totals(old, new)
    for waiver in new.waivers:
        earlier = (each for each in old.waivers if each.model == old_name(new.locate(waiver.model)))
        if not any(_covers(each, waiver) for each in earlier):
            lines.append(_described(waiver))
    return lines


def _weakened_totals(old: Policy, new: Policy) -> Iterator[str]:
    now = {total.name: total for total in new.totals}
    for total in old.totals:
        kept = now.get(total.name)
        if kept is None or (kept.models, kept.on) != (total.models, total.on):
            change = "covers other models or targets" if kept else "was dropped"
            yield f"the total `{total.name}` {change}"
        for line in _loosened(total.limits, kept.limits) if kept else ():
            yield f"{line}, for the total `{total.name}`"


def _weakened(old: Settings, new: Settings) -> Iterator[str]:
    targets = {target.name: target for target in new.targets}
    for target in old.targets:
        if target.name not in targets:
            yield f"the target `{target.name}` was dropped"
        elif target != targets[target.name]:
            yield f"the definition of the target `{target.name}` changed"
    kept = [target for target in old.targets if target.name in targets]
    places: dict[str, list[Target | None]] = defaultdict(list)
    for place in (None, *kept):
        for line in _loosened(old.on(place), new.on(place)):
            places[line].append(place)
    for line, where in places.items():
        names = [f"`{target.name}`" for target in where if target]
        yield f"{line} on {', '.join(names)}" if 0 < len(names) < len(kept) else line
    if old.samples and old.samples != new.samples:
        yield "`samples` names another file"
    own = [each.calibration if each.calibration != each.samples else "" for each in (old, new)]
    if (old.quantization, own[0]) != (new.quantization, own[1]):
        yield "the settings under [convert] changed"
    if new.source == "" != old.source:
        yield "`source` was turned off"


def _loosened(old: Iterable[Limit], new: Iterable[Limit]) -> Iterator[str]:
    limits = {(limit.rule.name, limit.blocking): limit.value for limit in new}
    for limit in old:
        name, kind = limit.rule.name, limit.rule.kind
        if not limit.blocking:
            continue
        if (name, True) not in limits:
            yield f"`{name}` {'now only warns' if (name, False) in limits else 'was turned off'}"
        elif kind.looser(value := limits[name, True], limit.value):
            yield f"`{name}` went from {kind.show(limit.value)} to {kind.show(value)}"


def _covers(old: Waiver, new: Waiver) -> bool:
    looser = WAIVABLE[new.rule].kind.looser
    return (
        old.rule == new.rule
        and new.expires <= old.expires
        and (old.on is None or (new.on is not None and {*new.on} <= {*old.on}))
        and (old.up_to is None or (new.up_to is not None and not looser(new.up_to, old.up_to)))
    )


def _described(waiver: Waiver) -> str:
    up_to = (
        "" if waiver.up_to is None else f" up to {WAIVABLE[waiver.rule].kind.show(waiver.up_to)}"
    )
    return (
        f"a new waiver of `{waiver.rule}`{up_to} for `{waiver.model}`, "
        f"until {waiver.expires}: {waiver.reason}"
    )
