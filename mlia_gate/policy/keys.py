"""The tables of a policy file, key by key. Anything that is not here is an error."""

import functools
import os
from typing import Annotated, Any, ClassVar, cast, get_args

from msgspec import Struct
from msgspec.structs import asdict

from mlia_gate.data.facts import OutputChoice, Quantization
from mlia_gate.data.graph import Dialect
from mlia_gate.data.options import Resources
from mlia_gate.data.targets import Target
from mlia_gate.engines.installed import TOSA_ENGINES
from mlia_gate.errors import GateError
from mlia_gate.policy.citing import citations, override_label, waiver_label
from mlia_gate.policy.patterns import Patterns
from mlia_gate.policy.profiles import ON, PROFILES, RELEASE, TARGETS
from mlia_gate.policy.tables import (
    BadKey,
    BadTable,
    Context,
    Key,
    closed,
    entries,
    keys_of,
    of,
    read,
    table,
    table_of,
    tables,
    under,
)
from mlia_gate.policy.waivers import WAIVERS
from mlia_gate.rules import values
from mlia_gate.rules.rule import Limit
from mlia_gate.rules.table import RULES, SEE_THE_RULES
from mlia_gate.rules.values import Schema
from mlia_gate.rules.waivers import Waiver
from mlia_gate.system.files import relative

Rules = dict[str, Any]  # rule names to limits; None turns a rule off


def _rules(value: object, context: Context) -> Rules:
    hints = dict.fromkeys(keys_of(Policy), "this is no rule. Move it above the first [table].")
    rules: Rules = {}
    for name, limit in entries(value, RULES, hints, SEE_THE_RULES).items():
        kind = RULES[name].kind
        with under(name):
            rules[name] = None if limit is False else kind.parse(limit)
        context.written[name, rules[name]] = limit
    return rules


def _patterns(value: object, context: Context) -> Patterns:
    return Patterns.parse(map(values.path, values.texts(value)), context.folder)


def _file(value: object, context: Context) -> str:
    return context.note(values.path(value))


def _data(value: object, context: Context) -> str:
    return "" if value is False else _file(value, context)


def _source(value: object, context: Context) -> str:
    return "" if value is False else os.path.normpath(f"{context.folder}/{values.model(value)}")


_RULES = Key(_rules, {"$ref": "#/definitions/rules"})
_PATTERNS = Key(_patterns, values.TEXTS)
_PATH_OR_FALSE: Schema = {"anyOf": [values.PATH.schema, {"const": False}]}


def _output(value: object, _: Context) -> OutputChoice:
    is_index = isinstance(value, int) and not isinstance(value, bool) and value >= 0
    if not (is_index or (isinstance(value, str) and value)):
        raise GateError("this takes an output's name in quotes, or its index, counting from 0.")
    return cast(OutputChoice, value)


_OUTPUT = Key(_output, {"type": ["string", "integer"], "minimum": 0, "minLength": 1})


class Samples(Struct, frozen=True):
    file: Annotated[str, Key(_file, values.PATH.schema, '"data/test.npz"')] = ""  # absolute, if any
    output: Annotated[OutputChoice, _OUTPUT] = None


def _samples(value: object, context: Context) -> Samples:
    is_a_table = isinstance(value, dict)
    return read(Samples, value, context) if is_a_table else Samples(_data(value, context))


_SAMPLES = Key(_samples, {"anyOf": [*_PATH_OR_FALSE["anyOf"], table(Samples).schema]})


def _resources(**fields: Any) -> Resources:
    for field, value in fields.items():
        if not 0 < value < 2**60:
            raise BadKey(field.replace("_", "-"), "this must be more than 0, within reason.")
    return Resources(**fields)


_RESOURCES = table_of(
    _resources,
    {
        "model-size": of(values.SIZE),
        "tensor-size": of(values.SIZE),
        "operators": of(values.COUNT),
        "time": of(values.TIME),
        "memory": of(values.SIZE),
        "what-if-time": of(values.TIME),
    },
)


class ConvertTable(Struct, frozen=True):
    """None leaves an earlier setting as it is."""

    quantization: Annotated[Quantization | None, of(values.one_of(get_args(Quantization)))] = None
    calibration: Annotated[str | None, Key(_data, _PATH_OR_FALSE)] = None  # absolute


class Override(Struct, frozen=True):
    models: Annotated[Patterns | None, _PATTERNS] = None
    on: Annotated[tuple[str, ...] | None, ON] = None
    targets: Annotated[tuple[Target, ...] | None, TARGETS] = None
    rules: Annotated[Rules, _RULES] = {}
    warnings: Annotated[Rules, _RULES] = {}
    convert: Annotated[ConvertTable, table(ConvertTable)] = ConvertTable()
    samples: Annotated[Samples | None, _SAMPLES] = None
    source: Annotated[str | None, Key(_source, _PATH_OR_FALSE)] = None  # absolute
    vela_version: Annotated[str | None, RELEASE] = None  # empty to unpin

    hints: ClassVar = {name: f"this is a rule. Write `rules.{name}`." for name in RULES}

    def __post_init__(self) -> None:
        general = [name for name in self.rules | self.warnings if not RULES[name].targets]
        given = {"targets": self.targets, "source": self.source, "samples": self.samples}
        general += (key for key, value in given.items() if value is not None)
        if self.convert != ConvertTable():
            general.append("convert")
        if self.on and general:
            raise BadKey("on", f"`{general[0]}` is the same on every target. Remove `on`.")
        if self.source and not self.models:
            raise BadKey("source", "this needs `models`, to say which files were made from it.")

    def reaches(self, target: Target | None) -> bool:
        return self.on is None or (target is not None and target.name in self.on)


