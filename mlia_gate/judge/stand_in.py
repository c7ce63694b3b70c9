"""A compiled model hides some figures. The source that it was made from can be judged for it."""

from collections.abc import Mapping

from mlia_gate.data.units import quoted
from mlia_gate.measure.subjects import Measured
from mlia_gate.rules import generated
from mlia_gate.rules.rule import Finding, Limit, fails
from mlia_gate.rules.subject import Subject, known


def source_for(compiled: Subject, limit: Limit, batch: Mapping[str, Measured]) -> str | None:
    """Name the source, if Vela makes this file of it here and it is held to as strict a limit."""
    general = batch[compiled.name].subjects[0]
    if compiled.target is None or not Limit(generated.up_to_date).holds(general):
        return None
    for source in known(general.sources) or ():
        if compiled.target.name in generated.compiled_from(general, source):
            for subject in batch[source.name].subjects:
                same_board = subject.target and subject.target.board == compiled.target.board
                if same_board and _is_judged(subject, limit, compiled):
                    return source.name
    return None


def _is_judged(source: Subject, limit: Limit, compiled: Subject) -> bool:
    unchanged = known(compiled.base) is not None and not compiled.modified
    if limit.rule.base and not (known(source.base) or unchanged):
        return False
    return any(
        other.rule is limit.rule
        and other.blocking >= limit.blocking
        and not limit.rule.kind.looser(other.value, limit.value)
        for other in source.limits
    )


def missing(compiled: Subject, limit: Limit, reason: str) -> Finding:
    table = "rules" if limit.blocking else "warnings"
    return fails(
        f"{reason}, and no source that stands for it is being checked",
        (),
        "Check its source with it, as `model.tflite` for `model_vela.tflite`, on the same target "
        "and by the same limit, so that `up-to-date` passes. Or add:",
        code=(
            "[[overrides]]",
            f"models = [{quoted(compiled.name)}]",
            f"{table}.{limit.rule.name} = false",
            f"{table}.max-cpu-ops = {len(compiled.build.cpu_ops)}",
        ),
    )
