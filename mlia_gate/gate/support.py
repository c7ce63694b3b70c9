"""What a target supports."""

from mlia_gate import engines
from mlia_gate.cache import Cache
from mlia_gate.errors import GateError
from mlia_gate.files import Scratch
from mlia_gate.gate.session import Session, Task
from mlia_gate.model import kernel_table
from mlia_gate.policy.settings import Limits
from mlia_gate.rules import cortex_a
from mlia_gate.targets import Target
from mlia_gate.workers import Failure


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
        key = session.cache.key("constraints", target.board.family, engines.version(engines.VELA))
        task = Task(key, "Vela", "vela.constraints", (target.board,), dict[str, list[str]], 0)
        table: dict[str, list[str]] | Failure = session.fetch([task])[key]
    if isinstance(table, Failure):
        raise GateError(table.reason)
    return {
        name: [" ".join(line.split()) for line in lines]
        for name, lines in table.items()
        if name not in target.board.ignore_ops
    }
