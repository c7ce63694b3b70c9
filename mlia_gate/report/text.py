"""Wording that all the formats share."""

import posixpath
import shlex
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence

from mlia_gate.data import figures
from mlia_gate.data.graph import Operator
from mlia_gate.data.results import (
    BLOCKING,
    URGENCY,
    Acceptance,
    Changes,
    Check,
    Layer,
    MovedLayer,
    Op,
    Report,
    Result,
    Status,
)
from mlia_gate.data.units import plural, short_name, show_roughly, some
from mlia_gate.report import numbers
from mlia_gate.report.plain import for_log

MARKS: dict[Status, str] = {
    "pass": "✓", "fail": "✗", "error": "!", "warn": "▲", "waived": "~", "skipped": "-",
}  # fmt: skip
IF_INTENDED = "If the change from the base is intended, accept it with this, and commit the policy:"
_LONGEST_LIST = 300  # of the models in a command, in characters


def title(result: Result) -> str:
    name = result.model if result.members is None else f"total {result.model}"
    return f"{name} on {result.target}" if result.target else name


def file_of(report: Report, result: Result) -> str:
    """From the repository's root. A total goes by its first model."""
    return posixpath.normpath(posixpath.join(report.folder, (result.members or [result.model])[0]))


def headline(report: Report) -> str:
    """The verdict in one line."""
    counts = report.counts()
    models = {result.model for result in report.results if result.members is None}

    def share(status: Status) -> str:
        hit = {result.model for result in report.results if result.status == status}
        parts = [f"{len(hit & models)} of {plural(len(models), 'model')}"] if hit & models else []
        if totals := hit - models:
            parts.append(plural(len(totals), "total"))
        return " and ".join(parts)

    failed = plural(counts["fail"], "check")
    if report.verdict == "pass":
        line = f"Passed: {plural(len(models), 'model')}, {plural(counts['pass'], 'check')}"
    elif report.verdict == "fail":
        line = f"Failed: {failed} on {share('fail')}"
    else:
        unchecked = share("error")
        line = f"Could not check {unchecked}" if unchecked else "Could not finish the check"
        line += f"; {failed} failed" if counts["fail"] else ""
    skipped = Counter(
        check.rule for r in report.results for check in r.checks if check.status == "skipped"
    )
    extras = []
    if counts["warn"]:
        extras.append(plural(counts["warn"], "warning"))
    if counts["waived"]:
        extras.append(f"{counts['waived']} waived")
    if skipped:
        extras.append(f"{skipped.total()} skipped: {', '.join(skipped)}")
    return f"{line} ({'; '.join(extras)})" if extras else line


def releases(results: Sequence[Result]) -> list[str]:
    """Which Vela gave the figures, and which one the compiled files say made them."""
    gave: dict[str, list[Result]] = defaultdict(list)
    made: dict[str, dict[str, None]] = defaultdict(dict)
    for result in results:
        if result.vela:
            gave[result.vela].append(result)
        if result.compiled_by:
            made[result.compiled_by][result.model] = None
    places = Counter(target for each in gave.values() for target in {r.target for r in each})
    lines = []
    for release, each in sorted(gave.items()):
        where = dict.fromkeys(r.target or "" if places[r.target] == 1 else title(r) for r in each)
        part = f" for {some(list(where), 5)}" if len(gave) > 1 else ""
        lines.append(f"The figures{part} are from Vela {release}.")
    return lines + [f"Vela {name} compiled {some(list(made[name]), 5)}." for name in sorted(made)]


def op_place(op: Op | Operator | Layer | MovedLayer) -> str:
    if op.index is None:
        return ""
    return f"#{op.subgraph}.{op.index}" if op.subgraph else f"#{op.index}"


def op_label(op: Op | Operator | Layer | MovedLayer) -> str:
    return " ".join(filter(None, (op_place(op), op.type, short_name(op.name))))


def op_cost(op: Op) -> str:
    """What to write after the label of an operator that has a cost on the CPU."""
    count = op.cpu_instructions
    return f", about {show_roughly(count)} instructions" if count else ""


def op_groups(ops: Iterable[Op]) -> list[tuple[str, list[Op]]]:
    """Group operators by their reason. New ones come first, in groups and among them."""
    groups = defaultdict(list)
    for op in sorted(ops, key=lambda op: not op.new):
        groups[". ".join(reason.rstrip(".") for reason in op.reasons)].append(op)
    return list(groups.items())


def tally(ops: Iterable[Op]) -> str:
    counts = Counter(op.type for op in ops)
    return ", ".join(f"{count} {kind}" for kind, count in counts.most_common())


def check_lines(check: Check, most: int = 5) -> list[str]:
    """A check's layers, causes and remedies. Each cause names `most` of its operators."""
    lines = []
    for reason, ops in op_groups(check.ops):
        labels = [op_label(op) + (" (new)" if op.new else "") + op_cost(op) for op in ops]
        if len(ops) == 1 or not reason:
            labels = [f"{label}: {reason}" if reason else label for label in labels]
            indent = ""
        else:
            lines.append(f"{len(ops)} operators: {reason}")
            indent = "  "
        shown = len(ops) if len(ops) == most + 1 else most
        lines += [indent + label for label in labels[:shown]]
        if ops[shown:]:
            lines.append(f"{indent}and {len(ops) - shown} more: {tally(ops[shown:])}")
    return [*lines, *check.advice, *(f"  {line}" for line in check.code)]


