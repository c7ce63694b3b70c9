"""Errors that a user can act on. Their text is shown as it is, with no traceback."""

from collections.abc import Iterable


class GateError(Exception):
    """Something could not be decided. The message names the cause and the fix."""


class ModelError(GateError):
    """One model cannot be read. The others are still judged."""


def suggest(name: str, valid: Iterable[str]) -> str:
    """Return a sentence that offers the nearest valid name, or else all of them."""
    import difflib

    names = list(valid)
    folded = {option.lower(): option for option in names}
    if len(longer := [option for option in names if option.startswith(f"{name.lower()}-")]) > 1:
        return f"Did you mean one of {', '.join(longer)}?"
    nearest = difflib.get_close_matches(name.lower().replace("_", "-"), folded, n=1)
    if nearest:
        return f"Did you mean `{folded[nearest[0]]}`?"
    return f"Choose from: {', '.join(names)}."
