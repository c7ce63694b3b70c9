"""Limits that are read from the firmware, and the model's contract with it."""

import json

import micro_models
import pytest
import zoo
from builder import classifier
from snippets import waiver
from test_hook import commit, install_hook

M = ["cortex-m"]
BASE = ("--base", "main")
ARENA = 'max-arena = { from = "src/main.cc", name = "kTensorArenaSize" }'
BYTES = ", ".join(map(hex, zoo.GOOD))


def arena(size):
    return f"// The arena\nconstexpr int kTensorArenaSize = {size};\n"


def test_the_firmwares_arena_is_too_small(project, shared):
    project.write("m.tflite", (shared / "corpus/mlperf-tiny/vww_96_int8.tflite").read_bytes())
    project.write("src/main.cc", arena("64 * 1024"))
    project.policy(ARENA, targets=M)
    check = project.check().check("max-arena")
    assert (check["status"], check["limit"]) == ("fail", 65536)
    assert check["origin"] == {"name": "kTensorArenaSize", "file": "src/main.cc", "line": 2}
    assert f"at least {check['value']} in `src/main.cc`, line 2" in check["advice"][0]
    project.write("src/main.cc", arena(check["value"]))
    done = project.run("check")
    assert done.returncode == 0 and "src/main.cc:2" in done.stdout


def test_a_manifest_beside_each_model(project, shared):
    model = (shared / "corpus/micro-wake-word/okay_nabu_v2.tflite").read_bytes()
    for name, size in (("small", 20000), ("roomy", 30000), ("lost", None)):
        project.write(f"wake/{name}.tflite", model)
        if size:
            project.write(f"wake/{name}.json", json.dumps({"micro": {"tensor_arena_size": size}}))
    rule = 'max-arena = { from = "{folder}/{stem}.json", name = "micro.tensor_arena_size" }'
    project.policy(rule, "wake/*.tflite", M)
    lost, roomy, small = project.check().checks("max-arena")
    assert [each["status"] for each in (lost, roomy, small)] == ["error", "pass", "fail"]
    assert "`wake/small.json`, line 1" in small["advice"][0]


def test_includes_are_followed_inside_the_repository_only(project, tmp_path):
    (tmp_path / "outside.h").write_text("#define N 1")
    project.write("m.tflite", zoo.GOOD), project.write("inc/board.h", "#define N 99999")
    project.write("src/main.cc", '#include "../../outside.h"\n#include "board.h"\n' + arena("N"))
    project.policy(ARENA)
    project.commit()
    message = project.check().check("max-arena")["message"]
    assert "needs `N`" in message and "`inc/board.h`" in message
    project.policy(ARENA.replace(" }", ', include-dirs = ["incl"] }'))
    assert "`incl` in `include-dirs`" in project.check().check("max-arena")["message"]
    project.policy(ARENA.replace(" }", ', include-dirs = ["inc", ".."] }'))
    assert project.check().check("max-arena")["limit"] == 99999
    project.policy('max-arena = { from = "../outside.h", name = "N" }')
    assert "outside the repository" in project.check().check("max-arena")["message"]


def test_a_default_does_not_stand_in_for_a_header_that_was_not_found(project):
    project.write("m.tflite", zoo.GOOD), project.write("inc/board.h", "#define N 64")
    project.write("sdk/rtos.h", "#define TICKS 1000")
    default = '#include "rtos.h"\n#include "board.h"\n#ifndef N\n#define N 999999\n#endif\n'
    project.write("src/main.cc", default + arena("N"))
    project.policy(ARENA.replace(" }", ", defines = [] }"))
    project.commit()
    check = project.check().check("max-arena")
    assert (check["status"], "`inc/board.h` defines `N`" in check["message"]) == ("error", True)
    project.policy(ARENA.replace(" }", ', defines = [], include-dirs = ["inc"] }'))
    assert project.check().check("max-arena")["limit"] == 64


