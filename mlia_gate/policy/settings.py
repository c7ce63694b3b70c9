"""A policy, and what it asks of one model."""

import datetime
import os
from collections.abc import Callable, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from mlia_gate.data.facts import Quantization
from mlia_gate.data.targets import Target
from mlia_gate.policy.patterns import Patterns
from mlia_gate.rules.table import RULES, Rule

Table = dict[str, Any]  # rule names to limits; None turns a rule off


class Limits(Struct, frozen=True):
    """What the gate itself may spend."""

    model_size: int = 1 << 30
    tensor_size: int = 1 << 30
    operators: int = 100_000
    time: float = 600_000  # milliseconds, for one engine on one model
    memory: int = 8 << 30
    what_if_time: float = 120_000  # milliseconds, for a whole run


class Convert(Struct, frozen=True):
    quantization: Quantization = "int8"
    calibration: str | None = None


class Override(Struct, frozen=True):
    models: Patterns | None
    on: frozenset[str] | None
    targets: tuple[Target, ...] | None
    rules: Table
    warnings: Table
    convert: dict[str, Any]

    def covers(self, model: str) -> bool:
        return self.models is None or self.models.matches(model)

    def reaches(self, target: Target | None) -> bool:
        return self.on is None or (target is not None and target.name in self.on)


class Waiver(Struct, frozen=True):
    model: str
    rule: str
    on: frozenset[str] | None
    up_to: Any  # a limit of the rule's kind, or None
    reason: str
    expires: datetime.date


class Limit(Struct, frozen=True):
    rule: Rule
    value: Any
    blocking: bool


class Settings(Struct, frozen=True):
    """What a policy asks of one model."""

    model: str
    targets: tuple[Target, ...]
    limits: dict[str | None, tuple[Limit, ...]]  # by target name; None for rules that need none
    convert: Convert

    def on(self, target: Target | None) -> tuple[Limit, ...]:
        return self.limits[target.name if target else None]


class Policy(Struct, frozen=True):
    folder: str  # absolute; the policy's paths start here
    root: str | None  # of the repository
    path: str | None = None  # None for the built-in policy
    models: Patterns | None = None
    targets: tuple[Target, ...] = ()
    rules: Table = {}
    warnings: Table = {}
    overrides: tuple[Override, ...] = ()
    waivers: tuple[Waiver, ...] = ()
    profiles: dict[str, Target] = {}
    tosa_engine: str = "converter"
    convert: Convert = Convert()
    limits: Limits = Limits()
    files: frozenset[str] = frozenset()  # the absolute path of each file that it names
    follows_compiler: bool = False  # a compiled model is judged on the NPU that it was made for

    def locate(self, name: str) -> str:
        return os.path.normpath(os.path.join(self.folder, name))

    def all_targets(self) -> list[Target]:
        others = (target for override in self.overrides for target in override.targets or ())
        return list({target.name: target for target in (*self.targets, *others)}.values())

    def rules_in_use(self) -> list[Rule]:
        """The rules that some model would have on some target."""
        return self._enabled(self.overrides, lambda override: override.on is None)

    def rules_on(self, target: Target | None) -> list[Rule]:
        """The rules that some model would have on this target."""
        overrides = [override for override in self.overrides if override.reaches(target)]
        return [
            rule for rule in self._enabled(overrides, lambda _: True) if rule.applies_to(target)
        ]

    def _enabled(
        self, overrides: Sequence[Override], total: Callable[[Override], bool]
    ) -> list[Rule]:
        """Only an override that is for all models, and `total` too, can end a rule."""
        tables = dict(self.rules), dict(self.warnings)
        for override in overrides:
            final = override.models is None and total(override)
            for table, changes in zip(tables, (override.rules, override.warnings), strict=True):
                table |= {name: v for name, v in changes.items() if final or v is not None}
        return [r for r in RULES.values() if any(table.get(r.name) is not None for table in tables)]

    def with_targets(self, targets: tuple[Target, ...]) -> "Policy":
        overrides = tuple(replace(override, targets=None) for override in self.overrides)
        return replace(self, targets=targets, overrides=overrides, follows_compiler=False)

    def settings(self, model: str) -> Settings:
        overrides = [override for override in self.overrides if override.covers(model)]
        targets, convert = self.targets, self.convert
        for override in overrides:
            targets = targets if override.targets is None else override.targets
            convert = replace(convert, **override.convert)
        limits = {t.name if t else None: self._limits(overrides, t) for t in (None, *targets)}
        return Settings(model, targets, limits, convert)

    def _limits(self, overrides: list[Override], target: Target | None) -> tuple[Limit, ...]:
        rules, warnings = dict(self.rules), dict(self.warnings)
        for override in overrides:
            if override.reaches(target):
                rules |= override.rules
                warnings |= override.warnings
        return tuple(
            Limit(rule, table[name], table is rules)
            for table in (rules, warnings)
            for name, rule in RULES.items()
            if table.get(name) is not None and rule.applies_to(target)
        )
