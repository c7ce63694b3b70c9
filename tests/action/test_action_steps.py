"""The Action's Python steps, wired as action.yml wires them, on real git and Git LFS."""

import json
import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest
from builder import classifier
from conftest import Project, need
from github_standin import BASIC, NUMBER, TOKEN, Fault, Team, github, pull_request  # noqa: F401
from junitparser import JUnitXml
from test_action_files import ACTION, STEPS

from mlia_gate.cli import main
from mlia_gate.data.results import Check, Report, Result
from mlia_gate.github import annotations, facts_cache

GOOD, BAD = classifier(stride=2), classifier(stride=4)
MERGE = f"refs/pull/{NUMBER}/merge"


@dataclass
class Run:
    outputs: dict
    fetched: dict
    log: str
    summary: str

    @property
    def report(self):
        return json.loads(Path(self.outputs["json"]).read_text())

    def is_error(self, words):
        """In every place that shows the verdict."""
        assert self.outputs["verdict"] == self.report["verdict"] == "error"
        assert words in " ".join(self.report["errors"])
        assert JUnitXml.fromfile(self.outputs["junit"]).errors
        return "Passed" not in self.summary and "::error" in self.log


class Runner:
    def __init__(self, team, folder, capfd):
        self.team, self.folder, self.capfd = team, folder, capfd
        self.clone = Project(folder / "workspace")

    def checkout(self, ref=MERGE, options=("--depth=1",)):
        shutil.rmtree(self.clone.path)
        self.clone = Project(self.clone.path)
        self.clone.git("init")
        self.clone.git("remote", "add", "origin", self.team.url)
        self.clone.git(*self.team.login, "fetch", *options, "origin", ref)
        self.clone.git(*self.team.login, "-c", "lfs.fetchexclude=*", "checkout", "FETCH_HEAD")
        return self

    def run(self, **inputs):
        context = {f"inputs.{name}": spec["default"] for name, spec in ACTION["inputs"].items()}
        context |= {"inputs.github-token": TOKEN, "runner.temp": str(self.folder)}
        context |= {f"inputs.{name.replace('_', '-')}": value for name, value in inputs.items()}
        (self.folder / "summary").write_text("")
        self.capfd.readouterr()
        fetched = {} if "reports" in inputs else self.step("fetch", context)
        outputs = self.step("check", context)
        if outputs.get("draft"):
            self.step("comment", context)
        log, summary = "".join(self.capfd.readouterr()), (self.folder / "summary").read_text()
        assert TOKEN not in log + summary and BASIC not in log + summary
        assert set(ACTION["outputs"]) <= set(outputs)
        return Run(outputs, fetched, log, summary)

    def step(self, name, context):
        (step,) = (step for step in STEPS if step.get("run", "").endswith(f" action {name}\n"))
        output = self.folder / "output"
        output.write_text("")
        with pytest.MonkeyPatch.context() as patch:
            patch.chdir(self.clone.path)
            patch.setenv("RUNNER_TEMP", str(self.folder))
            patch.setenv("GITHUB_OUTPUT", str(output))
            patch.setenv("GITHUB_STEP_SUMMARY", str(self.folder / "summary"))
            for variable, value in step["env"].items():
                value = re.sub(r"\${{ (\S+) }}", lambda name: context.get(name[1], ""), value)
                patch.setenv(variable, value)
            assert main(["action", name]) == 0, self.capfd.readouterr()
        found = re.findall(r"^(.+)<<(\w+)\n((?s:.*?))\n\2\n", output.read_text(), re.M)
        context |= {f"steps.{name}.outputs.{key}": value for key, _, value in found}
        return {key: value for key, _, value in found}


@pytest.fixture
def team(github, project):  # noqa: F811
    """`main` has a good model. Only a rule against the base can notice a bad one."""
    team = Team(github, project)
    project.policy("no-new-cpu-ops = true", "models/*.tflite")
    project.write("models/kws.tflite", GOOD)
    team.base = team.push("refs/heads/main")
    return team


@pytest.fixture
def runner(team, tmp_path, capfd):
    return Runner(team, tmp_path / "runner", capfd)


@pytest.fixture
def regressed(team, project, runner):
    project.write("models/kws.tflite", BAD)
    team.head = team.open_pull_request()
    return runner.checkout()


