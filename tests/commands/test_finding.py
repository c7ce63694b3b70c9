"""Models that a wildcard could pass over: absent ones, other formats, and what arrays take in."""

import json
import re

import pytest
import zoo
from conftest import Project

BASE = ("--base", "main")
RULE = "max-cpu-ops = 0"
POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n"


def listing(project, *patterns, rule=RULE):
    text = f'models = {json.dumps(patterns)}\ntargets = "ethos-u55-128"\nrules.{rule}'
    project.write("mlia-gate.toml", text)


def suggested(message):
    return json.loads(re.search(r'add `(".*?")` to `models`', message)[1])


def numbers(model):
    return zoo.as_c_array(model).partition("{")[2].rpartition("}")[0]


@pytest.fixture
def sparse(project):
    for name in ("models/a/x.tflite", "models/b/deep/y.tflite"):
        project.write(name, zoo.GOOD)
    listing(project, "models/**/*.tflite")
    project.commit()
    project.git("sparse-checkout", "set", "models/a")
    return project


@pytest.mark.parametrize("patterns", [["models/**/*.tflite"], ["models/a", "models/b/*/*.tflite"]])
@pytest.mark.parametrize("options", [(), BASE])
def test_a_sparse_checkout_that_lacks_a_model(sparse, patterns, options):
    listing(sparse, *patterns)
    report = sparse.check(*options)
    (error,) = report["errors"]
    assert suggested(error) == "!models/b"
    assert not options or report["changes"]["removed"] == []
    listing(sparse, *patterns, suggested(error))
    assert sparse.check(*options)["verdict"] == "pass"


def test_the_hook_does_not_mind_what_a_sparse_checkout_lacks(sparse):
    for touched in ("models/a/x.tflite", "mlia-gate.toml"):
        done = sparse.run("hook", touched)
        assert (done.returncode, "Passed: 1 model" in done.stdout) == (0, True)


@pytest.fixture
def with_submodule(project, tmp_path):
    inner = Project(tmp_path / "inner")
    inner.write("nets/m.tflite", zoo.REGRESSED)
    inner.commit()
    project.write("models/a.tflite", zoo.GOOD)
    project.commit()
    project.git("-c", "protocol.file.allow=always", "submodule", "add", inner.path, "models/zoo")
    project.commit()
    project.git("submodule", "deinit", "--all")
    return project


@pytest.mark.parametrize(
    "pattern", ["**/*.tflite", "models", "models/*/nets/*", "models/zoo/nets/*.tflite"]
)
def test_a_submodule_under_a_pattern_that_is_not_checked_out(with_submodule, pattern):
    project = with_submodule
    listing(project, "models/a.tflite", pattern)
    (error,) = project.check()["errors"]
    assert suggested(error) == "!models/zoo"
    for touched in ("models/a.tflite", "mlia-gate.toml"):
        assert project.run("hook", touched).returncode == 0
    assert project.run("hook", "models/zoo").returncode == 2
    listing(project, "models/a.tflite", pattern, suggested(error))
    assert project.check()["verdict"] == "pass"


@pytest.mark.parametrize("patterns", [["models/*.tflite"], ["**/*.tflite", "!**/zoo/**"]])
def test_a_submodule_that_no_pattern_enters_is_no_concern(with_submodule, patterns):
    listing(with_submodule, *patterns)
    assert with_submodule.check()["verdict"] == "pass"


def test_init_leaves_out_a_submodule_that_is_not_checked_out(with_submodule):
    done = with_submodule.run("init")
    assert (done.returncode, "Left out `models/zoo`" in done.stdout) == (0, True)


def test_a_model_that_is_replaced_by_one_in_another_format(project):
    for name in ("m/a.tflite", "m/kws.tflite"):
        project.write(name, zoo.GOOD)
    project.write("m/kws.onnx", "\x08\x07\x12")
    listing(project, "m/*")
    project.commit()
    report = project.check()
    assert (report["verdict"], "`m/kws.onnx`" in report["notes"][0]) == ("pass", True)
    project.git("rm", "m/kws.tflite")
    check = project.check(*BASE).check("readable", "m/kws.onnx")
    assert check["status"] == "error"
    assert project.run("hook").returncode == 2
    listing(project, "m/*", suggested(check["message"]))
    assert project.check(*BASE)["verdict"] == "pass"
    assert project.check(*BASE, "--base-policy")["verdict"] == "pass"


