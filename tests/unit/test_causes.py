"""A remedy follows from a typed cause, however the gate words that cause."""

import pytest
import zoo
from msgspec.structs import replace

from mlia_gate.data.facts import Build, Disagreement, Placed
from mlia_gate.data.targets import BOARDS, BUILT_IN
from mlia_gate.engines.micro import kernels
from mlia_gate.engines.vela import trace
from mlia_gate.formats.tflite.reader import read
from mlia_gate.rules import firmware, remedies, running
from mlia_gate.rules.subject import Network, Subject
from mlia_gate.what_if import changes

GRAPH = read(zoo.GOOD)
FIRST = GRAPH.subgraphs[0].operators[0]
BOARD = BOARDS["ethos-u55-128"]
WARNING = f"Warning (supported operators) operator: {FIRST.type}, ofm: '{FIRST.name}'\nReason: Wide"


def with_first_on_cpu(cause, *reasons, graph=GRAPH, **facts):
    build = Build((Placed(0, 0, cause, reasons),), 1)
    return Subject("m", Network(graph), BUILT_IN["ethos-u55-128"], placement=build, **facts)


def remedy_for(subject):
    (advice,) = remedies.for_fallbacks(subject, subject.cpu_ops)
    return advice.remedy


@pytest.mark.parametrize(
    ("cause", "log", "board", "supported"),
    [
        pytest.param("constraint", WARNING, BOARD, {FIRST.type}, id="constraint"),
        pytest.param("unsupported", "", BOARD, set(), id="unsupported"),
        pytest.param("ignored", "", replace(BOARD, ignore_ops=(FIRST.type,)), set(), id="ignored"),
        pytest.param("unexplained", "", BOARD, {FIRST.type}, id="unexplained"),
    ],
)
def test_the_trace_gives_the_cause(cause, log, board, supported):
    assert trace.trace(GRAPH, GRAPH, log, board, supported)[0, 0].cause == cause


@pytest.mark.parametrize(
    ("cause", "remedy"),
    [
        ("constraint", "Use a stride of 3 or less"),
        ("unsupported", "`mlia-gate operators`"),
        ("ignored", "`ignore-ops`"),
        ("unexplained", "a later release of Vela"),
        ("compiled", "`mlia-gate explain`"),
    ],
)
def test_only_a_constraint_is_remedied_by_its_words(cause, remedy):
    assert remedy in remedy_for(with_first_on_cpu(cause, "Stride must be in the range 1 to 3"))


@pytest.mark.parametrize(
    ("cause", "by_type"), [("unsupported", True), ("compiled", True), ("ignored", False)]
)
def test_an_operator_that_the_npu_may_lack_is_remedied_by_its_type(cause, by_type):
    main = replace(GRAPH.subgraphs[0], operators=(replace(FIRST, type="DIV"),))
    subject = with_first_on_cpu(cause, graph=replace(GRAPH, subgraphs=(main,)))
    assert ("reciprocal" in remedy_for(subject)) is by_type


def test_a_hybrid_operator_is_marked_and_advised_to_calibrate():
    tensors = list(GRAPH.subgraphs[0].tensors)
    tensors[FIRST.inputs[0]] = replace(tensors[FIRST.inputs[0]], type="float32")
    graph = replace(GRAPH, subgraphs=(replace(GRAPH.subgraphs[0], tensors=tuple(tensors)),))
    assert kernels.fault(graph, FIRST).hybrid
    build = Build((Placed(0, 0, "no-npu"),), 0, ((0, 0),))
    subject = Subject("m", Network(graph), BUILT_IN["cortex-m"], placement=build)
    finding = firmware.tflm_kernels.test(subject, True)
    assert [advice.remedy for advice in finding.advice] == [remedies.CALIBRATE]


@pytest.mark.parametrize(
    ("cause", "verb"), [("stops", "stops"), ("differs", "first differs from LiteRT")]
)
def test_a_disagreement_is_worded_by_its_cause(cause, verb):
    found = Disagreement(0, cause, "the shapes are different")
    finding = running.tflm_matches_litert.test(
        with_first_on_cpu("no-npu", disagreement=found), True
    )
    assert finding.message == f"TFLite Micro {verb} at {FIRST.type}"


def test_a_schedule_carries_the_setting_that_makes_it():
    size, strategy = changes.schedules(BOARD, [4096])
    assert size.setting == changes.Setting("arena-cache-size", 4096)
    assert (size.label, strategy.label) == ("arena-cache-size = 4096", 'optimise = "Size"')
