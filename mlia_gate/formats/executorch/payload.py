"""What the Ethos-U backend puts into a program: Vela's output in blocks, and its options."""

import re
from struct import iter_unpack, unpack_from

from msgspec import Struct

from mlia_gate.data.graph import NpuPort
from mlia_gate.formats import command_stream
from mlia_gate.formats.executorch.container import Span
from mlia_gate.formats.flatbuffer import damaged

BACKENDS = ("EthosUBackend", "ArmBackend")
_HEADER = 32
_MOST_BLOCKS = 64
_MOST_PORTS = 4096
_RANKS = (6, 4)  # of a port's shape, since ExecuTorch 1.0 and before it


class Payload(Struct, frozen=True):
    accelerator: str
    memory_mode: str
    scratch: int
    persistent: int  # memory that it keeps between calls
    keys: tuple[str, ...]  # of the blocks that lie outside it
    ports: tuple[tuple[NpuPort, ...], tuple[NpuPort, ...]] | None  # its inputs, and its outputs


def read(data: bytes, span: Span, flags: str) -> Payload:
    blocks, keys = _blocks(data, span)

    def option(name: str) -> str:
        found = re.findall(rf"--{name}[= ]+(\S{{1,100}})", flags)
        return str(found[-1]) if found else ""

    def number(name: str) -> int:
        start, size = blocks.get(name, (0, 0))
        return int.from_bytes(data[start : start + min(size, 4)], "little")

    if not {"scratch_size", "scratch_data"} & blocks.keys():
        raise damaged("an Ethos-U payload does not give its scratch memory")
    if "cmd_data" in blocks:
        start, size = blocks["cmd_data"]
        accelerator = command_stream.accelerator(data[start : start + min(size, 64)])
    elif not (keys and (accelerator := option("accelerator-config"))):
        raise damaged("an Ethos-U payload has no command stream")
    ports = None
    if "inputs" in blocks and "outputs" in blocks:
        ports = _ports(data, blocks["inputs"]), _ports(data, blocks["outputs"])
    return Payload(
        accelerator,
        option("memory-mode"),
        number("scratch_size") or blocks.get("scratch_data", (0, 0))[1],
        number("persistent_size"),
        keys,
        ports,
    )


def _ports(data: bytes, span: Span) -> tuple[NpuPort, ...]:
    """Read a count, and then for each port its shape, its element's size, an offset and a region.

    The runtime takes a dimension of 0 for 1.
    """
    start, size = span
    count = int.from_bytes(data[start : start + 4], "little")
    for rank in _RANKS:
        if count <= _MOST_PORTS and size == 4 + 4 * (rank + 3) * count:
            records = iter_unpack(f"<{rank + 3}I", data[start + 4 : start + size])
            return tuple(
                NpuPort(tuple(side or 1 for side in record[:rank]), record[rank])
                for record in records
            )
    raise damaged("an Ethos-U payload has no valid list of its inputs or outputs")


def _blocks(data: bytes, span: Span) -> tuple[dict[str, Span], tuple[str, ...]]:
    position, end = span[0], sum(span)
    blocks: dict[str, Span] = {}
    keys: list[str] = []
    for _ in range(_MOST_BLOCKS):
        if position + _HEADER > end:
            break
        raw, size, is_key = unpack_from("<16sIB", data, position)
        name, position = raw.rstrip(b"\0").decode(errors="replace"), position + _HEADER
        if name == "vela_end_stream":
            return blocks, tuple(keys)
        if is_key == 1:
            keys.append(data[position : position + min(size, 256)].decode(errors="replace"))
        else:
            blocks[name] = position, size
        position += -(-size // 16) * 16
    raise damaged("an Ethos-U payload has no end")
