"""Read a size from any file but C or C++, or by a pattern."""

import os

from mlia_gate.data.references import Reference
from mlia_gate.formats.limits import elf
from mlia_gate.formats.limits.by_pattern import by_pattern
from mlia_gate.formats.limits.found import Found
from mlia_gate.formats.limits.in_json import in_json
from mlia_gate.formats.limits.source import Source
from mlia_gate.formats.limits.text import in_text
from mlia_gate.plan import zephyr
from mlia_gate.plan.firmware_files import FirmwareFiles
from mlia_gate.system.files import Scratch, confine

_ANY_SIZE = 1 << 62  # only an ELF file's symbols are read


def outside_c(files: FirmwareFiles, where: Reference) -> Found:
    if found := _if_elf(files, where):
        return found
    if where.pattern:
        return by_pattern(Source.of(files.text(where.path), where.path), where)
    if where.path.lower().endswith(".json"):
        return in_json(files.text(where.path), where)
    if zephyr.is_option(where):
        return zephyr.Application(files, where).size()
    zephyr.refuse_kconfig(files, where)
    return in_text(Source.of(files.text(where.path), where.path), where)


def _if_elf(files: FirmwareFiles, where: Reference) -> Found | None:
    """Read a symbol's size, if the file is there and starts as an ELF file does."""
    path = confine(files.policy.locate(where.path), files.policy.root)
    files.looked_at.add(path)
    file = files.tree.file(path)
    if file is None or file.is_folder or not (file.blobs or os.path.isfile(file.path)):
        return None
    with Scratch() as scratch, open(file.snapshot(_ANY_SIZE, scratch).path, "rb") as stream:
        return elf.in_elf(stream, where) if stream.read(len(elf.MAGIC)) == elf.MAGIC else None
