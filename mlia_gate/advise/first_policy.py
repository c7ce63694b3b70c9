"""Write the policy that a repository's models and firmware call for, and that they pass today."""

import contextlib
import posixpath
import re
from collections.abc import Collection, Iterator, Mapping, Sequence

from msgspec.structs import replace

from mlia_gate import checking
from mlia_gate.advise import allowances, toolchain
from mlia_gate.advise.draft import PolicyDraft, Section, comment, literal
from mlia_gate.advise.survey import VENDORED, ResolverFile, Survey
from mlia_gate.data.options import Options, Resources
from mlia_gate.data.results import Report, Result
from mlia_gate.data.units import quoted, some
from mlia_gate.errors import GateError
from mlia_gate.formats import table
from mlia_gate.measure import loading
from mlia_gate.measure.session import Session
from mlia_gate.plan import narrowing
from mlia_gate.plan.inspector import Inspector
from mlia_gate.plan.inventory import inventory
from mlia_gate.plan.make import make
from mlia_gate.plan.plan import Model, Plan, Source, Version
from mlia_gate.policy import load, settings
from mlia_gate.policy.keys import Policy
from mlia_gate.policy.patterns import Pattern, Patterns
from mlia_gate.rules import contract, generated
from mlia_gate.rules.subject import Subject
from mlia_gate.rules.table import RULES
from mlia_gate.system import git
from mlia_gate.system.files import repository_root
from mlia_gate.system.tree import WorkingTree

_RULES = {
    "min-npu-ratio": '"95%"', "no-new-cpu-ops": "true", "no-flex-ops": "true",
    "tosa-compatible": "true", "fully-quantized": "true", "tflm-kernels": "true",
    "cortex-a-compatible": "true",
}  # fmt: skip
_MUST_HOLD = ("readable", "converts-to-tflite", "compiled-for-target")
_Ports = tuple[contract.Expected, ...]  # a model's inputs, or its outputs


class _BadBoard(GateError):
    pass


def write(folder: str, options: Options) -> tuple[str, list[str], list[str]]:
    """Return the policy's text, what was found, and what its reader should look into."""
    try:
        return _write(folder, options, own_board=True)
    except _BadBoard as error:
        text, found, doubts = _write(folder, options, own_board=False)
        return text, found, [f"Your board's settings were left out: {error}", *doubts]


def _write(folder: str, options: Options, own_board: bool) -> tuple[str, list[str], list[str]]:
    policy = replace(load.built_in(folder), models=Patterns.parse(["**/*"], folder))
    own, left_out = _models(policy, options)
    given, options = options.targets, replace(options, targets=(), figures=False)
    plan = make(_trial(policy, own, given), options)
    first = checking.carry_out(plan, options)
    for result in first.results:
        for check in result.checks:
            if check.rule in _MUST_HOLD and check.status in ("fail", "error"):
                left_out[result.model] = check.message
    found_together = narrowing.clusters(plan.by_name, narrowing.dependencies_in(plan))
    names = [
        kept for cluster in found_together if (kept := [n for n in cluster if n not in left_out])
    ]
    clusters = [[plan.by_name[name] for name in cluster] for cluster in names]
    patterns = dict.fromkeys(_pattern(name) for name in sorted(own) if name not in left_out)
    if clusters:
        wildcards = replace(policy, models=Patterns.parse(patterns, folder))
        for path in inventory(WorkingTree(policy.root), wildcards, Inspector(options)).absent:
            left_out[policy.name(path)] = "it is not checked out"
    doubts = [f"Left out `{name}`: {why}" for name, why in left_out.items()]
    if not clusters:
        raise GateError(f"no model here can be checked. {doubts[-1]}")

    draft, survey = PolicyDraft(folder, policy.root), Survey(policy)
    if not own_board:
        survey.forget_board()
    draft.top = [
        "# The limits that each model must meet. `mlia-gate rules` lists all the rules.",
        "models = [",
    ]
    draft.top += [f"    {quoted(pattern)}," for pattern in patterns]
    draft.top += [f"    {quoted('!' + name)},  # {comment(why)}" for name, why in left_out.items()]
    draft.top.append("]")
    compiled = {
        r.model: r
        for r in first.results
        if r.model not in left_out and _passes(r, "compiled-for-target")
    }
    subjects = _subjects([m for cluster in clusters for m in cluster], plan.resources, options)
    vela_sources = _vela_sources(plan, first, compiled)
    for_the_cpu = _arrays_for_the_cpu(subjects, vela_sources.values())
    found = [
        *toolchain.targets(draft, survey, compiled, names, given, for_the_cpu),
        *toolchain.release(draft, survey, compiled, names, options.progress),
    ]
    _add_rules(draft, arrays=any(model.declaration for cluster in clusters for model in cluster))
    firmware = survey.firmware_of(clusters)
    ports = _ports(subjects)
    for name, source in vela_sources.items():
        draft.share(name, "source", quoted(source))
    for cluster, members, (files, is_plain) in zip(clusters, names, firmware, strict=True):
        draft.blocks.append(block := Section(members))
        _add_ports(block, ports)
        found += _add_origins(draft, cluster, first, compiled)
        found += _add_firmware(block, survey, files, is_plain)
    doubts += _allow_for_today(draft, options)
    return draft.text(), found, doubts


