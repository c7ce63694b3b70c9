"""A compiled model hides some figures. Its source can be judged in its place."""

import posixpath
from collections import Counter, defaultdict
from collections.abc import Collection

from mlia_gate.data.facts import Build
from mlia_gate.data.graph import Graph
from mlia_gate.formats import table as formats
from mlia_gate.policy.settings import Limit
from mlia_gate.rules.subject import Subject


def candidates(models: Collection[str]) -> dict[str, list[str]]:
    """For each model, those that it may have been compiled from by their names."""
    by_stem = defaultdict(list)
    for name in models:
        by_stem[formats.stems(name)[0]].append(name)
    found: dict[str, list[str]] = {name: [] for name in models}
    for name in models:
        own, source = formats.stems(name)
        if source or formats.by_name(name) == "c":  # the latter as in `kws.tflite.cc`
            others = [other for other in by_stem[source or own] if other != name]
            others = [other for other in others if formats.by_name(other) == "tflite"] or others
            near = [each for each in others if posixpath.dirname(each) == posixpath.dirname(name)]
            found[name] = (near or others) if source else near
    return found


def stale(models: Collection[str], modified: Collection[str], added: Collection[str]) -> list[str]:
    """Warn where a source changed and what Vela made of it did not."""
    return [
        f"`{sources[0]}` changed and `{name}` did not. Run Vela again."
        for name, sources in sorted(candidates(models).items() if modified else ())
        if formats.stems(name)[1] and len(sources) == 1 and sources[0] in modified
        if name not in modified and name not in added
    ]


def stands_for(source: Subject, limits: Collection[Limit], compiled: Subject, limit: Limit) -> bool:
    """Whether it is the same network, placed no better, and held to as strict a limit."""
    if source.graph.compiled or not isinstance(source.build_fact, Build):
        return False
    unchanged = (
        isinstance(compiled.base, Subject) and compiled.base.model.digest == compiled.model.digest
    )
    if limit.rule.base and not isinstance(source.base, Subject) and not unchanged:
        return False
    left, expected = (
        Counter(op.type for op in each.cpu_operators()) for each in (compiled, source)
    )
    return (
        _interface(source.graph) == _interface(compiled.graph)
        and left <= expected
        and any(
            other.rule is limit.rule
            and other.blocking >= limit.blocking
            and not limit.rule.kind.looser(other.value, limit.value)
            for other in limits
        )
    )


def _interface(graph: Graph) -> list[list[int]]:
    main = graph.subgraphs[0]
    return [[main.tensors[i].elements for i in side] for side in (main.inputs, main.outputs)]
