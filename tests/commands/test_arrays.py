"""What firmware links: arrays of uncompiled models, their declarations, and generated code."""

import json
import os
import shutil
import subprocess
import sys
import tomllib

import pytest
import zoo
from builder import Net, classifier
from conftest import need
from programs import DEQUANTIZE, QUANTIZE, exported
from snippets import waiver

from mlia_gate.engines import installed

BASE = ("--base", "main")
U55, M55 = "ethos-u55-128", "cortex-m55"
FLEX, RATIO = "no-flex-ops = true", "min-npu-ratio = 0.5"
NPU_ONLY = "void f() { tflite::MicroMutableOpResolver<1> ops; ops.AddEthosU(); }"
RETRAINED = classifier(2, seed=1)
array = zoo.as_c_array


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    return zoo.vela(zoo.GOOD, tmp_path_factory.mktemp("vela"))[0]


def repository(project, files, rules=FLEX, targets=(U55,), top=""):
    project.policy(rules, "**", targets, top)
    for name, content in files.items():
        project.write(name, content)
    project.commit()


def targets_of(report, model):
    return [r["target"] for r in report["results"] if r["model"] == model and r["target"]]


def paste(project, lines):
    policy = project.path / "mlia-gate.toml"
    policy.write_text("\n".join([policy.read_text(), *lines, ""]))


def test_an_uncompiled_array_fails_on_an_npu_and_both_remedies_work(project, compiled):
    rules = f'{RATIO}\nop-resolver = "main.cc"'
    repository(project, {"m.cc": array(zoo.GOOD), "main.cc": NPU_ONLY}, rules)
    report = project.check("--what-if")
    check = report.check("compiled-for-target")
    assert (report["verdict"], report.result()["metrics"]["npu_ratio"]) == ("fail", 1)
    assert f"vela --accelerator-config {U55}" in check["advice"][0]
    assert project.run("hook", "m.cc").returncode == 1
    project.write("m.cc", array(compiled))
    assert project.check()["verdict"] == "pass"
    project.write("m.cc", array(zoo.GOOD))
    paste(project, check["code"])
    report = project.check()
    assert report.checks("compiled-for-target") == []
    assert report.check("op-resolver", target="cortex-m")["status"] == "fail"


def test_a_file_that_takes_in_an_uncompiled_model_is_such_an_array(project):
    repository(project, {"m.tflite": zoo.GOOD, "net.c": 'INCBIN(net, "m.tflite");'})
    report = project.check()
    assert report.check("compiled-for-target", "net.c")["status"] == "fail"
    assert report.checks("compiled-for-target", "m.tflite") == []


def test_an_uncompiled_array_is_judged_only_where_there_is_no_npu(project):
    files = {"m.tflite": zoo.GOOD, "m.cc": array(zoo.GOOD)}
    repository(project, files, f"{RATIO}\nmax-flash = 99999", (U55, M55))
    report = project.check(*BASE)
    assert report["verdict"] == "pass"
    assert (targets_of(report, "m.cc"), targets_of(report, "m.tflite")) == ([M55], [U55, M55])
    assert f"not judged on `{U55}`" in report.result(None, "m.cc")["notes"][0]
    assert project.check("--target", U55)["verdict"] == "fail"


def test_an_array_that_was_compiled_cannot_slip_onto_the_cpu(project, compiled):
    repository(project, {"m.cc": array(compiled)}, targets=(U55, M55))
    project.write("m.cc", array(zoo.GOOD))
    check = project.check(*BASE).check("compiled-for-target", target=M55)
    assert (check["status"], "it was compiled on main" in check["message"]) == ("fail", True)
    project.policy(FLEX, "**", [M55])
    assert project.check(*BASE)["verdict"] == "pass"


def test_the_built_in_policy_and_explain_show_what_vela_would_give(project):
    project.write("m.cc", array(zoo.GOOD))
    for options in ([], ["--target", "ethos-u55-256"]):
        report = project.check("m.cc", *options)
        assert report["verdict"] == "pass"
        assert "would run on the CPU alone" in report.result("ethos-u55-256")["notes"][0]
    project.policy(FLEX, "*.cc")
    done = project.run("explain", "m.cc")
    assert (done.returncode, "would run on the CPU alone" in done.stdout) == (0, True)


