"""Tell what was wired for each application, from where, and what was not."""

import posixpath
from collections import defaultdict
from collections.abc import Iterator, Sequence

from mlia_gate.advise.first_policy.applications import Application
from mlia_gate.advise.first_policy.layout import as_comment
from mlia_gate.advise.first_policy.wiring import ARENA, RESOLVER, TEMP_POOL, Use, Wiring
from mlia_gate.data.units import plural, short_name, some
from mlia_gate.report import tables

_NAMES = {ARENA: "arena", RESOLVER: "resolver", TEMP_POOL: "temp pool"}


def table(wirings: Sequence[Wiring]) -> list[str]:
    """Return a row for each set of models that have the same application and limits."""
    uses = [(one, use) for one in wirings for use in one.uses]
    groups: dict[tuple[str, ...], list[tuple[Wiring, Use]]] = defaultdict(list)
    for one, use in sorted(uses, key=lambda pair: _place(*pair)):
        groups[_place(one, use), *(_cell(one, use, rule) for rule in _NAMES)].append((one, use))
    rows = []
    for (place, *cells), members in groups.items():
        models = list(dict.fromkeys(one.model.file_name for one, _ in members))
        boards = list(dict.fromkeys(board.name for _, use in members for board in use.boards))
        which = short_name(models[0], 32) if len(models) == 1 else plural(len(models), "model")
        targets = ", ".join(boards) if len(boards) < 3 else plural(len(boards), "target")
        rows.append([place, which, targets, *cells])
    header = ("Application", "Models", "Target", *map(str.capitalize, _NAMES.values()))
    return tables.aligned(header, rows)


def _cell(wiring: Wiring, use: Use, rule: str) -> str:
    if rule == (RESOLVER if wiring.model.graph.program else TEMP_POOL):
        return ""
    if (bound := use.bounds.get(rule)) is None:
        return "not read" if rule in use.gaps else "not found"
    if bound.doubt:
        return "in doubt"
    where = bound.wire.reference
    file = posixpath.basename(where.path).replace("{stem}", "its own ")
    return f"{where.name} in {file}" if where.name else file


def gaps(wirings: Sequence[Wiring], idle: Sequence[Application]) -> Iterator[str]:
    """Yield a sentence for each limit that is not wired, and for the firmware that has no model."""
    models: dict[tuple[str, str, str], dict[str, None]] = defaultdict(dict)
    for one in wirings:
        for use in one.uses:
            for rule, what in _unwired(use):
                models[_place(one, use), rule, what][one.model.file_name] = None
    for (place, rule, what), names in models.items():
        yield f"{place}: the {_NAMES[rule]} of {some(list(names), 2)} {what}."
    if idle:
        yield (
            f"No model was found for {some([one.name for one in idle], 8)}. "
            "A model that you add there needs an override for its arena and its resolver."
        )


def _unwired(use: Use) -> Iterator[tuple[str, str]]:
    for rule, bound in use.bounds.items():
        if bound.doubt:
            yield rule, f"is only a comment ({as_comment(bound.doubt)})"
    for rule, why in use.gaps.items():
        if rule not in use.bounds:
            yield rule, f"was not read: {why.rstrip('.')}"


def _place(wiring: Wiring, use: Use) -> str:
    return use.application.name if use.application else f"({wiring.model.folder or '.'})"
