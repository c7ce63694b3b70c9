"""The report: all that any output format shows. Its JSON form is a public format."""

from collections import Counter
from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

from mlia_gate.system.files import encodable

FORMAT_VERSION = 1

Status = Literal["pass", "fail", "warn", "waived", "skipped", "error"]
URGENCY: tuple[Status, ...] = ("error", "fail", "warn", "waived", "pass", "skipped")
NOTABLE = URGENCY[: URGENCY.index("pass")]  # these need a reader
BLOCKING = URGENCY[: URGENCY.index("warn")]  # these keep a change from being merged
Verdict = Literal["pass", "fail", "error"]
EXIT_CODES: dict[Verdict, int] = {"pass": 0, "fail": 1, "error": 2}
_OF_THE_FILE = ("readable", "converts-to-tflite", "compiled-for-target")


class Op(Struct, frozen=True):
    """An operator of the source model, and why it is being pointed at."""

    subgraph: int | None  # None, with the index, where the engine gave no place
    index: int | None
    type: str
    name: str
    reasons: tuple[str, ...] = ()
    new: bool = False  # it fell to the CPU in this change
    cpu_instructions: int | None = None  # an estimate of what it costs there


class Metrics(Struct, frozen=True):
    """A figure that is unknown is None, never 0."""

    operators: int | None = None
    cpu_operators: int | None = None
    npu_ratio: float | None = None
    npu_mac_ratio: float | None = None
    npu_segments: int | None = None
    macs: int | None = None
    sram_bytes: int | None = None
    sram_needed_bytes: int | None = None
    arena_bytes: int | None = None
    arena_needed_bytes: int | None = None
    flash_bytes: int | None = None
    weights_bytes: int | None = None
    npu_cycles: int | None = None
    npu_latency_ms: float | None = None
    scratch_bytes: int | None = None
    temp_pool_bytes: int | None = None
    accuracy: float | None = None
    output_error: float | None = None
    recall: float | None = None  # of the weakest class
    absolute_error: float | None = None
    xnnpack_ratio: float | None = None
    cpu_instructions: int | None = None
    latency_ms: float | None = None  # of the NPU and the CPU together


