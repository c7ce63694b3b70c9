"""Find a policy, and read it. Anything that it does not understand is an error."""

import datetime
import os
import posixpath
from collections.abc import Callable, Iterator
from typing import Any, get_args

from msgspec.structs import replace

from mlia_gate.data import units
from mlia_gate.data.facts import Quantization
from mlia_gate.data.targets import BUILT_IN, DEFAULT, Target
from mlia_gate.engines import installed
from mlia_gate.errors import GateError
from mlia_gate.policy import profiles
from mlia_gate.policy.patterns import Patterns
from mlia_gate.policy.section import Section
from mlia_gate.policy.settings import Convert, Limits, Override, Policy, Table, Waiver
from mlia_gate.rules import values
from mlia_gate.rules.table import RULES
from mlia_gate.system.files import anchored, read_named, relative, repository_root

FILE_NAMES = ("mlia-gate.toml", "pyproject.toml")
KEYS = (
    "models", "targets", "tosa-engine", "rules", "warnings", "profiles", "overrides", "waivers",
    "convert", "limits",
)  # fmt: skip
LIMITS: dict[str, Callable[[object], float]] = {
    "model-size": units.parse_size,
    "tensor-size": units.parse_size,
    "operators": units.parse_count,
    "time": units.parse_time,
    "memory": units.parse_size,
    "what-if-time": units.parse_time,
}
# A file's bytes by its absolute path, or None if there is no such file.
Reader = Callable[[str], bytes | None]


def built_in(folder: str) -> Policy:
    rules = {"min-npu-ratio": 0.9, "no-flex-ops": True, "tosa-compatible": True}
    return Policy(
        folder,
        repository_root(folder),
        targets=(BUILT_IN[DEFAULT],),
        rules=rules,
        follows_compiler=True,
    )


def built_in_note(policy: Policy) -> str:
    targets = ", ".join(target.name for target in policy.targets)
    return (
        f"No policy was found, so the built-in one applies: {targets}, "
        'min-npu-ratio = "90%", no-flex-ops, tosa-compatible.'
    )


def candidates(start: str) -> Iterator[str]:
    """The places of a policy, nearest first, up to the repository's root."""
    folder, last = os.path.abspath(start), "?"
    while last:
        yield from (os.path.join(folder, name) for name in FILE_NAMES)
        if os.path.exists(os.path.join(folder, ".git")):
            return
        folder, last = os.path.split(folder)


def at(path: str, read: Reader | None = None) -> Policy | None:
    """Read the policy in a file, from the disk unless another reader is given."""
    if read is None and not os.path.lexists(path):
        return None
    folder = os.path.dirname(path)
    root = repository_root(folder) or _workspace(folder)
    read = read or (lambda file: read_named(file, root) if os.path.lexists(file) else None)
    file = relative(path, root or os.getcwd())
    try:
        data = read(path)
    except GateError as error:
        raise GateError(f"{file}: {error}") from None
    shared = os.path.basename(path) == "pyproject.toml"
    if data is None or (shared and b"mlia-gate" not in data.replace(b"_", b"-")):
        return None
    section = Section.parse(data, file)
    if shared or list(section.values) == ["tool"]:
        if "mlia_gate" in section.table("tool").values:
            raise section.error("tool.mlia_gate", "this table is spelled [tool.mlia-gate].")
        if "mlia-gate" not in section.table("tool").values:
            return None
        section = section.table("tool").table("mlia-gate")
    return _Parser(Policy(folder, root, path), read).policy(section)


def nearest(start: str, at: Callable[[str], Policy | None] = at) -> Policy | None:
    return next(filter(None, map(at, candidates(start))), None)


def named(path: str) -> Policy:
    folder, name = os.path.split(os.path.abspath(path))
    if policy := at(os.path.join(os.path.realpath(folder), name)):
        return policy
    lack = "has no [tool.mlia-gate] table" if os.path.exists(path) else "does not exist"
    raise GateError(f"the policy `{path}` {lack}. `mlia-gate init` writes one.")


def _workspace(folder: str) -> str | None:
    """Without git on the runner, a checkout on GitHub has no `.git`."""
    workspace = os.environ.get("GITHUB_WORKSPACE")
    return workspace if workspace and not relative(folder, workspace).startswith("..") else None


def retarget(policy: Policy, names: list[str]) -> Policy:
    """Apply `--target`. A profile's path is given from the working directory."""

    def read(name: str) -> bytes:
        return read_named(os.path.abspath(name), None)

    def resolve(name: str) -> Target:
        target = profiles.resolve(name, policy.profiles, read)
        # A profile that the policy also names goes by the name that it has there.
        known = relative(anchored(name, policy.root or policy.folder), policy.folder)
        return replace(target, name=known) if policy.locate(known) in policy.files else target

    return policy.with_targets(tuple({t.name: t for t in map(resolve, names)}.values()))


def idle_rules(policy: Policy) -> list[str]:
    """The rules that apply to none of the policy's targets."""
    active = {rule.name for t in (None, *policy.all_targets()) for rule in policy.rules_on(t)}
    return [rule.name for rule in policy.rules_in_use() if rule.name not in active]


