"""Rules on what a model does when it is run on the host."""

import math
from collections.abc import Iterator

from mlia_gate.data import figures
from mlia_gate.data.facts import Labelled, Score
from mlia_gate.data.units import plural, show_ratio
from mlia_gate.engines.micro import kernels, silent
from mlia_gate.errors import GateError, Unknown
from mlia_gate.rules import remedies
from mlia_gate.rules.rule import (
    MICRO,
    Finding,
    fails,
    kinds_of,
    override,
    passes,
    pointed_at,
    ratio_drop,
    rule,
)
from mlia_gate.rules.subject import Subject, known, need
from mlia_gate.rules.values import MAX_RATIO, MIN_RATIO

_CLIPPED, _FEW_STEPS = 0.05, 24
_CALIBRATE = "Calibrate with data that is scaled as the samples are."


def _undecided(subject: Subject, why: Unknown, name: str) -> Unknown:
    """Where no runtime can answer, show how to leave the rule out."""
    if why.cause not in ("faulty", "crashed", "unchecked") or why.advice:
        return why
    advice = f"If this model cannot be judged so, turn `{name}` off for it:"
    code = override(subject.name, f"rules.{name} = false")
    return Unknown(why.cause, why.reason, advice, code=code)


def _score(subject: Subject, name: str) -> Score:
    if isinstance(why := subject.score, Unknown) and why.cause in ("faulty", "crashed"):
        raise _undecided(subject, why, name)
    return need(why)


def _labelled(score: Score) -> Labelled:
    if isinstance(score.labelled, str):
        raise GateError(f"the samples cannot be used: {score.labelled}")
    return score.labelled


def _causes(score: Score) -> Iterator[str]:
    """What the samples show of the input's quantization."""
    if score.clipped and score.clipped > _CLIPPED:
        yield (
            f"{show_ratio(score.clipped)} of the samples' values lie outside the input's range, "
            f"and are clipped. {_CALIBRATE}"
        )
    elif score.steps and score.steps < _FEW_STEPS:
        yield (
            f"Nearly all of the samples' values fall into {score.steps} of the 256 steps of the "
            f"input's range. {_CALIBRATE}"
        )
    else:
        yield (
            "Try the float model on the same samples. If it does well, calibrate on more data or "
            "train with quantization. If not, look at the training and the samples' preprocessing."
        )


def _classes(subject: Subject, now: Labelled) -> str:
    """Those that lost most against the base, or else the weakest."""
    base = known(subject.old)
    score = known(base.score) if base else None
    if score and isinstance(was := score.labelled, Labelled) and was != now:
        losses = {label: was.of(label) - now.of(label) for label in now.classes}
        worst = sorted((n for n in losses if losses[n] > 0), key=lambda n: -losses[n])[:3]
        listed = (f"{n} ({show_ratio(was.of(n))} → {show_ratio(now.of(n))})" for n in worst)
        return f"; the classes that lost most are {', '.join(listed)}" if worst else ""
    weakest = min(now.classes, key=now.of)
    return f"; the weakest class is {weakest} ({show_ratio(now.of(weakest))})"


@rule("min-accuracy", "top-1 accuracy on the samples is at least this",
      MIN_RATIO, '"90%"', needs="score", figure=figures.ACCURACY)  # fmt: skip
def min_accuracy(subject: Subject, limit: float) -> Finding:
    score = _score(subject, "min-accuracy")
    now = _labelled(score)
    message = (
        f"{show_ratio(now.accuracy)} on {plural(score.samples, 'sample')}, "
        f"needs {MIN_RATIO.show(limit)}{_classes(subject, now)}"
    )
    holds = round(now.accuracy, 12) >= limit
    return passes(message) if holds else fails(message, (), *_causes(score))


@rule("max-accuracy-drop", "accuracy fell by at most this many points, on today's samples",
      MAX_RATIO, '"1%"', needs="score", figure=figures.ACCURACY, needs_base=True)  # fmt: skip
def max_accuracy_drop(subject: Subject, limit: float) -> Finding:
    base, score = need(subject.old), _score(subject, "max-accuracy-drop")
    now = _labelled(score)
    try:
        before = _labelled(need(base.score)).accuracy
    except GateError as error:
        why = Unknown.of(error).on_base(subject.base_name)
        raise (
            _undecided(subject, why, "max-accuracy-drop") if why.cause == "unchecked" else why
        ) from None
    holds, message = ratio_drop(before, now.accuracy, limit, subject.base_name)
    message += _classes(subject, now)
    return passes(message) if holds else fails(message, (), *_causes(score))


