"""Rules that compare a model with its version in the base."""

from collections.abc import Callable

from msgspec.structs import replace

from mlia_gate.data import figures
from mlia_gate.data.graph import Port
from mlia_gate.data.units import (
    plural,
    show_bytes,
    show_count,
    show_shape,
    show_size,
    show_time,
    some,
)
from mlia_gate.errors import Unknown
from mlia_gate.rules import budgets, contract, cpu_time
from mlia_gate.rules.placement import blaming, busy_cpu_ops, npu_ratio
from mlia_gate.rules.rule import (
    MICRO,
    NPU,
    Finding,
    fails,
    for_its_operators,
    kinds_of,
    passes,
    ratio_drop,
    rule,
)
from mlia_gate.rules.subject import Subject, need
from mlia_gate.rules.values import COUNT_GROWTH, MAX_RATIO, SIZE_GROWTH, TIME_GROWTH, Growth

_Figure = Callable[[Subject], float]
_Show = Callable[[float], str]


def _both(subject: Subject, figure: _Figure) -> tuple[float, float]:
    """The figure before and after."""
    base, after = need(subject.old), figure(subject)
    try:
        return figure(base), after
    except Unknown as why:
        raise why.on_base(subject.base_name) from None


@rule("no-new-cpu-ops", "no type has more operators on the CPU than in the base",
      targets=NPU, needs="placement", needs_base=True, lists_operators=True)  # fmt: skip
def no_new_cpu_ops(subject: Subject, _: bool) -> Finding:
    before, after = _both(subject, lambda each: len(each.build.cpu_ops))
    new = [op for op in subject.cpu_ops if op.new]
    message = f"{kinds_of(new) or 'nothing'} newly on the CPU since {subject.base_name}"
    message += f" ({before} before, {after} now)"
    return for_its_operators(blaming(subject, not new, message, new))


def _shaped(port: Port) -> str:
    order = f" in the order {list(port.order)}" if port.order else ""
    return f"{port.type} {show_shape(port.shape)}{order}"


def _scaled(port: Port) -> str:
    quantization = f" (scale {port.scale:.9g}, zero point {port.zero_point})" if port.scale else ""
    return _shaped(port) + quantization


@rule(
    "same-io", "inputs and outputs have the base's shapes, types and quantization", needs_base=True
)
def same_io(subject: Subject, _: bool) -> Finding:
    finding = _same_ports(subject, _scaled, "shapes, types and input range", "same-io")
    if finding.holds and _is_unexported(subject):
        reason = "the shapes are the same, but the types and scales depend on the export."
        raise Unknown("unchecked", reason, "Convert it yourself, and check those bytes.")
    if finding.holds:
        subject.require("scales")
    return finding


@rule("same-io-shapes", "inputs and outputs have the base's shapes and types", needs_base=True)
def same_io_shapes(subject: Subject, _: bool) -> Finding:
    return _same_ports(subject, _shaped, "shapes and types", "same-io-shapes")


def _is_unexported(subject: Subject) -> bool:
    """Tell whether a Keras model stands in the place of an exported file."""
    return bool(subject.conversion and not need(subject.old).conversion)


def _bare(ports: tuple[Port, ...]) -> tuple[Port, ...]:
    """Leave out what an export decides: the ports' names, types and order, and a dynamic batch."""
    shapes = (contract.described(port).shape or () for port in ports)
    sizes = sorted(tuple(-1 if size is None else size for size in shape) for shape in shapes)
    return tuple(Port("", "of the shape", shape) for shape in sizes)


def _same_ports(subject: Subject, show: Callable[[Port], str], what: str, name: str) -> Finding:
    sides = zip(("input", "output"), need(subject.old).ports(), subject.ports(), strict=True)
    changes, is_unexported = [], _is_unexported(subject)
    for side, before, after in sides:
        if is_unexported:
            before, after = _bare(before), _bare(after)
        if len(before) != len(after):
            changes.append(f"{plural(len(before), side)} became {len(after)}")
            continue
        olds, news = ([port.name for port in ports] for ports in (before, after))
        if olds != news and sorted(olds) == sorted(news):
            changes.append(f"the {side}s changed places: {some(olds)} became {some(news)}")
        for number, (old, new) in enumerate(zip(before, after, strict=True)):
            if show(old) != show(new):
                changes.append(f"{side} {number} was {show(old)}, now {show(new)}")
    if not changes and is_unexported:
        return passes(f"the shapes are as on {subject.base_name}; the types depend on the export")
    if not changes:
        return passes(f"inputs and outputs are as on {subject.base_name}")
    remedy = (
        f"Export with the old {what}. If the firmware changes with them, "
        f"waive `{name}` for this model."
    )
    return fails("; ".join(changes[:6]), (), remedy)


