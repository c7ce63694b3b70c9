"""Write overrides until each model, and the next one in each home, has the settings it should."""

import posixpath
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

from msgspec import Struct

from mlia_gate.advise.first_policy import covering
from mlia_gate.advise.first_policy.hardware import OFF
from mlia_gate.advise.first_policy.lines import COMMENTED, Key, Line, Lines, Wanted
from mlia_gate.advise.first_policy.repository import TOP, holds
from mlia_gate.advise.first_policy.wiring import FROM_FIRMWARE, Home

NEWCOMER = "\0.tflite"  # stands for the next model in a folder
_SOURCE = Key("source")
_LIMITS = [Key(f"rules.{rule}") for rule in FROM_FIRMWARE]
_OF_THE_HARDWARE = {Key("targets"), Key("rules.compiled"), Key("vela-version")}


class Override(Struct, frozen=True):
    patterns: list[str]
    on: tuple[str, ...]
    lines: Lines  # their keys name no target


def for_all(
    top: Lines, wanted: Mapping[str, Wanted], newcomers: Mapping[Home, Wanted], searched: list[str]
) -> list[Override]:
    """Return the overrides for the homes, the outermost first, and for the models that differ.

    `searched` are the folders in which the policy finds any model.
    """
    writer = _Writer(top, wanted, newcomers, searched)
    folders = {folder for home in newcomers for folder in home.folders}
    by_depth = defaultdict(list)
    for home in newcomers:
        depth = sum(outer != own and holds(outer, own) for outer in folders for own in home.folders)
        by_depth[depth].append(home)
    for _, homes in sorted(by_depth.items()):
        writer.add_homes(homes, by_target=False)
        writer.add_homes(homes, by_target=True)
    writer.add_models(by_target=False)
    writer.add_models(by_target=True)
    return [override for override, _ in writer.written]


