"""The estimate of the CPU's instructions, on models that the tests build."""

import micro_models as models
import pytest
import zoo
from builder import Net, classifier
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from mlia_gate.data.kernel_table import BUILTIN, CUSTOM
from mlia_gate.data.targets import KERNELS
from mlia_gate.engines.cpu.estimate import cpu_work
from mlia_gate.engines.cpu.loops import LOOPS
from mlia_gate.engines.micro.window import Axis
from mlia_gate.formats.tflite.reader import read

INT8 = ("int8", "int8")
USES = [
    (op, type)
    for op, kernel in BUILTIN.items()
    if op not in models.CONTROL
    for type in kernel.types or ["int8"]
]
SIGNAL = [op for op in CUSTOM if op not in ("ethos-u", "TFLM_DECODE")]


def work(model, *builds):
    graph = read(model) if isinstance(model, bytes) else model
    return cpu_work(graph, graph, [op.key for op in graph.operators()], builds or ["dsp"])


def with_subgraph(graph, number=0, **fields):
    subgraphs = list(graph.subgraphs)
    subgraphs[number] = replace(subgraphs[number], **fields)
    return replace(graph, subgraphs=tuple(subgraphs))


def reshaped(graph, shapes):
    """Return a graph whose tensors of these indices have other shapes."""
    tensors = list(graph.subgraphs[0].tensors)
    for index, shape in shapes.items():
        tensors[index] = replace(tensors[index], shape=tuple(shape), signature=tuple(shape))
    return with_subgraph(graph, tensors=tuple(tensors))


def test_every_kernel_has_loops_but_the_loop_and_the_npu():
    assert (BUILTIN.keys() | CUSTOM.keys()) ^ LOOPS.keys() == {"WHILE", "ethos-u"}


@pytest.mark.parametrize("build", KERNELS)
def test_every_kernel_has_a_cost_for_each_type_that_grows_with_its_data(build):
    for op, type in USES:
        small, large = (work(models.single(op, type, width=n), build) for n in (8, 64))
        assert small.instructions, (op, type, small.layers)
        assert (large.instructions > small.instructions) != (op in ("SHAPE", "BROADCAST_ARGS")), op


@pytest.mark.parametrize("op", SIGNAL)
def test_the_runtimes_own_custom_operators_have_a_cost_that_grows(op):
    pytest.importorskip("tflite_micro")
    for build in KERNELS:
        small, large = (work(models.custom(op, n), build).instructions for n in (40, 400))
        assert 0 < small < large


@pytest.mark.parametrize(
    ("op", "type", "costed_as"),
    [
        ("ARG_MAX", "int8", ""),
        ("ARG_MIN", "int8", "ARG_MAX int8"),
        ("ADD", "int32", "ADD float32"),
        ("CUMSUM", "int8", "SUB int8"),
    ],
)
def test_a_kernel_that_was_not_measured_names_the_one_that_stands_in(op, type, costed_as):
    assert work(models.single(op, type)).layers[0].costed_as == costed_as


@pytest.mark.parametrize(
    ("model", "why"),
    [
        pytest.param(zoo.loop(), "loop", id="a loop"),
        pytest.param(zoo.with_operator("Acme"), "custom operator", id="a custom operator"),
        pytest.param(zoo.with_operator("FlexErf"), "custom operator", id="a Flex operator"),
        pytest.param(zoo.with_operator("GELU"), "no kernel", id="no kernel"),
        pytest.param(zoo.hybrid(), "hybrid", id="no kernel for its types"),
        pytest.param(zoo.dynamic_length(), "run time", id="a dynamic shape"),
    ],
)
def test_unknown_work_makes_the_whole_unknown(model, why):
    found = work(model)
    assert found.instructions is None
    assert why in found.layers[-1].why_unknown


def test_a_dynamic_batch_counts_as_one():
    assert work(zoo.computed_shape()).instructions > 0


def test_several_builds_take_the_largest():
    for type, dearest in (("int8", "reference"), ("float32", "dsp")):
        each = {build: work(classifier(type=type), build).instructions for build in KERNELS}
        found = work(classifier(type=type), *KERNELS)
        assert found.instructions == max(each.values()) == each.pop(dearest)
        assert (found.build, found.other_builds) == (dearest, each)


def test_an_if_costs_its_dearer_branch():
    graph = read(models.branches())
    (branching,) = graph.subgraphs[0].operators
    costs = []
    for calls in ((1, 1), (2, 2), (1, 2), (2, 1)):
        changed = with_subgraph(graph, operators=(replace(branching, calls=calls),))
        costs.append(work(changed).instructions)
    assert costs[0] != costs[1]
    assert costs[2] == costs[3] == max(costs[:2])


