"""What can still stop a model whose operators are all registered."""

import re
from collections.abc import Iterator

from mlia_gate.data.graph import Graph, Operator
from mlia_gate.data.units import plural
from mlia_gate.engines.micro import kernels
from mlia_gate.errors import GateError
from mlia_gate.formats.c.findings import Interpreter, Resolver
from mlia_gate.rules.rule import Finding, fails, pointed_at
from mlia_gate.rules.subject import Subject

_DEFINES = "Give the `defines` of your build with this rule, or `defines = []` for none."


def wrong_kernels(subject: Subject, path: str, resolver: Resolver) -> Iterator[Finding]:
    """Fail each operator whose call picks CMSIS-NN's kernel for other types.

    In a build with the reference kernels, each such function gives the one for all types.
    """
    if subject.target and subject.target.builds == ("reference",):
        return
    for op in subject.cpu_operators():
        calls = [call for call in resolver.calls if call.registers == kernels.method(op)]
        unfit = [call for call in calls if not _takes(call.kernel, subject.graph, op)]
        if not unfit:
            continue
        types = " or ".join(tensor.type for tensor in subject.graph.outputs_of(op)[:1])
        given = f"`{unfit[0].kernel}()` on line {unfit[0].line}"
        fault = f"`{path}` gives {given}, which runs no {types} {op.type}"
        if len(unfit) < len(calls):
            raise GateError(f"{fault}, and another kernel elsewhere. Keep one call. {_DEFINES}")
        yield fails(
            fault,
            [pointed_at(op, "Its kernel is for other types")],
            "Register the kernel for all types:",
            code=(f"{resolver.access}{unfit[0].registers}();",),
        )


def _takes(kernel: str, graph: Graph, op: Operator) -> bool:
    """Tell whether a function such as `Register_SOFTMAX_INT8_INT16` suits an operator."""
    match = re.fullmatch(r"Register_\w+?_INT(4|8|16)(?:_INT(16))?", kernel)
    inputs, outputs = graph.inputs_of(op), graph.outputs_of(op)
    if not (match and inputs and outputs):
        return True
    if match[1] == "4":  # of the weights
        return any(tensor.type == "int4" for tensor in inputs)
    data = inputs[2] if op.type == "TRANSPOSE_CONV" and len(inputs) > 2 else inputs[0]
    return (data.type, outputs[0].type) == (f"int{match[1]}", f"int{match[2] or match[1]}")


def no_room_for_state(
    subject: Subject, path: str, resolver: Resolver, interpreters: list[Interpreter]
) -> Finding | None:
    """Fail a model with resource variables, if the interpreter is not given room for them."""
    handles = [op for op in subject.cpu_operators() if op.type == "VAR_HANDLE"]
    own = [each for each in interpreters if resolver.variable in each.resolver]
    if not (handles and (built := own or interpreters)):
        return None
    count = len({op.settings for op in handles})
    given = [each for each in built if each.has_variables]
    if own and 0 < len(given) < len(own):
        raise GateError(
            f"only some interpreters in `{path}` get `MicroResourceVariables`. {_DEFINES}"
        )
    if any(each.room is None or each.room >= count for each in given):
        return None
    if not given and any(each.has_variables is None for each in built):
        raise GateError(
            f"the gate cannot tell whether the interpreter in `{path}` is given "
            "`MicroResourceVariables`. Create them there, or give their `include-dirs`."
        )
    fault = f"has room for {given[0].room}" if given else "is not given `MicroResourceVariables`"
    return fails(
        f"the model has {plural(count, 'resource variable')}, and the interpreter in "
        f"`{path}` {fault}",
        [pointed_at(handles[0], "Holds state")],
        "Build the interpreter like this:",
        code=(
            "auto* allocator = tflite::MicroAllocator::Create(arena, arena_size);",
            f"auto* variables = tflite::MicroResourceVariables::Create(allocator, {count});",
            f"tflite::MicroInterpreter interpreter(model, {resolver.variable}, allocator, "
            "variables);",
        ),
    )
