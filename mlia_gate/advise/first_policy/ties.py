"""Tie each model to the applications that run it, and there to its run."""

import itertools
import posixpath
import re
from collections.abc import Iterator, Sequence

from msgspec import Struct

from mlia_gate.advise.first_policy.applications import Application, owner
from mlia_gate.advise.first_policy.models import Candidate, nearest_models
from mlia_gate.advise.first_policy.projects import has_a_project
from mlia_gate.advise.first_policy.repository import Repository, folders_above, highest, holds
from mlia_gate.advise.first_policy.runs import Run, words_of
from mlia_gate.advise.first_policy.signs import likeness
from mlia_gate.formats import table


class Tie(Struct, frozen=True, eq=False):
    application: Application
    run: Run | None  # None if the application has none, or several that are as likely
    is_sure: bool  # the code that is built gives this very model to that run


def members(
    repository: Repository, applications: Sequence[Application], models: Sequence[Candidate]
) -> dict[Application, list[Candidate]]:
    """Return each application's models: those in its folder, and those that it takes elsewhere."""
    folders = {application.folder for application in applications}
    holders = {model: owner(folders, model.name) for model in models}
    # An application that holds others, as the whole repository may, has no first claim.
    outer = {owner(folders, folder) for folder in folders}
    free = [model for model in models if holders[model] in (None, *outer)]
    own = {one: [m for m in models if holders[m] == one.folder] for one in applications}
    claimed = {one: list(_claims(one, own[one], models, free)) for one in applications}
    taken = set(free).intersection(itertools.chain(*claimed.values()))
    found = {}
    for one in applications:
        kept = (model for model in own[one] if model not in taken or _is_named(one, model))
        found[one] = list(dict.fromkeys((*kept, *claimed[one])))
    linking = {one for one in applications if _links_its_models(one, found[one])}
    for model in models:
        if holders[model] is None and model not in taken:
            for one in _likely_takers(repository, applications, model):
                if one not in linking:
                    found[one].append(model)
    return found


def _links_its_models(application: Application, models: Sequence[Candidate]) -> bool:
    """Tell whether each of an application's runs names an array, so that it takes no other file."""
    runs = [run for run in application.runs if run.is_compiled and run.resolver]
    return bool(runs) and all(any(model.symbols & run.mentions for model in models) for run in runs)


def is_of_another_project(
    repository: Repository, model: Candidate, application: Application
) -> bool:
    """Tell whether a model lies under a project file that the application does not lie under."""
    apart = (
        folder for folder in folders_above(model.name) if not holds(folder, application.folder)
    )
    return any(has_a_project(repository, folder) for folder in apart)


def _claims(
    application: Application,
    own: Sequence[Candidate],
    models: Sequence[Candidate],
    free: Sequence[Candidate],
) -> Iterator[Candidate]:
    """Yield the models outside an application that it names, where it has none of that name.

    Another application's model takes a path with a folder in it. A name alone is not enough.
    """
    for path in application.paths:
        scores = {model: likeness(path, model.name) for model in models}
        best = max(scores.values())
        if best and not any(scores[model] == best for model in own):
            fitting = [m for m in models if scores[m] == best and (best > 1 or m in free)]
            yield from fitting if "*" in path else nearest_models(fitting, application.folder)
    for run in application.runs:
        if not any(model.symbols & run.mentions for model in own):
            named = [model for model in free if model.symbols & run.mentions]
            yield from nearest_models(named, application.folder)


def _is_named(application: Application, model: Candidate) -> bool:
    is_given_to_a_run = any(_names(run, model) for run in application.runs)
    return is_given_to_a_run or _names_its_file(application, model)


def _likely_takers(
    repository: Repository, applications: Sequence[Application], model: Candidate
) -> list[Application]:
    """Return the one application that is named like a folder of a model, or else the only one."""
    for folder in folders_above(model.name):
        name = posixpath.basename(folder).lower()
        named = [one for one in applications if posixpath.basename(one.name).lower() == name]
        with_an_arena = [one for one in named if not one.is_a_library]
        named = with_an_arena or [one for one in named if not one.runs]
        if name and len(named) == 1:
            return named
    running = [one for one in applications if one.runs] or list(applications)
    is_the_only_one = len(running) == 1 and not is_of_another_project(repository, model, running[0])
    return running if is_the_only_one else []


def ties(
    repository: Repository,
    application: Application,
    runs: Sequence[Run],
    models: Sequence[Candidate],
) -> dict[Candidate, list[Tie]]:
    """Choose the runs of each of an application's models."""
    naming = {model: [run for run in runs if _names(run, model)] for model in models}
    free = [run for run in runs if not any(run in named for named in naming.values())]
    free = [run for run in free if run.is_compiled] or free
    left_out = _left_out_of_the_project(repository, application, models)
    found = {}
    for model in models:
        if named := naming[model]:
            chosen = [run for run in named if run.is_compiled] or named
            is_sure = chosen[0].is_compiled
        else:
            chosen = _likeliest(free or runs, model)
            is_sure = _are_one(free) and _names_its_file(application, model)
        found[model] = [
            Tie(application, run, is_sure and model not in left_out) for run in _distinct(chosen)
        ]
    return {model: own or [Tie(application, None, False)] for model, own in found.items()}


def _names(run: Run, model: Candidate) -> bool:
    return model.file_name.lower() in run.mentions or not model.symbols.isdisjoint(run.mentions)


def _names_its_file(application: Application, model: Candidate) -> bool:
    in_full = (path for path in application.paths if "*" not in posixpath.basename(path))
    return any(likeness(path, model.name) for path in in_full)


def _distinct(runs: Sequence[Run]) -> list[Run]:
    """Keep one of the runs that have the same arena and the same resolver."""
    return list({(run.file, run.sizes, run.resolver, run.owner): run for run in runs}.values())


def _are_one(runs: Sequence[Run]) -> bool:
    return len(_distinct(runs)) == 1


def _likeliest(runs: Sequence[Run], model: Candidate) -> list[Run]:
    """Return the run whose names share the most words with a model's, if one stands out."""
    if len(_distinct(runs)) <= 1:
        return list(runs)
    words = set(words_of(table.stems(model.name)[0]))

    def score(run: Run) -> int:
        """A long word also counts inside a class's name, as `micronet` does in `MicroNetModel`."""
        inside = (word for word in words if len(word) > 4 and word in run.owner.lower())
        return len((words & run.words).union(inside))

    best = highest(runs, score)
    return best if _are_one(best) else []


def _left_out_of_the_project(
    repository: Repository, application: Application, models: Sequence[Candidate]
) -> list[Candidate]:
    """Return the arrays that a project does not list, where it lists others."""
    arrays = [model for model in models if model.is_array]
    code = "\n".join(map(repository.code, application.project.own))
    listed = [
        model for model in arrays if re.search(rf"(?<![\w-]){re.escape(model.file_name)}", code)
    ]
    return [model for model in arrays if model not in listed] if listed else []
