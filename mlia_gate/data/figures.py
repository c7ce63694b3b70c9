"""The one table of figures: what each is called, how it is written, and what it leaves out."""

from collections.abc import Callable, Iterable

from msgspec import Struct

from mlia_gate.data.results import Metrics, MovedLayer
from mlia_gate.data.units import show_count, show_ratio, show_roughly, show_size, show_time


class Figure(Struct, frozen=True):
    field: str  # of Metrics
    label: str
    show: Callable[[float], str]
    budget: str = ""  # the rule that caps it
    npu_only: bool = False  # Vela counts work on the CPU as free
    more_is_better: bool = False

    def of(self, metrics: Metrics | None) -> float | None:
        value: float | None = getattr(metrics, self.field, None)
        return value

    def caveat(self, metrics: Metrics | None) -> str:
        """What to write after it, lest a layer that fell to the CPU look like a gain."""
        busy = metrics is not None and metrics.cpu_operators and metrics.npu_mac_ratio != 1
        return " + CPU" if self.npu_only and busy else ""

    def shown(self, metrics: Metrics | None) -> str:
        value = self.of(metrics)
        return "unknown" if value is None else self.show(value) + self.caveat(metrics)

    def in_full(self, metrics: Metrics) -> str:
        """Show it with what is known of the work that it leaves out."""
        if not (self.caveat(metrics) and metrics.cpu_instructions):
            return self.shown(metrics)
        whole = f", {show_time(metrics.latency_ms)} in all" if metrics.latency_ms else ""
        count = show_roughly(metrics.cpu_instructions)
        return f"{self.shown(metrics)} (an estimated {count} instructions{whole})"

    def gain(self, before: Metrics | None, after: Metrics | None) -> float | None:
        """Above 0 if it got better. None if the two cannot be compared."""
        old, new = self.of(before), self.of(after)
        if old is None or new is None or self.caveat(before) or self.caveat(after):
            return None
        return new - old if self.more_is_better else old - new

    def amount(self, difference: float) -> str:
        shown = self.show(abs(difference))
        return "1 point" if shown == "1%" else shown.replace("%", " points")


NPU_RATIO = Figure("npu_ratio", "NPU", show_ratio, more_is_better=True)
NPU_MAC_RATIO = Figure("npu_mac_ratio", "NPU MACs", show_ratio, more_is_better=True)
CPU_OPERATORS = Figure("cpu_operators", "CPU operators", show_count)
SEGMENTS = Figure("npu_segments", "Segments", show_count)
MACS = Figure("macs", "MACs", show_count)
SRAM = Figure("sram_needed_bytes", "SRAM", show_size, "max-sram")
ARENA = Figure("arena_needed_bytes", "Arena", show_size, "max-arena")
TEMP_POOL = Figure("temp_pool_bytes", "Temp pool", show_size, "max-temp-pool")
FLASH = Figure("flash_bytes", "Flash", show_size, "max-flash")
WEIGHTS = Figure("weights_bytes", "Weights in flash", show_size)
CYCLES = Figure("npu_cycles", "NPU cycles", show_count, npu_only=True)
TIME = Figure("npu_latency_ms", "NPU time", show_time, "max-npu-latency", npu_only=True)
CPU_INSTRUCTIONS = Figure(
    "cpu_instructions", "CPU instructions", show_count, "max-cpu-instructions"
)
LATENCY = Figure("latency_ms", "Estimated time", show_time, "max-latency")
ACCURACY = Figure("accuracy", "Accuracy", show_ratio, more_is_better=True)
OUTPUT_ERROR = Figure("output_error", "Output error", "{:.2%}".format)
RECALL = Figure("recall", "Worst recall", show_ratio, more_is_better=True)
ABSOLUTE_ERROR = Figure("absolute_error", "Absolute error", "{:.4g}".format)
XNNPACK_RATIO = Figure("xnnpack_ratio", "XNNPACK", show_ratio, more_is_better=True)

SCORES = (ACCURACY, RECALL, OUTPUT_ERROR, ABSOLUTE_ERROR)
ON_HOST = (XNNPACK_RATIO, *SCORES)
SHOWN = (
    NPU_RATIO,
    NPU_MAC_RATIO,
    CPU_OPERATORS,
    SEGMENTS,
    SRAM,
    ARENA,
    TEMP_POOL,
    FLASH,
    MACS,
    CYCLES,
    TIME,
    CPU_INSTRUCTIONS,
    LATENCY,
    *ON_HOST,
)
BUDGETS = {figure.budget: figure for figure in SHOWN if figure.budget}
TRIED = (
    NPU_RATIO,
    SRAM,
    ARENA,
    FLASH,
    WEIGHTS,
    CYCLES,
    TIME,
    CPU_INSTRUCTIONS,
    LATENCY,
    *SCORES,
)

# The figures of one layer. Their fields are the keys of `MovedLayer.figures`.
LAYER_CYCLES = Figure("cycles", "NPU cycles", show_count)
LAYER_INSTRUCTIONS = Figure("cpu_instructions", "CPU instructions", show_count)
LAYER_MEMORY = Figure("memory_bytes", "memory", show_size)
LAYER_WEIGHTS = Figure("weights_bytes", "weights", show_size)
LAYER_MACS = Figure("macs", "MACs", show_count)
OF_LAYERS = (LAYER_CYCLES, LAYER_INSTRUCTIONS, LAYER_MEMORY, LAYER_WEIGHTS, LAYER_MACS)


def amounts_of(layer: MovedLayer, figures: Iterable[Figure] = OF_LAYERS) -> list[str]:
    """Say how each of these figures of a layer moved, if it did."""
    lines = []
    for figure in (figure for figure in figures if figure.field in layer.figures):
        was, now = layer.figures[figure.field]
        times = f" ({now / was:,.1f}×)" if 0 < 2 * was <= now else ""
        lines.append(f"{figure.label} {figure.show(was)} → {figure.show(now)}{times}")
    return lines


def movement_of(layer: MovedLayer, figures: Iterable[Figure] = OF_LAYERS) -> str:
    """Say how a layer's figures moved, and what changed in it."""
    return "; ".join(filter(None, map(", ".join, (amounts_of(layer, figures), layer.changes))))
