"""Write a policy that the repository's models pass today, with a little headroom."""

import math
import posixpath
import re
from collections.abc import Iterator, Sequence
from itertools import groupby

from msgspec.structs import replace

from mlia_gate.errors import GateError
from mlia_gate.gate import run, selection
from mlia_gate.model import formats
from mlia_gate.policy import load
from mlia_gate.policy.patterns import Patterns
from mlia_gate.policy.settings import Policy
from mlia_gate.results import Result
from mlia_gate.rules import keyless
from mlia_gate.rules.table import RULES
from mlia_gate.units import quoted

_RATIO = 95
_HEADROOM = 1.05
_FLAGS = (
    "no-new-cpu-ops", "no-flex-ops", "tosa-compatible", "fully-quantized", "tflm-kernels",
    "cortex-a-compatible",
)  # fmt: skip
_BUDGETS = ("max-sram", "max-arena", "max-flash")


def write(folder: str, options: run.Options) -> str:
    """Return the policy's text."""
    policy = replace(load.built_in(folder), models=Patterns.parse(["**/*"], folder))
    models = selection.select(policy).models
    if not models:
        raise GateError(
            "there is no model here: no .tflite, .keras or .h5 file, SavedModel or C array. "
            "Run `mlia-gate init` at the root of the repository that holds them."
        )
    policy = load.retarget(
        policy, list(options.targets) or [target.name for target in policy.targets]
    )
    targets = [target.name for target in policy.targets]
    rules = {"min-npu-ratio": _RATIO / 100} | dict.fromkeys(_FLAGS, True)
    idle = load.idle_rules(replace(policy, rules=rules))
    policy = replace(policy, rules={name: rules[name] for name in rules if name not in idle})
    measured = _measured(policy, options)
    left_out = {model: why for model, results in measured.items() if (why := _unusable(results))}
    usable = [model for model in models if model not in left_out]
    if not usable:
        model, why = next(iter(left_out.items()))
        raise GateError(f"no model here can be checked. `{model}`: {why}")
    lines = [
        "# The limits that each model must meet. `mlia-gate rules` lists all the rules.",
        "models = [",
        *(f"    {quoted(pattern)}," for pattern in dict.fromkeys(map(_pattern, usable))),
        *(f"    {quoted('!' + name)},  # {_comment(why)}" for name, why in left_out.items()),
        "]",
        f"targets = [{', '.join(map(quoted, targets))}]  # `mlia-gate targets` lists the others",
        "",
        "[rules]",
    ]
    for name in policy.rules:
        value = "true" if name in _FLAGS else f'"{_RATIO}%"'
        lines += [f"# Holds when {RULES[name].summary}.", f"{name} = {value}"]
    lines += ["", "# Each model as it is today. Budgets have 5% to spare: put in the board's own."]
    for model in usable:
        lines += _overrides(model, measured[model], targets)
    return "\n".join(lines).rstrip() + "\n"


def _measured(policy: Policy, options: run.Options) -> dict[str, list[Result]]:
    """A compiled model that suits none of the targets is measured on its own NPU."""

    def by_model(policy: Policy, only: Sequence[str] | None) -> dict[str, list[Result]]:
        results = run.check(policy, (), replace(options, targets=()), only).results
        return {model: list(group) for model, group in groupby(results, lambda r: r.model)}

    measured = by_model(policy, None)
    misfits = [
        model for model, results in measured.items() if _failed(results, keyless.COMPILED_FOR)
    ]
    if misfits:
        again = by_model(replace(policy, follows_compiler=True), misfits)
        measured |= {model: again[model] for model in misfits}
    return measured


def _failed(results: Sequence[Result], *rules: str) -> str:
    checks = (check for result in results for check in result.checks if check.rule in rules)
    return next((check.message for check in checks if check.status in ("fail", "error")), "")


def _unusable(results: Sequence[Result]) -> str:
    return _failed(results, keyless.READABLE, keyless.CONVERTS, keyless.COMPILED_FOR)


def _pattern(model: str) -> str:
    """A wildcard for the model's folder, so that the next model there is checked too."""
    folder, suffix = posixpath.dirname(model), posixpath.splitext(model)[1].lower()
    plain = formats.by_name(model) in ("tflite", "keras") and not re.search(r"[][*?{]", folder)
    return _literal(posixpath.join(folder, f"*{suffix}") if plain else model)


def _literal(name: str) -> str:
    return f"./{name}" if name.startswith("!") else name


def _comment(message: str) -> str:
    line = "".join(c if c.isprintable() else " " for c in message)
    return line if len(line) <= 100 else line[:99] + "…"


def _overrides(model: str, results: Sequence[Result], targets: Sequence[str]) -> Iterator[str]:
    general, *placed = results
    shared = list(_limits(general))
    if (own := [result.target or "" for result in placed]) and not set(own) <= set(targets):
        shared.insert(0, f"targets = [{', '.join(map(quoted, own))}]  # it was compiled for this")
    blocks = [shared + list(_limits(placed[0]))] if len(placed) == 1 else [shared]
    for result in placed if len(placed) > 1 else ():
        if lines := list(_limits(result)):
            blocks.append([f"on = [{quoted(result.target or '')}]", *lines])
    for block in filter(None, blocks):
        yield from ("[[overrides]]", f"models = [{quoted(_literal(model))}]", *block, "")


def _limits(result: Result) -> Iterator[str]:
    metrics = result.metrics
    for check in result.checks:
        if check.rule == "min-npu-ratio" and check.status == "fail" and metrics.npu_ratio:
            percent = max(math.floor(metrics.npu_ratio * 100) - 2, 1)
            if percent <= metrics.npu_ratio * 100:
                yield f'rules.min-npu-ratio = "{percent}%"  # today {metrics.npu_ratio:.1%}'
                continue
        if check.status in ("fail", "error"):
            yield f"rules.{check.rule} = false  # today: {_comment(check.message)}"
    if metrics.npu_ratio is None and metrics.cpu_operators is not None:
        yield f"rules.max-cpu-ops = {metrics.cpu_operators}"
    if metrics.cpu_operators is None and any(c.rule == "no-new-cpu-ops" for c in result.checks):
        yield "rules.no-new-cpu-ops = false  # today Vela does not compile it"
    for name in _BUDGETS:
        size = getattr(metrics, RULES[name].figure)
        if size is not None and not (name == "max-arena" and size == metrics.sram_needed_bytes):
            limit = max(math.ceil(size * _HEADROOM / 1024), 1)
            yield f'rules.{name} = "{limit} KiB"  # today {size:,} B'
