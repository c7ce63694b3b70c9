"""Rules on how well a model does on its samples."""

import math
from collections.abc import Iterator
from typing import TypeVar

from msgspec.structs import replace

from mlia_gate.data import figures
from mlia_gate.data.facts import Deviation, Labelled, Score
from mlia_gate.data.units import plural, show_ratio
from mlia_gate.errors import GateError, Unknown
from mlia_gate.rules import scored_output
from mlia_gate.rules.rule import Finding, fails, passes, ratio_drop, rule
from mlia_gate.rules.running import need_of_runtime, undecided
from mlia_gate.rules.subject import Subject, known, need
from mlia_gate.rules.values import MAX_RATIO, MIN_RATIO, NUMBER

_Figure = TypeVar("_Figure", Labelled, Deviation)
_CLIPPED, _FEW_STEPS = 0.05, 24
_ERROR_LEFT = 0.9  # the share of a constant answer's error that a model may keep
_CALIBRATE = "Calibrate with data that is scaled as the samples are."
_OFFER_RECALL = (
    "If the rare classes are what counts, set `min-recall`. While that holds, no score has to "
    "beat a constant answer."
)


@rule("min-accuracy", "top-1 accuracy on the samples is at least this",
      MIN_RATIO, '"90%"', needs="score", figure=figures.ACCURACY)  # fmt: skip
def min_accuracy(subject: Subject, limit: float) -> Finding:
    score = need_of_runtime(subject, subject.score, "min-accuracy")
    now = _labelled(subject)
    message = (
        f"{show_ratio(now.accuracy)} on {plural(score.samples, 'sample')}, "
        f"needs {MIN_RATIO.show(limit)}{_classes(subject, now)}"
    )
    holds = round(now.accuracy, 12) >= limit
    return _finding(subject, holds, message, _as_good_a_label(subject))


@rule("min-recall", "each class with samples has at least this share of them right",
      MIN_RATIO, '"80%"', needs="score", figure=figures.RECALL)  # fmt: skip
def min_recall(subject: Subject, limit: float) -> Finding:
    need_of_runtime(subject, subject.score, "min-recall")
    now = _labelled(subject)
    right, seen = now.classes[now.weakest]
    message = (
        f"{show_ratio(now.recall)} for the weakest class, {now.weakest} ({right:,} of {seen:,}), "
        f"needs {MIN_RATIO.show(limit)}"
    )
    return _finding(subject, round(now.recall, 12) >= limit, message)


@rule("max-accuracy-drop", "accuracy fell by at most this many points, on today's samples",
      MAX_RATIO, '"1%"', needs="score", figure=figures.ACCURACY, needs_base=True)  # fmt: skip
def max_accuracy_drop(subject: Subject, limit: float) -> Finding:
    base = need(subject.old)
    need_of_runtime(subject, subject.score, "max-accuracy-drop")
    now, before = _labelled(subject), _labelled_on_base(subject, base)
    holds, message = ratio_drop(before.accuracy, now.accuracy, limit, subject.base_name)
    constant = _as_good_a_label(subject)
    if constant and _as_good_a_label(base):
        reason = (
            f"{show_ratio(before.accuracy)} on {subject.base_name} and {show_ratio(now.accuracy)} "
            f"now cannot show a drop, since {constant}{_which_output(subject)}."
        )
        clipping = _clipping(need(subject.score)) or _clipping(need(base.score))
        advice = [_CALIBRATE] if clipping else _remedies(subject)
        raise Unknown("unchecked", f"{reason} {clipping}".strip(), *advice, _OFFER_RECALL)
    finding = _finding(subject, holds, message + _classes(subject, now), constant)
    return replace(finding, base_limit=max(before.accuracy - limit, 0))


@rule("max-output-error", "the RMS error on the samples is at most this share of the RMS of `y`",
      MAX_RATIO, '"2%"', needs="score", figure=figures.OUTPUT_ERROR)  # fmt: skip
def max_output_error(subject: Subject, limit: float) -> Finding:
    score = need_of_runtime(subject, subject.score, "max-output-error")
    error = _usable(subject, score.relative_error)
    return _error_finding(subject, error, figures.OUTPUT_ERROR, limit, MAX_RATIO.show(limit))


@rule("max-absolute-error", "the mean error on the samples is at most this, in the output's units",
      NUMBER, "0.5", needs="score", figure=figures.ABSOLUTE_ERROR)  # fmt: skip
def max_absolute_error(subject: Subject, limit: float) -> Finding:
    score = need_of_runtime(subject, subject.score, "max-absolute-error")
    error = _usable(subject, score.absolute_error)
    return _error_finding(subject, error, figures.ABSOLUTE_ERROR, limit, NUMBER.show(limit))


def _error_finding(
    subject: Subject, error: Deviation, figure: figures.Figure, limit: float, shown_limit: str
) -> Finding:
    if not math.isfinite(error.of_model):
        message = f"it gives NaN or infinity{_which_output(subject)}"
        return fails(message, (), "Guard each division, root and logarithm.")
    samples = plural(need(subject.score).samples, "sample")
    message = f"{figure.show(error.of_model)} on {samples}, limit {shown_limit}"
    constant = ""
    if _is_hardly_better(subject, error):
        constant = f"a constant answer gets {figure.show(error.of_constant)}"
    return _finding(subject, error.of_model <= limit, message, constant)


