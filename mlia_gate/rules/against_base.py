"""Rules that compare a model with its version in the base."""

from collections.abc import Callable

from mlia_gate.data.graph import Port
from mlia_gate.data.units import (
    plural,
    show_bytes,
    show_ratio,
    show_shape,
    show_size,
    show_time,
    some,
)
from mlia_gate.errors import GateError
from mlia_gate.rules import budgets
from mlia_gate.rules.placement import blaming, busy_cpu_ops, npu_ratio
from mlia_gate.rules.subject import Finding, Hidden, Refused, Skip, Subject, kinds_of
from mlia_gate.rules.values import Growth
from mlia_gate.system.workers import Failure

_Figure = Callable[[Subject], float]


def _base(subject: Subject) -> Subject:
    if isinstance(subject.base, Subject):
        return subject.base
    raise subject.base or Skip("there is no base to compare with; pass `--base REF`")


def _both(subject: Subject, figure: _Figure) -> tuple[float, float]:
    """The figure before and after. A broken base skips the rule, so that its fix can merge."""
    base = _base(subject)
    after = figure(subject)
    if isinstance(base.build_fact, Failure) and not base.build_fact.crashed:
        raise GateError(f"on {subject.base_name}: {base.build_fact.reason}")
    try:
        return figure(base), after
    except (GateError, Refused, Hidden, Skip) as why:
        raise Skip(f"the model on {subject.base_name} has no such figure: {why}") from None


def no_new_cpu_ops(subject: Subject, _: bool) -> Finding:
    before, after = _both(subject, lambda each: len(each.build.cpu_ops))
    new = [op for op in subject.cpu_ops if op.new]
    kinds = kinds_of(new) or "nothing"
    counts = f"{before} before, {after} now"
    return blaming(
        subject, not new, f"{kinds} newly on the CPU since {subject.base_name} ({counts})", new
    )


def max_npu_ratio_drop(subject: Subject, limit: float) -> Finding:
    before, after = _both(subject, npu_ratio)
    drop = round(before - after, 12)
    message = (
        f"{show_ratio(before)} on {subject.base_name}, now {show_ratio(after)}: "
        f"{'down' if drop > 0 else 'up'} {abs(drop) * 100:.3g} points, limit {limit * 100:g}"
    )
    return blaming(
        subject, drop <= limit, message, [op for op in subject.cpu_ops if op.new] or None
    )


def _growth(
    subject: Subject,
    limit: Growth,
    figure: _Figure,
    causes: Callable[[Subject], budgets.Causes],
    timed: bool = False,
) -> Finding:
    before, after = _both(subject, figure)
    exact, rough = (show_time, show_time) if timed else (show_bytes, show_size)
    change = f"{'+' if after >= before else '−'}{rough(abs(after - before))}"
    if before:
        change += f" ({(after - before) / before:+.1%})"
    allowed = f"{limit.share * 100:g}%" if limit.share else rough(limit.amount)
    message = (
        f"{exact(before)} on {subject.base_name}, now {exact(after)}: {change}, limit +{allowed}"
    )
    if round(after - before - limit.allowed(before), 9) <= 0:
        return Finding(True, message)
    return Finding(False, message, *causes(subject))


def max_sram_growth(subject: Subject, limit: Growth) -> Finding:
    return _growth(subject, limit, budgets.sram, budgets.memory_causes)


def max_arena_growth(subject: Subject, limit: Growth) -> Finding:
    return _growth(subject, limit, budgets.arena, budgets.memory_causes)


def max_flash_growth(subject: Subject, limit: Growth) -> Finding:
    return _growth(subject, limit, budgets.flash, budgets.flash_causes)


def max_npu_latency_growth(subject: Subject, limit: Growth) -> Finding:
    finding = _growth(subject, limit, budgets.latency, budgets.time_causes, timed=True)
    # Vela counts the CPU as free, so work that moves there would look like a gain.
    base = _base(subject)
    was, now = base.cpu_macs(), subject.cpu_macs()
    grown = sum(filter(None, now)) > sum(filter(None, was)) * (1 + limit.share)
    if (
        grown
        or now.count(None) > was.count(None)
        or (base.build.segments and not subject.build.segments)
    ):
        message = (
            f"the CPU has more work than on {subject.base_name}, which Vela's estimate leaves out"
        )
        return blaming(subject, False, message, busy_cpu_ops(subject) or None)
    if not base.build.segments:
        raise Skip(f"nothing ran on the NPU on {subject.base_name}, so it has no time to compare")
    return finding


def _described(port: Port) -> str:
    quantization = f" (scale {port.scale:.9g}, zero point {port.zero_point})" if port.scale else ""
    return f"{port.type} {show_shape(port.shape)}{quantization}"


def same_io(subject: Subject, _: bool) -> Finding:
    sides = zip(
        ("input", "output"), _base(subject).model.ports(), subject.model.ports(), strict=True
    )
    changes = []
    for side, before, after in sides:
        if len(before) != len(after):
            changes.append(f"{plural(len(before), side)} became {len(after)}")
            continue
        olds, news = ([port.name for port in ports] for ports in (before, after))
        if olds != news and sorted(olds) == sorted(news):
            changes.append(f"the {side}s changed places: {some(olds)} became {some(news)}")
        for number, (old, new) in enumerate(zip(before, after, strict=True)):
            if _described(old) != _described(new):
                changes.append(f"{side} {number} was {_described(old)}, now {_described(new)}")
    if not changes:
        return Finding(True, f"inputs and outputs are as on {subject.base_name}")
    remedy = (
        "Export with the old shapes, types and input range. If the firmware changes with them, "
        "waive `same-io` for this model."
    )
    return Finding(False, "; ".join(changes[:6]), (), (remedy,))
