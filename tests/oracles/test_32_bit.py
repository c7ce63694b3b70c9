"""The gate against TFLite Micro as it ran on a Cortex-M4 and a Cortex-M55."""

import json
import math
from types import SimpleNamespace

import micro_models as models
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mlia_gate
from mlia_gate.data.kernel_table import CUSTOM
from mlia_gate.data.targets import KERNELS
from mlia_gate.engines.micro import footprint
from mlia_gate.formats.tflite import flexbuffer
from mlia_gate.formats.tflite.reader import read

CORES = {
    "reference": 'cpu = "cortex-m4"\nkernels = "reference"',
    "dsp": 'cpu = "cortex-m4"',
    "helium": 'cpu = "cortex-m55"',
}


@pytest.fixture(scope="module")
def runs(shared, tmp_path_factory):
    """Each model's name, build, what the real runtime did, and the gate's result."""
    expected = json.loads((shared / "data/arena_32bit.json").read_text())
    del expected["source"], expected["cases/external_buffers.tflite"]
    policy = tmp_path_factory.mktemp("policy") / "mlia-gate.toml"
    found = []
    for name, builds in expected.items():
        (npu,) = read((shared / name).read_bytes()).accelerators or [None]
        board = f'accelerator = "{npu or "ethos-u55-128"}"\n'
        if npu:
            profiles = {build: board + keys for build, keys in CORES.items()}
            profiles |= {f"{b}-ndebug": f"{k}\nassertions = false" for b, k in profiles.items()}
        else:
            profiles = CORES | {"vela_helium": board}
        tables = "".join(f"[profiles.{build}]\n{keys}\n" for build, keys in profiles.items())
        policy.write_text(f"targets = {list(profiles)}\nrules.tflm-kernels = true\n{tables}")
        for result in mlia_gate.check([shared / name], policy=policy, cache=False).results:
            build, _, ndebug = (result.target or "").partition("-")
            if real := builds.get(build):
                found.append((name, result, real.get("ndebug", real) if ndebug else real))
    return found


def test_the_arena_is_at_most_256_bytes_above_the_least_that_works(runs):
    spare = {
        (name, result.target): result.metrics.arena_needed_bytes - real["least"]
        for name, result, real in runs
        if real["ok"] and result.metrics.arena_needed_bytes is not None
    }
    assert len(spare) > 200
    assert {key: size for key, size in spare.items() if not 0 <= size <= 256} == {}


def worked(name, target, real):
    """With CMSIS-NN, a streaming LSTM runs, but forgets its state after each step."""
    forgets = "dtln" in name and target in ("dsp", "helium")
    return real["ok"] and real.get("invoke", True) is True and not forgets


def test_kernels_pass_exactly_where_the_model_worked(runs):
    wrong = [
        (name, result.target, check.status)
        for name, result, real in runs
        for check in result.checks
        if check.rule == "tflm-kernels"
        and check.status != ("pass" if worked(name, result.target, real) else "fail")
    ]
    assert wrong == []


@pytest.fixture(scope="module")
def formulas(shared):
    return json.loads((shared / "data/tflm_32bit_sizes.json").read_text())


def by_formula(formulas, graph, op, build):
    """What the data file's own expressions give for an operator."""
    inputs, y = footprint.operands(graph, op)
    x, w = inputs[2 if op.type == "TRANSPOSE_CONV" else 0], inputs[1]
    names = {"i": inputs, "x": x, "t": x.type, "w": w, "y": y, "build": build}
    names |= {"every": graph.inputs_of(op) + graph.outputs_of(op), "up": footprint.up}
    names |= {"inputs": len(op.inputs), "outputs": len(op.outputs), "first_assignment": False}
    names |= {"option": flexbuffer.integers(op.settings).get, "fmod": lambda *n: int(math.fmod(*n))}
    names["constant_weights"] = w.constant and (inputs[2].constant or not inputs[2].type)
    for letters, numbers in {
        "N H W": (*x.shape, 1, 1, 1),
        "C WC O": [(1, *each.shape)[-1] for each in (x, w, y)],
        "KH KW": (*w.shape[1:], 1, 1),
        "OH OW": (*y.shape[1:], 1, 1),
        "SH SW DH DW": (*op.strides, *op.dilations),
        "adj_x adj_y": op.settings,
    }.items():
        names |= zip(letters.split(), numbers, strict=False)
    terms = {
        "PH": "max(0, (OH - 1)*SH + (KH - 1)*DH + 1 - H)//2",
        "PW": "max(0, (OW - 1)*SW + (KW - 1)*DW + 1 - W)//2",
    }
    for term, text in (terms | formulas["terms"]).items():
        names[term] = eval(text, names) if names["C"] else 0
    entry = formulas["operators"][op.type]
    state = entry.get("state_cmsis_nn" if build != "reference" else "", entry.get("state"))
    sizes = {"more_state": [state] if state else [], "kept": [], "scratch": []}
    for rule in entry.get("rules", []):
        if build in rule["builds"].split() and eval(rule.get("when", "True"), names):
            for kind in sizes.keys() & rule.keys():
                sizes[kind] += eval(rule[kind], names)
    return SimpleNamespace(
        options=entry.get("options", 0),
        state=sizes["more_state"],
        tables=sizes["kept"],
        scratch=sizes["scratch"],
        preparing=sum(map(footprint.described, eval(entry.get("described", "every"), names))),
    )


def assert_as_the_formulas(formulas, model):
    graph = read(model)
    for op in graph.operators():
        for build in KERNELS:
            ours, theirs = (
                (
                    each.options,
                    each.state,
                    sum(map(footprint.aligned, each.tables)),
                    each.scratch,
                    each.preparing,
                )
                for each in (
                    footprint.footprint(graph, op, build),
                    by_formula(formulas, graph, op, build),
                )
            )
            assert ours == theirs, (op.type, graph.inputs_of(op)[:1], build)


def test_every_operator_costs_what_the_formulas_say(formulas):
    for op, type in models.CHOICES:
        assert_as_the_formulas(formulas, models.single(op, type, width=20))
    for op in CUSTOM.keys() - {"ethos-u", "TFLM_DECODE"}:
        assert_as_the_formulas(formulas, models.custom(op))
    for model in (models.branches(), models.loop(), models.stateful()):
        assert_as_the_formulas(formulas, model)


@given(
    op=st.sampled_from(models.WEIGHTED[:3]),
    types=st.sampled_from(
        [("int8", "int8"), ("int8", "int8"), ("int16", "int8"), ("int8", "int4")]
    ),
    size=st.tuples(st.sampled_from([1, 1, 7]), st.integers(1, 12)),
    kernel=st.tuples(st.sampled_from([1, 1, 3]), st.integers(1, 6)),
    strides=st.tuples(st.integers(1, 3), st.integers(1, 4)),
    depths=st.tuples(*[st.sampled_from([1, 4, 6, 20])] * 2),
)
def test_convolutions_of_any_shape_do_too(formulas, op, types, size, kernel, strides, depths):
    assert_as_the_formulas(formulas, models.convolution(op, types, size, kernel, strides, depths))
