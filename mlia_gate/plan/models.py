"""Make each model of the Plan: its two versions, its limits on each target, and its sources."""

import functools
import os
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from mlia_gate.data.options import Options
from mlia_gate.data.results import Changes
from mlia_gate.data.targets import BUILT_IN, Target
from mlia_gate.errors import Unknown
from mlia_gate.formats import table
from mlia_gate.plan import coverage
from mlia_gate.plan.find import Models
from mlia_gate.plan.groups import Group, groups
from mlia_gate.plan.plan import Model, Place, Version
from mlia_gate.plan.reader import Reader
from mlia_gate.plan.sources import Sources
from mlia_gate.policy.keys import Policy
from mlia_gate.policy.settings import Settings, settings_of
from mlia_gate.rules.rule import Limit
from mlia_gate.rules.subject import known
from mlia_gate.system.cache import Cache
from mlia_gate.system.contents import File

if TYPE_CHECKING:
    from mlia_gate.formats.c.declaration import Declaration
    from mlia_gate.plan.history import History


class Comparison(Struct, frozen=True):
    """A run as it stands against its base, if it has one."""

    judge: Policy  # the base's under `--base-policy`, if it has one
    history: "History | Unknown"
    more: Models = {}  # to check too: those that only the base's policy lists, and emptied C files
    changes: Changes | None = None
    warnings: tuple[str, ...] = ()
    errors: tuple[str, ...] = ()


