"""Models, constants and data under new names, with and without the base's policy."""

import pytest
import zoo
from builder import classifier
from planning import override
from snippets import waiver

BASE = ("--base", "main")
BY_BASE = (*BASE, "--base-policy")
RETRAINED = classifier(4, seed=1)
ARENA = "#ifdef {}\nconstexpr int kArena = 90000;\n#else\nconstexpr int kArena = 100;\n#endif"


@pytest.mark.parametrize("general", ["no-flex-ops = true", ""], ids=["other rules", "no others"])
@pytest.mark.parametrize("options", [BASE, BY_BASE], ids=["head's policy", "base's policy"])
def test_a_model_that_is_renamed_out_of_its_override(project, general, options):
    rules = general + override("kws.tflite", "rules.max-cpu-ops = 0")
    project.policy(rules), project.write("kws.tflite", zoo.GOOD)
    project.commit()
    project.git("rm", "kws.tflite"), project.write("kws_v2.tflite", RETRAINED)
    check = project.check(*options).check("keeps-limits")
    assert (check["status"], "`kws.tflite`" in check["advice"][0]) == ("error", True)
    assert project.run("hook", "kws_v2.tflite").returncode == 2
    project.policy(rules.replace("kws", "kws_v2"))
    assert project.check(*options)["verdict"] == "fail"
    project.policy(rules + "\n".join(check["code"]))
    report = project.check(*options)
    assert report["verdict"] == ("pass" if options is BASE else "fail")
    assert "`max-cpu-ops` was turned off" in report["changes"]["loosened"][0]


@pytest.mark.parametrize(
    ("content", "status"),
    [(zoo.REGRESSED, "waived"), (zoo.hybrid(), "fail")],
    ids=["the same bytes", "another model"],
)
@pytest.mark.parametrize("name", ["m/other.tflite", "n/waived.tflite"])
def test_only_a_known_rename_carries_a_waiver(project, name, content, status):
    project.policy("max-cpu-ops = 0" + waiver(model="m/waived.tflite"), "*/*.tflite")
    project.write("m/waived.tflite", zoo.REGRESSED)
    project.commit()
    project.git("rm", "m/waived.tflite"), project.write(name, content)
    assert project.check(*BY_BASE).check("max-cpu-ops")["status"] == status


def test_moving_the_policy_with_its_models_does_not_escape_the_bases(project):
    policy = 'models = "*.tflite"\ntargets = "ethos-u55-128"\nrules.max-cpu-ops = {}'
    project.write("ml/mlia-gate.toml", policy.format(0)), project.write("ml/m.tflite", zoo.GOOD)
    project.commit()
    project.git("mv", "ml", "ai")
    project.write("ai/mlia-gate.toml", policy.format(9)), project.write("ai/m.tflite", RETRAINED)
    assert project.check(*BY_BASE, cwd="ai").check("max-cpu-ops", "m.tflite")["status"] == "fail"


def test_two_policies_that_could_be_the_bases_are_an_error(project):
    policy = 'models = "*.tflite"\nrules.no-flex-ops = true'
    project.write("a.toml", policy), project.write("b.toml", policy)
    project.write("m.tflite", zoo.GOOD)
    project.commit()
    project.write("c.toml", policy)
    assert "any of `a.toml`, `b.toml`" in project.check("--policy", "c.toml", *BY_BASE)["errors"][0]
    project.git("rm", "a.toml")
    assert project.check("--policy", "c.toml", *BY_BASE)["verdict"] == "pass"


def with_arena(project, in_code, in_policy):
    project.write("main.cc", ARENA.format(in_code))
    project.policy(f'max-arena = {{ from = "main.cc", name = "kArena", defines = {in_policy} }}')


def test_the_firmware_is_read_as_each_policy_says(project):
    project.write("m.tflite", zoo.GOOD)
    with_arena(project, "BIG", ["BIG"])
    project.commit()
    with_arena(project, "BIG", [])
    check = project.check(*BY_BASE).check("max-arena")
    assert (check["status"], check["limit"]) == ("fail", 100)
    with_arena(project, "LARGE", ["LARGE"])
    report = project.check(*BY_BASE)
    assert (report["verdict"], report.check("max-arena")["limit"]) == ("pass", 90000)
    assert "the macro `BIG` is no longer in the firmware" in report["changes"]["loosened"][-1]


def test_a_resolver_must_hold_in_both_readings_unless_it_has_moved(project):
    project.write("m.tflite", zoo.GOOD), project.write("main.cc", "ops.AddEthosU();")
    project.policy('op-resolver = "main.cc"')
    project.commit()
    project.policy('op-resolver = "ops.cc"')
    for main, ops, verdict in [
        ("ops.AddEthosU();", "ops.AddConv2D();", "fail"),
        ("ops.AddConv2D();", "ops.AddEthosU();", "fail"),
        ("int main() {}", "ops.AddEthosU();", "pass"),
    ]:
        project.write("main.cc", main), project.write("ops.cc", ops)
        assert project.check(*BY_BASE)["verdict"] == verdict