def test_a_model_behind_an_include_folder_is_found(project):
    project.write("src/good.cc", zoo.as_c_array(zoo.GOOD))
    project.write("src/other.cc", 'const unsigned char g[] = {\n#include "gen/bytes.inc"\n};')
    project.write("out/gen/bytes.inc", ", ".join(map(hex, zoo.REGRESSED)))
    project.policy("max-cpu-ops = 0", "src/*.cc")
    project.commit()
    assert project.check(*BASE).check("max-cpu-ops", "src/other.cc")["status"] == "fail"


def test_the_limit_is_the_heads_also_by_the_bases_policy(project):
    project.write("m.tflite", zoo.GOOD), project.write("src/main.cc", arena(99999))
    project.policy(ARENA)
    project.commit()
    project.write("src/main.cc", arena(100)), project.write("decoy.h", arena(99999))
    project.policy(ARENA.replace("src/main.cc", "decoy.h"))
    report = project.check(*BASE, "--base-policy")
    assert report.check("max-arena")["limit"] == 100 and report["changes"]["loosened"]
    (project.path / "src/main.cc").unlink()  # now it is a move
    assert project.check(*BASE, "--base-policy")["verdict"] == "pass"


def test_the_hook_checks_the_models_that_a_header_concerns(project):
    install_hook(project)
    project.write("a.tflite", zoo.GOOD), project.write("b.tflite", zoo.GOOD)
    project.write("src/main.cc", '#include "size.h"\n' + arena("N"))
    project.write("src/size.h", "#define N 99999")
    project.policy(f'no-flex-ops = true\n[[overrides]]\nmodels = "a.tflite"\nrules.{ARENA}')
    assert commit(project)[0]
    project.write("src/other.c", "int x;")
    passed, output = commit(project)
    assert passed and "tflite" not in output
    project.write("src/size.h", "#define N 100")
    passed, output = commit(project)
    assert not passed and "a.tflite" in output and "b.tflite" not in output
    (project.path / "src/size.h").unlink()
    assert "needs `N`" in commit(project)[1]


@pytest.mark.parametrize(
    "rule",
    [
        'max-arena = { from = "a.cc" }',
        'max-arena = { from = "a.cc", name = "k", define = [] }',
        'op-resolver = { from = "a.cc", defines = ["A\\n#include"] }',
        'max-cpu-ops = { from = "a.cc", name = "k" }',
        'inputs = ["int8(1, 4)"]',
        'outputs = ["in8"]',
    ],
)
def test_a_bad_value_names_its_key(project, rule):
    project.policy(rule)
    assert f"rules.{rule.split()[0]}: " in project.check()["errors"][0]


def test_the_ports_that_a_failure_shows_can_be_pasted(project):
    project.write("m.tflite", zoo.float_io())
    project.policy('inputs = "int8[1, 8, 8, 3]"\noutputs = ["float32[1, *]"]')
    inputs, outputs = (project.check().check(rule) for rule in ("inputs", "outputs"))
    assert "is float32[1, 8, 8, 3], needs int8[1, 8, 8, 3]" in inputs["message"]
    project.policy("\n".join(inputs["code"] + outputs["code"]))
    assert project.check()["verdict"] == "pass"


ATTRIBUTE = """#ifdef __has_attribute
#define HAS(x) __has_attribute(x)
#else
#define HAS(x) 0
#endif
#if HAS(aligned) || (defined(__GNUC__) && !defined(__clang__))
#define ALIGN __attribute__((aligned(%d)))
#else
#define ALIGN
#endif
const unsigned char m[] ALIGN"""


