"""Lay a policy out: what most models share, then each home, then the models that differ from it."""

import posixpath
from collections import Counter
from collections.abc import Mapping, Sequence

from mlia_gate.advise.first_policy import covering, lines, overrides
from mlia_gate.advise.first_policy.applications import Application
from mlia_gate.advise.first_policy.hardware import OFF, Board
from mlia_gate.advise.first_policy.lines import TARGETS, Key, Line, Lines, Wanted, listed
from mlia_gate.advise.first_policy.overrides import NEWCOMER, Override
from mlia_gate.advise.first_policy.repository import TOP, Repository, holds, is_others
from mlia_gate.advise.first_policy.wiring import FROM_FIRMWARE, Home
from mlia_gate.data.units import quoted

_NO_TESTS = "!**/{test,tests,third_party}/**"  # for those that are added later
_HEADING = "# What each model must meet. `mlia-gate rules` lists all the rules."
_OF_ONE_APPLICATION = (*FROM_FIRMWARE, "inputs", "outputs")


def text(
    repository: Repository,
    homes: Sequence[Home],
    idle: Sequence[Application],
    pin: str,
    left_out: Mapping[str, str],
) -> str:
    members = [one for home in homes for one in home.members]
    with_arrays = any(one.model.is_array for one in members)
    wanted = {one.model.name: lines.of_model(one, pin, with_arrays) for one in members}
    newcomers = {
        home: lines.of_newcomer(home, [wanted[one.model.name] for one in home.members])
        for home in homes
    }
    folders = _searched(homes, idle)
    top = _shared(list(newcomers.values()))
    settings = {key: line for key, line in top.items() if not key.rule}
    rules = {Key(key.rule): line for key, line in top.items() if key.rule}
    boards = dict.fromkeys(board for one in wanted.values() for board in one.boards if board.keys)
    parts = [
        [_HEADING, *_models(repository, homes, folders, left_out), *_written(settings)],
        ["[rules]", *_written(rules)],
        *map(_profile, boards),
        *map(_override, overrides.for_all(top, wanted, newcomers, folders)),
    ]
    return "\n\n".join("\n".join(part) for part in parts) + "\n"


def _profile(board: Board) -> list[str]:
    keys = (f"{key} = {value if value == OFF else quoted(value)}" for key, value in board.keys)
    return [f"[profiles.{board.name}]", *keys]


def _override(override: Override) -> list[str]:
    on = [f"on = {listed(override.on, 'on')}"] if override.on else []
    in_order = dict(sorted(override.lines.items(), key=lambda item: _rank(item[0])))
    return ["[[overrides]]", f"models = {listed(override.patterns)}", *on, *_written(in_order)]


def _rank(key: Key) -> int:
    """Put the settings first, then the firmware's limits, and then the other rules."""
    if key.rule in _OF_ONE_APPLICATION:
        return _OF_ONE_APPLICATION.index(key.rule)
    return len(_OF_ONE_APPLICATION) if key.rule else -1


def as_comment(message: str) -> str:
    """Return a message's first sentence, on one line."""
    sentence = message.partition(". ")[0].rstrip(".")[:200]
    return "".join(c if c.isprintable() else " " for c in sentence)


def _written(own: Lines) -> list[str]:
    """Write some lines. A comment that repeats stands only on the first."""
    written, last = [], ""
    for key, line in own.items():
        comment = f"  # {as_comment(line.comment)}" if line.comment not in ("", last) else ""
        written.append(f"{key.name} = {line.value}{comment}")
        last = line.comment
    return written


def _searched(homes: Sequence[Home], idle: Sequence[Application]) -> list[str]:
    """Return the folders that are searched for models of any format."""
    with_models, without = list[str](), list[str]()
    for home in (home for home in homes if not home.is_at_the_top):
        in_git = [one.model.name for one in home.members if not one.model.is_built]
        for folder in home.folders if in_git else ():
            has_one = any(holds(folder, name) for name in in_git)
            (with_models if has_one else without).append(folder)
    # A folder with no model must share a pattern with one that has, or that would match nothing.
    if with_models and all(map(covering.is_plain, with_models)):
        for folder in filter(covering.is_plain, (application.folder for application in idle)):
            without += [] if any(holds(folder, inner) for inner in with_models) else [folder]
    return covering.outermost([*covering.widened(with_models), *without])


def _models(
    repository: Repository,
    homes: Sequence[Home],
    folders: Sequence[str],
    left_out: Mapping[str, str],
) -> list[str]:
    models = [one.model for home in homes for one in home.members]
    names = [model.name for model in models]
    filled = [folder for folder in folders if any(holds(folder, name) for name in names)]
    patterns = list(map(covering.everything_in, filled))
    if empty := [folder for folder in folders if folder not in filled]:
        patterns[:1] = covering.any_of([*filled[:1], *empty])
    patterns += ["*"] if any(home.is_at_the_top for home in homes) and TOP not in folders else []
    for suffix in sorted({posixpath.splitext(model.name)[1] for model in models if model.is_built}):
        built = [model.folder for model in models if model.is_built and model.name.endswith(suffix)]
        patterns += (
            covering.everything_in(one, f"**/*{suffix}") for one in covering.widened(built)
        )
    patterns += covering.without(repository, folders, names)
    if TOP in folders and not any(is_others(step) for name in names for step in name.split("/")):
        patterns.append(_NO_TESTS)
    taken = covering.parsed(patterns)
    excluded = {
        name: why
        for name, why in left_out.items()
        if taken.matches(name) or taken.matches(f"{name}/{NEWCOMER}")
    }
    if not excluded:
        return [f"models = {listed(patterns)}"]
    rows = [f"    {quoted(pattern)}," for pattern in patterns]
    rows += (f"    {quoted(f'!{name}')},  # {as_comment(why)}" for name, why in excluded.items())
    return ["models = [", *rows, "]"]


def _shared(newcomers: Sequence[Wanted]) -> Lines:
    """Return the settings that most homes have. A model outside them all gets these."""
    top = {TARGETS: Counter(one.lines[TARGETS] for one in newcomers).most_common(1)[0][0]}
    for key in dict.fromkeys(key for one in newcomers for key in one.lines):
        if key.on or key in top or key.rule in _OF_ONE_APPLICATION:
            continue
        found = [one.lines.get(key, Line(OFF)) for one in newcomers if one.cares_about(key)]
        line, count = Counter(found).most_common(1)[0]
        if line.value != OFF and 2 * count > len(found):
            top[key] = line
    return top
