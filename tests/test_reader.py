"""Our parsers: the model reader, C arrays, MLIR text and Vela's warnings."""

import contextlib
import importlib
import inspect
import io
import re
import struct
import zipfile

import pytest
import zoo
from ethosu.vela.tflite.ActivationFunctionType import ActivationFunctionType
from ethosu.vela.tflite.BuiltinOperator import BuiltinOperator
from ethosu.vela.tflite.BuiltinOptions import BuiltinOptions
from ethosu.vela.tflite.Model import Model
from ethosu.vela.tflite.TensorType import TensorType
from hypothesis import given
from hypothesis import strategies as st

from mlia_gate.errors import GateError, ModelError
from mlia_gate.model import c_array, names, schema, work
from mlia_gate.model.reader import read
from mlia_gate.probes import mlir, vela_trace

SMALL = zoo.per_channel_dense()


def members(enum):
    found = {number: name for name, number in vars(enum).items() if not name.startswith("_")}
    return [found[number] for number in range(len(found))]


def test_the_schema_tables_equal_velas_bindings():
    assert members(BuiltinOperator) == schema.BUILTINS
    assert [name.lower() for name in members(TensorType)] == schema.TYPES
    assert members(ActivationFunctionType) == schema.ACTIVATIONS
    slots = {}
    for number, name in list(enumerate(members(BuiltinOptions)))[1:]:
        source = inspect.getsource(importlib.import_module(f"ethosu.vela.tflite.{name}"))
        if match := re.search(r"Slot\((\d+), fusedActivationFunction", source):
            slots[number] = int(match[1])
    assert slots == schema.ACTIVATION_SLOT


def assert_read_as_the_bindings_do(data):
    model = Model.GetRootAs(data)
    graph = read(data)
    assert len(graph.subgraphs) == model.SubgraphsLength()

    def listed(table, field):
        return tuple(map(getattr(table, field), range(getattr(table, f"{field}Length")())))

    for ours, theirs in zip(graph.subgraphs, listed(model, "Subgraphs"), strict=True):
        assert (ours.inputs, ours.outputs) == (listed(theirs, "Inputs"), listed(theirs, "Outputs"))
        for tensor, other in zip(ours.tensors, listed(theirs, "Tensors"), strict=True):
            scales = listed(other.Quantization(), "Scale") if other.Quantization() else ()
            buffer = model.Buffers(other.Buffer())
            assert tensor.name == (other.Name() or b"").decode()
            assert (tensor.type, tensor.shape) == (
                schema.TYPES[other.Type()],
                listed(other, "Shape"),
            )
            assert tensor.signature == (listed(other, "ShapeSignature") or tensor.shape)
            assert (tensor.scales, tensor.scale) == (len(scales), max(scales, default=0))
            assert tensor.variable == other.IsVariable()
            assert tensor.data_size == (buffer.DataLength() or buffer.Size())
        for op, other in zip(ours.operators, listed(theirs, "Operators"), strict=True):
            code = model.OperatorCodes(other.OpcodeIndex())
            number = max(code.BuiltinCode(), code.DeprecatedBuiltinCode())
            assert op.type == (code.CustomCode().decode() if op.custom else schema.BUILTINS[number])
            assert (op.inputs, op.outputs) == (listed(other, "Inputs"), listed(other, "Outputs"))


def test_it_reads_what_the_bindings_read():
    for data in (zoo.GOOD, zoo.loop("Acme"), zoo.computed_shape(), names.made_distinct(zoo.loop())):
        assert_read_as_the_bindings_do(data)


def test_it_reads_the_corpus_as_the_bindings_do(shared):
    paths = list((shared / "corpus").glob("*/*.tflite"))
    assert len(paths) > 20
    for path in paths:
        assert_read_as_the_bindings_do(path.read_bytes())


def test_no_truncated_file_is_read():
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as labels:
        labels.writestr("labels.txt", "yes\nno\n")
    whole = SMALL + archive.getvalue()
    assert read(whole).subgraphs == read(SMALL).subgraphs
    for size in set(range(len(whole))) - {len(SMALL)}:
        with pytest.raises(ModelError):
            read(whole[:size])


@given(st.lists(st.tuples(st.integers(0, len(SMALL) - 1), st.integers(0, 255)), max_size=4))
def test_a_damaged_file_gives_a_graph_or_a_clean_error(changes):
    data = bytearray(SMALL)
    for position, value in changes:
        data[position] = value
    with contextlib.suppress(ModelError):
        graph = read(bytes(data))
        assert all((work.macs(graph, op) or 0) >= 0 for op in graph.operators())


