"""The reader of C: sizes, as real firmware writes them."""

import shutil
import subprocess

import pytest
from conftest import need
from hypothesis import given
from hypothesis import strategies as st

from mlia_gate.data.references import Reference
from mlia_gate.errors import GateError
from mlia_gate.formats.c import arithmetic, cpp
from mlia_gate.formats.c.constants import Constants
from mlia_gate.formats.limits.in_c import Question, in_c

THREE = """#if defined(BOARD_A)
#define N (125*1024)
#elif MODEL == 2
#define N 0x8000
#else
#define N 100
#endif
constexpr int k = N;"""


def find(source, name="k", defines=None, **headers):
    def include(header, _):
        stem = header.removesuffix(".h")
        return (header, headers[stem]) if stem in headers else None

    constants = Constants(cpp.preprocess(source, "main.cc", defines, include))
    return in_c(Question(constants, Reference("main.cc", name), lambda names: {}, str))


def test_it_knows_the_file_and_the_line():
    header = "#pragma once\n/* a\n b */\n#define X \\\n 1\nconst int k = 5;"
    found = find('#include "gone.h"\n#include <a.h>\n#include "a.h"\n#include "a.h"', a=header)
    assert (found.size, found.file, found.line) == (5, "a.h", 6)


def test_defines_leave_one_branch():
    sizes = [find(THREE, defines=each).size for each in (["BOARD_A"], ["MODEL=2"], [])]
    assert sizes == [128000, 32768, 100]
    changed = (
        '#define k 1\n#if IS_ENABLED(BIG) || __has_include("a.h")\n#undef k\n#define k 2\n#endif'
    )
    found = find(changed, defines=[]), find(changed, defines=["BIG"]), find(changed, a="")
    assert [each.size for each in found] == [1, 2, 2]
    default = "#ifndef k\n#define k 9\n#endif"
    assert [find(default, defines=each).size for each in (["k=4*2"], [])] == [8, 9]


@pytest.mark.parametrize(
    ("source", "words"),
    [
        (THREE, r"128,000 or 32,768 or 100.*`BOARD_A`, `MODEL`"),
        ("#ifndef k\n#define k 9\n#endif", "depends on `k`"),
        ("#define k 1\n#if BIG\n#undef k\n#define k 2\n#endif", "depends on `BIG`"),
        ("namespace a { const int k = 1; } namespace b { const int k = 2; }", "may be 1 or 2"),
        ("// const int k = 1;\n#if 0\n#define k 2\n#endif\n", "no constant, macro"),
        ("const int k =\n#if 'a'\n1\n#endif\n;", "an `#if` that the gate cannot"),
        ("int k = 3;", "is a variable"),
        ("const int k = CONFIG_ARENA * 2;", "needs `CONFIG_ARENA`"),
        ("const int k = size();", "needs `size`"),
        ("const int k = k + 1;", "needs `k`"),
        ("const int k = 1.5 * 1024;", "no size in integer"),
        ("const uint16_t k = 64 * 1024;", "does not fit"),
        ("const int k = 1 / 0;", "no size"),
        ("#define k -1", "no size"),
    ],
)
def test_it_does_not_guess(source, words):
    with pytest.raises(GateError, match=words):
        find(source)


def test_an_expression_of_names():
    source = (
        "#define MESH 0x3A280000\n#define KB(n) n * 1024\nconst int iris = MESH + 9; char a[4];"
    )
    names = ("iris - MESH", "sizeof(a) + KB(2)", "a * 2")
    assert [find(source, name).size for name in names] == [9, 2052, 8]
    for name, words in {
        "MESH - iris": "no size",
        "iris - MESS": "`MESS`",
        "iris -": "no size",
    }.items():
        with pytest.raises(GateError, match=words):
            find(source, name)


def test_a_long_header_that_many_others_include_is_read():
    lines = "".join(f"#define PIN_{n} (({n} << 2) | 1)\n" for n in range(8000))
    users = {f"h{n}": '#include "big.h"' for n in range(30)}
    source = "".join(f'#include "{name}.h"\n' for name in users) + "const int k = PIN_1;"
    assert find(source, big=f"#ifndef BIG_H\n#define BIG_H\n{lines}#endif", **users).size == 5


def test_a_brace_after_a_bracket_at_the_start():
    assert find("(){} const int k = 1;").size == 1


def test_a_scope_picks_among_namesakes():
    source = "namespace a { const int k = 1; } namespace n::b { const int k = 2; }"
    assert [find(source, name).size for name in ("a::k", "b::k", "n::b::k")] == [1, 2, 2]


def test_cycles_and_explosions_are_refused():
    guarded = '#ifndef A_H\n#define A_H\n#include "a.h"\n#define k 1\n#endif'
    assert find('#include "a.h"', a=guarded).size == 1
    with pytest.raises(GateError, match="includes itself"):
        find('#include "a.h"', a='#include "b.h"', b='#include "a.h"')
    with pytest.raises(GateError, match="tokens"):
        find('#include "h0.h"', **{f"h{n}": f'#include "h{n + 1}.h"\n' * 2 for n in range(40)})
    doubling = "".join(f"#define M{n + 1} M{n} M{n}\n" for n in range(40))
    with pytest.raises(GateError, match="`M40` expands"):
        find(f"{doubling}const int k = M40;")
    sums = "".join(f"const int c{n + 1} = c{n} + c{n};" for n in range(60))
    with pytest.raises(GateError):
        find(f"{sums} const int k = c60;")


@pytest.mark.parametrize(
    ("text", "value"),
    [("X || 1", 1), ("X && 1", None), ("0 && f(x)", 0), ("X ? 1 : 1", 1), ("1 +", None)],
)
def test_an_unknown_name_matters_only_where_it_could(text, value):
    assert arithmetic.value(cpp.preprocess(text).tokens) == value


SIGNS = st.sampled_from(["+", "-", "*", "&", "|", "^", "&&", "||", "<", ">=", "==", "!="])
EXPRESSIONS = st.recursive(
    st.integers(0, 20).map(str),
    lambda part: st.one_of(
        st.builds("{} {} {}".format, part, SIGNS, part),
        st.builds("({} {} {})".format, part, st.sampled_from(["/", "%", ">>"]), st.integers(1, 5)),
        st.builds("{} ({})".format, st.sampled_from("-~!"), part),
        st.builds("({} ? {} : {})".format, part, part, part),
    ),
    max_leaves=7,
)


@given(st.lists(EXPRESSIONS, min_size=10, max_size=10))
def test_arithmetic_equals_a_compilers(texts):
    need(compiler := shutil.which("cc"), "a C compiler")
    values = {text: arithmetic.value(cpp.preprocess(text).tokens) for text in texts}
    assert all(set("-~") & set(text) for text, value in values.items() if value is None)
    claims = (f'_Static_assert(({t}) == {n}, "");' for t, n in values.items() if n is not None)
    command = [compiler, "-w", "-fsyntax-only", "-xc", "-"]
    done = subprocess.run(command, input="\n".join(claims), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
