"""Run a model's CPU operators in TFLite Micro, and compare their outputs with LiteRT's.

Either runtime may abort, so each try is a process. A fault is traced by running shorter parts.
"""

import bisect
import functools
import re
from collections.abc import Sequence

import msgspec
import numpy as np
from msgspec.structs import replace

from mlia_gate.data.facts import Disagreement
from mlia_gate.data.graph import Graph, Subgraph, Tensor
from mlia_gate.engines.run import part, runtimes
from mlia_gate.engines.run.runtimes import Array, RuntimeRefusal
from mlia_gate.errors import GateError, Unknown
from mlia_gate.formats.tflite.reader import read
from mlia_gate.system import workers
from mlia_gate.system.contents import Snapshot

_NOISY_INPUTS = 8
# Over those inputs, the median of the largest difference stays far below these in a healthy model.
_STEPS, _SHARE = 16, 1e-3
_Trials = list[list[Array]]  # for each run, its inputs or its outputs


def measure(model: Snapshot, on_cpu: tuple[int, ...]) -> Disagreement | None:
    """`on_cpu` are operators of the first subgraph."""
    # Each try is forked from this process, and so finds LiteRT imported.
    import ai_edge_litert.interpreter  # noqa: F401, PLC0415

    data = model.read()
    graph = read(data)
    main = graph.subgraphs[0]
    noise = _noise(main)

    @functools.cache
    def fault(count: int) -> Disagreement | None:
        if count == len(main.operators):
            return _fault(data, graph, noise)
        piece = part.cut(data, graph, on_cpu[:count])
        inputs, _ = part.ends(main, on_cpu[:count])
        return _fault(piece, read(piece), _fed(data, graph, inputs, noise))

    overall = fault(len(on_cpu))
    if overall is None or graph.external_weights:  # which no part would carry
        return overall
    count = bisect.bisect_left(range(len(on_cpu)), True, 1, key=lambda count: bool(fault(count)))
    op, first = main.operators[on_cpu[count - 1]], fault(count)
    assert first
    if graph.is_integer_lstm(op) and first.cause == "differs":
        raise GateError("LiteRT is no yardstick for a fused integer LSTM, where they first differ.")
    return replace(first, index=op.index)


def _noise(main: Subgraph) -> _Trials:
    """Seeded noise over each input's range, and last a constant, on which a SOFTMAX may abort."""
    generator = np.random.default_rng(0)

    def values(port: Tensor) -> Array:
        if port.type not in np.sctypeDict:
            raise GateError(f"no input of type {port.type} can be made for it.")
        shape, type = (_NOISY_INPUTS, *port.shape), np.dtype(port.type)
        if type.kind in "iu" and type.itemsize <= 2:
            drawn: Array = generator.integers(np.iinfo(type).min, np.iinfo(type).max + 1, shape)
        elif type.kind in "iu":  # mostly indices, and only 0 is sure to be in range
            drawn = np.zeros(shape)
        else:
            drawn = generator.uniform(-1, 1, shape)
        return np.concatenate([drawn, np.full((1, *port.shape), port.zero_point)]).astype(type)

    ports = [values(main.tensors[index]) for index in main.inputs]
    return [[port[run, ...] for port in ports] for run in range(_NOISY_INPUTS + 1)]


def _fed(data: bytes, graph: Graph, tensors: list[int], noise: _Trials) -> _Trials:
    """What the rest of the model hands to a part of it."""
    inputs = graph.subgraphs[0].inputs
    if set(tensors) <= set(inputs):
        return [[trial[inputs.index(tensor)] for tensor in tensors] for trial in noise]
    return _by_litert(data, graph, noise, tensors)


def _fault(data: bytes, graph: Graph, trials: _Trials) -> Disagreement | None:
    """What TFLite Micro does wrong, if anything, without the operator at which it does so."""
    ours = _outputs("TFLite Micro", data, graph, trials, ())
    if isinstance(ours, Unknown):
        if ours.cause == "unchecked":
            raise ours
        return Disagreement(None, "stops", ours.reason.rstrip("."))
    main, theirs = graph.subgraphs[0], _by_litert(data, graph, trials)
    for number, index in enumerate(main.outputs):
        pairs = [(a[number], b[number]) for a, b in zip(ours, theirs, strict=True)]
        if difference := _difference(pairs, _step(main, index)):
            return Disagreement(None, "differs", f"TFLite Micro and LiteRT differ {difference}")
    return None


def _by_litert(data: bytes, graph: Graph, trials: _Trials, inner: Sequence[int] = ()) -> _Trials:
    outputs = _outputs("LiteRT", data, graph, trials, inner)
    if isinstance(outputs, Unknown):
        raise GateError(f"{outputs.reason.rstrip('.')}.")
    return outputs


def _outputs(
    runtime: str, data: bytes, graph: Graph, trials: _Trials, inner: Sequence[int]
) -> _Trials | Unknown:
    on_crash = "aborts here" if runtime == "TFLite Micro" else "crashed on this model"
    answer = workers.isolated(runtime, on_crash, _run, runtime, data, graph, trials, inner)
    if isinstance(answer, Unknown):
        return answer
    return [
        [np.frombuffer(values, type).reshape(shape) for type, shape, values in outputs]
        for outputs in msgspec.msgpack.decode(answer)
    ]


def _run(runtime: str, data: bytes, graph: Graph, trials: _Trials, inner: Sequence[int]) -> object:
    in_litert = runtime == "LiteRT"
    run = runtimes.litert(data, graph, inner) if in_litert else runtimes.micro(data, graph)
    workers.printed()
    try:
        return [[(a.dtype.str, a.shape, a.tobytes()) for a in run(inputs)] for inputs in trials]
    except RuntimeRefusal as error:
        said = next(filter(str.strip, workers.printed().splitlines()), "")
        reason = RuntimeRefusal(re.sub(r"^\S+/", "", said)) if said and not in_litert else error
        raise Unknown("refused", f"{runtime} will not run it: {reason}") from None


def _step(main: Subgraph, index: int) -> float:
    """An output's unit of difference, as if it had 8 bits. It is 0 for plain floats."""
    tensor = main.tensors[index]
    if not tensor.is_float:
        return 256 if tensor.type == "int16" else 1
    for op in main.operators:
        if op.type == "DEQUANTIZE" and index in op.outputs:
            return main.tensors[op.inputs[0]].scale * _step(main, op.inputs[0])
    return 0


def _difference(pairs: list[tuple[Array, Array]], step: float) -> str:
    gaps = []
    for ours, theirs in ((a.astype(np.float64), b.astype(np.float64)) for a, b in pairs):
        if ours.size != theirs.size:
            return f"in shape: {list(ours.shape)} against {list(theirs.shape)}"
        ours, finite = ours.reshape(theirs.shape), np.isfinite(theirs)
        if (np.isfinite(ours) != finite).any():
            return "in that only one gives NaN or infinity"
        unit = step or float(np.abs(theirs[finite]).max(initial=0)) or 1
        gaps.append(float(np.abs(ours[finite] - theirs[finite]).max(initial=0)) / unit)
    median = float(np.median(gaps[:_NOISY_INPUTS]))
    if step:
        return f"by {median:.0f} steps" if median > _STEPS else ""
    return f"by {median:.1%} of the largest value" if median > _SHARE else ""
