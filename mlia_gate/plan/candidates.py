"""Give each candidate from the Python API a path, as if it were a file of the working tree."""

import os
from collections.abc import Collection, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from mlia_gate.data.options import Candidate
from mlia_gate.errors import GateError, Unknown
from mlia_gate.formats import table
from mlia_gate.plan import model_file
from mlia_gate.plan.inspector import Inspector
from mlia_gate.plan.inventory import Models, model_at
from mlia_gate.plan.model_file import ModelFile
from mlia_gate.plan.sources import Link
from mlia_gate.policy.keys import Policy
from mlia_gate.system.contents import File
from mlia_gate.system.files import anchored, encodable, is_inside
from mlia_gate.system.tree import WorkingTree

ASTRAY = Unknown(
    "unchecked",
    "its name leads outside the project, so no file was read as its old version.",
    "Name it after a model in the project, or compare two files with `diff`.",
)


class Placement(Struct, frozen=True):
    """Where the candidates stand. Paths are absolute."""

    models: Models = {}
    as_files: frozenset[str] = frozenset()  # those that are named after a model's file
    astray: frozenset[str] = frozenset()  # those that are named after one outside the project
    aliases: dict[str, str] = {}  # the names of those whose paths are made up

    @property
    def unrelated(self) -> set[str]:
        """Those whose names say nothing about the project's files."""
        return self.models.keys() - self.as_files


def placed(
    tree: WorkingTree, policy: Policy, candidates: Sequence[Candidate], inspector: Inspector
) -> Placement:
    models, as_files, astray, aliases = {}, set(), set(), {}
    for number, candidate in enumerate(candidates, 1):
        name = encodable(candidate.name)
        file = _file_named(name, policy)
        path = file or policy.locate(name)
        if file:
            as_files.add(file)
        elif not (_is_in_project(path, policy) and policy.name(path) == name):
            path = policy.locate(f"<candidate {number}>")
            aliases[path] = name
            if table.by_name(name):
                astray.add(path)
        models[path] = _moved_to(path, described(tree, policy, candidate, inspector))
    if len({aliases.get(path) or policy.name(path) for path in models}) < len(candidates):
        raise GateError("two candidates are named after the same file. Check one at a time.")
    return Placement(models, frozenset(as_files), frozenset(astray), aliases)


def described(
    tree: WorkingTree, policy: Policy, candidate: Candidate, inspector: Inspector
) -> ModelFile:
    """Describe a candidate where it really lies."""
    if candidate.fault:
        return model_file.plain(candidate.file, Unknown("unchecked", encodable(candidate.fault)))
    if candidate.is_copy:
        return model_file.plain(candidate.file, File(candidate.file, None))
    return replace(model_at(tree, policy, candidate.file, inspector), pointer=None)


def _moved_to(path: str, model: ModelFile) -> ModelFile:
    return replace(model, path=path, holder=path if model.holder == model.path else model.holder)


def _file_named(name: str, policy: Policy) -> str | None:
    """Return the model's file that a name stands for, whether or not it is there yet.

    The name starts at the working directory, or else at the policy's folder.
    """
    if not name.isprintable():
        return None
    readings = (anchored(name, policy.root or policy.folder), policy.locate(name))
    paths = [path for path in readings if _is_model(path, policy) and _is_in_project(path, policy)]
    existing, listed = filter(os.path.lexists, paths), filter(policy.selects, paths)
    return next(existing, None) or next(listed, None) or (paths[-1] if paths else None)


def _is_model(path: str, policy: Policy) -> bool:
    """Tell whether a path has a model's suffix, is a SavedModel, or is named by the policy."""
    if os.path.isdir(path):
        return os.path.exists(os.path.join(path, table.SAVED_MODEL_FILE))
    named = (policy.locate(p.text) for p in policy.models.finding) if policy.models else ()
    return table.by_name(path) not in (None, table.UNREAD) or path in named


def _is_in_project(path: str, policy: Policy) -> bool:
    """The project is the repository. Outside git, it is the policy's folder and its models'."""
    patterns = policy.models.finding if policy.models else []
    folders = [policy.folder, *(policy.locate(pattern.prefix) for pattern in patterns)]
    if not path.isprintable() or path == policy.folder:
        return False
    tops = [policy.root] if policy.root else folders
    return any(is_inside(os.path.realpath(path), os.path.realpath(top)) for top in tops)


def links_and_leftovers(
    links: Mapping[str, Link], models: Models, candidates: Collection[str]
) -> tuple[dict[str, Link], dict[str, str]]:
    """Return the links that still hold, and the files made from one that a candidate replaces.

    Each of those files comes with that candidate. A Keras file beside a candidate's path is of an
    earlier training, so it is not its source.
    """

    if candidates:
        links = {path: link for path, link in links.items() if not link.is_suspected}

    def candidate_behind(path: str) -> str | None:
        link = links.get(path)
        if path in candidates or not (link and isinstance(link.source, str)):
            return None
        return link.source if link.source in candidates else candidate_behind(link.source)

    def holds(path: str, link: Link) -> bool:
        if not isinstance(link.source, str) or link.source in candidates:
            return True
        is_guessed_keras = models[link.source].format.converted and not link.is_given
        return link.source not in leftovers and not (path in candidates and is_guessed_keras)

    leftovers = {
        path: behind for path in links if candidates and (behind := candidate_behind(path))
    }
    kept = {p: link for p, link in links.items() if p not in leftovers and holds(p, link)}
    return kept, leftovers
