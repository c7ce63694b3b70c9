"""What each format of a deployed model is read and counted with. Its first bytes tell which."""

import importlib
import math
from typing import Any

from mlia_gate.data.graph import Dialect, Graph

IDENTIFIERS: dict[bytes, Dialect] = {
    b"TFL3": "tflite",
    b"ET12": "executorch",
    b"BP08": "executorch",
}


def _module(dialect: Dialect, name: str) -> Any:
    """A run imports only the formats that it meets."""
    return importlib.import_module(f"mlia_gate.formats.{dialect}.{name}")


def read(data: bytes, max_operators: float = math.inf) -> Graph:
    graph: Graph = _module(IDENTIFIERS.get(data[4:8], "tflite"), "reader").read(data, max_operators)
    return graph


def macs(graph: Graph) -> dict[tuple[int, int], int | None]:
    count = _module(graph.dialect, "work").macs
    return {operator.key: count(graph, operator) for operator in graph.operators()}
