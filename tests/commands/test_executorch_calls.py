"""What each call of an ExecuTorch program is given."""

import contextlib
import json

import programs
import pytest
from hypothesis import given
from hypothesis import strategies as st
from programs import Call, Tensor, convolution, dense, image, of_calls, segment
from test_executorch import U55, checked

from mlia_gate.data.targets import BUILT_IN
from mlia_gate.engines import pools
from mlia_gate.errors import GateError
from mlia_gate.formats import networks
from mlia_gate.rules import calls

RULE, ANY_SIZE = "compiled-for-target", "max-flash = 999999"
M4, M55 = "cortex-m4", "cortex-m55"
PLAIN, LAST, ODD = (
    image(2, 4, 6, 6, order=order, type="float32") for order in ((), (0, 2, 3, 1), (0, 2, 1, 3))
)
RGB, WIDE, DEEP = image(1, 3, 8, 8), image(1, 8, 8, 8), image(1, 17, 8, 8)


def cases(names, rows):
    return pytest.mark.parametrize(names, rows.values(), ids=rows)


def finding(call, target):
    return calls.finding(networks.read(of_calls(call)), BUILT_IN[target])


def aten(name, *tensors):
    return Call(f"aten::{name}.out", list(tensors[:-1]), tensors[-1])


def conv(*scratch, layer="conv2d"):
    return convolution(layer, RGB, (8, 3, 3, 3), WIDE, *scratch)


def depthwise(side, *scratch, padding=1):
    weights = (1, side, side, 8)
    return convolution("depthwise_conv2d", WIDE, weights, WIDE, *scratch, padding=padding)


def buffered(layer, data, output, *scratch):
    buffers = [Tensor("uint8", (size,)) for size in scratch]
    return Call(f"cortex_m::quantized_{layer}.out", [data, *buffers], output)


@cases(("call", "words"), {
    "odd weights": (aten("convolution", LAST, ODD, LAST), "order (0, 2, 1, 3)"),
    "odd output": (aten("convolution", PLAIN, PLAIN, ODD), "default order or channels last"),
    "convolution of both orders": (aten("convolution", LAST, PLAIN, PLAIN), ""),
    "add of both orders": (aten("add", LAST, PLAIN, LAST), "one order for all"),
    "add of a scalar": (aten("add", LAST, Tensor("float32", ()), LAST), "one order for all"),
    "add in channels last": (aten("add", LAST, LAST, LAST), ""),
    "pool in channels last": (aten("avg_pool2d", LAST, LAST), "only the default order"),
    "mean, which newer releases take": (aten("mean", LAST, LAST), ""),
    "odd indices": (aten("index", PLAIN, ODD, PLAIN), ""),
    "view of any order": (aten("view_copy", ODD, PLAIN), ""),
    "view into channels last": (aten("view_copy", PLAIN, LAST), "only the default order"),
    "kernel that reorders": (Call("dim_order_ops::_clone_dim_order.out", [ODD], LAST), ""),
    "team's own add": (Call("ours::add.out", [ODD], LAST), ""),
    "CMSIS-NN with channels first": (
        buffered("max_pool2d", WIDE._replace(order=()), WIDE), "only channels last"),
    "CMSIS-NN with one channel": (
        buffered("max_pool2d", image(1, 1, 8, 8, order=(0, 2, 1, 3)), image(1, 1, 4, 4)), ""),
    "CMSIS-NN with its own shapes": (
        buffered("max_pool2d_nhwc", WIDE._replace(order=()), WIDE._replace(order=())), ""),
})  # fmt: skip
def test_dimension_orders(call, words):
    found = finding(call, M4)
    assert found.holds == (not words) and words in found.message


def test_a_cortex_a_may_have_kernels_that_check_less():
    assert finding(aten("gelu", ODD, ODD), "cortex-a").holds
    assert not finding(aten("gelu", ODD, ODD), M4).holds
    assert not finding(aten("relu", ODD, ODD), "cortex-a").holds


def one_channel(size):
    return convolution("depthwise_conv2d", image(1, 1, 8, 8), (1, 3, 3, 8), WIDE, size)


def transposed(*sizes):
    return convolution("transpose_conv2d", DEEP, (8, 3, 3, 17), WIDE, *sizes)


def in_nhwc(size):
    data, output = Tensor("int8", (1, 8, 8, 3)), Tensor("int8", (1, 8, 8, 8))
    return convolution("conv2d_nhwc", data, (8, 3, 3, 3), output, size)


def strided(size):
    """Its output does not show that it pads two columns, which rules out the 3×3 function."""
    output = image(1, 8, 4, 4)
    return convolution("depthwise_conv2d", WIDE, (1, 3, 3, 8), output, size, stride=3, padding=2)