def _models(policy: Policy, options: Options) -> tuple[set[str], dict[str, str]]:
    """The team's own, and why each other is left out."""
    found = inventory(WorkingTree(policy.root), policy, Inspector(options)).models
    models = [policy.name(path) for path in found if table.by_name(path) is not table.UNREAD]
    if not models:
        raise GateError(
            "there is no model here: no .tflite, .pte, .keras or .h5 file, SavedModel or C array. "
            "Run `mlia-gate init` at the root of the repository that holds them."
        )
    own = {model for model in models if not VENDORED.match(model)} or set(models)
    others = filter(None, (VENDORED.match(model) for model in models if model not in own))
    left_out = {match[0]: "others' code" for match in others}
    left_out |= dict.fromkeys(_ignored(policy, own), "git ignores it, so a fresh clone lacks it")
    return own - left_out.keys(), left_out


def _ignored(policy: Policy, models: set[str]) -> list[str]:
    here = [name for name in sorted(models) if repository_root(policy.locate(name)) == policy.root]
    kept = (
        set(map(table.model_name, git.unignored(policy.folder, ["."]))) if policy.root else models
    )
    return [name for name in here if name not in kept] if kept & models else []


def _trial(policy: Policy, models: Collection[str], given: Sequence[str]) -> Policy:
    """A policy that shows which models can be checked, and the NPU of each that is compiled.

    It has a rule only because each model must have one.
    """
    listed = Patterns(tuple(Pattern(name, False, name) for name in sorted(models)))
    targets = tuple(load.targets(policy, given)) or policy.targets
    return replace(policy, models=listed, targets=targets, rules={"inputs": ()})


def _passes(result: Result, rule: str) -> bool:
    return any(check.rule == rule and check.status == "pass" for check in result.checks)


def _pattern(model: str) -> str:
    """A wildcard for the model's top folder, so that the next model there is checked too."""
    top, deeper, _ = model.partition("/")
    if table.by_name(model) not in (*table.BINARIES, table.KERAS) or (
        deeper and re.search(r"[][*?{]", top)
    ):
        return literal(model)
    files = f"*{posixpath.splitext(model)[1].lower()}"
    return literal(f"{top}/**/{files}" if deeper else files)


def _add_rules(draft: PolicyDraft, arrays: bool) -> None:
    draft.rules = ["no-flex-ops = true"]  # so that it loads
    targets = (None, *settings.all_targets(draft.policy()))
    draft.rules = []
    for name, value in (_RULES | ({"aligned-const-array": "true"} if arrays else {})).items():
        if any(map(RULES[name].applies_to, targets)):
            draft.rules += [f"# Holds when {RULES[name].summary}.", f"{name} = {value}"]


def _subjects(models: Sequence[Model], resources: Resources, options: Options) -> list[Subject]:
    """Load these models, and measure nothing."""
    versions = [model.head for model in models if isinstance(model.head, Version)]
    with Session(resources, options) as session:
        networks = loading.load(session, versions)
    return [
        Subject(model.name, networks[model.head], declaration=model.declaration)
        for model in models
        if isinstance(model.head, Version)
    ]


def _vela_sources(plan: Plan, first: Report, compiled: Collection[str]) -> dict[str, str]:
    """Return each compiled model that the bytes show to be made of an array, with that array."""
    proven = (r.model for r in first.results if r.model in compiled and _passes(r, "up-to-date"))
    sources = {name: plan.by_name[name].source for name in proven}
    return {
        name: source.name
        for name, source in sources.items()
        if isinstance(source, Source) and plan.by_name[source.name].declaration
    }


