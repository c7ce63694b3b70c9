"""What must work on every platform, with no git and no other tool.

MLIA_GATE_OTHER_PYTHON is a command that starts another platform's Python, such as Wine's. Without
it, the gate runs on this one.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import time
import tomllib

import psutil
import pytest
import zoo
from conftest import ROOT
from firmware import main

OTHER = shlex.split(os.environ.get("MLIA_GATE_OTHER_PYTHON", ""))
REPORTS = ("--json", "r.json", "--junit", "r.xml", "--markdown", "r.md", "--html", "r.html")


def start(project, *args, python=OTHER or [sys.executable]):
    return subprocess.Popen(
        [*python, "-P", "-m", "mlia_gate", *args],
        cwd=project.path,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
    )


def gate(project, *args, **options):
    with start(project, *args, **options) as process:
        output, _ = process.communicate(timeout=600)
    return process.returncode, output


@pytest.fixture
def examples(project):
    shutil.copytree(ROOT / "examples", project.path / "examples")
    return "check", "--policy", "examples/mlia-gate.toml"


def test_the_readmes_example(project, examples):
    shown = re.search(r"(?s)```text\n(.*?)\nFailed", (ROOT / "README.md").read_text("utf-8"))[1]
    code, output = gate(project, *examples)
    assert code == 1 and shown in output, output


def test_all_four_reports_are_written(project, examples):
    assert gate(project, *examples, *REPORTS)[0] == 1
    for name in REPORTS[1::2]:
        assert "person_detector/downsample" in (project.path / name).read_text("utf-8"), name


@pytest.mark.skipif(not OTHER, reason="needs MLIA_GATE_OTHER_PYTHON")
def test_the_json_is_the_same_on_both_platforms(project, examples):
    targets = ("--target", "ethos-u55-128", "--target", "ethos-u85-256", "--target", "cortex-m4")
    reports = []
    for python in (OTHER, [sys.executable]):
        gate(project, *examples, *targets, "--no-cache", "--json", "r.json", python=python)
        reports.append(json.loads((project.path / "r.json").read_text("utf-8")))
    assert reports[0] == reports[1] and len(reports[0]["results"]) == 12


def test_init_and_then_a_smaller_arena(project):
    project.write("größe app/Makefile", "CFLAGS = -mcpu=cortex-m4\r\n")
    project.write("größe app/src/model.cc", zoo.as_c_array(zoo.GOOD).replace("\n", "\r\n"))
    project.write("größe app/src/main.cc", main().replace("\n", "\r\n"))
    code, output = gate(project, "init")
    assert code == 0, output
    (override,) = tomllib.loads((project.path / "mlia-gate.toml").read_text("utf-8"))["overrides"]
    assert override["rules"]["max-arena"] == {"from": "größe app/src/main.cc", "name": "kArenaSize"}
    assert gate(project, "check")[0] == 0
    project.write("größe app/src/main.cc", main(arena="64"))
    code, output = gate(project, "check")
    assert code == 1 and "max-arena" in output, output


def velas(mark):
    """Return the processes that run a release of Vela from a folder with this in its path."""
    processes = psutil.process_iter(["cmdline"])
    commands = ((one, " ".join(one.info["cmdline"] or ())) for one in processes)
    return [one for one, command in commands if "ethosu.vela" in command and mark in command]


def test_a_time_limit_ends_a_pinned_vela(project, pinned, tmp_path, monkeypatch):
    folder = tmp_path / f"vela-{os.getpid()}"
    shutil.copytree(release := pinned("4.2.0"), folder / os.path.basename(release))
    monkeypatch.setenv("MLIA_GATE_VELA_DIR", str(folder))
    assert gate(project, "install", "4.2.0")[0] == 0
    for entry in folder.glob("*/ethosu/vela/__main__.py"):  # no model is slow on every machine
        entry.write_text(f"import time\ntime.sleep(600)\n{entry.read_text()}")
    project.write("m.tflite", zoo.GOOD)
    project.policy('max-cpu-ops = 0\n[limits]\ntime = "8 s"', top='vela-version = "4.2.0"')
    with start(project, "check") as process:
        while not (was_started := velas(folder.name)) and process.poll() is None:
            time.sleep(0.1)
        output, _ = process.communicate(timeout=600)
    assert was_started and "did not finish within 8 s" in output, output
    psutil.wait_procs(was_started, timeout=2)
    left = velas(folder.name)
    for one in left:
        one.kill()
    assert not left
