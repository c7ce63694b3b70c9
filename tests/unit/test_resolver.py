import pytest
from hypothesis import given
from hypothesis import strategies as st

from mlia_gate.formats.c import cpp, resolver
from mlia_gate.formats.c.constants import Constants
from mlia_gate.system.files import text_of

DECLARATION = "tflite::MicroMutableOpResolver<4> r;"


def registered(source):
    unit = cpp.preprocess(text_of(source.encode()))
    return resolver.registered(unit, Constants(unit))


def brief(source):
    """Each resolver as one line: how it is called, its size, and what it registers."""

    def line(resolver):
        sizes = {size.number for size in resolver.sizes}
        size = "*" if resolver.has_everything else sizes.pop() if len(sizes) == 1 else None
        calls = {
            "?" * (call.certainty != "always") + call.registers.removeprefix("Add")
            for call in resolver.calls
        }
        return " ".join(
            [f"{resolver.access}{size}", *sorted(calls, key=lambda c: (c[0] == "?", c))]
        )

    return list(map(line, registered(source)))


def body(text):
    return f"void setup() {{\n{DECLARATION}\n{text}\n}}\n"


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_ordinary_firmware(newline):
    source = """\ufeff#include "tensorflow/lite/micro/micro_mutable_op_resolver.h"
    namespace {
    constexpr int kArena = 100'000;
    }
    extern "C" int app_init(bool secure) {
      static tflite::MicroMutableOpResolver<5> ops(&reporter);
      if (kTfLiteOk != ops.AddEthosU()) { return -1; }
      TF_LITE_ENSURE_STATUS(ops.AddConv2D(tflite::Register_CONV_2D_INT8()));
      ops
          .AddReshape ( );
      ops.AddCustom("Mine", Register_MINE());
      static tflite::MicroInterpreter interpreter(model, ops, arena, kArena);
      menu.AddItem("run");
    }""".replace("\n", newline)
    assert brief(source) == ["ops.5 Conv2D EthosU Mine Reshape"]


@pytest.mark.parametrize(
    "text",
    [
        "// r.AddMul();",
        "// joined \\\n r.AddMul();",
        "/* \n r.AddMul(); // */",
        'log("call r.AddMul() \\" r.AddMul()");',
        'log(R"x(\n)" r.AddMul();\n)x");',
        "log(\"// /*\"); char c = '\"', d = '}';",
        "#if 0\n r.AddMul(); it's off\n#if 1\n r.AddMul();\n#else\n r.AddMul();\n#endif\n#endif",
        "#if (0) // off\n r.AddMul();\n#endif",
        " # if false\n r.AddMul();\n#elif 0 && X\n r.AddMul();\n#endif",
        "#if 1\n#else\n r.AddMul();\n#endif",
        "#define USE_MUL 0\n#if USE_MUL\n r.AddMul();\n#endif",
        "#define V 2\n#if V >= 3 || !defined(V)\n r.AddMul();\n#endif",
        "#undef X\n#ifdef X\n r.AddMul();\n#endif",
        "#define NEVER_USED r.AddMul();",
        "#define DROP(x)\n DROP(r.AddMul());",
        "#error call r.AddMul()",
    ],
)
def test_what_does_not_count(text):
    assert brief(body(f"{text}\nr.AddAdd();")) == ["r.4 Add"]


@pytest.mark.parametrize(
    "text",
    [
        "#if 0\n#else\n r.AddMul();\n#endif",
        "#define X\n#ifdef X\n r.AddMul();\n#endif",
        "#if A\n r.AddMul();\n#elif B\n r.AddMul(fast());\n#else\n r.AddMul();\n#endif",
        "#define CHECK(x) do { if ((x) != kTfLiteOk) return; } while (0)\n CHECK(\n r.AddMul());",
        "#define OP(name) r.Add##name()\n OP(Mul);",
        "#define ALL(X) \\\n X(Mul)\n#define OP(name) r.Add##name();\n ALL(OP)",
        "#define TRY(...) __VA_ARGS__\n TRY(TRY(r.AddMul(f(1, 2))));",
        "auto& other = r; other.AddMul(); r.AddMul();",
        "r.AddBuiltin(tflite::BuiltinOperator_MUL, Register_MUL());",
        "if (a) { for (;;) { return r.AddMul(); } }",
        "[&]() { r.AddMul(); }();",
        "ok = ok && !(r.AddMul());",
        "(void)r.AddMul();",
        "if (a) r.AddMul();",
        "if (a) (r).AddMul();",
    ],
)
def test_what_counts(text):
    assert [line.split(".")[1] for line in brief(body(text))] == ["4 Mul"]


