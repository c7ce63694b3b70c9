"""What has no answer: whose fault that is decides its status."""

import json

import pytest
import zoo
from builder import Net, classifier
from conftest import Project
from snippets import waiver

BASE = ("--base", "main")
BY_BASE = (*BASE, "--base-policy")
NO_NEW = "no-new-cpu-ops = true"
RATIO = 'min-npu-ratio = "95%"'


def refused():
    net = Net()
    x = net.input([1, 8])
    return net.build(net.op("RESHAPE", [x, net.constant([3])], [net.tensor([3])]))


@pytest.mark.parametrize(
    ("before", "limits", "status"),
    [
        (zoo.wide(8, 64), 'model-size = "50 KiB"', "error"),
        (zoo.chain(["RELU"] * 4), "operators = 5", "error"),
        (zoo.big_input(), 'tensor-size = "1 MiB"', "error"),
        (zoo.GOOD[:999], "", "skipped"),
        (refused(), "", "skipped"),
    ],
    ids=["size", "operators", "tensor", "damaged", "refused"],
)
def test_a_base_past_a_limit_is_an_error_and_only_its_own_fault_skips(
    project, before, limits, status
):
    project.policy(f"{NO_NEW}\n[limits]\n{limits}")
    project.write("m.tflite", before)
    project.commit()
    project.write("m.tflite", zoo.REGRESSED)
    report = project.check(*BASE)
    check = report.check("no-new-cpu-ops")
    assert (check["status"], report["verdict"] == "pass") == (status, status == "skipped")
    assert ("under [limits]" in check["message"]) == (status == "error")


def test_no_waiver_covers_a_refusal(project):
    project.write("m.tflite", refused())
    project.policy(RATIO + waiver("min-npu-ratio"))
    report = project.check()
    assert (report.check("min-npu-ratio")["status"], report["warnings"]) == ("fail", [])


def test_the_refusal_and_the_external_weights_of_the_shared_cases(project, shared):
    project.write("m.tflite", (shared / "cases/fused_activations.tflite").read_bytes())
    project.policy(RATIO + waiver("min-npu-ratio"))
    assert project.check()["verdict"] == "fail"
    project.write("m.tflite", (shared / "cases/external_buffers.tflite").read_bytes())
    project.policy("tflm-kernels = true", targets=["cortex-m", "ethos-u55-128"])
    report = project.check()
    assert "after the flatbuffer" in report.check("tflm-kernels", target="cortex-m")["message"]
    # Vela moves the weights into the file that it writes.
    assert [check["status"] for check in report.checks("tflm-kernels")] == ["fail", "pass"]


def policy_text(limit, models="m/*.tflite"):
    return f'models = "{models}"\ntargets = "ethos-u55-128"\nrules.max-cpu-ops = {limit}'


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("gate.toml", "rules.toml"),
        ("mlia-gate.toml", "rules.toml"),
        ("gate.toml", "mlia-gate.toml"),
        ("gate.toml", "ci/rules.toml"),
        ("gate.cfg", "rules.cfg"),
    ],
)
def test_renaming_the_policy_does_not_escape_the_bases(project, old, new):
    project.write("m/a.tflite", zoo.GOOD)
    project.write(old, policy_text(0))
    project.write("ruff.toml", "line-length = 9")
    project.write("other/gate.toml", policy_text(5, "*.tflite"))
    project.commit()
    project.git("rm", old, "ruff.toml", "other/gate.toml")
    project.write(new, policy_text(9, "../m/*.tflite" if "/" in new else "m/*.tflite"))
    project.write("m/a.tflite", zoo.REGRESSED)
    assert project.check("--policy", new, *BY_BASE)["verdict"] == "fail"
    assert "from 0 to 9" in project.check("--policy", new, *BASE)["changes"]["loosened"][0]


