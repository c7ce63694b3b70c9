"""`pattern` in place of a name."""

import time
from concurrent.futures import ThreadPoolExecutor

import jsonschema
import pytest
import zoo
from planning import policy_of
from reading_sizes import size

from mlia_gate.data.results import Origin
from mlia_gate.errors import GateError
from mlia_gate.rules.values import BUDGET, RESOLVER
from mlia_gate.system import matching
from mlia_gate.system.cache import Cache


@pytest.mark.parametrize(
    ("path", "text", "pattern"),
    [
        ("a.cmake", 'OPTION(X_SZ "Size"\n  0x1000\n  STRING)', r'_SZ\s+"[^"]*"\s+(\w+)'),
        ("a.cc", '// f(1)\n/* f(2) */ s = "//"; f(4 * 1024); f(4096u);', r"f\((.*?)\)"),
        ("a.h", "#define N 4096 // bytes", r"define N (.*)"),
        ("a.c", "f(1); f(4096); // arena", r"(\d+)\); // arena"),
        ("a.ld", "RAM : LENGTH = 4K", r"LENGTH = (\w+)"),
        ("a.json", '{"é": 4096}', r'"é": (\d+)'),
        ("a.sh", "cc -DN=4096 -O2 /W4", r"N=(\w+)"),
        ("a.ld", "RAM : LENGTH = 32K - 28K\n", r"LENGTH = ([^,;\n]+)"),
        ("a.md", "# Arena: 4 KiB", "Arena: (.*)"),
    ],
)
def test_a_pattern_is_read(project, path, text, pattern):
    project.write(path, text)
    assert size(project, path, pattern=pattern) == 4096


@pytest.mark.parametrize(
    ("text", "pattern", "says"),
    [
        ("N=1\nN=2", r"N=(\w+)", "1 on line 1 and 2 on line 2"),
        ("N=4096 - 8", r"N=(\w+)", "only a part of an expression"),
        ("N=(4096u)/4", r"N=\((\d+)", "only a part of an expression"),
        ("N=4096 - OTHER", r"N=(\w+)", "only a part of an expression"),
        ("N=4 * 1024", r"N=(\w+)", "only a part of an expression"),
        ("N=1\nN=hunter2", r"N=(\w+)", "line 2 is not a plain number"),
        ("N=4K", r"N=(\w+)", "only a linker script"),
        ("N=4K", r"N=(\d+)", "part of a number"),
        ("N=0x10", r"N=(\d+)", "part of a number"),
        ("N=1234", r"N=.*(\d+)", "part of a number"),
        ("# N=1", r"N=(\w+)", "only in comments"),
        ("M=1", r"N=(\w+)", "does not match"),
        ("N=", r"N=(\w+)?", "without its group"),
        pytest.param("1 " * 2000, "(1)", "over 1,000 times", id="many matches"),
    ],
)
def test_what_is_not_one_size_is_an_error(project, text, pattern, says):
    project.write("a.mk", text)
    error = str(size(project, "a.mk", pattern=pattern))
    assert says in error and "hunter2" not in error


def test_the_time_limit_holds_in_any_thread(project, monkeypatch):
    assert matching.SECONDS <= 10
    monkeypatch.setattr(matching, "SECONDS", 1)
    project.write("a.txt", "a" * 100)
    start = time.monotonic()
    with ThreadPoolExecutor() as pool:
        error = pool.submit(size, project, "a.txt", pattern="(a+)+b").result()
    assert "took over" in str(error) and time.monotonic() - start < 10


@pytest.mark.parametrize(
    ("keys", "says"),
    [
        ({}, "`name` is missing"),
        ({"name": "N", "pattern": "(a)"}, "Keep one"),
        ({"pattern": "a"}, "0 groups"),
        ({"pattern": "(a)(b)"}, "2 groups"),
        ({"pattern": "(a"}, "no regular expression"),
        ({"pattern": "([[:digit:]]+)"}, "no regular expression"),
        ({"pattern": "(a{99999999999999999999})"}, "no regular expression"),
        ({"pattern": "\bN=(.*)"}, "single quotes"),
        ({"pattern": 1}, "single quotes"),
    ],
)
def test_the_policy_refuses_a_bad_pattern(keys, says):
    with pytest.raises(GateError, match=says):
        BUDGET.parse({"from": "a", **keys})


def test_only_a_budget_takes_a_pattern_and_the_schema_agrees():
    with pytest.raises(GateError, match="`pattern` is not known"):
        RESOLVER.parse({"from": "a", "pattern": "(a)"})
    is_valid = jsonschema.Draft202012Validator(BUDGET.schema).is_valid
    tables = [{"name": "N"}, {"pattern": "(a)"}, {}, {"name": "N", "pattern": "(a)"}]
    assert [is_valid({"from": "a", **keys}) for keys in tables] == [True, True, False, False]


def test_a_total_takes_a_quantifier_but_no_stem():
    total = '[[totals]]\nname = "t"\nmodels = "*"\nmax-flash = { from = "a", pattern = "(%s)" }'
    assert policy_of(total % "[0-9]{2}").totals
    with pytest.raises(GateError, match="a total has no one"):
        policy_of(total % "{stem}")


def test_a_report_shows_where_a_pattern_found_each_models_limit(project):
    project.write("a+b.tflite", zoo.GOOD), project.write("c.tflite", zoo.GOOD)
    project.write("sizes.txt", "aab 99\na+b 10\nc 9999999")
    project.policy(r"""max-arena = { from = "sizes.txt", pattern = '{stem} (\d{2,})' }""")
    check = project.check().check("max-arena", "a+b.tflite")
    assert (check["limit"], check["origin"]) == (10, {"name": "", "file": "sizes.txt", "line": 2})
    assert check["message"].endswith("the limit is the value in `sizes.txt:2`")
    assert "``" not in project.run("check").stdout


@pytest.mark.parametrize(
    ("origin", "advice"),
    [
        (Origin("N", "a.h", 3), "make `N` at least 9 in `a.h`, line 3."),
        (Origin("", "a.h", 3), "make the value at least 9 in `a.h`, line 3."),
        (Origin("B - A", "a.h", 3), "make `B - A` come to at least 9. See `a.h`, line 3."),
        (Origin("a", "a.elf", 0), "make `a` at least 9 bytes long, and build `a.elf` again."),
    ],
)
def test_the_advice_fits_the_origin(origin, advice):
    assert origin.advice(9) == f"If the board has the room, {advice}"


def test_a_cached_match_follows_the_text_and_the_pattern(monkeypatch):
    cache, asked, ask = Cache(), [], matching._ask_a_child
    monkeypatch.setattr(matching, "_ask_a_child", lambda q: asked.append(q) or ask(q))
    questions = [("N=(.)", "N=1"), ("N=(.)", "N=1"), ("N=(.)", " N=1"), ("(N)", "N=1")]
    spans = [matching.group_spans(*question, 9, cache) for question in questions]
    assert (spans, len(asked)) == ([[(2, 3)], [(2, 3)], [(3, 4)], [(0, 1)]], 3)
