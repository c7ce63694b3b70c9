"""What a target supports."""

from msgspec.structs import replace

from mlia_gate.data import kernel_table
from mlia_gate.data.options import Options, Resources
from mlia_gate.data.targets import Target
from mlia_gate.measure.requests import Constraints
from mlia_gate.measure.session import Session
from mlia_gate.rules import cortex_a
from mlia_gate.rules.subject import need


def operators(target: Target) -> dict[str, list[str]]:
    """Each operator, with its constraints."""
    if target.kind == "cortex-m":
        kernels = kernel_table.BUILTIN | kernel_table.CUSTOM
        return {
            name: [f"Registered by {kernel.method}()"]
            + ([f"Input types: {', '.join(kernel.types)}"] if kernel.types else [])
            for name, kernel in sorted(kernels.items())
        }
    if target.board is None:
        return {
            name: [f"Fused activations: {', '.join(fused)}"] if fused else []
            for name, fused in sorted(cortex_a.SUPPORTED.items())
        }
    with Session(Resources(), Options()) as session:
        table: dict[str, list[str]] = need(
            session.ask(Constraints(replace(target.board, release="")))
        )
    return {
        name: [" ".join(line.split()) for line in lines]
        for name, lines in table.items()
        if name not in target.board.ignore_ops
    }
