"""Make the totals of the Plan, and find those that would pass for want of a model or a target."""

from collections.abc import Collection, Iterator, Mapping

from mlia_gate.data.targets import Target
from mlia_gate.data.units import some
from mlia_gate.plan.effective import Effective, from_head_folder, reread
from mlia_gate.plan.limits import LimitReader
from mlia_gate.plan.pairing import Identity
from mlia_gate.plan.plan import Total
from mlia_gate.policy.keys import Policy, TotalTable


def members_of(table: TotalTable, policy: Policy, models: Collection[Identity]) -> list[str]:
    """Return the paths of a total's models. One that has moved belongs by either of its names."""
    return [
        model.path
        for model in models
        if any(table.models.matches(policy.name(p)) for p in (model.path, model.old_path) if p)
    ]


def on_each_target(
    table: TotalTable,
    members: Mapping[str, Effective],
    policy: Policy,
    head: Policy,
    reader: LimitReader,
) -> Iterator[Total]:
    """Yield a total of `policy` on each target of its members that it has a limit for."""
    head_limits = [limit for own in head.totals if own.name == table.name for limit in own.limits]
    limits = [reread(from_head_folder(limit, policy, head), head_limits) for limit in table.limits]
    required = _named_in_full(table, policy, members) if table.on else members
    for target in _targets(table, members):
        read = reader.read(limit for limit in limits if limit.rule.applies_to(target))
        if read.limits:
            yield Total(
                name=table.name,
                target=target,
                members=tuple(map(head.name, members)),
                required=tuple(map(head.name, required)),
                limits=read.limits,
                waivers=tuple(waiver for waiver in policy.waivers if waiver.model == table.name),
                files=read.files,
            )


def _targets(table: TotalTable, members: Mapping[str, Effective]) -> list[Target]:
    places = (place for member in members.values() for place in member.places)
    targets = {place.target.name: place.target for place in places if place.target}
    return [target for name, target in targets.items() if not table.on or name in table.on]


def _named_in_full(table: TotalTable, policy: Policy, members: Collection[str]) -> list[str]:
    texts = {pattern.text for pattern in table.models.finding}
    return [path for path in members if policy.name(path) in texts]


def idle_parts(
    table: TotalTable, members: Mapping[str, Effective], policy: Policy
) -> Iterator[str]:
    """Yield an error for each limit of a total, and each target in `on`, that no sum would have."""
    targets = _targets(table, members)
    for limit in table.limits:
        if not any(map(limit.rule.applies_to, targets)):
            yield (
                f"In the total `{table.name}`, `{limit.rule.name}` applies to no target of its "
                "models. Correct `on`, or add the target."
            )
    unreached = sorted({*(table.on or ())} - {target.name for target in targets})
    if targets and unreached and (named := _named_in_full(table, policy, members)):
        yield (
            f"The total `{table.name}` is on {some(unreached)}, which is no target of "
            f"{some(list(map(policy.name, named)))}. Correct `on`, or add the target."
        )


def unmatched_parts(policy: Policy, names: Collection[str]) -> Iterator[str]:
    """Yield an error for each pattern of a total that matches none of these models."""
    for table in policy.totals:
        if table.name in names:
            yield f"The total `{table.name}` has the name of a model. Give it another."
        for pattern in table.models.finding:
            if not any(map(pattern.matches, names)):
                yield f"`{pattern.text}` in the total `{table.name}` matches none of the models."
