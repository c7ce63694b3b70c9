"""The Python API, as training code calls it with bytes. `test_training.py` has Keras models."""

import importlib.util
import io
import json
import os
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec
import numpy as np
import programs
import pytest
import zoo
from builder import classifier
from conftest import need

import mlia_gate
from mlia_gate.report import html

U55 = "ethos-u55-128"
POLICY = {"targets": [U55], "rules": {"min-npu-ratio": "100%"}}
AGAINST_BASE = "no-new-cpu-ops = true"


@pytest.fixture(autouse=True)
def in_the_project(project, monkeypatch):
    monkeypatch.chdir(project.path)


def checks(report, rule):
    return {r.model: c for r in report.results for c in r.checks if c.rule == rule}


@pytest.mark.parametrize(
    ("model", "verdict"),
    [(zoo.GOOD, "pass"), (zoo.REGRESSED, "fail"), (b"", "error")],
    ids=["pass", "fail", "error"],
)
def test_a_report_is_true_only_for_a_pass_and_prints_as_the_command_does(project, model, verdict):
    project.write("m.tflite", model), project.policy('min-npu-ratio = "100%"')
    report = mlia_gate.check()
    assert (report.verdict, bool(report)) == (verdict, verdict == "pass")
    assert f"{report}\n" == project.run("check", "--json", "r.json").stdout
    assert pickle.loads(pickle.dumps(report)) == report


@pytest.mark.parametrize(
    ("models", "names"),
    [
        pytest.param(zoo.GOOD, ["candidate"], id="bytes"),
        pytest.param(
            {"a": bytearray(zoo.GOOD), "b": memoryview(zoo.GOOD)}, ["a", "b"], id="mapping"
        ),
        pytest.param([zoo.GOOD, zoo.REGRESSED], ["candidate-1"], id="list"),
        pytest.param({"a": Path("m.tflite")}, ["a"], id="a-path-under-a-name"),
        pytest.param((path for path in ["m.tflite"]), ["m.tflite"], id="paths"),
        pytest.param(
            {"lr0.1": zoo.GOOD, "lr0.1_vela": zoo.GOOD}, ["lr0.1", "lr0.1_vela"], id="akin"
        ),
    ],
)
def test_what_it_takes_as_models(project, models, names):
    project.write("m.tflite", zoo.GOOD)
    report = mlia_gate.check(models, policy=POLICY)
    assert (report.passing, report.errors, report.notes) == (names, (), ())
    assert os.listdir() == ["m.tflite"]


def test_the_bytes_of_a_program_are_read_as_one():
    policy = {"targets": U55, "rules": {"max-flash": "1 MiB"}}
    assert mlia_gate.check(programs.exported(), policy=policy)


def test_an_empty_sweep_does_not_pass(project):
    project.write("m.tflite", zoo.GOOD), project.policy("no-flex-ops = true")
    assert "no candidate" in mlia_gate.check({}).errors[0]


def test_a_candidate_that_no_rule_reaches_does_not_pass():
    policy = {"overrides": [{"models": ["models/*"], "rules": {"no-flex-ops": True}}]}
    report = mlia_gate.check({"new": zoo.GOOD}, policy=policy)
    assert "Nothing would be checked for `new`" in report.errors[0] and not report.passing


@pytest.mark.parametrize(
    ("call", "words"),
    [
        pytest.param(lambda: mlia_gate.check(42), "Keras model", id="a-number"),
        pytest.param(lambda: mlia_gate.check(None), "Keras model", id="none"),
        pytest.param(lambda: mlia_gate.check(np.zeros(3)), "Keras model", id="an-array"),
        pytest.param(lambda: mlia_gate.check(io.BytesIO(zoo.GOOD)), "the bytes", id="a-stream"),
        pytest.param(lambda: mlia_gate.check({"a": object()}), "Keras model", id="a-value"),
        pytest.param(lambda: mlia_gate.check({1: zoo.GOOD}), "names", id="a-key"),
        pytest.param(lambda: mlia_gate.check(["a", zoo.GOOD]), "a mapping", id="a-mixed-list"),
        pytest.param(lambda: mlia_gate.check(zoo.GOOD, policy=[]), "a mapping", id="policy"),
        pytest.param(lambda: mlia_gate.check(targets=[55]), U55, id="targets"),
        pytest.param(lambda: mlia_gate.check(base=zoo.GOOD), "commit", id="base"),
        pytest.param(lambda: mlia_gate.check(shard=2), "(1, 2)", id="shard"),
        pytest.param(lambda: mlia_gate.check(jobs="2"), "number", id="jobs"),
        pytest.param(lambda: mlia_gate.check(figures="no"), "`False`", id="a-flag"),
        pytest.param(lambda: mlia_gate.explain([zoo.GOOD]), "`model`", id="explain"),
        pytest.param(lambda: mlia_gate.diff(None, zoo.GOOD), "`old`", id="diff"),
    ],
)
def test_a_wrong_argument_says_what_is_taken(call, words):
    with pytest.raises(TypeError, match="takes") as raised:
        call()
    assert words in str(raised.value)


