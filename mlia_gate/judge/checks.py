"""Turn one limit into one check. Models and totals go the same way."""

from collections.abc import Callable, Iterable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from mlia_gate.data.results import BLOCKING, URGENCY, Check, Status
from mlia_gate.data.targets import Target
from mlia_gate.errors import GateError, Unknown
from mlia_gate.judge import waivers
from mlia_gate.judge.status import status_of
from mlia_gate.rules.rule import Advice, Finding, Limit, fails, holds
from mlia_gate.rules.subject import Subject
from mlia_gate.rules.waivers import Waiver


class Outcome(Struct, frozen=True):
    """A check, before its advice is worded."""

    limit: Limit
    check: Check
    advice: tuple[Advice, ...] = ()
    why: Unknown | None = None  # if the rule had no answer


class Examination(Struct, frozen=True):
    """How the rules are applied to one model, or one total, on one target."""

    find: Callable[[Limit], Finding | None]  # it raises if the rule has no answer
    with_figure: Callable[[Check, Limit], Check]
    explain: Callable[[Unknown, Limit], Unknown]  # adds the way out, where there is no answer
    target: Target | None
    waivers: Sequence[Waiver]
    subject: Subject | None = None  # a total has none


def outcomes(limits: Iterable[Limit], examination: Examination) -> list[Outcome]:
    """Judge each limit. Of several limits for one rule, the one that binds is kept."""
    kept: dict[tuple[str, bool], Outcome] = {}
    for limit in limits:
        key = limit.rule.name, limit.blocking
        outcome = _outcome(limit, examination)
        if outcome and (key not in kept or _binds_more(outcome, kept[key])):
            kept[key] = outcome
    return list(kept.values())


def _binds_more(one: Outcome, other: Outcome) -> bool:
    urgency, other_urgency = (URGENCY.index(outcome.check.status) for outcome in (one, other))
    if urgency != other_urgency:
        return urgency < other_urgency
    kind = one.limit.rule.kind
    are_numbers = kind.numeric and not (one.why or other.why)
    return are_numbers and kind.looser(other.limit.value, one.limit.value)


def _outcome(limit: Limit, examination: Examination) -> Outcome | None:
    try:
        finding = examination.find(limit)
    except GateError as error:
        why = examination.explain(Unknown.of(error), limit)
        finding = fails(why.reason, (), *why.advice, code=why.code)
        return Outcome(limit, _check(limit, status_of(why), finding), finding.advice, why)
    if finding is None:
        return None
    check = _check(limit, "pass" if finding.holds else "fail", finding)
    check = examination.with_figure(check, limit)
    if check.status == "fail":
        subject = examination.subject
        failure = waivers.Failure(
            check=check,
            limit=limit,
            target=examination.target.name if examination.target else None,
            shortfall=finding.shortfall,
            sha256=waivers.digest(subject, limit.rule.name) if subject else None,
            meets=lambda value: holds(lambda: examination.find(replace(limit, value=value))),
        )
        check = waivers.applied(failure, examination.waivers)
    advice = finding.advice
    if limit.origin and check.value is not None and not finding.holds:
        advice = (Advice(limit.origin.advice(check.value)), *advice)
    return Outcome(limit, check, advice)


def _check(limit: Limit, status: Status, finding: Finding) -> Check:
    """Make a check. Under [warnings], what does not pass only warns."""
    message = finding.message
    if not limit.blocking and status in BLOCKING:
        message = f"could not be decided: {message}" if status == "error" else message
        status = "warn"
    return Check(
        limit.rule.name,
        status,
        message,
        ops=finding.ops,
        code=finding.code,
        blocking=limit.blocking,
        base_limit=finding.base_limit,
    )


def with_limit(check: Check, limit: Limit, value: float | None) -> Check:
    """Give a check its figure and its limit, and say where the limit was read."""
    origin = f"; the limit is {limit.origin}" if limit.origin else ""
    return replace(
        check, message=check.message + origin, value=value, limit=limit.value, origin=limit.origin
    )


class AdviceWriter:
    """Words each remedy once for all the checks of a result, so that reports can show it once."""

    def __init__(self) -> None:
        self._lines: dict[str, str] = {}

    def add(self, advice: Iterable[Advice]) -> tuple[str, ...]:
        """Note these remedies, and return each in the words that it had first."""
        lines = (self._lines.setdefault(one.remedy, one.about + one.remedy) for one in advice)
        return tuple(dict.fromkeys(lines))

    def checks(self, judged: Iterable[Outcome]) -> tuple[Check, ...]:
        """Return these checks, each with its advice."""
        return tuple(replace(outcome.check, advice=self.add(outcome.advice)) for outcome in judged)

    @property
    def all(self) -> tuple[str, ...]:
        return tuple(self._lines.values())


def unbuilt_notes(judged: Iterable[Outcome]) -> list[str]:
    """Say which checks the hook skipped for want of a build product."""
    return [
        f"`{outcome.check.rule}` was skipped, since {outcome.why}."
        for outcome in judged
        if outcome.why and outcome.why.cause == "unbuilt"
    ]