@pytest.mark.parametrize(
    ("total", "verdict"),
    [
        ('models = "*.tflite"', "error"),
        ('models = "*.tflite"\non = "cortex-m4"', "pass"),
        ('models = ["a.tflite", "b.tflite"]\non = "cortex-m4"', "error"),
        ('models = "a.tflite"\non = ["cortex-m4", "cortex-m7"]', "error"),
    ],
    ids=["without on", "a wildcard with on", "named in full", "a target that none has"],
)
def test_a_total_whose_models_have_different_targets(project, total, verdict):
    project.write("a.tflite", zoo.GOOD), project.write("b.tflite", zoo.GOOD)
    totals = f'[[totals]]\nname = "all"\nmax-flash = {len(zoo.GOOD) + 1}\n{total}'
    other = override("b.tflite", 'targets = "cortex-m33"')
    project.policy(f"no-flex-ops = true\n{other}{totals}", targets=["cortex-m4"])
    assert project.check()["verdict"] == verdict


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--policy", "a.toml", "--policy", "mlia-gate.toml"], "`--policy` is given twice"),
        (["--base", "main", "--base=HEAD"], "`--base` is given twice"),
        (["--base", "m.tflite"], "`m.tflite` is a file"),
        (["--base", "old"], "Use `--base-dir`"),
        (["--base-dir", "m.tflite"], "takes a folder"),
        (["--base-dir", "."], "the repository itself"),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, list) else "",
)
def test_a_slip_on_the_command_line_says_what_was_meant(project, options, words):
    project.policy("same-io = true"), project.write("m.tflite", zoo.GOOD)
    project.write("old/m.tflite", zoo.GOOD)
    project.commit()
    done = project.run("check", *options)
    assert (done.returncode, words in done.stdout + done.stderr) == (2, True), done.stdout


def test_a_model_that_a_pattern_no_longer_searches_for_does_not_vanish(project):
    project.policy("max-cpu-ops = 0", "m/**/*.tflite")
    project.write("m/a/kws.tflite", zoo.REGRESSED), project.write("m/ok.tflite", zoo.GOOD)
    project.commit()
    project.git("mv", "m/a", "store")
    (project.path / "m/a").symlink_to("../store")
    assert project.check(*BASE)["changes"]["loosened"] == ["`m/a/kws.tflite` is no longer checked"]
    assert project.check(*BY_BASE)["verdict"] == "fail"


def test_deleting_the_policy_does_not_escape_the_bases(project):
    project.policy("max-flash = 1"), project.write("m.tflite", zoo.GOOD)
    project.commit()
    project.git("rm", "mlia-gate.toml")
    assert project.check("m.tflite", *BY_BASE).check("max-flash")["status"] == "fail"


def test_a_waiver_that_a_rename_leaves_behind_is_warned_of(project):
    project.policy("max-cpu-ops = 0" + waiver()), project.write("m.tflite", zoo.REGRESSED)
    project.commit()
    project.git("mv", "m.tflite", "n.tflite")
    report = project.check(*BY_BASE)
    assert (report["verdict"], "no such model" in report["warnings"][0]) == ("pass", True)


def test_renaming_a_compiled_file_does_not_part_it_from_its_source(project, tmp_path):
    project.policy("no-flex-ops = true"), project.write("kws.tflite", zoo.GOOD)
    project.write("kws_vela.tflite", zoo.vela(zoo.GOOD, tmp_path / "vela")[0])
    project.commit()
    project.git("mv", "kws_vela.tflite", "kws_u55.tflite"), project.write("kws.tflite", RETRAINED)
    assert project.check(*BASE).check("up-to-date")["status"] == "fail"


def test_a_total_that_is_renamed_is_still_read_twice(project):
    total = '[[totals]]\nname = "{}"\nmodels = "*"\n'
    total += 'max-arena = {{ from = "main.cc", name = "kArena", defines = {} }}'
    project.write("m.tflite", zoo.GOOD), project.write("main.cc", ARENA.format("BIG"))
    project.policy(total.format("old", ["BIG"]))
    project.commit()
    project.policy(total.format("new", []))
    assert project.check(*BY_BASE).check("max-arena")["limit"] == 100


@pytest.mark.parametrize("options", [BASE, BY_BASE], ids=["head's policy", "base's policy"])
def test_a_model_that_moves_out_of_the_patterns(project, options):
    project.policy("no-flex-ops = true", "models/*.tflite")
    project.write("models/kws.tflite", zoo.GOOD), project.write("models/b.tflite", RETRAINED)
    project.commit()
    project.git("mv", "models/kws.tflite", ".")
    (error,) = project.check(*options)["errors"]
    assert "`models/kws.tflite` has moved to `kws.tflite`" in error and '"!kws.tflite"' in error
    assert project.run("hook").returncode == 2
    text = (project.path / "mlia-gate.toml").read_text()
    for pattern in ("!kws.tflite", "kws.tflite"):
        project.write("mlia-gate.toml", text.replace('.tflite"', f'.tflite", "{pattern}"'))
        assert project.check(*options)["verdict"] == "pass"


def test_a_model_may_move_to_another_policy(project):
    project.policy("no-flex-ops = true", "models/*.tflite")
    project.write("models/kws.tflite", zoo.GOOD), project.write("models/b.tflite", RETRAINED)
    project.write("lab/mlia-gate.toml", 'models = "*.tflite"\nrules.no-flex-ops = true')
    project.commit()
    project.git("mv", "models/kws.tflite", "lab")
    assert project.check(*BASE)["verdict"] == "pass"