@pytest.mark.parametrize(
    ("rules", "words"),
    [
        pytest.param({"max_sram": 1}, "Did you mean `max-sram`", id="misspelt"),
        pytest.param({"max-sram": None}, "rules.max-sram", id="none"),
        pytest.param({"max-sram": np.zeros(2)}, "`ndarray`", id="an-array"),
        pytest.param({3: True}, "rules.3", id="a-number-as-key"),
        pytest.param({}, "there is no rule", id="empty"),
    ],
)
def test_a_bad_mapping_is_an_error_in_the_report(rules, words):
    assert words in mlia_gate.check(zoo.GOOD, policy={"targets": U55, "rules": rules}).errors[0]


def test_a_mappings_paths_start_at_the_working_directory_and_its_data_may_lie_anywhere(
    project, tmp_path
):
    need(importlib.util.find_spec("ai_edge_litert"), "the extra `run`")
    project.write("models/m.tflite", zoo.GOOD), project.write("main.cc", "const int kArena = 100;")
    project.commit()
    np.savez(tmp_path / "s.npz", x=np.zeros((1, 21, 21, 3)), y=[0])
    rules = {"max-arena": {"from": Path("main.cc"), "name": "kArena"}, "min-accuracy": np.int64(0)}
    policy = {"models": ("models",), "targets": U55, "samples": tmp_path / "s.npz", "rules": rules}
    report = mlia_gate.check(policy=policy)
    assert checks(report, "max-arena")["models/m.tflite"].limit == 100
    assert checks(report, "min-accuracy")["models/m.tflite"].status == "pass"


@pytest.mark.parametrize("folder", [".", "notebooks"], ids=["at-the-root", "below-it"])
def test_a_candidate_is_tried_in_the_place_of_its_file(project, monkeypatch, folder):
    project.write("models/kws.tflite", zoo.GOOD), project.write("notebooks/a.txt", "")
    project.write("models/kws.cc", zoo.as_c_array(zoo.GOOD))
    override = '[[overrides]]\nmodels = ["models/kws.tflite"]\nrules.max-flash = 100'
    project.policy(f"{AGAINST_BASE}\n{override}", "models/*")
    monkeypatch.chdir(folder)
    report = mlia_gate.check({"models/kws.tflite": zoo.REGRESSED, "other": zoo.REGRESSED})
    assert {result.model for result in report.results} == {"models/kws.tflite", "other"}
    statuses = {name: check.status for name, check in checks(report, "no-new-cpu-ops").items()}
    assert statuses == {"models/kws.tflite": "fail", "other": "skipped"}
    assert list(checks(report, "max-flash")) == ["models/kws.tflite"]
    assert (project.path / "models/kws.tflite").read_bytes() == zoo.GOOD
    assert "mlia-gate waive" not in str(report)


@pytest.mark.parametrize(
    ("ignored", "status"), [("", "fail"), ("*.tflite", "error")], ids=["tracked", "ignored"]
)
def test_with_a_base_the_old_version_is_the_bases(project, ignored, status):
    project.write("m.tflite", zoo.GOOD), project.write(".gitignore", ignored)
    project.policy(AGAINST_BASE), project.commit()
    project.write("m.tflite", zoo.REGRESSED)
    assert mlia_gate.check({"m.tflite": zoo.REGRESSED})
    report = mlia_gate.check({"m.tflite": zoo.REGRESSED}, base="main")
    assert checks(report, "no-new-cpu-ops")["m.tflite"].status == status


@pytest.mark.parametrize("members", ["*.tflite", "[ab]*a.tflite"], ids=["both", "only-compiled"])
def test_a_candidate_counts_in_a_total_in_place_of_what_was_made_of_its_file(
    project, tmp_path, members
):
    project.write("aa1.tflite", zoo.GOOD), project.write("ba.tflite", zoo.GOOD)
    project.write("aa1_vela.tflite", zoo.vela(zoo.GOOD, tmp_path / "v")[0])
    total = f'[[totals]]\nname = "all"\nmodels = ["{members}"]\nmax-flash = "32 KiB"'
    project.policy(f"no-flex-ops = true\n{total}")
    assert mlia_gate.check({"aa1.tflite": classifier(seed=1)})
    report = mlia_gate.check({"aa1.tflite": classifier(filters=24)})
    assert [result.model for result in report.results] == ["aa1.tflite", "aa1.tflite", "all"]
    assert (report.results[-1].members, report.passing) == (("aa1.tflite", "ba.tflite"), [])


