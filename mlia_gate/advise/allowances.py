"""Write into a first policy what each model needs today, and name what it falls short of."""

import datetime
import math
from collections.abc import Iterator, Sequence

from mlia_gate.advise.draft import PolicyDraft, Section, comment, listed
from mlia_gate.data.figures import ARENA, FLASH, SRAM, TIME, Figure
from mlia_gate.data.results import Check, Result
from mlia_gate.data.units import quoted

_HEADROOM = 1.05
_GRACE = datetime.timedelta(days=30)
# These fail on the board, so they stay in every report until they are fixed.
_FAULTS = (
    "tflm-kernels", "op-resolver", "max-arena", "up-to-date", "aligned-const-array",
    "compiled-for-target",
)  # fmt: skip


def budgets(block: Section, results: Sequence[Result]) -> Iterator[Section]:
    """On several targets, each gets its own."""
    targets = dict.fromkeys(result.target for result in results if result.target)
    for target in targets:
        own = block if len(targets) == 1 else Section(block.models, on=target)
        here = [result for result in results if result.target == target]
        smaller = {each.model: Section([each.model], on=own.on) for each in here}
        for figure in (ARENA, SRAM, FLASH, TIME):
            key, sizes = f"rules.{figure.budget}", [figure.of(result.metrics) for result in here]
            if key not in block.lines and all(sizes) and not any(_is_idle(figure, r) for r in here):
                own.lines[key] = _budget(figure, most := max(filter(None, sizes)))
                for result, size in zip(here, sizes, strict=True):
                    if size and size * _HEADROOM < most:  # it was made with other options
                        smaller[result.model].lines[key] = _budget(figure, size)
        if own is not block:
            yield own
        yield from smaller.values()


def _is_idle(figure: Figure, result: Result) -> bool:
    """SRAM that holds the arena says the same as that, and a time without the CPU says little."""
    metrics = result.metrics
    holds_the_arena = (metrics.sram_needed_bytes or 0) >= (metrics.arena_needed_bytes or 1) and (
        metrics.sram_bytes is None or metrics.sram_needed_bytes != metrics.sram_bytes
    )
    return holds_the_arena if figure is SRAM else bool(figure.caveat(metrics))


def _budget(figure: Figure, value: float) -> str:
    if figure is TIME:
        return f'"{math.ceil(value * _HEADROOM * 1000)} us"'
    if value < 16384:
        return f"{math.ceil(value * _HEADROOM / 16) * 16}  # today {value:,} B"
    return f'"{math.ceil(value * _HEADROOM / 1024)} KiB"  # today {value:,} B'


def excuse(
    draft: PolicyDraft, block: Section, results: Sequence[Result], waive: bool
) -> Iterator[str]:
    """Let these results pass, in plain sight. It yields what the reader must be told."""
    several = len({result.target for result in results if result.target}) > 1
    for result in results:
        on = result.target or "" if several else ""
        for check in (each for each in result.checks if each.status in ("fail", "error")):
            why, key = comment(check.message), f"rules.{check.rule}"
            ratio, unbuilt = result.metrics.npu_ratio, is_unbuilt(result)
            if check.status == "error" and key in block.referring:
                block.referring.remove(key)
                block.lines[f"# {key}"] = f"{block.lines.pop(key)}  # today: {why}"
            elif check.status == "error" and f"# {key}" in block.lines:
                continue
            elif waive and check.status == "fail" and check.rule in _FAULTS and not unbuilt:
                draft.waivers[result.model, check.rule, on] = _waiver(result.model, check, on)
                yield f"`{result.model}` fails `{check.rule}`, which is waived for now: {why}."
            elif check.rule == "up-to-date":
                draft.turn_off(result.model, "source", f"today: {why}")
            elif waive and check.rule == "min-npu-ratio" and result.metrics.cpu_operators:
                # Naming what is on the CPU guards it better than a lower ratio would.
                kinds = listed(sorted({op.type for op in result.cpu_ops}))
                today = "the file hides it" if ratio is None else f"today {ratio:.1%}"
                draft.turn_off(result.model, key, today, on)
                draft.share(result.model, "rules.allowed-cpu-ops", kinds, on)
            else:
                draft.turn_off(result.model, key, f"today: {why}", on)
                draft.waivers.pop((result.model, check.rule, on), None)
                if unbuilt or check.status == "error":
                    yield f"`{check.rule}` is turned off for `{result.model}`: {why}."
                if check.rule == "min-npu-ratio":
                    draft.turn_off(result.model, "rules.no-new-cpu-ops", on=on)


def is_unbuilt(result: Result) -> bool:
    """Whether it has a target, on which not even its placement is known."""
    metrics = result.metrics
    return bool(result.target) and metrics.cpu_operators is None and metrics.flash_bytes is None


def _waiver(model: str, check: Check, on: str) -> list[str]:
    return [
        "[[waivers]]",
        f"model = {quoted(model)}",
        f'rule = "{check.rule}"',
        *([f"on = {listed([on])}"] if on else []),
        *([f"up-to = {check.value}"] if check.value else []),
        f"reason = {quoted('Only for what init found: ' + comment(check.message))}",
        f"expires = {datetime.date.today() + _GRACE}",
    ]
