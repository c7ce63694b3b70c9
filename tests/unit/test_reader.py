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
from builder import Net
from ethosu.vela.tflite.ActivationFunctionType import ActivationFunctionType
from ethosu.vela.tflite.BuiltinOperator import BuiltinOperator
from ethosu.vela.tflite.BuiltinOptions import BuiltinOptions
from ethosu.vela.tflite.Model import Model
from ethosu.vela.tflite.TensorType import TensorType
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from reading import model_in

from mlia_gate.data.targets import BOARDS
from mlia_gate.engines import vela_config
from mlia_gate.engines.micro import arena
from mlia_gate.engines.tosa import mlir
from mlia_gate.engines.vela import trace as vela_trace
from mlia_gate.errors import GateError, ModelError
from mlia_gate.formats.c import array as c_array
from mlia_gate.formats.tflite import edits, names, schema, work
from mlia_gate.formats.tflite.reader import read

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


@pytest.mark.parametrize("as_ports", [False, True])
def test_one_long_name_cannot_make_a_huge_report(as_ports):
    net = Net()
    x = net.input([1], name="x" * 10_000)
    for _ in range(0 if as_ports else 100):
        net.op("ABS", [x], [x])
    with pytest.raises(ModelError, match="overlap"):
        read(net.build(*[x] * (100 if as_ports else 1)))


def test_values_that_no_converter_writes_are_damage():
    with pytest.raises(ModelError, match="not UTF-8"):
        read(SMALL.replace(b"dense", b"d\xffnse"))
    pool = {"options": "Pool2DOptions", "FilterWidth": -2, "FilterHeight": 2}
    with pytest.raises(ModelError, match="negative"):
        read(zoo.with_operator("MAX_POOL_2D", **pool))


def test_an_empty_tensor_cannot_overflow_the_arena():
    net = Net()
    x = net.input([2**31 - 1] * 4 + [0], "int16")
    graph = read(net.build(net.unary("SignalDelay", x)))
    assert arena.sizes(graph, "helium")[1] == 2**62


@pytest.mark.parametrize(("shape", "zero_point"), [((), 0), ((4, 4), 2**40)])
def test_weights_that_make_no_sense_are_not_edited(shape, zero_point):
    net = Net()
    x = net.input([1, 4])
    data = net.build(net.dense(x, weights=net.weights(shape, zero_point=zero_point)))
    assert edits.apply(edits.Edit(prune="2:4"), data, read(data)) == data


def test_an_omitted_input_is_no_conversion():
    net = Net()
    y = net.op("DEQUANTIZE", [-1], [net.tensor([1], "float32")])
    net.input([1])
    assert read(net.build(y)).io_conversions() == []


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"", "empty"),
        (b"\n<!DOCTYPE html>", "web page"),
        (b"\x08\x07\x12\x07pytorch", "ONNX"),
        (b"PK\3\4....", "archive"),
        (b"hello world", "identifiers"),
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
    assert model_in(source.encode()) == model


def as_string(model, spell=lambda b: f"\\x{b:02x}", between="\n"):
    rows = (model[at : at + 20] for at in range(0, len(model), 20))
    literal = between.join('"' + "".join(map(spell, row)) + '"' for row in rows)
    return f"const char model[] =\n{literal};"


def as_words(model):
    words = ", ".join(f"0x{word:08x}" for (word,) in struct.iter_unpack("<I", model))
    return f"static const uint32_t model[] = {{\n{words}\n}};"


