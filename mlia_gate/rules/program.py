"""Rules on what the ExecuTorch runtime needs in order to run a program."""

import re

from mlia_gate.data import figures
from mlia_gate.data.graph import Graph
from mlia_gate.data.units import plural, quoted_list, some
from mlia_gate.errors import GateError
from mlia_gate.formats.executorch.selected import WAY_OUT, Selection
from mlia_gate.rules import budgets, values
from mlia_gate.rules.rule import MICRO, Finding, fails, for_its_operators, passes, pointed_at, rule
from mlia_gate.rules.subject import Subject

_LINKED_WHOLE = ("quantized_decomposed::", "cortex_m::")
_ALWAYS_THERE = r"executorch_prim::.*|aten::sym_(size\.int|numel)|aten::_local_scalar_dense"


@rule("max-temp-pool", "the temp allocator's pool that an ExecuTorch program needs fits",
      values.BUDGET, '"512 KiB"', MICRO, "figures", figures.TEMP_POOL,
      only="executorch", excess=values.SIZE)  # fmt: skip
def max_temp_pool(subject: Subject, limit: int) -> Finding:
    return budgets.fits(subject, subject.memory.temp_pool or 0, limit, budgets.blame_memory)


@rule("executorch-kernels", "the firmware's selective build has each kernel that a program calls",
      values.KERNELS, '["aten::add.out"]', only="executorch", lists_operators=True)  # fmt: skip
def executorch_kernels(subject: Subject, given: Selection | tuple[str, ...]) -> Finding:
    built = Selection("policy", "", "", frozenset(given)) if isinstance(given, tuple) else given
    calls = [op for op in subject.graph.operators() if "::" in op.type]
    first = {op.type: op for op in reversed(calls) if not re.fullmatch(_ALWAYS_THERE, op.type)}
    missing = [] if built.everything else sorted(first.keys() - built.kernels - {*built.also})
    place = " in ".join(f"`{part}`" for part in (built.name, built.file) if part) or "the policy"
    if not missing:
        has = f"{place} has {plural(len(first), 'needed kernel')}"
        return passes(has + _taken_for_granted(subject.graph, built))
    lost = sorted(built.lost.intersection(missing))
    if built.has_unknown or built.maybe.issuperset(missing):
        doubt = f"whether {place} has {some(missing, 4)} depends on {built.doubt}."
        raise GateError(" ".join(filter(None, (doubt, _why_lost(lost), WAY_OUT))))
    bare = sorted({name.partition(".")[0] for name in missing} & built.kernels)
    linked = [name for name in missing if name.startswith(_LINKED_WHOLE) and name not in lost]
    finding = fails(
        f"{place} lacks {', '.join(missing)}",
        (pointed_at(first[name], "Not selected, so the method will not load") for name in missing),
        _why_lost(lost),
        f"A name without its overload registers nothing: {some(bare)}." if bare else "",
        _if_linked_whole([*built.also, *linked]) if linked and built.file else "",
        _where_to_write(built),
        code=built.lines(missing),
    )
    return for_its_operators(finding)


def _taken_for_granted(graph: Graph, built: Selection) -> str:
    """Name the primitive kernels that the program calls and the list lacks."""
    primitives = {op.type for op in graph.operators() if re.fullmatch(_ALWAYS_THERE, op.type)}
    unlisted = sorted(primitives - built.kernels - {*built.also})
    if built.everything or not unlisted:
        return ""
    return f", but not {some(unlisted, 4)}, which Arm's runner needs listed after ExecuTorch 1.4.1"


def _if_linked_whole(also: list[str]) -> str:
    return (
        "If the firmware links `quantized_ops_lib` and `cortex_m_ops_lib` whole, give the rule "
        f"`also = {quoted_list(also)}` beside `from`. Arm's runner does so only up to ExecuTorch "
        "1.4.1. After that it selects these from the list too, and the failure is a true one."
    )


def _why_lost(kernels: list[str]) -> str:
    if not kernels:
        return ""
    return (
        "ExecuTorch splits a list that has a comma on its commas alone, so it loses "
        f"{some(kernels, 4)}. Put a comma between every two names."
    )


def _where_to_write(built: Selection) -> str:
    if built.style == "cmake":
        return f"Write this in `{built.file}`, in place of all the commands that set the list:"
    return f"Write this in {f'`{built.file}`' if built.file else 'the build, and in the policy'}:"
