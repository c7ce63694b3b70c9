"""Tell what was wired for each application, from where, and what was not."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from mlia_gate.advise.first_policy.applications import Application
from mlia_gate.advise.first_policy.layout import as_comment
from mlia_gate.advise.first_policy.wiring import ARENA, RESOLVER, TEMP_POOL, Use, Wiring
from mlia_gate.data.units import plural, some

_HEADINGS = ("Application", "Models", "Target", "Arena", "Resolver")
_NAMES = {ARENA: "arena", RESOLVER: "resolver", TEMP_POOL: "temp pool"}
_Row = tuple[str, ...]


def table(wirings: Sequence[Wiring]) -> list[str]:
    """Return a row for each set of models that have the same application and limits."""
    groups: dict[tuple[str, str, str], list[tuple[Wiring, Use]]] = defaultdict(list)
    for one in wirings:
        for use in one.uses:
            second = (
                _cell(use, TEMP_POOL) + " (temp pool)"
                if TEMP_POOL in use.bounds
                else _cell(use, RESOLVER)
            )
            groups[_place(one, use), _cell(use, ARENA), second].append((one, use))
    rows, last = [_HEADINGS], ""
    for (name, arena, resolver), members in sorted(groups.items(), key=lambda item: item[0][0]):
        models = list(dict.fromkeys(one.model.file_name for one, _ in members))
        boards = list(dict.fromkeys(board.name for _, use in members for board in use.boards))
        targets = ", ".join(boards) if len(boards) < 3 else plural(len(boards), "target")
        rows.append(("" if name == last else name, str(len(models)), targets, arena, resolver))
        last = name
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _cell(use: Use, rule: str) -> str:
    if (bound := use.bounds.get(rule)) is None:
        return "not read" if rule in use.gaps else "not found"
    if bound.doubt:
        return "in doubt"
    where, folder = bound.wire.reference, use.application.folder if use.application else ""
    path = where.path.removeprefix(f"{folder}/") if folder else where.path
    return f"{where.name} in {path}" if where.name else path


def gaps(wirings: Sequence[Wiring], applications: Sequence[Application]) -> Iterator[str]:
    """Yield a sentence for each limit that is not wired, and for the firmware that has no model."""
    models: dict[tuple[str, str, str], dict[str, None]] = defaultdict(dict)
    for one in wirings:
        for use in one.uses:
            for rule, what in _unwired(use):
                models[_place(one, use), rule, what][one.model.file_name] = None
    for (place, rule, what), names in models.items():
        yield f"{place}: the {_NAMES[rule]} of {some(list(names), 2)} {what}."
    used = {application for one in wirings for application in one.applications}
    if idle := [one.name for one in applications if not (one in used or one.is_a_library)]:
        yield f"No model was found for {some(idle, 8)}."


def _unwired(use: Use) -> Iterator[tuple[str, str]]:
    for rule, bound in use.bounds.items():
        if bound.doubt:
            yield rule, f"is only a comment ({as_comment(bound.doubt)})"
    for rule, why in use.gaps.items():
        if rule not in use.bounds:
            yield rule, f"was not read: {why.rstrip('.')}"


def _place(wiring: Wiring, use: Use) -> str:
    return use.application.name if use.application else f"({wiring.model.folder or '.'})"