class Planner:
    def __init__(
        self,
        head: Policy,
        comparison: Comparison,
        models: Models,
        targets: Sequence[Target],
        options: Options,
    ) -> None:
        """`targets` are those of the command line, which replace each model's own."""
        self._head, self._judge, self._history = head, comparison.judge, comparison.history
        self._models, self._targets, self._in_hook = models, targets, options.commit is not None
        history = known(self._history)
        # The history again, but only where the base has another policy.
        self._earlier = history if history and history.policy != head else None
        self._was = history.was if history and self._judge is not head else {}
        self._gone = {*history.removed, *history.was.values()} if history else set()
        self._settings = functools.cache(self._settings_of)
        self._own = functools.cache(lambda path: settings_of(head, head.name(path)))
        self._cache, self._tell = Cache(options.cache), options.tell
        self._weights = functools.cache(_weights_in)
        self._reader = Reader(self._cache)
        self.groups = groups(self._judge, models, self.known_as)
        self._given = self._given_sources()
        self.sources = Sources(models, self._given, history, self._cache)
        members = [path for group in self.groups for path in group.paths]
        self._summed = {each for path in members for each in (path, *self.sources.all_of(path))}

    def known_as(self, path: str) -> str:
        """The base's policy knows a renamed model by its old name."""
        return self._judge.name(self._was.get(path, path))

    def asked_of(self, path: str) -> object:
        settings = self._settings(path)
        return self._judge.name(path), [
            (
                target and self._own(path).pinned(target),
                [(each.rule.name, each.value) for each in settings.on(target)],
            )
            for target in (None, *self.targets_of(path))
        ]

    def model(self, path: str) -> Model:
        settings, name, history = self._settings(path), self._judge.name, self._history
        head = self._version(path, settings)
        follows = settings.policy.follows_compiler and not self._targets
        spare = [target for target in BUILT_IN.values() if follows and target.board]
        sources: tuple[str, ...] | Unknown = tuple(map(name, self.sources.direct.get(path, ())))
        given = self._given.get(path)
        # The hook sees only what git tracks, and the build may make a source.
        if given and not sources and (not self._in_hook or given in self._gone):
            reason = f"its source `{name(given)}` is not among the models. Add it to `models`."
            sources = Unknown("unchecked", reason)
        general = self._place(None, path)
        return Model(
            name(path),
            head,
            history if isinstance(history, Unknown) else history.version(path, head),
            general,
            tuple(self._place(target, path) for target in self.targets_of(path)),
            tuple(self._place(target, path) for target in spare),
            tuple(each for each in self._judge.waivers if each.model == self.known_as(path)),
            is_copy=bool(given) or table.by_name(path) is table.C_ARRAY,
            sources=sources,
            source_is_given=bool(given),
            kin=tuple(map(name, self.sources.kin.get(path, ()))),
            declaration=self._declaration(path, general.limits),
            samples=File(settings.samples, self._head.root) if settings.samples else None,
            in_a_total=path in self._summed,
        )

    def files_of(self, path: str) -> set[str]:
        """The firmware's files that a model's checks read, and where else a header could lie."""
        for target in self.targets_of(path):
            self._limits(target, path)
        self._declaration(path, self._limits(None, path))
        for group in self.groups:
            for limit in group.total.limits if group.paths[:1] == [path] else ():
                self.read(limit, group)
        return self._reader.files[path]

    @property
    def files(self) -> set[str]:
        """Those of the models that have been made so far."""
        return set().union(*self._reader.files.values())

    def targets_of(self, path: str) -> Sequence[Target]:
        targets = self._targets or self._settings(path).targets
        if self._targets or path not in self._was:
            return targets
        agreed = (
            each for each in self._at_new_name(path).targets if each in self._own(path).targets
        )
        return list(dict.fromkeys((*targets, *agreed)))

    def _at_new_name(self, path: str) -> Settings:
        """A model that has moved is also held to what both policies ask at its new place."""
        return settings_of(self._judge, self._judge.name(path))

    def read(self, limit: Limit, group: Group) -> Limit:
        """A total's limit, with what it names in the firmware."""
        same = (each for each in self._head.totals if each.name == group.total.name)
        own = (limit for total in same for limit in total.limits)
        return self._reader.limit(limit, group.paths[0], self._judge, self._head, own)

    def _limits(self, target: Target | None, path: str) -> tuple[Limit, ...]:
        self._tell("Reading the limits")  # those in the firmware can take a while
        settings, head = self._settings(path), self._head
        own = () if settings.policy is head else self._own(path).on(target)
        limits = settings.on(target)
        if path in self._was:
            there = self._at_new_name(path).on(target)
            limits += tuple(each for each in there if each in own and each not in limits)
        return tuple(self._reader.limit(each, path, settings.policy, head, own) for each in limits)

    def _declaration(self, path: str, limits: Iterable[Limit]) -> "Declaration | Unknown | None":
        file = self._models[path]
        if table.by_name(path) is not table.C_ARRAY or isinstance(file, Unknown):
            return None
        return self._reader.declaration(path, file, limits, self._settings(path).policy)

    def _settings_of(self, path: str) -> Settings:
        """Where the base's policy would leave a model unjudged, the head's has the say."""
        if self._judge is self._head:
            return self._own(path)
        settings = settings_of(self._judge, self.known_as(path))
        gaps = coverage.lacks_target, coverage.lacks_rules
        return self._own(path) if any(gap(settings, self._targets) for gap in gaps) else settings

    def _given_sources(self) -> dict[str, str]:
        overrides = (*self._head.overrides, *self._judge.overrides)
        if all(override.source is None for override in overrides):
            return {}
        now = {old: new for new, old in self._was.items()}
        named = {path: self._settings(path).source for path in self._models}
        given = {path: now.get(each, each) for path, each in named.items() if each is not None}
        return {path: source for path, source in given.items() if source != path}

    def _version(self, path: str, settings: Settings) -> Version | Unknown:
        file = self._models[path]
        if isinstance(file, Unknown):
            return file
        form = table.to_read(path, os.path.isdir(path))
        if not (form.converted and settings.calibration):
            beside = self._weights(os.path.dirname(file.path)) if form.has_weights else []
            weights = tuple(replace(file, path=each) for each in beside)
            return Version(form, file, settings.quantization, weights=weights)
        return Version(
            form, file, settings.quantization, File(settings.calibration, self._head.root)
        )

    def _place(self, target: Target | None, path: str) -> Place:
        limits = self._limits(target, path)
        if target is None or target.board is None:
            return Place(target, target, limits)
        target = self._own(path).pinned(target)  # always the head's, so that an upgrade can merge
        return Place(target, self._as_in_base(target, path), limits)

    def _as_in_base(self, target: Target, path: str) -> Target:
        """The old version is compiled by the base's release, with the options that it had there."""
        if self._earlier is None:
            return target
        old = self._earlier.settings(path)
        same = next(
            (each for each in (*old.targets, *self._targets) if each.name == target.name), None
        )
        was = old.pinned(same).board if same else None
        if not (target.board and was) or was.release == target.board.release:
            return target
        keys = {"release": was.release, "options": was.options, "ignore_ops": was.ignore_ops}
        return replace(target, board=replace(target.board, **keys))

    def release_changes(self, paths: Iterable[str]) -> tuple[str, ...]:
        lines: dict[str, None] = {}
        for path in paths if self._earlier else ():
            for target in map(self._own(path).pinned, self.targets_of(path)):
                old = self._as_in_base(target, path)
                if old.board and target.board and old != target:
                    was = old.board.release or "the gate's own"
                    now = target.board.release or "the gate's own"
                    lines[f"Vela went from {was} to {now} on `{target.name}`"] = None
        return tuple(lines)


def _weights_in(folder: str) -> list[str]:
    names = os.listdir(folder) if os.path.isdir(folder) else []
    return sorted(
        os.path.join(folder, n) for n in names if n.lower().endswith(table.WEIGHTS_SUFFIX)
    )
