"""Find the one source of each generated file: a C array, Vela's output, or an export from Keras."""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping

from msgspec import Struct

from mlia_gate.data.units import quoted, some
from mlia_gate.errors import Unknown
from mlia_gate.formats import table
from mlia_gate.plan.inspector import Inspector
from mlia_gate.plan.inventory import Models
from mlia_gate.plan.model_file import ModelFile
from mlia_gate.policy.keys import Policy
from mlia_gate.rules.rule import override
from mlia_gate.system.contents import File
from mlia_gate.system.tree import Tree


class Link(Struct, frozen=True):
    """From a generated file to its source."""

    source: str | Unknown  # its path, or why the gate cannot tell
    is_given: bool = False
    candidates: tuple[str, ...] = ()  # the paths that had a say


def may_have_source(tree: Tree, model: ModelFile) -> bool:
    """Tell whether it is worth listing other models in order to find this one's source."""
    stem, source_stem = table.stems(model.path)
    if model.format is not table.TFLITE:
        return model.format is table.C_ARRAY
    start = os.path.join(os.path.dirname(model.path), stem)
    return bool(source_stem or tree.files([start + s for s in table.KERAS.suffixes.split()]))


def link_sources(
    tree: Tree,
    policy: Policy,
    models: Models,
    old_models: Models,
    given: Mapping[str, str],
    inspector: Inspector,
) -> dict[str, Link]:
    """Link each generated file to its source.

    `old_models` go by today's paths. `given` has the policy's word, which is empty for no source.
    """
    links = {
        path: Link(
            source if source in models else _not_a_model(tree, policy, source), True, (source,)
        )
        for path, source in given.items()
        if source and source != path
    }
    finder = _Finder(models, old_models, inspector)
    unsaid = [model for path, model in models.items() if given.get(path, path) == path]
    # Arrays come last, since one may hold a file that was compiled from its namesake.
    for model in sorted(unsaid, key=lambda model: model.format is table.C_ARRAY):
        if candidates := finder.candidates(model, links):
            source = candidates[0] if len(candidates) == 1 else _tie(policy, model.path, candidates)
            links[model.path] = Link(source, False, tuple(candidates))
    return links | dict(_circles(links, policy))


def _not_a_model(tree: Tree, policy: Policy, source: str) -> Unknown:
    found = tree.expected(source)
    if isinstance(found, Unknown) and found.cause in ("unbuilt", "unadded"):
        return found
    reason = f"its source `{policy.name(source)}` is not among the models. Add it to `models`."
    return Unknown("unchecked", reason)


def _tie(policy: Policy, path: str, candidates: list[str]) -> Unknown:
    names = list(map(policy.name, candidates))
    return Unknown(
        "unchecked",
        f"its source could be any of {some(names, 6)}.",
        "Name the right one as below, or write `source = false` if it is none of them:",
        code=override(policy.name(path), f"source = {quoted(names[0])}"),
    )


def _circles(links: Mapping[str, Link], policy: Policy) -> Iterator[tuple[str, Link]]:
    """Yield an error in place of each link that leads back to its own file."""
    for start, link in links.items():
        chain, source = [start], link.source
        while isinstance(source, str) and source not in chain and source in links:
            chain.append(source)
            source = links[source].source
        if source == start:
            names = some(list(map(policy.name, chain)))
            why = Unknown("unchecked", f"{names} are each other's sources. Correct `source`.")
            yield start, Link(why, link.is_given, tuple(chain))


