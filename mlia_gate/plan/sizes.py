"""Read a size from any file but C or C++, or by a pattern."""

from mlia_gate.data.references import Reference
from mlia_gate.formats.limits import text
from mlia_gate.formats.limits.found import Found
from mlia_gate.plan.firmware_files import FirmwareFiles


def outside_c(files: FirmwareFiles, where: Reference) -> Found:
    find = text.in_json if where.path.lower().endswith(".json") else text.in_lines
    return find(files.text(where.path), where.name)
