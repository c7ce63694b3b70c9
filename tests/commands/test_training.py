"""Real training scripts, each in a process of its own that has TensorFlow loaded."""

import importlib.util
import json
import os
import re
import shutil
import subprocess
import sys

import pytest
from builder import Net
from conftest import ROOT, need

from mlia_gate.engines import installed
from mlia_gate.system import workers

COUNT_STARTS = """
import os, sys

def count(event, arguments):
    if event == "import" and arguments[0] == "tensorflow":
        with open({path!r}, "a") as file:
            print(os.getpid(), file=file)

sys.addaudithook(count)
"""


@pytest.fixture(autouse=True)
def engines():
    need(installed.tensorflow_version(), "TensorFlow")
    need(importlib.util.find_spec("ai_edge_litert"), "the extra `run`")


def python(project, *arguments, **environment):
    done = subprocess.run(
        [sys.executable, *arguments],
        cwd=project.path,
        env=os.environ | {"KERAS_HOME": os.devnull, "PYTHONUTF8": "1"} | environment,
        capture_output=True,
        encoding="utf-8",
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_walk_in_the_manual_ends_in_a_green_check(project):
    page = (ROOT / "docs/training.md").read_text(encoding="utf-8")
    shutil.copytree(ROOT / "examples/training", project.path, dirs_exist_ok=True)
    for language, name in (("python", "train.py"), ("toml", "mlia-gate.toml")):
        lines = set(map(str.strip, (project.path / name).read_text().splitlines()))
        for excerpt in re.findall(rf"```{language}\n(.*?)```", page, re.S):
            assert set(map(str.strip, excerpt.splitlines())) <= lines
    assert "```sh\npython train.py\nmlia-gate check\n```" in page

    printed = python(project, "train.py")
    report = project.check()
    assert report["verdict"] == "pass"
    rules = {
        "classifier": "min-accuracy",
        "detector": "min-recall",
        "regressor": "max-absolute-error",
    }
    for task, rule in rules.items():
        assert f"✗ {task}-wide" in printed and f"✗ {task}-strided" in printed
        assert re.findall(rf"Training {task}-(\w+)", printed) == ["small"]
        assert report.check(rule, f"models/{task}.tflite")["status"] == "pass"


def test_keras_models_are_checked_while_another_one_trains(project, tmp_path):
    net = Net()
    saved = net.build(net.dense(net.input([1, 4]), 2))
    project.write("same.tflite", saved), project.write("other.tflite", saved)
    (tmp_path / "sitecustomize.py").write_text(
        COUNT_STARTS.format(path=str(project.path / "starts"))
    )
    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    found = json.loads(python(project, ROOT / "tests/support/training_loop.py", PYTHONPATH=path))

    assert found["still_training"] and found["same_unforked"]
    assert found["starts"] == [1 if workers.forks_are_allowed() else 2, 1]
    checks = found["checks"]
    for name in ("by-key", "by-layer", "by-index"):
        assert checks[f"{name} min-accuracy"].startswith("pass")
    assert re.match(r"fail.* 0 \(`boxes`", checks["first min-accuracy"])
    for name in ("own", "lambda", "subclassed"):
        assert re.match(r"error.*pass the (converted )?bytes", checks[f"{name} readable"])
    assert checks["same.tflite same-io-shapes"].startswith("pass")
    assert checks["same.tflite same-io"].startswith("error")
    assert checks["other.tflite same-io-shapes"].startswith("fail")
