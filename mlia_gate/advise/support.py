"""What a target supports."""

from mlia_gate.data import kernel_table
from mlia_gate.data.targets import Target
from mlia_gate.engines import installed
from mlia_gate.errors import GateError
from mlia_gate.gate.session import Session, Task
from mlia_gate.policy.settings import Limits
from mlia_gate.rules import cortex_a
from mlia_gate.system.cache import Cache
from mlia_gate.system.files import Scratch
from mlia_gate.system.workers import Failure


def operators(target: Target) -> dict[str, list[str]]:
    """Each operator, with its constraints."""
    if target.kind == "cortex-m":
        kernels = kernel_table.BUILTIN | kernel_table.CUSTOM
        return {
            name: [f"Registered by {kernel.method}()"]
            + [f"Input types: {', '.join(kernel.types)}"] * bool(kernel.types)
            for name, kernel in sorted(kernels.items())
        }
    if target.board is None:
        return {
            name: [f"Fused activations: {', '.join(fused)}"] if fused else []
            for name, fused in sorted(cortex_a.SUPPORTED.items())
        }
    with Scratch() as scratch:
        session = Session(Cache(), scratch, Limits(), None, None)
        key = session.cache.key(
            "constraints", target.board.family, installed.version(installed.VELA)
        )
        task = Task(
            key, "Vela", "vela.compiler.constraints", (target.board,), dict[str, list[str]], 0
        )
        table: dict[str, list[str]] | Failure = session.fetch([task])[key]
    if isinstance(table, Failure):
        raise GateError(table.reason)
    return {
        name: [" ".join(line.split()) for line in lines]
        for name, lines in table.items()
        if name not in target.board.ignore_ops
    }
