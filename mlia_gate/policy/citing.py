"""Name an override, a waiver or a total in a message, by what a reader can search the file for."""

from collections import Counter
from collections.abc import Sequence

from mlia_gate.data.units import some
from mlia_gate.policy.patterns import Patterns

_MOST_PATTERNS = 2
_ENDINGS = {1: "st", 2: "nd", 3: "rd"}


def citations(noun: str, labels: Sequence[str]) -> list[str]:
    """Name each table of a list by its label, as in "the override for `kws/*`".

    One with no label goes by its place in the list, as in "the 3rd override". Those that share a
    label are counted among themselves, as in "the 2nd override for `kws/*`".
    """
    counts, seen, cited = Counter(labels), Counter[str](), []
    for number, label in enumerate(labels, 1):
        seen[label] += 1
        if not label:
            cited.append(f"the {_ordinal(number)} {noun}")
        elif counts[label] > 1:
            cited.append(f"the {_ordinal(seen[label])} {noun} {label}")
        else:
            cited.append(f"the {noun} {label}")
    return cited


def override_label(models: Patterns | None) -> str:
    patterns = [pattern.text for pattern in models.finding] if models else []
    return f"for {some(patterns, _MOST_PATTERNS)}" if patterns else ""


def waiver_label(rule: str, model: str) -> str:
    """Return the label of a waiver. The rule is empty if it could not be read."""
    return f"of `{rule}` for `{model}`" if rule else f"for `{model}`"


def _ordinal(number: int) -> str:
    is_a_teen = 11 <= number % 100 <= 13
    return f"{number}{'th' if is_a_teen else _ENDINGS.get(number % 10, 'th')}"