def test_the_hook_sees_a_new_model_in_another_format(project):
    project.write("m/a.tflite", zoo.GOOD)
    listing(project, "m/*")
    project.commit()
    project.write("m/b.pt2", "")
    assert project.run("hook", "m/b.pt2").returncode == 2


@pytest.mark.parametrize("suffix", ["ino", "hxx", "inc", "inl", "c++"])
def test_an_array_in_any_kind_of_c_file(project, suffix):
    project.write(f"src/model.{suffix}", zoo.as_c_array(zoo.REGRESSED))
    project.write("src/ok.tflite", zoo.GOOD)
    listing(project, "src/*", rule="max-cpu-ops = 0")
    assert project.check().check("max-cpu-ops", f"src/model.{suffix}")["status"] == "fail"


def as_strings(model):
    return '"' + "".join(f"\\x{byte:02x}" for byte in model) + '"\n'


# The C file, the file that it names, and how the model is written there.
TAKEN_IN = {
    "include": ('const char m[] = {\n#include "m.inc"\n};', "src/m.inc", numbers),
    "far include": ('char m[] = { // x\r\n # include "../d/m.txt"\r\n};', "d/m.txt", numbers),
    "in a branch": ('char m[] = {\n#ifdef A\n#include "m.x"\n#endif\n};', "src/m.x", numbers),
    "braces": ('char m[] =\n#include "m.x"\n;', "src/m.x", lambda m: f"{{{numbers(m)}}}"),
    "strings": ('char m[] =\n#include "m.x"\n;', "src/m.x", as_strings),
    "embed": ('char m[] = {\n#embed "../d/m.tflite"\n};', "d/m.tflite", bytes),
    "embed <>": ("char m[] = {\n#embed <m.bin> suffix(,)\n};", "src/m.bin", bytes),
    "INCBIN": ('#include "incbin.h"\nINCBIN(model, "d/m.bin");', "d/m.bin", bytes),
    "typed INCBIN": ('#define F "m.bin"\nINCBIN(unsigned char, model,\n F);', "src/m.bin", bytes),
    "assembler": ('asm(".balign 16\\n" ".incbin \\"d/m.bin\\"\\n");', "d/m.bin", bytes),
}


@pytest.mark.parametrize("form", TAKEN_IN)
def test_a_model_that_an_array_takes_in(project, form):
    source, name, written = TAKEN_IN[form]
    project.write("src/model.cc", source)
    project.write(name, written(zoo.GOOD))
    listing(project, "src/*", rule="no-new-cpu-ops = true")
    project.commit()
    assert project.check(*BASE).check("no-new-cpu-ops", "src/model.cc")["status"] == "pass"
    project.write(name, written(zoo.REGRESSED))
    assert project.check(*BASE).check("no-new-cpu-ops")["status"] == "fail"
    assert project.check("src/model.cc", *BASE).check("no-new-cpu-ops")["status"] == "fail"
    done = project.run("hook", name)
    assert (done.returncode, "no-new-cpu-ops" in done.stdout) == (1, True)
    project.write(name, written(bytes(8) + zoo.GOOD[8:]))
    assert project.check(*BASE).check("readable", "src/model.cc")["status"] == "error"
    assert project.run("hook", name).returncode == 2


def test_an_array_that_changes_to_another_file_is_compared_with_what_it_had(project):
    project.write("d/v1.bin", zoo.GOOD)
    project.write("d/v2.bin", zoo.REGRESSED)
    project.write("src/model.c", 'INCBIN(model, "d/v1.bin");')
    listing(project, "src", rule="no-new-cpu-ops = true")
    project.commit()
    project.write("src/model.c", 'INCBIN(model, "d/v2.bin");')
    assert project.check(*BASE).check("no-new-cpu-ops")["status"] == "fail"


@pytest.mark.parametrize("name", ["src/model.cc", "store/linked.txt"])
@pytest.mark.parametrize("then", ["status", "add", "update-index --assume-unchanged"])
def test_an_emptied_array_is_told_from_the_plain_code_around_it(project, name, then):
    for number, each in enumerate(("src/model.cc", "store/linked.txt", "src/kept.cc")):
        project.write(each, zoo.as_c_array(zoo.classifier(seed=number)))
    (project.path / "src/link.cc").symlink_to("../store/linked.txt")
    project.write("src/main.c", "int main() {}")
    project.policy("no-flex-ops = true", "src/*", ["cortex-m"])
    project.commit()
    assert project.check(*BASE)["verdict"] == "pass"
    project.write(name, "int main() {}")
    project.git(*then.split(), name)
    report = project.check(*BASE)
    assert report == project.check(*BASE, "--no-cache")
    (error,) = (each for each in report.checks("readable") if each["status"] == "error")
    assert "held a model" in error["message"]


