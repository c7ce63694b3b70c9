"""Add waivers at the end of a policy file, and leave the rest of it as it is."""

import os
from collections.abc import Iterable

from mlia_gate.advise.waive import Proposal
from mlia_gate.errors import GateError
from mlia_gate.policy import load, tables
from mlia_gate.policy.keys import Policy
from mlia_gate.system.files import read_named


def append_waivers(policy: Policy, proposals: Iterable[Proposal], reason: str) -> list[str]:
    """Write these waivers into the policy's file, with its own line ends. Return the new lines."""
    assert policy.path
    name, data = os.path.basename(policy.path), read_named(policy.path, policy.root)
    table = load.waivers_table(name, data)
    lines = [line for proposal in proposals for line in ("", *proposal.lines(reason, table))]
    line_end = b"\r\n" if b"\r\n" in data else b"\n"
    added = b"" if data.endswith(b"\n") else line_end
    added += b"".join(line.encode() + line_end for line in lines)
    try:
        tables.parse(data + added)
    except GateError:
        raise GateError(
            f"nothing was added to `{name}`, since TOML cannot extend an inline table or list. "
            f"Write the policy with headers, and each waiver under [[{table}]]."
        ) from None
    try:
        with open(policy.path, "ab") as file:
            file.write(added)
    except OSError as error:
        raise GateError(f"cannot write `{name}`: {error.strerror}.") from None
    return lines
