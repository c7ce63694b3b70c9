"""Run a model on a team's samples."""

import re
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from mlia_gate.data.facts import Edit, Score
from mlia_gate.data.graph import Graph, Subgraph, Tensor
from mlia_gate.data.units import some
from mlia_gate.engines.run import npz, runtimes, tally
from mlia_gate.engines.run.runtimes import Array
from mlia_gate.errors import GateError, ModelError, Unknown
from mlia_gate.formats.tflite import edits
from mlia_gate.formats.tflite.reader import read
from mlia_gate.system import workers
from mlia_gate.system.contents import Snapshot

_VALUES_A_BATCH, _ROWS_A_BATCH = 1 << 18, 64
_MOST_THREADS = 8


def measure(model: Snapshot, samples: Snapshot, most: int, output: int, edit: Edit | None) -> Score:
    """`output` is the position of the one to score, among the first subgraph's."""
    data = model.read()
    graph = read(data)
    data = edits.apply(edit, data, graph) if edit else data
    if not graph.subgraphs[0].inputs:
        raise ModelError("the model has no input, so samples cannot be run.")
    try:
        return _Run(data, graph, output).score(samples.path, most)
    except runtimes.RuntimeRefusal as error:
        raise ModelError(f"the runtime cannot run this model: {error}.") from None
    except GateError as error:
        raise Unknown("unsuited", f"the samples cannot be used: {error}") from None