def advance_main(team):
    """Add a commit to `main` that the branch lacks."""
    origin = ("-C", team.server.origin)
    tip = team.work.git(*origin, "commit-tree", "main^{tree}", "-p", "main", "-m", "later")
    team.work.git(*origin, "update-ref", "refs/heads/main", tip)
    return tip


def test_a_regression_is_published_everywhere(team, regressed):
    config = (regressed.clone.path / ".git/config").read_text()
    run = regressed.run()
    assert (run.outputs["verdict"], run.outputs["failed"], run.outputs["errors"]) == (
        "fail",
        "1",
        "0",
    )
    assert run.report["changes"]["ref"] == "main"
    (comment,) = team.server.comments
    files = [Path(run.outputs[kind]).read_text() for kind in ("junit", "markdown", "html")]
    assert all("conv2" in text for text in (comment["body"], run.summary, *files))
    assert re.search(r"^::error file=models/kws.tflite,title=.*conv2", run.log, re.M)
    assert regressed.clone.git("status", "--porcelain") == ""
    assert regressed.clone.git("for-each-ref") == ""
    assert (regressed.clone.path / ".git/config").read_text() == config


def test_a_change_to_no_model_starts_no_comment(team, project, runner):
    project.write("README.md", "words")
    team.open_pull_request()
    first = runner.checkout().run()
    assert first.outputs["verdict"] == "pass" and not team.server.comments
    second = runner.run(comment="always")
    assert len(team.server.comments) == 1
    assert first.outputs["facts"] == second.outputs["facts"] != ""


def test_what_if_is_on_by_default(regressed):
    regressed.clone.policy('min-npu-ratio = "95%"', "models/*.tflite")
    for inputs in ({}, {"what_if": "false"}):
        tried = any(result["what_if"] for result in regressed.run(**inputs).report["results"])
        assert tried == (not inputs)


def test_never_means_no_request(team, regressed):
    assert regressed.run(comment="never").outputs["verdict"] == "fail"
    assert not team.server.exchanges


def test_the_base_is_the_merges_parent_when_the_event_lags(team, runner):
    tip = advance_main(team)
    team.open_pull_request(lagging_base=team.base)
    assert runner.checkout().run().fetched["base"] == tip


@pytest.mark.parametrize("depth", [("--depth=1",), ()])
def test_a_checkout_of_the_branch_is_compared_with_where_it_left(team, project, runner, depth):
    advance_main(team)
    project.commit()
    project.write("models/kws.tflite", BAD)
    team.open_pull_request()
    run = runner.checkout("retrain", depth).run(what_if="false")
    assert (run.fetched["base"], run.outputs["verdict"]) == (team.base, "fail")
    assert (runner.clone.path / ".git/shallow").exists() == bool(depth)
    assert runner.clone.git("rev-list", "--count", "HEAD") == ("1" if depth else "3")


def test_the_other_events_find_their_base(team, regressed):
    regressed.checkout("retrain")
    advance_main(team)
    branch = "refs/heads/retrain"
    for name, payload in [
        ("workflow_dispatch", {"ref": branch}),
        ("push", {"ref": branch, "before": "0" * 40}),
        ("push", {"ref": "refs/heads/main", "before": team.base}),
        ("merge_group", {"merge_group": {"base_sha": team.base, "base_ref": "refs/heads/main"}}),
    ]:
        team.server.trigger(name, **payload)
        run = regressed.run(what_if="false")
        assert (run.fetched["base"], run.outputs["verdict"]) == (team.base, "fail"), name
    assert not team.server.exchanges


def test_events_with_no_base_skip_its_rules(team, regressed):
    for name, payload in [
        ("workflow_dispatch", {"ref": "refs/heads/main"}),
        ("push", {"ref": "refs/heads/main", "before": "0" * 40}),
        ("push", {"ref": "refs/tags/v1", "before": "0" * 40}),
        ("push", {"ref": "refs/heads/old", "before": team.base, "deleted": True}),
        ("schedule", {}),
    ]:
        team.server.trigger(name, **payload)
        outputs = regressed.run().outputs
        assert (outputs["verdict"], outputs["skipped"]) == ("pass", "1"), name


def test_the_base_input(team, regressed):
    team.work.git("-C", team.server.origin, "tag", "-m", "release", "v1", team.base)
    for name in ("v1", "main", "origin/main", team.base):
        assert regressed.run(base=name, what_if="false").fetched["base"] == team.base
    assert regressed.run(base="none").outputs["skipped"] == "1"
    assert regressed.run(base="--upload-pack=x").is_error("no branch or tag")


