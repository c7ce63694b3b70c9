from fnmatch import fnmatchcase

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


def takes(steps, parts):
    """Match step by step, as the manual describes it."""
    if not (steps and parts):
        return not (steps or parts)
    if steps[0] == "**" and (takes(steps[1:], parts) or takes(steps, parts[1:])):
        return True
    return fnmatchcase(parts[0].lower(), steps[0].lower()) and takes(steps[1:], parts[1:])


@settings(max_examples=300)
@given(
    st.lists(st.sampled_from(["**", "*", "a*", "?", "*.x", "[ab]"]), min_size=1, max_size=4),
    st.lists(st.sampled_from(["a", "B", "ab"]), max_size=3),
)
def test_a_folders_names_match_as_each_would_alone(steps, folder):
    (pattern,) = Patterns.parse(["/".join(["top", *steps])], "/nowhere").items
    names = ["a", "B", "ab", "a.X"]
    expected = {name for name in names if takes(steps, [*folder, name])}
    assert pattern.matching("/".join(["top", *folder]), names) == expected
    assert not pattern.matching("/".join(["topmost", *folder]), names)
