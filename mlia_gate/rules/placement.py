"""Rules on what runs on the NPU."""

from collections.abc import Sequence

from mlia_gate.data.results import Op
from mlia_gate.data.units import plural, show_ratio
from mlia_gate.errors import GateError
from mlia_gate.rules import remedies
from mlia_gate.rules.subject import Finding, Hidden, Subject, kinds_of
from mlia_gate.rules.values import MIN_RATIO


def blaming(
    subject: Subject, holds: bool, message: str, ops: Sequence[Op] | None = None
) -> Finding:
    """A finding that, if it fails, names operators on the CPU and their remedies."""
    if holds:
        return Finding(True, message)
    ops = subject.cpu_ops if ops is None else ops
    advice = remedies.for_fallbacks(subject, ops)
    return Finding(False, message, tuple(ops), advice or ("The NPU has nothing to compute here.",))


def npu_ratio(subject: Subject) -> float:
    if subject.build.cpu_ops and subject.graph.compiled:
        raise Hidden("a compiled model does not show how many operators went to the NPU")
    return subject.metrics.npu_ratio or 0.0


def busy_cpu_ops(subject: Subject) -> list[Op]:
    """The operators on the CPU that have MACs or may have, the heaviest first."""
    pairs = zip(subject.cpu_ops, subject.cpu_macs(), strict=True)
    return [op for op, macs in sorted(pairs, key=lambda pair: -(pair[1] or 0)) if macs != 0]


def min_npu_ratio(subject: Subject, limit: float) -> Finding:
    ratio, total = npu_ratio(subject), subject.metrics.operators
    share = show_ratio(ratio)
    if total is not None:
        share += f" ({total - len(subject.build.cpu_ops)} of {plural(total, 'operator')})"
    return blaming(subject, ratio >= limit, f"{share}, needs {MIN_RATIO.show(limit)}")


def min_npu_mac_ratio(subject: Subject, limit: float) -> Finding:
    npu_ratio(subject)
    ratio = subject.metrics.npu_mac_ratio
    if ratio is None:
        unknown = {
            op.type for op in subject.graph.operators() if subject.model.macs[op.key] is None
        }
        raise GateError(
            f"the MACs of {', '.join(sorted(unknown))} are unknown. Replace that, "
            "or judge this model with `min-npu-ratio` or `allowed-cpu-ops`."
        )
    total = f" of {subject.metrics.macs:,} MACs" if subject.metrics.macs else ""
    message = f"{show_ratio(ratio)}{total}, needs {MIN_RATIO.show(limit)}"
    return blaming(subject, ratio >= limit, message, busy_cpu_ops(subject) or None)


def max_cpu_ops(subject: Subject, limit: int) -> Finding:
    count = len(subject.build.cpu_ops)
    return blaming(
        subject, count <= limit, f"{plural(count, 'operator')} on the CPU, limit {limit}"
    )


def allowed_cpu_ops(subject: Subject, allowed: tuple[str, ...]) -> Finding:
    permitted = {name.upper() for name in allowed}
    ops = [op for op in subject.cpu_ops if op.type.upper() not in permitted]
    kinds = kinds_of(ops) or "nothing else"
    return blaming(
        subject, not ops, f"{kinds} on the CPU, allowed: {', '.join(allowed) or 'none'}", ops
    )


def max_npu_segments(subject: Subject, limit: int) -> Finding:
    count = subject.build.segments
    return blaming(subject, count <= limit, f"{plural(count, 'NPU segment')}, limit {limit}")
