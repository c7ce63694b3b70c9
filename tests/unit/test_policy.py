"""Reading a policy, and finding its models."""

import json
import os
import tomllib

import jsonschema
import pytest
import zoo
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

import mlia_gate
from mlia_gate.data import units
from mlia_gate.errors import GateError
from mlia_gate.policy import load
from mlia_gate.policy.keys import schema
from mlia_gate.policy.settings import settings_of
from mlia_gate.rules.table import RULES

HEAD = 'models = ["*.tflite"]\ntargets = ["ethos-u55-128"]\n'
RULE = "[rules]\nno-flex-ops = true\n"
WAIVER = HEAD + RULE + '[[waivers]]\nmodel = "a.tflite"\nreason = "x"\n'


def read(project, text):
    return load.named(str(project.write("mlia-gate.toml", text)))


def found(project, *patterns):
    project.write("mlia-gate.toml", f"models = {json.dumps(patterns)}\n{RULE}")
    report = mlia_gate.check(policy=project.path / "mlia-gate.toml", figures=False)
    return [result.model for result in report.results], report


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (HEAD + "[rules]\nmin_npu_ratio = 0.9", ["rules.min_npu_ratio", "`min-npu-ratio`"]),
        (HEAD + "[rules]\nmin-npu-ratio = 95", ['"95%"', "0.95"]),
        (HEAD + '[rules]\nmin-npu-ratio = "101%"', ["0%"]),
        (HEAD + "[rules]\nmin-npu-ratio = true", ["ratio such as"]),
        (HEAD + "[rules]\nmin-npu-ratio = nan", ["ratio such as"]),
        (HEAD + '[rules]\nmin-npu-ratio = "0,9"', ["0.95"]),
        (HEAD + '[rules]\nmax-sram = "512 KB"', ['"512 KiB"', '"512 kB"']),
        (HEAD + '[rules]\nmax-sram = "512K"', ['"512 KiB"', '"512 kB"']),
        (HEAD + "[rules]\nmax-sram = -1", ["size such as"]),
        (HEAD + "[rules]\nmax-sram = 1.5", ["whole number"]),
        (HEAD + "[rules]\nmax-sram = 512 KiB", ["line 4", "quotes"]),
        (HEAD + "[rules]\nmax-npu-latency = 20", ['"20 ms"']),
        (HEAD + '[rules]\nno-flex-ops = "true"', ["without quotes"]),
        (HEAD + '[rules]\nio-types = ["int88"]', ["`int8`"]),
        (HEAD + "[rules]\nio-types = []", ["at least one"]),
        (HEAD, ["there is no rule"]),
        (HEAD + "[rules]\nno-flex-ops = false", ["there is no rule"]),
        (HEAD + "no-flex-ops = true", ["under [rules]"]),
        (RULE + HEAD, ["above the first"]),
        (HEAD + "[rules]\ncortex-a-compatible = true", ["none of the targets"]),
        ('targets = ["ethos-u55-12"]\n' + RULE, ["targets", "`ethos-u55-128`"]),
        ("modles = []\n" + RULE, ["`models`"]),
        ('models = ["models\\new.tflite"]\n' + RULE, ["backslash"]),
        ('models = ["models\\*.tflite"]\n' + RULE, ["backslash"]),
        ('models = ["!a.tflite"]\n' + RULE, ["only exclude"]),
        ('tosa-engine = "checker"\n' + RULE, ["`tosa-checker`"]),
        (HEAD + RULE + "[overrides]", ["[[overrides]]"]),
        (
            HEAD + RULE + "[[overrides]]\nmax-cpu-ops = 1",
            ["the 1st override", "`rules.max-cpu-ops`"],
        ),
        (HEAD + RULE + '[[overrides]]\non = "cortex-m"\nrules.same-io = false', ["Remove `on`"]),
        (HEAD + RULE + '[profiles.cortex-m]\naccelerator = "ethos-u55-32"', ["built-in"]),
        (HEAD + RULE + "[profiles.x]", ["profiles.x.accelerator", "missing"]),
        (HEAD + RULE + "[limits]\noperators = 0", ["more than 0"]),
        (WAIVER + 'rule = "max-sram"', ["`a.tflite`, expires", "missing"]),
        (WAIVER + 'rule = "max-sram"\nexpires = "03/04/2030"', ["year-month-day"]),
        (WAIVER + 'rule = "readable"\nexpires = 2030-01-01', ["`a.tflite`, rule"]),
        (WAIVER + 'rule = "same-io"\nup-to = 1\nexpires = 2030-01-01', ["has no number"]),
        ((HEAD + RULE).encode("utf-16"), ["UTF-8"]),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else "",
)
def test_a_bad_policy_names_the_place_and_the_fix(project, text, words):
    with pytest.raises(GateError) as error:
        read(project, text)
    assert "mlia-gate.toml" in str(error.value)
    assert [word for word in words if word not in str(error.value)] == [], str(error.value)


