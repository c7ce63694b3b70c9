"""The planner, against the real runtime from PyPI."""

import json
import random
import subprocess
import sys

import micro_models as models
import micro_runtime as runtime
import pytest
from builder import Net, classifier
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from mlia_gate.data.kernel_table import BUILTIN, CUSTOM
from mlia_gate.data.targets import KERNELS
from mlia_gate.engines.micro import arena, kernels, planner
from mlia_gate.formats.tflite import flexbuffer, work
from mlia_gate.formats.tflite.reader import read


def needed(graph):
    return arena.sizes(graph, "reference")[1]


def planned(graph):
    return arena.sizes(graph, "reference")[0]


def assert_tight(named):
    """The package runs reference kernels on a 64-bit host, whose records are larger.

    Each model runs with room for those, and fails in an arena that is 1 KiB below the figure.
    """
    files = list(named.values())
    graphs = [read(file) for file in files]
    sizes = [needed(graph) for graph in graphs]
    roomy = [size + wider_records(graph) for size, graph in zip(sizes, graphs, strict=True)]
    invoke = [not any(kernels.fault(g, op) for op in g.operators()) for g in graphs]
    answers = runtime.ask([*zip(files, roomy, invoke, strict=True)])
    assert [name for name, works in zip(named, answers, strict=True) if not works] == []
    answers = runtime.loads(files, [max(size - 1024, 16) for size in sizes])
    assert [name for name, works in zip(named, answers, strict=True) if works] == []


def wider_records(graph):
    tensors = sum(len(subgraph.tensors) for subgraph in graph.subgraphs)
    return 1536 + 24 * tensors + 96 * len(list(graph.operators()))


def compiled(tmp_path, model):
    (tmp_path / "m.tflite").write_bytes(model)
    command = ["-m", "ethosu.vela", "m.tflite", "--accelerator-config", "ethos-u55-128"]
    subprocess.run([sys.executable, *command], cwd=tmp_path, check=True, capture_output=True)
    return (tmp_path / "output" / "m_vela.tflite").read_bytes()


def chain(length, size=4):
    net = Net()
    x = net.input([1, size], "float32")
    for _ in range(length):
        x = net.unary("NEG", x)
    return net.build(x)


def test_kernels_with_memory_of_their_own():
    hungry = [*models.WEIGHTED, *models.RECURRENT, "MEAN", "SUM", "SOFTMAX", "ADD_N", "MIRROR_PAD"]
    named = {
        f"{op} {type}": models.single(op, type, width=3000 if op in models.WEIGHTED else 500)
        for op, type in models.CHOICES
        if op in hungry
    }
    for op in models.WEIGHTED[:2]:
        named[f"{op} int4"] = models.single(op, "int8", width=900, second="int4")
    named["dense"] = models.single("FULLY_CONNECTED", "int8", width=5000, per_channel=True)
    named["bias"] = models.single("TRANSPOSE_CONV", "int16", width=900, bias="int16")
    assert_tight(named)


def test_each_kernel_many_times_over():
    named = {}
    for op, type in dict(models.CHOICES).items():
        net = Net()
        outputs = models.add(net, op, type, width=1)
        net.operators *= 100
        named[op] = net.build(*outputs)
    assert_tight(named)


def test_custom_kernels():
    assert_tight({op: models.custom(op, 600) for op in CUSTOM.keys() - {"ethos-u", "TFLM_DECODE"}})


def test_batch_matmul_copies_only_what_it_transposes():
    named = {}
    for x, y in [(0, 0), (0, 1), (1, 0), (1, 1)]:
        net = Net()
        inputs = [models.source(net, [64, 64], "float32") for _ in range(2)]
        output = net.tensor([64, 64], "float32")
        net.op("BATCH_MATMUL", inputs, [output], "BatchMatMulOptions", AdjX=x, AdjY=y)
        named[x, y] = net.build(output)
    assert_tight(named)


def test_control_flow_variables_and_mixtures():
    named = {f"tangle {seed}": models.tangle(seed) for seed in range(8)}
    named |= {f"medley {seed}": models.medley(seed, models.CHOICES) for seed in range(8)}
    named |= {
        "if": models.branches((1, 3000)),
        "if again": models.branches((1, 3000), calls=3),
        "while": models.loop((1, 3000)),
        "resources": models.stateful((5000, 30, 9000)),
        "passed resource": models.passed_handle(9000),
        "many resources": models.stateful([1] * 60),
        "tiny operators": chain(400),
        "int16": classifier(type="int16"),
    }
    assert_tight(named)


