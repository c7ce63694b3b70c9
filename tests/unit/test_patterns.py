from hypothesis import example, given, settings
from hypothesis import strategies as st

from mlia_gate.policy.patterns import Patterns


def joined(*pieces):
    return st.lists(st.sampled_from(pieces), min_size=1, max_size=4).map("".join)


PARTS = joined("a", "B", "Σ", ".x", "*", "**", "?", "[ab]", "{a,b/a}")
NAMES = st.lists(joined("a", "b", "B", "ς", "Σ", ".x"), min_size=1, max_size=2).map("/".join)


@settings(max_examples=200)
@example(["."], ["a"])
@example(["a", "**", "B"], ["a/b"])
@given(st.lists(PARTS, min_size=1, max_size=2), st.lists(NAMES, max_size=20))
def test_the_quick_test_never_loses_a_match(parts, names):
    (pattern,) = Patterns.parse(["/".join(parts)], "/nowhere").items
    assert all(pattern.needle in name.casefold() for name in names if pattern.matches(name))
