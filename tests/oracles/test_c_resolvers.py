"""`op-resolver` beside a stand-in for TFLite Micro's resolver, which is compiled and run."""
# ruff: noqa: E501
# A form of C reads best in one line.

import shutil
import subprocess

import pytest
import zoo
from conftest import need

import mlia_gate

# Like the real one, it refuses a second call for one operator, and any call once it is full.
STAND_IN = """#include <cstdio>
#include <cstring>
enum { kTfLiteOk, kTfLiteError };
namespace tflite {
struct MicroOpResolver { const char* names[9]; unsigned count = 0; };
template <unsigned N> struct MicroMutableOpResolver : MicroOpResolver {
  int AddCustom(const char* name, int = 0) {
    for (unsigned i = 0; i < count; i++) if (!strcmp(names[i], name)) return 1;
    return count < N ? names[count++] = name, 0 : 1;
  }
  int AddConv2D() { return AddCustom("conv"); }
  int AddReshape() { return AddCustom("reshape"); }
  int AddFullyConnected() { return AddCustom("dense"); }
  int AddMul() { return AddCustom("mul"); }
};
}
using tflite::MicroMutableOpResolver;
void run(const tflite::MicroOpResolver& r) { for (unsigned i = 0; i < r.count; i++) puts(r.names[i]); }
#include "main.cc"
int main() { setup(); }
"""
WORDS = {
    "R3": "tflite::MicroMutableOpResolver<3>",
    "TWO": "r.AddConv2D(); r.AddReshape();",
    "LAST": "r.AddFullyConnected()",
}
FORMS = {
    "pass": [
        "void setup() { static R3 r; TWO LAST; run(r); }",
        "R3 make() { R3 r; TWO LAST; return r; } void setup() { static R3 o = make(); run(o); }",
        "R3 r; bool once; void a() { TWO } void b() { LAST; } void setup() { if (!once) { a(); b(); } run(r); }",
        "R3 r; void a() { TWO } void setup() { a(); LAST; run(r); }",
        "#define N (1 + 2)\nvoid setup() { MicroMutableOpResolver<N> r; TWO LAST; run(r); }",
        "using Ops = R3; static Ops r; void setup() { TWO LAST; run(r); }",
        "typedef R3 Ops; void setup() { Ops r{}; TWO LAST; run(r); }",
        "#define BSS\nR3 BSS r __attribute__((used)); void setup() { TWO LAST; run(r); }",
        "extern R3 r; void setup() { TWO LAST; run(r); } R3 r;",
        "R3 r; void setup() { TWO if (0 != LAST) { return; } run(r); }",
        "R3 r; void setup() { if (r.AddConv2D() || r.AddReshape()) {} else if (LAST) {} run(r); }",
        "R3 r; void setup() { if (r.AddConv2D() != kTfLiteOk || r.AddReshape() != kTfLiteOk || LAST != kTfLiteOk) return; run(r); }",
        "R3 r; void setup() { if ((r.AddConv2D() == kTfLiteError) || !(kTfLiteOk == r.AddReshape() && !LAST)) return; run(r); }",
        "R3 r; void setup() { bool ok = true; TWO ok = ok && LAST == kTfLiteOk; run(r); }",
        "R3 r; void setup() { bool failed = r.AddConv2D(); failed |= r.AddReshape(); if (!failed && !LAST) run(r); }",
        "R3 r; void setup() { r.AddConv2D(); int status = r.AddReshape(); if (status != kTfLiteOk || LAST) return; run(r); }",
        "bool two(R3& r) { TWO return true; } void setup() { R3 r; if (two(r) && LAST == kTfLiteOk) run(r); }",
        "R3 r; bool once; void setup() { if (once || r.AddConv2D() || r.AddReshape() || LAST) return; run(r); }",
        "R3 r; bool a, b; void note(bool, int) {} void setup() { TWO note(a && b, LAST); run(r); }",
        "R3 r; bool big; void setup() { TWO auto&& status = LAST && big; run(r); }",
        "R3 r; bool once; void setup() { if (!once) { TWO LAST; } run(r); }",
        "R3 r; int n; void setup() { switch (n) { case 0: TWO LAST; break; case 1:; } run(r); }",
        "#define TRY(x) do { if (x) return; } while (0)\nR3 r; void setup() { TWO TRY(LAST); run(r); }",
        "#define  OP(n) r.Add##n();\nR3 r; void setup() { TWO OP(FullyConnected) run(r); }",
        "R3 r; void setup() { TWO\n#if A\nLAST;\n#else\nLAST;\n#endif\nrun(r); }",
        "void fill(int, R3& r) { TWO } void setup() { R3 o; fill(1, o); o.AddFullyConnected(); run(o); }",
        "void a(R3& r) { LAST; } void b(R3* p) { a(*p); } R3 r; void setup() { TWO b(&r); run(r); }",
        "template <class T> void fill(T& r) { TWO LAST; } void setup() { R3 o; fill(o); run(o); }",
        "R3 r; void setup() { auto fill = [](auto& o) { o.AddFullyConnected(); }; TWO fill(r); run(r); }",
        "R3 r; void setup() { TWO [&] { LAST; }(); run(r); }",
        "void setup() { R3 o; auto& r = o; TWO LAST; run(o); }",
        "R3& get() { static R3 r; TWO return r; } void setup() { get().AddFullyConnected(); run(get()); }",
        "void setup() { auto* p = new R3; p->AddConv2D(); (*p).AddReshape(); p->AddFullyConnected(); run(*p); }",
        "struct N { static constexpr int n = 3; MicroMutableOpResolver<n> r; void f(); };"
        "void N::f() { TWO this->LAST; run(r); } void setup() { N().f(); }",
        "void fill(R3& r) { TWO LAST; } void setup() { R3 a; fill(a); R3* b = new R3; fill(*b); run(*b); }",
    ],
    "fail": [
        "void setup() { R3 r; TWO /* LAST; */ run(r); }",
        "void setup() { R3 r; TWO\n#if 0\nLAST;\n#endif\nrun(r); }",
        "void setup() { R3 r; TWO\n#ifdef A\nLAST;\n#endif\nrun(r); }",
        "R3 r; void kws() { TWO } void vww() { LAST; } void setup() {\n#if A\nvww();\n#else\nkws();\n#endif\nrun(r); }",
        "#define NEVER LAST\nvoid setup() { R3 r; TWO run(r); }",
        "void setup() { MicroMutableOpResolver<2> r; TWO LAST; run(r); }",
        "void setup() { R3 r; r.AddMul(); TWO LAST; run(r); }",
        'const char* name() { return "x"; } void setup() { R3 r; r.AddCustom(name()); TWO LAST; run(r); }',
    ],
    "error": [
        "void test() { R3 r; TWO LAST; } void setup() { R3 r; TWO run(r); }",
        "R3& old() { static R3 r; TWO LAST; return r; } void setup() { R3 o; run(o); }",
        "R3 r; void setup() { TWO { R3 r; TWO LAST; } run(r); }",
        "struct A { R3 r; } a, b; void setup() { a.r.AddConv2D(); a.r.AddReshape(); b.LAST; run(a.r); }",
        "R3 o[2]; void setup() { o[0].AddConv2D(); o[0].AddReshape(); o[1].AddFullyConnected(); run(o[0]); }",
        "R3 r; bool big; void setup() { TWO if (big) LAST; run(r); }",
        "R3 r; bool big; void setup() { TWO if (big) for (int i = 0; i < 1; i++) { LAST; } run(r); }",
        "R3 r; void setup() { TWO if constexpr (false) { LAST; } run(r); }",
        "R3 r; bool big; void setup() { if (!big) { TWO } else { LAST; } run(r); }",
        "R3 r; bool big; void setup() { TWO big ? LAST : 0; run(r); }",
        "R3 r; bool big; void setup() { big ? LAST : r.AddConv2D() + r.AddReshape(); run(r); }",
        "R3 r; bool big; void setup() { TWO big && LAST; run(r); }",
        "R3 r; int n; void setup() { TWO if (n >= 2 && LAST != kTfLiteOk) return; run(r); }",
        "R3 r; bool big; void setup() { TWO !big or LAST; run(r); }",
        "R3 r; bool big; void setup() { TWO if (big && LAST != kTfLiteOk) return; run(r); }",
        "R3 r; bool big; void setup() { TWO bool added = big && (LAST == kTfLiteOk); run(r); }",
        "R3 r; bool big; void setup() { r.AddConv2D(); if ((!r.AddReshape() && big) && !LAST) {} run(r); }",
        "R3 r; void setup() { r.AddConv2D(); if (r.AddReshape() != kTfLiteOk && LAST != kTfLiteOk) return; run(r); }",
        "R3 r; void setup() { r.AddConv2D(); bool ok = !r.AddReshape(); ok = ok || LAST == kTfLiteOk; run(r); }",
        "R3 r; bool big; int more(R3& r) { return LAST; } void setup() { TWO big && more(r); run(r); }",
        "R3 r; bool big; void setup() { TWO big && [&] { return LAST; }(); run(r); }",
        "R3 r; int n; void setup() { switch (n) { case 0: TWO break; case 1: LAST; } run(r); }",
        "R3 r; bool big; void more(R3& r) { LAST; } void setup() { TWO if (big) more(r); run(r); }",
        "MicroMutableOpResolver<2> other, r; void setup() { TWO LAST; run(r); }",
        "struct S : MicroMutableOpResolver<2> {}; S r; void setup() { TWO LAST; run(r); }",
        "R3 a, b; void setup() { R3* p = &a; p->AddConv2D(); p->AddReshape(); p = &b; p->AddFullyConnected(); run(a); }",
        "R3 r; bool big; void extra() { LAST; } void setup() { TWO if (big) extra(); run(r); }",
        "struct B { R3 r; }; struct K : B { K() { TWO } }; struct V : B { V() { LAST; } }; void setup() { run(K().r); }",
        "#if DEBUG\n#define CHECK(x) x\n#else\n#define CHECK(x)\n#endif\nR3 r; void setup() { TWO CHECK(LAST); run(r); }",
        "#if A\n#define ADD LAST\n#else\n#define ADD\n#endif\nR3 r; void setup() { TWO ADD; run(r); }",
        "void setup() { R3 r; run(r); }",
        "void setup() { R3 r; TWO r = R3(); LAST; run(r); }",
        "int n; void setup() { R3 r; TWO while (n) { LAST; } run(r); }",
        "void copy(R3 r) { LAST; } void setup() { R3 r; TWO copy(r); run(r); }",
        "void unused(R3& r) { LAST; } void setup() { R3 r; TWO run(r); }",
        "void setup() { R3 r; TWO auto copy = r; copy.AddFullyConnected(); run(r); }",
        "R3 r; bool big; void setup() { if (!big) r.AddMul(); TWO LAST; run(r); }",
        "void setup() { R3 r;\n#ifndef A\nr.AddMul();\n#endif\nTWO LAST; run(r); }",
    ],
}  # fmt: skip


def runs_the_model(folder):
    need(compiler := shutil.which("g++"), "g++")
    command = [compiler, "-std=c++17", "-w", "-I.", "-xc++", "-", "-o", "firmware"]
    subprocess.run(command, input=STAND_IN, text=True, cwd=folder, check=True)
    registered = subprocess.check_output(folder / "firmware", text=True).split()
    return {"conv", "reshape", "dense"}.issubset(registered)


@pytest.mark.parametrize(
    ("status", "source"), [(status, form) for status in FORMS for form in FORMS[status]]
)
def test_it_passes_just_the_firmware_that_runs_the_model(project, monkeypatch, status, source):
    for word, code in WORDS.items():
        source = source.replace(word, code)
    project.write("main.cc", source), project.write("m.tflite", zoo.GOOD)
    project.policy('op-resolver = "main.cc"', targets=["cortex-m"])
    monkeypatch.chdir(project.path)
    report = mlia_gate.check()
    assert (report.verdict, runs_the_model(project.path)) == (status, status == "pass"), report