def test_a_branch_that_depends_on_the_build_is_conditional():
    text = "#ifdef NPU\n r.AddPad(); r.AddAdd();\n#else\n r.AddMul(); r.AddAdd();\n#endif"
    assert brief(body(text)) == ["r.4 Add ?Mul ?Pad"]
    assert brief(body("#if A\n r.AddMul();\n#elif B\n r.AddMul();\n#endif")) == ["r.4 ?Mul"]


def test_a_branch_that_holds_the_declaration_counts():
    guarded = f"#ifndef OPS_H\n#define OPS_H\n#if ML\n{body('r.AddMul();')}#endif\n#endif"
    assert brief(guarded) == ["r.4 Mul"]


@pytest.mark.parametrize(
    ("source", "size"),
    [
        ("MicroMutableOpResolver< 0x10u > r;", 16),
        ("#define N (3 + 2 * 2)\n MicroMutableOpResolver<N> r;", 7),
        ("static constexpr int a = 3; const size_t n{a + 1}; MicroMutableOpResolver<n> r;", 4),
        ("enum { kOther = 1, kOps = 6 }; MicroMutableOpResolver<kOps> r;", 6),
        ("using Ops = tflite::MicroMutableOpResolver<3>; static Ops r;", 3),
        ("typedef tflite::MicroMutableOpResolver<3> Ops; Ops r{};", 3),
        ("MicroMutableOpResolver<3> r = tflite::MicroMutableOpResolver<3>();", 3),
        ("MicroMutableOpResolver<3> r __attribute__((aligned(16)));", 3),
        ("MicroMutableOpResolver<3> SECTION_BSS r;", 3),
        ("namespace { MicroMutableOpResolver<3> r; }", 3),
        ("namespace app { namespace { using Ops = MicroMutableOpResolver<3>; } } app::Ops r;", 3),
        ("namespace cfg { constexpr int n = 5; } MicroMutableOpResolver<cfg::n> r;", 5),
        ("struct A { static constexpr int n = 5; }; MicroMutableOpResolver<A::n> r;", 5),
        ("MicroMutableOpResolver<kElsewhere> r;", None),
        ("#ifndef N\n#define N 9\n#endif\n MicroMutableOpResolver<N> r;", None),
        ("void g() { const int n = 9; } MicroMutableOpResolver<n> r;", None),
    ],
)
def test_sizes(source, size):
    assert brief(f"{source}\nvoid f() {{ r.AddMul(); }}")[-1] == f"r.{size} Mul"


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("void f() { auto* p = new tflite::MicroMutableOpResolver<2>(); p->AddMul(); }", "p->2"),
        (
            "void f() { auto p = std::make_unique<MicroMutableOpResolver<2>>(); p->AddMul(); }",
            "p->2",
        ),
        ("std::unique_ptr<MicroMutableOpResolver<2>> p; void f() { p->AddMul(); }", "p->2"),
        ("void f(MicroMutableOpResolver<2>* const p) { (*p).AddMul(); }", "(*p).2"),
        ("Ops* p; void f() { static MicroMutableOpResolver<2> r; p = &r; p->AddMul(); }", "p->2"),
        ("bool Net::Enlist() { this->m_ops.AddMul(); }", "this->m_ops.None"),
        (
            "class A { void f(); MicroMutableOpResolver<2> r_; }; void A::f() { r_.AddMul(); }",
            "r_.2",
        ),
        ("class A { void f() { r_.AddMul(); } MicroMutableOpResolver<2> r_; };", "r_.2"),
        ("struct C { MicroMutableOpResolver<2> r; }; void f(C* c) { c->r.AddMul(); }", "c->r.2"),
        ("void f() { Ops().AddMul(); }", "Ops().None"),
        ("#define OPS static MicroMutableOpResolver<2> r; \\\n r.AddMul();", "r.2"),
    ],
)
def test_members_and_pointers(source, expected):
    assert brief(source)[-1] == f"{expected} Mul"


