"""Rules on the CPU's work, and on the time of a whole inference."""

from msgspec.structs import replace

from mlia_gate.data import figures
from mlia_gate.data.facts import CpuLayer, CpuWork
from mlia_gate.data.results import Op
from mlia_gate.data.targets import KERNELS, Target
from mlia_gate.data.units import show_count, show_ratio, show_time
from mlia_gate.errors import Unknown
from mlia_gate.rules import budgets, remedies, wording
from mlia_gate.rules.rule import MICRO, Advice, Finding, passes, rule
from mlia_gate.rules.subject import Subject, need
from mlia_gate.rules.values import COUNT, TIME

_NAMED = 3
_LEAST_SHARE = 0.02  # of the instructions, for a layer to be named
# The cycles that published boards take for one of the instructions that the gate counts.
_PUBLISHED = {
    "cortex-m4": "1.8 to 3.0 on a Cortex-M4",
    "cortex-m7": "0.8 to 3.2 on other cores, and none is known for a Cortex-M7",
    "cortex-m33": "1.3 to 1.7 on a Cortex-M33",
    "cortex-m55": "1.1 to 1.5 on a Cortex-M55, and up to 3.2 for a model of dense layers",
    "cortex-m85": "0.8 to 1.0 on a Cortex-M85, and up to 1.7 for a model of dense layers",
    "cortex-m": "0.8 to 3.2, depending on the core",
}


def _work(subject: Subject) -> CpuWork:
    if subject.build.cpu_work is None:
        raise Unknown("hidden", "the gate has no estimate for ExecuTorch's kernels")
    return subject.build.cpu_work


def instructions(subject: Subject) -> int:
    """Return the estimate for one inference, or raise an Unknown that names a layer with none."""
    work = _work(subject)
    if work.instructions is not None:
        return work.instructions
    layer = next(layer for layer in work.layers if layer.instructions is None)
    operator = subject.graph.operator(0, layer.index)
    reason = f"the work of #{layer.index} {operator.type} is not known. {layer.why_unknown}."
    raise Unknown("faulty", reason, "Replace that layer, or turn this rule off for the model.")


def latency(subject: Subject) -> float:
    """Return the NPU's time and the CPU's together."""
    _work(subject)
    if need(subject.figures).segments:
        budgets.latency(subject)
    count = instructions(subject)
    if subject.metrics.latency_ms is None:
        assert subject.target
        raise _uncalibrated(subject.target, count)
    return subject.metrics.latency_ms


def _uncalibrated(target: Target, count: int) -> Unknown:
    """Return the error for a profile that lacks the CPU's speed. It says how to measure that."""
    keys = {"cpu-clock": target.cpu_clock, "cycles-per-instruction": target.cycles_per_instruction}
    missing = " and ".join(f"`{key}`" for key, value in keys.items() if value is None)
    reason = (
        f"the CPU runs an estimated {count:,} instructions, and their time needs {missing} in a "
        f"profile. With CMSIS-NN, published cycles per instruction are {_PUBLISHED[target.core]}."
    )
    profile = 'Use a profile with your `cpu` and its clock, as in `cpu-clock = "64 MHz"`.'
    seconds = "its seconds, less the NPU's," if target.board else "its seconds"
    # The count of plain `cortex-m` is that of its slowest build, which would give too few cycles.
    divisor = f"{count:,}" if len(target.builds) == 1 else "the instructions on that `cpu`"
    timing = (
        f"Time one inference on your board. For `cycles-per-instruction`, multiply {seconds} by "
        f"the clock in Hz, and divide by {divisor}."
    )
    return Unknown("unchecked", reason, profile, timing)


@rule("max-cpu-instructions", "the CPU's estimated instructions for one inference are at most this",
      COUNT, "10_000_000", MICRO, "placement", figures.CPU_INSTRUCTIONS)  # fmt: skip
def max_cpu_instructions(subject: Subject, limit: int) -> Finding:
    count = instructions(subject)
    message = f"an estimated {count:,} instructions, limit {limit:,}: "
    message += budgets.margin(count, limit, show_count)
    return passes(message) if count <= limit else blame_instructions(subject, message)


@rule("max-latency", "the estimated time of the NPU and the CPU together fits",
      TIME, '"20 ms"', MICRO, "figures", figures.LATENCY)  # fmt: skip
def max_latency(subject: Subject, limit: float) -> Finding:
    time = latency(subject)
    on_npu = subject.metrics.npu_latency_ms or 0.0
    message = f"an estimated {show_time(time)}"
    if 0 < on_npu < time:
        message += f" ({show_time(on_npu)} on the NPU, {show_time(time - on_npu)} on the CPU)"
    message += f", limit {TIME.show(limit)}: {budgets.margin(time, limit, show_time)}"
    if time <= limit:
        return passes(message)
    blame = budgets.blame_time if on_npu > time / 2 else blame_instructions
    return blame(subject, message)


def dearest(work: CpuWork) -> list[CpuLayer]:
    """Return the layers that are worth naming."""
    least = (work.instructions or 0) * _LEAST_SHARE
    first, others = work.layers[:1], work.layers[1:_NAMED]
    return [*first, *(layer for layer in others if (layer.instructions or 0) >= least)]


def blame_instructions(subject: Subject, message: str) -> Finding:
    """Name the dearest layers, each with its cheaper form, and say how to bring the count down."""
    work, whole = _work(subject), instructions(subject)
    on_cpu = {op.index: op for op in subject.cpu_ops if op.subgraph == 0}
    newly_fallen = [layer for layer in work.layers if on_cpu[layer.index].new and subject.on_npu]
    named = dict.fromkeys([*dearest(work), *newly_fallen[:_NAMED]])
    ops = tuple(_with_share(on_cpu[layer.index], layer, whole) for layer in named)
    if subject.on_npu:
        fallen = [on_cpu[layer.index] for layer in named]
        ways_back = wording.of(subject.graph).for_fallbacks(subject, fallen)
        return Finding(False, message, ops, ways_back)
    advice = [remedies.FEWER_INSTRUCTIONS]
    if work.other_builds:
        message += f", in a build with {KERNELS[work.build]}"
        takes = {build: f"takes {count:,}" for build, count in work.other_builds.items()}
        advice.append(remedies.for_other_builds(takes))
    return Finding(False, message, ops, tuple(map(Advice, advice)))


def _with_share(op: Op, layer: CpuLayer, whole: int) -> Op:
    share = f"{show_ratio((layer.instructions or 0) / whole)} of the CPU's work"
    return replace(op, reasons=tuple(filter(None, (share, layer.cheaper, *op.reasons))))
