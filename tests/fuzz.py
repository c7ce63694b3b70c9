"""Fuzz one of the gate's own parsers. Only GateError may come out, and nothing may hang.

    pip install atheris
    python tests/fuzz.py TARGET -max_total_time=60

TARGET is model, pte, c-array, firmware, limits, mlir or warnings. The rest are libFuzzer's. An
input that fails is written to the working directory; give its path as an argument to run it again.
"""

import contextlib
import io
import os
import sys
import tempfile
from pathlib import Path

import atheris

sys.path[1:1] = [str(Path(__file__).with_name(folder)) for folder in ("support", "unit")]

with atheris.instrument_imports(include=["mlia_gate"]):
    from mlia_gate.data.facts import Build, Placed
    from mlia_gate.data.references import Reference
    from mlia_gate.data.targets import BUILT_IN, CORES
    from mlia_gate.engines import as_is, pools
    from mlia_gate.engines.micro import kernels
    from mlia_gate.engines.tosa import mlir
    from mlia_gate.engines.vela import trace as vela_trace
    from mlia_gate.errors import GateError
    from mlia_gate.formats import networks
    from mlia_gate.formats.c import array as c_array
    from mlia_gate.formats.c import cpp, declaration, interpreter, resolver, screening, taken
    from mlia_gate.formats.c.constants import Constants
    from mlia_gate.formats.executorch import container, selection
    from mlia_gate.formats.limits import elf, in_c, in_json, kconfig
    from mlia_gate.formats.limits import text as in_text
    from mlia_gate.formats.limits.build_file import BuildFile
    from mlia_gate.formats.tflite import edits, names, weights
    from mlia_gate.formats.tflite.reader import read
    from mlia_gate.judge import layers
    from mlia_gate.rules import calls, wording
    from mlia_gate.rules.rule import Limit
    from mlia_gate.rules.subject import Network, Subject
    from mlia_gate.rules.table import RULES
    from mlia_gate.system.files import text_of

import tomllib

import micro_models
import msgspec
import programs
import zoo
from reading import model_in
from test_reader import PROGRAM, SMALL, as_string, as_words

RESOLVER = """#define N (2 + 1)
#define ADD(op) r.Add##op()
namespace app { using Ops = tflite::MicroMutableOpResolver<N>; constexpr char kName[] = "A"; }
class Net : public AllOpsResolver { Net() { this->AddPad(); } std::unique_ptr<app::Ops> p; };
void common(app::Ops& o) { o.AddBuiltin(BuiltinOperator_ADD, x); }
void Net::setup() { static app::Ops r; auto& q = r; p.reset(new app::Ops); common(r); ADD(Mul);
#if defined(NPU) && N >= 2
  q.AddEthosU(); /* R"x( */
#else
  p->AddCustom(app::kName, f()); // '"'
#endif
}
"""
CONSTANTS = """#include "a.h"
namespace a { enum { e = 2 << 3 }; constexpr size_t k{KB(N) + sizeof(int) * (e > 1 ? 2 : ~0)}; }
static uint8_t arena[static_cast<int>(a::k) / 3 % 70000];
alignas(16) const char m[] __attribute__((aligned(N))) = { __the_model__ }; int m_len = 5;
void f() { auto* v = MicroResourceVariables::Create(x, N); MicroInterpreter i(m, r, x, v); }
\0#ifndef A_H
#define A_H
#define KB(n) ((n) * 1024u)
#if NPU >= 1
#define N 16
#else
#define N (unsigned)0x20
#endif
#endif
"""
WARNING = """Warning (supported operators) operator: CONV_2D, ofm: 'conv2'
Reason: Operation has tensor with unsupported DataType Float32 (input) on tensor a
Stride must be at most 3
  when the padding is SAME

"""
LIMITS = [
    (rule, rule.kind.parse(tomllib.loads(f"value = {rule.example}")["value"]))
    for rule in RULES.values()
    if rule.needs != "tosa" and rule.name != "op-resolver"
]
GOOD = read(zoo.REGRESSED)


def model(data):
    graph = read(data)
    if max((t.size for each in graph.subgraphs for t in each.tensors), default=0) > 1 << 30:
        return  # the default of `tensor-size`
    assert all(fault.reason for op in graph.operators() if (fault := kernels.fault(graph, op)))
    names.are_distinct(graph)
    weights.are_plain(graph)
    for edited in (
        lambda: bytes(weights.blanked(data, graph) or data),
        lambda: names.made_distinct(data),
        lambda: edits.apply(edits.Edit(integer_io=True, prune="2:4"), data, graph),
    ):
        with contextlib.suppress(GateError):
            read(edited())
    on_cpu = tuple(
        Placed(*op.key, "constraint", ("?",)) for op in graph.operators() if not op.is_npu
    )
    order = tuple((op.subgraph, -1 if op.is_npu else op.index) for op in graph.operators())
    build = Build(on_cpu, 0, order, as_is.memory(graph, graph, None, True, CORES["cortex-m"]))
    judge_by_every_rule(graph, build)


