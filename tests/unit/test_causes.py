"""A remedy follows from a typed cause, however the gate words that cause."""

import pytest
import zoo
from msgspec.structs import replace

from mlia_gate.data.facts import Build, Placed
from mlia_gate.data.targets import BOARDS, BUILT_IN
from mlia_gate.engines.vela import trace
from mlia_gate.formats.tflite.reader import read
from mlia_gate.rules import remedies
from mlia_gate.rules.subject import Network, Subject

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
