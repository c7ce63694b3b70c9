"""Group the firmware's files into applications, by their folders and their project files."""

import posixpath
from collections import defaultdict
from collections.abc import Collection, Sequence

from msgspec import Struct

from mlia_gate.advise.first_policy.models import Candidate
from mlia_gate.advise.first_policy.projects import Project, project_folder
from mlia_gate.advise.first_policy.repository import TOP, Repository, folders_above, holds
from mlia_gate.advise.first_policy.runs import Run
from mlia_gate.advise.first_policy.signs import Signs
from mlia_gate.plan.definers import SOURCE_FOLDERS


class Application(Struct, frozen=True, eq=False):
    folder: str
    name: str  # no other application has it
    project: Project
    signs: list[Signs]  # of its files, apart from those of an application inside it

    @property
    def runs(self) -> list[Run]:
        return [run for file in self.signs for run in file.runs]

    @property
    def paths(self) -> list[str]:
        """The headers and the models that its files name."""
        return list(dict.fromkeys(path for file in self.signs for path in file.paths))

    @property
    def is_a_library(self) -> bool:
        """Tell whether it only serves others, with no arena of its own."""
        return not (self.runs and any(file.arrays or file.constants for file in self.signs))


def find(
    repository: Repository, signs: Sequence[Signs], models: Sequence[Candidate]
) -> list[Application]:
    firmware = [file for file in signs if file.is_firmware]
    with_firmware = {folder for file in firmware for folder in folders_above(file.file)}
    folders = {project_folder(repository, file.file, with_firmware) for file in firmware}
    for folder in list(folders):
        running = [
            file.file for file in firmware if file.runs and owner(folders, file.file) == folder
        ]
        folders.update(_parts(folder, running, [model.name for model in models]))
    own_signs = defaultdict(list)
    for file in signs:
        own_signs[owner(folders, file.file)].append(file)
    names = _names(folders)
    return [
        Application(folder, names[folder], Project(repository, folder, folders), own_signs[folder])
        for folder in sorted(folders)
    ]


def owner(folders: Collection[str], name: str) -> str | None:
    """Return the innermost of these folders that holds a file."""
    return next((folder for folder in folders_above(name) if folder in folders), None)


def _parts(folder: str, running: Sequence[str], models: Sequence[str]) -> list[str]:
    """Return the applications that one project builds: subfolders that each run their own model."""
    if len(running) < 2:
        return []
    shared = posixpath.commonpath([posixpath.dirname(file) for file in running])
    children = {
        child for file in running for child in folders_above(file)
        if child != TOP and posixpath.dirname(child) == shared
    }  # fmt: skip
    parts = [child for child in children if any(holds(child, model) for model in models)]
    return parts if len(parts) > 1 else []


def _names(folders: Collection[str]) -> dict[str, str]:
    """Name each application by as few of its last folders as tell it from the others."""
    steps = {folder: _telling_steps(folder) or [folder or "."] for folder in folders}
    names = {folder: folder or "." for folder in folders}
    for folder, own in steps.items():
        others = [other for key, other in steps.items() if key != folder]
        for count in range(len(own), 0, -1):
            if all(own[-count:] != other[-count:] for other in others):
                names[folder] = "/".join(own[-count:])
    return names


def _telling_steps(folder: str) -> list[str]:
    plain = ("", "firmware", *SOURCE_FOLDERS)
    return [step for step in folder.split("/") if step.lower() not in plain]
