"""A compiled model hides some figures. The source that it was made from can be judged for it."""

from collections.abc import Iterator, Mapping

from mlia_gate.measure.subjects import Measured
from mlia_gate.rules import generated, wording
from mlia_gate.rules.rule import Finding, Limit, fails, override
from mlia_gate.rules.subject import Subject, known


def sources(compiled: Subject, batch: Mapping[str, Measured]) -> Iterator[Subject]:
    """Each source of which Vela makes this very file, on the same board or with no target."""
    general, target = batch[compiled.name].subjects[0], compiled.target
    if not Limit(generated.up_to_date).holds(general):
        return
    for source in known(general.sources) or ():
        made_on = generated.compiled_from(general, source)
        for subject in batch[source.name].subjects:
            if target and subject.target:
                if target.name in made_on and subject.target.board == target.board:
                    yield subject
            elif made_on and target is subject.target:
                yield subject


def source_for(compiled: Subject, limit: Limit, batch: Mapping[str, Measured]) -> str | None:
    """Name the source, if it is held to as strict a limit."""
    judged = (each for each in sources(compiled, batch) if _is_judged(each, limit, compiled))
    return next((each.name for each in judged), None)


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
    instead = []
    if compiled.on_npu and limit.rule.needs == "placement":
        instead = [f"{table}.max-cpu-ops = {len(compiled.build.cpu_ops)}"]
    return fails(
        f"{reason}, and no source that stands for it is being checked"
        if compiled.graph.from_vela
        else reason,
        (),
        wording.of(compiled.graph).stand_in,
        code=override(compiled.name, f"{table}.{limit.rule.name} = false", *instead),
    )
