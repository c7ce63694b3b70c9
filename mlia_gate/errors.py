"""Errors that a user can act on. Their text is shown as it is, with no traceback."""

import difflib
import os
import sys
from collections.abc import Iterable
from typing import Literal

Cause = Literal[
    "inapplicable",  # the question does not arise for this model
    "refused",  # an engine read the model, and cleanly declined it
    "faulty",  # the model is damaged, or is built so that it has no such figure
    "crashed",  # an engine crashed on the model
    "unsuited",  # the samples are not made for the model's inputs or outputs
    "hidden",  # compiling removed the answer, which the model's source has
    "outside-git",  # git ignores the model, so the base commit has no old version of it
    "unbuilt",  # in the hook: it needs a build product that is not there
    "unadded",  # in the hook: it needs a file that the commit will lack
    "unchecked",  # there is an answer, and something else kept the gate from it
]

_MOST_LONGER = 5  # as many as there are sizes of an Ethos-U85
_MOST_SIMILAR = 3
_NEARLY_AS_SIMILAR = 0.1  # as the best, on a scale from 0 to 1


class GateError(Exception):
    """The message names the cause and the fix."""


class NotFound(GateError):
    """A file, or a name in one, that the policy refers to is not there."""


class Unknown(GateError):
    """Why a fact or a rule has no answer. `judge/status.py` turns the cause into a status.

    It is kept in place of the fact, and raised when a rule asks for that fact.
    """

    def __init__(
        self,
        cause: Cause,
        reason: str,
        *advice: str,
        code: tuple[str, ...] = (),
        in_base: bool = False,
    ) -> None:
        super().__init__(reason)
        self.cause, self.reason, self.advice, self.in_base = cause, reason, advice, in_base
        self.code = code  # lines to paste, after the advice

    @staticmethod
    def of(error: Exception) -> "Unknown":
        """Turn any error into an Unknown. One with no cause of its own can never pass."""
        if isinstance(error, Unknown):
            return error
        reason = str(error) or "there is not enough memory to read it."
        if isinstance(error, FileNotFoundError):
            reason = "the file does not exist. Correct the path, or build it first."
        elif isinstance(error, OSError):
            reason = f"it cannot be read: {error.strerror}."
        return Unknown("unchecked", reason)

    def on_base(self, name: str) -> "Unknown":
        """Return the same, said of the model's old version."""
        broken = self.cause in ("refused", "faulty", "crashed")
        start = f"the model on {name} is itself broken" if broken else f"on {name}"
        return Unknown(self.cause, f"{start}: {self.reason}", in_base=True)


class ModelError(Unknown):
    """Short for the Unknown of a model that is itself at fault."""

    def __init__(self, reason: str) -> None:
        super().__init__("faulty", reason)


# What reading one model may raise. None of these costs another model its result.
READ_ERRORS = (GateError, OSError, MemoryError)


def describe(error: BaseException) -> str:
    """Return what to tell the user of any error, also of one that the gate did not expect."""
    if isinstance(error, GateError):
        return str(error)
    if isinstance(error, OSError):
        return f"{error.strerror or error}{f': {error.filename}' if error.filename else ''}."
    if isinstance(error, KeyboardInterrupt):
        return "interrupted."
    if isinstance(error, MemoryError):
        return "out of memory."
    if os.environ.get("MLIA_GATE_DEBUG"):
        sys.excepthook(type(error), error, error.__traceback__)
    return (
        f"this is a bug in mlia-gate ({type(error).__name__}: {error}). "
        "Please report it, with the output of a run with MLIA_GATE_DEBUG=1."
    )


def suggest(name: str, valid: Iterable[str], otherwise: str = "") -> str:
    """Return a sentence that offers the few valid names that are nearest.

    If none is near, it is `otherwise`, which says where a long list is found, or else the list.
    """
    names = list(valid)
    if nearest := [f"`{option}`" for option in _nearest(name, names)]:
        *others, last = nearest
        return f"Did you mean {', '.join(others)} or {last}?" if others else f"Did you mean {last}?"
    return otherwise or f"Choose from: {', '.join(names)}."


def _nearest(name: str, names: list[str]) -> list[str]:
    """Return the name in another spelling, the few that hold its words, or the most similar."""
    typed = _folded(name)
    if respelt := [option for option in names if _folded(option) == typed]:
        return respelt
    longer = [option for option in names if f"-{typed}-" in f"-{_folded(option)}-"]
    if 0 < len(longer) <= _MOST_LONGER:
        return longer
    by_folded = {_folded(option): option for option in names}
    similar = difflib.get_close_matches(typed, by_folded, n=_MOST_SIMILAR)
    likeness = {option: difflib.SequenceMatcher(None, option, typed).ratio() for option in similar}
    least = max(likeness.values(), default=0) - _NEARLY_AS_SIMILAR
    return [by_folded[option] for option in similar if likeness[option] >= least]


def _folded(name: str) -> str:
    return name.lower().replace("_", "-")
