"""Find the part of a TensorFlow graph that will run, and refuse it if it reaches outside."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from tensorflow.python.framework import op_def_registry

from mlia_gate.errors import ModelError

# An operation with side effects is refused unless it is known to keep them in memory.
_HARMLESS_STATEFUL = re.compile(
    r"Var(HandleOp|IsInitializedOp|iable(V2|Shape)?)|(Read|Assign(Add|Sub)?)VariableOp"
    r"|Resource(Gather|Scatter|StridedSlice)\w*|DisableCopyOnRead|TemporaryVariable"
    r"|StatefulPartitionedCall|If|While|Case|Assert|CheckNumerics(V2)?|Print|Timestamp"
    r"|Random\w+|Stateful(Uniform|Standard|Truncated|Random)\w+|StatelessRandomGetAlg|Rng\w+"
    r"|(Parameterized)?TruncatedNormal|Multinomial|SampleDistortedBoundingBox(V2)?"
    r"|\w*HashTable\w*|LookupTable\w+|InitializeTable(V2)?|TensorArray\w*|Stack\w*"
    r"|Empty|DeepCopy|GuaranteeConst|DeviceIndex|CudnnRNN(V\d)?"
)
# These are not marked as having side effects, but reach files, Python or the network.
_HARMFUL_STATELESS = re.compile(
    r"^_|^Copy(Host)?$|File|Reader|PyFunc|Dataset|Debug|ImmutableConst|Vocab|Proto|Remote|Rpc"
    r"|Mlir|Xla(Call|Custom|Launch|Host|Send|Recv)|TPU|TRT|Tf[Rr]t|Ifrt"
)
_STREAMS = (b"stdout", b"stderr", b"log(info)", b"log(warning)", b"log(error)")
_CALLS = ("PartitionedCall", "StatefulPartitionedCall")
_COPIES = ("Identity", "PlaceholderWithDefault")


def node_of(tensor: str) -> str:
    return tensor.removeprefix("^").partition(":")[0]


def called(node: Any) -> Iterator[str]:
    """The names that may stand for functions: the operation itself, and those in attributes."""
    yield node.op
    pending = [node.attr[key] for key in sorted(node.attr)]
    while pending:
        value = pending.pop()
        for function in [value.func] if value.HasField("func") else value.list.func:
            yield function.name
            pending += [function.attr[key] for key in sorted(function.attr)]


def _arguments(node: Any, function: Any) -> list[tuple[str, str]]:
    """Pair a function's parameters with a call's inputs, where the pairing is beyond doubt."""
    parameters = function.signature.input_arg
    names = [parameter.name for parameter in parameters]
    plain = (
        node.op in _CALLS
        and list(called(node)) == [node.op, function.signature.name]
        and not any(parameter.number_attr or parameter.type_list_attr for parameter in parameters)
        and len(set(names) - {inner.name for inner in function.node_def}) == len(names)
    )
    return list(zip(names, node.input, strict=False)) if plain else []


class Reach:
    """The nodes and functions that were checked. Nothing else may be handed to TensorFlow."""

    def __init__(self, graph: Any) -> None:
        self.all_nodes = {node.name: node for node in graph.node}
        self.all_functions = {item.signature.name: item for item in graph.library.function}
        self.nodes: dict[str, Any] = {}
        self.functions: dict[str, Any] = {}
        self.unknown: dict[str, str] = {}  # operations that TensorFlow lacks, and a node of each
        self._checked: set[tuple[str, frozenset[str]]] = set()

    def add(self, where: str, tensors: Iterable[str], checkpoint: str = "") -> None:
        """Check all that `tensors` depend on. `checkpoint` is fed with the variables' path."""
        found: dict[str, Any] = {}
        pending = [node_of(tensor) for tensor in tensors]
        while pending:
            name = pending.pop()
            if name not in self.all_nodes:
                raise ModelError(f"its graph is damaged: `{name}` is missing. Export it again.")
            if name not in found:
                found[name] = self.all_nodes[name]
                pending += map(node_of, found[name].input)
        self._check(where, list(found.values()), frozenset([checkpoint] if checkpoint else []))
        self.nodes |= found

    def _check(self, where: str, nodes: list[Any], paths: frozenset[str]) -> None:
        """`paths` names the values that are certain to be the path of the model's variables."""
        copies = {node.name: node.input[0] for node in nodes if node.op in _COPIES and node.input}

        def is_path(tensor: str) -> bool:
            for _ in range(len(copies)):
                if node_of(tensor) not in paths:
                    tensor = copies.get(node_of(tensor), tensor)
            return node_of(tensor) in paths and not tensor.startswith("^")

        for node in nodes:
            restores = node.op == "RestoreV2" and any(map(is_path, node.input[:1]))
            if not restores and not self._is_harmless(node):
                raise ModelError(
                    f"{where} runs `{node.op}` (at `{node.name}`), which may reach files or "
                    "Python, so the model was not loaded. Export it without that operation, or "
                    "convert it yourself and check the `.tflite`."
                )
            for name in filter(self.all_functions.__contains__, called(node)):
                function = self.functions[name] = self.all_functions[name]
                passed = frozenset(
                    argument
                    for argument, value in (_arguments(node, function) if paths else ())
                    if is_path(value)
                )
                if (name, passed) not in self._checked:
                    self._checked.add((name, passed))
                    self._check(where, function.node_def, passed)

    def _is_harmless(self, node: Any) -> bool:
        definition = op_def_registry.get(node.op)
        if definition is None:
            if node.op not in self.all_functions:
                self.unknown.setdefault(node.op, node.name)
            return True
        if node.op == "PrintV2":
            return "output_stream" not in node.attr or node.attr["output_stream"].s in _STREAMS
        if definition.is_stateful:
            return bool(_HARMLESS_STATEFUL.fullmatch(node.op))
        return not _HARMFUL_STATELESS.search(node.op)