class _Writer:
    """It follows the patterns that it writes, and so knows what each model has so far."""

    def __init__(
        self,
        top: Lines,
        wanted: Mapping[str, Wanted],
        newcomers: Mapping[Home, Wanted],
        searched: list[str],
    ) -> None:
        self._wanted, self._newcomers, self._searched = wanted, newcomers, searched
        self._has = {name: dict(top) for name in (*wanted, *map(_newcomer, newcomers))}
        self.written: list[tuple[Override, set[str]]] = []  # each with the models that it matches

    def add_homes(self, homes: Sequence[Home], by_target: bool) -> None:
        """Write what some homes lack. Those that lack the same share an override."""
        alike: dict[object, tuple[Override, list[Home]]] = {}
        for home in homes:
            lacking = self._lacking(_newcomer(home), self._newcomers[home], by_target)
            for one in _by_targets(lacking):
                alike.setdefault((one.on, frozenset(one.lines.items())), (one, []))[1].append(home)
        for one, group in alike.values():
            self._add(Override(self._home_patterns(group, one), one.on, one.lines), at_the_end=True)

    def _home_patterns(self, homes: Sequence[Home], override: Override) -> list[str]:
        """Match some homes, but for the models that are only offered one of an override's lines."""
        patterns = []
        for home in homes:
            patterns += ["*"] if home.is_at_the_top else covering.any_of(home.folders)
        if any(override.lines.get(key, Line(OFF)).value != OFF for key in _LIMITS):
            patterns = self._with_new_folders(patterns, homes)
        offers = {
            Key(COMMENTED + key.name, on) for key in override.lines for on in override.on or [""]
        }
        members = [one.model.name for home in homes for one in home.members]
        doubted = [name for name in members if not offers.isdisjoint(self._wanted[name].lines)]
        return patterns + [f"!{pattern}" for pattern in self._matching(doubted)]

    def _with_new_folders(self, patterns: list[str], homes: Sequence[Home]) -> list[str]:
        """Widen some homes' patterns to the next folder beside theirs, if no other lies there."""
        for parent in _shared_parents(homes):
            if parent == TOP or not any(holds(folder, parent) for folder in self._searched):
                continue
            for wider in (covering.everything_in(parent), covering.everything_in(parent, "*/**")):
                if self._matched([wider]) <= self._matched(patterns):
                    elsewhere = (one for one in patterns if not one.startswith(f"{parent}/"))
                    patterns = [*elsewhere, wider]
                    break
        return patterns

    def add_models(self, by_target: bool) -> None:
        """Give each line to the models that lack it. Lines for the same models go together."""
        lacking: dict[tuple[Key, Line], list[str]] = defaultdict(list)
        for name, wanted in self._wanted.items():
            for item in self._lacking(name, wanted, by_target).items():
                lacking[item].append(name)
        together: dict[tuple[str, ...], Lines] = defaultdict(dict)
        for (key, line), names in lacking.items():
            together[tuple(names)][key] = line
        for group, lines in sorted(together.items()):
            # The next file of a like name may well have another source.
            if source := lines.pop(_SOURCE, None):
                self._add(Override(list(map(covering.in_full, group)), (), {_SOURCE: source}))
            for one in _by_targets(lines):
                patterns = self._matching(group, not _OF_THE_HARDWARE.isdisjoint(one.lines))
                self._add(Override(patterns, one.on, one.lines))

    def _matching(self, names: Collection[str], by_hardware: bool = False) -> list[str]:
        return covering.matching(names, self._has.keys() - names, by_hardware)

    def _matched(self, patterns: Collection[str]) -> set[str]:
        return set(filter(covering.parsed(patterns).matches, self._has))

    def _lacking(self, name: str, wanted: Wanted, by_target: bool) -> Lines:
        """Return the lines that a model still needs: those for one target, or those for all."""
        has, found = self._has[name], {}
        inherited = (
            key for key in has if wanted.cares_about(key) and not key.name.startswith(COMMENTED)
        )
        for key in dict.fromkeys((*wanted.lines, *inherited)):
            line = _line(wanted.lines, key)
            differs = line != _line(has, key) or (key == _SOURCE and key not in has)
            if differs and bool(key.on) == by_target:
                found[key] = line
        return found

    def _add(self, override: Override, at_the_end: bool = False) -> None:
        """Add an override. Unless it goes at the end, it follows the last one for its models."""
        matched = self._matched(override.patterns)
        replaced = set() if override.on else {key.name for key in override.lines}
        for name in matched:
            has = {key: line for key, line in self._has[name].items() if key.name not in replaced}
            for on in override.on or [""]:
                has |= {Key(key.name, on): line for key, line in override.lines.items()}
            self._has[name] = has
        earlier = [place for place, (_, names) in enumerate(self.written) if names & matched]
        place = earlier[-1] + 1 if earlier and not at_the_end else len(self.written)
        self.written.insert(place, (override, matched))


def _shared_parents(homes: Sequence[Home]) -> list[str]:
    """Return the folders whose next subfolder is likely to need the limits of these homes.

    One folder is no sign of that, unless its models bring their limits with them.
    """
    parents = Counter(posixpath.dirname(folder) for home in homes for folder in home.stores)
    is_for_an_application = any(home.application for home in homes)
    return [parent for parent, count in parents.items() if count > 1 or not is_for_an_application]


def _newcomer(home: Home) -> str:
    return posixpath.join(home.folders[0], NEWCOMER)


def _line(lines: Lines, key: Key) -> Line:
    return lines.get(key) or lines.get(Key(key.name)) or Line(OFF)


def _by_targets(lines: Lines) -> Iterator[Override]:
    """Yield one override, without patterns, for the targets that have the same lines."""
    by_target: dict[str, Lines] = defaultdict(dict)
    for key, line in lines.items():
        by_target[key.on][Key(key.name)] = line
    for target, own in by_target.items():
        same = [other for other in by_target if by_target[other] == own]
        if target == same[0]:
            yield Override([], tuple(filter(None, same)), own)
