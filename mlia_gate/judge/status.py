"""The one table that turns a missing answer into a status. What was not checked never passes."""

from mlia_gate.data.results import Status
from mlia_gate.errors import Cause, Unknown

# For the model itself, and for its old version, whose own faults skip so that their fix can merge.
_STATUSES: dict[Cause, tuple[Status, Status]] = {
    "inapplicable": ("skipped", "skipped"),
    "refused": ("fail", "skipped"),
    "faulty": ("error", "skipped"),
    "crashed": ("error", "skipped"),
    "unsuited": ("error", "skipped"),
    "hidden": ("error", "skipped"),
    "outside-git": ("error", "error"),
    "unbuilt": ("skipped", "skipped"),
    "unadded": ("error", "error"),
    "unchecked": ("error", "error"),
}


def status_of(why: Unknown) -> Status:
    """Return the status of a check whose rule had no answer for this reason."""
    own, old = _STATUSES[why.cause]
    return old if why.in_base else own
