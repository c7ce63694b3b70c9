"""Find the operands of `&&`, `||` and `?:` that may make a statement skip a resolver's call.

An operand that only stops at the failure of an earlier call does not count. So these skip none:

    if (r.AddA() != kTfLiteOk || r.AddB() != kTfLiteOk) return;
    ok = ok && r.AddB() == kTfLiteOk;
"""

import itertools
from collections.abc import Iterable, Iterator

from mlia_gate.formats.c.layout import Layout
from mlia_gate.formats.c.tokens import split

_LOGIC = ("&&", "||")
_STATUSES = ("kTfLiteOk", "kTfLiteError")
_INVERTING = ("==", "!", "true", "kTfLiteError")  # a call that succeeds gives 0


class Skipping:
    def __init__(self, layout: Layout, methods: Iterable[str], calls: Iterable[int]) -> None:
        """`calls` are the places of a resolver's methods, and of the helpers that lead to them."""
        self._layout, tokens, calls = layout, layout.tokens, sorted(calls)
        # The truth of each method, helper and variable that tells of a call, while all succeed.
        self._on_success: dict[str, bool | None] = dict.fromkeys(tokens[at] for at in calls)
        self._on_success |= dict.fromkeys(methods, False)
        for sign, *_ in (chain for at in calls for chain in _chains(layout, at)):
            if tokens[sign] == "=":
                variable = next(filter(str.isidentifier, reversed(layout.head(sign))), "")
                assigned = split(tokens, sign + 1)[0][0]
                self._on_success[variable] = self._truth(_tests(assigned)[-1])

    def causes(self, index: int) -> Iterator[int]:
        """Yield the place of each sign in a statement that may keep it from reaching a token."""
        tokens, start = self._layout.tokens, index - len(self._layout.head(index))
        if "?" in tokens[start:index]:
            yield max(at for at in range(start, index) if tokens[at] in ("?", ":"))
        for signs in _chains(self._layout, index):
            last_or = max((at for at in signs if tokens[at] == "||"), default=0)
            for before, after in itertools.pairwise(signs):
                tests = _tests(tokens[before + 1 : after])
                if not all(self._goes_on(test, needs_truth=after > last_or) for test in tests):
                    yield after

    def _goes_on(self, test: list[str], needs_truth: bool) -> bool:
        """Tell whether a test is of an earlier call, and lets the next be made if that succeeds."""
        is_of_a_call = any(word in self._on_success or word in _STATUSES for word in test)
        return is_of_a_call and self._truth(test) in (None, needs_truth)

    def _truth(self, test: list[str]) -> bool | None:
        """Return what a test gives while all calls succeed, or None if a helper decides that."""
        truth = next((self._on_success[word] for word in test if word in self._on_success), None)
        if any(word in _STATUSES for word in test):
            truth = False
        inversions = sum(word in _INVERTING for word in test)
        return None if truth is None else truth != (inversions % 2 == 1)


def _chains(layout: Layout, end: int) -> list[list[int]]:
    """For each expression that is open at `end`, list the place before it and its `&&` and `||`."""
    tokens, start = layout.tokens, end - len(layout.head(end))
    chains = [[start - 1]]
    for at in range(start, end):
        if tokens[at] == "(":
            chains.append([at])
        elif tokens[at] == ")" and len(chains) > 1:
            chains.pop()
        elif tokens[at] in (",", ";", "=") and tokens[at - 1 : at + 1] != [">", "="]:
            chains[-1] = [at]
        elif tokens[at] in _LOGIC:
            chains[-1].append(at)
    return chains


def _tests(expression: list[str]) -> list[list[str]]:
    """Cut an expression at each `&&` and `||`."""
    signs = [at for at, token in enumerate(expression) if token in _LOGIC]
    ends = itertools.pairwise([-1, *signs, len(expression)])
    return [expression[before + 1 : after] for before, after in ends]
