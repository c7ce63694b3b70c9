"""Find the one source of each generated file: a C array, Vela's output, or an export from Keras."""

import functools
import os
from collections import defaultdict
from collections.abc import Iterator, Mapping

from msgspec import Struct

from mlia_gate.data.units import quoted, some
from mlia_gate.errors import Unknown
from mlia_gate.formats import table
from mlia_gate.plan.inspector import Inspector
from mlia_gate.plan.inventory import Models
from mlia_gate.plan.model_file import ModelFile, readable_files
from mlia_gate.policy.keys import Policy
from mlia_gate.rules.rule import override
from mlia_gate.system.by_contents import ByContents
from mlia_gate.system.contents import File
from mlia_gate.system.files import ancestors
from mlia_gate.system.tree import Tree


class Link(Struct, frozen=True):
    """From a generated file to its source."""

    source: str | Unknown  # its path, or why the gate cannot tell
    is_given: bool = False
    candidates: tuple[str, ...] = ()  # the paths that had a say
    is_suspected: bool = False  # it counts only if Vela made the base's file of the base's source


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
    links = {}
    for path, source in given.items():
        if source not in ("", path):
            found_or_why = source if source in models else _not_a_model(tree, policy, source)
            links[path] = Link(found_or_why, is_given=True, candidates=(source,))
    finder = _Finder(models, old_models, inspector)
    unsaid = [model for path, model in models.items() if given.get(path, path) == path]

    def link(model: ModelFile, candidates: list[str]) -> None:
        if candidates:
            source = candidates[0] if len(candidates) == 1 else _tie(policy, model.path, candidates)
            links[model.path] = Link(source, False, tuple(candidates))

    for model in unsaid:
        if model.format is table.TFLITE:
            link(model, finder.of_tflite(model))
    # Arrays come last, since one may hold a file that was made from its namesake.
    made_from = defaultdict(list)
    for path, found in links.items():
        if isinstance(found.source, str) and models[path].format is table.TFLITE:
            made_from[found.source].append(path)
    for model in unsaid:
        if model.format is table.C_ARRAY and isinstance(model.file, File):
            link(model, finder.of_array(model, model.file, made_from))
            if model.path not in links and (suspect := finder.suspect_for(model, model.file)):
                links[model.path] = Link(suspect, candidates=(suspect,), is_suspected=True)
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
    """Finds the likeliest sources of a file, where the policy does not say. Several are a tie."""

    def __init__(self, models: Models, old_models: Models, inspector: Inspector) -> None:
        self._models, self._old_models, self._inspector = models, old_models, inspector
        # A model also goes by the name that it had in the base.
        self._by_stem: dict[str, list[ModelFile]] = defaultdict(list)
        self._by_folder_and_stem: dict[tuple[str, str], list[ModelFile]] = defaultdict(list)
        for path, model in models.items():
            old_path = old_models[path].path if path in old_models else path
            if model.format is table.UNREAD:
                continue
            for stem in {table.stems(path)[0], table.stems(old_path)[0]}:
                self._by_stem[stem].append(model)
                self._by_folder_and_stem[os.path.dirname(path), stem].append(model)

    def of_tflite(self, model: ModelFile) -> list[str]:
        """Return `kws.tflite` for `kws_vela.tflite`, or a `kws.keras` beside `kws.tflite`.

        If its own name gives none, the name that it had in the base is tried.
        """
        old = self._old_models.get(model.path, model)
        for name in dict.fromkeys((model.path, old.path)):
            beside = self._by_folder_and_stem[os.path.dirname(model.path), table.stems(name)[0]]
            keras_files = [one.path for one in beside if one.format is table.KERAS]
            if found := self._before_vela(model, name) or keras_files:
                return found
        return []

    def of_array(
        self, model: ModelFile, file: File, made_from: Mapping[str, list[str]]
    ) -> list[str]:
        """Return the model that an array takes in, or is named after, or has the bytes of."""
        if model.holder != model.path and model.holder in self._models:
            return [model.holder]
        named = self._named_like_array(model)
        named_deployable = [path for path in named if not self._models[path].format.converted]
        if not named_deployable:
            return self._by_bytes(model, file) or named
        compiled = [path for source in named for path in made_from.get(source, ())]
        if len(named) == 1 and not compiled:
            return named
        by_bytes = self._by_bytes(model, file, among={*named, *compiled})
        return by_bytes or self._by_kind(file, named, compiled)

    def suspect_for(self, model: ModelFile, file: File) -> str | None:
        """Return a changed model whose old ports a compiled array has, if that has not changed."""
        old = self._old_models.get(model.path)
        if not (self._replaced and old and isinstance(old.file, File)):
            return None
        graph = self._inspector.graph(file)
        if not (graph and graph.from_vela):
            return None
        bytes_in = self._inspector.model_bytes
        if old.file != file and bytes_in(old.file) != bytes_in(file):
            return None
        ports = graph.ports()
        alike = [self._models[path] for path, its in self._old_ports.items() if its == ports]
        return next(iter(_nearest(model, alike)), None)

    @functools.cached_property
    def _replaced(self) -> dict[str, File]:
        """The old file of each TFLite model that has changed, unless an unchanged one is a copy."""
        olds, now = readable_files(self._old_models), readable_files(self._binaries)
        paths = [path for path in now if path in olds and self._models[path].format is table.TFLITE]
        changed = {path: olds[path] for path in paths if not olds[path].equals(now[path])}
        kept = ByContents({path: now[path] for path in paths if path not in changed})
        return {
            path: old
            for path, old in changed.items()
            if not (kept.has_size(old.size) and kept.holding(self._inspector.bytes_of(old)))
        }

    @functools.cached_property
    def _old_ports(self) -> dict[str, object]:
        graphs = {path: self._inspector.graph(file) for path, file in self._replaced.items()}
        return {path: one.ports() for path, one in graphs.items() if one and not one.from_vela}

    def _before_vela(self, model: ModelFile, name: str) -> list[str]:
        """Return the nearest `kws` in any folder, if a model has a name like `kws_vela`."""
        namesakes = self._by_stem.get(table.stems(name)[1] or "", [])
        return _nearest(model, [one for one in namesakes if one.format is not table.EXECUTORCH])

    def _named_like_array(self, model: ModelFile) -> list[str]:
        """Return a `kws` beside `kws.cc`. For `kws_vela.cc` it is any `kws_vela`, else `kws`."""
        stem, stem_before_vela = table.stems(model.path)
        beside = self._by_folder_and_stem[os.path.dirname(model.path), stem]
        namesakes = self._by_stem[stem] if stem_before_vela else beside
        others = [one for one in namesakes if one.format is not table.C_ARRAY]
        return _nearest(model, others) or self._before_vela(model, model.path)

    def _by_bytes(self, model: ModelFile, file: File, among: set[str] | None = None) -> list[str]:
        """Return the nearest models whose bytes an array holds now, or held in the base."""
        if not self._binaries:
            return []

        def holders(index: ByContents, data: bytes | None) -> list[str]:
            return [path for path in index.holding(data or b"") if among is None or path in among]

        data = old_data = self._inspector.model_bytes(file)
        old_file = self._old_models[model.path].file if model.path in self._old_models else None
        if old_file != file:
            old_data = self._inspector.model_bytes(old_file) if isinstance(old_file, File) else None
        now, before = holders(self._contents, data), holders(self._old_contents, old_data)
        # For an array that has not changed the base decides, so a backup copy is not its source.
        found = before if before and (old_data == data or not now) else now
        nearest = _nearest(model, [self._models[path] for path in found])
        holds_them_all = set(nearest) <= set(now)  # then it does not matter which is the source
        return nearest[:1] if holds_them_all else nearest

    @functools.cached_property
    def _binaries(self) -> Models:
        return {path: one for path, one in self._models.items() if one.format in table.BINARIES}

    @functools.cached_property
    def _contents(self) -> ByContents:
        return ByContents(readable_files(self._binaries))

    @functools.cached_property
    def _old_contents(self) -> ByContents:
        old_files = readable_files(self._old_models)
        return ByContents(
            {path: file for path, file in old_files.items() if path in self._binaries}
        )

    def _by_kind(self, file: File, named: list[str], compiled: list[str]) -> list[str]:
        """Return the models of the array's own kind: for the same NPU, or in the same format."""
        graph = self._inspector.graph(file)
        npus = graph.accelerators if graph else ()
        if npus and (same_npu := [path for path in compiled if self._npus(path) == npus]):
            return same_npu
        own_format = table.EXECUTORCH if graph and graph.program else table.TFLITE
        return [path for path in named if self._models[path].format is own_format] or named

    def _npus(self, path: str) -> tuple[str, ...]:
        file = self._models[path].file
        graph = self._inspector.graph(file) if isinstance(file, File) else None
        return graph.accelerators if graph else ()


def _nearest(model: ModelFile, others: list[ModelFile]) -> list[str]:
    """Return the paths of those that are nearest to a model. A `.tflite` or a `.pte` goes first."""
    others = [other for other in others if other.path != model.path]
    paths = [one.path for one in others if one.format in table.BINARIES] or [
        one.path for one in others
    ]
    folder = os.path.dirname(model.path)
    if beside := [path for path in paths if os.path.dirname(path) == folder]:
        return beside
    for above in ancestors(model.path):
        start = os.path.join(above, "")
        if inside := [path for path in paths if path.startswith(start)]:
            return inside
    return paths
