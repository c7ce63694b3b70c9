"""Decide the source of each generated file. None lies in another application."""

from collections.abc import Collection, Mapping, Sequence
from difflib import SequenceMatcher

from msgspec import Struct

from mlia_gate.advise.first_policy.applications import Application
from mlia_gate.advise.first_policy.models import Candidate, nearest_models
from mlia_gate.advise.first_policy.repository import highest
from mlia_gate.formats import table


class Origin(Struct, frozen=True):
    source: Candidate | None
    is_written: bool  # the gate would not find that itself


def origins(
    models: Sequence[Candidate], applications: Mapping[Candidate, Collection[Application]]
) -> dict[Candidate, Origin]:
    def may_be_tied(one: Candidate, other: Candidate) -> bool:
        own, others = set(applications[one]), set(applications[other])
        return one is not other and bool(own & others or not own or not others)

    generated = [
        model
        for model in models
        if model.is_array or model.usual_source is not None or model.graph.from_vela
    ]
    found = dict.fromkeys(models, Origin(None, is_written=False))
    for model in generated:
        found[model] = _origin(model, [other for other in models if may_be_tied(model, other)])
    return found


def _origin(model: Candidate, related: Sequence[Candidate]) -> Origin:
    """Leave to the gate what it finds itself, so that either file may be renamed."""
    usual = next((other for other in related if other.name == model.usual_source), None)
    if usual and _is_named_after(model, usual):
        return Origin(usual, is_written=False)
    if source := _with_its_bytes(model, related) or _before_vela(model, related):
        is_found_anyway = usual is not None and usual.digest == source.digest
        return Origin(usual if is_found_anyway else source, is_written=not is_found_anyway)
    return Origin(usual, is_written=usual is None and model.usual_source is not None)


def _is_named_after(model: Candidate, source: Candidate) -> bool:
    own, before_vela = table.stems(model.name)
    stem = table.stems(source.name)[0]
    return (
        stem in (own, before_vela) if before_vela else (stem, source.folder) == (own, model.folder)
    )


def _with_its_bytes(model: Candidate, others: Sequence[Candidate]) -> Candidate | None:
    """Return the nearest file whose bytes an array holds."""
    files = [other for other in others if table.by_name(other.name) in table.BINARIES]
    equal = [file for file in files if model.is_array and file.digest == model.digest]
    return min(nearest_models(equal, model.name), key=lambda file: len(file.name), default=None)


def _before_vela(model: Candidate, others: Sequence[Candidate]) -> Candidate | None:
    """Return the uncompiled model whose ports Vela's output has, with their names and scales."""
    if not model.graph.from_vela:
        return None
    ports = model.graph.ports()
    alike = [other for other in others if not other.is_compiled and other.graph.ports() == ports]
    alike = [other for other in alike if table.by_name(other.name) is table.TFLITE] or alike

    def shared_letters(other: Candidate) -> int:
        return SequenceMatcher(None, other.file_name, model.file_name).find_longest_match().size

    best = highest(nearest_models(alike, model.name), shared_letters)
    return best[0] if len({other.digest for other in best}) == 1 else None
