"""Find the size of a variable in an ELF file."""

import posixpath
import struct
from collections.abc import Iterator
from typing import BinaryIO

from msgspec import Struct
from msgspec.structs import replace

from mlia_gate.data.references import Reference, Refusal, WayOut
from mlia_gate.errors import GateError
from mlia_gate.formats.limits.found import Found
from mlia_gate.formats.limits.symbols import source_name

MAGIC = b"\x7fELF"
_LONGEST_NAME = 2048
_MOST_SHOWN = 6
_DAMAGED = "this ELF file is damaged. Build it again."

# A symbol's name, size, info and section. With 64 bits, the size comes last.
_LAYOUTS = {32: "I4xIBxH", 64: "IBxH8xQ"}
_STT_VARIABLES = (0, 1, 5, 6)  # NOTYPE, OBJECT, COMMON and TLS
_STT_FILE = 4
_STB_LOCAL = _SHN_UNDEF = 0


class _Variable(Struct, frozen=True):
    symbol: str
    size: int
    file: str  # the source of one that is local, where the ELF file tells it

    def is_called(self, name: str) -> bool:
        """Match `scope::name` as the source has it, `::symbol`, or `file.c:symbol`."""
        if name in (self.symbol, f"{self.file}:{self.symbol}"):
            return True
        if name.startswith("::"):
            return name[2:] == self.symbol
        wanted = name.split("::")
        return (source_name(self.symbol, wanted[-1]) or [])[-len(wanted) :] == wanted


def in_elf(stream: BinaryIO, where: Reference) -> Found:
    name = where.name
    if where.pattern:
        raise GateError("an ELF file is no text. Give a variable as `name`, in place of `pattern`.")
    try:
        candidates = list(_variables(stream, name.rpartition(":")[2].encode(errors="replace")))
    except GateError:
        raise
    except Exception:  # pyelftools lets errors of many kinds out
        raise GateError(_DAMAGED) from None
    variables = [variable for variable in candidates if variable.is_called(name)]
    sizes = {variable.size for variable in variables}
    if not sizes:
        raise Refusal(
            f"it has no variable `{name}`. Correct the name. The linker drops a variable that "
            "nothing uses, and a constant or a macro has no symbol, so name the array itself.",
            is_gone=True,
        )
    if sizes == {0}:
        raise GateError(
            f"the symbol `{name}` has no size, as when a linker script or assembly code defines "
            "it. Name an array, or read the size from the linker script."
        )
    if max(sizes) >= 2**60:
        raise GateError(_DAMAGED)
    if len(sizes) > 1:
        raise _ambiguous(where, list(dict.fromkeys(variables)), candidates)
    return Found(sizes.pop(), 0)


def _ambiguous(where: Reference, variables: list[_Variable], every: list[_Variable]) -> Refusal:
    """List the variables of one name, and offer a name for each that means it alone."""
    listed, ways_out = [], []
    for variable in variables[:_MOST_SHOWN]:
        symbol, origin = variable.symbol, f" in `{variable.file}`" if variable.file else ""
        listed.append(f"`{symbol}`{origin} with {variable.size:,} bytes")
        scoped = "::".join(source_name(symbol, where.name.rpartition(":")[2]) or [symbol])
        for name in (scoped, symbol, f"{variable.file}:{symbol}" if origin else f"::{symbol}"):
            sizes = {other.size for other in every if other.is_called(name)}
            if variable.size and sizes == {variable.size} and name.isprintable():
                when = f"If it is the one with {variable.size:,} bytes:"
                ways_out.append(WayOut(when, replace(where, name=name)))
                break
    more = f", or {len(variables) - _MOST_SHOWN:,} more" if len(variables) > _MOST_SHOWN else ""
    remedy = "" if ways_out else " Give the one that you mean a name of its own."
    return Refusal(f"`{where.name}` may be {' or '.join(listed)}{more}.{remedy}", *ways_out)


def _variables(stream: BinaryIO, part: bytes) -> Iterator[_Variable]:
    """Yield the variables that the file defines, and whose symbol holds these bytes."""
    from elftools.elf.elffile import ELFFile  # noqa: PLC0415
    from elftools.elf.sections import SymbolTableSection  # noqa: PLC0415

    elf = ELFFile(stream)
    table = None
    # Only the headers are read, since each section's name could be as long as the file.
    for index in range(elf.num_sections()):
        stream.seek(elf["e_shoff"] + index * elf.structs.Elf_Shdr.sizeof())
        if elf.structs.Elf_Shdr.parse_stream(stream)["sh_type"] == "SHT_SYMTAB":
            table = elf.get_section(index)
            break
    if not isinstance(table, SymbolTableSection):
        raise GateError("this ELF file is stripped of its symbols. Name it as the linker wrote it.")
    for section in (table, table.stringtable):
        if section.compressed or section["sh_offset"] + section["sh_size"] > elf.stream_len:
            raise GateError(_DAMAGED)
    names, file = table.stringtable.data(), b""
    # The library takes seconds to give a large program's symbols one by one.
    layout = ("<" if elf.little_endian else ">") + _LAYOUTS[elf.elfclass]
    for start, *fields in struct.iter_unpack(layout, table.data()):
        size, info, section_index = fields if elf.elfclass == 32 else (fields[2], *fields[:2])
        name = names[start : start + _LONGEST_NAME].partition(b"\0")[0]
        binding, kind = divmod(info, 16)
        if kind == _STT_FILE:
            file = name
        elif part in name and kind in _STT_VARIABLES and section_index != _SHN_UNDEF:
            source = file.decode(errors="replace") if binding == _STB_LOCAL else ""
            yield _Variable(name.decode(errors="replace"), size, posixpath.basename(source))
