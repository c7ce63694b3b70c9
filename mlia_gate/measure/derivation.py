"""Measure how a generated file stands to its source. Each check that needs this reads it."""

from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace

from mlia_gate.data.facts import Build
from mlia_gate.data.targets import Target
from mlia_gate.errors import Unknown
from mlia_gate.formats import table
from mlia_gate.measure import questions
from mlia_gate.measure.measured import Batch, Measured
from mlia_gate.measure.questions import Answers
from mlia_gate.measure.requests import Request
from mlia_gate.measure.session import Session
from mlia_gate.plan.plan import Source
from mlia_gate.rules.generated import old_version, runs_on
from mlia_gate.rules.rule import override
from mlia_gate.rules.subject import Derivation, Subject, known


class Recompile(Struct, frozen=True):
    """Vela is deterministic, so compiling a model again shows whether a file was made of it."""

    original: str = ""  # the uncompiled model
    outputs: dict[Target, Request | Build | Unknown] = {}  # on each of the file's own targets


def recompile(generated: Measured, sources: Iterable[Measured]) -> Recompile:
    """Ask what Vela makes of the model behind a compiled file. `sources` is its chain of them."""
    network = generated.general.subject.network
    graph = known(network.graph)
    if not (graph and graph.from_vela):
        return Recompile()
    # An array may hold a compiled file that is itself among the models.
    others = (source.general.subject for source in sources)
    original = next((other for other in others if other.network.file != network.file), None)
    original_graph = original and known(original.network.graph)
    if not (original and original_graph) or original_graph.from_vela:
        return Recompile()
    targets = (case.subject.target for case in generated.on_targets)
    npus = [target for target in targets if target and target.board and runs_on(graph, target)]
    outputs = {target: questions.build(original.network, target, figures=True) for target in npus}
    return Recompile(original.name, outputs)


def derivation(
    generated: Measured, source: Measured, recompiled: Recompile, answers: Answers
) -> Derivation | Unknown | None:
    """Compare a file with its source. Return None if only its name makes it look generated."""
    own, theirs = generated.general.subject, source.general.subject
    graph, source_graph = known(own.network.graph), theirs.network.graph
    is_given = isinstance(generated.model.source, Source) and generated.model.source.is_given
    is_plain_copy = is_given or own.declaration is not None
    if graph is None:
        return None
    if not (is_plain_copy or graph.from_vela or source.model.is_converted):
        return _uncompiled_copy(generated, theirs)
    if isinstance(source_graph, Unknown):
        if source_graph.cause == "unbuilt":
            return source_graph
        return Unknown(
            "unchecked", f"its source `{theirs.name}` could not be loaded: {source_graph}"
        )

    assert own.network.file
    holds_its_bytes = theirs.network.file == own.network.file
    builds = {target: answers.to(output) for target, output in recompiled.outputs.items()}
    digest = own.network.file.digest if builds else None
    made_on = [t for t, build in builds.items() if known(build) and build.digest == digest]
    for build in builds.values():
        is_unanswered = isinstance(build, Unknown) and build.cause != "refused"
        if is_unanswered and not (made_on or holds_its_bytes):
            return Unknown("unchecked", f"compiling its source `{theirs.name}`: {build}")
    went_through_a_tool = (
        source.model.is_converted
        or graph.dialect != source_graph.dialect
        or (graph.from_vela and not source_graph.from_vela)
    )
    parents, source_parents = generated.model.parents, source.model.parents
    return Derivation(
        source=theirs.name,
        source_network=theirs.network,
        is_given=is_given,
        is_converted=source.model.is_converted,
        holds_its_bytes=holds_its_bytes,
        should_hold_its_bytes=is_plain_copy and not went_through_a_tool,
        original=recompiled.original,
        made_on=tuple(made_on),
        tried_on=tuple(builds),
        is_left_behind=_is_left_behind(own, theirs),
        is_mixed_by_merge=bool(parents and source_parents) and parents.isdisjoint(source_parents),
    )


