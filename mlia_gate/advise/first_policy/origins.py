"""Decide the source of each generated file. None lies in another application."""

import os
from collections.abc import Collection, Mapping, Sequence

from msgspec import Struct

from mlia_gate.advise.first_policy.applications import Application
from mlia_gate.advise.first_policy.models import Candidate
from mlia_gate.advise.first_policy.repository import nearest
from mlia_gate.formats import table


class Origin(Struct, frozen=True):
    source: Candidate | None
    is_written: bool  # the gate would not find that by the names


def origins(
    models: Sequence[Candidate], applications: Mapping[Candidate, Collection[Application]]
) -> dict[Candidate, Origin]:
    by_name = {model.name: model for model in models}
    found = {}
    for model in models:
        own = set(applications[model])
        related = [
            other
            for other in models
            if other is not model
            and not (own and applications[other] and own.isdisjoint(applications[other]))
        ]
        usual = by_name.get(model.usual_source or "")
        if usual in related and usual and _is_named_after(model, usual):
            found[model] = Origin(usual, is_written=False)
        else:
            source = _with_its_bytes(model, related) or _before_vela(model, related)
            if source is None and usual in related:
                found[model] = Origin(usual, is_written=False)
            else:
                found[model] = Origin(source, source is not None or model.usual_source is not None)
    return found


def _is_named_after(model: Candidate, source: Candidate) -> bool:
    own, before_vela = table.stems(model.name)
    is_beside = model.folder == source.folder
    return table.stems(source.name)[0] in (
        (own, before_vela) if before_vela else (own,) * is_beside
    )


def _with_its_bytes(model: Candidate, others: Sequence[Candidate]) -> Candidate | None:
    """Return the nearest file whose bytes an array holds."""
    equal = [
        other
        for other in others
        if model.is_array
        and other.digest == model.digest
        and table.by_name(other.name) in table.BINARIES
    ]
    closest = nearest((other.name for other in equal), model.name)
    return min(
        (other for other in equal if other.name in closest),
        key=lambda other: len(other.name),
        default=None,
    )


def _before_vela(model: Candidate, others: Sequence[Candidate]) -> Candidate | None:
    """Return the uncompiled model that Vela's output has the ports of, with their names and scales."""
    if not model.graph.from_vela:
        return None
    alike = [
        other
        for other in others
        if not other.is_compiled and other.graph.ports() == model.graph.ports()
    ]
    alike = [other for other in alike if table.by_name(other.name) is table.TFLITE] or alike
    closest = nearest((other.name for other in alike), model.name)
    shared = {
        other: len(os.path.commonprefix([other.file_name, model.file_name]))
        for other in alike
        if other.name in closest
    }
    best = [other for other, length in shared.items() if length == max(shared.values())]
    return best[0] if len({other.digest for other in best}) == 1 else None
