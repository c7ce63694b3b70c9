"""What a rule looks at, and what it answers."""

from collections import Counter
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import TypeVar

from msgspec import Struct

from mlia_gate.data.facts import Build, Conversion, Memory, Refusal, Tosa
from mlia_gate.data.graph import Graph, Operator, Port
from mlia_gate.data.results import Metrics, Op
from mlia_gate.data.targets import Target
from mlia_gate.errors import GateError
from mlia_gate.formats.tflite import work
from mlia_gate.system.files import Snapshot
from mlia_gate.system.workers import Failure

_Fact = TypeVar("_Fact", Build, Tosa)


class Finding(Struct, frozen=True):
    holds: bool
    message: str
    ops: tuple[Op, ...] = ()
    advice: tuple[str, ...] = ()
    code: tuple[str, ...] = ()


class Skip(Exception):
    """The rule does not apply to this model. One that cannot be decided raises GateError."""


class Refused(Exception):
    """The engine that the rule needs declined the model, so the rule fails."""


class Hidden(Exception):
    """Compiling removed what the rule needs. The source model has it."""


class Model(Struct, frozen=True, dict=True):
    """A model that has been read, as TFLite."""

    graph: Graph
    digest: str
    file: Snapshot
    conversion: Conversion | None = None

    @cached_property
    def macs(self) -> dict[tuple[int, int], int | None]:
        return {op.key: work.macs(self.graph, op) for op in self.graph.operators()}

    def ports(self) -> tuple[tuple[Port, ...], tuple[Port, ...]]:
        source = self.conversion
        return (source.inputs, source.outputs) if source else self.graph.ports()


class Subject(Struct, frozen=True, dict=True):
    """One model on one target, or on none."""

    model: Model
    target: Target | None
    build_fact: Build | Refusal | Failure | None = None
    tosa_fact: Tosa | Refusal | Failure | Skip | None = None
    tosa_engine: str = ""
    # The same model before the change, or why there is none to compare with.
    base: "Subject | Skip | GateError | None" = None
    base_name: str = ""
    read_text: Callable[[str], str] | None = None  # for a file that the policy names

    @property
    def graph(self) -> Graph:
        return self.model.graph

    @property
    def build(self) -> Build:
        return _answer(self.build_fact)

    @property
    def tosa(self) -> Tosa:
        return _answer(self.tosa_fact)

    @property
    def memory(self) -> Memory:
        if self.build.memory is None:
            raise GateError("its memory was not measured.")
        return self.build.memory

    @property
    def npu(self) -> str:
        """Such as `U55`, or empty."""
        return self.target.board.family if self.target and self.target.board else ""

    def cpu_operators(self) -> list[Operator]:
        graphs = self.graph.subgraphs
        return [graphs[placed.subgraph].operators[placed.index] for placed in self.build.cpu_ops]

    @cached_property
    def cpu_ops(self) -> tuple[Op, ...]:
        """The operators on the CPU with their reasons, the new ones marked."""
        operators, new = self.cpu_operators(), set()
        if isinstance(self.base, Subject) and isinstance(self.base.build_fact, Build):
            new = _newcomers(operators, self.base.cpu_operators())
        return tuple(
            Op(*op.key, op.type, op.name, placed.reasons, op.key in new)
            for op, placed in zip(operators, self.build.cpu_ops, strict=True)
        )

    def cpu_macs(self) -> list[int | None]:
        return [self.model.macs[placed.subgraph, placed.index] for placed in self.build.cpu_ops]

    @cached_property
    def metrics(self) -> Metrics:
        counts = list(self.model.macs.values())
        operators = None if self.graph.compiled else len(counts)
        macs = None if None in counts else sum(filter(None, counts))
        if not isinstance(self.build_fact, Build):
            return Metrics(operators=operators, macs=macs)
        build, on_cpu = self.build_fact, self.cpu_macs()
        ratio = mac_ratio = None
        if self.npu and self.graph.compiled:
            ratio = mac_ratio = None if on_cpu else 1.0
        elif self.npu:
            ratio = (len(counts) - len(on_cpu)) / len(counts) if counts else 0.0
            if not on_cpu or macs == 0:
                mac_ratio = ratio
            elif macs is not None:
                mac_ratio = (macs - sum(filter(None, on_cpu))) / macs
        memory, speed = build.memory, build.performance
        return Metrics(
            operators=operators,
            cpu_operators=len(on_cpu) if self.npu else None,
            npu_ratio=ratio,
            npu_mac_ratio=mac_ratio,
            npu_segments=build.segments if self.npu else None,
            macs=macs,
            sram_bytes=memory.sram if memory else None,
            sram_needed_bytes=_sram_needed(memory) if memory else None,
            arena_bytes=memory.arena if memory else None,
            arena_needed_bytes=memory.arena_needed if memory else None,
            flash_bytes=memory.flash if memory else None,
            weights_bytes=speed.weights if speed and build.segments else None,
            npu_cycles=speed.cycles if speed else None,
            npu_latency_ms=1000 * speed.cycles / speed.clock_hz
            if speed and build.segments
            else None,
        )


def pointed_at(operator: Operator, *reasons: str) -> Op:
    return Op(*operator.key, operator.type, operator.name, reasons)


def kinds_of(ops: Iterable[Op | Operator], most: int | None = None) -> str:
    """Their types, each once."""
    return ", ".join(list(dict.fromkeys(op.type for op in ops))[:most])


def none_of(ops: Iterable[Op], what: str, *advice: str) -> Finding:
    """The finding of a rule that forbids some operators. `what` is their kind: `Flex operator`."""
    ops = tuple(ops)
    if not ops:
        return Finding(True, f"no {what}")
    return Finding(
        False, f"{len(ops)} {what}{'s' * (len(ops) > 1)}: {kinds_of(ops, 10)}", ops, advice
    )


def _answer(fact: _Fact | Refusal | Failure | Skip | None) -> _Fact:
    if isinstance(fact, Refusal):
        raise Refused(fact.reason)
    if isinstance(fact, Skip):
        raise fact
    if fact is None or isinstance(fact, Failure):
        raise GateError(fact.reason if fact else "it was not measured.")
    return fact


def _sram_needed(memory: Memory) -> int | None:
    if not memory.arena_in_sram and memory.arena is not None:
        return memory.sram
    if memory.arena is None or memory.arena_needed is None:
        return None
    return max(memory.sram or 0, memory.arena) + memory.arena_needed - memory.arena


def _newcomers(now: list[Operator], before: list[Operator]) -> set[tuple[int, int]]:
    """For each type, as many operators as it gained, those with an unseen name first."""
    known = {(op.type, op.name) for op in before}
    room = Counter(op.type for op in before)
    new = set()
    for op in sorted(now, key=lambda op: (op.type, op.name) not in known):
        room[op.type] -= 1
        if room[op.type] < 0:
            new.add(op.key)
    return new
