"""A model's structure, without its weights."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

ETHOS_U = "ethos-u"
Dialect = Literal["tflite", "executorch"]
# What a file may not show: how its weights or its ports are quantized, or its types of arithmetic.
Hidden = Literal["weights", "scales", "arithmetic"]
WEIGHTED = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED")  # they take data, weights and a bias
# In the order of TFLite's schema: each tensor type, and its bits an element or 0 if they vary.
TYPE_BITS = {
    "float32": 32, "float16": 16, "int32": 32, "uint8": 8, "int64": 64, "string": 0, "bool": 8,
    "int16": 16, "complex64": 64, "int8": 8, "float64": 64, "complex128": 128, "uint64": 64,
    "resource": 0, "variant": 0, "uint32": 32, "uint16": 16, "int4": 4, "bfloat16": 16,
}  # fmt: skip


class Tensor(Struct, frozen=True, array_like=True, gc=False):
    name: str
    type: str
    shape: tuple[int, ...]
    signature: tuple[int, ...]  # the shape, with -1 for each dynamic dimension
    variable: bool
    scales: int  # how many: 0 unquantized, 1 per tensor, more per channel
    scale: float  # the largest
    zero_point: int  # the first
    buffer: int
    data_start: int  # where a constant's bytes lie in the file
    data_size: int
    one_zero_point: bool = True  # each scale has one, and they are all the same
    sparse: bool = False  # only some of its values are stored
    order: tuple[int, ...] = ()  # of its dimensions in memory, if that is not the shape's

    @property
    def constant(self) -> bool:
        return self.data_size > 0

    @property
    def is_float(self) -> bool:
        return "float" in self.type or "complex" in self.type

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    @property
    def size(self) -> int:
        """Bytes. A type with no fixed size counts as one byte an element."""
        return -(-self.elements * (TYPE_BITS.get(self.type) or 8) // 8)


ABSENT = Tensor("", "", (0,), (0,), False, 0, 0.0, 0, 0, 0, 0)  # where there is no tensor


class Operator(Struct, frozen=True, array_like=True, gc=False):
    subgraph: int
    index: int
    type: str  # the schema's name, or a custom operator's code
    name: str  # its first output's name
    custom: bool
    inputs: tuple[int, ...]  # indices into the subgraph's tensors; -1 is an omitted input
    outputs: tuple[int, ...]
    intermediates: tuple[int, ...]
    activation: str
    calls: tuple[int, ...]  # the subgraphs that it runs
    window: int  # elements in a pooling window
    # The options that a kernel's memory depends on: a custom operator's own bytes, BATCH_MATMUL's
    # two transpose flags, or the name of VAR_HANDLE's variable.
    settings: bytes = b""
    strides: tuple[int, int] = (1, 1)  # of a convolution or a pool: its height's, and its width's
    dilations: tuple[int, int] = (1, 1)
    # SOFTMAX's beta, a pool's height and width, or the values of small constant inputs: axes, a
    # permutation, a slice's strides, or SPACE_TO_BATCH_ND's block and paddings.
    numbers: tuple[float, ...] = ()

    @property
    def key(self) -> tuple[int, int]:
        return self.subgraph, self.index

    @property
    def kernel(self) -> str:
        """An ExecuTorch kernel's name, without its namespace and its overload."""
        return self.type.partition("::")[2].partition(".")[0]

    @property
    def converts(self) -> str:
        """QUANTIZE or DEQUANTIZE, if it is one of these under any name."""
        name = self.type.rpartition("::")[2].partition("_per_")[0].upper()
        return name if name in ("QUANTIZE", "DEQUANTIZE") and not self.custom else ""

    @property
    def is_flex(self) -> bool:
        return self.custom and self.type.startswith("Flex")

    @property
    def is_npu(self) -> bool:
        return self.custom and self.type == ETHOS_U


class Subgraph(Struct, frozen=True, array_like=True, gc=False):
    tensors: tuple[Tensor, ...]
    operators: tuple[Operator, ...]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]


class Port(Struct, frozen=True):
    """One input or output of a model, as its caller sees it."""

    name: str
    type: str
    shape: tuple[int, ...]  # -1 for a dynamic dimension
    scale: float = 0.0
    zero_point: int = 0
    order: tuple[int, ...] = ()


class NpuPort(Struct, frozen=True, array_like=True):
    """One input or output of an ExecuTorch program's NPU segment, as Vela laid it out."""

    shape: tuple[int, ...]
    element_size: int


class Call(Struct, frozen=True, array_like=True, gc=False):
    """What an operator of an ExecuTorch program is given, as the runtime sees it."""

    arguments: tuple[int, ...]  # indices into the tensors, where any other value has no type
    scratch: tuple[int, ...] = ()  # the bytes of each buffer that was planned for CMSIS-NN
    lists: tuple[tuple[int, ...], ...] = ()  # a `cortex_m::` kernel's strides, paddings and so on
    bias_in_sums: bool = False  # a dense layer has its bias only in the sums that Helium reads
    npu_ports: tuple[tuple[NpuPort, ...], tuple[NpuPort, ...]] | None = None  # inputs, outputs


class Method(Struct, frozen=True, array_like=True):
    """What a method of an ExecuTorch program asks of memory, and has for the runtime to record."""

    name: str
    buffers: tuple[int, ...]  # that the export planned
    scratch: int  # the largest of its NPU segments'
    unplanned: int  # the bytes of ports and state that lie outside the buffers
    delegates: int
    list_items: int
    calls: tuple[Call, ...]  # one for each operator


