"""Write a policy that the repository's models pass today, with a little headroom."""

import math
import posixpath
import re
from collections.abc import Collection, Iterator, Sequence
from itertools import groupby

from msgspec.structs import replace

from mlia_gate import checking
from mlia_gate.data.figures import ARENA, FLASH, SRAM
from mlia_gate.data.options import Options
from mlia_gate.data.results import Result
from mlia_gate.data.targets import BOARDS, DEFAULT, memory_kind
from mlia_gate.data.units import quoted, some
from mlia_gate.errors import GateError
from mlia_gate.formats import table
from mlia_gate.plan import absent, find
from mlia_gate.policy import load, settings
from mlia_gate.policy.keys import Policy
from mlia_gate.policy.patterns import Pattern, Patterns
from mlia_gate.rules.table import KEYLESS, RULES
from mlia_gate.system import git
from mlia_gate.system.files import repository_root

_HEADROOM = 1.05
_RULES: dict[str, bool | str] = {
    "min-npu-ratio": "95%", "no-new-cpu-ops": True, "no-flex-ops": True, "tosa-compatible": True,
    "fully-quantized": True, "tflm-kernels": True, "cortex-a-compatible": True,
    "max-sram-growth": "10%", "max-flash-growth": "10%",
}  # fmt: skip
_BUDGETS = SRAM, ARENA, FLASH
# A rule against the base cannot be tried yet. It needs the figure that this one needs.
_STANDS_IN = {
    "no-new-cpu-ops": "max-flash",
    "max-sram-growth": "max-sram",
    "max-flash-growth": "max-flash",
}
_VENDORED = re.compile(
    r"(?i)(.*/)?(third[_-]?party|vendor|external|node_modules|managed_components)(?=/)"
)
_Measured = dict[str, list[Result]]


def write(folder: str, options: Options) -> tuple[str, list[str]]:
    """Return the policy's text, and the choices in it that its reader should know of."""
    policy = replace(load.built_in(folder), models=Patterns.parse(["**/*"], folder))
    found = find.listing(policy)
    models = [policy.name(path) for path in found.models if table.by_name(path) is not table.UNREAD]
    if not models:
        raise GateError(
            "there is no model here: no .tflite, .pte, .keras or .h5 file, SavedModel or C array. "
            "Run `mlia-gate init` at the root of the repository that holds them."
        )
    own = {model for model in models if not _VENDORED.match(model)} or set(models)
    left_out = {
        m[0]: "others' code"
        for model in models
        if model not in own and (m := _VENDORED.match(model))
    }
    left_out |= dict.fromkeys(_ignored(policy, own), "git ignores it, so a fresh clone lacks it")
    own -= left_out.keys()
    policy = _trial_policy(policy, own, options.targets or [DEFAULT])
    measured = _measured(policy, options)
    notes = []
    if not options.targets:
        results = (result for each in measured.values() for result in each)
        compiled = {r.target or "" for r in results if _message([r], "pass", "compiled-for-target")}
        (target,) = compiled if len(compiled) == 1 else (DEFAULT,)
        notes.append(f"The target {target} is a guess. `init --target NAME` chooses another.")
        policy = _trial_policy(policy, own, [target])
        measured = _measured(policy, options)
    for model in list(measured):
        names = (rule.name for rule in KEYLESS if rule.name != "up-to-date")
        if why := _message(measured[model], "fail error", *names):
            left_out[model] = why
            del measured[model]
    written = Patterns.parse(map(_pattern, measured), folder)
    for path in absent.under(written, policy)[0] if measured else ():
        left_out[policy.name(path)] = "it is not checked out"
    notes += [f"Left out `{name}`: {why}" for name, why in left_out.items()]
    if not measured:
        raise GateError(f"no model here can be checked. {notes[-1]}")
    if resolvers := _resolvers(policy):
        notes.append(
            f"To check the kernels that {some(resolvers, 3)} registers, turn on `op-resolver`."
        )
    return "\n".join(_lines(policy, measured, left_out, resolvers)).rstrip() + "\n", notes


def _ignored(policy: Policy, models: set[str]) -> list[str]:
    here = [name for name in sorted(models) if repository_root(policy.locate(name)) == policy.root]
    kept = (
        set(map(table.model_name, git.unignored(policy.folder, ["."]))) if policy.root else models
    )
    return [name for name in here if name not in kept] if kept & models else []


def _trial_policy(policy: Policy, models: Collection[str], targets: Sequence[str]) -> Policy:
    """A compiled model that suits none of the targets is measured on its own NPU."""
    rules = {name: RULES[name].kind.parse(value) for name, value in _RULES.items()}
    rules |= {figure.budget: 1 << 50 for figure in _BUDGETS}
    listed = Patterns(tuple(Pattern(name, False, name) for name in sorted(models)))
    policy = replace(
        policy, models=listed, targets=tuple(load.targets(policy, targets)), rules=rules, only={}
    )
    idle = [rule.name for rule in settings.idle_rules(policy)]
    return replace(policy, rules={name: value for name, value in rules.items() if name not in idle})


def _measured(policy: Policy, options: Options) -> _Measured:
    results = checking.check(policy, replace(options, targets=())).results
    return {name: list(group) for name, group in groupby(results, lambda result: result.model)}