class _Run:
    def __init__(self, data: bytes, graph: Graph, output: int) -> None:
        self._data, self._graph, self._output = data, graph, output
        self._main = main = graph.subgraphs[0]
        self._ports = [main.tensors[index] for index in main.inputs]
        self._in_micro = any(map(graph.is_integer_lstm, graph.operators()))
        self._own = threading.local()

    def score(self, path: str, most: int) -> Score:
        archive, names = npz.opened(path)
        with archive:
            *xs, y = (npz.Rows(archive, name, most) for name in _names(self._ports, names))
            if uneven := [x for x in xs if len(x) != len(y)]:
                raise GateError(f"`{uneven[0].name}` has {len(uneven[0])} rows, and `y` {len(y)}.")
            batch = _batch_size(self._ports, xs)
            values = max(sum(port.elements for port in self._ports), 1)
            rows = batch * min(max(_VALUES_A_BATCH // values, 1), _ROWS_A_BATCH)
            labels, errors = tally.Labels(_is_sigmoid(self._main, self._output)), tally.Errors()
            steps = _Steps(_quantized_input(self._main))
            batches = zip(*(x.batches(rows) for x in xs), strict=True)
            answered = self._all(batches, batch)
            for (inputs, output), truth in zip(answered, y.batches(rows), strict=True):
                steps.add(inputs[0])
                labels.add(output, truth)
                errors.add(output, truth)
            deviations = errors.result(npz.Rows(archive, y.name, most).batches(rows))
        runtime = "TFLite Micro" if self._in_micro else "LiteRT's reference kernels"
        return Score(len(y), runtime, labels.result(), *deviations, *steps.result())

    def _all(
        self, batches: Iterator[Sequence[Array]], batch: int
    ) -> Iterator[tuple[Sequence[Array], Array]]:
        """In order, and never far ahead. LiteRT lets go of Python's lock while it runs."""
        threads = min(workers.cores(), _MOST_THREADS)
        waiting: deque[tuple[Sequence[Array], Future[Array]]] = deque()
        with ThreadPoolExecutor(threads) as pool:
            for inputs in batches:
                waiting.append((inputs, pool.submit(self._outputs, inputs, batch)))
                if len(waiting) > 2 * threads:
                    inputs, output = waiting.popleft()
                    yield inputs, output.result()
            yield from ((inputs, output.result()) for inputs, output in waiting)

    def _outputs(self, inputs: Sequence[Array], batch: int) -> Array:
        """The scored output as real values, with a row for each sample."""
        if not hasattr(self._own, "run"):
            runtime = runtimes.micro if self._in_micro else runtimes.litert
            self._own.run = runtime(self._data, self._graph)
        count = len(inputs[0])
        calls = -(-count // batch)  # a last batch that is short is filled with earlier rows
        fed = [
            np.resize(_as_input(port, values), (calls, *port.shape))
            for port, values in zip(self._ports, inputs, strict=True)
        ]
        raw = np.array([self._own.run([x[n] for x in fed])[self._output] for n in range(calls)])
        if batch > 1 and raw.shape[1:2] != (batch,):
            raise GateError(f"the output has no row for each of the batch's {batch} samples.")
        rows = raw.reshape(-1, *raw.shape[2:])[:count] if batch > 1 else raw
        port = self._main.tensors[self._main.outputs[self._output]]
        real = rows.astype(np.float64)
        return (real - port.zero_point) * port.scale if _is_quantized(port) else real


def _names(ports: list[Tensor], held: list[str]) -> list[str]:
    """The array for each input, and then `y`."""
    short = [re.sub(r"^(serving_default|main)_|:\d+$", "", port.name) for port in ports]
    choices = [["x"]] if len(ports) == 1 else []
    choices += [short, [port.name for port in ports]]
    names = [*next((each for each in choices if set(each) <= set(held)), choices[0]), "y"]
    if missing := [name for name in names if name not in held]:
        raise GateError(f"they lack {some(missing)}, and hold {some(held, 8) or 'nothing'}.")
    return names


def _batch_size(ports: list[Tensor], xs: list[npz.Rows]) -> int:
    """How many samples one run takes. Axes of size 1 need not be saved."""
    sizes = set()
    for port, x in zip(ports, xs, strict=True):
        row = tally.squeezed(x.shape[1:])
        if row not in (tally.squeezed(port.shape), tally.squeezed(port.shape[1:])):
            wanted = ", ".join(["samples", *map(str, port.shape[len(port.shape) > 1 :])])
            raise GateError(f"`{x.name}` has the shape {list(x.shape)}. Save it as [{wanted}].")
        sizes.add(1 if row == tally.squeezed(port.shape) else port.shape[0])
    if len(sizes) > 1 or 0 in sizes:
        raise GateError("the model's inputs have no one batch size.")
    return sizes.pop()


def _is_quantized(port: Tensor) -> bool:
    return port.scale > 0 and "int" in port.type


def _levels(port: Tensor, values: Array) -> Array:
    with np.errstate(over="ignore"):
        levels: Array = np.rint(values.astype(np.float32) / np.float32(port.scale))
    return levels + port.zero_point


def _as_input(port: Tensor, values: Array) -> Array:
    if port.type not in np.sctypeDict:
        raise GateError(f"the input `{port.name}` is of type {port.type}, which is no number.")
    if _is_quantized(port):
        bounds = np.iinfo(port.type)
        return _levels(port, values).clip(bounds.min, bounds.max).astype(port.type)
    with np.errstate(invalid="ignore"):
        cast = values.astype(port.type)
    if not port.is_float and not np.array_equal(cast, values):
        raise GateError(f"they hold values that the {port.type} input `{port.name}` cannot take.")
    return cast


def _quantized_input(main: Subgraph) -> Tensor:
    """The first input, or what the model itself quantizes that to."""
    users = [op for op in main.operators if main.inputs[0] in op.inputs]
    converts = len(users) == 1 and users[0].type == "QUANTIZE"
    return main.tensors[users[0].outputs[0] if converts else main.inputs[0]]


def _is_sigmoid(main: Subgraph, output: int) -> bool:
    index = main.outputs[output]
    for op in reversed(main.operators):
        if index in op.outputs:
            if op.type not in ("QUANTIZE", "DEQUANTIZE", "RESHAPE", "SQUEEZE"):
                return op.type == "LOGISTIC"
            index = op.inputs[0]
    return False


class _Steps:
    """Where the samples fall in a quantized input's range, in 256ths and just outside it."""

    def __init__(self, port: Tensor) -> None:
        self._port, self._counts = port, np.zeros(258, np.int64)

    def add(self, values: Array) -> None:
        if _is_quantized(self._port):
            bounds = np.iinfo(self._port.type)
            levels = _levels(self._port, values.reshape(-1)[:: 7 if values.size > 1 << 16 else 1])
            steps = np.floor((levels - bounds.min) / 2 ** (bounds.bits - 8)).clip(-1, 256) + 1
            self._counts += np.bincount(steps.astype(np.int64), minlength=258)

    def result(self) -> tuple[float | None, int | None]:
        """The share that is clipped, and the steps that the middle 98% span."""
        if not (total := int(self._counts.sum())):
            return None, None
        low, high = np.searchsorted(self._counts.cumsum(), [total * 0.01, total * 0.99])
        return int(self._counts[0] + self._counts[-1]) / total, int(high - low + 1)
