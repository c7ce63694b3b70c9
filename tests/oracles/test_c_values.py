"""The reader of C gives the value that g++ gives, or an error."""
# ruff: noqa: E501
# A form of C reads best in one line.

import shutil
import subprocess

import pytest
import reading
from conftest import need
from hypothesis import given, settings
from hypothesis import strategies as st

from mlia_gate.errors import GateError

# The types of a 32-bit core, so that the compiler needs no library for one.
PRELUDE = """
typedef unsigned char uint8_t; typedef signed char int8_t; typedef unsigned short uint16_t;
typedef int int32_t; typedef unsigned uint32_t; typedef unsigned long long uint64_t;
typedef __SIZE_TYPE__ size_t;
#define UINT32_C(n) n##u
namespace std {
using ::size_t; enum class byte : unsigned char {};
template <class T, size_t N> struct array { T items[N]; };
template <class T> constexpr T max(T a, T b) { return a > b ? a : b; }
}
"""


def compilers_value(folder, expression="k", defines=()):
    """Return what g++ makes of an expression at the end of `main.cc`, if it compiles."""
    need(compiler := shutil.which("g++"), "g++")
    probe = f'{PRELUDE}#include "main.cc"\ntemplate <long long> struct Is; Is<{expression}> is;'
    flags = ["-std=c++17", "-fsyntax-only", "-w", f"-I{folder}", *(f"-D{d}" for d in defines)]
    flags += ["-m32"] if subprocess.getoutput("uname -m") == "x86_64" else []
    done = subprocess.run(
        [compiler, *flags, "-xc++", "-"], input=probe, text=True, capture_output=True
    )
    errors = [line for line in done.stderr.splitlines() if "error" in line]
    is_only_the_probe = len(errors) == 1 and "Is<" in errors[0]
    return int(errors[0].partition("Is<")[2].partition(">")[0]) if is_only_the_probe else None