def test_a_looser_copy_of_the_policy_does_not_escape_the_bases(project):
    project.write("m/a.tflite", zoo.REGRESSED)
    project.write("mlia-gate.toml", policy_text(0))
    project.commit()
    project.write("rules.toml", policy_text(9))
    assert project.check("--policy", "rules.toml", *BY_BASE)["verdict"] == "fail"
    assert project.check("--policy", "rules.toml", *BASE)["changes"]["loosened"] == []


def test_without_the_bases_policy_no_rule_is_reported_as_passed(project):
    project.write("m/a.tflite", zoo.GOOD)
    project.write("mlia-gate.toml", policy_text(0))
    project.commit()
    report = project.check("--base", "origin/gone", "--base-policy")
    assert (report["verdict"], report["results"]) == ("error", [])


def test_a_model_that_the_bases_policy_gives_no_target_is_judged_by_the_heads(project):
    project.write("m/a.tflite", zoo.REGRESSED)
    project.write("mlia-gate.toml", policy_text(9) + "\n[[overrides]]\ntargets = []")
    project.commit()
    project.write("mlia-gate.toml", policy_text(0))
    assert project.check(*BY_BASE)["verdict"] == "fail"


SAME_PORTS = {"size": 21, "filters": 24}


@pytest.mark.parametrize(
    ("names", "other"),
    [
        ({"a": "y", "b": "x"}, {"size": 33}),
        ({"kws_v1": "kws_v2", "vww_v1": "vww_v2"}, {}),
        ({"a": "y", "b": "x"}, SAME_PORTS),
    ],
    ids=["by inputs", "by names", "by sizes"],
)
@pytest.mark.parametrize("suffix", [".tflite", ".cc"])
def test_two_models_that_are_renamed_and_retrained_in_one_folder(project, names, other, suffix):
    form = zoo.as_c_array if suffix == ".cc" else bytes
    (first, first_now), (second, second_now) = names.items()
    project.policy(NO_NEW, "m/*")
    project.write(f"m/{first}{suffix}", form(classifier(2, seed=1)))
    project.write(f"m/{second}{suffix}", form(classifier(2, seed=2, **other)))
    project.commit()
    project.git("rm", "-r", "m")
    project.write(f"m/{first_now}{suffix}", form(classifier(4, seed=3)))
    project.write(f"m/{second_now}{suffix}", form(classifier(2, seed=4, **other)))
    report = project.check(*BASE)
    pairs = {each["old"]: each["new"] for each in report["changes"]["renamed"]}
    assert pairs == {f"m/{old}{suffix}": f"m/{new}{suffix}" for old, new in names.items()}
    assert report.check("no-new-cpu-ops", f"m/{first_now}{suffix}")["status"] == "fail"
    alone = project.check(f"m/{first_now}{suffix}", *BASE)
    assert alone.check("no-new-cpu-ops")["status"] == "fail"


def test_a_model_that_is_moved_renamed_and_retrained(project):
    project.policy(NO_NEW, "**/*.tflite")
    project.write("old/a.tflite", zoo.GOOD)
    project.commit()
    project.git("rm", "-r", "old")
    project.write("new/b.tflite", classifier(4, seed=1))
    assert project.check(*BASE)["verdict"] == "fail"


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ('on = "cortex-m"\nrules.max-flash = 1', "`on` names `cortex-m`"),
        ('on = "ethos-u85-256"\nrules.max-cpu-ops = false', "`on` names `ethos-u85-256`"),
        ("targets = []", "no target for `a.tflite`"),
        ('targets = "cortex-m"\nrules.max-npu-segments = 1', "`max-npu-segments` applies to no"),
    ],
)
def test_an_override_whose_limits_would_vanish(project, override, words):
    for name in "ab":
        project.write(f"{name}.tflite", zoo.GOOD)
    others = '[[overrides]]\nmodels = "b.tflite"\ntargets = ["cortex-m", "ethos-u85-256"]'
    project.policy(f'max-cpu-ops = 0\n{others}\n[[overrides]]\nmodels = "a.*"\n{override}')
    project.commit()
    for options in ([], ["b.tflite"], ["--shard", "2/2"]):
        assert words in " ".join(project.check(*options)["errors"])
    assert project.run("hook", "b.tflite").returncode == 2


