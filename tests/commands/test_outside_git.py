"""Models that git does not track, and `--base-dir`."""

import json
import os
import re
import shutil
import subprocess

import pytest
import yaml
import zoo
from conftest import ROOT, Project, need
from planning import dvc_pointer

import mlia_gate

BASE = ("--base", "main")
NO_NEW = "no-new-cpu-ops = true"


@pytest.fixture
def built(project):
    """A model in git, and one from the build that has fallen off the NPU."""
    project.write(".gitignore", "build/\nold/")
    project.policy(NO_NEW, "{build,models}/*.tflite")
    project.write("models/a.tflite", zoo.wide(8))
    project.commit()
    project.write("build/kws.tflite", zoo.REGRESSED)
    project.write("old/build/kws.tflite", zoo.GOOD)
    return project


def statuses(report):
    return [check["status"] for check in report.checks("no-new-cpu-ops")]


def test_a_rule_against_the_base_is_an_error_for_an_ignored_model(built):
    report = built.check(*BASE)
    assert statuses(report) == ["error", "pass"]
    assert (report["changes"]["added"], report["changes"]["not_in_git"]) == (
        [],
        ["build/kws.tflite"],
    )
    for option in ([], ["--markdown", "-"], ["--html", "-"]):
        text = built.run("check", *BASE, *option).stdout
        assert "Not in git" in text and "Added" not in text
    code = report.check("no-new-cpu-ops", "build/kws.tflite")["code"]
    built.policy("\n".join((NO_NEW, "max-cpu-ops = 1", *code)), "{build,models}/*.tflite")
    assert built.check(*BASE)["verdict"] == "pass"


def test_a_model_that_is_added_in_spite_of_an_ignore_rule_is_new(built):
    built.git("add", "-f", "build/kws.tflite")
    assert built.check(*BASE)["changes"]["added"] == ["build/kws.tflite"]


def test_an_array_that_takes_in_an_ignored_model_is_not_in_git(built):
    built.write("src/model.c", 'INCBIN(net, "build/kws.tflite");')
    built.policy(NO_NEW, "src/*")
    built.commit()
    assert statuses(built.check(*BASE)) == ["error"]
    assert statuses(built.check(*BASE, "--base-dir", "old")) == ["fail"]


def test_the_folder_supplies_what_git_does_not_track_and_no_more(built, monkeypatch):
    built.write("old/models/a.tflite", zoo.hybrid())
    built.write("build/new.tflite", zoo.float_io())
    report = built.check(*BASE, "--base-dir", "old")
    assert statuses(report) == ["fail", "skipped", "pass"]
    changes = report["changes"]
    assert (changes["modified"], changes["added"]) == (["build/kws.tflite"], ["build/new.tflite"])
    monkeypatch.chdir(built.path)
    assert mlia_gate.check(base="main", base_dir=built.path / "old").verdict == "fail"


@pytest.mark.parametrize("options", [BASE, ()], ids=["with a commit", "alone"])
def test_a_folder_with_none_of_its_models_shows_the_expected_path(built, options):
    report = built.check(*options, "--base-dir", "old/build")
    assert "there is no `old/build/build/kws.tflite`" in report["errors"][0]
    assert (statuses(report)[0], report["changes"]["added"]) == ("error", [])


def test_alone_it_is_the_whole_base_needs_no_git_and_is_not_searched(project):
    project.policy("max-cpu-ops = 9\nsame-io = true", "**/*.tflite")
    project.write("m/kws_v2.tflite", zoo.REGRESSED)
    old = Project(project.path / "before")
    old.policy("max-cpu-ops = 0", "**/*.tflite"), old.write("m/kws.tflite", zoo.GOOD)
    report = project.check("--base-dir", "before")
    assert {result["model"] for result in report["results"]} == {"m/kws_v2.tflite"}
    assert (report["verdict"], report["changes"]["renamed"][0]["old"]) == ("pass", "m/kws.tflite")
    assert "from 0 to 9" in report["changes"]["loosened"][0]
    assert project.check("--base-dir", "before", "--base-policy")["verdict"] == "fail"