class _Parser:
    def __init__(self, policy: Policy, read: Reader) -> None:
        self._policy, self._reader = policy, read
        self._files: set[str] = set()
        self._profiles: dict[str, Target] = {}

    def policy(self, top: Section) -> Policy:
        for key in RULES.keys() & top.values.keys():
            raise top.error(key, "this is a rule. Move it under [rules].")
        top.only(KEYS)
        self._profiles = profiles.own_boards(top.table("profiles"), self._read)
        engine = top.get("tosa-engine", lambda v: values.choice(v, list(installed.TOSA_ENGINES)))
        policy = replace(
            self._policy,
            models=top.get("models", self._patterns),
            targets=top.get("targets", self._targets) or (),
            rules=self._table(top.table("rules")),
            warnings=self._table(top.table("warnings")),
            overrides=tuple(map(self._override, top.tables("overrides"))),
            waivers=tuple(map(self._waiver, top.tables("waivers"))),
            profiles=self._profiles,
            tosa_engine=engine or "converter",
            convert=Convert(**self._convert(top.table("convert"))),
            limits=_limits(top.table("limits")),
        )
        if not policy.rules_in_use():
            raise top.error("rules", 'there is no rule. Add one, such as `min-npu-ratio = "90%"`.')
        # With no target at all, `--target` may still give one.
        if policy.all_targets() and (idle := idle_rules(policy)):
            kinds = " or ".join(RULES[idle[0]].targets)
            raise top.error(
                f"rules.{idle[0]}",
                f"this applies to none of the targets. Add a target of the kind {kinds}, "
                "look at `on` in the overrides, or remove the rule.",
            )
        return replace(policy, files=frozenset(self._files))

    def _note(self, name: str) -> str:
        self._files.add(self._policy.locate(name))
        return name

    def _read(self, name: str) -> bytes:
        data = self._reader(self._policy.locate(self._note(name)))
        if data is None:
            raise GateError(f"`{name}` does not exist. Paths start at the policy's folder.")
        return data

    def _patterns(self, value: object) -> Patterns:
        return Patterns.parse(map(values.path, values.texts(value)), self._policy.folder)

    def _targets(self, value: object) -> tuple[Target, ...]:
        found = (profiles.resolve(name, self._profiles, self._read) for name in values.words(value))
        return tuple({target.name: target for target in found}.values())

    def _on(self, value: object) -> frozenset[str]:
        if not (targets := self._targets(value)):
            raise GateError("this names no target. Leave it out to mean all of them.")
        return frozenset(target.name for target in targets)

    def _table(self, section: Section) -> Table:
        for key in section.values.keys() & KEYS:
            raise section.error(key, "this is no rule. Move it above the first [table].")
        section.only(RULES, "rule")
        table = {}
        for name, value in section.values.items():
            kind = RULES[name].kind
            table[name] = None if value is False else section.get(name, kind.parse)
            if kind is values.PATH and (file := table[name]):
                self._note(file)
        return table

    def _convert(self, section: Section) -> dict[str, Any]:
        parsers: dict[str, Callable[[object], str | None]] = {
            "quantization": lambda value: values.choice(value, list(get_args(Quantization))),
            "calibration": lambda value: None if value is False else self._note(values.path(value)),
        }
        section.only(parsers)
        return {key: section.get(key, parsers[key]) for key in section.values}

    def _override(self, section: Section) -> Override:
        for key in RULES.keys() & section.values.keys():
            raise section.error(key, f"this is a rule. Write `rules.{key}`.")
        section.only(("models", "on", "targets", "rules", "warnings", "convert"))
        override = Override(
            section.get("models", self._patterns),
            section.get("on", self._on),
            section.get("targets", self._targets),
            self._table(section.table("rules")),
            self._table(section.table("warnings")),
            self._convert(section.table("convert")),
        )
        if override.on:
            rules = (name for name in override.rules | override.warnings if not RULES[name].targets)
            for key in (*rules, *(section.values.keys() & {"targets", "convert"})):
                raise section.error("on", f"`{key}` is the same on every target. Remove `on`.")
        return override

    def _waiver(self, section: Section) -> Waiver:
        section.only(("model", "rule", "on", "up-to", "reason", "expires"))
        rule = RULES[section.need("rule", lambda v: values.choice(v, list(RULES)), '"max-sram"')]
        if "up-to" in section.values and not rule.kind.numeric:
            raise section.error("up-to", f"`{rule.name}` has no number. Remove this key.")
        if "on" in section.values and not rule.targets:
            raise section.error("on", f"`{rule.name}` is the same on every target. Remove `on`.")
        return Waiver(
            section.need("model", _one_model, '"models/kws.tflite"'),
            rule.name,
            section.get("on", self._on),
            section.get("up-to", rule.kind.parse),
            section.need("reason", values.text, '"Until it is retrained"'),
            section.need("expires", _date, "2030-03-31"),
        )


def _one_model(value: object) -> str:
    name = posixpath.normpath(values.path(value))
    if "*" in name:
        raise GateError("a waiver covers one model. Use [[overrides]] for a pattern.")
    return name


def _date(value: object) -> datetime.date:
    try:
        if isinstance(value, datetime.datetime) and value.tzinfo:
            value = value.astimezone(datetime.UTC)
        return datetime.datetime.fromisoformat(str(value).strip()).date()
    except (ValueError, OverflowError):
        raise GateError("this takes a date as year-month-day, such as 2030-03-31.") from None


def _limits(section: Section) -> Limits:
    section.only(LIMITS)
    given: dict[str, Any] = {key: section.get(key, LIMITS[key]) for key in section.values}
    for key, value in given.items():
        if not 0 < value < 2**60:
            raise section.error(key, "this must be more than 0, and within reason.")
    return Limits(**{key.replace("-", "_"): value for key, value in given.items()})