def test_a_waiver_covers_it_and_the_bases_policy_outlives_its_removal(project):
    repository(project, {"m.cc": array(zoo.GOOD)})
    paste(project, [waiver("compiled-for-target", model="m.cc")])
    assert project.check().check("compiled-for-target")["status"] == "waived"
    (project.path / "mlia-gate.toml").unlink()
    assert project.check("m.cc", *BASE, "--base-policy")["verdict"] != "pass"


@pytest.mark.parametrize("targets", [[U55], [M55, U55]], ids=["an NPU", "both"])
def test_an_array_that_the_bytes_show_to_be_velas_input(project, compiled, targets):
    files = {"a.tflite": zoo.GOOD, "k.cc": array(zoo.GOOD), "k_vela.cc": array(compiled)}
    repository(project, files, "max-npu-latency = '1 s'", targets)
    whole = project.check()
    assert (whole["verdict"], targets_of(whole, "k.cc")) == ("pass", targets)
    assert targets_of(project.check("k.cc"), "k.cc") == targets
    assert project.run("hook", "k.cc").returncode == 0
    for index in (1, 2):
        project.run("check", "--shard", f"{index}/2", "--json", f"../{index}.json")
    merged = project.run("report", "../1.json", "../2.json", "--json", "-")
    assert json.loads(merged.stdout) == whole


def test_a_like_name_does_not_make_an_array_velas_input_and_source_does(project, compiled):
    repository(project, {"k.cc": array(RETRAINED), "k_vela.cc": array(compiled)})
    assert project.check().check("compiled-for-target", "k.cc")["status"] == "fail"
    paste(project, ["[[overrides]]", 'models = "k_vela.cc"', 'source = "k.cc"'])
    assert project.check()["verdict"] == project.check("k.cc")["verdict"] == "pass"


def test_the_hook_judges_an_array_again_when_its_compiled_file_changes(project, compiled, tmp_path):
    repository(project, {"k.cc": array(zoo.GOOD), "k_vela.tflite": compiled})
    project.write("k_vela.tflite", zoo.vela(RETRAINED, tmp_path / "vela")[0])
    project.git("add", "-A")
    assert "uncompiled" in project.run("hook").stdout
    project.git("rm", "-f", "k_vela.tflite")
    assert project.run("hook").returncode == 1


def test_the_hook_judges_an_array_again_when_a_namesake_takes_its_place(project, compiled):
    repository(project, {"k.cc": array(zoo.GOOD), "k_vela.cc": array(compiled)})
    project.write("other/k.tflite", zoo.GOOD), project.git("add", "-A")
    assert (project.run("hook").returncode, project.run("check").returncode) == (1, 1)


def test_the_hook_does_not_fail_an_array_whose_compiled_file_is_not_built(project):
    repository(project, {"k.cc": array(zoo.GOOD), ".gitignore": "out"})
    project.write(
        "mlia-gate.toml",
        f'models = ["k.cc", "out/k_vela.tflite"]\ntargets = ["{U55}"]\nrules.{FLEX}',
    )
    project.git("add", "-A")
    assert project.run("hook").returncode == 0


def test_an_array_of_what_vela_left_on_the_cpu(project, tmp_path):
    repository(project, {"f.cc": array(zoo.vela(classifier(type="float32"), tmp_path / "f")[0])})
    assert project.check()["verdict"] == "pass"
    net = Net()  # only a U85 takes this stride
    strided = net.build(net.conv(net.input([1, 32, 32, 16]), 64, kernel=9, stride=4))
    project.write("f.cc", array(zoo.vela(strided, tmp_path / "s")[0]))
    assert project.check()["verdict"] == "pass"
    project.policy(FLEX, "**", ["ethos-u85-256"])
    assert "left on the CPU" in project.check().check("compiled-for-target")["message"]
    assert project.run("hook", "f.cc").returncode == 1
    (project.path / "mlia-gate.toml").unlink()
    done = project.run("init", "--target", "ethos-u85-256")
    assert (done.returncode, "`compiled-for-target`, which is waived" in done.stdout) == (0, True)


@pytest.mark.parametrize("on", ["", f'on = ["{U55}"]'], ids=["all targets", "the NPU"])
def test_a_total_on_an_npu_is_not_short_of_an_uncompiled_array(project, on):
    total = '[[totals]]\nname = "all"\nmodels = "*.cc"\nmax-flash = 99999\n'
    repository(project, {"m.cc": array(zoo.GOOD)}, f"{FLEX}\n{total}{on}", (U55, M55))
    check = project.check().check("max-flash", "all", U55)
    assert (check["status"], "uncompiled" in check["message"]) == ("error", True)
    project.policy(f"{FLEX}\n{total}{check['code'][0]}", "**", (U55, M55))
    assert project.check().check("max-flash", "all")["value"] == len(zoo.GOOD)


