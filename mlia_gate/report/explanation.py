"""`explain` and `diff` for a terminal: what matters first, and the details last."""

from collections.abc import Iterator

from mlia_gate.data.figures import ARENA, FLASH, SRAM, TEMP_POOL, TIME, Figure, amounts_of
from mlia_gate.data.results import Check, Layer, Metrics, Report, Result, Trial
from mlia_gate.data.units import (
    plural,
    short_name,
    show_bytes,
    show_count,
    show_ratio,
    show_shape,
    show_size,
    show_time,
)
from mlia_gate.report import causes, numbers, tables, text
from mlia_gate.report.plain import for_log


def render(report: Report, colour: bool, tosa: bool = False) -> str:
    sections: list[tuple[str, list[str]]] = [(f"! {error}", []) for error in report.errors]
    for result in report.results:
        sections += _sections(result, tosa, report.changes.ref if report.changes else None)
    lines = []
    for heading, body in sections:
        heading = for_log(heading)
        lines += [f"\033[1m{heading}\033[0m" if colour else heading]
        lines += [*(for_log(f"  {line}") for line in body), ""]
    return "\n".join(lines)


def _sections(result: Result, tosa: bool, old: str | None) -> Iterator[tuple[str, list[str]]]:
    """`old` is the name of the file that `diff` compares with."""
    head = [
        line
        for check in causes.notable_checks(result)
        for line in (f"{text.MARKS[check.status]} {check.message}", *text.check_lines(check))
    ]
    totals = _side_by_side(result) if old else _totals(result)
    if head or result.target or result.notes:
        title = f"{old} → {text.title(result)}" if old else text.title(result)
        yield title, [*head, *totals, *result.notes, *text.releases([result])]
    advice = [line for line in result.advice if line not in head]
    parts = {
        "Layers that moved most": list(_moved_layers(result)) if old else [],
        "On the CPU": text.check_lines(Check("", "pass", "", ops=result.cpu_ops)),
        "Advice": advice,
        "What if": _trials(result),
        "TOSA operators": list(result.tosa_operators) if tosa else [],
        "Operators": [] if old else _operators(result),
    }
    yield from ((heading, body) for heading, body in parts.items() if body)


def _side_by_side(result: Result) -> list[str]:
    header = ("", "Old", "New", "Change")
    rows = numbers.figure_rows(result) if result.target else []
    return tables.aligned(header, rows, right=header[1:])


def _moved_layers(result: Result) -> Iterator[str]:
    for layer in result.moved_layers:
        yield f"{text.op_label(layer)}{': ' if layer.changes else ''}{', '.join(layer.changes)}"
        yield from (f"  {line}" for line in amounts_of(layer))
    if result.target and result.base_metrics and not result.moved_layers:
        is_compiled = result.metrics.operators is None
        yield "None. Compiled files do not show theirs." if is_compiled else "None."


def _totals(result: Result) -> Iterator[str]:
    m = result.metrics
    if m.cpu_operators is not None and m.npu_segments is not None:
        share = "" if m.npu_ratio is None else f"{show_ratio(m.npu_ratio)} of the operators "
        macs = "" if m.npu_mac_ratio is None else f"and {show_ratio(m.npu_mac_ratio)} of the MACs "
        yield (
            f"NPU    {share}{macs}in {plural(m.npu_segments, 'segment')}; "
            f"{plural(m.cpu_operators, 'operator')} on the CPU"
        )
    if m.npu_cycles and m.npu_latency_ms:
        yield (
            f"Time   {TIME.shown(m)}, {m.npu_cycles:,} cycles, "
            f"{'at most ' if TIME.caveat(m) else ''}{1000 / m.npu_latency_ms:,.2f} "
            "inferences a second (Vela's estimate)"
        )
    if m.cpu_instructions:
        yield f"CPU    {m.cpu_instructions:,} instructions (the gate's estimate)"
    if m.cpu_instructions and m.latency_ms:
        yield (
            f"In all {show_time(m.latency_ms)}, {1000 / m.latency_ms:,.2f} inferences a second "
            "(an estimate, at the profile's `cycles-per-instruction`)"
        )
    for figure, label in ((SRAM, "SRAM"), (ARENA, "Arena"), (TEMP_POOL, "Temp"), (FLASH, "Flash")):
        if (size := figure.of(m)) is not None:
            yield f"{label:5}  {show_bytes(size)}"
    rows = []
    for area in result.memory:
        moved, time = area.traffic_bytes, m.npu_latency_ms
        bandwidth = f"{show_size(moved * 1000 / time)}/s" if time else ""
        rows.append((area.name, show_bytes(area.used_bytes), show_bytes(moved), bandwidth))
    header = ("Vela's memory", "Used", "Moved per inference", "Bandwidth")
    yield from tables.aligned(header, rows, right=header[1:])


def _trials(result: Result) -> list[str]:
    if not result.what_if:
        return []

    def cell(metrics: Metrics | None, figure: Figure) -> str:
        if figure.of(metrics) is None:
            return "?"
        share = numbers.share_moved(figure, result.metrics, metrics)
        return figure.shown(metrics) + (share and f" ({share})")

    trials = (Trial("as it is", result.metrics), *result.what_if)
    shown = numbers.tried_figures(result)
    notes = list(dict.fromkeys(trial.note for trial in trials if trial.note))
    rows = []
    for trial in trials:
        footnote = f" [{notes.index(trial.note) + 1}]" if trial.note else ""
        rows.append((trial.change + footnote, *(cell(trial.metrics, figure) for figure in shown)))
    header = ("Change", *(figure.label for figure in shown))
    return tables.aligned(header, rows) + [f"[{n}] {note}" for n, note in enumerate(notes, 1)]


def _operators(result: Result) -> list[str]:
    reasons = {(op.subgraph, op.index): op.reasons[:1] for op in result.cpu_ops}
    total, instructions = result.metrics.npu_cycles, result.metrics.cpu_instructions
    is_estimated = any(layer.cpu_instructions for layer in result.layers)

    def on_cpu(layer: Layer) -> tuple[str, str]:
        if layer.cpu_instructions is None:
            return "?" if is_estimated and layer.runs_on == "cpu" and not layer.subgraph else "", ""
        share = show_ratio(layer.cpu_instructions / instructions) if instructions else ""
        return show_count(layer.cpu_instructions), share

    def row(layer: Layer) -> tuple[str, ...]:
        shapes = (
            ", ".join(map(show_shape, side[:2])) + (", …" if len(side) > 2 else "")
            for side in (layer.inputs, layer.outputs)
        )
        return (
            text.op_place(layer).removeprefix("#"),
            layer.type,
            short_name(layer.name, 40),
            " → ".join(shapes).strip(),
            (layer.runs_on or "").upper(),
            "?" if layer.macs is None else show_count(layer.macs) if layer.macs else "",
            show_ratio(layer.cycles / total) if layer.cycles and total else "",
            "" if layer.utilization is None else show_ratio(layer.utilization),
            *on_cpu(layer),
            show_size(layer.sram_bytes) if layer.sram_bytes else "",
            {True: "yes", False: "NO", None: ""}[layer.tosa],
            layer.costed_as,
            " ".join(reasons.get((layer.subgraph, layer.index), ())),
            layer.tosa_operation,
        )

    what = ("#", "Type", "Name", "Shapes", "On")
    amounts = ("MACs", "Cycles", "Util.", "CPU instr.", "Share", "SRAM")
    header = (*what, *amounts, "TOSA", "Costed as", "Reason", "In MLIR")
    return tables.aligned(header, list(map(row, result.layers)), right=("#", *amounts))
