"""Read a size from files in a folder, as the Plan does."""

import tomllib

from mlia_gate.data.references import Refusal
from mlia_gate.formats.c import array
from mlia_gate.plan.firmware import Firmware
from mlia_gate.policy.keys import Policy
from mlia_gate.rules import values
from mlia_gate.system.cache import Cache
from mlia_gate.system.tree import WorkingTree


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode() if isinstance(text, str) else text)


def read(folder, kind, table, is_cached=False):
    tree = WorkingTree(None, top=str(folder))
    firmware = Firmware(tree, Policy(str(folder), None), Cache(is_cached))
    return firmware.read(kind, kind.parse(table))


def size(folder, **keys):
    """Return the size `k` of `main.cc`, or the error in its place."""
    return read(folder, values.BUDGET, {"from": "main.cc", "name": "k"} | keys).value


def pasted(refusal):
    """Return the table of each way out, as a policy would read its line."""
    assert isinstance(refusal, Refusal), refusal
    lines = [line for line in refusal.for_rule("rule").code if not line.startswith("#")]
    return [tomllib.loads(line)["rule"] for line in lines]


def model_in(source):
    """Return the model that a C file holds."""
    return array.contents(source, Cache(False))
