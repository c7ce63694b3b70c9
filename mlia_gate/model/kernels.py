"""Whether TFLite Micro can run an operator, and how firmware registers its kernel."""

from mlia_gate.model.graph import Graph, Operator
from mlia_gate.model.kernel_table import CUSTOM_METHODS, METHODS


def method(operator: Operator) -> str | None:
    """Return the resolver's `Add...` method, or None if there is no kernel."""
    return (CUSTOM_METHODS if operator.custom else METHODS).get(operator.type)


def methods() -> frozenset[str]:
    """Every method that registers a kernel."""
    return frozenset([*METHODS.values(), *CUSTOM_METHODS.values()])


def fault(graph: Graph, operator: Operator) -> str | None:
    """Say why the reference kernel does not run this operator, or return None if it does."""
    if method(operator) is None:
        return "TFLite Micro has no kernel for it"
    types = [tensor.type for tensor in graph.inputs_of(operator)[:2]]
    if operator.type in ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"):
        if types == ["float32", "int8"]:
            return (
                "TFLite Micro's kernel does not take hybrid operators (float32 input, int8 weights)"
            )
        if "uint8" in types:
            return "TFLite Micro's kernel does not take uint8 input; it takes float32, int8, int16"
    return None
