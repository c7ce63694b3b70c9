"""Read a size from any file but C or C++, or by a pattern."""

import os
import re

from msgspec.structs import replace

from mlia_gate.data.references import Reference, Refusal
from mlia_gate.errors import GateError
from mlia_gate.formats.limits import elf
from mlia_gate.formats.limits.build_file import BuildFile
from mlia_gate.formats.limits.by_pattern import by_pattern
from mlia_gate.formats.limits.found import Found
from mlia_gate.formats.limits.in_json import in_json
from mlia_gate.formats.limits.number import size_of
from mlia_gate.formats.limits.text import in_text
from mlia_gate.plan import zephyr
from mlia_gate.plan.firmware_files import FirmwareFiles
from mlia_gate.system.cache import Cache
from mlia_gate.system.files import Scratch, confine

_ANY_SIZE = 1 << 62  # only an ELF file's symbols are read
_OF_A_BUILD = (
    r"(?i).*\.([ch](c|h|pp|xx)?|map|lds?|sct|icf|cmake|mk|ninja|conf|config|dts)"
    r"|CMakeCache\.txt|Makefile|sdkconfig"
)


def outside_c(files: FirmwareFiles, where: Reference, cache: Cache) -> Found:
    if found := _if_elf(files, where):
        return found
    if where.pattern:
        text = files.text(where.path)
        _refuse_possible_secret(files, where)
        return by_pattern(BuildFile.of(text, where.path), where, cache)
    if scaled := re.fullmatch(r"([\w.-]+) *\* *(\d[\d *]{0,30})", where.name):
        return _scaled(files, replace(where, name=scaled[1]), scaled[2], cache)
    if where.path.lower().endswith(".json"):
        return in_json(files.text(where.path), where)
    if zephyr.is_option(where):
        return zephyr.Application(files, where).size()
    zephyr.refuse_kconfig(files, where)
    text = files.text(where.path)
    zephyr.refuse_alias(text, where)
    return in_text(BuildFile.of(text, where.path), where)


def _scaled(files: FirmwareFiles, where: Reference, factor: str, cache: Cache) -> Found:
    """Read a value that is in other units, as for `ARENA_KB * 1024`."""
    try:
        found = outside_c(files, where, cache)
    except Refusal as refusal:  # its ways out would lose the factor
        raise Refusal(str(refusal), is_gone=refusal.is_gone) from None
    if (size := size_of(f"{found.size} * {factor}")) is None:
        raise GateError(f"`{factor}` is no factor, such as 1024.")
    return replace(found, size=size)


def _refuse_possible_secret(files: FirmwareFiles, where: Reference) -> None:
    """A pull request's pattern could spell out a file of credentials that lies in the checkout."""
    path = os.path.realpath(files.policy.locate(where.path))
    if not (re.fullmatch(_OF_A_BUILD, os.path.basename(path)) or files.tree.is_public(path)):
        raise GateError(
            "`pattern` reads only a file that git tracks, or a header, a map or a script of a "
            "build. Add the file with `git add`, or use `name`."
        )


def _if_elf(files: FirmwareFiles, where: Reference) -> Found | None:
    """Read a symbol's size, if the file is there and starts as an ELF file does."""
    path = confine(files.policy.locate(where.path), files.policy.root)
    files.looked_at.add(path)
    file = files.tree.file(path)
    if file is None or file.is_folder or not (file.blobs or os.path.isfile(file.path)):
        return None
    with Scratch() as scratch, open(file.snapshot(_ANY_SIZE, scratch).path, "rb") as stream:
        return elf.in_elf(stream, where) if stream.read(len(elf.MAGIC)) == elf.MAGIC else None