class Program(Struct, frozen=True, array_like=True):
    methods: tuple[Method, ...]  # one for each subgraph
    backends: tuple[str, ...]  # besides the Ethos-U's
    memory_modes: tuple[str, ...]  # that Vela was given
    keys: tuple[str, ...]  # of the weights that lie in `.ptd` files


class Graph(Struct, frozen=True, array_like=True, gc=False):
    subgraphs: tuple[Subgraph, ...]
    size: int  # of the file, and of the files of its weights
    entries: tuple[int, ...]  # the subgraphs that a caller runs: the first, and each signature's
    # Vela's arena offset for each tensor of each subgraph in turn, -1 where it has none.
    # Empty when the file holds no plan.
    plan: tuple[int, ...]
    accelerators: tuple[str, ...]  # the NPUs that its `ethos-u` operators were compiled for
    external_weights: bool  # they follow the flatbuffer, where TFLite Micro does not look
    vela_release: str = ""  # that compiled it, if the file says so
    program: Program | None = None
    hides: tuple[Hidden, ...] = ()
    # Each name that a signature gives an output of the first subgraph, with that tensor.
    signature_outputs: tuple[tuple[str, int], ...] = ()

    @property
    def dialect(self) -> Dialect:
        return "executorch" if self.program else "tflite"

    @property
    def is_final(self) -> bool:
        """It is flashed as it is. No compiler takes it, and no runtime on the host."""
        return self.compiled or self.program is not None

    @property
    def memory_modes(self) -> tuple[str, ...]:
        return self.program.memory_modes if self.program else ()

    @property
    def backends(self) -> tuple[str, ...]:
        return self.program.backends if self.program else ()

    @property
    def compiled(self) -> bool:
        return bool(self.accelerators)

    @property
    def from_vela(self) -> bool:
        """Its output has a plan even when it put nothing on the NPU."""
        return self.program is None and (self.compiled or bool(self.plan))

    @property
    def computes_with_sparse_weights(self) -> bool:
        users = (op for op in self.operators() if op.type != "DENSIFY")
        return any(tensor.sparse for op in users for tensor in self.inputs_of(op))

    def operators(self) -> Iterator[Operator]:
        for subgraph in self.subgraphs:
            yield from subgraph.operators

    def operator(self, subgraph: int, index: int) -> Operator:
        return self.subgraphs[subgraph].operators[index]

    def tensors(self) -> list[Tensor]:
        return [tensor for subgraph in self.subgraphs for tensor in subgraph.tensors]

    def tensors_of(self, operator: Operator) -> list[Tensor]:
        return self.inputs_of(operator) + self.outputs_of(operator)

    def inputs_of(self, operator: Operator) -> list[Tensor]:
        """The inputs that are present, so positions shift past an omitted one."""
        tensors = self.subgraphs[operator.subgraph].tensors
        return [tensors[i] for i in operator.inputs if i >= 0]

    def data_of(self, operator: Operator) -> list[Tensor]:
        """The inputs that flow into it: no constants, and none of Vela's own memory areas."""
        inputs = self.inputs_of(operator)[4 if operator.is_npu and self.from_vela else 0 :]
        return [tensor for tensor in inputs if not tensor.constant]

    def outputs_of(self, operator: Operator) -> list[Tensor]:
        tensors = self.subgraphs[operator.subgraph].tensors
        return [tensors[i] for i in operator.outputs if i >= 0]

    def call_of(self, operator: Operator) -> Call:
        assert self.program
        return self.program.methods[operator.subgraph].calls[operator.index]

    def arguments_of(self, operator: Operator) -> list[Tensor]:
        tensors = self.subgraphs[operator.subgraph].tensors
        return [tensors[i] for i in self.call_of(operator).arguments]

    def is_integer_lstm(self, operator: Operator) -> bool:
        """LiteRT's kernel for it can saturate where TFLite Micro's is right."""
        fused = "LSTM" in operator.type and not operator.custom
        return fused and not any(tensor.is_float for tensor in self.inputs_of(operator)[:1])

    def io_conversions(self) -> list[Operator]:
        """The operators that only make integers of a float input, or a float output of integers."""
        found = []
        for subgraph in map(self.subgraphs.__getitem__, self.entries):
            read = Counter(index for operator in subgraph.operators for index in operator.inputs)
            inputs, outputs = set(subgraph.inputs), set(subgraph.outputs)
            for operator in subgraph.operators:
                if not (operator.converts and len(operator.inputs) == len(operator.outputs) == 1):
                    continue
                (source,), (result,) = operator.inputs, operator.outputs
                if min(source, result) < 0:
                    continue
                floats = subgraph.tensors[source].is_float, subgraph.tensors[result].is_float
                takes = floats == (True, False) and source in inputs
                gives = floats == (False, True) and result in outputs
                if (takes and read[source] == 1) or (gives and result not in read):
                    found.append(operator)
        return found

    def ports(self) -> tuple[tuple[Port, ...], tuple[Port, ...]]:
        """The model's own inputs and outputs, over all its signatures."""
        graphs = [self.subgraphs[i] for i in self.entries]
        inputs = tuple(_port(graph.tensors[i]) for graph in graphs for i in graph.inputs)
        return inputs, tuple(_port(graph.tensors[i]) for graph in graphs for i in graph.outputs)


def _port(tensor: Tensor) -> Port:
    return Port(
        tensor.name, tensor.type, tensor.signature, tensor.scale, tensor.zero_point, tensor.order
    )
