"""Measured models with made-up facts, for the tests of `judge/`."""

import zoo
from msgspec.structs import replace

from mlia_gate.data.facts import Build, Memory, Performance
from mlia_gate.data.targets import BUILT_IN
from mlia_gate.formats.tflite.reader import read
from mlia_gate.measure.measured import Case, Measured
from mlia_gate.plan.plan import Model, Place
from mlia_gate.rules.rule import Limit
from mlia_gate.rules.subject import NO_BASE, Network, Subject
from mlia_gate.rules.table import RULES

U55, U85 = BUILT_IN["ethos-u55-128"], BUILT_IN["ethos-u85-256"]
GRAPH = read(zoo.GOOD)


def limit(rule, value, **more):
    return Limit(RULES[rule], value, **more)


def measured(name, flash=1000, targets=(U55,), limits=(), compiled=False, waivers=(), **facts):
    """Return a model that is all on the NPU. Unless it is compiled, it takes one millisecond."""
    graph = replace(GRAPH, accelerators=(U55.name,), plan=(0,)) if compiled else GRAPH
    performance = None if compiled else Performance(1000, 1e6, 0, (), ())
    build = Build((), 1, memory=Memory(flash, 10, 20, 10, True), performance=performance)
    general = Subject(name, Network(graph), **facts)
    cases = [
        Case(replace(general, target=target, placement=build, figures=build), tuple(limits))
        for target in targets
    ]
    model = Model(
        name=name, head=NO_BASE, old=NO_BASE, general=Place(None, ()), places=(), waivers=waivers
    )
    return Measured(model, Case(general, ()), tuple(cases))


def batch_of(*models):
    return {one.model.name: one for one in models}