def _arrays_for_the_cpu(subjects: Sequence[Subject], vela_inputs: Collection[str]) -> set[str]:
    """Return the arrays of uncompiled models that the firmware is taken to link."""
    arrays = filter(generated.is_array_for_the_cpu, subjects)
    return {array.name for array in arrays if not array.graph.from_vela} - {*vela_inputs}


def _ports(subjects: Sequence[Subject]) -> dict[tuple[str, str], _Ports]:
    """Return the ports of these models. The keys are a model's name, and `inputs` or `outputs`."""
    found = {}
    for subject in subjects:
        with contextlib.suppress(GateError):
            inputs, outputs = subject.ports()
            found[subject.name, "inputs"] = tuple(map(contract.described, inputs))
            found[subject.name, "outputs"] = tuple(map(contract.described, outputs))
    return found


def _add_ports(block: Section, ports: Mapping[tuple[str, str], _Ports]) -> None:
    """Ask for the inputs, and for the outputs, that all of a block's models have."""
    for side in ("inputs", "outputs"):
        distinct = {ports.get((model, side), ()) for model in block.models}
        if len(distinct) == 1 and (common := distinct.pop()):
            block.lines[f"rules.{side}"] = contract.in_toml(common)


def _add_origins(
    draft: PolicyDraft, cluster: Sequence[Model], first: Report, compiled: Collection[str]
) -> Iterator[str]:
    """Mark the compiled models, and give a copy its `source` where the names do not show it."""
    names = {model.name for model in cluster}
    general = {r.model: r for r in first.results if r.target is None and r.model in names}
    for model in cluster:
        if model.name in compiled:
            draft.share(model.name, "rules.compiled", "true")
        source = model.source.name if isinstance(model.source, Source) else None
        by_bytes = source and table.stems(source)[0] not in table.stems(model.name)
        if source and by_bytes and _passes(general[model.name], "up-to-date"):
            draft.share(model.name, "source", quoted(source))
            yield f"`{model.name}` holds the bytes of `{source}`."


def _add_firmware(
    block: Section, survey: Survey, files: Sequence[ResolverFile], is_plain: bool
) -> Iterator[str]:
    def reference(file: str, name: str) -> str:
        return f"{{ from = {quoted(file)}, name = {quoted(name)} }}"

    manifest = next(filter(None, map(survey.manifest, block.models)), None)
    if manifest:
        block.refer("rules.max-arena", reference(*manifest))
        yield f"`{manifest[0]}` gives the arena of {some(block.models)}."
    if not files or all(table.by_name(name) is table.EXECUTORCH for name in block.models):
        return
    file, start = files[0], "" if is_plain else "# "
    doubt = "" if is_plain else "  # if that file runs this model"
    block.refer(f"{start}rules.op-resolver", f"{{ from = {quoted(file.file)} }}{doubt}")
    if file.arenas and not manifest:
        start = start if len(file.arenas) == 1 else "# "
        block.refer(f"{start}rules.max-arena", reference(file.file, file.arenas[0]))
    if is_plain:
        yield f"`{file.file}` runs {some(block.models)}."


def _refuse_bad_board(draft: PolicyDraft, results: Sequence[Result]) -> None:
    for target in sorted(draft.boards):
        sources = [
            each
            for each in results
            if each.target == target and not _passes(each, "compiled-for-target")
        ]
        faults = [c for each in sources for c in each.checks if c.status in ("fail", "error")]
        if faults and all(map(allowances.is_unbuilt, sources)):
            raise _BadBoard(faults[0].message)


def _allow_for_today(draft: PolicyDraft, options: Options) -> list[str]:
    """A second round finds what no waiver covers."""
    waived: list[str] = []
    clusters = list(draft.blocks)
    for waive in (True, False):
        results = checking.check(draft.policy(), replace(options, figures=True)).results
        _refuse_bad_board(draft, results)
        for block in clusters:
            own = [result for result in results if result.model in block.models]
            waived += allowances.excuse(draft, block, own, waive)
            if waive:
                place = draft.blocks.index(block) + 1
                draft.blocks[place:place] = allowances.budgets(block, own)
    return waived
