"""The tables of a policy file, key by key. Anything that is not here is an error."""

import datetime
import functools
import os
import posixpath
from typing import Annotated, Any, ClassVar, get_args

from msgspec import Struct
from msgspec.structs import asdict, force_setattr

from mlia_gate.data.facts import Quantization
from mlia_gate.data.graph import Dialect
from mlia_gate.data.targets import Target
from mlia_gate.engines.installed import TOSA_ENGINES
from mlia_gate.errors import GateError
from mlia_gate.policy.patterns import Patterns
from mlia_gate.policy.profiles import ON, PROFILES, RELEASE, TARGETS
from mlia_gate.policy.tables import (
    BadKey,
    Context,
    Key,
    closed,
    entries,
    keys_of,
    of,
    table,
    tables,
    under,
)
from mlia_gate.rules import values
from mlia_gate.rules.rule import Limit
from mlia_gate.rules.table import RULES, WAIVABLE
from mlia_gate.rules.values import Schema
from mlia_gate.system.files import relative

Rules = dict[str, Any]  # rule names to limits; None turns a rule off


def _rules(value: object, _: Context) -> Rules:
    hints = dict.fromkeys(keys_of(Policy), "this is no rule. Move it above the first [table].")
    rules: Rules = {}
    for name, limit in entries(value, RULES, hints).items():
        kind = RULES[name].kind
        with under(name):
            rules[name] = None if limit is False else kind.parse(limit)
    return rules


def _patterns(value: object, context: Context) -> Patterns:
    return Patterns.parse(map(values.path, values.texts(value)), context.folder)


def _data(value: object, context: Context) -> str:
    return "" if value is False else context.note(values.path(value))


def _model(value: object, _: Context) -> str:
    name = posixpath.normpath(values.path(value))
    if "*" in name:
        raise GateError("this takes one model, not a pattern.")
    return name


def _source(value: object, context: Context) -> str:
    return "" if value is False else os.path.normpath(f"{context.folder}/{_model(value, context)}")


def _date(value: object, _: Context) -> datetime.date:
    try:
        if isinstance(value, datetime.datetime) and value.tzinfo:
            value = value.astimezone(datetime.UTC)
        return datetime.datetime.fromisoformat(str(value).strip()).date()
    except (ValueError, OverflowError):
        raise GateError("this takes a date as year-month-day, such as 2030-03-31.") from None


_RULES = Key(_rules, {"$ref": "#/definitions/rules"})
_PATTERNS = Key(_patterns, values.TEXTS)
_PATH_OR_FALSE: Schema = {"anyOf": [values.PATH.schema, {"const": False}]}
_DATE: Schema = {"description": "The last day on which it holds, in UTC."}


class Limits(Struct, frozen=True):
    """What the gate itself may spend. Times are in milliseconds."""

    model_size: Annotated[int, of(values.SIZE)] = 1 << 30
    tensor_size: Annotated[int, of(values.SIZE)] = 1 << 30
    operators: Annotated[int, of(values.COUNT)] = 100_000
    time: Annotated[float, of(values.TIME)] = 600_000  # for one engine on one model
    memory: Annotated[int, of(values.SIZE)] = 8 << 30
    what_if_time: Annotated[float, of(values.TIME)] = 120_000  # for a whole run

    def __post_init__(self) -> None:
        for field, value in asdict(self).items():
            if not 0 < value < 2**60:
                raise BadKey(field.replace("_", "-"), "this must be more than 0, within reason.")


class Convert(Struct, frozen=True):
    """None leaves an earlier setting as it is."""

    quantization: Annotated[Quantization | None, of(values.one_of(get_args(Quantization)))] = None
    calibration: Annotated[str | None, Key(_data, _PATH_OR_FALSE)] = None  # absolute


class Override(Struct, frozen=True):
    models: Annotated[Patterns | None, _PATTERNS] = None
    on: Annotated[tuple[str, ...] | None, ON] = None
    targets: Annotated[tuple[Target, ...] | None, TARGETS] = None
    rules: Annotated[Rules, _RULES] = {}
    warnings: Annotated[Rules, _RULES] = {}
    convert: Annotated[Convert, table(Convert)] = Convert()
    samples: Annotated[str | None, Key(_data, _PATH_OR_FALSE)] = None  # absolute
    source: Annotated[str | None, Key(_source, _PATH_OR_FALSE)] = None  # absolute
    vela_version: Annotated[str | None, RELEASE] = None  # empty to unpin

    hints: ClassVar = {name: f"this is a rule. Write `rules.{name}`." for name in RULES}

    def __post_init__(self) -> None:
        general = [name for name in self.rules | self.warnings if not RULES[name].targets]
        general += [
            key for key in ("targets", "source", "samples") if getattr(self, key) is not None
        ]
        if self.convert != Convert():
            general.append("convert")
        if self.on and general:
            raise BadKey("on", f"`{general[0]}` is the same on every target. Remove `on`.")
        if self.source and not self.models:
            raise BadKey("source", "this needs `models`, to say which files were made from it.")

    def reaches(self, target: Target | None) -> bool:
        return self.on is None or (target is not None and target.name in self.on)


