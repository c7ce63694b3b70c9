"""The two runtimes, each as a function from inputs to outputs that starts from a fresh state."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mlia_gate.data.graph import Graph
from mlia_gate.errors import GateError

Array = np.ndarray[Any, Any]
Runner = Callable[[Sequence[Array]], list[Array]]
# So large that the system hands it over as zeros, as a static arena is. Some kernels rely on that.
_LEAST_ARENA = 64 << 20


class RuntimeRefusal(GateError):
    """A runtime declined to load or to run the model."""

    def __init__(self, error: object) -> None:
        super().__init__(" ".join(str(error).split())[:300].rstrip("."))


def _is_stateful(graph: Graph) -> bool:
    variables = (tensor.variable for tensor in graph.tensors())
    return any(variables) or any(op.type == "VAR_HANDLE" or op.custom for op in graph.operators())


def interpreter(data: bytes, kernels: str, keep_all: bool = False) -> Any:
    from ai_edge_litert import interpreter as module  # noqa: PLC0415

    try:
        made = module.Interpreter(
            model_content=data,
            num_threads=1,
            experimental_op_resolver_type=module.OpResolverType[kernels],
            experimental_preserve_all_tensors=keep_all,
        )
        made.allocate_tensors()
    except (ValueError, RuntimeError) as error:
        raise RuntimeRefusal(error) from None
    return made


def litert(data: bytes, graph: Graph, inner: Sequence[int] = ()) -> Runner:
    """With its reference kernels, which round as a board does, and alike on every host.

    Given `inner`, it returns those tensors, and takes the optimized kernels, which never abort.
    """
    main = graph.subgraphs[0]

    def start() -> Runner:
        kernels = "BUILTIN_WITHOUT_DEFAULT_DELEGATES" if inner else "BUILTIN_REF"
        made = interpreter(data, kernels, keep_all=bool(inner))

        def run(inputs: Sequence[Array]) -> list[Array]:
            for index, values in zip(main.inputs, inputs, strict=True):
                made.set_tensor(index, values)
            made.invoke()
            return [made.get_tensor(index) for index in inner or main.outputs]

        return run

    return _fresh(start, graph)


def micro(data: bytes, graph: Graph) -> Runner:
    from tflite_micro import runtime  # noqa: PLC0415

    largest = sorted(tensor.size for tensor in graph.tensors() if not tensor.constant)[-64:]
    arena = _LEAST_ARENA + 4 * sum(largest)

    def start() -> Runner:
        made = runtime.Interpreter.from_bytes(data, arena_size=arena)

        def run(inputs: Sequence[Array]) -> list[Array]:
            for number, values in enumerate(inputs):
                made.set_input(values, number)
            made.invoke()
            return [np.array(made.get_output(n)) for n in range(len(graph.subgraphs[0].outputs))]

        return run

    return _fresh(start, graph)


def _fresh(start: Callable[[], Runner], graph: Graph) -> Runner:
    kept: list[Runner] = []
    is_stateful = _is_stateful(graph)

    def run(inputs: Sequence[Array]) -> list[Array]:
        try:
            if is_stateful or not kept:
                kept[:] = [start()]
            return kept[0](inputs)
        except (ValueError, RuntimeError) as error:
            raise RuntimeRefusal(error) from None

    return run
