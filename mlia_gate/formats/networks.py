"""What each format of a deployed model is read and counted with. Its first bytes tell which."""

import math

from mlia_gate.data.graph import Dialect, Graph
from mlia_gate.formats.executorch import reader as executorch_reader
from mlia_gate.formats.executorch import work as executorch_work
from mlia_gate.formats.tflite import reader as tflite_reader
from mlia_gate.formats.tflite import work as tflite_work

IDENTIFIERS: dict[bytes, Dialect] = {
    b"TFL3": "tflite",
    b"ET12": "executorch",
    b"BP08": "executorch",
}
_READ = {"tflite": tflite_reader.read, "executorch": executorch_reader.read}
_COUNT_MACS = {"tflite": tflite_work.macs, "executorch": executorch_work.macs}


def read(data: bytes, max_operators: float = math.inf) -> Graph:
    return _READ[IDENTIFIERS.get(data[4:8], "tflite")](data, max_operators)


def macs(graph: Graph) -> dict[tuple[int, int], int | None]:
    count = _COUNT_MACS[graph.dialect]
    return {operator.key: count(graph, operator) for operator in graph.operators()}
