"""Find the folder that a project builds, and what its files define."""

import posixpath
import re
from collections.abc import Collection, Iterator

from msgspec import Struct

from mlia_gate.advise.first_policy.repository import TOP, Repository, folders_above
from mlia_gate.plan.definers import PROJECT_FILE, SOURCE_FOLDERS

# An IDE may keep its project in a subfolder of the application.
_OF_AN_IDE = r".*\.(uvprojx?|cprj|cproject\.ya?ml|ewp|emproject)|\.cproject|configurations\.xml"
_MARK = re.compile(
    rf"(?i){_OF_AN_IDE}|cmakelists\.txt|(gnu)?makefile|prj\.conf|mbed_app\.json|platformio\.ini"
    r"|build(\.bazel|\.gn)?|meson\.build|sconstruct|.*\.(cmake|mk|ino|slcp|ioc)"
)
_IDE_MARK = re.compile(f"(?i){_OF_AN_IDE}")
# What stands before a macro's name where a project defines it, and the value that may follow.
_DEFINES = (
    r"[-/]D ?",
    r"<Define>[^<]*?",
    r"(?i:compile_definitions)\s*\([^()]*?",
    r"(?m:^[ \t]*(?:- |DEFINES[ \t]*[+:?]?=.*?))",
    r'(?:<state>|value="|"macros"[^\]]*?")',
)
_VALUE = r"(?:(?:=|: +)(\w+))?"
_OPENS, _CLOSES = r"(?im)^[ \t]*if(?:n?eq|n?def)?\b", r"(?im)^[ \t]*endif\b"


class Definition(Struct, frozen=True):
    define: str  # as the policy's `defines` takes it
    is_conditional: bool = False  # only some builds may have it


class Project:
    """The build files of one folder."""

    def __init__(self, repository: Repository, folder: str, others: Collection[str] = ()) -> None:
        """`others` are the folders of other applications."""
        self._repository, self.code = repository, repository.code
        self.own = list(self._under(folder, 2, others))
        self.above = [
            name for outer in folders_above(folder) for name in self._under(outer, 0, others)
        ]

    @property
    def files(self) -> list[str]:
        return [*self.own, *self.above]

    def _under(self, folder: str, depth: int, others: Collection[str]) -> Iterator[str]:
        names = self._repository.files_in.get(folder, ())
        yield from (name for name in names if PROJECT_FILE.fullmatch(posixpath.basename(name)))
        for child in sorted(self._repository.folders_in.get(folder, ())):
            if depth and child not in others:
                yield from self._under(child, depth - 1, others)

    def mentioning(self, text: str) -> list[str]:
        """Return its own files that have this text or, if none has, the nearest such file above."""
        own = [name for name in self.own if text in self.code(name)]
        return own or [name for name in self.above if text in self.code(name)][:1]

    @property
    def prj_conf(self) -> str | None:
        """The configuration of a Zephyr application."""
        return next((name for name in self.files if posixpath.basename(name) == "prj.conf"), None)

    def definition(self, macro: str) -> Definition:
        """Tell how the build sets a macro that chooses a branch."""
        if macro.startswith("CONFIG_") and self.prj_conf:
            setting = re.findall(rf"(?m)^{macro}=(\w+)", self.code(self.prj_conf))
            is_set = bool(setting) and setting[-1] != "n"
            return Definition(macro if is_set else f"!{macro}", is_conditional=not setting)
        for name in self.mentioning(macro):
            code = self.code(name)
            if found := re.search(rf"(?:{'|'.join(_DEFINES)})(?:(?<=D)|\b){macro}\b{_VALUE}", code):
                before = code[: found.end()]
                is_in_an_if = len(re.findall(_OPENS, before)) > len(re.findall(_CLOSES, before))
                return Definition(f"{macro}={found[1]}" if found[1] else macro, is_in_an_if)
        return Definition(f"!{macro}", is_conditional=macro.startswith("__"))


def has_a_project(repository: Repository, folder: str, mark: re.Pattern[str] = _MARK) -> bool:
    names = repository.files_in.get(folder, ())
    return any(mark.fullmatch(posixpath.basename(name)) for name in names)


def project_folder(repository: Repository, source: str, with_firmware: Collection[str]) -> str:
    """Return the folder of the project that builds a source file.

    `with_firmware` are the folders that hold such sources, at any depth. If no folder has a
    project, the one above the source's `src` stands in.
    """
    folders = [
        folder
        for folder in folders_above(source)
        if posixpath.basename(folder).lower() not in SOURCE_FOLDERS
    ]
    for folder in folders:
        children = repository.folders_in.get(folder, set()).difference(with_firmware)
        ide_folders = [*children, *(f"{child}/nbproject" for child in children)]
        has_an_ide = any(has_a_project(repository, child, _IDE_MARK) for child in ide_folders)
        if has_an_ide or has_a_project(repository, folder):
            return folder
    return folders[0] if folders else TOP
