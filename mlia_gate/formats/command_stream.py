"""The header of the command stream that Vela writes for an Ethos-U."""

from struct import unpack_from

from mlia_gate.errors import GateError

_PRODUCTS = {0: "u55", 1: "u65", 2: "u85"}
_CONFIG_WORD = {b"COP1": 8, b"COP2": 40}  # where each format names its NPU


def accelerator(header: bytes) -> str:
    position = _CONFIG_WORD.get(header[:4], len(header))
    if position + 4 > len(header):
        raise GateError(
            "its Ethos-U command stream has an unknown format. "
            "Check the model that it was compiled from instead."
        )
    (word,) = unpack_from("<I", header, position)
    return f"ethos-{_PRODUCTS.get(word >> 28, 'unknown')}-{1 << (word & 15)}"