def after_init(project, files, *options):
    for name, content in files.items():
        project.write(name, content)
    done = project.run("init", *options)
    assert done.returncode == 0, done.stdout + done.stderr
    text = (project.path / "mlia-gate.toml").read_text()
    assert "compiled-for-target" not in text and "!" not in text
    return tomllib.loads(text), project.check()


@pytest.mark.parametrize(
    ("given", "usual", "used"),
    [([], ["cortex-m"], "cortex-m"), ([U55, M55], [M55, U55], M55)],
    ids=["no target", "both"],
)
def test_init_puts_an_uncompiled_array_on_a_cortex_m(project, given, usual, used):
    files = {"m.tflite": zoo.GOOD, "m.cc": array(zoo.GOOD)}
    policy, report = after_init(project, files, *(f"--target={name}" for name in given))
    assert (policy["targets"], targets_of(report, "m.cc")) == (usual, [used])
    assert report["verdict"] == "pass"


def test_init_with_an_array_beside_a_compiled_one(project, compiled):
    _, report = after_init(project, {"k.cc": array(zoo.GOOD), "k_vela.cc": array(compiled)})
    assert (targets_of(report, "k.cc"), targets_of(report, "k_vela.cc")) == ([M55], [U55])


def test_init_does_not_overrule_the_target_for_an_uncompiled_array(project):
    project.write("m.cc", array(zoo.GOOD))
    done = project.run("init", f"--target={U55}")
    assert "`m.cc` fails `compiled-for-target`, which is waived" in done.stdout
    assert targets_of(project.check(), "m.cc") == [U55]


SOURCES = {
    "an array": {"k.cc": array(RETRAINED)},
    "a file that is taken in": {"k.c": 'INCBIN(k, "net.bin");', "net.bin": RETRAINED},
    "another extension": {"k.tfl": RETRAINED},
}


@pytest.mark.parametrize("files", SOURCES.values(), ids=SOURCES)
def test_the_commands_for_a_stale_array_work_on_any_source(project, compiled, files):
    pin = f'vela-version = "{installed.version(installed.VELA)}"'
    project.policy(FLEX, "k*", top=pin)
    for name, content in (files | {"k_vela.cc": array(compiled)}).items():
        project.write(name, content)
    commands = project.check().check("up-to-date", "k_vela.cc")["code"]
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    for command in commands:
        subprocess.run(
            command, shell=True, check=True, cwd=project.path, env=os.environ | {"PATH": path}
        )
    project.write("k_vela.cc", array((project.path / "output/k_vela.tflite").read_bytes()))
    assert project.check()["verdict"] == "pass"


@pytest.mark.parametrize(
    ("text", "output", "words"),
    [
        (array(zoo.GOOD), "m.cc", "not the name of a `.tflite`"),
        ("int x;", "m.tflite", "no model"),
        (array(zoo.GOOD[:99]), "m.tflite", "`m.cc`: "),
    ],
    ids=["over the array", "no model", "a torn model"],
)
def test_extract_writes_nothing_but_a_whole_model(project, text, output, words):
    project.write("m.cc", text)
    done = project.run("extract", "m.cc", output)
    assert (done.returncode, words in done.stderr) == (2, True), done.stderr
    assert [path.read_text() for path in project.path.iterdir()] == [text]


BYTES = ", ".join(map(str, zoo.GOOD))
PLACED = {
    "before": '__attribute__((section("npu"), aligned(16))) unsigned char m[]',
    "after": 'alignas(16) unsigned char m[] __attribute__((__section__("npu")))',
    "standard": '[[gnu::section("npu")]] alignas(16) unsigned char m[]',
    "a macro": '#define IN(x) __attribute__((section(x)))\nalignas(16) char m[] IN("npu")',
    "earlier": 'extern char m[] __attribute__((section("npu")));\nalignas(16) char m[]',
}


def declared(project, declaration, name="m.cc"):
    project.write(name, f"{declaration} = {{\n{BYTES}\n}};\n")
    project.policy("aligned-const-array = true", name, [M55])
    return project.check().check("aligned-const-array")


