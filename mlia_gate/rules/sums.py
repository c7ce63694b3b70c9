"""Apply a budget to what several models take together."""

from collections.abc import Callable, Mapping

from msgspec.structs import replace

from mlia_gate.data.units import show_bytes, show_time
from mlia_gate.errors import GateError, Unknown
from mlia_gate.rules import budgets, cpu_time
from mlia_gate.rules.placement import busy_cpu_ops
from mlia_gate.rules.rule import Finding, Rule, Shortfall, fails, passes
from mlia_gate.rules.subject import Subject, need

TIMES = (budgets.max_npu_latency, cpu_time.max_latency)


def share_of(member: Subject, budget: Rule) -> float:
    """Return what one model takes of a total's budget. An error names the model."""
    try:
        need(member.network.graph)
        return _SHARES[budget](member)
    except GateError as error:
        why = Unknown.of(error)
        names_it = why.reason.startswith(f"`{member.name}`")
        reason = why.reason if names_it else f"`{member.name}`: {why}"
        raise Unknown(why.cause, reason, *why.advice) from None


def _npu_time(subject: Subject) -> float:
    time = budgets.latency(subject)
    if busy_cpu_ops(subject) or not subject.build.segments:
        raise Unknown("refused", "it has work on the CPU, which Vela's estimate leaves out")
    return time


_SHARES: dict[Rule, Callable[[Subject], float]] = {
    budgets.max_flash: budgets.flash,
    budgets.max_arena: budgets.arena,
    budgets.max_npu_latency: _npu_time,
    cpu_time.max_latency: cpu_time.latency,
}


def together(budget: Rule, limit: float, shares: Mapping[str, float]) -> Finding:
    """Apply a budget to the sum of what several models take."""
    show = show_time if budget in TIMES else show_bytes
    whole = sum(shares.values())
    estimated = "an estimated " if budget is cpu_time.max_latency else ""
    message = f"{estimated}{show(whole)} together, limit {budget.kind.show(limit)}: "
    message += budgets.margin(whole, limit, show)
    if whole <= limit:
        return passes(message)
    largest = max(shares, key=shares.__getitem__)
    remedy = f"Shrink one of its models. `{largest}` takes {show(shares[largest])}, the most."
    finding = fails(message, (), remedy)
    return replace(finding, shortfall=Shortfall(excess=whole - limit))
