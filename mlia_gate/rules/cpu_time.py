"""Rules on the CPU's work, and on the time of a whole inference."""

from msgspec.structs import replace

from mlia_gate.data import figures
from mlia_gate.data.facts import CpuLayer, CpuWork
from mlia_gate.data.results import Op
from mlia_gate.data.targets import CYCLES_PER_INSTRUCTION, KERNELS, Target
from mlia_gate.data.units import show_count, show_ratio, show_time
from mlia_gate.errors import Unknown
from mlia_gate.rules import budgets, remedies, wording
from mlia_gate.rules.rule import MICRO, Advice, Finding, passes, rule
from mlia_gate.rules.subject import Subject, need
from mlia_gate.rules.values import COUNT, TIME

_NAMED = 3
_LEAST_SHARE = 0.02  # of the instructions, for a layer to be named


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
    operator = subject.graph.subgraphs[0].operators[layer.index]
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
    keys = {"cpu-clock": target.cpu_clock, "cycles-per-instruction": target.cycles_per_instruction}
    missing = " and ".join(f"`{key}`" for key, value in keys.items() if value is None)
    published = CYCLES_PER_INSTRUCTION[target.core]
    npu_time = ", less the NPU's time," if target.board else ""
    return Unknown(
        "unchecked",
        f"the CPU runs about {count:,} instructions, and their time needs {missing} in a profile. "
        f"{published}.",
        f"Time one inference on your board. Its seconds{npu_time} times the clock in Hz, divided "
        f"by {count:,}, give `cycles-per-instruction`.",
        'Put that in a profile with your `cpu` and its clock, as in `cpu-clock = "64 MHz"`, and '
        "make the profile the target.",
    )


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
    ops = tuple(_with_share(on_cpu[layer.index], layer, whole) for layer in dearest(work))
    if subject.on_npu:
        fallen = [on_cpu[layer.index] for layer in dearest(work)]
        return Finding(
            False, message, ops, wording.of(subject.graph).for_fallbacks(subject, fallen)
        )
    advice = ["Give the dearest layers fewer filters, a smaller kernel or a smaller input."]
    if work.other_builds:
        message += f", in a build with {KERNELS[work.build]}"
        takes = {build: f"takes {count:,}" for build, count in work.other_builds.items()}
        advice.append(remedies.for_other_builds(takes))
    return Finding(False, message, ops, tuple(map(Advice, advice)))


def _with_share(op: Op, layer: CpuLayer, whole: int) -> Op:
    share = f"{show_ratio((layer.instructions or 0) / whole)} of the CPU's work"
    return replace(op, reasons=tuple(filter(None, (share, layer.cheaper, *op.reasons))))