@pytest.mark.parametrize(
    ("declaration", "status", "words"),
    [
        ("unsigned char m[]", "fail", "not const, so it is copied to RAM, and has no alignment"),
        ("alignas(16) unsigned char m[]", "fail", "not const"),
        ("/* alignas(16) */ const unsigned char m[]", "fail", "no alignment"),
        ("alignas(16) int other;\nconst unsigned char m[]", "fail", "no alignment"),
        (ATTRIBUTE % 4, "fail", "only 4 bytes"),
        (ATTRIBUTE % 16, "pass", ""),
        ("alignas(16) const unsigned char m[]", "pass", ""),
        ("static const uint8_t __ALIGNED(32) m[]", "pass", "32 bytes"),
        ('const uint8_t m[] __attribute__((section("a"), aligned(2 * 8)))', "pass", ""),
        ("[[gnu::aligned(16)]] constexpr std::array<uint8_t, 9> m", "pass", "`m`"),
        ("#ifdef ML\n_Alignas(16) const char m[]", "pass", ""),
        ('#include "m.h"\nconst uint8_t m[]', "pass", ""),
        ("const uint8_t m[] BOARD_ATTRIBUTE", "error", "`BOARD_ATTRIBUTE`"),
    ],
    ids=range(13),
)
def test_an_array_is_const_and_aligned(project, declaration, status, words):
    project.write("m.h", "alignas(16) extern const uint8_t m[];")
    project.write("m.cc", f"{declaration} = {{\n{BYTES}\n}};\n")
    project.policy("aligned-const-array = true", "*.cc", ["cortex-m"])
    check = project.check().check("aligned-const-array")
    assert check["status"] == status and words in check["message"], check
    if status == "fail":
        project.write("m.cc", f"{check['code'][0]}{BYTES}}};")
        assert project.check()["verdict"] == "pass"


def test_an_array_that_takes_its_model_in(project):
    project.write("net.bin", zoo.GOOD), project.write("net.txt", BYTES)
    project.write("a.c", 'const char a[] = {\n#embed "net.bin"\n};')
    project.write("b.c", '_Alignas(16) const char b[] = {\n#include "net.txt"\n};')
    project.write("c.c", 'INCBIN(c, "net.bin");')
    project.policy("aligned-const-array = true", "*.c")
    checks = project.check().checks("aligned-const-array")
    assert [check["status"] for check in checks] == ["fail", "pass", "error"]


@pytest.mark.parametrize(
    "length",
    [
        "unsigned int g_model_len = {};",
        "#define G_MODEL_SIZE ({})",
        "const int g_modelLength{{{}}};",
    ],
)
def test_the_length_beside_an_array(project, length):
    project.policy("no-flex-ops = true", "src/*.cc", ["cortex-m"])
    for size, verdict in ((len(zoo.GOOD), "pass"), ("sizeof(g_model)", "pass"), (1234, "fail")):
        project.write("src/m.cc", '#include "src/m.h"\n' + zoo.as_c_array(zoo.GOOD))
        project.write("src/m.h", length.format(size))
        report = project.check()
        assert report["verdict"] == verdict
    assert f"is 1,234, and `g_model` has {len(zoo.GOOD):,}" in report.check("up-to-date")["message"]


def test_seventy_times_the_work(project):
    project.write("m.tflite", zoo.GOOD)
    project.policy('max-macs = 1_000_000\nmax-macs-growth = "20%"', targets=M)
    project.commit()
    assert project.check(*BASE)["verdict"] == "pass"
    project.write("m.tflite", classifier(filters=40, size=41))
    report = project.check(*BASE)
    for rule in ("max-macs", "max-macs-growth"):
        assert (report.check(rule)["status"], report.check(rule)["ops"][0]["name"]) == (
            "fail",
            "conv2",
        )


def test_a_compiled_models_work_is_its_sources(project, tmp_path):
    project.write("m_vela.tflite", zoo.vela(zoo.GOOD, tmp_path / "v")[0])
    project.policy("max-macs = 1_000_000\ncompiled = true")
    report = project.check()
    assert [report.check(rule)["status"] for rule in ("max-macs", "compiled")] == ["error", "pass"]
    project.write("m.tflite", zoo.GOOD)
    report = project.check()
    assert [check["status"] for check in report.checks("max-macs")] == ["pass", "skipped"]
    assert report.check("compiled", "m.tflite")["status"] == "fail"


def test_scales_may_move_and_shapes_may_not(project):
    project.write("m.tflite", zoo.coarse_output(0.1))
    project.policy("same-io-shapes = true")
    project.commit()
    for model, verdict in (
        (zoo.coarse_output(0.2), "pass"),
        (zoo.coarse_output(0.1, True), "fail"),
    ):
        project.write("m.tflite", model)
        assert project.check(*BASE)["verdict"] == verdict