def test_a_policy_as_people_save_and_type_it_means_the_same(project):
    clean = (
        'models = ["m/*.tflite"]\ntargets = ["ethos-u55-128"]\n[rules]\n'
        "min-npu-ratio = 0.9\nmax-sram = 2048\n"
    )
    typed = (
        "models = '.\\m\\*.tflite'\ntargets = 'Ethos-U55-128'\n[rules]\n"
        "min-npu-ratio = '90 %'\nmax-sram = '2kib'\n"
    )
    saved, plain = read(project, "\ufeff" + typed.replace("\n", "\r\n")), read(project, clean)
    assert replace(saved, written={}) == replace(plain, written={})


def test_units():
    sizes = ["1 kB", "1.5 KiB", "2MB", "1 MiB", 7, "7", "7 B"]
    assert list(map(units.parse_size, sizes)) == [1000, 1536, 2 * 10**6, 2**20, 7, 7, 7]
    assert list(map(units.parse_time, ["500 us", "2ms", "0.1 s"])) == [0.5, 2, 100]
    assert list(map(units.show_ratio, [0.9999, 0.0001, 1, 0])) == ["99.9%", "0.1%", "100%", "0%"]


@given(st.integers(0, 2**50))
def test_a_limit_is_shown_exactly(size):
    assert units.parse_size(units.show_limit(size).replace(",", "")) == size


@given(st.text())
def test_quoted_text_survives_toml(text):
    assert tomllib.loads(f"a = {units.quoted(text)}")["a"] == text


@given(
    st.sampled_from(list(RULES.values())),
    st.recursive(st.text() | st.integers() | st.floats() | st.booleans(), st.lists, max_leaves=3),
)
def test_any_value_is_read_or_refused_cleanly(rule, value):
    try:
        limit = rule.kind.parse(value)
    except GateError as error:
        assert str(error).endswith((".", "?"))
    else:
        assert rule.kind.show(limit)
        assert not rule.kind.looser(limit, limit)


def test_every_rules_example_is_valid_for_the_gate_and_the_schema(project):
    rules = "\n".join(f"{rule.name} = {rule.example}" for rule in RULES.values())
    text = f'models = []\ntargets = ["ethos-u55-32", "cortex-a"]\n[rules]\n{rules}'
    assert read(project, text).rules.keys() == RULES.keys()
    jsonschema.validate(tomllib.loads(text), json.loads(project.run("schema").stdout))
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"rules": {"min_npu_ratio": 1}}, schema())


def test_overrides_apply_in_order_key_by_key(project):
    policy = read(
        project,
        """
        targets = ["ethos-u55-128", "cortex-m"]
        rules = { max-flash = 1, max-arena = 1 }
        warnings = { max-flash = 9 }
        [[overrides]]
        models = ["wake/**"]
        rules = { max-flash = 2, max-arena = 0 }
        [[overrides]]
        on = ["cortex-m"]
        rules.max-flash = false
        [[overrides]]
        models = ["vision", "!vision/old.tflite"]
        targets = ["ethos-u85-256"]
        """,
    )

    def limits(model):
        settings = settings_of(policy, model)
        return {
            target: [(limit.rule.name, limit.value) for limit in found]
            for target, found in ((each.name, settings.on(each)) for each in settings.targets)
        }

    assert limits("wake/a/b.tflite") == {
        "ethos-u55-128": [("max-arena", 0), ("max-flash", 2), ("max-flash", 9)],
        "cortex-m": [("max-arena", 0), ("max-flash", 9)],
    }
    assert list(limits("vision/a.tflite")) == ["ethos-u85-256"]
    assert list(limits("vision/old.tflite")) == ["ethos-u55-128", "cortex-m"]


def test_the_nearest_policy_up_to_the_repositorys_root_applies(project):
    project.write("../mlia-gate.toml", "not this one")
    project.write("a/b/pyproject.toml", "[project]\nname = 'other'")
    project.write("a/m.tflite", zoo.GOOD)
    project.commit()
    assert "mlia-gate init" in project.check(cwd="a/b")["errors"][0]
    assert "built-in" in project.run("check", "a/m.tflite").stdout
    project.write("pyproject.toml", "[tool.mlia-gate]\nmodels = ['a/*']\nrules.no-flex-ops = true")
    assert project.check(cwd="a/b")["results"][0]["model"] == "a/m.tflite"
    assert project.check("../m.tflite", cwd="a/b")["results"][0]["model"] == "a/m.tflite"


def test_the_command_line_replaces_models_and_targets_but_not_overrides(project):
    project.write("other/m.tflite", zoo.REGRESSED)
    project.policy('max-cpu-ops = 0\n[[overrides]]\nmodels = "other/*"\nrules.max-cpu-ops = 1')
    report = project.check("other/m.tflite", "--target", "ethos-u65-256")
    assert report.check("max-cpu-ops", target="ethos-u65-256")["status"] == "pass"
    assert (
        "none of the policy's rules" in project.check("other", "--target", "cortex-a")["errors"][0]
    )


def test_warnings_never_block(project):
    project.write("m.tflite", zoo.with_operator("Acme"))
    project.policy("[warnings]\nmax-cpu-ops = 0\nmin-npu-mac-ratio = 1")
    report = project.check()
    assert report["verdict"] == "pass"
    assert [check["status"] for check in report.result()["checks"]] == ["warn", "warn"]


