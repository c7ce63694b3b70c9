"""Reports for the tests of the HTML page."""

from mlia_gate.data.results import (
    Check,
    Layer,
    MemoryArea,
    Metrics,
    Op,
    Report,
    Result,
    Trial,
    verdict_of,
)

KIB = 1024


def layer(index, runs_on="npu", after=None, **more):
    after = tuple(range(index)[-1:]) if after is None else after
    shapes = ((1, 8, 8, 4),)
    return Layer(0, index, "CONV_2D", f"conv{index}", shapes, shapes, after, runs_on, **more)


def chain(count, cpu=()):
    return tuple(
        layer(i, "cpu") if i in cpu else layer(i, cycles=10 * i, sram_bytes=KIB + i, step=i)
        for i in range(count)
    )


def report_of(*results, **more):
    return Report(1, verdict_of(results, more.get("errors", ())), results, **more)


STRIDE = Op(0, 1, "CONV_2D", "conv1", ("The stride is over 3",), new=True)
PASSING = Result("a.tflite", "ethos-u55-128", checks=(Check("readable", "pass", "readable"),))
FAILING = Result(
    "b.tflite",
    "ethos-u55-128",
    Metrics(npu_ratio=0.75, sram_needed_bytes=7 * KIB, npu_latency_ms=2.0),
    Metrics(npu_ratio=1.0, sram_needed_bytes=5 * KIB, flash_bytes=KIB),
    cpu_ops=(STRIDE,),
    advice=("Use `strides=2`.", "Try `int8`."),
    checks=(
        Check("max-sram", "fail", "7 KiB, limit 4 KiB", 7 * KIB, 4 * KIB),
        Check("min-npu-ratio", "fail", "75%", ops=(STRIDE,), advice=("Use `strides=2`.",)),
    ),
    layers=(
        layer(0, cycles=900, sram_bytes=6 * KIB, step=2),
        layer(1, "cpu"),
        layer(2, cycles=10_000, sram_bytes=2 * KIB, step=0),
        layer(3, after=(0, 2), cycles=80, sram_bytes=4 * KIB, step=1),
    ),
    memory=(MemoryArea("Sram", 6 * KIB, 2 * KIB),),
    what_if=(
        Trial(
            "Optimise for size",
            Metrics(sram_needed_bytes=3 * KIB),
            ("max-sram",),
            breaks=("max-flash",),
        ),
        Trial("Prune", None, note="It timed out."),
    ),
)


FOLDER = "firmware/applications/keyword_spotting/models"


def crowd(count):
    """Passing results for this many models on three targets, with many gated figures."""
    metrics = Metrics(
        npu_ratio=1.0,
        sram_needed_bytes=300 * KIB,
        arena_needed_bytes=410 * KIB,
        flash_bytes=2345 * KIB,
        npu_latency_ms=12.5,
        cpu_instructions=28_439_373,
        latency_ms=83.6,
    )
    checks = (
        Check("max-sram", "pass", "", 300 * KIB, 512 * KIB),
        Check("max-arena", "pass", "", 410 * KIB, 1024 * KIB),
        Check("max-flash", "pass", "", 2345 * KIB, 4096 * KIB),
        Check("max-cpu-instructions", "pass", "", 28_439_373, 50_000_000),
    )
    return [
        Result(f"{FOLDER}/wake_word_int8_v{number}.tflite", target, metrics, checks=checks)
        for number in range(count)
        for target in ("ethos-u55-128", "ethos-u65-256", "ethos-u85-1024")
    ]


def texts(page, selector):
    return [" ".join(text.split()) for text in page.locator(selector).all_inner_texts()]


def listed(page):
    return texts(page, ".clipped tbody tr:visible td:first-child")