def test_a_base_out_of_reach_is_an_error(team, regressed):
    assert regressed.run(github_token="").is_error("contents: read")
    team.server.trigger("push", ref="refs/heads/main", before="1" * 40)
    assert regressed.run().is_error("could not be fetched")
    team.server.trigger("merge_group")
    assert regressed.run().is_error("names no base")


def test_credentials_that_checkout_left_are_not_sent_twice(team, regressed):
    key = f"http.{team.server.url}/.extraheader"
    regressed.clone.git("config", key, f"AUTHORIZATION: basic {BASIC}")
    assert regressed.run(what_if="false").outputs["verdict"] == "fail"


@pytest.mark.parametrize("event", ["pull_request_target", "workflow_run"])
def test_an_event_that_checks_out_the_default_branch_is_refused(team, runner, event):
    team.server.trigger(event, **pull_request(base=team.base))
    assert runner.checkout("main").run(base="none").is_error(event)


def test_with_no_report_nothing_is_posted_and_nothing_passes(team, runner):
    team.open_pull_request()
    assert runner.run(reports="none/**/*.json").is_error("none/")
    assert not team.server.exchanges


@pytest.mark.parametrize("options", [(), ("--depth=1",), ("--depth=1", "--filter=blob:none")])
def test_fetching_the_base_leaves_the_clone_as_it_was(team, regressed, options):
    def state():
        shallow = clone.path / ".git/shallow"
        return shallow.exists() and shallow.read_text(), clone.git("rev-list", "--all", "HEAD")

    advance_main(team)
    tip = advance_main(team)
    clone = regressed.checkout("retrain", options).clone
    before = state()
    assert regressed.run(base=tip, what_if="false").outputs["verdict"] == "fail"
    listing = ("cat-file", "--batch-all-objects", "--batch-check")
    assert state() == before and tip not in clone.git(*listing)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GIT_OBJECT_DIRECTORY", str(regressed.folder / "mlia-gate-objects"))
        assert clone.git(*listing).count(" commit ") == 1


def test_a_workspace_that_another_user_owns(regressed, monkeypatch):
    monkeypatch.setenv("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1")
    monkeypatch.setenv("GITHUB_WORKSPACE", str(regressed.folder / "elsewhere"))
    assert regressed.run().outputs["verdict"] == "error"
    monkeypatch.setenv("GITHUB_WORKSPACE", str(regressed.clone.path))
    assert regressed.run(what_if="false").outputs["verdict"] == "fail"


def test_the_policy_decides_which_engines_are_installed(team, project, runner):
    team.open_pull_request()
    assert runner.checkout().run().fetched["extras"] == ""
    runner.clone.write("models/net.keras", "not read until it is checked")
    runner.clone.policy("tosa-compatible = true\ntflm-matches-litert = true", "models/*")
    assert runner.step("fetch", {"inputs.github-token": TOKEN})["extras"] == "run tensorflow tosa"


def test_a_missing_checkout_is_named(runner):
    assert runner.run().is_error("actions/checkout")


@pytest.fixture
def in_lfs(team, project, runner):
    need(subprocess.run(["git", "lfs", "version"]).returncode == 0, "git-lfs")
    project.write(".gitattributes", "*.tflite filter=lfs -text\n*.h5 filter=lfs -text\n")
    team.write_in_lfs("models/kws.tflite", GOOD)
    team.write_in_lfs("data/train.h5", b"a large data set")
    team.push("refs/heads/main")
    (project.path / "models/kws.tflite").unlink()
    team.write_in_lfs("models/kws, [v2].tflite", BAD)
    team.open_pull_request()
    runner.checkout().clone.git("lfs", "install", "--local")
    return runner


@pytest.mark.parametrize("own_host", [False, True])
def test_the_models_and_nothing_else_come_from_lfs(team, in_lfs, own_host):
    team.server.gives_header = own_host
    in_lfs.clone.git("config", "lfs.fetchexclude", "*")
    in_lfs.clone.write(".git/info/exclude", ".lfsconfig")
    in_lfs.clone.write(".lfsconfig", "[lfs]\nfetchexclude = *\nfetchinclude = none")
    config = (in_lfs.clone.path / ".git/config").read_text()
    run = in_lfs.run(what_if="false")
    assert (in_lfs.clone.path / ".git/config").read_text() == config
    assert run.outputs["verdict"] == "fail" and "conv2" in run.summary
    assert sorted(team.server.downloads) == sorted([GOOD, BAD])
    assert "::error file=models/kws%2C [v2].tflite," in run.log
    assert in_lfs.clone.git("status", "--porcelain") == ""