def test_an_if_that_calls_its_own_subgraph_is_unknown():
    graph = read(models.branches())
    endless = replace(graph.subgraphs[0].operators[0], calls=(0, 1))
    assert work(with_subgraph(graph, operators=(endless,))).instructions is None


def test_variables_are_set_up_once_and_so_not_counted():
    small, large = (work(models.stateful(sizes=(n,))) for n in (64, 6400))
    assert 0 < small.instructions < large.instructions
    assert {layer.index for layer in small.layers} == {
        op.index for op in read(models.stateful(sizes=(64,))).subgraphs[0].operators
    }


def test_a_scale_does_not_change_the_cost():
    def softmax(scale):
        net = Net()
        x = net.input([1, 1000], scale=scale)
        return net.build(net.unary("SOFTMAX", x, scale=1 / 256, zero_point=-128))

    assert work(softmax(0.01)).instructions == work(softmax(2)).instructions
    assert work(softmax(2)).instructions == pytest.approx(540 * 1000, rel=0.05)


def depthwise(depths):
    return models.convolution("DEPTHWISE_CONV_2D", INT8, (16, 16), (3, 3), (1, 1), depths)


def mean():
    net = Net()
    inputs = [net.input([1, 16, 16, 32]), net.constant([1, 2])]
    return net.build(net.op("MEAN", inputs, [net.tensor([1, 32])]))


@pytest.mark.parametrize(
    ("model", "words"),
    [
        pytest.param(depthwise((8, 16)), "depth multiplier of 1", id="a depth multiplier"),
        pytest.param(
            models.convolution("CONV_2D", INT8, (16, 16), (1, 1), (1, 1), (15, 3)),
            "multiples of four",
            id="odd channels",
        ),
        pytest.param(classifier(type="float32"), "In int8", id="floats"),
        pytest.param(mean(), "average pool", id="a mean of images"),
        pytest.param(models.single("LOGISTIC", "int8"), "ReLU6", id="a sigmoid"),
    ],
)
def test_a_cheaper_form_is_named(model, words):
    assert words in work(model).layers[0].cheaper


def test_a_layer_on_the_quickest_path_has_no_cheaper_form():
    assert work(depthwise((16, 16))).layers[0].cheaper == ""


@given(*[st.integers(1, 9)] * 5)
def test_the_taps_inside_are_those_that_a_loop_finds(size, kernel, output, stride, dilation):
    axis = Axis(size, kernel, output, stride, dilation)
    places = (
        o * stride + k * dilation - axis.leading for o in range(output) for k in range(kernel)
    )
    assert axis.taps_inside == sum(0 <= place < size for place in places)


@pytest.mark.parametrize(
    "shapes",
    [
        pytest.param({0: [1, 21, 21, 0]}, id="an empty input"),
        pytest.param({0: [1, 0, 21, 3]}, id="an input with no rows"),
        pytest.param({3: [1, 0, 21, 8]}, id="an empty output"),
        pytest.param({1: [8, 27]}, id="flat weights"),
        pytest.param({1: [5, 3, 3, 3]}, id="too few filters"),
        pytest.param({1: [8, 2**31 - 1, 3, 3]}, id="an endless kernel"),
        pytest.param({3: [1, 2**31 - 1, 2**31 - 1, 8]}, id="an endless output"),
    ],
)
def test_damaged_shapes_are_unknown(shapes):
    for build in KERNELS:
        found = work(reshaped(read(zoo.GOOD), shapes), build)
        (first,) = (layer for layer in found.layers if layer.index == 0)
        assert (found.instructions, first.instructions) == (None, None)


SHAPES = st.lists(st.sampled_from([0, 1, 1, 2, 3, 4, 4, 17, 2**31 - 1]), max_size=6)
GRAPHS = {use: read(models.single(*use)) for use in USES}


@settings(max_examples=1000)
@given(st.sampled_from(USES), st.dictionaries(st.integers(0, 30), SHAPES, max_size=3))
def test_any_shapes_give_a_positive_count_or_unknown(use, shapes):
    graph = GRAPHS[use]
    count = len(graph.subgraphs[0].tensors)
    found = work(reshaped(graph, {i % count: shape for i, shape in shapes.items()}), *KERNELS)
    (layer,) = found.layers
    assert 0 < found.instructions < 2**63 if layer.instructions else layer.why_unknown