def judge_by_every_rule(graph, build):
    for name in ("cortex-m", "ethos-u55-128", "cortex-a"):
        target, whole = BUILT_IN[name], Build((), 1, (), build.memory)
        base = Subject("m", Network(GOOD), target, placement=whole, figures=whole)
        subject = Subject("m", Network(graph), target, placement=build, figures=build, old=base)
        assert min(filter(None, subject.network.macs.values()), default=0) >= 0
        layers.of(subject)
        calls.finding(graph, target), list(calls.notes(subject))
        wording.of(graph).for_fallbacks(subject, subject.cpu_ops)
        for rule, value in LIMITS:
            if not rule.targets or rule.applies_to(target):
                with contextlib.suppress(GateError):
                    Limit(rule, value).apply(subject)


def models():
    custom = ["SignalDelay", "SignalFramer", "TFLite_Detection_PostProcess"]
    builtin = ["BATCH_MATMUL", "TRANSPOSE_CONV", "SVDF", "UNIDIRECTIONAL_SEQUENCE_LSTM", "MEAN"]
    with tempfile.TemporaryDirectory() as folder:
        compiled, _ = zoo.vela(zoo.float_io(), Path(folder))
    return [
        *(SMALL, compiled, zoo.float_io(), zoo.hybrid(), zoo.loop(), zoo.computed_shape()),
        *(micro_models.stateful(), micro_models.branches(), zoo.with_operator("FlexErf")),
        *(micro_models.single(op, "int8") for op in [*builtin, "MAX_POOL_2D", "CONCATENATION"]),
        *map(micro_models.custom, custom),
    ]


def array(data):
    is_found = taken.names(data) or c_array.holds_model(data)
    assert screening.may_concern_a_model(data) or not is_found
    held = c_array.holds_model(data) or c_array.is_bare_model(data)
    assert model_in(data)[4:8] == b"TFL3"
    assert held


def firmware(data):
    """What follows a NUL is the header that every include finds."""
    text, _, header = text_of(data).partition("\0")
    for defines in (None, ["NPU"]):
        unit = cpp.preprocess(text, "main.cc", defines, lambda *_: ("a.h", header))
        constants = Constants(unit)
        resolver.registered(unit, constants)
        interpreter.built(constants)
        declaration.of(unit)
        for name in [*unit.macros.history, *constants.layout.uses][:24]:
            with contextlib.suppress(GateError):
                question = in_c.Question(constants, Reference("main.cc", name), lambda _: {}, str)
                assert in_c.in_c(question).size >= 0


def limits(data):
    text, where = text_of(data), Reference("a", "N")
    readings = [
        *(
            lambda name=name: in_text.in_text(BuildFile.of(text, name), where)
            for name in ("a.cfg", "a.mk", "a.cmake", "a.ld", "a.sh", "a.xml", "a.sct")
        ),
        lambda: in_json.in_json(text, where),
        lambda: kconfig.option(text, "CONFIG_N"),
        lambda: kconfig.last_setting(BuildFile.of(text, "a.conf"), "N"),
        lambda: elf.in_elf(io.BytesIO(data), where),
    ]
    for reading in readings:
        with contextlib.suppress(GateError):
            reading()


def program(data):
    mlir.elided(text_of(data))
    mlir.operations(text_of(data))


def warnings(data):
    vela_trace.trace(GOOD, GOOD, text_of(data), BUILT_IN["ethos-u55-128"].board, {"CONV_2D"})


def pte(data):
    with contextlib.suppress(GateError):
        container.keys(data)
    for file, name in (("a.yaml", ""), ("CMakeLists.txt", "N"), ("a.sh", "N")):
        with contextlib.suppress(GateError):
            selection.read(text_of(data), file, name)
    graph = networks.read(data)
    if graph.program and max(t.size for each in graph.subgraphs for t in each.tensors) <= 1 << 30:
        msgspec.msgpack.encode(graph)
        judge_by_every_rule(graph, pools.measure(graph, graph.program))


TARGETS = {
    "pte": (
        pte,
        lambda: [
            programs.exported(),
            programs.exported("aten::topk.values", external="k"),
            programs.of_every_kind(),
            programs.weights("k"),
            'set(A a)\nlist(APPEND N ${A} "b")',
        ],
    ),
    "model": (model, models),
    "c-array": (array, lambda: [f(SMALL[:32]) for f in (zoo.as_c_array, as_string, as_words)]),
    "firmware": (firmware, lambda: [RESOLVER, CONSTANTS]),
    "limits": (
        limits,
        lambda: ['{"N": 4}', "N=0x10 # a", "set(N 4)", "config N\n int\n default 4"],
    ),
    "mlir": (program, lambda: [PROGRAM]),
    "warnings": (warnings, lambda: [WARNING * 2]),
}


def main(name, *arguments):
    target, seeds = TARGETS[name]

    def run(data):
        with contextlib.suppress(GateError):
            target(data)

    if not any(map(os.path.exists, arguments)):
        folder = tempfile.mkdtemp(prefix="fuzz-")
        for number, seed in enumerate(seeds()):
            Path(folder, str(number)).write_bytes(seed.encode() if isinstance(seed, str) else seed)
        arguments = (*arguments, folder)
    atheris.Setup([sys.argv[0], "-timeout=5", *arguments], run)
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
