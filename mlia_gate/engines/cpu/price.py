"""What one call of a kernel costs: its loops, each at the cost that was fitted for it."""

from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from mlia_gate.engines.cpu.call import Call, Loops, OddShapes, Terms
from mlia_gate.engines.cpu.costs import COSTS
from mlia_gate.engines.cpu.loops import loops_of

# For the kernels that were not measured on some path, the most similar one. Some name a type.
_SIMILAR = {
    kernel: measured
    for measured, kernels in {
        "ARG_MAX": "ARG_MIN",
        "AVERAGE_POOL_2D": "L2_POOL_2D",
        "CAST": "LOGICAL_NOT",
        "DEQUANTIZE int8": "FLOOR_DIV TFLite_Detection_PostProcess",
        "EXPAND_DIMS": "BROADCAST_TO FILL ZEROS_LIKE",
        "GATHER": "EMBEDDING_LOOKUP GATHER_ND",
        "GREATER": "EQUAL GREATER_EQUAL LESS LESS_EQUAL LOGICAL_AND LOGICAL_OR NOT_EQUAL",
        "REDUCE_MAX": "REDUCE_ALL REDUCE_MIN",
        "SHAPE": "BROADCAST_ARGS",
        "SLICE": "DYNAMIC_UPDATE_SLICE",
        "SQUEEZE": "CIRCULAR_BUFFER IF",
        "SUB": "CUMSUM GREATER PRELU",
        "SUB int8": "FLOOR_MOD",
        "SignalRfft": "SignalIrfft",
        "SignalWindow": "SignalDelay SignalFramer SignalOverlapAdd SignalStacker TFLM_DECODE",
    }.items()
    for kernel in kernels.split()
}


def priced(terms: Terms, costs: Mapping[str, float]) -> float:
    return sum([cost * terms.get(name, 0) for name, cost in costs.items()])


def price(call: Call) -> tuple[float, str]:
    """Return a call's instructions, and the path that stood in if its own was not measured."""
    loops, costs = loops_of(call), COSTS[call.build]
    if own := costs.get(loops.path):
        return priced(loops.terms, own), ""
    for other in _stand_ins(loops):
        if other.path in costs:
            return priced(loops.terms, costs[other.path]), other.path
    raise OddShapes


def _stand_ins(loops: Loops) -> Iterator[Loops]:
    """Yield a path, and then others from the most similar on."""
    yield from _with_similar_kernels(loops)
    # int8 and int16 are both rescaled. Other types are computed as they are, as float32 is.
    for type in ("int8",) if loops.type == "int16" else ("float32", "int16"):
        yield from _with_similar_kernels(replace(loops, type=type))


def _with_similar_kernels(loops: Loops) -> Iterator[Loops]:
    yield loops
    if similar := _SIMILAR.get(loops.kernel):
        kernel, _, type = similar.partition(" ")
        yield from _with_similar_kernels(replace(loops, kernel=kernel, type=type or loops.type))
