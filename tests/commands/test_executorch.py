"""ExecuTorch programs as models."""

import contextlib
import json
from collections import Counter

import programs
import pytest
import zoo
from hypothesis import given
from hypothesis import strategies as st
from programs import DEQUANTIZE, QUANTIZE, exported
from test_hook import commit, install_hook

from mlia_gate.errors import GateError
from mlia_gate.formats import networks

BASE = ("--base", "main")
TOPK = "aten::topk.values"
U55, U85 = "ethos-u55-128", "ethos-u85-256"


def checked(project, rules, program=None, target=U55, top="", *options):
    project.write("m.pte", program or exported())
    project.policy(rules, "*.pte", [target], top)
    return project.check(*options)


def test_the_real_exports_give_the_expected_figures(project, shared):
    folder = shared / "cases/executorch"
    for name, expected in json.loads((folder / "expected.json").read_text()).items():
        report = project.check(folder / name)
        _, result = report["results"]
        metrics, compiled = result["metrics"], expected["accelerator"]
        assert report.check("compiled-for-target")["status"] == ("pass" if compiled else "fail")
        assert (result["target"], result["memory_mode"]) == (
            compiled or "ethos-u55-256",
            expected["memory_mode"],
        )
        assert Counter(op["type"] for op in result["cpu_ops"]) == expected["cpu_kernels"], name
        assert metrics["flash_bytes"] == expected["file_bytes"] + sum(
            expected["data_files"].values()
        )
        assert metrics["npu_segments"] == expected["npu_segments"], name
        assert metrics["arena_bytes"] == expected["planned_bytes"], name
        assert metrics["scratch_bytes"] == expected["scratch_bytes"], name
        methods = [each for each in expected["methods"].values() if each["inputs"]]
        graph = networks.read((folder / name).read_bytes())
        for side, ports in zip(("inputs", "outputs"), graph.ports(), strict=True):
            wanted = [(port["type"], port["shape"]) for each in methods for port in each[side]]
            assert [(port.type, list(port.shape)) for port in ports] == wanted, name


def test_stored_scales_work_and_xnnpack_on_the_real_exports(project, shared):
    def status(name, rule, target=U55):
        program = (shared / f"cases/executorch/{name}.pte").read_bytes()
        return checked(project, rule, program, target).check(rule.split()[0])["status"]

    assert [status("u55_int8_io", f"max-output-scale = {n}") for n in (1, 1e-6)] == ["pass", "fail"]
    assert [status("portable_float", f"max-macs = {n}", "cortex-m") for n in (10**6, 10**4)] == [
        "pass",
        "fail",
    ]
    names = "xnnpack_whole", "portable_float", "xnnpack_partial"
    ratios = [status(name, "min-xnnpack-ratio = 0.5", "cortex-a") for name in names]
    assert ratios == ["pass", "fail", "error"]
    assert status("xnnpack_whole", "fully-quantized = true") == "error"
    assert status("cortex_m_int8", "fully-quantized = true", "cortex-m") == "pass"


def test_the_hook_blocks_a_new_cpu_kernel(project):
    install_hook(project)
    checked(project, "no-new-cpu-ops = true")
    assert commit(project)[0]
    project.write("m.pte", exported(TOPK))
    passed, output = commit(project)
    assert not passed and f"{TOPK} forward (new)" in output and "`forward`" in output
    assert "converter" not in output


@pytest.mark.parametrize(
    ("program", "target", "status", "words"),
    [
        (exported(), U55, "pass", "Shared_Sram"),
        (exported(old=True), U55, "pass", ""),
        (exported(), U85, "fail", "EthosUCompileSpec"),
        (exported(), "cortex-m4", "fail", ""),
        (exported("aten::relu.out", npu=None), U55, "fail", "nothing in it is delegated"),
        (exported(npu=U85, mode="Sram_Only"), U85, "fail", 'memory-mode = \\"Sram_Only\\"'),
        (exported(npu=U85, mode="Dedicated_Sram_512KB"), U85, "pass", ""),
        (exported(npu=U85, mode="Our_Own"), U85, "pass", "Our_Own"),
    ],
    ids=range(8),
)
def test_compiled_for_target(project, program, target, status, words):
    check = checked(project, "max-flash = 99999", program, target).check("compiled-for-target")
    assert check["status"] == status and words in json.dumps(check)


