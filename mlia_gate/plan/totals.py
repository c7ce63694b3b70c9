"""Make the totals of the Plan, and find those that would pass for want of a model or a target."""

from collections import defaultdict
from collections.abc import Collection, Iterator

from mlia_gate.plan.models import Planner
from mlia_gate.plan.plan import Total
from mlia_gate.policy.keys import Policy


def of(planner: Planner, judge: Policy, paths: Collection[str]) -> Iterator[Total]:
    """The totals of these models, on each target that they have a limit for."""
    for group in planner.groups:
        members: dict[str, list[str]] = defaultdict(list)
        targets = {}
        for path in group.paths if set(group.paths) <= set(paths) else ():
            for target in planner.targets_of(path):
                targets[target.name] = target
                members[target.name].append(judge.name(path))
        name, on = group.total.name, group.total.on
        waivers = tuple(each for each in judge.waivers if each.model == name)
        for target in (each for each in targets.values() if not on or each.name in on):
            limits = [each for each in group.total.limits if each.rule.applies_to(target)]
            if read := tuple(planner.read(each, group) for each in limits):
                yield Total(name, target, tuple(members[target.name]), read, waivers)


def idle(planner: Planner, judge: Policy, paths: Collection[str]) -> Iterator[str]:
    judged = {
        (each.name, limit.rule) for each in of(planner, judge, paths) for limit in each.limits
    }
    for group in planner.groups:
        for limit in group.total.limits if group.paths else ():
            if (group.total.name, limit.rule) not in judged:
                yield (
                    f"In the total `{group.total.name}`, `{limit.rule.name}` applies to no target "
                    "of its models. Correct `on`, or add the target."
                )


def gaps(policy: Policy, paths: Collection[str]) -> Iterator[str]:
    names = list(map(policy.name, paths)) if policy.totals else []
    for total in policy.totals:
        if total.name in names:
            yield f"The total `{total.name}` has the name of a model. Give it another."
        for pattern in total.models.finding:
            if not any(map(pattern.matches, names)):
                yield f"`{pattern.text}` in the total `{total.name}` matches none of the models."
