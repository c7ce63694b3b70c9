"""What a rule is, and what it answers."""

from collections.abc import Callable, Iterable
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from mlia_gate.data.figures import Figure
from mlia_gate.data.graph import Dialect, Operator
from mlia_gate.data.results import Op, Origin
from mlia_gate.data.targets import Target, TargetKind
from mlia_gate.data.units import plural, quoted, show_points, show_ratio
from mlia_gate.errors import GateError, Unknown
from mlia_gate.rules import values
from mlia_gate.rules.subject import Subject

# A field of Subject that an engine fills. Without one, a rule goes by the graph alone.
Need = Literal["placement", "figures", "tosa", "score", "agreement", "delegated"]
RUNS: tuple[Need, ...] = ("score", "agreement", "delegated")  # these run the model
NPU: tuple[TargetKind, ...] = ("ethos-u",)
MICRO: tuple[TargetKind, ...] = ("ethos-u", "cortex-m")
_DIALECTS = {"tflite": "a TFLite model", "executorch": "an ExecuTorch program"}


class Advice(Struct, frozen=True):
    remedy: str
    about: str = ""  # the operators that it is for, as the start of a sentence


class Shortfall(Struct, frozen=True):
    """All that keeps a rule from holding: some types of operator, an excess, or both."""

    operators: tuple[str, ...] = ()
    excess: float = 0

    def includes(self, other: "Shortfall") -> bool:
        names = {name.upper() for name in self.operators}
        has_operators = all(name.upper() in names for name in other.operators)
        return has_operators and other.excess <= self.excess


class Finding(Struct, frozen=True):
    holds: bool
    message: str
    ops: tuple[Op, ...] = ()
    advice: tuple[Advice, ...] = ()
    code: tuple[str, ...] = ()  # lines to paste
    # None for a fault of another kind. An Unknown says why the rule may have further faults.
    shortfall: Shortfall | Unknown | None = None
    base_limit: float | None = None  # how far a rule against the base lets its figure go


# It raises Unknown when it has no answer. A check with no key returns None where it has no say.
_Test = Callable[[Subject, Any], Finding | None]


class Rule(Struct, frozen=True, eq=False):
    test: _Test
    name: str
    summary: str  # it holds when ...
    kind: values.Kind = values.FLAG
    example: str = "true"  # in TOML
    targets: tuple[TargetKind, ...] = ()  # empty for a rule that needs no target
    needs: Need | None = None
    figure: Figure | None = None  # that the limit is on
    needs_base: bool = False  # it compares with the model's old version
    only: Dialect | None = None  # it says nothing of a model in another format
    lists_operators: bool = False  # a failure has a Shortfall with every operator that is at fault
    excess: values.Kind | None = None  # a failure has a Shortfall with an excess of this kind

    def applies_to(self, target: Target | None) -> bool:
        return target.kind in self.targets if target else not self.targets


class Limit(Struct, frozen=True):
    rule: Rule
    value: Any = True
    blocking: bool = True
    origin: Origin | None = None  # if it was read from the firmware
    only: Dialect | None = None  # the built-in policy has other limits for another format

    @property
    def table(self) -> str:
        """The table of the policy that it stands in."""
        return "rules" if self.blocking else "warnings"

    def apply(self, subject: Subject) -> Finding | None:
        """Apply the rule with this limit. It raises an Unknown if there is no answer."""
        if self.rule.only not in (None, dialect := subject.network.dialect):
            raise Unknown("inapplicable", f"it does not apply to {_DIALECTS[dialect]}")
        if isinstance(self.value, Unknown):
            raise self.value.with_traceback(None)
        return self.rule.test(subject, self.value)

    def holds(self, subject: Subject) -> bool:
        return holds(lambda: self.apply(subject))


def holds(find: Callable[[], Finding | None]) -> bool:
    """Tell whether a rule holds. One with no answer does not."""
    try:
        finding = find()
    except GateError:
        return False
    return finding is not None and finding.holds


def rule(*row: Any, **more: Any) -> Callable[[_Test], Rule]:
    """Make a function a Rule. The arguments are its other fields."""
    return lambda test: Rule(test, *row, **more)


def passes(message: str) -> Finding:
    return Finding(True, message)


def fails(message: str, ops: Iterable[Op], *remedies: str, code: Iterable[str] = ()) -> Finding:
    advice = tuple(map(Advice, dict.fromkeys(filter(None, remedies))))
    return Finding(False, message, tuple(ops), advice, tuple(code))


def for_its_operators(finding: Finding) -> Finding:
    """Mark a failure as one that the operators which it points at are the only cause of."""
    types = tuple(sorted({op.type for op in finding.ops}))
    return replace(finding, shortfall=Shortfall(types)) if types else finding


def none_of(ops: Iterable[Op], what: str, *remedies: str) -> Finding:
    """The finding of a rule that forbids some operators. `what` is their kind: `Flex operator`."""
    if ops := tuple(ops):
        message = f"{plural(len(ops), what)}: {kinds_of(ops, 10)}"
        return for_its_operators(fails(message, ops, *remedies))
    return passes(f"no {what}")


def ratio_drop(before: float, after: float, limit: float, base: str) -> tuple[bool, str]:
    """Whether a ratio fell by no more than the limit, and how it moved."""
    drop = round(before - after, 12)
    moved = f"{'down' if drop > 0 else 'up'} {show_points(drop)}" if drop else "the same"
    message = f"{show_ratio(before)} on {base}, now {show_ratio(after)}: {moved}"
    return drop <= limit, f"{message}, limit {limit * 100:g}"


def override(model: str, *lines: str) -> tuple[str, ...]:
    """Return an override for one model, as lines to paste into the policy."""
    return "[[overrides]]", f"models = [{quoted(model)}]", *lines


def pointed_at(operator: Operator, *reasons: str) -> Op:
    return Op(*operator.key, operator.type, operator.name, reasons)


def kinds_of(ops: Iterable[Op | Operator], most: int | None = None) -> str:
    """Their types, each once."""
    return ", ".join(list(dict.fromkeys(op.type for op in ops))[:most])