class Waiver(Struct, frozen=True, kw_only=True):
    model: Annotated[str, Key(_model, values.PATH.schema, '"models/kws.tflite"')]
    rule: Annotated[str, of(values.one_of(WAIVABLE), '"max-sram"')]
    on: Annotated[tuple[str, ...] | None, ON] = None
    up_to: Annotated[Any, Key(lambda value, _: value, values.SIZE.schema)] = None
    reason: Annotated[str, of(values.TEXT, '"Until it is retrained"')]
    expires: Annotated[datetime.date, Key(_date, _DATE, "2030-03-31")]

    @property
    def title(self) -> str:
        return f"The waiver of `{self.rule}` for `{self.model}`"

    def covers(self, rule: str, target: str | None) -> bool:
        return rule == self.rule and (self.on is None or target in self.on)

    def __post_init__(self) -> None:
        rule = WAIVABLE[self.rule]
        if self.on and not rule.targets:
            raise BadKey("on", f"`{rule.name}` is the same on every target. Remove `on`.")
        if self.up_to is not None:
            with under("up-to"):
                if not rule.kind.numeric:
                    raise GateError(f"`{rule.name}` has no number. Remove this key.")
                force_setattr(self, "up_to", (rule.kind.plain or rule.kind).parse(self.up_to))


class Total(Struct, frozen=True, kw_only=True):
    name: Annotated[str, of(values.TEXT, '"face pipeline"')]
    models: Annotated[Patterns, Key(_patterns, values.TEXTS, '["models/face/*.tflite"]')]
    on: Annotated[tuple[str, ...] | None, ON] = None
    max_flash: Annotated[Any, of(values.BUDGET)] = None
    max_arena: Annotated[Any, of(values.BUDGET)] = None
    max_npu_latency: Annotated[Any, of(values.TIME)] = None

    @property
    def limits(self) -> list[Limit]:
        given = {key.replace("_", "-"): value for key, value in asdict(self).items()}
        return [Limit(RULES[key], given[key]) for key in RULES if given.get(key) is not None]

    def __post_init__(self) -> None:
        if not self.limits:
            raise GateError("this has no limit. Add `max-flash`, `max-arena` or `max-npu-latency`.")
        if any("{" in str(limit.value) for limit in self.limits):
            raise GateError("a total has no one `{folder}` or `{stem}`. Write the path out.")


class Policy(Struct, frozen=True, dict=True):
    folder: str  # absolute; the policy's paths start here
    root: str | None  # of the repository
    path: str | None = None  # None for the built-in policy
    files: frozenset[str] = frozenset()  # the absolute path of each file that it names
    follows_compiler: bool = False  # a compiled model may be judged on the NPU it was made for
    only: dict[str, Dialect] = {}  # the rules that it has for one format alone
    profile_releases: dict[str, str] = {}  # the `vela-version` of each profile that has one

    profiles: Annotated[dict[str, Target], PROFILES] = {}
    models: Annotated[Patterns | None, _PATTERNS] = None
    targets: Annotated[tuple[Target, ...], TARGETS] = ()
    rules: Annotated[Rules, _RULES] = {}
    warnings: Annotated[Rules, _RULES] = {}
    overrides: Annotated[tuple[Override, ...], tables(Override, "overrides")] = ()
    waivers: Annotated[tuple[Waiver, ...], tables(Waiver, "waivers")] = ()
    samples: Annotated[str, Key(_data, _PATH_OR_FALSE)] = ""  # absolute
    totals: Annotated[tuple[Total, ...], tables(Total, "totals")] = ()
    vela_version: Annotated[str, RELEASE] = ""
    tosa_engine: Annotated[str, of(values.one_of(TOSA_ENGINES))] = "converter"
    convert: Annotated[Convert, table(Convert)] = Convert()
    limits: Annotated[Limits, table(Limits)] = Limits()

    hints: ClassVar = dict.fromkeys(RULES, "this is a rule. Move it under [rules].")

    def __post_init__(self) -> None:
        if len({total.name for total in self.totals}) < len(self.totals):
            raise BadKey("totals", "two totals have the same name.")

    def covering(self, model: str) -> list[Override]:
        """The overrides for a model, in order."""
        folded = model.casefold()
        likely = {number for needle, number in self._needles if needle in folded}
        overrides = (self.overrides[number] for number in sorted(likely))
        return [each for each in overrides if each.models is None or each.models.matches(model)]

    @functools.cached_property
    def _needles(self) -> list[tuple[str, int]]:
        return [
            (needle, number)
            for number, each in enumerate(self.overrides)
            for needle in ([p.needle for p in each.models.finding] if each.models else [""])
        ]

    def locate(self, name: str) -> str:
        return os.path.normpath(os.path.join(self.folder, name))

    def name(self, path: str) -> str:
        return relative(path, self.folder)

    def selects(self, path: str) -> bool:
        return self.models is not None and self.models.selects(self.name(path))


def schema() -> Schema:
    """The policy's JSON Schema, for editors."""
    rules: dict[str, Schema] = {
        name: {
            "description": f"Holds when {rule.summary}. Example: {rule.example}",
            "anyOf": [rule.kind.schema, {"const": False}],
        }
        for name, rule in RULES.items()
    }
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "mlia-gate policy",
        **table(Policy).schema,
        "definitions": {"rules": closed(rules)},
    }