READ = [
    "constexpr int k = 64 * 1024;",
    "#define k (64*1024)",
    "// const int k = 1;\n/* #define k 2 */ static const size_t k = 1u << 16; // was 3",
    "#define KB(n) ((n) * 1024)\n#define k KB(64)",
    "#define  KB(n) ((n) * 1024)\nconst int k = KB(64);",
    "#\tdefine\t\tKB(n)\t((n) * 1024)\nconst int k = KB(64);",
    "#define /* a */ KB(n) ((n) * 1024)\n#define A (2)\nconst int k = KB(A);",
    "#define A 1 + 1\nconst int k = A * 65535;",
    "#define A (32 << 10)\n#if 0\nconst int k = 1;\n#else\nconst int k{A + A};\n#endif",
    "const int a = 3, k = (size_t)(65'533 + a);",
    "const int a = (char)3, k = 300 + a;",
    "constexpr std::size_t k = static_cast<std::size_t>(16384) * sizeof(int32_t);",
    "constexpr auto k = UINT32_C(70) * 1024;",
    "const unsigned k = (1000 + 63) & ~63u;",
    "constexpr bool big = false; const int k = big ? 9 : 7;",
    "enum { other, k = 0x10000 };",
    "enum : unsigned { k = 0200000 };",
    "enum class Size { small = 1, big = 7 }; const int k = (int)Size::big;",
    "#define A 1\n#if A and not defined(A_TOO) or 0\n#define k 1\n#else\n#define k 1\n#endif",
    "#define A 1\n#define B 0\n#if A and not B\n#define k 1\n#else\n#define k 2\n#endif",
    "#define N 1\nconst int k = N;\n#undef N\n#define N 2",
    "#define k 1\n#undef k\n#define k 2",
    "#define N 1\n#define k N\n#undef N\n#define N 2",
    "#define k \\ \r\n  65536\r\n",
    "\ufeff#define k \\\r\n  65536\r\n",
    "#define MAX(a, b) ((a) > (b) ? (a) : (b))\nconst int k = MAX(MAX(1, 65536), 7 / 2);",
    "#ifdef A\nconst int k = 65536;\n#else\nconst int k = 1 << 16;\n#endif",
    "#ifndef CONFIG_H\n#define CONFIG_H\n#define N 65536\n#endif\nconst int k = N;",
    '#if defined(__has_include) && __has_include("main.cc")\n#define k 1\n#else\n#define k 2\n#endif',
    "extern const int k; void f(const int k = 3); const int k(65536);",
    "uint8_t a[100]; const int k = sizeof(a);",
    "alignas(uint8_t) uint32_t a[10][3]; void f(int x) { if (x) a[0][0] = 1; } const int k = sizeof(a);",
    "std::byte a[70]; const int k = sizeof(a) - 6;",
    "std::array<uint16_t, 4 * 25> a{}; const int k = sizeof(a);",
    "struct A { static constexpr int n = 7; }; const int n = 1; const int k = A::n;",
    "namespace a { const int n = 7; } using namespace a; const int k = n;",
    "namespace a { const int n = 7; } const int n = 1; const int k = ::n;",
    "struct Uart { int n; }; typedef struct { int n; } T; const int n = 7; const int k = n;",
    "inline namespace v1 { const int n = 7; } const int k = n;",
    "const int k = 7; int f(int a) { int b[] = {a * k, k}; a = a & k; if (a > k) throw k; return a * k; }",
    "const int k = 7; template <class, int, int> struct A {}; void f() { A<uint8_t, k, 4> a; }",
    "const int k = 7; struct A { char* p; int n; }; void f(void* p) { A a{reinterpret_cast<char*>(p), k}; }",
    "const int k = 7; int f(int k) { return k; } int g() { extern const int k; return k; }",
]
# The name that g++ is asked for, where the policy's `k` alone would not do.
READ_AS = {
    'static uint8_t k[64 * 1024] __attribute__((section(".bss")));': "sizeof(k)",
    "typedef unsigned short q15_t; static q15_t k[100];": "sizeof(k)",
    "alignas(16) uint32_t k[100];": "sizeof(k)",
    "static std::array<std::byte, 100> k;": "sizeof(k)",
    "namespace a { const int n = 1; } namespace b { const int n = 7; const int k = n; }": "b::k",
    "struct B { static const int n = 7; }; struct D : B { static const int k = n; };": "D::k",
    "const int n = 1; struct D { static const int n = 7; static const int k = n; };": "D::k",
    "constexpr int f() { constexpr int n = 7; constexpr int k = n; return k; } const int n = 1;": "f()",
}
REFUSED = {
    "const int k = 1.5 * 1024;": "k",
    "const float n = 1024; const int k = n / 3 * 3;": "k",
    "typedef uint16_t length; const length k = 70000;": "k",
    "using length = uint16_t; const length k = 70000;": "k",
    "typedef uint8_t row[4]; row k[2];": "sizeof(k)",
    "struct C { const int k = 9; constexpr C(int n) : k(n) {} };": "C(2).k",
    "#ifndef BIG\n#define BIG\n#define k 9\n#else\n#define k 2\n#endif": "k",
    "const bool n = 5; const int k = n;": "k",
    "#ifndef IMG_H\n#define IMG_H 240\n#endif\nconst int k = 320 * IMG_H;": "k",
    "#define ALIGNED(x) x\n#if A\n#undef ALIGNED\n#endif\nALIGNED(static uint8_t k[9]);": "sizeof(k)",
    "const int k = std::max(1, 2);": "k",
    "constexpr int f() { return 2; } const int k = f();": "k",
    "template <int N> struct T { static const int n = N; }; const int k = T<2>::n;": "k",
    "const int N = 1; template <int N> struct T { static const int k = N; };": "T<2>::k",
    "const uint16_t k = 64 * 1024 + 1;": "k",
    "const unsigned k = ~0u >> 12;": "k",
    "const int k = -1 < 1u ? 1 : 2;": "k",
    "const unsigned k = 65536u * 65537u;": "k",
    "const unsigned n = 1; const int k = (n - 3) / 2 + 5;": "k",
    "enum { a = 1, n }; const int k = n;": "k",
    "struct T { int a, b; }; T k[2];": "sizeof(k)",
    "uint8_t* k[2];": "sizeof(k)",
    "const int n = 5; const int k = sizeof(n);": "k",
    "#define SUM(a,b,c,d,e,f,g,h) a+h\nconst int k = SUM(1,2,3,4,5,6,7,8);": "k",
    '#define k 1\n#pragma push_macro("k")\n#undef k\n#define k 2\n#pragma pop_macro("k")': "k",
    "const int n = 1; namespace a { const int n = 2; } namespace b { using a::n; const int k = n; }": "b::k",
    "const int n = 1; struct B { static const int n = 2; }; struct D : B { static const int k = n; };": "D::k",
    "const int n = 1; namespace b { const int k = n; const int n = 2; }": "b::k",
    "#if A\n#define N 1\n#else\n#define N 2\n#endif\nconst int k = N;\n#undef N\n#define N 3": "k",
    "const int k =\n#if A\n1\n#else\n2\n#endif\n;": "k",
    "#if A\nconst int k = 1;\n#else\nconst int k __attribute__((used)) = 2;\n#endif": "k",
    "#if A\nuint8_t k[9];\n#else\nuint8_t* k;\n#endif": "sizeof(k)",
    "const int k = 9; constexpr int f() { int k = 2; return k; }": "f()",
    "const int k = 9; constexpr int f() { auto k = 2; return k; }": "f()",
    "constexpr int f() { const int k = 9; { int k = 2; return k; } }": "f()",
    "const int k = 9; constexpr int f() { for (int k = 2;;) return k; }": "f()",
    "char k[9]; constexpr int f() { char a[2]{}; auto& k = a; return sizeof(k); }": "f()",
    "const int n = 9; constexpr int f() { auto n = 2; const int k = n; return k; }": "f()",
}  # fmt: skip