# The sizes are those that CMSIS-NN's own functions return.
@cases(("made_with", "target", "needed"), {
    "convolution with DSP": (conv, M4, 112),
    "convolution with Helium": (conv, M55, 128),
    "convolution in NHWC": (in_nhwc, M55, 128),
    "packed convolution": (lambda size: conv(size, layer="conv2d_packed"), M55, 128),
    "depthwise 5x5 with DSP": (lambda size: depthwise(5, size, padding=2), M4, 400),
    "depthwise 3x3 with Helium": (lambda size: depthwise(3, size), M55, 4464),
    "depthwise with stated padding": (strided, M4, 144),
    "depthwise of one channel": (one_channel, M55, 136),
    "transposed": (lambda size: transposed(size, 1224), M55, 640),
    "transposed, its second buffer": (lambda size: transposed(640, size), M55, 1224),
    "average pool": (lambda size: buffered("avg_pool2d", DEEP, DEEP, size), M4, 68),
    "matrix product": (
        lambda size: buffered("batch_matmul", Tensor("int8", (1, 3, 8)), Tensor("int8", (1, 3, 5)),
                              size), M55, 20),
})  # fmt: skip
def test_scratch_must_be_what_cmsis_nn_needs(made_with, target, needed):
    assert finding(made_with(needed), target).holds
    short = finding(made_with(needed - 1), target)
    assert not short.holds and f"needs {needed:,} B on {target}" in short.message


@cases(("call", "runs_on"), {
    "depthwise 3x3 with no scratch": (depthwise(3, 0), [M4]),
    "pointwise": (convolution("conv2d", RGB, (8, 1, 1, 3), WIDE, 0, padding=0), [M4, M55]),
    "old convolution": (conv(), [M4, M55]),
    "old average pool": (buffered("avg_pool2d", WIDE, WIDE), [M55]),
    "packed weights": (conv(128, layer="conv2d_packed"), [M55]),
    "dense with no sums": (dense(bias=(1, 2)), [M4]),
    "dense with its bias in the sums": (dense(sums=(20, -39)), [M55]),
    "dense with sums and no bias": (dense(sums=(20, -40)), [M4, M55]),
    "dense with both": (dense(bias=(1, 2), sums=(21, -38)), [M4, M55]),
})  # fmt: skip
def test_the_cores_that_run_a_call(call, runs_on):
    assert [core for core in (M4, M55) if finding(call, core).holds] == runs_on
    assert finding(call, "cortex-m").holds


def test_another_core_fails_with_the_call_and_the_export(project):
    check = checked(project, ANY_SIZE, of_calls(conv(112)), M55).check(RULE)
    assert check["status"] == "fail" and "call 0 of `forward`" in check["message"]
    assert [op["type"] for op in check["ops"]] == ["cortex_m::quantized_conv2d.out"]
    assert "CortexM.M55" in check["advice"][0] and "`cortex-m33`" in check["advice"][1]


def test_plain_cortex_m_names_the_cores_and_fails_only_if_there_is_none(project):
    report = checked(project, ANY_SIZE, of_calls(conv(112)), "cortex-m")
    (note,) = report.result("cortex-m")["notes"]
    assert report["verdict"] == "pass" and M4 in note and M55 not in note
    assert not checked(project, ANY_SIZE, of_calls(conv(128)), "cortex-m").result("cortex-m")[
        "notes"
    ]
    for_both = of_calls(conv(112), dense(sums=(0, 0)))
    assert checked(project, ANY_SIZE, for_both, "cortex-m").check(RULE)["status"] == "fail"


@cases(("keys", "verdict"), {
    "an NPU's usual core": (f'accelerator = "{U55}"', "fail"),
    "its own core": (f'accelerator = "{U55}"\ncpu = "cortex-m33"', "pass"),
    "reference kernels": (f'accelerator = "{U55}"\nkernels = "reference"', "fail"),
})  # fmt: skip
def test_the_core_beside_an_npu(project, keys, verdict):
    port = ((1, 1, 1, 3, 8, 8), 1)
    program = of_calls(segment(RGB, RGB, [port], [port]), conv(112))
    report = checked(project, f"{ANY_SIZE}\n[profiles.board]\n{keys}", program, "board")
    assert report["verdict"] == verdict


def row(length, size=1):
    return (1, 1, 1, 1, 2, length), size


def rows(length, type="int8", is_dynamic=False):
    return Tensor(type, (2, length), is_dynamic=is_dynamic)


def npu(data=rows(8), output=rows(8), inputs=(row(8),), outputs=(row(8),)):  # noqa: B008
    return segment(data, output, inputs, outputs)


