"""Make the totals of the Plan, and find those that would pass for want of a model or a target."""

from collections.abc import Collection, Iterator, Mapping

from msgspec import Struct
from msgspec.structs import replace

from mlia_gate.data.targets import Target
from mlia_gate.data.units import some
from mlia_gate.plan.effective import Effective, from_head_folder, with_head_value
from mlia_gate.plan.limits import LimitReader
from mlia_gate.plan.plan import Total
from mlia_gate.plan.scope import Scope
from mlia_gate.policy.keys import Policy, TotalTable
from mlia_gate.rules.waivers import Waiver


class Members(Struct, frozen=True):
    """A total of the judging policy, with its models."""

    table: TotalTable
    settings: dict[str, Effective]  # of each member, by its path
    named_in_full: list[str]  # the members that no wildcard brought in, as reports name them
    waivers: tuple[Waiver, ...]

    @property
    def targets(self) -> list[Target]:
        """The targets that some member has, and that the total is on."""
        places = (place for member in self.settings.values() for place in member.places)
        by_name = {place.target.name: place.target for place in places if place.target}
        return [by_name[name] for name in by_name if not self.table.on or name in self.table.on]


def members_of(table: TotalTable, scope: Scope, settings: Mapping[str, Effective]) -> Members:
    """Find a total's models. Under the base's policy, one that has moved counts by either name."""
    policy, texts = scope.judging_policy, {pattern.text for pattern in table.models.finding}
    members, named_in_full = {}, []
    for path in scope.models:
        names = {policy.name(path)}
        if scope.uses_base_policy and (old_path := scope.identity(path).old_path):
            names.add(policy.name(old_path))
        if any(map(table.models.matches, names)):
            members[path] = settings[path]
            if names & texts:
                named_in_full.append(scope.policy.name(path))
    waivers = tuple(waiver for waiver in policy.waivers if waiver.model == table.name)
    return Members(table, members, named_in_full, waivers)


def with_candidates(
    members: Members, leftovers: Mapping[str, str], settings: Mapping[str, Effective]
) -> Members:
    """Count a candidate in place of each member that was made from the file that it replaces."""
    paths = (leftovers.get(path, path) for path in members.settings)
    return replace(members, settings={path: settings[path] for path in paths})


def on_each_target(members: Members, scope: Scope, reader: LimitReader) -> Iterator[Total]:
    """Yield a total on each target of its members that it has a limit for."""
    table, head = members.table, scope.policy
    namesakes = [other for other in head.totals if other.name == table.name]
    in_head = namesakes or [other for other in head.totals if other.models == table.models]
    head_limits = [limit for other in in_head for limit in other.limits]
    limits = [from_head_folder(limit, scope.judging_policy, head) for limit in table.limits]
    limits = [with_head_value(limit, head_limits) for limit in limits]
    names = tuple(map(head.name, members.settings))
    for target in members.targets:
        read = reader.read(limit for limit in limits if limit.rule.applies_to(target))
        if read.limits:
            yield Total(
                name=table.name,
                target=target,
                members=names,
                required=tuple(n for n in names if not table.on or n in members.named_in_full),
                limits=read.limits,
                waivers=members.waivers,
                files=read.files,
            )


def idle_parts(members: Members) -> Iterator[str]:
    """Yield an error for each limit of a total, and each target in `on`, that no sum would have."""
    table, targets = members.table, members.targets
    if not members.settings:
        return
    for limit in table.limits:
        if not any(map(limit.rule.applies_to, targets)):
            yield (
                f"In the total `{table.name}`, `{limit.rule.name}` applies to no target of its "
                "models. Correct `on`, or add the target."
            )
    unreached = sorted({*(table.on or ())} - {target.name for target in targets})
    if targets and unreached and members.named_in_full:
        yield (
            f"The total `{table.name}` is on {some(unreached)}, which is no target of "
            f"{some(members.named_in_full)}. Correct `on`, or add the target."
        )


def unmatched_parts(policy: Policy, names: Collection[str]) -> Iterator[str]:
    """Yield an error for each pattern of a total that matches none of these models."""
    for table in policy.totals:
        if table.name in names:
            yield f"The total `{table.name}` has the name of a model. Give it another."
        for pattern in table.models.finding:
            if not any(map(pattern.matches, names)):
                yield f"`{pattern.text}` in the total `{table.name}` matches none of the models."
