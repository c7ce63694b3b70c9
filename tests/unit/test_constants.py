"""The reader of C: sizes, as real firmware writes them."""

import shutil
import subprocess

import pytest
from conftest import need
from hypothesis import given
from hypothesis import strategies as st

from mlia_gate.errors import GateError
from mlia_gate.formats.c import arithmetic, cpp
from mlia_gate.formats.c.constants import Constants
from mlia_gate.formats.limits.in_c import in_c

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

    return in_c(Constants(cpp.preprocess(source, "main.cc", defines, include)), name, str)


@pytest.mark.parametrize(
    "source",
    [
        "constexpr int k = 64 * 1024;",
        "#define k (64*1024)",
        "// const int k = 1;\n/* #define k 2 */ static const size_t k = 1u << 16; // was 3",
        "#define KB(n) ((n) * 1024)\n#define k KB(64)",
        "#define A 1 + 1\nconst int k = A * 65535;",
        "#define A (32 << 10)\n#if 0\nconst int k = 1;\n#else\nconst int k{A + A};\n#endif",
        "const int a = 3, k = (size_t)(65'533 + a);",
        "constexpr std::size_t k = static_cast<std::size_t>(16384) * sizeof(int32_t);",
        "enum { other, k = 0x10000 };",
        "enum : unsigned { k = 0200000 };",
        "namespace a { const int n = 1; } namespace b { const int n = 65536; const int k = n; }",
        "struct A { static constexpr int n = 65536; }; const int n = 1; const int k = A::n;",
        "void f() { constexpr int k = 65536; static uint8_t arena[k]; g(k); if (x == k) {} }",
        "extern const int k; void f(const int k = 3); const int k(65536);",
        'alignas(16) static uint8_t k[64 * 1024] __attribute__((section(".bss")));',
        "#ifdef A\nconst int k = 65536;\n#else\nconst int k = 1 << 16;\n#endif",
        "#ifdef ML\nconst int k = 65536;\n#endif",
        "#ifndef CONFIG_H\n#define CONFIG_H\n#define N 65536\n#endif\nconst int k = N;",
        "#define MAX(a, b) ((a) > (b) ? (a) : (b))\nconst int k = MAX(MAX(1, 65536), 7 / 2);",
        "\ufeff#define k \\\r\n  65536\r\n",
    ],
)
def test_a_constant_however_it_is_written(source):
    assert find(source).size == 65536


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
        (THREE, r"128,000 .* or 32,768 .* or 100 .*`BOARD_A`, `MODEL`.*`defines = \[\]`"),
        ("#ifndef k\n#define k 9\n#endif", "depends on `k`"),
        ("#define k 1\n#if BIG\n#undef k\n#define k 2\n#endif", "depends on `BIG`"),
        ("namespace a { const int k = 1; } namespace b { const int k = 2; }", "`a::k`, `b::k`"),
        ("// const int k = 1;\n#if 0\n#define k 2\n#endif\n", "no constant, macro"),
        ("int k = 3;", "is a variable"),
        ("const int k = CONFIG_ARENA * 2;", "needs `CONFIG_ARENA`"),
        ("const int k = size();", "needs `size`"),
        ("const int k = k + 1;", "needs `k`"),
        ("const int k = 1.5 * 1024;", "no size in integer"),
        ("const uint16_t k = 64 * 1024;", "does not fit"),
        ("const int k = 1 / 0;", "no size"),
        ("#define k -1", "no size"),
        ("uint32_t k[100];", "no constant"),
    ],
)
def test_it_does_not_guess(source, words):
    with pytest.raises(GateError, match=words):
        find(source)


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
    claims = (
        f'_Static_assert(({t}) == {arithmetic.value(cpp.preprocess(t).tokens)}, "");' for t in texts
    )
    command = [compiler, "-w", "-fsyntax-only", "-xc", "-"]
    done = subprocess.run(command, input="\n".join(claims), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
