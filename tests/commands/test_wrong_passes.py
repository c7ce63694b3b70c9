"""Ways in which a model could get through without having been looked at."""

import pytest
import zoo
from builder import Net
from conftest import Project
from snippets import INI, waiver

RATIO = 'min-npu-ratio = "95%"'
HEAD = 'models = "models/**/*.tflite"\n'
U55 = 'targets = "ethos-u55-128"\n'
BY_BASE = ("--base", "main", "--base-policy")


@pytest.fixture
def bad(project):
    project.write("models/a.tflite", zoo.REGRESSED)
    return project


def test_a_saved_model_hides_nothing_beside_it(bad):
    bad.write("models/saved_model.pb", "")
    bad.write("models/assets/b.tflite", zoo.GOOD)
    bad.write("models/export/c.tflite", zoo.GOOD)
    bad.policy(RATIO, "models/**/*.tflite")
    assert {r["model"] for r in bad.check()["results"]} == {
        "models/a.tflite",
        "models/export/c.tflite",
    }


@pytest.mark.parametrize(
    ("policy", "options", "words"),
    [
        (f'rules.{RATIO}\n[[overrides]]\nmodels = "other"\n{U55}', [], "no target for"),
        (f'{U55}[[overrides]]\non = "ethos-u55-256"\nrules.{RATIO}', [], "none of the targets"),
        (
            f'{U55}[[overrides]]\non = "ethos-u55-128"\nrules.{RATIO}',
            ["--target=ethos-u55-32"],
            "--target",
        ),
        (f"{U55}rules.{RATIO}\n[[overrides]]\nrules.min-npu-ratio = false", [], "no rule"),
        (f'{U55}[[overrides]]\nmodels = "renamed/*"\nrules.{RATIO}', [], "No rule applies"),
        (f"{U55}rules.max-npu-ratio-drop = 1", [], '"1%" or "100%"'),
        (f"{U55}rules.{RATIO}", ["!models/a.tflite"], "only exclude"),
        (f"{U55}rules.{RATIO}", ["--base-policy"], "needs `--base"),
        (f"{U55}rules.{RATIO}", ["--shard", "/2"], "`2/4`"),
    ],
    ids=range(9),
)
def test_a_run_that_would_judge_nothing_is_an_error(bad, policy, options, words):
    bad.write("mlia-gate.toml", HEAD + policy)
    assert words in " ".join(bad.check(*options)["errors"])


def test_a_model_that_is_exempt_from_every_rule_is_named(bad):
    bad.policy(f'{RATIO}\n[[overrides]]\nmodels = "models"\nrules.min-npu-ratio = false', "models")
    assert bad.check()["warnings"] == ["No rule applies to `models/a.tflite`."]


def test_a_misspelled_table_does_not_fall_back_to_the_built_in_policy(bad):
    bad.write("pyproject.toml", "[tool.mlia_gate]\nrules.no-custom-ops = true")
    assert "[tool.mlia-gate]" in bad.check("models")["errors"][0]


def test_a_path_through_a_symlink_keeps_its_overrides_and_its_base(project, tmp_path):
    project.write("models/a.tflite", zoo.GOOD)
    project.write(
        "mlia-gate.toml",
        f'{HEAD}{U55}[[overrides]]\nmodels = "models/*"\nrules.no-new-cpu-ops = true',
    )
    project.commit()
    project.write("models/a.tflite", zoo.REGRESSED)
    link = tmp_path / "link"
    link.symlink_to(project.path)
    for options in (
        [link / "models/a.tflite"],
        ["--policy", link / "mlia-gate.toml", "models/a.tflite"],
    ):
        assert project.check("--base", "main", *options)["verdict"] == "fail"
        assert project.run("hook", *options).returncode == 1


def test_a_profile_keeps_its_overrides_however_its_path_is_given(bad):
    profile = bad.write("boards/b.toml", 'target = "ethos-u55"\nmac = 128')
    rules = f'no-flex-ops = true\n[[overrides]]\non = "boards/b.toml"\nrules.{RATIO}'
    bad.policy(rules, "models", ["boards/b.toml"])
    assert bad.check("--target", profile)["verdict"] == "fail"
    assert bad.check("--target", "b.toml", cwd="boards")["verdict"] == "fail"


def test_moving_a_model_out_of_a_stricter_override_is_reported(project):
    project.write("models/wake/a.tflite", zoo.GOOD)
    project.policy(
        f'min-npu-ratio = 0.5\n[[overrides]]\nmodels = "models/wake/*"\nrules.{RATIO}', "models"
    )
    project.commit()
    project.git("mv", "models/wake", "models/word")
    report = project.check("--base", "main")
    assert "from 95% to 50%" in report["changes"]["loosened"][0]
    assert "matches no model" in report["warnings"][0]


def test_a_model_that_vanishes_behind_a_symlinked_folder_is_an_error(project, tmp_path):
    inner = Project(tmp_path / "inner")
    inner.write("m.tflite", zoo.REGRESSED)
    inner.commit()
    project.write("store/a_v1.tflite", zoo.GOOD)
    project.write("store/src/b.cc", zoo.as_c_array(zoo.GOOD))
    (project.path / "models").symlink_to("store")
    project.policy("no-new-cpu-ops = true", "models/**")
    project.commit()
    project.git("-c", "protocol.file.allow=always", "submodule", "add", inner.path, "store/zoo")
    project.commit()
    project.git("submodule", "deinit", "--all")
    project.write("store/src/b.cc", "")
    (project.path / "store/a_v1.tflite").unlink()
    project.write("store/a_v2.tflite", zoo.REGRESSED)
    report = project.check("--base", "main")
    assert "held a model" in report.check("readable", "models/src/b.cc")["message"]
    assert report.check("no-new-cpu-ops")["status"] == "fail"
    assert "!models/zoo" in report["errors"][0]