def resolved(project, model, source, more=""):
    project.write("m.tflite", model), project.write("ops.cc", source)
    project.policy(f'op-resolver = {{ from = "ops.cc"{more} }}', targets=M)
    return project.check().check("op-resolver")


def test_all_ops_resolver_lacks_the_newer_operators(project):
    source = "void f() { tflite::AllOpsResolver r; }"
    assert resolved(project, zoo.GOOD, source)["status"] == "pass"
    check = resolved(project, micro_models.single("BATCH_MATMUL", "int8"), source)
    assert check["status"] == "fail" and "May 2023" in check["advice"][0]


def test_a_resolver_with_its_size_in_a_header_and_its_calls_behind_flags(project):
    project.write("ops.h", "#if SMALL\n#define N 2\n#else\n#define N 3\n#endif")
    source = """#include "ops.h"
    void f() { MicroMutableOpResolver<N> r; r.AddConv2D(); r.AddReshape();
    #if MODEL == 2
      r.AddFullyConnected();
    #endif
    }"""
    check = resolved(project, zoo.GOOD, source)
    assert check["status"] == "fail" and "`defines`" in check["advice"][0]
    assert resolved(project, zoo.GOOD, source, ', defines = ["MODEL=2"]')["status"] == "pass"
    check = resolved(project, zoo.GOOD, source, ', defines = ["MODEL=2", "SMALL"]')
    assert "3 kernels in room for 2" in check["message"]
    check = resolved(project, zoo.GOOD, source.replace("MODEL == 2", "1"))
    assert check["status"] == "error" and "`SMALL`" in check["message"]


@pytest.mark.parametrize(
    ("code", "status"),
    [
        ("static tflite::MicroInterpreter i(model, r, arena, kSize);", "fail"),
        ("p = new MicroInterpreter(model, r, arena, size(a, b), nullptr, &profiler);", "fail"),
        ("MicroInterpreter i(model, r, arena, kSize, error_reporter);", "fail"),
        ("auto* v = MicroResourceVariables::Create(a, 2); MicroInterpreter i(m, r, a);", "fail"),
        ("auto* v = MicroResourceVariables::Create(a, 1); MicroInterpreter i(m, r, a, v);", "fail"),
        ("auto* v = MicroResourceVariables::Create(a, 2); MicroInterpreter i(m, r, a, v);", "pass"),
        (
            "this->v_ = tflite::MicroResourceVariables::Create(a, n);"
            "p = std::make_unique<tflite::MicroInterpreter>(m, r, arena, size, this->v_);",
            "pass",
        ),
        ("MicroInterpreter i(model, r, arena, kSize, state);", "error"),
        ("MicroResourceVariables* v = nullptr; MicroInterpreter i(m, r, a, n, v);", "error"),
        ("std::optional<tflite::MicroInterpreter> i; i.emplace(m, r, arena, size);", "fail"),
        ("start(r);", "pass"),
    ],
)
def test_resource_variables_need_room_in_the_interpreter(project, code, status):
    check = resolved(project, micro_models.stateful(), f"void f() {{ AllOpsResolver r; {code} }}")
    assert check["status"] == status, check
    assert status != "fail" or "MicroResourceVariables::Create(allocator, 2)" in check["code"][1]


THREE = "r.AddConv2D(); r.AddReshape(); r.AddFullyConnected();"