def test_nothing_outside_the_folder_is_read_for_it(built, tmp_path):
    (tmp_path / "secret.tflite").write_bytes(zoo.GOOD)
    (built.path / "old/build/kws.tflite").unlink()
    (built.path / "old/build/kws.tflite").symlink_to(tmp_path / "secret.tflite")
    assert statuses(built.check(*BASE, "--base-dir", "old"))[0] == "error"


def test_a_model_that_dvc_has_not_pulled(project, tmp_path):
    project.policy(NO_NEW, "m/*.tflite")
    project.write("m/.gitignore", "/a.tflite\n/b.tflite")
    for name, model in {"a.tflite": zoo.GOOD, "b.tflite": zoo.REGRESSED}.items():
        project.write(f"m/{name}.dvc", dvc_pointer(name, data=model))
    project.write("m/a.tflite", zoo.GOOD)
    project.commit()
    check = project.check().check("readable", "m/b.tflite")
    assert (check["status"], "dvc pull" in check["message"]) == ("error", True)
    done = project.run("hook", "m/b.tflite.dvc")
    assert (done.returncode, "`m/b.tflite` is not built" in done.stdout) == (0, True)
    old = shutil.copytree(project.path, tmp_path / "old")
    project.write("m/b.tflite", zoo.REGRESSED)
    assert statuses(project.check(*BASE, "--base-dir", old)) == ["pass", "error"]


def dvc_add(project, model):
    project.write("m.tflite", model)
    project.write("m.tflite.dvc", dvc_pointer("m.tflite", data=model))


@pytest.fixture
def in_dvc(project):
    project.policy(f"{NO_NEW}\nmax-cpu-ops = 0"), project.write(".gitignore", "/m.tflite")
    dvc_add(project, zoo.GOOD)
    project.commit()
    return project


def test_a_model_must_be_the_one_that_its_dvc_file_records(in_dvc):
    assert in_dvc.check()["verdict"] == "pass"
    in_dvc.write("m.tflite", zoo.classifier(seed=1))
    check = in_dvc.check().check("readable")
    assert (check["status"], "`dvc checkout`" in check["message"]) == ("error", True)
    assert in_dvc.run("explain", "m.tflite").returncode == 0
    assert mlia_gate.check(
        {"m.tflite": in_dvc.path / "m.tflite"}, policy=in_dvc.path / "mlia-gate.toml"
    )


def test_the_folder_must_supply_what_the_bases_dvc_file_records(in_dvc, tmp_path):
    old = Project(shutil.copytree(in_dvc.path, tmp_path / "old"))
    dvc_add(in_dvc, zoo.REGRESSED)
    assert statuses(in_dvc.check(*BASE, "--base-dir", old.path)) == ["fail"]
    dvc_add(old, zoo.REGRESSED)
    check = in_dvc.check(*BASE, "--base-dir", old.path).check("no-new-cpu-ops")
    assert (check["status"], "old/m.tflite` is not" in check["message"]) == ("error", True)


def test_the_hook_judges_a_model_whose_dvc_file_changes(in_dvc):
    dvc_add(in_dvc, zoo.REGRESSED), in_dvc.git("add", "-A")
    assert in_dvc.run("hook").returncode == 1
    in_dvc.write("m.tflite", zoo.GOOD)
    assert in_dvc.run("hook").returncode == 2
    dvc_add(in_dvc, zoo.classifier(seed=1)), in_dvc.git("add", "-A")
    done = in_dvc.run("hook")
    assert (done.returncode, "`no-new-cpu-ops` was skipped" in done.stdout) == (0, True)
    in_dvc.commit()
    in_dvc.write("m.tflite", zoo.REGRESSED), in_dvc.policy("max-cpu-ops = 0")
    assert in_dvc.run("hook", "mlia-gate.toml").returncode == 0