def test_one_policy_covers_both_formats(project):
    project.write("m.tflite", zoo.GOOD), project.write("m.pte", exported())
    project.write("ops.cc", "r.AddEthosU();")
    theirs = ["no-flex-ops", "tflm-kernels", "tflm-matches-litert"]
    rules = [f"{name} = true" for name in theirs] + [
        'op-resolver = "ops.cc"',
        "max-temp-pool = 4000",
    ]
    project.policy("\n".join([*rules, f"executorch-kernels = {[QUANTIZE, DEQUANTIZE]}"]), "m.*")
    report = project.check(
        "--junit", "j.xml", "--markdown", "c.md", "--html", "p.html", "--what-if"
    )
    for rule in (*theirs, "op-resolver"):
        assert [check["status"] for check in report.checks(rule)] == ["skipped", "pass"]
    for rule in ("max-temp-pool", "executorch-kernels"):
        assert [check["status"] for check in report.checks(rule)] == ["pass", "skipped"]


@pytest.mark.parametrize(
    "rule",
    [
        "min-npu-ratio = 0.5",
        'max-npu-latency = "1 s"',
        'max-latency = "1 s"',
        "max-cpu-instructions = 1_000_000_000",
        "max-macs = 9",
        "no-per-channel-dense = true",
        "max-sram = 99999",
    ],
)
def test_what_it_cannot_tell_is_an_error_with_the_override(project, rule):
    program, rules = exported(npu=U85, mode="Dedicated_Sram"), f"{rule}\nmax-flash = 99999"
    check = checked(project, rules, program, U85).check(rule.split()[0])
    assert check["status"] == "error" and "tflite" not in json.dumps(check)
    assert checked(project, "\n".join([rules, *check["code"]]), program, U85)["verdict"] == "pass"


def test_ports_scales_and_layout(project):
    rules = 'same-io = true\nfully-quantized = true\nio-types = ["float32"]\nmax-output-scale = 0.1'
    checked(project, rules)
    project.commit()
    assert checked(project, rules, exported(scale=0.06), U55, "", *BASE)["verdict"] == "pass"
    report = checked(project, rules, exported(scale=0.2, order=(0, 2, 1)), U55, "", *BASE)
    assert [report.check(rule)["status"] for rule in ("same-io", "max-output-scale")] == [
        "fail"
    ] * 2
    report = checked(project, rules, exported(floats=False))
    assert report.check("max-output-scale")["status"] == "error"
    assert "QuantizeInputs" in checked(project, 'io-types = "int8"').check("io-types")["advice"][0]


def test_the_arena_holds_both_pools_unless_the_other_has_a_limit(project):
    alone = checked(project, "max-arena = 4000\nmax-temp-pool = 4000")
    assert alone["verdict"] == "pass" and alone.result()["metrics"]["scratch_bytes"] == 4000
    for rules in ("max-arena = 4000", "max-arena = 4000\n[warnings]\nmax-temp-pool = 4000"):
        both = checked(project, rules).check("max-arena")
        assert (both["status"], both["value"]) == ("fail", alone.check("max-arena")["value"] + 4000)
    assert checked(project, "max-temp-pool = 3999")["verdict"] == "fail"


CMAKE = f"""set(IO {QUANTIZE})  # "{TOPK}"
set(OPS "${{IO}},aten::topk" CACHE STRING "The kernels")
string(APPEND OPS ",{DEQUANTIZE}")
"""


@pytest.mark.parametrize(
    ("value", "file", "text"),
    [
        ('{ from = "CMakeLists.txt", name = "OPS" }', "CMakeLists.txt", CMAKE),
        (
            '{ from = "b.sh", name = "OPS" }',
            "b.sh",
            f'cmake -DOPS="{QUANTIZE},{DEQUANTIZE},aten::topk" .',
        ),
        (
            '"ops.yaml"',
            "ops.yaml",
            f"- op: topk\n# - op: topk.values\n- func: {QUANTIZE}(Tensor a)\n- op: {DEQUANTIZE}\n",
        ),
    ],
    ids=range(3),
)
def test_a_selective_build_that_lacks_a_kernel(project, value, file, text):
    project.write(file, text)
    rule = f"executorch-kernels = {value}"
    check = checked(project, rule, exported(TOPK)).check("executorch-kernels")
    assert [op["type"] for op in check["ops"]] == [TOPK] and "overload" in check["advice"][0]
    project.write(file, (text if "yaml" in file else "") + check["code"][0])
    assert project.check()["verdict"] == "pass"
    project.write(file, "")
    assert project.run("hook", file).returncode > 0


