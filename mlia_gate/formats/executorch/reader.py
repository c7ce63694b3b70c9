"""Read a `.pte` into a Graph. Each method is a subgraph, and each of its values a tensor."""

import math
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from mlia_gate.data.graph import (
    ABSENT,
    ETHOS_U,
    Call,
    Graph,
    Hidden,
    Method,
    Operator,
    Program,
    Subgraph,
    Tensor,
)
from mlia_gate.errors import ModelError
from mlia_gate.formats.executorch import container, cortex_m, payload, values
from mlia_gate.formats.executorch.payload import Payload
from mlia_gate.formats.executorch.values import Values
from mlia_gate.formats.flatbuffer import Buffer, Table, at, damaged, limit_operators

_TYPES = {
    0: "uint8", 1: "int8", 2: "int16", 3: "int32", 4: "int64", 5: "float16", 6: "float32",
    7: "float64", 11: "bool", 12: "int8", 13: "uint8", 14: "int32", 15: "bfloat16", 27: "uint16",
    28: "uint32", 29: "uint64",
}  # fmt: skip
_NAMESPACES = ("aten", "cortex_m", "dim_order_ops", "executorch_prim", "quantized_decomposed")
_SCALARS = {values.INT: "int64", values.BOOL: "bool", values.DOUBLE: "float64"}
_KERNEL, _DELEGATE = 1, 2


def read(data: bytes, max_operators: float = math.inf) -> Graph:
    size, data = len(data), container.unbundled(data)
    buffer = Buffer(data)
    root = buffer.root()
    places = {0: [table.span(0) for table in root.tables(3)], 1: container.segments(data, root)}
    starts = values.starts_of_constants(root, places[1])

    def delegate(table: Table) -> Payload | str:
        if (backend := table.text(0)) not in payload.BACKENDS:
            return backend or "?"
        if (place := table.table(1)) is None:
            raise damaged("a delegate has no payload")
        span = at(places.get(place.number(0, "b"), ()), place.number(1, "I"), "a payload")
        specs = {spec.text(0): bytes(spec.numbers(1, "B")) for spec in table.tables(2)}
        found = payload.read(data, span, specs.get("compile_flags", b"").decode(errors="replace"))
        buffer.spend(256 + 8 * sum(map(len, found.ports or ())))
        return found

    plans = [_Plan(table, buffer, starts) for table in root.tables(1)]
    limit_operators(sum(len(plan.instructions) for plan in plans), max_operators)
    constants = {plan.name: plan.constant() for plan in plans if not plan.instructions}
    models = [plan for plan in plans if plan.instructions]
    if not models:
        raise ModelError("the program has no method that computes anything. Export it again.")
    subgraphs = tuple(plan.subgraph(n, delegate, constants) for n, plan in enumerate(models))
    payloads = [each for plan in models for each in plan.delegates if isinstance(each, Payload)]
    others = {each for plan in models for each in plan.delegates if isinstance(each, str)}
    keys = {key for plan in models for key in plan.keys}.union(*(each.keys for each in payloads))
    program = Program(
        tuple(plan.method() for plan in models),
        tuple(sorted(others)),
        tuple(sorted({each.memory_mode for each in payloads} - {""})),
        tuple(sorted(keys - {table.text(0) for table in root.tables(7)})),
    )
    return Graph(
        subgraphs,
        size,
        tuple(range(len(subgraphs))),
        plan=(),
        accelerators=tuple(sorted({each.accelerator for each in payloads})),
        external_weights=False,
        program=program,
        hides=_hidden(subgraphs, bool(others)),
    )


def _hidden(subgraphs: Sequence[Subgraph], has_others: bool) -> tuple[Hidden, ...]:
    ports = (each.tensors[i] for each in subgraphs for i in (*each.inputs, *each.outputs))
    unscaled = any(port.type in ("int8", "uint8", "int16") and not port.scales for port in ports)
    facts: dict[Hidden, bool] = {"weights": True, "scales": unscaled, "arithmetic": has_others}
    return tuple(name for name in facts if facts[name])