class Origin(Struct, frozen=True):
    """Where a limit was found."""

    name: str  # empty if a pattern found it
    file: str
    line: int  # 0 for a symbol of an ELF file

    @property
    def place(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file

    def __str__(self) -> str:
        return f"`{self.name}` in `{self.place}`" if self.name else f"the value in `{self.place}`"

    def advice(self, needed: float) -> str:
        """Say how to raise the limit."""
        subject = f"`{self.name}`" if self.name else "the value"
        place = f"`{self.file}`, line {self.line}" if self.line else f"`{self.file}`"
        if self.file == "defines":
            change = f"at least {needed:.0f} in the build"
        elif any(sign in self.name for sign in ("+", "*", "(", " - ", " / ", "<<")):
            change = f"come to at least {needed:.0f}. See {place}"
        elif not self.line:
            change = f"at least {needed:.0f} bytes long, and build {place} again"
        else:
            change = f"at least {needed:.0f} in {place}"
        return f"If the board has the room, make {subject} {change}."


class Bounds(Struct, frozen=True):
    """What the narrowest waiver of a failure states."""

    sha256: str | None = None  # of the model's bytes
    operators: tuple[str, ...] = ()  # for `up-to`
    up_to: int | float | None = None  # the figure of a total, in bytes or in milliseconds
    over_by: int | None = None  # in bytes, or for a resolver in kernels


class Check(Struct, frozen=True):
    rule: str
    status: Status
    message: str
    value: int | float | None = None  # for a rule with a number: the figure and its limit
    limit: int | float | None = None
    ops: tuple[Op, ...] = ()
    advice: tuple[str, ...] = ()
    code: tuple[str, ...] = ()  # lines to paste
    blocking: bool = True  # False for a limit under [warnings]
    figure: str | None = None  # the field of Metrics that it is about
    origin: Origin | None = None  # of a limit that was read from the firmware
    waiver: Bounds | None = None  # for a failure that a narrow waiver can cover
    base_limit: int | float | None = None  # how far a rule against the base lets the figure go

    @property
    def bound(self) -> float | None:
        """The limit on its figure, of whichever kind."""
        return self.base_limit if self.limit is None else self.limit


class Layer(Struct, frozen=True):
    """One row of the table of all operators."""

    subgraph: int
    index: int
    type: str
    name: str
    inputs: tuple[tuple[int, ...], ...]  # the shapes of its inputs, constants aside
    outputs: tuple[tuple[int, ...], ...]
    after: tuple[int, ...]  # the indices of the operators in its subgraph that feed it
    runs_on: Literal["npu", "cpu"] | None
    macs: int | None = None
    cycles: int | None = None
    utilization: float | None = None  # of the NPU's MAC units, 0 to 1
    memory_bound: bool = False
    sram_bytes: int | None = None  # in use while it runs
    step: int | None = None  # its place in Vela's schedule
    tosa: bool | None = None
    tosa_operation: str = ""  # its name and attributes in MLIR, where the engine gives them
    cpu_instructions: int | None = None
    costed_as: str = ""  # what those are the instructions of, if its own kernel was not measured


class MovedLayer(Struct, frozen=True):
    """A layer whose place, time or memory differs from the old version's."""

    subgraph: int
    index: int | None  # None if it was removed
    type: str
    name: str
    changes: tuple[str, ...] = ()  # such as "stride 2 → 4"
    figures: dict[str, tuple[int, int]] = {}  # each that moved, before and after


class MemoryArea(Struct, frozen=True):
    name: str
    used_bytes: int
    traffic_bytes: int  # read and written in one inference


class Trial(Struct, frozen=True):
    """A change that was tried by compiling again."""

    change: str
    metrics: Metrics | None  # None where it could not be measured
    fixes: tuple[str, ...] = ()  # the failed rules that would then hold
    note: str = ""
    breaks: tuple[str, ...] = ()  # the rules that hold today, and would then fail


class Result(Struct, frozen=True):
    """One model on one target, or with no target the model's rules that need none."""

    model: str
    target: str | None
    metrics: Metrics = Metrics()
    base_metrics: Metrics | None = None
    cpu_ops: tuple[Op, ...] = ()
    checks: tuple[Check, ...] = ()
    advice: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    layers: tuple[Layer, ...] = ()
    memory: tuple[MemoryArea, ...] = ()
    what_if: tuple[Trial, ...] = ()
    tosa_operators: tuple[str, ...] = ()
    vela: str | None = None  # the release that gave its figures
    compiled_by: str | None = None  # the release that a compiled file says made it
    memory_mode: str | None = None  # that a compiled file says it was made for
    members: tuple[str, ...] | None = None  # if `model` is the name of a total, what it adds up
    moved_layers: tuple[MovedLayer, ...] = ()  # those that moved most since the base
    source: str | None = None  # the model that this file is generated from
    shares: dict[str, dict[str, int | float]] = {}  # of a total: by figure, what each member takes

    @property
    def order(self) -> tuple[bool, str]:
        """Totals follow the models."""
        return self.members is not None, self.model

    @property
    def status(self) -> Status:
        """The status that most needs attention."""
        found = {check.status for check in self.checks}
        return next((status for status in NOTABLE if status in found), "pass")


class Rename(Struct, frozen=True):
    old: str
    new: str
    guessed: bool = False  # neither git nor equal bytes show the rename


class Changes(Struct, frozen=True):
    """What differs from the base, apart from the figures."""

    ref: str  # the base, as shown to people
    added: tuple[str, ...] = ()
    removed: tuple[str, ...] = ()
    modified: tuple[str, ...] = ()
    renamed: tuple[Rename, ...] = ()
    loosened: tuple[str, ...] = ()  # how the policy was weakened
    vela: tuple[str, ...] = ()  # where `vela-version` changed
    not_in_git: tuple[str, ...] = ()  # git ignores these, so it is unknown whether they changed


class Shard(Struct, frozen=True):
    index: int  # from 1
    count: int
    plan: str  # a digest of the whole work, which is equal in shards that belong together


class Acceptance(Struct, frozen=True):
    """The arguments with which `mlia-gate waive` accepts a run's failures against the base."""

    options: tuple[str, ...]  # that name the run's policy, its targets and its base
    rules: tuple[str, ...]
    models: tuple[str, ...]  # from the run's working directory


class Report(Struct, frozen=True):
    version: int
    verdict: Verdict
    results: tuple[Result, ...]
    errors: tuple[str, ...] = ()  # what went wrong outside any one model
    warnings: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    changes: Changes | None = None
    shard: Shard | None = None
    folder: str = ""  # from the repository's root to where `model` paths start
    engines: dict[str, str] = {}
    acceptances: tuple[Acceptance, ...] = ()  # several only if different runs were merged

    def __bool__(self) -> bool:
        return self.verdict == "pass"

    @property
    def exit_code(self) -> int:
        return EXIT_CODES[self.verdict]

    def counts(self) -> Counter[Status]:
        """How many checks have each status. An error outside any model counts as one."""
        counts = Counter(check.status for result in self.results for check in result.checks)
        counts["error"] += len(self.errors)
        return counts

    @property
    def judged(self) -> bool:
        """Not so for what `explain` writes: one model, and no rule. That is no pass."""
        checks = [check for result in self.results for check in result.checks]
        return bool(
            self.verdict != "pass"
            or len({result.model for result in self.results}) != 1
            or any(check.rule not in _OF_THE_FILE or check.status != "pass" for check in checks)
            or self.warnings  # as when the policy exempts the model from every rule
        )

    def changed(self) -> bool:
        """Whether any model, or the policy's strictness, differs from the base."""
        if self.changes is None:
            return False
        return self.changes != Changes(self.changes.ref, not_in_git=self.changes.not_in_git)


def verdict_of(results: Iterable[Result], errors: tuple[str, ...]) -> Verdict:
    statuses = {result.status for result in results}
    if errors or "error" in statuses:
        return "error"
    return "fail" if "fail" in statuses else "pass"


def with_vela(engines: dict[str, str], results: Iterable[Result]) -> dict[str, str]:
    """Name the releases of Vela that gave figures, if any did, in place of the gate's own."""
    used = sorted({result.vela for result in results if result.vela})
    return engines | {"ethos-u-vela": ", ".join(used)} if used else engines


def error_report(message: str) -> Report:
    """The report of a run that could not start."""
    return Report(FORMAT_VERSION, "error", (), errors=(encodable(message),))