def test_kernels_from_a_library_that_is_linked_whole(project):
    project.write("a.cmake", "set(OPS aten::add.out)")
    rule = 'executorch-kernels = { from = "a.cmake", name = "OPS" }'
    also = checked(project, rule).check("executorch-kernels")["advice"][0].split("`")[-4]
    rule = rule.replace(" }", f", {also} }}")
    assert checked(project, rule)["verdict"] == "pass"
    check = checked(project, rule, exported(TOPK)).check("executorch-kernels")
    assert check["code"] == [f'set(OPS "aten::add.out,{TOPK}")']
    project.write("ops.yaml", "- op: add.out")
    rule = f'executorch-kernels = {{ from = "ops.yaml", also = ["{DEQUANTIZE}"] }}'
    advice = checked(project, rule).check("executorch-kernels")["advice"][0]
    assert f'also = ["{DEQUANTIZE}", "{QUANTIZE}"]' in advice
    nameless = checked(project, 'executorch-kernels = { from = "a.cmake" }')
    assert "as `name`" in nameless.check("executorch-kernels")["message"]


@pytest.mark.parametrize(
    ("entry", "status"),
    [
        ("- {op: topk.values}", "pass"),
        ("- 'op' : topk.values", "pass"),
        ("- op:\N{NO-BREAK SPACE}topk.values", "error"),
        ("- op:\n    topk.values", "error"),
    ],
)
def test_an_entry_of_a_yaml_list_is_read_or_named(project, entry, status):
    project.write("ops.yaml", f"- op: {QUANTIZE}\n- op: {DEQUANTIZE}\n{entry}\n")
    report = checked(project, 'executorch-kernels = "ops.yaml"', exported(TOPK))
    check = report.check("executorch-kernels")
    assert check["status"] == status
    assert ("line 3 of `ops.yaml`" in check["message"]) == (status == "error")


def test_a_kernel_that_only_some_builds_have_is_an_error(project):
    project.write("a.cmake", f'{CMAKE}if(BIG)\n  string(APPEND OPS ",{TOPK}")\nendif()')
    rule = 'executorch-kernels = { from = "a.cmake", name = "OPS" }'
    assert checked(project, rule)["verdict"] == "pass"
    assert checked(project, rule, exported(TOPK))["verdict"] == "error"


def test_weights_in_another_file_count_and_must_be_there(project):
    program, rule = exported(external="key"), "max-flash-growth = 0"
    project.write("other.ptd", programs.weights("another"))
    assert "`key`" in checked(project, rule, program).check("readable")["message"]
    project.write("data.ptd", data := programs.weights("key"))
    assert project.check().result()["metrics"]["flash_bytes"] == len(program) + len(data)
    project.commit()
    project.write("data.ptd", data + bytes(16))
    assert project.run("hook", "data.ptd").returncode == 1


def test_an_array_of_a_program_a_total_init_and_explain(project):
    project.write("m.pte", exported(npu=U85, mode="Sram_Only"))
    project.write("m_pte.h", zoo.as_c_array(exported(npu=U85, mode="Sram_Only")))
    assert project.run("init").returncode == 0
    policy = (project.path / "mlia-gate.toml").read_text()
    assert "no-new-cpu-ops" in policy and 'memory-mode = "Sram_Only"' in policy
    assert QUANTIZE in project.run("explain", "m.pte").stdout
    total = '[[totals]]\nname = "all"\nmodels = "m*"\nmax-flash = 9999'
    project.write("mlia-gate.toml", f"{policy}\n{total}")
    assert project.check().checks("max-flash", "all")[0]["value"] < 2 * len(exported())
    project.write("m.pte", exported(npu=U85, mode="Sram_Only", scratch=4016))
    assert project.check().check("up-to-date")["status"] == "fail"


@pytest.mark.parametrize(("name", "words"), [("m.pt2", "runs code"), ("m.tosa", "nobody flashes")])
def test_formats_that_stay_unread_say_why(project, name, words):
    project.write(name, "data")
    assert words in project.check(name).check("readable")["message"]


def test_every_cut_of_a_real_export_is_an_error(shared):
    for name in ("u55_float_io.pte", "u55_inline_payload.pte", "portable_float.pte"):
        data = (shared / "cases/executorch" / name).read_bytes()
        for size in range(0, len(data) - 16, 97):
            with pytest.raises(GateError):
                networks.read(data[:size])


@given(st.integers(8, len(exported(TOPK)) - 1), st.integers(0, 255))
def test_a_changed_byte_gives_a_program_or_a_clear_error(place, byte):
    data = bytearray(exported(TOPK))
    data[place] = byte
    with contextlib.suppress(GateError):
        assert networks.read(bytes(data)).size == len(data)