class _Finder:
    """Finds the models that a file may come from, where the policy does not say."""

    def __init__(self, models: Models, old_models: Models, inspector: Inspector) -> None:
        self._models, self._old_models, self._inspector = models, old_models, inspector
        self._by_stem: dict[str, list[ModelFile]] = defaultdict(list)
        self._by_old_stem: dict[str, list[ModelFile]] = defaultdict(list)
        for path, model in models.items():
            if model.format is not table.UNREAD:
                self._by_stem[table.stems(path)[0]].append(model)
            if path in old_models and old_models[path].path != path:
                self._by_old_stem[table.stems(old_models[path].path)[0]].append(model)
        self._binaries = [path for path, model in models.items() if model.format in table.BINARIES]

    def candidates(self, model: ModelFile, links: Mapping[str, Link]) -> list[str]:
        """Return the likeliest sources. More than one is a tie."""
        if model.format is table.TFLITE:
            return self._compiled_from(model) or self._exported_from(model)
        if model.format is table.C_ARRAY and isinstance(model.file, File):
            return self._of_array(model, model.file, links)
        return []

    def _named(self, stem: str | None) -> list[ModelFile]:
        """Return the models of this name, and those that had it in the base."""
        return self._by_stem.get(stem or "", []) + self._by_old_stem.get(stem or "", [])

    def _compiled_from(self, model: ModelFile) -> list[str]:
        """Return `kws.tflite` for `kws_vela.tflite` or `kws_vela.cc`, from any folder."""
        namesakes = self._named(table.stems(model.path)[1])
        return _nearest(
            model, [other for other in namesakes if other.format is not table.EXECUTORCH]
        )

    def _exported_from(self, model: ModelFile) -> list[str]:
        """Return `kws.keras` for a `kws.tflite` beside it."""
        namesakes = _beside(model, self._named(table.stems(model.path)[0]))
        return [other.path for other in namesakes if other.format is table.KERAS]

    def _of_array(self, model: ModelFile, file: File, links: Mapping[str, Link]) -> list[str]:
        if model.holder != model.path and model.holder in self._models:
            return [model.holder]
        stem, source_stem = table.stems(model.path)
        namesakes = [other for other in self._named(stem) if other.format is not table.C_ARRAY]
        named = _nearest(model, namesakes if source_stem else _beside(model, namesakes))
        named = named or self._compiled_from(model)
        if all(self._models[path].format.converted for path in named):  # also if there is none
            return self._by_bytes(model, file, self._binaries) or named
        compiled = [
            path
            for path, link in links.items()
            if link.source in named and self._models[path].format is table.TFLITE
        ]
        if len(named) == 1 and not compiled:
            return named
        return self._by_bytes(model, file, named + compiled) or self._by_kind(file, named, compiled)

    def _by_bytes(self, model: ModelFile, file: File, others: list[str]) -> list[str]:
        """Return the models whose bytes an array holds now, or held in the base.

        If the array has not changed the base decides, so that a backup copy is not its source.
        """
        data = self._inspector.model_bytes(file) if others else None
        if data is None:
            return []
        old = self._old_models.get(model.path)
        old_data = data if old and old.file == file else None
        if old and old_data is None and isinstance(old.file, File):
            old_data = self._inspector.model_bytes(old.file)
        now = [path for path in others if _holds(self._models[path], data)]
        before = [
            path for path in others if old_data and _holds(self._old_models.get(path), old_data)
        ]
        found = (before or now) if old_data == data else (now or before)
        found = _nearest(model, [self._models[path] for path in found])
        # It is no tie while the array holds the bytes of them all.
        return found[:1] if set(found) <= set(now) else found

    def _by_kind(self, file: File, named: list[str], compiled: list[str]) -> list[str]:
        """Return the models of the array's own kind: for the same NPU, or in the same format."""
        graph = self._inspector.graph(file)
        npus = graph.accelerators if graph else ()
        if npus and (same_npu := [path for path in compiled if self._npus(path) == npus]):
            return same_npu
        is_program = graph is not None and graph.program is not None
        same_format = [
            p for p in named if (self._models[p].format is table.EXECUTORCH) == is_program
        ]
        return same_format or named

    def _npus(self, path: str) -> tuple[str, ...]:
        file = self._models[path].file
        graph = self._inspector.graph(file) if isinstance(file, File) else None
        return graph.accelerators if graph else ()


def _beside(model: ModelFile, others: list[ModelFile]) -> list[ModelFile]:
    folder = os.path.dirname(model.path)
    return [other for other in others if os.path.dirname(other.path) == folder]


def _nearest(model: ModelFile, others: list[ModelFile]) -> list[str]:
    """Return the paths of those that are nearest to a model. A `.tflite` or a `.pte` goes first."""
    others = [other for other in others if other.path != model.path]
    others = [other for other in others if other.format in table.BINARIES] or others
    others = _beside(model, others) or others
    shared = {other.path: len(os.path.commonpath([model.path, other.path])) for other in others}
    return [path for path in shared if shared[path] == max(shared.values())]


def _holds(model: ModelFile | None, data: bytes) -> bool:
    return model is not None and isinstance(model.file, File) and model.file.holds(data)
