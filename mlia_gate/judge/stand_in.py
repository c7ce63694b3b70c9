"""A compiled model hides some figures. The model that Vela made it of can stand in for it."""

from mlia_gate.errors import Unknown
from mlia_gate.measure.measured import Batch, Case
from mlia_gate.rules import wording
from mlia_gate.rules.rule import Limit, override
from mlia_gate.rules.subject import Derivation, Subject, known


def original_of(compiled: Subject, batch: Batch) -> Case | None:
    """Return the model of which Vela makes this very file, on the same board or with no target."""
    derivation = known(batch[compiled.name].general.subject.derivation)
    if not (derivation and derivation.made_on):
        return None
    original, target = batch[derivation.original], compiled.target
    if target is None:
        return original.general
    case = original.on(target)
    if target not in derivation.made_on or case is None:
        return None
    its_target = case.subject.target
    return case if its_target and its_target.board == target.board else None


def for_hidden(why: Unknown, compiled: Subject, limit: Limit, batch: Batch) -> Unknown:
    """Skip a rule on a hidden figure if the original is judged by it, or else show the way out."""
    original = original_of(compiled, batch)
    if original and _is_judged_as_strictly(original, limit, compiled):
        return Unknown(
            "inapplicable", f"{why}; its source `{original.subject.name}` is judged instead"
        )
    if unbuilt := _unbuilt_source(compiled, batch):
        return unbuilt
    lines = [f"{limit.table}.{limit.rule.name} = false"]
    if compiled.on_npu and limit.rule.needs == "placement":
        lines.append(f"{limit.table}.max-cpu-ops = {len(compiled.build.cpu_ops)}")
    reason = why.reason
    if compiled.graph.from_vela:
        reason += ", and no source that stands for it is being checked"
    advice = wording.of(compiled.graph).stand_in
    return Unknown(why.cause, reason, advice, code=override(compiled.name, *lines))


def _is_judged_as_strictly(original: Case, limit: Limit, compiled: Subject) -> bool:
    is_unchanged = known(compiled.old) is not None and not compiled.modified
    if limit.rule.needs_base and not (known(original.subject.old) or is_unchanged):
        return False
    return any(
        other.rule is limit.rule
        and (other.blocking or not limit.blocking)
        and not isinstance(other.value, Unknown)
        and not limit.rule.kind.looser(other.value, limit.value)
        for other in original.limits
    )


def _unbuilt_source(compiled: Subject, batch: Batch) -> Unknown | None:
    """In the hook, say so if the chain of sources ends in a build product that is not there."""
    derivation = batch[compiled.name].general.subject.derivation
    while isinstance(derivation, Derivation):
        derivation = batch[derivation.source].general.subject.derivation
    return derivation if derivation and derivation.cause == "unbuilt" else None
