"""Find the operators that LiteRT hands to XNNPACK."""

from mlia_gate.engines.run import runtimes
from mlia_gate.errors import ModelError
from mlia_gate.formats.tflite.reader import read
from mlia_gate.system.contents import Snapshot


def measure(model: Snapshot) -> list[int]:
    """Those of the first subgraph. LiteRT shows only the ends of each part that it hands over."""
    data = model.read()
    operators = read(data).subgraphs[0].operators
    try:
        nodes = runtimes.interpreter(data, "AUTO")._get_ops_details()[len(operators) :]
    except runtimes.RuntimeRefusal as error:
        raise ModelError(f"LiteRT cannot load this model: {error}.") from None
    producers = {index: op for op in operators for index in op.outputs}
    taken: set[int] = set()
    for node in (node for node in nodes if node["op_name"] == "DELEGATE"):
        waiting, given = node["outputs"].tolist(), set(node["inputs"].tolist())
        while waiting:
            op = producers.get(index := waiting.pop())
            if op and index not in given and op.index not in taken:
                taken.add(op.index)
                waiting += op.inputs
    # An assignment has no output to be found by. It goes with its variable.
    for op in operators:
        handle = producers.get(op.inputs[0]) if op.type == "ASSIGN_VARIABLE" else None
        if handle and handle.index in taken:
            taken.add(op.index)
    return sorted(taken)
