"""What a rule looks at. Each fact is there, or an Unknown stands in its place."""

import math
from collections import Counter
from functools import cached_property
from typing import Any, TypeVar

from msgspec import Struct

from mlia_gate.data.facts import (
    Build,
    Conversion,
    Deviation,
    Disagreement,
    Labelled,
    Memory,
    OutputChoice,
    Score,
    Tosa,
)
from mlia_gate.data.graph import Dialect, Graph, Hidden, Operator, Port
from mlia_gate.data.results import Metrics, Op
from mlia_gate.data.targets import Target
from mlia_gate.errors import Unknown
from mlia_gate.formats import networks
from mlia_gate.formats.c.findings import Declaration
from mlia_gate.system.contents import Snapshot

_Fact = TypeVar("_Fact")
UNMEASURED = Unknown("unchecked", "it was not measured.")
NO_SAMPLES = Unknown(
    "unchecked", 'it has no samples. Add `samples = "data/test.npz"` to the policy.'
)
_HIDDEN: dict[Hidden, str] = {
    "weights": "how its weights are quantized",
    "scales": "the scales of its integer inputs and outputs",
    "arithmetic": "what its delegates compute in",
}
NO_BASE = Unknown("inapplicable", "there is no base to compare with; pass `--base REF`")


def need(fact: _Fact | Unknown) -> _Fact:
    if isinstance(fact, Unknown):
        raise fact.with_traceback(None)
    return fact


def known(fact: _Fact | Unknown) -> _Fact | None:
    return None if isinstance(fact, Unknown) else fact


class Network(Struct, frozen=True, dict=True):
    """One version of a model, as the file that the engines are given."""

    graph: Graph | Unknown
    file: Snapshot | None = None
    conversion: Conversion | Unknown | None = None  # for a Keras file or a SavedModel
    unconverted: Snapshot | None = None  # that file or folder itself

    @cached_property
    def macs(self) -> dict[tuple[int, int], int | None]:
        graph = known(self.graph)
        return networks.macs(graph) if graph else {}

    def differs_from(self, other: "Network") -> bool:
        """Tell whether another version has other bytes. One that could not be read may have."""
        return other is not self and not (self.file and self.file == other.file)

    @property
    def sha256(self) -> str | None:
        """The digest of the model's own bytes: what an array holds, or the unconverted file."""
        file = self.unconverted or self.file
        return file.digest if file else None

    @property
    def dialect(self) -> Dialect:
        return "tflite" if isinstance(self.graph, Unknown) else self.graph.dialect


class Derivation(Struct, frozen=True, kw_only=True):
    """How a generated file stands to its source."""

    source: str
    source_network: Network = Network(UNMEASURED)
    is_given: bool = False  # the policy names that source
    is_converted: bool = False  # that source is a Keras file or a SavedModel
    holds_its_bytes: bool = False
    should_hold_its_bytes: bool = False  # no compiler or converter lies between them
    is_uncompiled_copy: bool = False  # it is for an NPU, and only its name is that of Vela's output
    original: str = ""  # for Vela's output, the uncompiled model in its chain of sources
    tried_on: tuple[Target, ...] = ()  # the targets that the original was compiled for again
    made_on: tuple[Target, ...] = ()  # those where that gave this very file
    is_left_behind: bool | Unknown = False  # since the base, the source changed and it did not
    # The gate's Vela makes the base's file of the base's source, and does not make this one.
    has_stopped_matching: bool | Unknown = False
    is_mixed_by_merge: bool = False  # it is as one parent has it, and its source as another has