@pytest.fixture
def merged(project):
    project.write("ml/models/a.tflite", zoo.GOOD)
    project.write("ml/mlia-gate.toml", f"{HEAD}{U55}rules.{RATIO}")
    project.commit()
    return project


def test_the_bases_policy_also_judges_models_that_only_the_head_lists(merged):
    merged.write("ml/nets/b.tflite", zoo.REGRESSED)
    merged.write("ml/mlia-gate.toml", 'models = ["models", "nets"]\nrules.no-flex-ops = true')
    assert merged.check(*BY_BASE, cwd="ml")["verdict"] == "fail"


def test_the_bases_policy_does_not_excuse_a_model_that_was_never_built(merged):
    merged.write("ml/mlia-gate.toml", f'models = ["models", "build/b.tflite"]\n{U55}rules.{RATIO}')
    merged.commit()
    assert merged.check(*BY_BASE, cwd="ml")["verdict"] == "error"


def test_moving_the_policy_does_not_escape_the_bases(merged):
    (merged.path / "ml/mlia-gate.toml").unlink()
    merged.write("mlia-gate.toml", 'models = "ml/models"\nrules.no-flex-ops = true')
    merged.write("ml/models/a.tflite", zoo.REGRESSED)
    assert merged.check(*BY_BASE)["verdict"] == "fail"
    assert "was dropped" in merged.check("--base", "main")["changes"]["loosened"][0]


def test_the_bases_policy_is_read_with_a_board_file_that_git_does_not_hold(bad):
    bad.write(".gitignore", "*.ini")
    bad.write("made.ini", INI)
    keys = 'vela-config = "made.ini"\nsystem-config = "Doorbell"\nmemory-mode = "Shared"'
    profile = f'\n[profiles.b]\naccelerator = "ethos-u55-64"\n{keys}'
    bad.policy(RATIO + profile, "models", ["b"])
    bad.commit()
    bad.policy("min-npu-ratio = 0" + profile, "models", ["b"])
    assert bad.check(*BY_BASE)["verdict"] == "fail"


def test_a_waiver_follows_its_model_under_the_bases_policy(bad):
    bad.policy(RATIO + waiver("min-npu-ratio", model="models/a.tflite"), "models")
    bad.commit()
    bad.git("mv", "models/a.tflite", "models/b.tflite")
    bad.policy(RATIO + waiver("min-npu-ratio", model="models/b.tflite"), "models")
    report = bad.check(*BY_BASE)
    assert (report["verdict"], report["warnings"], report["changes"]["loosened"]) == (
        "pass",
        [],
        [],
    )


@pytest.mark.parametrize("change", ["commit", "target", "limit"])
def test_shards_of_different_runs_do_not_merge(project, change):
    for name in "ab":
        project.write(f"{name}.tflite", zoo.GOOD)
    project.policy(RATIO)
    project.commit()
    project.run("check", "--shard", "1/2", "--json", "1.json")
    if change == "commit":
        project.commit()
    if change == "limit":
        project.policy("min-npu-ratio = 0")
    project.run(
        "check",
        "--shard",
        "2/2",
        "--json",
        "2.json",
        *["--target=ethos-u55-32"] * (change == "target"),
    )
    assert project.run("report", "1.json", "2.json").returncode == 2


def test_no_budget_passes_on_an_unknown_shape_wherever_the_arena_lies(project):
    net = Net()
    x = net.conv(net.input([1, 8, 8, 4]))
    y = net.unary(
        "RELU", net.input([1, 1, 8], name="b", signature=[1, -1, 8]), signature=[1, -1, 8]
    )
    project.write("m.tflite", net.build(x, y))
    project.policy('max-sram = "1 MiB"', targets=["ethos-u85-256"])
    assert project.check()["verdict"] == "error"


def test_inputs_that_change_places_are_not_the_same_io(project):
    def model(*names):
        net = Net()
        inputs = [net.input([1, 4], name=name) for name in names]
        return net.build(net.op("ADD", inputs, [net.tensor([1, 4])], "AddOptions"))

    project.policy("same-io = true")
    project.write("m.tflite", model("audio", "state"))
    project.commit()
    project.write("m.tflite", model("state", "audio"))
    assert "changed places" in project.check("--base", "main").check("same-io")["message"]


def test_a_c_array_in_utf_16_is_found_and_read(project):
    project.write("m/model.cc", zoo.as_c_array(zoo.REGRESSED).encode("utf-16"))
    project.policy(RATIO, "m/*")
    assert project.check().check("min-npu-ratio")["status"] == "fail"


def test_what_is_no_longer_a_model_under_a_wildcard_is_an_error(project):
    project.write("m/cut.cc", zoo.as_c_array(zoo.GOOD)[:2000])
    project.write("m/pointer.cc", "version https://git-lfs.github.com/spec/v1\n")
    (project.path / "m/dangling.tflite").symlink_to("nowhere")
    project.policy(RATIO, "m/*")
    assert [check["status"] for check in project.check().checks("readable")] == ["error"] * 3