def grown_layers(result: Result) -> list[MovedLayer]:
    """Where time or memory grew, return the changed layers that moved most and no check names."""
    costs = (figures.SRAM, figures.ARENA, figures.FLASH, figures.TIME, figures.CPU_INSTRUCTIONS)
    if not any((cost.gain(result.base_metrics, result.metrics) or 0) < 0 for cost in costs):
        return []
    if any(op.new for check in result.checks for op in check.ops):
        return []  # a layer that fell to the CPU says it all
    named = {(op.subgraph, op.index) for check in result.checks for op in check.ops}
    changed = [layer for layer in result.moved_layers if layer.changes][:3]
    return [layer for layer in changed if (layer.subgraph, layer.index) not in named]


def blocks_with_no_target(report: Report) -> dict[str, list[Check]]:
    """Return for each model the checks that block it on all its targets, since they need none."""
    blocks: dict[str, list[Check]] = defaultdict(list)
    for result in report.results:
        if result.target is None:
            blocks[result.model] += (check for check in result.checks if check.status in BLOCKING)
    return blocks


def shown_statuses(report: Report) -> Callable[[Result], Status]:
    """Return what gives a result's status, with the rules that block its model on all targets."""
    blocks = blocks_with_no_target(report)

    def shown_status(result: Result) -> Status:
        statuses = (result.status, *(check.status for check in blocks[result.model]))
        return min(statuses, key=URGENCY.index)

    return shown_status


def notes(results: Iterable[Result]) -> dict[str, list[str]]:
    """Return each note, with the models that have it."""
    found: dict[str, dict[str, None]] = defaultdict(dict)
    for result in results:
        for note in result.notes:
            found[note][result.model] = None
    return {note: list(models) for note, models in found.items()}


def _is_judged(result: Result) -> bool:
    return any(check.status != "skipped" for check in result.checks)


def by_model(results: Iterable[Result]) -> dict[str, list[Result]]:
    found = defaultdict(list)
    for result in results:
        found[result.model].append(result)
    return found


def share_lines(result: Result) -> list[str]:
    """Return a line with a total's members and their shares, and nothing for a model."""
    members = [f"`{name}` {part}".strip() for name, part in numbers.shares(result)]
    return [f"It adds up {'; '.join(members)}"] if members else []


def changed_models(report: Report) -> set[str]:
    changes = report.changes or Changes("")
    return {*changes.modified, *changes.added, *(rename.new for rename in changes.renamed)}


def unchanged_passes(report: Report) -> list[str]:
    """Return the models and totals that are as in the base, and have no news for a reader."""
    if report.changes is None:
        return []
    changed = changed_models(report) | set(report.changes.not_in_git)
    return [
        model
        for model, results in by_model(report.results).items()
        if all(result.status in ("pass", "waived") for result in results)
        and changed.isdisjoint(name for r in results for name in r.members or [model])
    ]


def counted(report: Report, names: Collection[str], adjective: str = "") -> str:
    """Count some of a report's models, and apart from them its totals."""
    totals = {r.model for r in report.results if r.members is not None and r.model in names}
    counts = {"model": len(names) - len(totals), "total": len(totals)}
    return " and ".join(plural(n, adjective + what) for what, n in counts.items() if n)


def in_order(report: Report, results: Iterable[Result]) -> list[Result]:
    """What blocks comes first, then the changed models, and then the worst."""
    changed = changed_models(report)
    blocked = {result.model for result in report.results if result.status in BLOCKING}

    def order(result: Result) -> tuple[bool, bool, int]:
        model = result.model
        return model not in blocked, model not in changed, URGENCY.index(result.status)

    return sorted(results, key=order)


def change_lines(changes: Changes) -> list[str]:
    """Which models came, went or moved since the base, and where Vela's release changed."""
    lines = [
        f"`{rename.new}` is compared with `{rename.old}`"
        + (", which it seems to replace" if rename.guessed else ", its old name")
        for rename in changes.renamed
    ]
    lists = {"Added": changes.added, "Removed": changes.removed, "Not in git": changes.not_in_git}
    lines += (f"{label}: {some(models)}" for label, models in lists.items() if models)
    return [*changes.vela, *lines]


def waive_command(acceptance: Acceptance) -> str:
    """Return the command for a POSIX shell. It names its models, if a report can show them."""
    words = ["mlia-gate", "waive", *acceptance.options]
    for rule in acceptance.rules:
        words += ("--rule", rule)
    command = shlex.join([*words, "--reason", "The change is intended"])
    models = shlex.join(acceptance.models)
    can_be_shown = len(models) <= _LONGEST_LIST and for_log(models) == models
    return f"{command} {models}" if can_be_shown else command


def could_be_tuned(result: Result) -> bool:
    """Whether a budget fails on a source model on an NPU, and nothing has been tried."""
    over = any(c.rule in figures.BUDGETS and c.status == "fail" for c in result.checks)
    return over and bool(result.metrics.npu_cycles) and not result.what_if


def worth_showing(results: Iterable[Result]) -> list[Result]:
    """Leave out a target with nothing judged, and the result for no target if all is well."""
    shown: list[Result] = []
    for own in by_model(results).values():
        telling = [r for r in own if r.status != "pass" or (r.target and _is_judged(r))]
        shown += telling or own[-1:]
    return shown
