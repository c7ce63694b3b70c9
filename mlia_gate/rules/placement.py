"""Rules on what runs on the NPU."""

from collections.abc import Sequence

from mlia_gate.data import figures
from mlia_gate.data.results import Op
from mlia_gate.data.units import plural, show_ratio
from mlia_gate.errors import ModelError, Unknown
from mlia_gate.rules import wording
from mlia_gate.rules.rule import NPU, Advice, Finding, for_its_operators, kinds_of, passes, rule
from mlia_gate.rules.subject import Subject
from mlia_gate.rules.values import COUNT, MIN_RATIO, OPERATORS


def blaming(subject: Subject, holds: bool, message: str, ops: Sequence[Op] = ()) -> Finding:
    """A finding that, if it fails, names these operators or else all on the CPU."""
    if holds:
        return passes(message)
    ops = ops or subject.cpu_ops
    advice = wording.of(subject.graph).for_fallbacks(subject, ops)
    idle = Advice("The NPU has nothing to compute here.")
    return Finding(False, message, tuple(ops), advice or (idle,))


def npu_ratio(subject: Subject) -> float:
    if subject.build.cpu_ops and subject.graph.compiled:
        raise Unknown("hidden", "a compiled model does not show how many operators went to the NPU")
    return subject.metrics.npu_ratio or 0.0


def busy_cpu_ops(subject: Subject) -> list[Op]:
    """The operators on the CPU that have MACs or may have, the heaviest first."""
    pairs = zip(subject.cpu_ops, subject.cpu_macs(), strict=True)
    return [op for op, macs in sorted(pairs, key=lambda pair: -(pair[1] or 0)) if macs != 0]


@rule("min-npu-ratio", "at least this share of the operators is not left on the CPU by Vela",
      MIN_RATIO, '"95%"', NPU, "placement", figures.NPU_RATIO)  # fmt: skip
def min_npu_ratio(subject: Subject, limit: float) -> Finding:
    ratio, total = npu_ratio(subject), subject.metrics.operators
    share = show_ratio(ratio)
    if total is not None:
        share += f" ({total - len(subject.build.cpu_ops)} of {plural(total, 'operator')})"
    return blaming(subject, ratio >= limit, f"{share}, needs {MIN_RATIO.show(limit)}")


@rule("min-npu-mac-ratio", "at least this share of the multiply-accumulates is on the NPU",
      MIN_RATIO, '"99%"', NPU, "placement", figures.NPU_MAC_RATIO)  # fmt: skip
def min_npu_mac_ratio(subject: Subject, limit: float) -> Finding:
    npu_ratio(subject)
    ratio, macs = subject.metrics.npu_mac_ratio, subject.network.macs
    if ratio is None:
        unknown = {op.type for op in subject.graph.operators() if macs[op.key] is None}
        raise ModelError(
            f"the MACs of {', '.join(sorted(unknown))} are unknown. Replace that, "
            "or judge this model with `min-npu-ratio` or `allowed-cpu-ops`."
        )
    total = f" of {subject.metrics.macs:,} MACs" if subject.metrics.macs else ""
    message = f"{show_ratio(ratio)}{total}, needs {MIN_RATIO.show(limit)}"
    return blaming(subject, ratio >= limit, message, busy_cpu_ops(subject))


@rule("max-cpu-ops", "at most this many operators run on the CPU",
      COUNT, "2", NPU, "placement", figures.CPU_OPERATORS)  # fmt: skip
def max_cpu_ops(subject: Subject, limit: int) -> Finding:
    count = len(subject.build.cpu_ops)
    message = f"{plural(count, 'operator')} on the CPU, limit {limit}"
    return blaming(subject, count <= limit, message)


@rule("allowed-cpu-ops", "only operators of these types run on the CPU",
      OPERATORS, '["QUANTIZE", "DEQUANTIZE"]', NPU, "placement", lists_operators=True)  # fmt: skip
def allowed_cpu_ops(subject: Subject, allowed: tuple[str, ...]) -> Finding:
    permitted = {name.upper() for name in allowed}
    ops = [op for op in subject.cpu_ops if op.type.upper() not in permitted]
    message = f"{kinds_of(ops) or 'nothing else'} on the CPU, allowed: {OPERATORS.show(allowed)}"
    return for_its_operators(blaming(subject, not ops, message, ops))


@rule("max-npu-segments", "the network is cut into at most this many NPU pieces",
      COUNT, "1", NPU, "placement", figures.SEGMENTS)  # fmt: skip
def max_npu_segments(subject: Subject, limit: int) -> Finding:
    count = subject.build.segments
    return blaming(subject, count <= limit, f"{plural(count, 'NPU segment')}, limit {limit}")