@pytest.mark.parametrize(
    ("source", "status"),
    [
        (
            "struct B { AllOpsResolver all; }; MicroMutableOpResolver<3> r;"
            "MicroInterpreter i(m, r, a);",
            "fail",
        ),
        ("#define ALL AllOpsResolver all;\nMicroMutableOpResolver<3> r;", "fail"),
        ("#if ALL\nAllOpsResolver r;\n#else\nMicroMutableOpResolver<1> r;\n#endif", "error"),
        (
            "#if NPU\nMicroMutableOpResolver<1> r; r.AddEthosU();\n"
            f"#else\nMicroMutableOpResolver<3> r; {THREE}\n#endif",
            "error",
        ),
        (f"MicroMutableOpResolver<kElsewhere> r; {THREE}", "error"),
        (f"MicroMutableOpResolver<3> r;\n#if PROFILE\nr.AddMul();\n#endif\n{THREE}", "error"),
        (f"MicroMutableOpResolver<4> r;\n#if PROFILE\nr.AddMul();\n#endif\n{THREE}", "pass"),
    ],
    ids=range(7),
)
def test_only_the_resolver_that_the_build_uses_counts(project, source, status):
    assert resolved(project, zoo.GOOD, f"void f() {{\n{source}\n}}")["status"] == status


def total(limit, models="*.tflite"):
    return f'[[totals]]\nname = "face pipeline"\nmodels = "{models}"\n{limit}\n'


@pytest.fixture
def three(project):
    for name in "abc":
        project.write(f"{name}.tflite", zoo.GOOD)
    return project


def test_three_models_fit_alone_and_not_together(three):
    size = len(zoo.GOOD)
    three.policy(f"max-flash = {2 * size}\n" + total(f"max-flash = {2 * size}"), targets=M)
    three.commit()
    report = three.check("--junit", "j.xml", "--markdown", "c.md", "--html", "p.html")
    assert [check["status"] for check in report.checks("max-flash")] == [*["pass"] * 3, "fail"]
    assert report.check("max-flash", "face pipeline")["value"] == 3 * size
    assert "Failed: 1 check on 1 total" in three.run("check").stdout
    assert three.check("a.tflite")["verdict"] == "fail"
    assert three.run("hook", "a.tflite").returncode == 1
    for index in (1, 2):
        three.run("check", "--shard", f"{index}/2", "--json", f"{index}.json")
    merged = json.loads(three.run("report", "1.json", "2.json", "--json", "-").stdout)
    assert merged["results"] == report["results"]

    three.policy(
        total(f"max-flash = {2 * size}") + waiver("max-flash", model="face pipeline"), targets=M
    )
    report = three.check()
    assert (report.check("max-flash")["status"], report["warnings"]) == ("waived", [])
    three.policy(total(f"max-flash = {3 * size}"), targets=M)
    assert "for the total `face pipeline`" in three.check(*BASE)["changes"]["loosened"][-1]
    assert three.check(*BASE, "--base-policy")["verdict"] == "fail"


def test_a_generated_file_and_its_source_count_once(project, tmp_path):
    compiled = zoo.vela(zoo.GOOD, tmp_path / "v")[0]
    project.write("m.tflite", zoo.GOOD), project.write("m_vela.tflite", compiled)
    project.write("m_vela.cc", zoo.as_c_array(compiled))
    project.write("prj.conf", "CONFIG_FLASH=0x100000")
    limits = 'max-flash = { from = "prj.conf", name = "CONFIG_FLASH" }\nmax-npu-latency = "1 s"'
    project.policy(total(limits, "*"), "*")
    report = project.check()
    result = report.result(model="face pipeline")
    assert (report["verdict"], result["members"]) == ("pass", ["m_vela.cc"])
    assert result["metrics"]["flash_bytes"] == len(compiled)
    source = report.result(model="m.tflite")["metrics"]
    assert result["metrics"]["npu_latency_ms"] == source["npu_latency_ms"]


def test_a_total_never_passes_for_want_of_a_model_a_target_or_a_figure(three):
    three.policy(total("max-flash = 1", "gone/*"))
    assert "matches none of the models" in three.check()["errors"][0]
    three.policy(total('max-flash = 1\non = "cortex-m"'))
    assert "applies to no target" in three.check()["errors"][0]
    three.policy(total('max-npu-latency = "1 s"'))
    three.write("b.tflite", zoo.REGRESSED)
    assert "`b.tflite`: it has work on the CPU" in three.check().check("max-npu-latency")["message"]
    three.write("b.tflite", b"torn")
    assert three.check().check("max-npu-latency")["status"] == "error"
