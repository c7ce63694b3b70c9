"""Keys and upkeep for the folder of measured facts that `actions/cache` carries between runs."""

import os

from mlia_gate.github.inputs import Inputs
from mlia_gate.system import cache
from mlia_gate.system.files import sha256

MAX_BYTES = 256 * 2**20


def scope(inputs: Inputs) -> str:
    """Jobs that measure different things each keep a cache of their own."""
    return _digest((inputs.working_directory, inputs.policy, inputs.shard, inputs.comment_id))


def trim(folder: str) -> str:
    """Drop the oldest entries above the limit. Return a digest of the rest, if there are any.

    A cache entry on GitHub never changes, so new facts need a new key, and old ones need none.
    """
    kept = cache.trim(folder, MAX_BYTES) if os.path.isdir(folder) else []
    return _digest(sorted(kept)) if kept else ""


def _digest(value: object) -> str:
    return sha256(ascii(value).encode())[:16]