@cases(("call", "words"), {
    "the same": (npu(), ""),
    "uint8": (npu(rows(8, "uint8"), rows(8, "uint8")), ""),
    "four dimensions, as before 1.0": (npu(inputs=[((16, 0, 0, 0), 1)]), ""),
    "padded output": (npu(output=rows(5)), ""),
    "packed 4-bit output": (npu(output=rows(16)), ""),
    "dynamic shapes": (npu(rows(9, is_dynamic=True), rows(9, is_dynamic=True)), ""),
    "float output": (npu(output=rows(8, "float32")), "output 0 as 16 elements of 1 B"),
    "int16 output of bytes": (npu(output=rows(8, "int16")), "is given int16"),
    "int8 output of words": (npu(outputs=[row(8, 4)]), "elements of 4 B"),
    "longer output": (npu(output=rows(9)), "writes its output 0"),
    "output that splits a row": (npu(output=Tensor("int8", (7,))), "writes its output 0"),
    "float input": (npu(rows(8, "float32"), inputs=[row(8, 4)]), "reads its input 0"),
    "int16 input of bytes": (npu(rows(8, "int16")), "reads its input 0"),
    "shorter input": (npu(rows(7)), "reads its input 0"),
    "missing tensor": (npu(outputs=[row(8)] * 2), "2 outputs on the NPU"),
})  # fmt: skip
def test_an_npu_segment_must_agree_with_its_tensors(call, words):
    found = finding(call, U55)
    assert found.holds == (not words) and words in found.message


@cases(("call", "words"), {
    "ports of five dimensions": (npu(inputs=[((1, 1, 1, 2, 8), 1)]), "inputs or outputs"),
    "stride of 0": (convolution("conv2d", RGB, (8, 3, 3, 3), WIDE, stride=0), "strides"),
    "dense with no weights": (dense()._replace(inputs=[rows(4)]), "lacks arguments"),
})  # fmt: skip
def test_a_malformed_call_is_a_clear_error(call, words):
    with pytest.raises(GateError, match=words):
        networks.read(of_calls(call))


@cases(("call", "macs", "temp_pool"), {
    "convolution": (conv(128), 64 * 8 * 27, 0),
    "NHWC": (in_nhwc(128), 64 * 8 * 27, 0),
    "packed": (conv(128, layer="conv2d_packed"), 64 * 8 * 27, 0),
    "depthwise": (depthwise(3, 4464), 64 * 8 * 9, 0),
    "transposed": (transposed(640, 1224), 64 * 8 * 9 * 17, 0),
    "old convolution": (conv(), 64 * 8 * 27, 128 + 16),
    "old depthwise": (depthwise(3), 64 * 8 * 9, 4464 + 16),
})  # fmt: skip
def test_scratch_is_neither_an_output_nor_in_the_temp_pool(project, call, macs, temp_pool):
    rules = "max-macs = 999999\nmax-temp-pool = 9999"
    report = checked(project, rules, of_calls(call), M55)
    assert report.check("max-macs")["value"] == macs
    assert report.check("max-temp-pool")["value"] == temp_pool
    assert bool(report.result(M55)["notes"]) == bool(temp_pool)  # that it needs an old release


def test_a_kernel_list_says_which_releases_link_kernels_whole(project):
    project.write("ops.yaml", "- op: add.out")
    rule, view = 'executorch-kernels = "ops.yaml"', "executorch_prim::et_view.default"
    check = checked(project, rule).check("executorch-kernels")
    assert "only up to ExecuTorch 1.4.1" in check["advice"][0]
    program = of_calls(Call(view, [PLAIN], PLAIN))
    check = checked(project, rule, program, M4).check("executorch-kernels")
    assert check["status"] == "pass" and view in check["message"] and "1.4.1" in check["message"]


@cases(("name", "kernel"), {
    "dimension order": ("kernel_dim_order", "aten::convolution.out"),
    "another core": ("other_core", "cortex_m::quantized_conv2d.out"),
    "the NPU's output": ("npu_output_type", "ethos-u"),
})  # fmt: skip
def test_a_real_fault_fails_and_its_twin_passes(project, shared, name, kernel):
    folder = shared / "cases/field"
    case = json.loads((folder / "expected.json").read_text())[name]
    faulty, twin = ((folder / file).read_bytes() for file in case["files"])
    check = checked(project, ANY_SIZE, faulty, case["target"]).check(RULE)
    assert check["status"] == "fail" and kernel in check["message"]
    assert check["advice"][0].startswith("Export it again")
    assert checked(project, ANY_SIZE, twin, case["target"])["verdict"] == "pass"


def test_the_figures_and_the_dense_layer_of_real_exports(project, shared):
    program = (shared / "cases/field/other_core_ok.pte").read_bytes()
    report = checked(project, "max-macs = 99999\nmax-temp-pool = 1", program, M55)
    assert report.check("max-macs")["value"] == 64 * (8 * 27 + 8 * 9 + 4 * 8)
    assert report.check("max-temp-pool")["value"] == 0
    program = (shared / "cases/executorch/cortex_m_int8.pte").read_bytes()
    assert "its bias" in checked(project, ANY_SIZE, program, M4).check(RULE)["message"]


EVERY_KIND = programs.of_every_kind()


@given(st.integers(8, len(EVERY_KIND) - 1), st.integers(0, 255))
def test_a_changed_byte_gives_a_finding_or_a_clear_error(place, byte):
    data = bytearray(EVERY_KIND)
    data[place] = byte
    with contextlib.suppress(GateError):
        graph = networks.read(bytes(data))
        assert calls.finding(graph, BUILT_IN[M55]).message
        assert pools.measure(graph, graph.program).memory.temp_pool >= 0
        assert min(filter(None, networks.macs(graph).values()), default=0) >= 0