class _Plan:
    """One method, as the file has it."""

    def __init__(self, table: Table, buffer: Buffer, starts: Sequence[int]) -> None:
        self._table, self._buffer, self.name = table, buffer, table.text(0)[:200]
        self._values = Values(table, buffer, starts)
        self.instructions = [each for chain in table.tables(5) for each in chain.tables(2)]
        self.delegates: list[Payload | str] = []
        self.keys: list[str] = []
        self._tensors: list[Tensor] = []
        self._calls: list[Call] = []
        self._items = self._unplanned = 0

    def constant(self) -> float | None:
        outputs = self._table.numbers(4, "i")
        return self._values.number(outputs[0]) if len(outputs) == 1 else None

    def method(self) -> Method:
        buffers = self._table.numbers(8, "q")[1:]
        if any(not 0 <= size < 1 << 48 for size in buffers):
            raise damaged("a planned buffer has no valid size")
        payloads = [each for each in self.delegates if isinstance(each, Payload)]
        return Method(
            self.name,
            buffers,
            max((each.scratch for each in payloads), default=0),
            self._unplanned + sum(each.persistent for each in payloads),
            len(self.delegates),
            self._items,
            tuple(self._calls),
        )

    def subgraph(
        self,
        number: int,
        delegate: Callable[[Table], Payload | str],
        constants: dict[str, float | None],
    ) -> Subgraph:
        self.delegates = list(map(delegate, self._table.tables(7)))
        self._tensors = [self._tensor(kind, value) for kind, value in self._values.all]
        names = [".".join(filter(None, (op.text(0), op.text(1)))) for op in self._table.tables(6)]
        inputs, outputs = (self._table.numbers(slot, "i") for slot in (3, 4))
        for side, ports in (("input", inputs), ("output", outputs)):
            for place, index in enumerate(ports):
                scale, zero_point = (constants.get(f"{side}{place}_{k}") for k in ("scale", "zp"))
                self._port(index, f"{self.name}/{side}{place}")
                self._scale(index, scale if number == 0 else None, zero_point)
        operators: list[Operator] = []
        written = set(inputs)
        for instruction in self.instructions:
            kind, call = instruction.number(0, "B"), instruction.table(1)
            if call is None:
                raise damaged("an instruction is empty")
            if kind in (_KERNEL, _DELEGATE):
                callees = names if kind == _KERNEL else self.delegates
                called = at(callees, call.number(0, "i"), "an operator")
                operators.append(self._operator((number, len(operators)), called, call, written))
        return Subgraph(tuple(self._tensors), tuple(operators), inputs, outputs)

    def _tensor(self, kind: int, value: Table | None) -> Tensor:
        if value and kind in (values.INT_LIST, *values.TENSOR_LISTS):
            self._items += 1 + value.span(0)[1]
        if value is None or kind != values.TENSOR:
            return ABSENT
        shape, order = value.numbers(2, "i"), value.numbers(3, "B")
        if len(shape) > 32 or min(shape, default=0) < 0:
            raise damaged("a tensor has no valid shape")
        more = value.table(9)
        is_external = more is not None and more.number(2, "b") == 1
        if more and is_external:
            self.keys.append(more.text(1))
        type = _TYPES.get(code := value.number(0, "b"), f"type_{code}")
        tensor = replace(
            ABSENT,
            type=type,
            shape=shape,
            signature=(-1,) * len(shape) if value.number(8, "b") else shape,  # then they are maxima
            order=() if order == tuple(range(len(order))) else order,
        )
        is_planned = value.table(6) is not None
        if not is_planned and (is_external or value.number(5, "I")):
            return replace(tensor, data_size=min(max(tensor.size, 1), 1 << 60))
        self._unplanned = min(self._unplanned + (0 if is_planned else tensor.size), 1 << 60)
        return tensor

    def _port(self, index: int, name: str) -> None:
        tensor = at(self._tensors, index, "a value")
        if not tensor.type:
            type = _SCALARS.get(self._values[index][0], "variant")
            tensor = replace(tensor, type=type, shape=(), signature=())
        self._tensors[index] = replace(tensor, name=name)

    def _scale(self, index: int, scale: float | None, zero_point: float | None) -> None:
        if scale and not (tensor := self._tensors[index]).is_float and abs(zero_point or 0) < 2**32:
            zero = int(zero_point or 0)
            self._tensors[index] = replace(tensor, scales=1, scale=float(scale), zero_point=zero)

    def _operator(
        self, key: tuple[int, int], called: Payload | str, call: Table, written: set[int]
    ) -> Operator:
        """Make an Operator of a call, and note what it is given.

        A kernel's last argument is what it returns. A delegate's arguments are not marked, so its
        outputs are the tensors that nothing has written yet.
        """
        arguments = call.numbers(1, "i")
        type = called if isinstance(called, str) else ETHOS_U
        is_kernel = type != ETHOS_U and type not in self.delegates
        tensors = self._tensors_among(arguments)
        fresh = [i for i in tensors if i not in written and not self._tensors[i].constant]
        returned = self._tensors_among(arguments[-1:]) if is_kernel else []
        outputs = tuple(dict.fromkeys(returned or fresh or tensors[-1:]))
        self._buffer.spend(len(type) + len(self.name) + len(outputs) * len(tensors) // 64)
        scratch: list[int] = []
        if type.startswith(cortex_m.NAMESPACE):
            scratch = [i for i in fresh if self._tensors[i].type == "uint8" and i not in outputs]
        not_inputs = {*outputs, *scratch}
        inputs = tuple(index for index in tensors if index not in not_inputs)
        written.update(outputs)
        custom = type not in self.delegates and type.partition("::")[0] not in _NAMESPACES
        op = Operator(*key, type, self.name, custom, inputs, outputs, (), "NONE", (), 0)
        if op.converts and len(arguments) > 2 and inputs and outputs:
            integers = outputs[0] if op.converts == "QUANTIZE" else inputs[0]
            self._scale(integers, *map(self._values.number, arguments[1:3]))
        if cortex_m.layer(op):
            self._calls.append(cortex_m.call(op, arguments, scratch, self._values, self._tensors))
        else:
            ports = None if isinstance(called, str) else called.ports
            self._calls.append(Call(arguments, npu_ports=ports))
        return op

    def _tensors_among(self, arguments: Sequence[int]) -> list[int]:
        given: list[int] = []
        for index in arguments:
            kind, value = self._values[index]
            given += value.numbers(0, "i") if value and kind in values.TENSOR_LISTS else (index,)
        return [i for i in given if i >= 0 and at(self._tensors, i, "a value").type]