def test_a_wildcard_finds_models_and_passes_over_the_rest(project):
    for name in ("m/a.tflite", "m/B.TFLITE", "m/sub/моде ль.tflite", "m/scratch/x.tflite"):
        project.write(name, zoo.GOOD)
    project.write("m/array.cc", zoo.as_c_array(zoo.GOOD))
    for name in ("m/README.md", "m/main.cc", "m/a.onnx", "m/._a.tflite"):
        project.write(name, "int x[] = {1, 2, 3};")
    names, report = found(project, "m/**", "!m/scratch/**")
    assert names == ["m/B.TFLITE", "m/a.tflite", "m/array.cc", "m/sub/моде ль.tflite"]
    assert report.verdict == "pass"
    assert "`m/a.onnx`" in report.notes[0]
    assert found(project, "m/*.tflite")[0] == ["m/B.TFLITE", "m/a.tflite"]
    assert found(project, "m/*/*.{tflite,cc}")[0] == ["m/scratch/x.tflite", "m/sub/моде ль.tflite"]
    for literal in ("m/main.cc", "m/a.onnx", "m/README.md", "m/missing.tflite"):
        assert found(project, literal)[1].verdict == "error"


def test_a_pattern_that_finds_nothing_is_an_error_but_an_empty_list_is_not(project):
    project.write("a.tflite", zoo.GOOD)
    names, report = found(project, "*.tflite", "renamed/*.tflite")
    assert (names, report.verdict) == (["a.tflite"], "error")
    assert "`renamed/*.tflite` finds no model" in report.errors[0]
    assert found(project, "*.tflite", "!a.*")[1].verdict == "error"
    assert found(project)[1].verdict == "pass"


@pytest.mark.parametrize("crowd", [0, 101])
def test_two_stars_stay_out_of_ignored_folders_unless_asked(project, crowd):
    project.write(".gitignore", "build/\nvendor/\n*.gen.tflite\n")
    names = [
        "a.tflite",
        "build/b.tflite",
        "build/x/c.tflite",
        "made/d.gen.tflite",
        "vendor/e.tflite",
    ]
    for name in (*names, "vendor/f.tflite"):
        project.write(name, zoo.GOOD)
    for number in range(crowd):
        project.write(f"src{number}/main.c", "")
    project.commit()
    project.git("add", "--force", "vendor/e.tflite")
    assert found(project, "**/*.tflite")[0] == ["a.tflite", "made/d.gen.tflite", "vendor/e.tflite"]
    assert found(project, "build/*.tflite")[0] == ["build/b.tflite"]
    assert found(project, "build/**/*.tflite")[0] == names[1:3]
    assert found(project, "**/build/**/*.tflite")[0] == names[1:3]


@pytest.mark.parametrize("rule", ["deps/", "deps/*", "deps/**", "*\n!*/\n!/fw/**"])
def test_every_way_to_ignore_a_folder_keeps_two_stars_out(project, rule):
    project.commit()
    project.write(".gitignore", rule)
    for name in ("fw/models/a.tflite", "deps/b.tflite", "deps/x/models/c.tflite"):
        project.write(name, zoo.GOOD)
    for pattern in ("**/*.tflite", "**/models/*.tflite"):
        assert found(project, pattern)[0] == ["fw/models/a.tflite"]


def test_nothing_outside_the_repository_reaches_a_report(project, tmp_path):
    (tmp_path / "secret.tflite").write_bytes(zoo.with_operator("FlexHunter2"))
    (tmp_path / "secret.txt").write_text("[System_Config.Hunter2]\nHunter2.AddAbs();")
    project.write("ok.tflite", zoo.GOOD)
    project.commit()
    project.write(".git/secret", "Hunter2")
    os.symlink(tmp_path / "secret.tflite", project.path / "link.tflite")
    os.symlink(tmp_path, project.path / "folder")
    profile = '[profiles.x]\naccelerator = "ethos-u55-32"\nvela-config = "folder/secret.txt"'
    for models, rules, options in [
        ("*.tflite", "", []),
        ("../secret.tflite", "", []),
        ("../*.tflite", "", []),
        ("folder/*.tflite", "", []),
        ("*/secret.tflite", "", []),
        ("ok.tflite", "", ["link.tflite"]),
        ("ok.tflite", 'op-resolver = "../secret.txt"', []),
        ("ok.tflite", profile, []),
        ("ok.tflite", "", ["--template", "folder/secret.txt"]),
        ("ok.tflite", "", ["--template", ".git/secret"]),
    ]:
        project.policy(f"no-flex-ops = true\n{rules}", models)
        done = project.run("check", *options, "--markdown", "-")
        assert done.returncode == 2, (models, rules, options)
        assert "outside the repository" in done.stdout + done.stderr
        assert "Hunter2" not in done.stdout + done.stderr
    assert project.check(tmp_path / "secret.tflite")["verdict"] == "fail"  # named outright
