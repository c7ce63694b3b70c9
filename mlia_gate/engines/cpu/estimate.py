"""Add up the instructions of one Invoke, which runs the first subgraph."""

from collections.abc import Sequence

from msgspec.structs import replace

from mlia_gate.data.facts import CpuLayer, CpuWork
from mlia_gate.data.graph import Graph, Operator
from mlia_gate.data.targets import Kernels
from mlia_gate.engines.cpu.call import Call, OddShapes
from mlia_gate.engines.cpu.cheaper import cheaper
from mlia_gate.engines.cpu.costs import COSTS
from mlia_gate.engines.cpu.price import price
from mlia_gate.engines.micro import kernels
from mlia_gate.engines.micro.footprint import operands
from mlia_gate.formats.tflite.work import is_dynamic

INTERPRETER = "Invoke"  # among the costs, what is spent outside the kernels
_DEAREST = 3  # the layers for which a cheaper form is looked for
_DEEPEST = 8  # branches within branches
_MOST = 1 << 48  # for one layer. Only a damaged file has more, and facts are stored in 64 bits
_ODD_SHAPES = "Its tensors have shapes or types that its kernel cannot run on"


def cpu_work(
    deployed: Graph, source: Graph, order: Sequence[tuple[int, int]], builds: Sequence[Kernels]
) -> CpuWork:
    """Estimate for the build that takes the most. `order` has each operator's place in `source`."""
    origins = {
        op.key: source.operator(*place)
        for op, place in zip(deployed.operators(), order, strict=True)
        if not op.is_npu
    }
    obstacles = {
        op.key: _no_kernel(deployed, op) or _no_shape(source, origins[op.key])
        for op in deployed.operators()
        if not op.is_npu
    }
    estimates = [_Estimate(deployed, obstacles, build) for build in builds]
    dearest = max(estimates, key=_Estimate.total)

    layers = sorted(dearest.layers(0), key=lambda layer: -(layer.instructions or 0))
    for place, layer in enumerate(layers[:_DEAREST]):
        if layer.instructions:
            call = dearest.call(deployed.operator(0, layer.index))
            layers[place] = replace(layer, cheaper=cheaper(call))
    in_source = tuple(replace(layer, index=origins[0, layer.index].index) for layer in layers)
    if any(layer.instructions is None for layer in layers):
        return CpuWork(dearest.build, None, in_source)
    others = {estimate.build: estimate.total() for estimate in estimates if estimate is not dearest}
    return CpuWork(dearest.build, dearest.total(), in_source, others)


def _known(layers: Sequence[CpuLayer]) -> int:
    return sum(layer.instructions or 0 for layer in layers)


def _no_kernel(graph: Graph, operator: Operator) -> str:
    """Say why there are no known loops to count for an operator, if that is so."""
    if operator.custom and not kernels.method(operator):
        return "It is a custom operator, whose kernel the gate does not know"
    if operator.type == "WHILE":
        return "It is a loop, and the data decides how often it runs"
    fault = kernels.fault(graph, operator)
    return fault.reason if fault else ""


def _no_shape(graph: Graph, operator: Operator) -> str:
    """Say so if an operator has a dynamic shape, which only Vela's input shows."""
    if any(map(is_dynamic, graph.tensors_of(operator))):
        return "It has a shape that is only known at run time"
    return ""


class _Estimate:
    """The work of a model's subgraphs in one build. Each is worked out once."""

    def __init__(self, graph: Graph, obstacles: dict[tuple[int, int], str], build: Kernels) -> None:
        self.graph, self.obstacles, self.build = graph, obstacles, build
        self._layers: dict[int, list[CpuLayer]] = {}

    def call(self, operator: Operator) -> Call:
        return Call(operator, *operands(self.graph, operator), self.build)

    def total(self) -> int:
        """Return the known instructions of an Invoke. One that only starts the NPU counts none."""
        if self.graph.compiled and not self.layers(0):
            return 0
        return _known(self.layers(0)) + round(COSTS[self.build][INTERPRETER]["calls"])

    def layers(self, subgraph: int, depth: int = 0) -> list[CpuLayer]:
        if subgraph not in self._layers:
            # Until it is known, so that a subgraph that calls itself is unknown.
            self._layers[subgraph] = [CpuLayer(0, None, "It calls itself")]
            on_cpu = (op for op in self.graph.subgraphs[subgraph].operators if not op.is_npu)
            self._layers[subgraph] = [self._layer(op, depth) for op in on_cpu]
        return self._layers[subgraph]

    def _layer(self, operator: Operator, depth: int) -> CpuLayer:
        if obstacle := self.obstacles[operator.key]:
            return CpuLayer(operator.index, None, obstacle)
        try:
            instructions, costed_as = price(self.call(operator))
        except (OddShapes, OverflowError):
            return CpuLayer(operator.index, None, _ODD_SHAPES)
        if operator.type == "IF":
            if depth >= _DEEPEST or not operator.calls:
                return CpuLayer(operator.index, None, "Its branches cannot be followed")
            branches = [self.layers(subgraph, depth + 1) for subgraph in operator.calls]
            if any(layer.instructions is None for branch in branches for layer in branch):
                return CpuLayer(operator.index, None, "The work of one of its branches is unknown")
            instructions += max(map(_known, branches))
            costed_as = "its dearer branch"
        if instructions > _MOST:
            return CpuLayer(operator.index, None, _ODD_SHAPES)
        instructions += COSTS[self.build][INTERPRETER]["operators"]
        return CpuLayer(operator.index, round(instructions), costed_as=costed_as)
