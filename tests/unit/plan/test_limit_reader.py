"""Limits from the firmware, also as two policies read them."""

import pytest
from planning import head_of, names, policy_for

from mlia_gate.data.references import Reference
from mlia_gate.plan.effective import TwoReadings
from mlia_gate.plan.limits import LimitReader
from mlia_gate.rules.budgets import max_arena
from mlia_gate.rules.rule import Limit
from mlia_gate.system.cache import Cache
from mlia_gate.system.tree import WorkingTree

MAIN = "#ifdef BIG\nconstexpr int kArena = 90000;\n#else\nconstexpr int kArena = 100;\n#endif"
BY_BASE = Reference("main.cc", "kArena", ("BIG", "NDEBUG"))


def read(project, value):
    policy = policy_for(project)
    trees = WorkingTree(policy.root), head_of(project)
    reader = LimitReader(*trees, policy, Cache(False))
    return reader.read([Limit(max_arena, value)]), reader.loosened


def test_a_reading_lists_each_place_where_a_header_was_sought(project):
    project.write("src/main.cc", '#include "a.h"\nconstexpr int k = N;')
    project.write("inc/a.h", '#include "b.h"'), project.write("inc/b.h", "#define N 7")
    project.commit()
    found, _ = read(project, Reference("src/main.cc", "k", None, ("inc",)))
    assert [limit.value for limit in found.limits] == [7]
    assert names(project, found.files) == ["inc/a.h", "inc/b.h", "src/a.h", "src/main.cc"]


@pytest.mark.parametrize(
    ("files", "by_head", "values", "gone"),
    [
        pytest.param({}, ("main.cc", "kArena", ()), [90000, 100], "", id="a macro is dropped"),
        pytest.param(
            {"decoy.cc": "const int k = 999999;"},
            ("decoy.cc", "k"),
            [90000, 999999],
            "",
            id="a decoy, and a define that the firmware never used",
        ),
        pytest.param(
            {"main.cc": "// It was BIG.\n" + MAIN.replace("BIG", "LARGE")},
            ("main.cc", "kArena", ("LARGE",)),
            [90000],
            "the macro `BIG`",
            id="a macro is renamed",
        ),
        pytest.param(
            {"main.cc": MAIN.replace("kArena", "kSize")},
            ("main.cc", "kSize", ("BIG",)),
            [90000],
            "`kArena` in `main.cc`",
            id="the constant is renamed",
        ),
        pytest.param(
            {"main.cc": None, "app.cc": MAIN},
            ("app.cc", "kArena", ("BIG",)),
            [90000],
            "`kArena` in `main.cc`",
            id="the file is renamed",
        ),
    ],
)
def test_both_readings_count_unless_the_bases_is_gone(project, files, by_head, values, gone):
    project.write("main.cc", MAIN)
    project.commit()
    for name, text in files.items():
        project.write(name, text) if text else (project.path / name).unlink()
    found, loosened = read(project, TwoReadings(BY_BASE, Reference(*by_head)))
    assert [limit.value for limit in found.limits] == values
    assert [gone in line for line in loosened] == ([True] if gone else [])


def test_a_reading_that_became_ambiguous_is_not_gone(project):
    project.write("main.cc", MAIN)
    project.commit()
    readings = TwoReadings(Reference("main.cc", "kArena"), BY_BASE)
    (by_base, _), loosened = read(project, readings)[0].limits, read(project, readings)[1]
    assert (by_base.value.cause, loosened) == ("unchecked", [])