def _uncompiled_copy(named_as_compiled: Measured, source: Subject) -> Derivation | None:
    """Describe a `kws_vela.tflite` that is for an NPU, and is a mere copy of `kws.tflite`."""
    own = named_as_compiled.general.subject
    targets = (case.subject.target for case in named_as_compiled.on_targets)
    is_for_an_npu = any(target and target.board for target in targets)
    if is_for_an_npu and table.stems(own.name)[1] and own.network.file == source.network.file:
        return Derivation(
            source=source.name, source_network=source.network, is_uncompiled_copy=True
        )
    return None


def _is_left_behind(generated: Subject, source: Subject) -> bool | Unknown:
    """Tell whether the source has changed since the base, and the generated file has not."""
    for subject in (generated, source):
        if isinstance(subject.old, Unknown) and subject.old.cause == "outside-git":
            reason = f"`{subject.name}` is not in git, so only `--base-dir` can show whether "
            reason += "this file was made again from its source"
            if known(generated.old) is None or generated.modified:
                return Unknown("inapplicable", reason)
            advice = "Pass `--base-dir`, or else leave the file's source unchecked:"
            code = override(generated.name, "source = false")
            return Unknown("unchecked", reason, advice, code=code)
    try:
        old_source = old_version(source)
        if old_source is None or not source.modified:
            return False
        # Other calibration data changes the gate's conversion, though the Keras file is the same.
        keras_file = source.network.unconverted
        if keras_file and keras_file == old_source.network.unconverted:
            return False
        return old_version(generated) is not None and not generated.modified
    except Unknown as why:
        return why


def with_old_pairs(session: Session, batch: Batch) -> Batch:
    """For each file that the gate's Vela does not make, find out whether it made the base's."""
    asked = {name: _recompile_old(measured, batch) for name, measured in batch.items()}
    answers = questions.fetch(session, (), [one for outputs in asked.values() for one in outputs])

    def answered(measured: Measured) -> Measured:
        subject, outputs = measured.general.subject, asked[measured.model.name]
        if not (outputs and isinstance(subject.derivation, Derivation)):
            return measured
        matched = _old_file_is_among(subject, list(map(answers.to, outputs)))
        return with_derivation(measured, replace(subject.derivation, has_stopped_matching=matched))

    return {name: _unless_only_suspected(answered(measured)) for name, measured in batch.items()}


def _unless_only_suspected(measured: Measured) -> Measured:
    """Drop a suspected source, unless it shows the file to be stale. So it never excuses one."""
    found = known(measured.general.subject.derivation)
    if _has_suspected_source(measured) and not (found and found.has_stopped_matching is True):
        return with_derivation(measured, None)
    return measured


def _has_suspected_source(measured: Measured) -> bool:
    return isinstance(measured.model.source, Source) and measured.model.source.is_suspected


def with_derivation(measured: Measured, found: Derivation | Unknown | None) -> Measured:
    subject = replace(measured.general.subject, derivation=found)
    return replace(measured, general=replace(measured.general, subject=subject))


def _recompile_old(generated: Measured, batch: Batch) -> list[Request | Build | Unknown]:
    """Ask what Vela makes of the base's original, unless the verdict does not depend on that."""
    own = generated.general.subject
    found = known(own.derivation)
    if not (found and found.tried_on) or found.made_on or found.should_hold_its_bytes:
        return []
    if found.is_left_behind is True and not _has_suspected_source(generated):
        return []
    original = batch[found.original].general.subject
    try:
        old, old_original = old_version(own), old_version(original)
    except Unknown as why:
        return [why]
    if not (old and old_original and old.graph.from_vela and (own.modified or original.modified)):
        return []
    targets = (target for target in found.tried_on if runs_on(old.graph, target))
    return [questions.build(old_original.network, target, figures=True) for target in targets]


def _old_file_is_among(generated: Subject, builds: list[Build | Unknown]) -> bool | Unknown:
    """Tell whether one of these compiles wrote a file's old version, or why that is not known."""
    old = known(generated.old)
    if old and any(isinstance(one, Build) and one.digest == old.network.sha256 for one in builds):
        return True
    for why in builds:
        if isinstance(why, Unknown) and why.cause == "unchecked":
            return why if why.in_base else why.on_base(generated.base_name)
    return False