def _message(results: Sequence[Result], statuses: str, *rules: str) -> str:
    checks = (check for result in results for check in result.checks if check.rule in rules)
    return next((check.message for check in checks if check.status in statuses.split()), "")


def _resolvers(policy: Policy) -> list[str]:
    if policy.root is None:
        return []
    search = ("grep", "-lzE", "--untracked", r"MutableOpResolver *<", "--", "*.cc", "*.cpp")
    found = git.names(git.run(policy.folder, *search, accept=(0, 1)))
    return [name for name in found if not _VENDORED.match(name) and name.isprintable()]


def _lines(
    policy: Policy, measured: _Measured, left_out: dict[str, str], resolvers: list[str]
) -> Iterator[str]:
    targets = [target.name for target in policy.targets]
    yield "# The limits that each model must meet. `mlia-gate rules` lists all the rules."
    yield "models = ["
    yield from (f"    {quoted(pattern)}," for pattern in dict.fromkeys(map(_pattern, measured)))
    yield from (f"    {quoted('!' + name)},  # {_comment(why)}" for name, why in left_out.items())
    yield "]"
    yield f"targets = [{', '.join(map(quoted, targets))}]  # `mlia-gate targets` lists the others"
    yield "\n[rules]"
    for name, value in _RULES.items():
        if name in policy.rules:
            yield f"# Holds when {RULES[name].summary}."
            yield f"{name} = {quoted(value) if isinstance(value, str) else 'true'}"
    if resolvers:
        yield f"# Holds when {RULES['op-resolver'].summary}."
        yield f"# op-resolver = {quoted(resolvers[0])}"
    yield "\n# What the largest model needs today, and 5% more. Put in the board's own."
    for figure in _BUDGETS:
        name, sizes = figure.budget, (figure.of(r.metrics) for rs in measured.values() for r in rs)
        if name in policy.rules and (size := max(filter(None, sizes), default=0)):
            yield f'{name} = "{math.ceil(size * _HEADROOM / 1024)} KiB"  # today {size:,} B'
    exceptions = [
        line for name, results in measured.items() for line in _overrides(name, results, targets)
    ]
    if exceptions:
        yield from ("\n# Where a model falls short today.", *exceptions)
    boards = {_target(result): result for results in measured.values() for result in results[1:]}
    for name, result in boards.items():
        if name != result.target:
            yield f"\n[profiles.{name}]  # the memory mode that a program was exported for"
            yield f'accelerator = "{result.target}"\nmemory-mode = "{result.memory_mode}"'


def _target(result: Result) -> str:
    """A program that was exported for another of Vela's memory modes needs a profile."""
    board, kind = BOARDS.get(result.target or ""), memory_kind(result.memory_mode or "")
    if board and kind and kind != memory_kind(board.memory_mode):
        return f"{result.target}-{kind.lower().replace('_', '-')}"
    return result.target or ""


def _pattern(model: str) -> str:
    """A wildcard for the model's top folder, so that the next model there is checked too."""
    top, deeper, _ = model.partition("/")
    if table.by_name(model) not in (*table.BINARIES, table.KERAS) or (
        deeper and re.search(r"[][*?{]", top)
    ):
        return _literal(model)
    files = f"*{posixpath.splitext(model)[1].lower()}"
    return _literal(f"{top}/**/{files}" if deeper else files)


def _literal(name: str) -> str:
    return f"./{name}" if name.startswith("!") else name


def _comment(message: str) -> str:
    """Its first sentence, on one line."""
    return "".join(c if c.isprintable() else " " for c in message.partition(". ")[0])[:200]


def _overrides(model: str, results: Sequence[Result], targets: Sequence[str]) -> Iterator[str]:
    general, *placed = results
    shared = list(_exceptions(general))
    if (own := list(map(_target, placed))) and not set(own) <= set(targets):
        shared.insert(0, f"targets = [{', '.join(map(quoted, own))}]  # it was compiled for this")
    blocks = [shared + list(_exceptions(placed[0]))] if len(placed) == 1 else [shared]
    for result in placed if len(placed) > 1 else ():
        if lines := list(_exceptions(result)):
            blocks.append([f"on = [{quoted(result.target or '')}]", *lines])
    for block in filter(None, blocks):
        yield from ("[[overrides]]", f"models = [{quoted(_literal(model))}]", *block, "")


def _exceptions(result: Result) -> Iterator[str]:
    ratio = result.metrics.npu_ratio
    for check in result.checks:
        why = _message([result], "fail error", _STANDS_IN.get(check.rule, check.rule))
        if why and check.rule == "min-npu-ratio" and ratio and ratio >= 0.03:
            yield f'rules.min-npu-ratio = "{math.floor(ratio * 100) - 2}%"  # today {ratio:.1%}'
        elif why and check.rule == "up-to-date":
            yield f"source = false  # today: {_comment(why)}"
        elif why:
            yield f"rules.{check.rule} = false  # today: {_comment(why)}"
    if ratio is None and result.metrics.cpu_operators is not None:
        kinds = ", ".join(map(quoted, sorted({op.type for op in result.cpu_ops})))
        yield f"rules.allowed-cpu-ops = [{kinds}]"
