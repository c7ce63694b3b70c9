"""Compare a file with the `.dvc` file that stands for it in git."""

import hashlib
import re

_BLOCK = 1 << 20  # DVC 2 decides for each block whether it is text
_SAMPLE = 512  # by this many of its first bytes
_MOST_UNPRINTABLE = 0.3
_PRINTABLE = bytes(range(32, 127)) + b"\n\r\t\f\b"


def differs(pointer: bytes, data: bytes) -> bool:
    """Tell whether a pointer to one file records another size or digest than these bytes have."""
    recorded = _sole_output(pointer.decode(errors="replace"))
    if recorded.get("size", str(len(data))) != str(len(data)):
        return True
    if "md5" not in recorded or recorded["md5"] == _md5(data):
        return False
    return "hash" in recorded or recorded["md5"] != _md5(_as_dvc_2_hashes(data))


def _sole_output(pointer: str) -> dict[str, str]:
    """Return the keys of what a pointer stands for, or none if that is several files."""
    outputs = re.search(r"(?ms)^outs:(.*?)(?=^\w|\Z)", pointer)
    pairs = re.findall(r"""(?m)^[ -]+(\w+): +['"]?([^'"\s]+)""", outputs[1]) if outputs else []
    is_sole = [key for key, _ in pairs].count("path") == 1
    return dict(reversed(pairs)) if is_sole else {}


def _md5(data: bytes) -> str:
    return hashlib.md5(data, usedforsecurity=False).hexdigest()


def _as_dvc_2_hashes(data: bytes) -> bytes:
    """Give text the line ends of Unix, as DVC does for a pointer with no `hash` key."""
    blocks = (data[start : start + _BLOCK] for start in range(0, len(data), _BLOCK))
    return b"".join(block.replace(b"\r\n", b"\n") if _is_text(block) else block for block in blocks)


def _is_text(block: bytes) -> bool:
    sample = block[:_SAMPLE]
    unprintable = sample.translate(None, _PRINTABLE)
    return b"\0" not in sample and len(unprintable) / len(sample) <= _MOST_UNPRINTABLE
