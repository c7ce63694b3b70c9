"""Comparing with a base, loosened policies, and waivers."""

import datetime
import os
import shutil

import pytest
import zoo
from builder import classifier
from conftest import Project, need
from snippets import TODAY, waiver

LARGER = classifier(filters=16)


def change(project, rules, before, after, name="m.tflite"):
    project.policy(rules, name)
    project.write(name, before)
    project.commit()
    project.write(name, after)
    return project.check("--base", "main")


@pytest.mark.parametrize(
    ("rule", "after", "status", "words"),
    [
        ("no-new-cpu-ops = true", zoo.REGRESSED, "fail", "CONV_2D newly on the CPU since main"),
        ("no-new-cpu-ops = true", LARGER, "pass", "nothing newly"),
        ('max-npu-ratio-drop = "20%"', zoo.REGRESSED, "pass", "down 20 points"),
        ('max-npu-ratio-drop = "19%"', zoo.REGRESSED, "fail", "100% on main, now 80%"),
        ('max-sram-growth = "5%"', LARGER, "fail", "limit +5%"),
        ('max-sram-growth = "100 KiB"', LARGER, "pass", "limit +100 KiB"),
        ("max-arena-growth = 0", LARGER, "fail", "now"),
        ("max-flash-growth = 0", zoo.GOOD, "pass", "+0 B"),
        ("max-flash-growth = 0.1", LARGER, "fail", "limit +10%"),
        ('max-flash-growth = "900%"', LARGER, "pass", "limit +900%"),
        ('max-npu-latency-growth = "1 us"', LARGER, "fail", "µs"),
        ('max-npu-latency-growth = "10%"', zoo.REGRESSED, "fail", "the CPU has more work"),
        ("same-io = true", LARGER, "pass", "as on main"),
        ("same-io = true", classifier(size=25), "fail", "1×21×21×3"),
        ("same-io = true", classifier(type="int16"), "fail", "now int16"),
        ('min-npu-ratio = "95%"', zoo.REGRESSED, "fail", "needs 95%; was 100% on main"),
        ('max-sram-growth = "5%"', zoo.dynamic_length(), "error", "run time"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_rules_against_the_base(project, rule, after, status, words):
    check = change(project, rule, zoo.GOOD, after).check(rule.split()[0])
    assert (check["status"], words in check["message"]) == (status, True), check["message"]


def test_a_changed_scale_is_not_the_same_io(project):
    report = change(project, "same-io = true", zoo.coarse_output(0.5), zoo.coarse_output(0.51))
    assert report["verdict"] == "fail"


def test_swapping_one_cpu_operator_for_another_is_new(project):
    before, after = zoo.chain(["FLOOR", "CEIL"]), zoo.chain(["FLOOR", "FLOOR"])
    report = change(project, "no-new-cpu-ops = true", before, after)
    assert [(op["index"], op["new"]) for op in report.result()["cpu_ops"]] == [
        (1, False),
        (3, True),
    ]


def test_every_report_shows_before_after_and_what_is_new(project):
    report = change(project, "no-new-cpu-ops = true", zoo.GOOD, zoo.REGRESSED)
    assert report.result()["base_metrics"]["npu_ratio"] == 1
    assert report["changes"]["modified"] == ["m.tflite"]
    for option in ([], ["--junit", "-"], ["--markdown", "-"]):
        text = project.run("check", "--base", "main", *option).stdout.replace("*", "")
        assert "100% → 80% (−20 points)" in text
        assert "(new)" in text


def test_a_c_array_is_compared_too(project):
    arrays = map(zoo.as_c_array, (zoo.GOOD, zoo.REGRESSED))
    report = change(project, "no-new-cpu-ops = true", *arrays, name="model.cc")
    assert report.check("no-new-cpu-ops")["status"] == "fail"


def test_without_an_old_version_the_rules_are_skipped(project):
    report = change(project, "no-new-cpu-ops = true\nsame-io = true", b"broken", zoo.REGRESSED)
    assert report["verdict"] == "pass"
    assert "itself broken" in report.check("same-io")["message"]
    assert "--base" in project.check().check("no-new-cpu-ops")["message"]
    project.write("new.tflite", zoo.REGRESSED)
    assert "is new" in project.check("new.tflite", "--base", "main").check("same-io")["message"]


@pytest.mark.parametrize("ref", ["origin/nope", "--output=x", "0" * 40])
def test_a_base_that_cannot_be_reached_is_an_error(project, ref):
    change(project, "no-new-cpu-ops = true\nmax-cpu-ops = 0", zoo.GOOD, zoo.GOOD)
    report = project.check(f"--base={ref}")
    assert "git fetch" in report["errors"][0]
    assert report.check("no-new-cpu-ops")["status"] == "error"
    assert report.check("max-cpu-ops")["status"] == "pass"


def test_renames_are_followed_and_other_changes_listed(project):
    project.policy("no-new-cpu-ops = true", "**/*.tflite")
    olds = {"a/kws_v1": zoo.GOOD, "b/moved": zoo.wide(8), "c/gone": zoo.hybrid(), "d/same": LARGER}
    for name, model in olds.items():
        project.write(f"{name}.tflite", model)
    project.commit()
    for folder in "abcd":
        shutil.rmtree(project.path / folder)
    news = {
        "a/kws_v2": classifier(4, seed=1),
        "e/there": zoo.wide(8),
        "f/new": zoo.float_io(),
        "g/same": zoo.big_input(),
    }
    for name, model in news.items():
        project.write(f"{name}.tflite", model)
    for _ in ("untracked", "staged"):
        report = project.check("--base", "main")
        changes = report["changes"]
        assert {(each["old"], each["new"], each["guessed"]) for each in changes["renamed"]} == {
            ("a/kws_v1.tflite", "a/kws_v2.tflite", True),
            ("b/moved.tflite", "e/there.tflite", False),
            ("d/same.tflite", "g/same.tflite", True),
        }
        assert (changes["added"], changes["removed"]) == (["f/new.tflite"], ["c/gone.tflite"])
        assert report.check("no-new-cpu-ops", "a/kws_v2.tflite")["status"] == "fail"
        project.git("add", "-A")
    front = project.run("check", "--base", "main", "--markdown", "-").stdout.partition("| Model")[0]
    assert all(name in front for name in ("kws_v1", "f/new", "c/gone"))


def test_the_base_is_read_through_a_symlink_and_a_submodule(project, tmp_path):
    inner = Project(tmp_path / "inner")
    inner.write("m.tflite", zoo.GOOD)
    inner.commit()
    project.policy("no-new-cpu-ops = true", "*/m.tflite")
    project.write("store/v1", zoo.GOOD)
    (project.path / "link").mkdir()
    (project.path / "link/m.tflite").symlink_to("../store/v1")
    project.commit()
    project.git("-c", "protocol.file.allow=always", "submodule", "add", inner.path, "sub")
    project.commit()
    for name in ("store/v1", "sub/m.tflite"):
        project.write(name, zoo.REGRESSED)
    checks = project.check("--base", "main").checks("no-new-cpu-ops")
    assert [check["status"] for check in checks] == ["fail", "fail"]


def test_the_base_is_fetched_from_git_lfs(project, tmp_path):
    need(shutil.which("git-lfs"), "git-lfs")
    project.commit()
    project.git("lfs", "install", "--local")
    project.git("lfs", "track", "*.tflite")
    change(project, "no-new-cpu-ops = true", zoo.GOOD, zoo.REGRESSED)
    project.commit()
    project.git("init", "--bare", tmp_path / "remote.git")
    project.git("remote", "add", "origin", (tmp_path / "remote.git").as_uri())
    project.git("push", "origin", "main")
    shutil.rmtree(project.path / ".git/lfs/objects")
    assert project.check("--base", "HEAD~")["verdict"] == "fail"
    for folder in (project.path / ".git/lfs/objects", tmp_path / "remote.git/lfs"):
        shutil.rmtree(folder)
    assert project.check("--base", "HEAD")["verdict"] == "pass"  # unchanged, so nothing to fetch
    check = project.check("--base", "HEAD~").check("no-new-cpu-ops")
    assert (check["status"], "git lfs fetch" in check["message"]) == ("error", True)


@pytest.mark.parametrize("in_the_clone", [True, False])
def test_git_is_not_run_once_for_each_model_in_lfs(tmp_path, in_the_clone):
    need(shutil.which("git-lfs"), "git-lfs")

    def processes(count):
        project, remote = Project(tmp_path / f"{count}"), tmp_path / f"{count}.git"
        project.commit()
        project.git("lfs", "install", "--local")
        project.git("lfs", "track", "*.tflite")
        project.policy("no-new-cpu-ops = true", models="**/*.tflite")
        for number in range(count):
            project.write(f"old/m{number}.tflite", zoo.classifier(2, seed=number))
        project.commit()
        project.git("init", "--bare", remote)
        project.git("remote", "add", "origin", remote.as_uri())
        project.git("push", "origin", "main")
        if not in_the_clone:
            shutil.rmtree(project.path / ".git/lfs/objects")
        shutil.rmtree(project.path / "old")
        for number in range(count):
            project.write(f"new/m{number}.tflite", zoo.classifier(4, seed=number))
        project.commit()
        calls = tmp_path / f"{count}.log"
        script = f'#!/bin/sh\necho "$@" >> {calls}\nexec {shutil.which("git")} "$@"'
        (spy := project.write("bin/git", script)).chmod(0o755)
        report = project.check(
            "--base", "HEAD~", env={"PATH": f"{spy.parent}:{os.environ['PATH']}"}
        )
        assert [check["status"] for check in report.checks("no-new-cpu-ops")] == ["fail"] * count
        return len(calls.read_text().splitlines())

    assert processes(8) == processes(12)


def test_what_a_change_loosens_is_said_up_front(project):
    for name in ("m.tflite", "n.tflite", "x.tflite"):
        project.write(name, zoo.GOOD)
    rules = (
        'min-npu-ratio = "95%"\nmax-flash = "1 MiB"\nno-flex-ops = true\n'
        "same-io = true\nmax-cpu-ops = 3"
    )
    project.policy(rules, targets=["ethos-u55-128", "ethos-u85-256"])
    project.commit()
    looser = (
        'min-npu-ratio = "50%"\nmax-flash = "1 MiB"\nmax-cpu-ops = 0\n[warnings]\nsame-io = true\n'
        '[[overrides]]\nmodels = "n.*"\nrules.max-flash = "2 MiB"'
    )
    project.policy(looser + waiver(), "[mn].tflite")
    expires = TODAY + datetime.timedelta(100)
    assert project.check("--base", "main")["changes"]["loosened"] == [
        "`x.tflite` is no longer checked",
        "the target `ethos-u85-256` was dropped",
        "`no-flex-ops` was turned off",
        "`same-io` now only warns",
        "`min-npu-ratio` went from 95% to 50%",
        "`max-flash` went from 1 MiB to 2 MiB, for `n.tflite`",
        f"a new waiver of `max-cpu-ops` for `m.tflite`, until {expires}: Soon",
    ]
    comment = project.run("check", "--base", "main", "--markdown", "-").stdout
    assert comment.index("loosens the policy") < comment.index("<details>")


def test_judging_by_the_bases_policy(project):
    options = ("--base", "main", "--base-policy")
    project.write("a/m.tflite", zoo.GOOD)
    project.write("b/gone.tflite", zoo.hybrid())
    project.commit()
    project.policy("max-cpu-ops = 0", "a/m.tflite")
    assert project.check(*options)["verdict"] == "pass"  # the base has none, so the head's applies
    policy = (
        'models = ["a/m.tflite", "b/*.tflite"]\ntargets = "ethos-u55-128"\nrules.max-cpu-ops = 0'
    )
    project.write("mlia-gate.toml", policy)
    project.commit()
    (project.path / "b/gone.tflite").unlink()
    project.policy("max-cpu-ops = 9", "a/*.tflite")
    report = project.check(*options)
    assert (report["verdict"], report["changes"]["removed"]) == ("pass", ["b/gone.tflite"])
    (project.path / "a/m.tflite").unlink()
    project.write("a/renamed.tflite", zoo.REGRESSED)
    assert project.check("--base", "main")["verdict"] == "pass"
    assert project.check(*options).check("max-cpu-ops", "a/renamed.tflite")["status"] == "fail"


@pytest.mark.parametrize(
    ("text", "status", "warning"),
    [
        (waiver(), "waived", None),
        (waiver(days=15), "waived", None),
        (waiver(days=14), "waived", "expires on"),
        (waiver(days=0), "waived", "expires on"),
        (waiver(days=-1), "fail", "expired on"),
        (waiver(more="up-to = 2"), "waived", None),
        (waiver(more="up-to = 1"), "fail", None),
        (waiver(more='on = ["ethos-u85-256"]'), "fail", "unused"),
        (waiver("max-sram"), "fail", "unused"),
        (waiver(model="other.tflite"), "fail", "no such model"),
    ],
    ids=range(10),
)
def test_waivers(project, text, status, warning):
    project.write("m.tflite", zoo.float_io())
    project.policy("max-cpu-ops = 0" + text)
    report = project.check()
    assert report.check("max-cpu-ops")["status"] == status
    assert report["verdict"] == ("pass" if status == "waived" else "fail")
    assert [warning in line for line in report["warnings"]] == ([True] if warning else [])
    assert status != "waived" or "Soon" in project.run("check").stdout


def test_a_waiver_never_covers_an_error_and_is_not_unused_when_its_model_is_not_run(project):
    project.write("m.tflite", zoo.with_operator("Acme"))
    project.write("n.tflite", zoo.GOOD)
    project.policy("min-npu-mac-ratio = 1" + waiver("min-npu-mac-ratio"))
    assert project.check()["verdict"] == "error"
    assert (
        project.check("n.tflite")["warnings"] == project.check("--shard", "2/2")["warnings"] == []
    )


def test_a_rename_in_a_submodule_is_followed(project, tmp_path):
    inner = Project(tmp_path / "inner")
    inner.write("v1.tflite", zoo.GOOD)
    inner.commit()
    project.policy("no-new-cpu-ops = true", "**/*.tflite")
    project.commit()
    project.git("-c", "protocol.file.allow=always", "submodule", "add", inner.path, "sub")
    project.commit()
    (project.path / "sub/v1.tflite").unlink()
    project.write("sub/v2.tflite", zoo.REGRESSED)
    assert project.check("--base", "main").check("no-new-cpu-ops")["status"] == "fail"


def test_a_copy_of_the_policy_under_another_name_does_not_replace_the_bases(project):
    policy = 'models = "../*.tflite"\ntargets = "ethos-u55-128"\nrules.min-npu-ratio = {}'
    project.write("m.tflite", zoo.REGRESSED), project.write("ci/gate.toml", policy.format(0.9))
    project.commit()
    project.write("ci/rules.toml", policy.format(0.1))
    report = project.check("--policy", "ci/rules.toml", "--base", "main", "--base-policy")
    assert report["verdict"] == "fail"
