"""Try changes that could fix a failed rule, by compiling again. Only what helps is advised."""

import time
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from mlia_gate.data.figures import CYCLES, NPU_RATIO, SCORES
from mlia_gate.data.results import Check, Metrics, Result, Trial
from mlia_gate.errors import Unknown
from mlia_gate.measure import questions
from mlia_gate.measure.measured import Batch, Case
from mlia_gate.measure.requests import Compile, CompileEdited, Request
from mlia_gate.measure.session import Session
from mlia_gate.rules.quantization import io_types
from mlia_gate.rules.rule import Limit
from mlia_gate.rules.subject import NO_SAMPLES, Subject
from mlia_gate.what_if import newer_vela
from mlia_gate.what_if.changes import TrialChange, candidates

Tried = tuple[TrialChange, Subject | Unknown]  # the subject as the change leaves it
_NO_TIME = Unknown("unchecked", "Time ran out. Raise `what-if-time` under [limits].")
_RETRAIN = "Accuracy was not measured, and the model needs retraining with this."


def tried(
    session: Session, plans: Sequence[tuple[Subject, Sequence[TrialChange]]]
) -> list[list[Tried]]:
    """Measure each change. An upgrade of Vela that takes no layer is left out."""
    # In turn across the models and in the order given, so that all get some of the time.
    turns = [(turn, subject, change) for subject, row in plans for turn, change in enumerate(row)]
    turns.sort(key=lambda each: each[0])
    deadline = time.monotonic() + session.what_if_seconds_left
    most = session.resources.model_size
    asked = (
        request
        for _, subject, change in turns
        for request in (_request(subject, change), _scoring(subject, change, most))
        if isinstance(request, Request)
    )
    facts: dict[Any, Any] = session.fetch(asked, deadline)
    session.what_if_seconds_left = deadline - time.monotonic()

    def outcome(subject: Subject, change: TrialChange) -> Subject | Unknown:
        network, fact = subject.network, facts.get(_request(subject, change), _NO_TIME)
        if isinstance(fact, Unknown):
            return fact
        if change.edit:
            network, fact = replace(network, graph=fact[0]), fact[1]
        score = subject.score
        if scoring := _scoring(subject, change, most):
            score = scoring if isinstance(scoring, Unknown) else facts.get(scoring, _NO_TIME)
        target = subject.target and replace(subject.target, board=change.board)
        return replace(
            subject, network=network, target=target, placement=fact, figures=fact, score=score
        )

    def outcomes(subject: Subject, changes: Sequence[TrialChange]) -> Iterator[Tried]:
        for change in changes:
            after = outcome(subject, change)
            if change.family != "vela" or isinstance(after, Unknown):
                yield change, after
            elif upgrade := newer_vela.with_its_layers(change, subject, after):
                yield upgrade, after

    return [list(outcomes(subject, row)) for subject, row in plans]


def _request(subject: Subject, change: TrialChange) -> Request:
    assert subject.network.file and subject.target
    arguments = subject.network.file, change.board, subject.target.builds, True
    return CompileEdited(*arguments, change.edit) if change.edit else Compile(*arguments)


def _scoring(subject: Subject, change: TrialChange, most: int) -> Request | Unknown | None:
    """Only a change to the weights changes the outputs."""
    return questions.score(subject, most, change.edit) if change.changes_weights else None


def _note(change: TrialChange, after: Subject) -> str:
    if not change.changes_weights:
        return change.note
    if after.samples is NO_SAMPLES:
        return _RETRAIN
    if isinstance(after.score, Unknown):
        return f"{_RETRAIN} It could not be run: {after.score}"
    return "It was run on the samples as it is. Retraining with this wins some accuracy back."


def trial(
    change: TrialChange,
    after: Subject | Unknown,
    fixes: Sequence[Limit] = (),
    broken: Sequence[Limit] = (),
) -> Trial:
    if isinstance(after, Unknown):
        return Trial(change.label, None, note=after.reason)
    fixed, breaks = (tuple(each.rule.name for each in side) for side in (fixes, broken))
    return Trial(change.label, after.metrics, fixed, _note(change, after), breaks)


class _Attempt(Struct, frozen=True):
    """The changes to try for one model on one target."""

    subject: Subject
    changes: list[TrialChange]
    failed: list[Limit]
    passed: list[Limit]


def for_failures(session: Session, batch: Batch, results: list[Result]) -> list[Result]:
    """Add to each failed result what was tried for it, and advise the changes that helped."""
    by_place = {(result.model, result.target): result for result in results}
    attempts = {}
    for name, measured in batch.items():
        for case in measured.on_targets:
            place = name, case.subject.target.name if case.subject.target else None
            checks = by_place[place].checks + by_place[name, None].checks
            if attempt := _attempt(measured.general, case, checks):
                attempts[place] = attempt
    outcomes = tried(session, [(one.subject, one.changes) for one in attempts.values()])
    for (place, attempt), own in zip(attempts.items(), outcomes, strict=True):
        by_place[place] = _advised(by_place[place], own, attempt)
    return list(by_place.values())