@pytest.mark.parametrize(
    "source",
    [
        body("r.AddAdd();") + body("r.AddMul();"),
        body("MicroMutableOpResolver<4> s; r.AddAdd(); s.AddMul();"),
        body(f"r.AddAdd(); {{ {DECLARATION} r.AddMul(); }}"),
        f"namespace a {{ {DECLARATION} void f() {{ r.AddAdd(); }} }}"
        f"namespace b {{ {DECLARATION} void f() {{ r.AddMul(); }} }}",
        "void f() { r.AddAdd(); } void g() { r.AddMul(); }",
        "bool A::f() { r_.AddAdd(); } bool B::f() { r_.AddMul(); }",
        "void f() { rs[0].AddAdd(); rs[1].AddMul(); }",
        "void f() { a.r.AddAdd(); b.r.AddMul(); }",
        "void f() { p = new MicroMutableOpResolver<1>; p->AddAdd();"
        "p = new MicroMutableOpResolver<1>; p->AddMul(); }",
        "void f() {\n#if A\n if (a) {\n#else\n if (b) {\n#endif\n r.AddAdd(); } }"
        "void g() { r.AddMul(); }",
    ],
)
def test_two_resolvers_stay_apart(source):
    assert [line.split()[1] for line in brief(source)] == ["Add", "Mul"]


def test_one_resolver_filled_in_several_functions():
    assert brief(f"{DECLARATION} void f() {{ r.AddAdd(); }} void g() {{ r.AddMul(); }}") == [
        "r.4 Add Mul"
    ]
    assert brief("void A::f() { r.AddAdd(); } void A::g() { r.AddMul(); }") == ["r.None Add Mul"]
    helper = "template <unsigned N> void common(MicroMutableOpResolver<N>& o) { o.AddAdd(); }\n"
    assert brief(helper + body("CHECK(common(r)); r.AddMul();")) == ["r.4 Add Mul"]
    assert brief(helper + body("common(r);")) == ["r.4 Add"]
    assert brief(helper) == ["o.None Add"]


def test_all_ops_and_none():
    assert brief("void f() { static tflite::AllOpsResolver all; }") == ["all.*"]
    assert (
        brief('#include "all_ops_resolver.h"\n// AllOpsResolver r;\nusing tflite::AllOpsResolver;')
        == []
    )
    assert brief("void f(MicroMutableOpResolver<3>& r);") == []
    assert brief(body("")) == ["r.4"]


def test_custom_names():
    source = 'const char* kName = "A"; const char kOther[] = "C";\n#define B "B"\n'
    calls = "r.AddCustom(kName, a()); r.AddCustom(B, b()); r.AddCustom(kOther, c());"
    assert brief(source + body(calls)) == ["r.4 A B C"]


PIECES = """MicroMutableOpResolver AllOpsResolver r this AddMul AddCustom AddBuiltin using typedef
    const enum class namespace reset new define if ifdef elif else endif defined # ## 0 1
    < > ( ) { } [ ] . -> :: ; , = & * " ' R"( /* */ // \\"""


@given(st.lists(st.sampled_from([*PIECES.split(), "\n", "\n#"]), max_size=40))
def test_any_text_is_read(pieces):
    methods = {call.registers for each in registered(" ".join(pieces)) for call in each.calls}
    assert ("AddMul" in methods) <= ("AddMul" in pieces)