class Subject(Struct, frozen=True, dict=True):
    """One model on one target, or on none."""

    name: str
    network: Network
    target: Target | None = None
    has_own_temp_pool: bool = False  # without a limit of its own, it counts as part of the arena
    has_resolver_rule: bool = False  # which then decides on the custom operators
    placement: Build | Unknown = UNMEASURED
    figures: Build | Unknown = UNMEASURED
    tosa: Tosa | Unknown = UNMEASURED
    samples: Snapshot | Unknown = NO_SAMPLES
    scored_by: tuple[str, ...] = ()  # the figures that the model's rules take from its samples
    output: OutputChoice | Unknown = None
    min_recall: float | None = None  # while this limit holds, no score has to beat a constant
    score: Score | Unknown = UNMEASURED
    disagreement: Disagreement | Unknown | None = UNMEASURED  # None where the runtimes agree
    delegated: list[int] | Unknown = UNMEASURED  # to XNNPACK, of the first subgraph's operators
    old: "Subject | Unknown" = NO_BASE  # the same model before the change
    base_name: str = ""
    derivation: Derivation | Unknown | None = None  # if it has a source
    declaration: Declaration | Unknown | None = None  # of a C array
    is_linked: bool = False  # it is an array with nothing for an NPU, and is deployed as it is
    unused_npus: tuple[Target, ...] = ()  # the targets that it is therefore not judged on
    lost_targets: tuple[Target, ...] = ()  # that its old version ran on, and it is not compiled for
    lost_limits: Unknown | None = None  # an override no longer matches it, since it has moved

    @property
    def graph(self) -> Graph:
        return need(self.network.graph)

    @property
    def conversion(self) -> Conversion | None:
        return need(self.network.conversion)

    @property
    def build(self) -> Build:
        return need(self.placement)

    @property
    def memory(self) -> Memory:
        return need(need(self.figures).memory or UNMEASURED)

    @property
    def on_npu(self) -> bool:
        """Whether its placement on an NPU is known."""
        return bool(self.target and self.target.board and known(self.placement))

    @property
    def modified(self) -> bool:
        """Whether it has an old version that is known to differ."""
        return isinstance(self.old, Subject) and self.network.differs_from(self.old.network)

    def ports(self) -> tuple[tuple[Port, ...], tuple[Port, ...]]:
        source = self.conversion
        return (source.inputs, source.outputs) if source else self.graph.ports()

    def require(self, fact: Hidden) -> None:
        """For a rule that would pass only because the file does not show this."""
        graph = known(self.network.graph)
        if graph and fact in graph.hides:
            raise Unknown("hidden", f"the file does not show {_HIDDEN[fact]}")

    def cpu_operators(self) -> list[Operator]:
        return [self.graph.operator(placed.subgraph, placed.index) for placed in self.build.cpu_ops]

    @cached_property
    def cpu_ops(self) -> tuple[Op, ...]:
        """The operators on the CPU with their reasons, the new ones marked."""
        operators, new = self.cpu_operators(), set()
        if (base := known(self.old)) and known(base.placement):
            new = _newcomers(operators, base.cpu_operators())
        work = self.build.cpu_work
        costs = {(0, layer.index): layer.instructions for layer in work.layers} if work else {}
        return tuple(
            Op(*op.key, op.type, op.name, placed.reasons, op.key in new, costs.get(op.key))
            for op, placed in zip(operators, self.build.cpu_ops, strict=True)
        )

    def cpu_macs(self) -> list[int | None]:
        return [self.network.macs[placed.subgraph, placed.index] for placed in self.build.cpu_ops]

    @cached_property
    def metrics(self) -> Metrics:
        graph, counts = known(self.network.graph), list(self.network.macs.values())
        if graph is None:
            return Metrics()
        found: dict[str, Any] = {
            "operators": None if graph.compiled or graph.backends else len(counts),
            "macs": None if None in counts else sum(filter(None, counts)),
        }
        if self.on_npu:
            found |= {"cpu_operators": len(self.build.cpu_ops), "npu_segments": self.build.segments}
            found["npu_ratio"], found["npu_mac_ratio"] = self._ratios(found["macs"])
        build = known(self.figures)
        if memory := build and build.memory:
            found |= {"sram_bytes": memory.sram, "sram_needed_bytes": _sram_needed(memory)}
            found |= {"arena_bytes": memory.arena, "arena_needed_bytes": memory.arena_needed}
            found |= {"flash_bytes": memory.flash, "scratch_bytes": memory.scratch}
            found["temp_pool_bytes"] = memory.temp_pool
            if memory.temp_pool and not self.has_own_temp_pool:
                found["arena_needed_bytes"] += memory.temp_pool
        if build and (speed := build.performance):
            found["npu_cycles"] = speed.cycles
            if build.segments:
                found["weights_bytes"] = speed.weights
                found["npu_latency_ms"] = 1000 * speed.cycles / speed.clock_hz
        if (taken := known(self.delegated)) is not None:
            found["xnnpack_ratio"] = len(taken) / len(counts) if counts else 0.0
        return Metrics(**found, **self._cpu_figures(found.get("npu_latency_ms")), **self._scores())

    def _cpu_figures(self, npu_time: float | None) -> dict[str, Any]:
        """The CPU's instructions, and the whole time if both of its parts are known."""
        build = known(self.placement)
        count = build.cpu_work.instructions if build and build.cpu_work else None
        if not (build and self.target) or count is None:
            return {}
        times = npu_time if build.segments else 0.0, self.target.cpu_time(count)
        latency = None if None in times else sum(filter(None, times))
        return {"cpu_instructions": count, "latency_ms": latency}

    def _scores(self) -> dict[str, Any]:
        score, found = known(self.score), dict[str, float]()
        if score is None:
            return {}
        if isinstance(score.labelled, Labelled):
            found |= {"accuracy": score.labelled.accuracy, "recall": score.labelled.recall}
        errors = {"output_error": score.relative_error, "absolute_error": score.absolute_error}
        for name, error in errors.items():
            if isinstance(error, Deviation) and math.isfinite(error.of_model):
                found[name] = error.of_model
        # A one-hot `y` gives both, so the rules say which is meant.
        return {name: found[name] for name in found if name in (self.scored_by or found)}

    def _ratios(self, macs: int | None) -> tuple[float | None, float | None]:
        """The NPU's share of the operators, and of the multiply-accumulates."""
        total, on_cpu = len(self.network.macs), self.cpu_macs()
        if self.graph.compiled:
            return (None, None) if on_cpu else (1.0, 1.0)
        if self.graph.is_final:
            return 0.0, 0.0
        ratio = (total - len(on_cpu)) / total if total else 0.0
        if not on_cpu or macs == 0:
            return ratio, ratio
        return ratio, macs and (macs - sum(filter(None, on_cpu))) / macs


def _sram_needed(memory: Memory) -> int | None:
    if memory.temp_pool is not None:
        return memory.temp_pool + (memory.arena_needed or 0) if memory.arena_in_sram else None
    if not memory.arena_in_sram and memory.arena is not None:
        return memory.sram
    if memory.arena is None or memory.arena_needed is None:
        return None
    return max(memory.sram or 0, memory.arena) + memory.arena_needed - memory.arena


def _newcomers(now: list[Operator], before: list[Operator]) -> set[tuple[int, int]]:
    """For each type, as many operators as it gained, those with an unseen name first."""
    seen = {(op.type, op.name) for op in before}
    room = Counter(op.type for op in before)
    new = set()
    for op in sorted(now, key=lambda op: (op.type, op.name) not in seen):
        room[op.type] -= 1
        if room[op.type] < 0:
            new.add(op.key)
    return new