def test_narrowing_a_run_makes_no_override_idle(project):
    for name in "ab":
        project.write(f"{name}.tflite", zoo.GOOD)
    overrides = (
        '[[overrides]]\nmodels = "b.tflite"\ntargets = "cortex-m"\n'
        '[[overrides]]\non = "cortex-m"\nrules.max-flash = "1 MiB"'
    )
    project.policy(f"max-cpu-ops = 0\n{overrides}")
    for options in ([], ["a.tflite"], ["--shard", "1/2"], ["--target", "ethos-u65-256"]):
        assert project.check(*options)["verdict"] == "pass"
    assert project.run("hook", "a.tflite").returncode == 0


def test_a_model_needs_no_target_once_the_rules_that_need_one_are_off(project):
    project.write("a.tflite", zoo.GOOD)
    override = '[[overrides]]\nmodels = "a.*"\ntargets = []\nrules.max-cpu-ops = false'
    project.policy(f"max-cpu-ops = 0\nno-flex-ops = true\n{override}")
    assert project.check()["verdict"] == "pass"


@pytest.mark.parametrize(
    ("name", "table"),
    [
        *(("pyproject.toml", table) for table in ("tool.mlia", "tool.mliagate", "tool.mila-gate")),
        *(
            ("pyproject.toml", table)
            for table in ("tools.mlia-gate", "mlia-gate", "tool.MLIA-Gate")
        ),
        ("mlia_gate.toml", ""),
        (".mlia-gate.toml", ""),
    ],
)
def test_a_misspelled_policy_is_not_replaced_by_the_built_in_one(project, name, table):
    project.write("m.tflite", zoo.GOOD)
    project.write(name, f"[{table or 'rules'}]\nmax-flash = 1")
    project.commit()
    for command in ("hook", "check"):
        done = project.run(command, "m.tflite")
        assert (done.returncode, (table or name) in done.stdout + done.stderr) == (2, True)


def test_a_project_that_only_depends_on_the_gate_has_no_policy(project):
    project.write("m.tflite", zoo.GOOD)
    project.write("pyproject.toml", '[project]\ndependencies = ["mlia"]\n[tool.mail]\nx = 1')
    assert "built-in" in project.run("hook", "m.tflite").stdout


def test_the_hook_reports_a_broken_policy_that_may_be_the_one_to_name_a_model(project):
    project.write("models/m.tflite", zoo.GOOD)
    project.write("fw/pyproject.toml", '[tool.mlia]\nmodels = "../models"')
    project.commit()
    assert project.run("hook", "models/m.tflite").returncode == 2
    assert project.run("hook", "README.md").returncode == 0


def test_the_json_does_not_depend_on_the_hash_seed(project):
    names = [f"m{number}.tflite" for number in range(6)]
    for number, name in enumerate(names):
        project.write(name, classifier(seed=number))
    project.policy("max-cpu-ops = 0\nmax-npu-segments = 1")
    project.commit()
    overrides = "".join(
        f'[[overrides]]\nmodels = "{name}"\nrules.max-npu-segments = {number + 2}\n'
        for number, name in enumerate(names[:3])
    )
    broken = Project(project.path / "broken")
    broken.write("mlia-gate.toml", "max-sram = 1\nmax-flash = 1\nsame-io = true\nmax-arena = 1")
    project.policy(f"max-cpu-ops = 1\nmax-npu-segments = 1\n{overrides}")
    for where, options in ((project, BASE), (project, ("--shard", "1/2")), (broken, ())):
        runs = (where.check(*options, env={"PYTHONHASHSEED": seed}) for seed in "0123")
        assert len(set(map(json.dumps, runs))) == 1