@pytest.mark.parametrize("declaration", PLACED.values(), ids=PLACED)
def test_an_array_that_names_a_section_need_not_be_const(project, declaration):
    check = declared(project, declaration)
    assert (check["status"], "linker script" in check["message"]) == ("pass", True)


def test_the_section_of_another_variable_does_not_count(project):
    other = 'char other[4] __attribute__((section("npu")));\n'
    check = declared(project, f'{other}alignas(16) char m[] __attribute__((deprecated("section")))')
    assert "copied to RAM" in check["message"]


ALIGNED = "__attribute__((aligned(16)))"
SECTION = '__attribute__((section("a b")))'
MENDED = {
    "a section": (
        'static unsigned char m[] __attribute__((section("a b"), aligned(4), used))',
        f"static unsigned char m[] {SECTION} __attribute__((used)) {ALIGNED}",
    ),
    "const": (f"{SECTION} const unsigned char m[]", f"const unsigned char m[] {SECTION} {ALIGNED}"),
    "no section": (
        "[[gnu::used]] unsigned char m[]",
        f"[[gnu::used]] const unsigned char m[] {ALIGNED}",
    ),
    "linkage": (
        'extern "C" const unsigned char m[]',
        f'extern "C" const unsigned char m[] {ALIGNED}',
    ),
}


@pytest.mark.parametrize(("declaration", "mended"), MENDED.values(), ids=MENDED)
def test_a_suggested_declaration_keeps_every_attribute(project, declaration, mended):
    check = declared(project, declaration)
    assert check["code"] == [f"{mended} = {{"]
    assert "section" not in declaration or "RAM" not in check["message"]
    assert declared(project, mended)["status"] == "pass"
    need(shutil.which("g++"), "g++")
    subprocess.run(["g++", "-fsyntax-only", "-Werror", "m.cc"], cwd=project.path, check=True)


EON = """namespace {
enum used_operators_e { OP_SOFTMAX, OP_LAST };
const int8_t weights[4] = { 1, 2, 3, 4 };
TensorInfo_t tensorData[] = { { kTfLiteMmapRo, kTfLiteInt8, (int32_t*)weights } };
}
"""


@pytest.mark.parametrize("name", ["tflite-model/tflite_learn_3_compiled.cpp", "net.cc"])
def test_the_output_of_the_eon_compiler_is_an_error_until_it_is_left_out(project, name):
    repository(project, {"m.tflite": zoo.GOOD})
    project.write(name, EON)
    project.git("add", "-A")
    check = project.check(*BASE).check("readable", name)
    assert check["status"] == "error"
    assert "EON compiler" in check["message"] and f"!{name}" in check["message"]
    assert "EON compiler" in project.check(name).check("readable")["message"]
    assert project.run("hook").returncode == 2
    project.write("mlia-gate.toml", f'models = ["**", "!{name}"]\nrules.{FLEX}')
    project.git("add", "-A")
    assert (project.check(*BASE)["verdict"], project.run("hook").returncode) == ("pass", 0)
    (project.path / "mlia-gate.toml").unlink()
    done = project.run("init")
    assert (done.returncode, "EON compiler" in done.stdout) == (0, True)


def test_a_name_or_a_comment_does_not_make_a_file_the_eon_compilers(project):
    files = {"m.tflite": zoo.GOOD, "vm_compiled.cpp": "int x;", "notes.cpp": f"/* {EON} */"}
    repository(project, files)
    assert project.check()["verdict"] == "pass"


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("a.cmake", f'set(OPS "aten::add.out,{QUANTIZE}")\nlist(APPEND OPS {DEQUANTIZE} a::b.c)'),
        ("build.sh", f'cmake -DOPS="aten::add.out,{QUANTIZE} {DEQUANTIZE};a::b.c"'),
    ],
    ids=["cmake", "a script"],
)
def test_a_kernel_list_with_two_kinds_of_separator_loses_kernels(project, file, text):
    project.write("m.pte", exported())
    project.write(file, text)
    project.policy(f'executorch-kernels = {{ from = "{file}", name = "OPS" }}', "*.pte")
    check = project.check().check("executorch-kernels")
    assert (check["status"], "commas alone" in check["advice"][0]) == ("fail", True)
    assert "a::b.c" in check["code"][0] and "also" not in "".join(check["advice"])
    project.write(file, check["code"][0])
    assert project.check()["verdict"] == "pass"