ARRAY = zoo.as_c_array(SMALL)
FORMS = {
    "string": as_string(SMALL),
    "octal string": as_string(SMALL, lambda b: chr(b) if chr(b) in "TFL3" else f"\\{b:03o}"),
    "short escapes": as_string(SMALL, lambda b: f"\\x{b:x}"),
    "commented string": as_string(SMALL, between=" // row\n"),
    "32-bit words": as_words(SMALL),
    "long comment first": ARRAY.replace("{", "{ /*" + "note " * 1000 + "*/"),
    "macro": "#define MODEL " + ARRAY.replace(", ", ", \\\r\n"),
    "raw string before": 'auto head = R"(\nAccept: */*\n)";\n' + ARRAY,
    "slashes in a string before": 'const char* paths[] = {"a/*", "b"};\n' + ARRAY,
    "carriage returns": ("// model\n" + ARRAY).replace("\n", "\r"),
    "attributes": ARRAY.replace("[] =", '[] __attribute__((section("nn"), aligned(16))) ='),
    # Each of these would take minutes if it were scanned again from every brace.
    "many braces before": "{" * 200_000 + '{"//"' * 50_000 + ARRAY,
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_of_a_model_is_found_and_read(form):
    assert c_array.holds_model(FORMS[form].encode())
    assert model_in(FORMS[form].encode()) == SMALL


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("int x[] = {1, 2, 3};", "no model in this file"),
        (f"/* {ARRAY} */", "no model in this file"),
        (ARRAY + zoo.as_c_array(SMALL, "other"), "2 models"),
        (ARRAY[:-40], "cut short"),
        (ARRAY.replace("\n};", ", 256};"), "`256`"),
        (ARRAY.replace("\n};", ",\n#if A\n1,\n#endif\n};"), "#if"),
        (ARRAY.replace("\n};", ', "text"};'), '`"text"'),
        (ARRAY.replace("\n};", f", 1{' ' * 90}2}};"), "`1 2`"),
        (as_string(SMALL)[:-3], "cut short"),
        (as_string(SMALL).replace('";', '\\x100";'), "x100"),
    ],
    ids=range(10),
)
def test_a_file_with_no_model_or_several_says_so(source, words):
    with pytest.raises(GateError, match=words):
        model_in(source.encode())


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
    graph = read(zoo.GOOD)
    placed = vela_trace.trace(graph, graph, "All is new", BOARDS["ethos-u55-32"], {"CONV_2D"})
    assert len(placed) == 5
    assert placed[0, 0].cause == "unexplained"
    assert "named no constraint" in placed[0, 0].reasons[0]


def test_only_whole_large_constants_are_elided():
    unclosed = "dense<[" * 50_000
    assert mlir.elided(f"dense<[{'1, ' * 50}1]> {unclosed}") == f"dense<...> {unclosed}"


INI = """[System_Config.Door]
core_clock=400e6
axi0_port=Sram
axi1_port=OffChipFlash
OffChipFlash_clock_scale=0.0625
OffChipFlash_read_latency=640
[Memory_Mode.Base]
const_mem_area=Axi1
arena_mem_area=Axi0
cache_mem_area=Axi0
[Memory_Mode.Shared]
inherit=Memory_Mode.Base
"""


def system(ini):
    names = {"system_config": "Door", "memory_mode": "Shared"}
    return vela_config.resolve(replace(BOARDS["ethos-u55-128"], ini=ini, **names))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("=", " = "),
        ("axi0", "description=my board\nDram_clock_scale=0\n  axi0"),
        ("\n", "\r"),
        ("\n", " ; note\n# note\n"),
        ("=OffChipFlash", "=offchipflash"),
        ("640", "64e1"),
        ("[Memory_Mode.Base]", "[architecture]\nmacs=32\n[Memory_Mode.Base]"),
        ("inherit", "const_mem_area=Axi1\ninherit"),
    ],
)
def test_any_spelling_of_an_ini_reaches_vela_as_the_plain_one(old, new):
    assert system(INI.replace(old, new)) == system(INI)
    assert "\nOffChipFlash_read_latency=640\n" in system(INI).config


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("0.0625", "1/16", "not `1/16`"),
        ("0.0625", "0,0625", "not `0,0625`"),
        ("640", "0x280", "not `0x280`"),
        ("clock_scale", "clockscale", "mean `OffChipFlash_clock_scale`"),
        ("clock_scale", "Clock_Scale", "mean `OffChipFlash_clock_scale`"),
        ("latency=", "latency: ", "line 6"),
        ("inherit", "arena_mem_area=Axi1\ninherit", "first key"),
        ("=OffChipFlash", "=Flash", "cannot be `Flash`"),
        ("const_mem_area=Axi1", "", "no `const_mem_area`"),
    ],
)
def test_an_ini_that_vela_would_misread_is_refused(old, new, words):
    with pytest.raises(GateError, match=words):
        system(INI.replace(old, new))