def test_a_vela_plan_with_cpu_kernels(tmp_path):
    net = Net()
    outputs = models.add(net, "TRANSPOSE_CONV", "float32", 200) + models.add(net, "SVDF", "float32")
    named = {"scratch": net.build(*outputs), "resources": models.stateful((500, 900))}
    named = {name: compiled(tmp_path, model) for name, model in named.items()}
    assert all(read(model).plan for model in named.values())
    assert_tight(named)


def test_npu_scratch_lies_above_velas_plan(tmp_path):
    graph = read(compiled(tmp_path, classifier()))
    (operator,) = graph.operators()
    assert planned(graph) == graph.inputs_of(operator)[2].size
    assert 512 < needed(graph) - planned(graph) < 1024


def test_corpus(shared):
    paths = sorted([*shared.glob("cases/*.tflite"), *shared.glob("corpus/*/*.tflite")])
    files = {path.name: path.read_bytes() for path in paths if path.stem != "external_buffers"}
    static = {name: f for name, f in files.items() if not work.has_dynamic_shapes(read(f))}
    loads = runtime.loads(list(static.values()))
    named = {name: static[name] for name, loaded in zip(static, loads, strict=True) if loaded}
    assert len(named) > 40
    assert_tight(named)


@pytest.mark.parametrize("name", ["cpu_split", "while_f", "lstm_int8"])
def test_planned_equals_the_oracle(shared, tmp_path, name):
    expected = json.loads((shared / "cases" / "expected.json").read_text())
    (entry,) = (entry for path, entry in expected.items() if path.endswith(f"{name}.tflite"))
    graph = read(compiled(tmp_path, (shared / "cases" / f"{name}.tflite").read_bytes()))
    assert planned(graph) == entry["targets"]["ethos-u55-128"]["arena_bytes"]


def plain_greedy(buffers):
    placed = [(at, size, first, last) for size, first, last, at in buffers if at >= 0]
    for size, first, last, _ in sorted((b for b in buffers[::-1] if b[3] < 0), key=lambda b: -b[0]):
        offset = 0
        for at, other, start, end in sorted(placed):
            if start <= last and first <= end and at < offset + size:
                offset = max(offset, at + other)
        placed.append((offset, size, first, last))
    return max((at + size for at, size, _, _ in placed), default=0)


@given(st.lists(st.tuples(*map(st.integers, (1, 0, 0, -60), (6, 40, 20, 20))), max_size=40))
def test_the_planner_equals_a_plain_search(rows):
    buffers = [(size, first, first + span, max(at, -1)) for size, first, span, at in rows]
    assert planner.extent(buffers) == plain_greedy(buffers)


def test_past_its_budget_the_planner_errs_high(monkeypatch):
    draw = random.Random(0).randrange
    buffers = [(draw(1, 99), first := draw(300), first + draw(30), -1) for _ in range(300)]
    monkeypatch.setattr(planner, "_SEARCH_STEPS", -5000)
    assert planner.extent(buffers) > plain_greedy(buffers)


def test_calls_that_are_cyclic_deep_or_exponential():
    nets = [Net() for _ in range(1500)]
    for number, net in enumerate(nets):
        x, called = net.input([4], "float32"), (number + 1) % len(nets)
        fields = {"ThenSubgraphIndex": called, "ElseSubgraphIndex": called}
        net.outputs = [net.op("IF", [-1, x], [net.tensor([4], "float32")], "IfOptions", **fields)]
    graph = read(nets[0].build(others=nets[1:]))
    assert needed(graph) > planned(graph) == 2 * 16 * len(nets)


@pytest.mark.parametrize("ports", [(), (-1,), (0,), (-1, 0, -1), (0, 0), (1, 0), (0,) * 24])
def test_operators_with_missing_parts(ports):
    net = Net()
    net.input([], "int8"), net.tensor([0, 3], "int16")
    for op in [*BUILTIN, *CUSTOM.keys() - {"ethos-u"}]:
        for outputs in [(), (-1,), (0,), (1,)]:
            net.op(op, ports, outputs)
    graph = read(net.build(0))
    graph = replace(graph, plan=(-7, 64)) if len(ports) % 2 else graph
    assert needed(graph) > planned(graph) > 0
    for build in KERNELS:
        assert arena.sizes(graph, build) and list(
            kernels.faults(graph, [op.key for op in graph.operators()], build)
        )


@given(st.binary(max_size=40), st.sampled_from([b"", b"\x24\x01", b"\x27\x08", b"\x26\xff"]))
def test_damaged_custom_options(data, ending):
    assert all(0 <= value < 2**64 for value in flexbuffer.integers(data + ending).values())