def test_a_vendored_sdk_is_passed_over(project):
    files = {
        "sdk/incbin.h": '/* INCBIN(Icon, "m.tflite"); */\n#define INCBIN(NAME, FILE) \\\n'
        '  __asm__(".incbin \\"" FILE "\\"\\n")\n',
        "sdk/fft.c": 'const short t[] = {\n#include "twiddle.inc"\n#include "built.inc"\n};',
        "sdk/twiddle.inc": "1, 2, 3, 4, 5, 6, 7, 8, 9,",
        "sdk/logo.c": 'INCBIN(logo, "logo.png");',
        "sdk/logo.png": b"\x89PNG\r\n\x1a\n" + bytes(99),
        "app/main.cc": 'extern "C" {\n#include "model.h"\n}\n',
        "app/model.h": zoo.as_c_array(zoo.GOOD),
    }
    for name, content in files.items():
        project.write(name, content)
    project.policy("no-flex-ops = true", "**", ["cortex-m"])
    report = project.check()
    assert (report["verdict"], {r["model"] for r in report["results"]}) == ("pass", {"app/model.h"})


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ('INCBIN(a, "a.tflite"); INCBIN(b, "b.tflite");', "2 models"),
        ('char m[] = {\n#include "gone.tflite.inc"\n};', "`gone.tflite.inc`"),
    ],
)
def test_what_an_array_takes_in_is_not_guessed(project, source, words):
    for name in "ab":
        project.write(f"src/{name}.tflite", zoo.GOOD)
    project.write("src/models.c", source)
    listing(project, "src/*")
    message = project.check().check("readable", "src/models.c")["message"]
    assert words in message
    listing(project, "src/*", suggested(message))
    assert project.check()["verdict"] == "pass"


def test_an_array_takes_in_nothing_from_outside_the_repository(project, tmp_path):
    (tmp_path / "secret.bin").write_bytes(zoo.with_operator("Hunter2"))
    project.write("src/a.c", 'INCBIN(a, "../../secret.bin");')
    project.write("src/b.c", 'INCBIN(b, "link.bin");')
    (project.path / "src/link.bin").symlink_to(tmp_path / "secret.bin")
    listing(project, "src/*")
    project.commit()
    done = project.run("check", "--json", "-")
    assert (done.returncode, "Hunter2" in done.stdout) == (2, False)


@pytest.mark.parametrize(
    "now",
    [
        zoo.as_c_array(bytes(8) + zoo.GOOD[8:]),
        "const int8_t tensor_data1[4] = {1, 2, 3, 4};\nTfLiteStatus tflite_learn_5_init() {}",
    ],
    ids=["damaged", "compiled to code"],
)
def test_a_c_file_that_held_a_model_and_holds_none(project, now):
    project.write("m/ok.tflite", zoo.wide(8))
    project.write("m/model.cc", zoo.as_c_array(zoo.GOOD))
    listing(project, "m/*")
    project.commit()
    project.write("m/model.cc", now)
    report = project.check(*BASE)
    check = report.check("readable", "m/model.cc")
    assert (check["status"], report["changes"]["removed"]) == ("error", [])
    assert project.run("hook", "m/model.cc").returncode == 2
    listing(project, "m/*", suggested(check["message"]))
    assert project.check(*BASE)["verdict"] == "pass"
    listing(project, "m/*")
    (project.path / "m/model.cc").unlink()
    report = project.check(*BASE)
    assert (report["verdict"], report["changes"]["removed"]) == ("pass", ["m/model.cc"])


@pytest.mark.parametrize(
    ("model", "pointer"),
    [("m.tflite",) * 2, ("m.cc",) * 2, ("m.keras",) * 2, ("m", "m/variables/variables.index")],
)
def test_a_git_lfs_pointer_is_named_in_every_format(project, model, pointer):
    project.write("m/saved_model.pb", "")
    project.write(pointer, POINTER)
    message = project.check(model).check("readable")["message"]
    assert f"`{pointer.rpartition('/')[2]}` is a Git LFS pointer" in message
