"""A small Mermaid diagram of where a network leaves the NPU."""

import re
from collections import defaultdict

from mlia_gate.data.results import Layer, Op, Result
from mlia_gate.data.units import plural, short_name
from mlia_gate.report.text import tally

_MOST = 7
_STYLES = [
    "classDef npu fill:#d8f3dc,stroke:#2d6a4f,color:#081c15",
    "classDef cpu fill:#ffe0dd,stroke:#b42318,color:#5c0f09,stroke-width:2px",
]


def mermaid(result: Result) -> list[str]:
    """Return the diagram's lines, or none if no failure is about a change of sides."""
    blamed = {op for check in result.checks if check.status == "fail" for op in check.ops}
    if blamed.isdisjoint(result.cpu_ops):
        return []
    stages = _stages([layer for layer in result.layers if layer.subgraph == 0 and layer.runs_on])
    if len(stages) < 2:
        return []
    new = {op.index for op in result.cpu_ops if op.new and not op.subgraph}
    focus = next((n for n, stage in enumerate(stages) if new & {each.index for each in stage}), 0)
    first = max(0, min(focus - _MOST // 2, len(stages) - _MOST))
    nodes = [
        f's{number}["{_label(stage, new)}"]:::{stage[0].runs_on}'
        for number, stage in enumerate(stages[first : first + _MOST])
    ]
    before, after = first, len(stages) - first - len(nodes)
    start = f'start(["{plural(before, "earlier part") if before else "input"}"])'
    finish = f'finish(["{plural(after, "more part") if after else "output"}"])'
    return ["flowchart LR", " --> ".join([start, *nodes, finish]), *_STYLES]


def _stages(layers: list[Layer]) -> list[list[Layer]]:
    """Put each operator in the first stage after those that feed it. Odd stages are the NPU's."""
    stage_of: dict[int, int] = {}
    stages = defaultdict(list)
    for layer in layers:
        stage = max((stage_of.get(index, 0) for index in layer.after), default=0)
        stage += stage % 2 != (layer.runs_on == "npu")
        stage_of[layer.index] = stage
        stages[stage].append(layer)
    return [stages[stage] for stage in sorted(stages)]


def _label(stage: list[Layer], new: set[int | None]) -> str:
    first = stage[0]
    if first.runs_on == "npu":
        lines = ["NPU"] if first.type == "ethos-u" else ["NPU", plural(len(stage), "operator")]
    else:
        lines = ["CPU (new)" if any(layer.index in new for layer in stage) else "CPU"]
        kinds = tally(Op(0, 0, _word(layer.type), "") for layer in stage).split(", ")
        alone = [_word(first.type), _word(short_name(first.name, 28))]
        several = [*kinds[:3], "…"] if len(kinds) > 3 else kinds
        lines += alone if len(stage) == 1 else several
    return "<br>".join(filter(None, lines))


def _word(text: str) -> str:
    """Only characters that mean nothing to Mermaid, or to the Markdown in its labels."""
    return re.sub(r"[^A-Za-z0-9_/]+|__+", " ", text).strip(" _")[:40]