NAMES = ["<script>x</script>", "a|b`c", "a\nb\0", "!x", "*", ".", "a//b", "lr=0.1/w=8", "x" * 5000]


def test_any_name_stays_text(project):
    report = mlia_gate.check(dict.fromkeys(NAMES, zoo.REGRESSED), policy=POLICY)
    assert set(checks(report, "min-npu-ratio")) == set(NAMES) and report.verdict == "fail"
    assert "<script>x" not in html.render(report) and "\0" not in str(report)
    assert "`<script>x</script>`" in report._repr_markdown_() and os.listdir() == []


@pytest.mark.parametrize("name", ["../m.tflite", "{top}/m.tflite", "link/m.tflite"])
def test_a_name_leads_nowhere_outside_the_project(project, tmp_path, name):
    (tmp_path / "m.tflite").write_bytes(zoo.GOOD)
    (tmp_path / "m.cc").write_text("int kArena = 99999;")
    (project.path / "link").symlink_to(tmp_path)
    name = name.format(top=tmp_path)
    rules = {"no-new-cpu-ops": True, "max-arena": {"from": "{folder}/{stem}.cc", "name": "kArena"}}
    report = mlia_gate.check({name: zoo.REGRESSED}, policy={"targets": U55, "rules": rules})
    assert "leads outside" in checks(report, "no-new-cpu-ops")[name].message
    assert checks(report, "max-arena")[name].status == "error"
    assert (tmp_path / "m.tflite").read_bytes() == zoo.GOOD


def test_two_names_for_one_file_are_refused():
    report = mlia_gate.check({"m.tflite": zoo.GOOD, "./m.tflite": zoo.REGRESSED}, policy=POLICY)
    assert "the same file" in report.errors[0]


def test_explain_and_diff_give_what_their_commands_do(project):
    project.write("old", zoo.GOOD), project.write("new", zoo.REGRESSED)
    for report, command in (
        (mlia_gate.explain("new", target=U55), ["explain", "new"]),
        (mlia_gate.diff(zoo.GOOD, zoo.REGRESSED, policy={"targets": U55}), ["diff", "old", "new"]),
    ):
        done = project.run(*command, "--target", U55, "--json", "-")
        assert json.loads(msgspec.json.encode(report)) == json.loads(done.stdout)
        assert f"{report}\n" == done.stderr


def test_threads_may_check_at_once_and_share_few_new_processes(monkeypatch):
    models = {f"m{seed}": classifier(seed=seed, stride=2 + 2 * (seed % 2)) for seed in range(60)}
    started, start = [], subprocess.Popen

    def counting(command, **options):
        started.append(process := start(command, **options))
        return process

    def sweep(_):
        return mlia_gate.check(models, policy=POLICY, figures=False, cache=False, jobs=2)

    monkeypatch.setattr(subprocess, "Popen", counting)
    monkeypatch.setattr(os, "fork", None)
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(sweep, range(2))
    assert first == second and set(first.passing) == {f"m{n}" for n in range(0, 60, 2)}
    assert all(process.poll() is not None for process in started)
    if sys.platform == "linux" and not os.environ.get("MLIA_GATE_WORKERS"):
        assert len(started) == 4


def test_the_time_limit_holds_in_a_thread_too():
    policy = {"targets": U55, "rules": {"max-flash": "1 MiB"}, "limits": {"time": "1 us"}}
    reports = []
    thread = threading.Thread(
        target=lambda: reports.extend(mlia_gate.check(zoo.GOOD, policy=p) for p in (policy, POLICY))
    )
    thread.start(), thread.join()
    assert "`time` under [limits]" in str(reports[0]) and reports[1]


def test_a_notebook_shows_the_markdown(project):
    need(importlib.util.find_spec("ipykernel"), "ipykernel")
    from jupyter_client.manager import run_kernel

    project.write("m.tflite", zoo.REGRESSED)
    cell = (
        "import mlia_gate, pathlib\n"
        "data = pathlib.Path('m.tflite').read_bytes()\n"
        "display(mlia_gate.diff(data, data))\n"
        f"mlia_gate.check({{'net': data}}, policy={POLICY})"
    )
    messages = []
    with run_kernel(cwd=project.path) as kernel:
        reply = kernel.execute_interactive(cell, output_hook=messages.append, timeout=120)
    assert reply["content"]["status"] == "ok", reply["content"]
    assert not [message for message in messages if message["msg_type"] == "stream"]
    diff, report = (m["content"]["data"] for m in messages if "data" in m["content"])
    assert diff["text/markdown"].startswith("```text\nold → new")
    assert "**min-npu-ratio**" in report["text/markdown"]
    assert report["text/plain"].startswith("✗ net on")
