"""The scenario that test_action_act.py runs inside its network namespace."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import yaml
from builder import classifier
from conftest import ROOT, Project
from github_standin import BASIC, REPOSITORY, TOKEN, Team, github  # noqa: F401
from junitparser import JUnitXml
from test_action_files import OURS, STEPS, documented_workflows, yaml_blocks

AFTERWARDS = {
    "if": "always()",
    "env": {
        "OUTPUTS": "${{ toJSON(steps.gate.outputs) }}",
        "JUNIT": "${{ steps.gate.outputs.junit }}",
    },
    "run": """
        echo "$OUTPUTS" > "$STANDIN_STORE/outputs.json"
        cp "$JUNIT" "$STANDIN_STORE/junit.xml"
        git status --porcelain > "$STANDIN_STORE/status"
        echo "$PATH $LD_LIBRARY_PATH" > "$STANDIN_STORE/path"
    """,
}
# Bash reads this before each step.
SPY = """
[ -z "$MLIA_FETCHED_BASE$MLIA_RELEASES" ] || cat /proc/$$/environ >> "$STANDIN_STORE/environment"
"""


class Act:
    def __init__(self, server, folder):
        assert [name for _, name in socket.if_nameindex()] == ["lo"]
        self.server, self.folder, self.store = server, folder, folder / "store"
        self.store.mkdir(parents=True)
        self.project = Project(folder / "workflow")
        self.project.commit()
        # What GitHub unpacks: no .git, and nothing installed.
        action = folder / "action"
        for name in ("mlia_gate", "templates", "requirements"):
            skip = shutil.ignore_patterns("__pycache__")
            shutil.copytree(ROOT / name, action / name, symlinks=True, ignore=skip)
        shutil.copy(ROOT / "action.yml", action)
        self.actions = {OURS: action}
        text = "".join([*yaml_blocks("github.md"), *(f"{step.get('uses')} " for step in STEPS)])
        for name, commit in re.findall(r"actions/([\w-]+)[\w/]*@(\w{40})", text):
            self.actions[f"actions/{name}@{commit}"] = ROOT / "tests/action/standin_actions" / name

    def run(self, workflow):
        path = self.project.write("workflow.yml", yaml.safe_dump(workflow))
        variables = {
            "GITHUB_REPOSITORY": REPOSITORY,
            "GITHUB_API_URL": self.server.api,
            "GITHUB_SERVER_URL": self.server.url,
            "STANDIN_PYTHON": sys.executable,
            "STANDIN_STORE": self.store,
            "BASH_ENV": self.project.write("spy.sh", SPY),
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_NO_INDEX": "1",
            "PIP_FIND_LINKS": os.environ["WHEELS"],
        }
        command = [os.environ["ACT"], "pull_request", "-W", path, "-e", self.server.event_path]
        command += ["-P", "ubuntu-latest=-self-hosted", "-s", f"GITHUB_TOKEN={TOKEN}"]
        command += ["--action-offline-mode", "--no-cache-server", "--no-skip-checkout"]
        command += ["--insecure-secrets"]  # unmasked, so that a leak would show
        command += [f"--env={name}={value}" for name, value in variables.items()]
        command += [f"--local-repository={name}={place}" for name, place in self.actions.items()]
        environment = {
            "PATH": os.environ["PATH"],
            "HOME": str(self.folder / "home"),
            "ACT_DISABLE_VERSION_CHECK": "1",
            "DOCKER_HOST": f"unix://{self.folder}/none.sock",
        }
        done = subprocess.run(
            command, cwd=self.project.path, env=environment, capture_output=True, text=True
        )
        log = done.stdout + done.stderr
        print(log)
        assert TOKEN not in log and BASIC not in log
        return done.returncode, log

    def outputs(self):
        return json.loads((self.store / "outputs.json").read_text())


def documented(job):
    """The first workflow in the docs that has this job. YAML 1.1 reads `on` as True."""
    workflow = next(w for w in map(yaml.safe_load, documented_workflows()) if job in w["jobs"])
    workflow["on"] = workflow.pop(True)
    return workflow


def test_a_regression_is_blocked_and_its_revert_turns_the_comment_green(
    github,  # noqa: F811
    project,
    shared,
    tmp_path,
):
    team, act = Team(github, project), Act(github, tmp_path / "act")

    def models(stride, case):
        project.write("models/built.tflite", classifier(stride=stride))
        team.write_in_lfs("models/kws.tflite", (shared / "cases" / case).read_bytes())

    project.policy('min-npu-ratio = "95%"\nno-new-cpu-ops = true', "models/*.tflite")
    for name in ("pip", "venv", "mlia_gate", "msgspec"):
        project.write(f"{name}.py", "raise SystemExit('the workspace is on the import path')")
    models(2, "base_int8.tflite")
    team.push("refs/heads/main")
    workflow = documented("mlia-gate")
    steps = workflow["jobs"]["mlia-gate"]["steps"]
    steps[-1]["id"] = "gate"
    steps.append(AFTERWARDS)

    models(4, "head_regressed_int8.tflite")
    team.open_pull_request()
    code, log = act.run(workflow)
    assert code == 1 and act.outputs()["verdict"] == "fail" and act.outputs()["failed"] == "4"
    (comment,) = github.comments
    assert all(name in comment["body"] for name in ("CONV_2D", "conv2", "net/down"))
    assert "models/kws.tflite" in comment["body"] and "models/built.tflite" in comment["body"]
    assert "::error file=models/kws.tflite," in log and "Summary" in log
    assert JUnitXml.fromfile(act.store / "junit.xml").failures == 4
    assert (act.store / "status").read_text() == " M models/kws.tflite\n"  # no longer a pointer
    assert "mlia-gate-" not in (act.store / "path").read_text()
    assert TOKEN not in (act.store / "environment").read_text()
    saved = sorted(path.name.partition("-")[0] for path in (act.store / "cache").iterdir())
    assert saved == ["facts", "mlia"]
    assert "/../lib" in (act.store / "environment").read_text()
    assert "/../lib" not in (act.store / "path").read_text()

    # With no wheels left, only the cached install can work.
    wheels, old_wheels = os.environ["WHEELS"].split()
    shutil.rmtree(wheels)
    models(2, "base_int8.tflite")
    team.open_pull_request()
    code, log = act.run(workflow)
    assert code == 0 and act.outputs()["verdict"] == "pass" and act.outputs()["failed"] == "0"
    assert github.comments == [comment] and "Passed" in comment["body"]
    assert github.writes() == ["POST", "PATCH"]

    models(4, "base_int8.tflite")
    team.open_pull_request()
    code, log = act.run(documented("shard"))
    assert code == 1 and len(list(Path(act.store, "artifacts").iterdir())) == 2
    assert "1 of 2 models" in comment["body"] and "conv2" in comment["body"]
    assert github.writes() == ["POST", "PATCH", "PATCH"]

    # Two boards on two releases: installed with no token, then taken from the cache.
    boards = "".join(
        f'[profiles.{name}]\naccelerator = "ethos-u55-64"\nvela-version = "{release}"\n'
        for name, release in (("doorbell", "4.2.0"), ("camera", "4.5.0"))
    )
    rules = 'min-npu-ratio = "95%"\ntosa-compatible = true'  # and an engine that it had not needed
    project.policy(rules, "models/*.tflite", ["doorbell", "camera"], boards)
    for stride, failed in ((2, "2"), (4, "4")):
        models(stride, "base_int8.tflite")
        team.open_pull_request()
        code, log = act.run(workflow)
        assert code == 1 and act.outputs()["failed"] == failed
        assert all(word in comment["body"] for word in ("4.2.0", "4.5.0", "net/down"))
        assert ("installing Vela 4.2.0" in log) == os.path.exists(old_wheels)
        shutil.rmtree(old_wheels, ignore_errors=True)
    assert TOKEN not in (act.store / "environment").read_text()