def test_the_manuals_recipe_for_models_that_ci_builds(project, tmp_path):
    need(shutil.which("make"), "make")
    project.write("Makefile", "models:\n\tmkdir -p build && cp weights.bin build/kws.tflite")
    project.write(".gitignore", "build/"), project.policy(NO_NEW, "build/*.tflite")
    for weights in (zoo.GOOD, zoo.REGRESSED):
        project.write("weights.bin", weights)
        project.commit()
    steps = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/base.md").read_text(), re.S)[-1]
    _, build, gate = yaml.safe_load(steps)
    environment = os.environ | {"RUNNER_TEMP": str(tmp_path)}
    subprocess.run(["bash", "-ec", build["run"]], cwd=project.path, env=environment, check=True)
    folder = gate["with"]["base-dir"].replace("${{ runner.temp }}", str(tmp_path))
    assert project.check("--base", "HEAD^", "--base-dir", folder)["verdict"] == "fail"


def test_shards_keep_the_list_of_models_that_are_not_in_git(built):
    for index in (1, 2):
        built.run("check", *BASE, "--shard", f"{index}/2", "--json", f"old/{index}.json")
    merged = built.run("report", "old/1.json", "old/2.json", "--json", "-").stdout
    assert json.loads(merged) == built.check(*BASE)


@pytest.mark.parametrize("options", [BASE, ()], ids=["with a commit", "alone"])
@pytest.mark.parametrize("pattern", ["build/*.tflite", "build/kws.tflite"])
def test_a_pattern_of_the_base_that_the_folder_does_not_supply(built, tmp_path, pattern, options):
    built.write(".gitignore", "build/\ngen/")
    built.write("mlia-gate.toml", f'models = ["gen/*", "{pattern}"]\nrules.same-io = true')
    built.write("gen/g.tflite", zoo.GOOD)
    built.commit()
    old = shutil.copytree(built.path, tmp_path / "base", ignore=shutil.ignore_patterns("build"))
    assert "base/build/kws.tflite`" in built.check(*options, "--base-dir", old)["errors"][0]


def test_a_model_that_the_base_did_not_list_is_not_asked_of_the_folder(built, tmp_path):
    shutil.rmtree(built.path / "build")
    built.write("models/unstaged.tflite", zoo.GOOD)
    built.write("old/first.tflite", zoo.GOOD), built.policy(NO_NEW, "{old,models}/*.tflite")
    (tmp_path / "empty").mkdir()
    report = built.check(*BASE, "--base-dir", tmp_path / "empty")
    assert report["changes"]["added"] == ["models/unstaged.tflite", "old/first.tflite"]
    assert report["verdict"] == "pass"


def test_a_folder_that_dvc_kept_in_the_base(project, tmp_path):
    project.policy(NO_NEW, "{kws,vww}/*.tflite"), project.write(".gitignore", "/kws\n/vww")
    for folder in ("kws", "vww"):
        project.write(f"{folder}.dvc", dvc_pointer(folder, is_folder=True))
        project.write(f"{folder}/a.tflite", zoo.GOOD), project.write(f"{folder}/labels.txt", "")
    project.commit()
    old = shutil.copytree(project.path, tmp_path / "old", ignore=shutil.ignore_patterns("kws"))
    assert statuses(project.check(*BASE, "--base-dir", old)) == ["error", "pass"]
    project.git("rm", "kws.dvc"), project.git("add", "-f", "kws")
    assert project.check(*BASE)["changes"]["not_in_git"] == ["kws/a.tflite", "vww/a.tflite"]


def test_a_folder_with_no_policy_is_told_under_base_policy(built):
    report = built.check("build/kws.tflite", "--base-dir", "old", "--base-policy")
    assert report["warnings"] == ["There is no policy in old, so the head's applies."]