def _attempt(general: Case, case: Case, checks: Sequence[Check]) -> _Attempt | None:
    subject, board = case.subject, case.subject.target and case.subject.target.board
    if not (board and subject.on_npu) or subject.graph.is_final:
        return None
    # Of the rules that need no target, a change can only affect those on ports and on scores.
    affected = [one for one in general.limits if one.rule is io_types or one.rule.needs == "score"]
    blocking = [limit for limit in (*case.limits, *affected) if limit.blocking]
    statuses = {check.rule: check.status for check in checks if check.blocking}
    failed = [limit for limit in blocking if statuses[limit.rule.name] == "fail"]
    failed = [limit for limit in failed if not limit.holds(subject)]  # a rule may have two limits
    passed = [limit for limit in blocking if statuses[limit.rule.name] == "pass"]
    changes = [change for limit in failed for change in candidates(subject, board, limit)]
    if any(limit.rule.needs in ("placement", "figures") for limit in failed):
        changes = newer_vela.upgrades(subject, board) + changes
    return _Attempt(subject, list(dict.fromkeys(changes)), failed, passed) if changes else None


def _advised(result: Result, outcomes: list[Tried], attempt: _Attempt) -> Result:
    trials, notes = [], result.notes
    # For each rule and family, the first change among those that break the fewest other rules.
    best: dict[tuple[str, str], tuple[int, str]] = {}
    for change, after in outcomes:
        if isinstance(after, Unknown):
            trials.append(trial(change, after))
            continue
        fixes = [limit for limit in _fair(change, attempt.failed) if limit.holds(after)]
        broken = [limit for limit in _fair(change, attempt.passed) if not limit.holds(after)]
        trials.append(trial(change, after, fixes, broken))
        if change.family == "vela" and not fixes:  # it still takes a layer, which is worth knowing
            notes += (f"{change.note} That alone fixes no rule.{_but(broken, after.metrics)}",)
        for place in ((limit.rule.name, change.family) for limit in fixes):
            if place not in best or len(broken) < best[place][0]:
                line = _sentence(change, fixes, result.metrics, after.metrics, broken)
                line = f"{line} {_note(change, after)}".rstrip()
                best[place] = len(broken), line

    def advised(check: Check) -> Check:
        lines = [line for (rule, _), (_, line) in best.items() if rule == check.rule]
        return replace(check, advice=(*check.advice, *lines)) if check.status == "fail" else check

    if missed := [found.note for found in trials if found.metrics is None]:
        notes += (f"{len(missed)} of {len(trials)} changes could not be measured. {missed[0]}",)
    checks = tuple(map(advised, result.checks))
    of_checks = (line for check in checks for line in check.advice)
    advice = tuple(dict.fromkeys((*of_checks, *result.advice)))
    return replace(result, checks=checks, advice=advice, notes=notes, what_if=tuple(trials))


def _fair(change: TrialChange, limits: list[Limit]) -> list[Limit]:
    """The base was measured on the model's own NPU, so it is no yardstick for another."""
    return [limit for limit in limits if not (limit.rule.needs_base and change.family == "npu")]


def _sentence(
    change: TrialChange, fixes: list[Limit], before: Metrics, after: Metrics, broken: list[Limit]
) -> str:
    how, figures = f"with {change.label}", _shown(fixes, after)
    if change.family == "npu":
        how = f"on {change.label}, the smallest Ethos-U that passes"
    elif setting := change.setting:
        how = f"with `{setting.in_toml()}` in a profile (`vela --{setting.key} {setting.value}`)"
        if before.npu_cycles and after.npu_cycles:
            figures += f", at {after.npu_cycles:,} cycles{CYCLES.caveat(after)}"
            figures += f" against {before.npu_cycles:,}"
            if not CYCLES.caveat(after):
                figures += f" ({after.npu_cycles / before.npu_cycles - 1:+.1%})"
    for figure in SCORES if change.edit else ():
        if (now := figure.of(after)) is not None:
            was = "" if (old := figure.of(before)) is None else f" against {figure.show(old)}"
            figures += f", {figure.label.lower()} {figure.show(now)}{was}"
    return f"Measured: {_listed(fixes, 'hold')} {how}: {figures}.{_but(broken, after)}"


def _but(broken: list[Limit], after: Metrics) -> str:
    return f" But then {_listed(broken, 'fail')}: {_shown(broken, after)}." if broken else ""


def _listed(limits: list[Limit], verb: str) -> str:
    names = " and ".join(f"`{limit.rule.name}`" for limit in limits)
    return f"{names} {verb}s" if len(limits) == 1 else f"{names} {verb}"


def _shown(limits: list[Limit], after: Metrics) -> str:
    figures = dict.fromkeys(limit.rule.figure or NPU_RATIO for limit in limits)
    return ", ".join(f"{each.label} {each.shown(after)}" for each in figures)
