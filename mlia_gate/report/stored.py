"""The JSON report: write one, read one, and merge the parts of a matrix."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

import msgspec

from mlia_gate.data.results import (
    FORMAT_VERSION,
    Acceptance,
    Changes,
    Report,
    Result,
    error_report,
    verdict_of,
    with_vela,
)
from mlia_gate.system.files import read_bytes, text_of

_T = TypeVar("_T")


class _Versioned(msgspec.Struct):
    version: int


def render(report: Report) -> str:
    return msgspec.json.format(msgspec.json.encode(report), indent=1).decode() + "\n"


def load(paths: Sequence[str]) -> Report:
    """A part that is missing or unreadable makes the verdict `error`."""
    return merge([_read(path) for path in paths] or [error_report("there is no report to read.")])


def _read(path: str) -> Report:
    try:
        text = text_of(read_bytes(path))
        if (version := msgspec.json.decode(text, type=_Versioned).version) != FORMAT_VERSION:
            return error_report(f"`{path}` has format version {version}. Upgrade mlia-gate.")
        # MessagePack holds no integer past 64 bits, and no figure that the gate writes is one.
        msgspec.msgpack.encode(report := msgspec.json.decode(text, type=Report))
    except OSError as error:
        return error_report(f"the report `{path}` cannot be read: {error.strerror}.")
    except (msgspec.DecodeError, OverflowError, RecursionError) as error:
        return error_report(f"`{path}` is not a whole mlia-gate report: {error}.")
    if report.verdict != verdict_of(report.results, report.errors):
        return error_report(f"the verdict in `{path}` does not follow from its results.")
    if not report.judged:
        why = f"nothing was judged in `{path}`, which `explain` wrote. Use the JSON of `check`."
        return msgspec.structs.replace(report, verdict="error", errors=(why,))
    return report


def merge(parts: Sequence[Report]) -> Report:
    folders = {part.folder for part in parts if part.results} or {""}
    common = folders.pop() if len(folders) == 1 else None
    results: list[Result] = []
    seen: dict[tuple[str, str | None], list[Result]] = defaultdict(list)
    for part in parts:
        for result in part.results:
            if common is None and part.folder:  # from policies in different folders
                source = result.source and f"{part.folder}/{result.source}"
                model = f"{part.folder}/{result.model}"
                result = msgspec.structs.replace(result, model=model, source=source)
            if result not in seen[result.model, result.target]:
                seen[result.model, result.target].append(result)
                results.append(result)
    results.sort(key=lambda result: result.order)
    errors = _union([*(part.errors for part in parts), _missing_shards(parts)])
    changes = [part.changes for part in parts if part.changes]
    return Report(
        FORMAT_VERSION,
        verdict_of(results, errors),
        tuple(results),
        errors,
        _union(part.warnings for part in parts),
        _union(part.notes for part in parts),
        _merged_changes(changes) if changes else None,
        None,
        common or "",
        with_vela({name: n for part in parts for name, n in part.engines.items()}, results),
        tuple(_merged_acceptances(_union(part.acceptances for part in parts))),
    )


def _merged_acceptances(acceptances: Sequence[Acceptance]) -> Iterator[Acceptance]:
    """Join those of runs that had the same options, as shards do."""
    for options in dict.fromkeys(each.options for each in acceptances):
        alike = [each for each in acceptances if each.options == options]
        rules = sorted(_union(each.rules for each in alike))
        models = sorted(_union(each.models for each in alike))
        yield Acceptance(options, tuple(rules), tuple(models))


def _merged_changes(changes: list[Changes]) -> Changes:
    return Changes(
        changes[0].ref,
        _union(each.added for each in changes),
        _union(each.removed for each in changes),
        tuple(sorted(_union(each.modified for each in changes))),
        _union(each.renamed for each in changes),
        _union(each.loosened for each in changes),
        _union(each.vela for each in changes),
        _union(each.not_in_git for each in changes),
    )


def _union(groups: Iterable[Iterable[_T]]) -> tuple[_T, ...]:
    return tuple(dict.fromkeys(item for group in groups for item in group))


def _missing_shards(parts: Sequence[Report]) -> Iterator[str]:
    runs = defaultdict(set)
    for part in parts:
        if part.shard:
            runs[part.folder, part.shard.plan, part.shard.count].add(part.shard.index)
    for (_, _, count), indices in runs.items():
        missing = [i for i in range(1, min(count, len(indices) + 20) + 1) if i not in indices]
        if missing:
            other = " The other reports are from a different run." if len(runs) > 1 else ""
            shards = ", ".join(f"shard {index}/{count}" for index in missing)
            yield f"there is no report for {shards}, so some models were not judged.{other}"