@rule("max-output-error", "the RMS error on the samples is at most this share of the RMS of `y`",
      MAX_RATIO, '"2%"', needs="score", figure=figures.OUTPUT_ERROR)  # fmt: skip
def max_output_error(subject: Subject, limit: float) -> Finding:
    score = _score(subject, "max-output-error")
    if isinstance(score.error, str):
        raise GateError(f"the samples cannot be used: {score.error}")
    if not math.isfinite(score.error):
        return fails("it gives NaN or infinity", (), "Guard each division, root and logarithm.")
    message = (
        f"{score.error:.2%} on {plural(score.samples, 'sample')}, limit {MAX_RATIO.show(limit)}"
    )
    return passes(message) if score.error <= limit else fails(message, (), *_causes(score))


@rule("tflm-matches-litert", "what is on the CPU runs in TFLite Micro, and gives LiteRT's outputs",
      targets=MICRO, needs="agreement", only="tflite")  # fmt: skip
def tflm_matches_litert(subject: Subject, _: bool) -> Finding:
    operators = subject.cpu_operators()
    if not operators:
        return passes("no operator runs on the CPU")
    if isinstance(found := subject.disagreement, Unknown):
        raise _undecided(subject, found, "tflm-matches-litert")
    if found is None:
        return passes(
            f"{plural(len(operators), 'operator')} on the CPU gave LiteRT's outputs on the host"
        )
    if found.index is None:
        return fails(f"{found.reason}: {remedies.WEIGHTS_OUTSIDE}", (), remedies.WEIGHTS_INSIDE)
    op = subject.graph.subgraphs[0].operators[found.index]
    if op.custom and not op.is_flex and not kernels.method(op):
        why = Unknown("unchecked", f"only your firmware has the kernel for `{op.type}`.")
        raise _undecided(subject, why, "tflm-matches-litert")
    inner = sum(len(each.operators) for each in subject.graph.subgraphs[1:])
    if op.calls and inner > sum(each.subgraph > 0 for each in operators):
        why = Unknown("unchecked", f"it goes wrong in {op.type}, part of which is on the NPU.")
        raise _undecided(subject, why, "tflm-matches-litert")
    remedy = remedies.REPLACE.format("cortex-m")
    if op.type == "SOFTMAX":
        remedy = (
            "An int8 SOFTMAX aborts on 512 or more classes with nearly equal scores. End the model "
            "at its logits, or train it further."
        )
    seen = [fault.remedy for fault in silent.faults(subject.graph, op)]
    verb = "first differs from LiteRT" if found.cause == "differs" else "stops"
    return fails(
        f"TFLite Micro {verb} at {op.type}", [pointed_at(op, found.reason)], *seen or [remedy]
    )


@rule("min-xnnpack-ratio", "XNNPACK takes at least this share of the operators, on the host",
      MIN_RATIO, '"95%"', ("cortex-a",), "delegated", figures.XNNPACK_RATIO)  # fmt: skip
def min_xnnpack_ratio(subject: Subject, limit: float) -> Finding:
    if isinstance(why := subject.delegated, Unknown) and why.cause in ("faulty", "crashed"):
        raise _undecided(subject, why, "min-xnnpack-ratio")
    graph, taken, ratio = subject.graph, set(need(why)), subject.metrics.xnnpack_ratio or 0.0
    total = len(subject.network.macs)
    message = (
        f"{show_ratio(ratio)} ({len(taken)} of {total} operators), needs {MIN_RATIO.show(limit)}"
    )
    if round(ratio, 12) >= limit:
        return passes(message)
    left = [op for op in graph.subgraphs[0].operators if op.index not in taken]
    if total and round(1 - len(left) / total, 12) >= limit:
        why = Unknown("unchecked", f"{message}, but LiteRT shows only its first subgraph.")
        raise _undecided(subject, why, "min-xnnpack-ratio")
    types = {op.index: {each.type for each in graph.inputs_of(op)[:1]} for op in left}
    return fails(
        f"{message}; left out: {kinds_of(left, 8)}",
        (
            pointed_at(
                op, f"XNNPACK does not take it, with {''.join(types[op.index]) or 'no'} input"
            )
            for op in left
        ),
        "These run on slower kernels. XNNPACK takes most float32 layers and fewer int8 "
        "ones, with fixed shapes and constant weights, and none in int16.",
    )