def test_shared_tables_cannot_make_a_small_file_slow():
    model = zoo.with_operator("FLOOR", name="x" * 100_000)
    subgraph = Model.GetRootAs(model).Subgraphs(0)
    long = next(
        t for t in map(subgraph.Tensors, range(subgraph.TensorsLength())) if len(t.Name()) > 99
    )
    start, data = subgraph._tab.Vector(subgraph._tab.Offset(4)), bytearray(model)
    for at in range(start, start + 4 * subgraph.TensorsLength(), 4):
        struct.pack_into("<I", data, at, long._tab.Pos - at)
    with pytest.raises(ModelError, match="overlap"):
        read(bytes(data))


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0", "git lfs pull"),
        (b"\n<!DOCTYPE html>", "web page"),
        (b"\x08\x07\x12\x07pytorch", "ONNX"),
        (b"PK\3\4....", "archive"),
        (b"hello world", "TFL3"),
    ],
)
def test_other_files_are_named_for_what_they_are(data, words):
    with pytest.raises(ModelError, match=words):
        read(data)


SPELLINGS = [
    lambda b: f"0x{b:02x}",
    lambda b: f"0X{b:X}U",
    lambda b: f"{b}",
    lambda b: f"0{b:o}",
    lambda b: f"{b - 256 if b > 127 else b}",
    lambda b: f"(uint8_t)0x{b:x}",
    lambda b: f"/* {{, }} */ {b} // it's {b}, }}\r\n",
]


@given(st.binary(max_size=40), st.sampled_from(SPELLINGS), st.sampled_from(["", ",", ",\n"]))
def test_any_spelling_of_an_array_gives_its_bytes(tail, spell, ending):
    model = SMALL[:8] + tail
    body = ", ".join(map(spell, model)) + ending
    source = f"\ufeffnamespace a {{ char c = '\"'; int x[] = {{1}};\nconst char m[] {{{body}}}; }}"
    assert c_array.extract(source.encode()) == model


def test_a_string_literal_holds_a_model_too():
    rows = (SMALL[at : at + 20] for at in range(0, len(SMALL), 20))
    literal = "\n".join('"' + "".join(f"\\x{b:02x}" for b in row) + '"' for row in rows)
    assert c_array.extract(f"const char model[] =\n{literal};".encode()) == SMALL


ARRAY = zoo.as_c_array(SMALL)


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("int x[] = {1, 2, 3};", "no TFLite model"),
        (f"/* {ARRAY} */", "no TFLite model"),
        (ARRAY + zoo.as_c_array(SMALL, "other"), "2 models"),
        (ARRAY[:-40], "cut short"),
        (ARRAY.replace("\n};", ", 256};"), "`256`"),
        (ARRAY.replace("\n};", ",\n#if A\n1,\n#endif\n};"), "#if"),
    ],
    ids=range(6),
)
def test_a_file_with_no_model_or_several_says_so(source, words):
    with pytest.raises(ModelError, match=words):
        c_array.extract(source.encode())


PROGRAM = """#loc = loc("m":0:0)
module {
  func.func @main(%arg0: tensor<1xi8>) -> tensor<1xi8> {
    %0 = builtin.unrealized_conversion_cast %arg0 : tensor<1xi8> to tensor<1xi8> loc(#loc)
    %1 = builtin.unrealized_conversion_cast %0 : tensor<1xi8> to tensor<1xf32> loc(#loc1)
    %2:2 = "tfl.while"(%1) ({
      %3 = tosa.custom %1 {operator_name = " loc(x"} : () -> () loc(#loc3)
      "tfl.yield"(%3) : () -> () loc(#loc)
    }, {
    ^bb0(%a: tensor<1xi8> loc(#loc)):
      %4 = tosa.abs %a : () -> () loc(#loc)
    }) : () -> () loc(#loc4)
    return %2 : tensor<1xi8> loc(#loc)
  } loc(#loc)
} loc(#loc)
#loc1 = loc("cast"(#loc))
#loc2 = loc("inner"(#loc))
#loc3 = loc(callsite(#loc2 at #loc4))
#loc4 = loc(fused[#loc5, #loc1])
#loc5 = loc("loop"(#loc))
"""


def test_leftovers_in_mlir_are_found_and_placed():
    found = mlir.operations(PROGRAM)
    assert [(op.name, op.tensor) for op in found if not op.legal] == [
        ("builtin.unrealized_conversion_cast", "cast"),
        ("tfl.while", "loop"),
        ("tosa.custom", "inner"),
    ]
    assert mlir.tosa_operators(found) == ("tosa.abs",)


@pytest.mark.parametrize(
    "text", ["", "module {\n}", PROGRAM[:300], PROGRAM.replace("%4 =", "<4> :=")]
)
def test_mlir_that_is_not_understood_never_passes(text):
    with pytest.raises(GateError):
        mlir.operations(text)


@given(st.lists(st.sampled_from(PROGRAM.split("\n")) | st.text(max_size=20), max_size=20))
def test_any_mlir_gives_operations_or_a_clean_error(lines):
    with contextlib.suppress(GateError):
        assert mlir.operations("\n".join(lines))


def test_changed_wording_loses_the_reason_but_not_the_operator():
    from mlia_gate.targets import BOARDS

    graph = read(zoo.GOOD)
    placed = vela_trace.trace(graph, graph, "All is new", BOARDS["ethos-u55-32"], {"CONV_2D"})
    assert len(placed) == 5
    assert "named no constraint" in placed[0].reasons[0]
