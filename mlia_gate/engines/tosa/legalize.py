"""Ask a TOSA engine whether a model legalizes, and which operators do not."""

import contextlib
import io
import re

from msgspec.structs import replace

from mlia_gate.data.facts import Tosa, TosaOperation
from mlia_gate.data.graph import Graph
from mlia_gate.engines import installed
from mlia_gate.engines.tosa import mlir
from mlia_gate.errors import GateError, Unknown
from mlia_gate.formats.tflite import names, weights
from mlia_gate.formats.tflite.reader import read
from mlia_gate.system import workers
from mlia_gate.system.contents import Snapshot

_Places = dict[str, tuple[int, int]]
_NO_EQUIVALENT = "TOSA has no equivalent for it"


def measure(file: Snapshot, engine: str, text: bool) -> Tosa:
    """With `text`, the answer holds the MLIR."""
    data = file.read()
    graph = read(data)
    for operator in graph.operators():
        if operator.type.startswith("BUILTIN_") and not operator.custom:  # it would crash
            raise GateError(
                f"operator #{operator.index} ({operator.type}) is newer than the TOSA engine. "
                "Export the model with an older converter."
            )
    # The verdict does not depend on the weights, and writing them as text is most of the
    # converter's work. tosa-checker crashes on weights that are all alike.
    may_blank = engine == "converter" and not text and weights.are_plain(graph)
    model = (may_blank and weights.blanked(data, graph)) or data
    answer = _ask(engine, model, graph, text)
    if answer.operations and not names.are_distinct(graph):
        # A rewritten file can look sounder than it is, so it only serves to place the faults.
        renamed = names.made_distinct(bytes(model))
        with contextlib.suppress(Unknown):
            again = _ask(engine, renamed, read(renamed), False)
            if again.compatible == answer.compatible:
                return replace(answer, operations=again.operations)
    return answer


def _title(engine: str) -> str:
    package = installed.TOSA_ENGINES[engine]
    return f"{package} {installed.version(package)}"


def _ask(engine: str, data: bytes | memoryview, graph: Graph, text: bool) -> Tosa:
    run = _converter if engine == "converter" else _checker
    path = workers.scratch_file()
    with open(path, "wb") as file:
        file.write(data)
    places = {tensor.name: op.key for op in graph.operators() for tensor in graph.outputs_of(op)}
    try:
        return run(path, places, text)
    except RuntimeError:
        log = workers.printed()
    if "bad_alloc" in log or "out of memory" in log:
        raise MemoryError
    error = re.search(r"(?m)^(.*?): error: (.*)", log)
    location, reason = error.groups() if error else ("", "it gave no reason")
    reason, tensor = reason.replace(path, "the model")[:300], mlir.tensor_in(location)
    if tensor and (tensor in places or not names.are_distinct(graph)):
        operation = TosaOperation("", places.get(tensor), tensor, reason)
        return Tosa(_title(engine), False, (operation,), ())
    raise Unknown("refused", f"the TOSA engine cannot convert this model: {reason}")


def _converter(path: str, places: _Places, text: bool) -> Tosa:
    import tosa_converter_for_tflite as converter  # noqa: PLC0415

    sink = io.BytesIO()
    converter.tflite_flatbuffer_to_tosa_mlir(
        path,
        sink,
        converter.TosaConverterOutputFormat.Text,
        converter.TosaConverterDebugInfo.Enable,
    )
    program = sink.getvalue().decode(errors="replace")
    found = mlir.operations(program)
    faults = tuple(
        TosaOperation(op.name, places.get(op.tensor), op.tensor, _NO_EQUIVALENT)
        for op in found
        if not op.legal
    )
    shown = re.sub(r'(?m)^(#loc = loc\(").*"', r'\1model"', program) if text else ""
    return Tosa(_title("converter"), not faults, faults, mlir.tosa_operators(found), shown)


def _checker(path: str, places: _Places, text: bool) -> Tosa:
    from tosa_checker import TOSAChecker  # noqa: PLC0415

    checker = TOSAChecker(path)
    compatible = checker.is_tosa_compatible()
    operations = []
    for op in checker._get_tosa_compatibility_for_ops(True):
        tensor = mlir.tensor_in(op.location)
        if tensor in places or not (op.is_tosa_compatible or op.name in mlir.NO_OPERATORS):
            attributes = ", ".join(f"{key} = {value[:80]}" for key, value in op.attributes.items())
            fault = "" if op.is_tosa_compatible or compatible else _NO_EQUIVALENT
            operations.append(TosaOperation(op.name, places.get(tensor), tensor, fault, attributes))
    after = checker._get_mlir_tosa_model_representation(not text)
    if not compatible and not any(operation.fault for operation in operations):
        # It names no operator inside a loop, but they are still there in its output.
        left = (op.name for op in mlir.operations(after) if not op.legal)
        operations += [TosaOperation(name, None, "", _NO_EQUIVALENT) for name in left]
    used = tuple(sorted({op.name for op in checker._get_used_tosa_ops(True)}))
    before = checker._get_mlir_model_representation(False) if text else ""
    return Tosa(
        _title("tosa-checker"), compatible, tuple(operations), used, after if text else "", before
    )