@pytest.mark.parametrize("lost", [GOOD, BAD], ids=["base", "head"])
def test_an_object_that_lfs_lacks_is_an_error(team, in_lfs, lost):
    team.server.lfs = {oid: data for oid, data in team.server.lfs.items() if data != lost}
    run = in_lfs.run()
    assert run.outputs["verdict"] == "error" and "LFS" in run.summary


def test_a_partial_clone_gets_the_bases_files(team, regressed):
    regressed.checkout(options=("--depth=1", "--filter=blob:none"))
    assert regressed.run(what_if="false").outputs["verdict"] == "fail"


@pytest.mark.parametrize("url", ["", "git@127.0.0.1:zoo"], ids=["HTTP", "SSH"])
def test_a_submodules_old_commit_is_fetched(team, project, runner, url, monkeypatch):
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    zoo = Project(team.server.folder / "zoo")
    zoo.write("kws.tflite", GOOD)
    zoo.commit()
    project.policy("no-new-cpu-ops = true", "zoo/*.tflite")
    project.git(*team.login, "submodule", "add", f"{team.server.url}/zoo", "zoo")
    team.push("refs/heads/main")
    zoo.write("kws.tflite", BAD)
    zoo.commit()
    project.git(*team.login, "submodule", "update", "--remote")
    team.open_pull_request()
    clone = runner.checkout().clone
    clone.git(*team.login, "submodule", "update", "--init", "--depth=1")
    if url:
        clone.git("-C", "zoo", "remote", "set-url", "origin", url)
    assert runner.run(what_if="false").outputs["verdict"] == "fail"


def test_paths_start_at_the_working_directory(team, project, runner):
    project.write("fw/ci/gate.toml", (project.path / "mlia-gate.toml").read_text())
    project.write("fw/ci/models/kws.tflite", GOOD)
    project.write("fw/team.j2", "Ours: {{ report.verdict }}")
    team.push("refs/heads/main")
    project.write("fw/ci/models/kws.tflite", BAD)
    team.open_pull_request()
    inputs = {"policy": "ci/gate.toml", "template": "team.j2", "junit": "out/new/gate.xml"}
    run = runner.checkout().run(working_directory="fw", comment_id="fw", **inputs)
    assert Path(run.outputs["junit"]) == runner.clone.path / "fw/out/new/gate.xml"
    assert JUnitXml.fromfile(run.outputs["junit"]).failures == 1
    assert "::error file=fw/ci/models/kws.tflite," in run.log
    (comment,) = team.server.comments
    assert comment["body"].startswith("<!-- mlia-gate: fw -->") and "Ours: fail" in comment["body"]


def test_the_base_policy_outlasts_a_loosened_one(team, project, runner):
    project.policy("no-flex-ops = true", "models/*.tflite")
    project.write("models/kws.tflite", BAD)
    team.open_pull_request()
    assert runner.checkout().run().outputs["verdict"] == "pass"
    assert "no-new-cpu-ops" in team.server.comments[0]["body"]
    assert runner.run(base_policy="true", what_if="false").outputs["verdict"] == "fail"


@pytest.mark.parametrize(
    ("inputs", "words"),
    [
        ({"comment": "sometimes"}, "always, on-change, never"),
        ({"comment_id": "--> x"}, "comment's id"),
        ({"base_policy": "yes"}, "`base-policy`"),
        ({"shard": "0/2"}, "no shard `0/2`"),
        ({"shard": "1/2", "reports": "x.json"}, "exclude each other"),
        ({"working_directory": "nowhere"}, "`working-directory`"),
        ({"policy": "-missing.toml"}, "missing.toml"),
        ({"template": "missing.j2"}, "missing.j2"),
        ({"html": "mlia-gate.toml/report.html"}, "report.html"),
        ({"reports": "none/*.json"}, "none/*.json"),
    ],
)
def test_a_bad_input_is_an_error_report(team, runner, inputs, words):
    team.open_pull_request()
    assert runner.checkout().run(**inputs).is_error(words)