@rule("max-npu-ratio-drop", "the NPU ratio fell by at most this many points",
      MAX_RATIO, '"2%"', NPU, "placement", figures.NPU_RATIO, needs_base=True)  # fmt: skip
def max_npu_ratio_drop(subject: Subject, limit: float) -> Finding:
    before, after = _both(subject, npu_ratio)
    holds, message = ratio_drop(before, after, limit, subject.base_name)
    finding = blaming(subject, holds, message, [op for op in subject.cpu_ops if op.new])
    return replace(finding, base_limit=max(before - limit, 0))


@rule("max-sram-growth", "the SRAM grew by at most this share or size",
      SIZE_GROWTH, '"5%"', MICRO, "figures", figures.SRAM, needs_base=True)  # fmt: skip
def max_sram_growth(subject: Subject, limit: Growth) -> Finding:
    return _growth(subject, limit, budgets.sram, budgets.blame_sram)


@rule("max-arena-growth", "the arena grew by at most this share or size",
      SIZE_GROWTH, '"8 KiB"', MICRO, "figures", figures.ARENA, needs_base=True)  # fmt: skip
def max_arena_growth(subject: Subject, limit: Growth) -> Finding:
    return _growth(subject, limit, budgets.arena, budgets.blame_memory)


@rule("max-flash-growth", "the flash grew by at most this share or size",
      SIZE_GROWTH, '"10%"', MICRO, "figures", figures.FLASH, needs_base=True)  # fmt: skip
def max_flash_growth(subject: Subject, limit: Growth) -> Finding:
    return _growth(subject, limit, budgets.flash, budgets.blame_weights)


@rule("max-macs-growth", "the multiply-accumulates grew by at most this share or number",
      COUNT_GROWTH, '"20%"', figure=figures.MACS, needs_base=True)  # fmt: skip
def max_macs_growth(subject: Subject, limit: Growth) -> Finding:
    return _growth(subject, limit, contract.macs, contract.blame_macs, show_count, show_count)


@rule("max-cpu-instructions-growth",
      "the CPU's estimated instructions grew by at most this share or number",
      COUNT_GROWTH, '"10%"', MICRO, "placement", figures.CPU_INSTRUCTIONS,
      needs_base=True)  # fmt: skip
def max_cpu_instructions_growth(subject: Subject, limit: Growth) -> Finding:
    count, blame = cpu_time.instructions, cpu_time.blame_instructions
    finding = _growth(subject, limit, count, blame, show_count, show_count)
    return replace(finding, message=f"an estimated {finding.message}")


@rule("max-npu-latency-growth",
      "the time grew by at most this share or time, and no work moved to the CPU",
      TIME_GROWTH, '"10%"', NPU, "figures", figures.TIME, needs_base=True)  # fmt: skip
def max_npu_latency_growth(subject: Subject, limit: Growth) -> Finding:
    finding = _growth(subject, limit, budgets.latency, budgets.blame_time, show_time, show_time)
    # Vela counts the CPU as free, so work that moves there would look like a gain.
    base, name = need(subject.old), subject.base_name
    was, now = base.cpu_macs(), subject.cpu_macs()
    grown = sum(filter(None, now)) > sum(filter(None, was)) * (1 + limit.share)
    left_the_npu = base.build.segments and not subject.build.segments
    if grown or left_the_npu or now.count(None) > was.count(None):
        message = f"the CPU has more work than on {name}, which Vela's estimate leaves out"
        return blaming(subject, False, message, busy_cpu_ops(subject))
    if not base.build.segments:
        reason = f"nothing ran on the NPU on {name}, so it has no time to compare"
        raise Unknown("inapplicable", reason)
    caveat = figures.TIME.caveat(subject.metrics) and " (each + CPU)"
    return replace(finding, message=finding.message + caveat)


def _growth(
    subject: Subject,
    limit: Growth,
    figure: _Figure,
    blame: budgets.Blame,
    exact: _Show = show_bytes,
    rough: _Show = show_size,
) -> Finding:
    before, after = _both(subject, figure)
    change = f"{'+' if after >= before else '−'}{rough(abs(after - before))}"
    if before:
        change += f" ({(after - before) / before:+.1%})"
    allowed = f"{limit.share * 100:g}%" if limit.share else rough(limit.amount)
    message = (
        f"{exact(before)} on {subject.base_name}, now {exact(after)}: {change}, limit +{allowed}"
    )
    fits = round(after - before - limit.allowed(before), 9) <= 0
    finding = passes(message) if fits else blame(subject, message)
    most = before + limit.allowed(before)
    return replace(finding, base_limit=int(round(most, 9)) if isinstance(before, int) else most)