_LIMITS_OF_A_TOTAL = "A total takes `max-flash`, `max-arena`, `max-npu-latency` and `max-latency`"


class TotalTable(Struct, frozen=True, kw_only=True):
    name: Annotated[str, of(values.TEXT, '"face pipeline"')]
    models: Annotated[Patterns, Key(_patterns, values.TEXTS, '["models/face/*.tflite"]')]
    on: Annotated[tuple[str, ...] | None, ON] = None
    max_flash: Annotated[Any, of(values.BUDGET)] = None
    max_arena: Annotated[Any, of(values.BUDGET)] = None
    max_npu_latency: Annotated[Any, of(values.TIME)] = None
    max_latency: Annotated[Any, of(values.TIME)] = None

    hints: ClassVar = dict.fromkeys(RULES, f"this rule is for one model. {_LIMITS_OF_A_TOTAL}.")
    otherwise: ClassVar = f"{_LIMITS_OF_A_TOTAL}, which `mlia-gate rules` describes."

    @property
    def limits(self) -> list[Limit]:
        given = {key.replace("_", "-"): value for key, value in asdict(self).items()}
        return [Limit(RULES[key], given[key]) for key in RULES if given.get(key) is not None]

    def __post_init__(self) -> None:
        if not self.limits:
            raise GateError("this has no limit. Add `max-flash`, `max-arena` or `max-latency`.")
        written = [str(limit.value) for limit in self.limits]
        if any("{folder}" in value or "{stem}" in value for value in written):
            raise GateError("a total has no one `{folder}` or `{stem}`. Write the path out.")


def _override_label(written: dict[str, Any], context: Context) -> str:
    return override_label(_patterns(written.get("models", []), context))


def _total_label(written: dict[str, Any], _: Context) -> str:
    return f"`{values.text(written.get('name'))}`"


_OVERRIDES = tables(table(Override), "override", _override_label)
_TOTALS = tables(table(TotalTable), "total", _total_label)


class Policy(Struct, frozen=True, dict=True):
    folder: str  # absolute; the policy's paths start here
    root: str | None  # of the repository
    path: str | None = None  # None for the built-in policy, and for one from Python
    is_from_python: bool = False  # a person wrote it, so its models and data may lie anywhere
    aliases: dict[str, str] = {}  # by its made-up path, each candidate whose name is no path
    files: frozenset[str] = frozenset()  # the absolute path of each file that it names
    follows_compiler: bool = False  # a compiled model may be judged on the NPU it was made for
    only: dict[str, Dialect] = {}  # the rules that it has for one format alone
    profile_releases: dict[str, str] = {}  # the `vela-version` of each profile that has one
    written: dict[tuple[str, object], object] = {}  # by a rule and its limit, the value in TOML

    profiles: Annotated[dict[str, Target], PROFILES] = {}
    models: Annotated[Patterns | None, _PATTERNS] = None
    targets: Annotated[tuple[Target, ...], TARGETS] = ()
    rules: Annotated[Rules, _RULES] = {}
    warnings: Annotated[Rules, _RULES] = {}
    overrides: Annotated[tuple[Override, ...], _OVERRIDES] = ()
    waivers: Annotated[tuple[Waiver, ...], WAIVERS] = ()
    samples: Annotated[Samples, _SAMPLES] = Samples()
    totals: Annotated[tuple[TotalTable, ...], _TOTALS] = ()
    vela_version: Annotated[str, RELEASE] = ""
    tosa_engine: Annotated[str, of(values.one_of(TOSA_ENGINES))] = "converter"
    convert: Annotated[ConvertTable, table(ConvertTable)] = ConvertTable()
    limits: Annotated[Resources, _RESOURCES] = Resources()

    hints: ClassVar = dict.fromkeys(RULES, "this is a rule. Move it under [rules].")

    def __post_init__(self) -> None:
        totals = set()
        for total in self.totals:
            if total.name in totals:
                raise BadKey("totals", f"two totals have the same name, `{total.name}`.")
            totals.add(total.name)
        for index, waiver in enumerate(self.waivers):
            if waiver.sha256 and waiver.model in totals:
                labels = [waiver_label(other.rule, other.model) for other in self.waivers]
                error = BadKey("sha256", "a total has no bytes. Use `up-to` or `over-by`.")
                raise BadTable(citations("waiver", labels)[index], error)

    def cited_overrides(self) -> list[tuple[str, Override]]:
        """Return each override with the words that a message names it by."""
        labels = [override_label(override.models) for override in self.overrides]
        return list(zip(citations("override", labels), self.overrides, strict=True))

    @property
    def own_files(self) -> frozenset[str]:
        """Its own file, and each that it names."""
        return self.files | {self.path} if self.path else self.files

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
        """Return the absolute path of a name that the policy gives."""
        return os.path.normpath(os.path.join(self.folder, name))

    def name(self, path: str) -> str:
        """Return an absolute path as the policy and reports give it."""
        return self.aliases.get(path) or relative(path, self.folder)

    def selects(self, path: str) -> bool:
        """Tell whether the patterns under `models` match an absolute path."""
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