def test_a_broken_policy_or_template_turns_a_green_comment_red(team, runner):
    team.open_pull_request()
    runner.checkout().run(comment="always")
    (comment,) = team.server.comments
    runner.clone.write("team.j2", "{{ unclosed")
    assert runner.run(template="team.j2").is_error("template") and "template" in comment["body"]
    runner.clone.write("mlia-gate.toml", "models = [")
    assert runner.run().is_error("mlia-gate.toml") and "mlia-gate.toml" in comment["body"]


def test_a_comment_that_cannot_be_posted_leaves_the_verdict(team, regressed):
    team.server.read_only = True
    run = regressed.run(what_if="false")
    assert run.outputs["verdict"] == "fail" and "::warning" in run.log
    team.server.faults = [Fault("GET", 410, "Gone")]
    run = regressed.run(what_if="false")
    assert run.outputs["verdict"] == "fail" and "::warning" in run.log


def test_shards_post_nothing_and_their_merge_does(team, project, runner):
    project.write("models/kws.tflite", BAD)
    project.write("models/other.tflite", classifier(seed=1))
    team.open_pull_request()
    runner.checkout()
    parts = [runner.run(shard=f"{i}/2", json=f"parts/{i}/r.json", what_if="false") for i in (1, 2)]
    assert sorted(part.outputs["verdict"] for part in parts) == ["fail", "pass"]
    assert parts[0].fetched["scope"] != parts[1].fetched["scope"] and not team.server.exchanges
    merged = runner.run(reports="parts/**/*.json")
    assert merged.outputs["verdict"] == "fail" and "file=" not in merged.log
    assert "1 of 2 models" in team.server.comments[0]["body"]
    for part in parts:
        assert runner.run(reports=part.outputs["json"]).is_error("no report for shard")


def test_a_forks_report_is_posted_by_workflow_run(team, regressed):
    team.server.read_only = True
    report = regressed.run(comment="never", what_if="false").outputs["json"]
    team.server.read_only = False
    shutil.rmtree(regressed.clone.path)
    regressed.clone.path.mkdir()
    team.server.pulls = [pull_request(team.head, source="fork/firmware")["pull_request"]]
    run = {"event": "pull_request", "head_sha": team.head, "head_branch": "retrain"}
    run["head_repository"] = {"full_name": "fork/firmware"}
    team.server.trigger("workflow_run", workflow_run=run)
    assert regressed.run(reports=report).outputs["verdict"] == "fail"
    assert "conv2" in team.server.comments[0]["body"]


def test_annotations_are_escaped_and_stay_within_the_allowance(capsys):
    check = Check("max-sram", "fail", "100%0A\n::stop-commands::x ##[error]y" + "z" * 5000)
    results = [Result(f"a,b:{i}\n.tflite", t, checks=(check,)) for i in range(12) for t in "xy"]
    annotations.write(Report(1, "fail", tuple(results), warnings=("a waiver ends",), folder="fw"))
    *errors, more, warning = capsys.readouterr().out.splitlines()
    assert len(errors) == 9 and "3 more" in more and warning.startswith("::warning")
    for line in errors:
        assert re.match(r"::error file=fw/a%2Cb%3A\d .tflite,title=mlia-gate%3A max-sram::", line)
        assert "100%250A" in line and "##[" not in line and len(line) < 4200


def test_the_facts_folder_loses_its_oldest_entries(tmp_path, monkeypatch):
    monkeypatch.setattr(facts_cache, "MAX_BYTES", 25)
    folder = tmp_path / "facts"
    assert facts_cache.trim(str(folder)) == ""
    folder.mkdir()
    digests = set()
    for age, name in enumerate(letter * 64 for letter in "abc"):
        (folder / name).write_bytes(bytes(10))
        os.utime(folder / name, (age, age))
        digests.add(facts_cache.trim(str(folder)))
    assert sorted(os.listdir(folder)) == ["b" * 64, "c" * 64] and len(digests) == 3


@pytest.mark.parametrize("base", ["", "none"], ids=["with the event's base", "alone"])
def test_base_dir_supplies_the_models_that_the_job_builds(team, project, runner, base):
    project.write(".gitignore", "built.tflite")
    project.policy("no-new-cpu-ops = true", "**/built.tflite")
    team.open_pull_request()
    runner.checkout()
    runner.clone.write("out/built.tflite", BAD), runner.clone.write("old/out/built.tflite", GOOD)
    run = runner.run(base=base, base_dir="old")
    assert (run.outputs["verdict"], run.report["changes"]["modified"]) == (
        "fail",
        ["out/built.tflite"],
    )