def _finding(subject: Subject, holds: bool, message: str, constant: str = "") -> Finding:
    """Judge a score. `constant` tells of a constant answer that does about as well, if one does."""
    if holds and not constant:
        return passes(message)
    remedies = list(_remedies(subject))
    if constant:
        message += f"; {constant}, and a model must remove a tenth of that error"
        if isinstance(need(subject.score).labelled, Labelled) and subject.min_recall is None:
            remedies.append(_OFFER_RECALL)
    return fails(message + _which_output(subject), (), *remedies)


def _as_good_a_label(subject: Subject) -> str:
    """Name the commonest label, if always giving it is about as accurate as the model."""
    now = _labelled(subject)
    share = now.classes[now.commonest][1] / now.seen
    if _is_hardly_better(subject, Deviation(1 - now.accuracy, 1 - share)):
        return f"the constant answer {now.commonest} gets {show_ratio(share)}"
    return ""


def _is_hardly_better(subject: Subject, error: Deviation) -> bool:
    """Tell whether a model keeps most of a constant answer's error, and has no excuse for that."""
    labelled = need(subject.score).labelled
    recall = round(labelled.recall, 12) if isinstance(labelled, Labelled) else 0
    meets_min_recall = subject.min_recall is not None and recall >= subject.min_recall
    if not error.of_constant or (meets_min_recall and recall > 0):
        return False
    return round(error.of_model / error.of_constant, 9) > _ERROR_LEFT


def _usable(subject: Subject, figure: _Figure | str) -> _Figure:
    """Return a part of a score, or raise why `y` does not give it."""
    if isinstance(figure, str):
        reason = f"the samples cannot be used: {figure.removesuffix('.')}{_which_output(subject)}."
        raise Unknown("unsuited", reason, *_other_outputs(subject))
    return figure


def _labelled(subject: Subject) -> Labelled:
    return _usable(subject, need(subject.score).labelled)


def _labelled_on_base(subject: Subject, base: Subject) -> Labelled:
    """Return how the old version does on the samples, which are known to suit the new one."""
    try:
        return _labelled(base)
    except GateError as error:
        why = Unknown.of(error).on_base(subject.base_name)
    if why.cause == "unsuited":
        reason = f"the model on {subject.base_name} has other inputs or outputs"
        raise Unknown(why.cause, f"{reason}, so it cannot run today's samples", in_base=True)
    raise undecided(subject, why, "max-accuracy-drop") if why.cause == "unchecked" else why


def _which_output(subject: Subject) -> str:
    """Say which output was scored, if there are several."""
    count = len(subject.graph.subgraphs[0].outputs)
    output = scored_output.chosen(subject.network, need(subject.output))
    return f"; of its {count} outputs, {output} was scored" if count > 1 else ""


def _other_outputs(subject: Subject) -> Iterator[str]:
    """Offer the other outputs, unless the policy has chosen one."""
    _, *others = scored_output.outputs_of(subject.network)
    if others and subject.output is None:
        yield (
            f"If `y` is for another output, choose it, as in `samples = {{ file = ..., output = "
            f"{others[0].index} }}`. The others are {scored_output.listed(others)}."
        )


def _remedies(subject: Subject) -> Iterator[str]:
    """Offer another output, and say what the samples show of the input's quantization."""
    score = need(subject.score)
    other_outputs = list(_other_outputs(subject))
    yield from other_outputs
    if clipping := _clipping(score):
        yield f"{clipping} {_CALIBRATE}"
    elif score.steps and score.steps < _FEW_STEPS:
        yield (
            f"Nearly all of the samples' values fall into {score.steps} of the 256 steps of the "
            f"input's range. {_CALIBRATE}"
        )
    elif not other_outputs:
        yield (
            "Try the float model on the same samples. If it does well, calibrate on more data or "
            "train with quantization. If not, look at the training and the samples' preprocessing."
        )


def _clipping(score: Score) -> str:
    if not score.clipped or score.clipped <= _CLIPPED:
        return ""
    share = show_ratio(score.clipped)
    return f"{share} of the samples' values lie outside the input's range, and are clipped."


def _classes(subject: Subject, now: Labelled) -> str:
    """Name the classes that lost most against the base, or else the weakest."""
    base = known(subject.old)
    score = known(base.score) if base else None
    if score and isinstance(was := score.labelled, Labelled) and was != now:
        losses = {label: was.of(label) - now.of(label) for label in now.classes}
        worst = sorted((n for n in losses if losses[n] > 0), key=lambda n: -losses[n])[:3]
        listed = (f"{n} ({show_ratio(was.of(n))} → {show_ratio(now.of(n))})" for n in worst)
        return f"; the classes that lost most are {', '.join(listed)}" if worst else ""
    return f"; the weakest class is {now.weakest} ({show_ratio(now.recall)})"