@pytest.mark.parametrize(("source", "expression"), (dict.fromkeys(READ, "k") | READ_AS).items())
def test_a_form_is_read_as_the_compiler_reads_it(tmp_path, source, expression):
    reading.write(tmp_path, {"main.cc": source})
    assert reading.size(tmp_path) == compilers_value(tmp_path, expression)


@pytest.mark.parametrize(("source", "expression"), REFUSED.items())
def test_a_form_that_is_beyond_the_gate_is_refused_with_a_way_out(tmp_path, source, expression):
    reading.write(tmp_path, {"main.cc": source})
    assert compilers_value(tmp_path, expression) is not None
    assert reading.pasted(reading.size(tmp_path))


def test_a_constant_that_a_variable_shadows_is_named_with_its_scope(tmp_path):
    reading.write(tmp_path, {"main.cc": "const int k = 9;\nvoid f() { size_t k = left(); }"})
    refusal = reading.size(tmp_path)
    assert "main.cc:1, main.cc:2" in str(refusal)
    assert reading.size(tmp_path, **reading.pasted(refusal)[0]) == 9


NAMES, FLAGS = st.sampled_from("abc"), st.sampled_from("XY")
NUMBERS = st.sampled_from(
    ["0", "1", "3", "64", "1024", "0x10u", "010", "70000", "2u", "0x7fff0000"]
)
SIGNS = st.sampled_from(["+", "-", "*", "/", "%", "&", "|", "^", "<<", ">>", "&&", "<", "=="])
TYPES = st.sampled_from(["int", "unsigned", "size_t", "uint16_t", "uint64_t", "auto"])
EXPRESSIONS = st.recursive(
    NUMBERS | NUMBERS | NAMES | st.sampled_from(["M", "N", "sizeof(bytes)", "::a"]),
    lambda part: st.one_of(
        st.builds("{} {} {}".format, part, SIGNS, part),
        st.builds("{}({})".format, st.sampled_from(["", "-", "~", "KB", "(size_t)"]), part),
        st.builds("({} ? {} : {})".format, part, part, part),
    ),
    max_leaves=4,
)
CONDITIONS = st.builds(
    str.format, st.sampled_from(["ifdef {}", "ifndef {}", "if {} > 1", "if M > 2 || {}"]), FLAGS
)
REDEFINED = st.builds("#undef {0}\n#define {0} {1}".format, st.sampled_from("MN"), NUMBERS)
MACROS = st.one_of(
    REDEFINED,
    st.just("#undef M\n#define M N + 1"),
    st.builds("#{}\n{}\n#endif".format, CONDITIONS, REDEFINED),
    st.builds("#{}\n{}\n#else\n{}\n#endif".format, CONDITIONS, REDEFINED, REDEFINED),
)
CONSTANT = st.builds("static constexpr {} {} = {};".format, TYPES, NAMES, EXPRESSIONS)
LIMIT = st.builds("static constexpr {} k = {};".format, TYPES, EXPRESSIONS)
# Each has a constant in another scope, and then the limit.
SCOPES = {
    "namespace p {{ {} }} {}": "k",
    "namespace q {{ {} {} }}": "q::k",
    "namespace p {{ {} }} namespace q {{ using namespace p; {} }}": "q::k",
    "struct P {{ {} }}; struct Q : P {{ {} }};": "Q::k",
    "namespace p {{ {} struct Q {{ {} }}; }}": "p::Q::k",
}
START = """#define KB(n) ((n) * 1024)
#define M 2
#define N 5
const int a = 7; const unsigned b = a * M; uint32_t bytes[N]; enum { c = 9 };"""


@settings(max_examples=60)
@given(st.lists(MACROS, max_size=3), st.sampled_from(list(SCOPES)), CONSTANT, LIMIT, MACROS)
def test_any_program_gives_the_compilers_value_or_an_error(
    tmp_path_factory, macros, scope, constant, limit, later
):
    folder = tmp_path_factory.mktemp("program")
    source = "\n".join([START, *macros, scope.format(constant, limit), later])
    reading.write(folder, {"main.cc": source})
    in_any_build = reading.size(folder)
    for defines in ([], ["X=2", "Y"]):
        found = [in_any_build, reading.size(folder, defines=defines)]
        if sizes := {size for size in found if not isinstance(size, GateError)}:
            assert sizes | {None} >= {compilers_value(folder, SCOPES[scope], defines)}, source
            assert len(sizes) == 1, source
