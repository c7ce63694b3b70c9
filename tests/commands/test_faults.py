"""Bad days: the verdict is right or the exit code is 2, and nothing is left behind."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import msgspec
import pytest
import zoo
from builder import Net
from conftest import need
from snippets import INI

import mlia_gate
from mlia_gate.engines.vela import compiler as vela
from mlia_gate.system import workers
from mlia_gate.system.contents import Snapshot

LINUX = sys.platform == "linux"
RULES = 'min-npu-ratio = "95%"\nno-flex-ops = true'


def answer_then_crash():
    exit_ = os._exit
    os._exit = lambda _: exit_(3)
    return "too early"


def greedy():
    return len(bytearray(1 << 30))


def environment():
    return dict(os.environ)


@pytest.mark.parametrize("mode", ["fork", "spawn"])
def test_a_job_that_goes_wrong_costs_only_itself(monkeypatch, mode):
    monkeypatch.setenv("MLIA_GATE_WORKERS", mode)
    monkeypatch.setenv("GITHUB_TOKEN", "hunter2")
    calls = [(os.abort,), (answer_then_crash,), (int, "x"), (environment,), (greedy,)]
    jobs = [workers.Job("It", function, tuple(args), 60, 1 << 28) for function, *args in calls]
    answers = dict(workers.run([*jobs, workers.Job("It", time.sleep, (60,), 0.2, 1 << 28)], 3))
    assert (answers[0].cause, answers[1].cause) == ("crashed", "crashed")
    assert "ValueError" in answers[2].reason
    assert "PATH" in msgspec.msgpack.decode(answers[3])
    assert b"hunter2" not in answers[3]
    assert not LINUX or "`memory`" in answers[4].reason
    assert "`time`" in answers[5].reason


def crash(*_):
    os.abort()


def greedy_with_figures(model, board, builds, figures, real=vela.measure):
    if figures:
        raise MemoryError
    return real(model, board, builds, figures)


def test_a_crash_is_an_error_that_spares_other_rules_and_is_not_cached(project, monkeypatch):
    project.write("m.tflite", zoo.GOOD)
    project.policy(RULES)
    policy = project.path / "mlia-gate.toml"
    with monkeypatch.context() as patch:
        patch.setattr(vela, "measure", crash)
        report = mlia_gate.check(policy=policy)
    assert [result.status for result in report.results] == ["pass", "error"]
    assert "Vela crashed" in report.results[1].checks[0].message
    assert mlia_gate.check(policy=policy).verdict == "pass"


def test_running_out_of_memory_only_for_display_does_not_change_the_verdict(project, monkeypatch):
    monkeypatch.setattr(vela, "measure", greedy_with_figures)
    project.write("m.tflite", zoo.GOOD)
    project.policy(RULES)
    report = mlia_gate.check(policy=project.path / "mlia-gate.toml")
    assert (report.verdict, report.results[1].metrics.flash_bytes) == ("pass", None)
    assert "figures are missing" in report.results[1].notes[0]


def test_a_model_that_changes_meanwhile_is_not_measured_under_its_old_digest(project):
    snapshot = Snapshot(str(project.write("m.tflite", zoo.GOOD)))
    project.write("m.tflite", zoo.REGRESSED)
    with pytest.raises(Exception, match="changed while"):
        snapshot.read()


def enormous():
    net = Net()
    return net.build(net.conv(net.input([1, 60000, 60000, 64])))


@pytest.mark.parametrize(
    ("model", "limits", "key"),
    [
        (enormous(), "", "tensor-size"),
        (zoo.GOOD, "operators = 4", "operators"),
        (zoo.GOOD, 'model-size = "1 KiB"', "model-size"),
        (zoo.wide(), 'time = "1 us"', "time"),
    ],
    ids=["tensor-size", "operators", "model-size", "time"],
)
def test_past_a_limit_the_error_names_the_key_that_raises_it(project, model, limits, key):
    project.write("m.tflite", model)
    project.policy(f"{RULES}\n[limits]\n{limits}")
    done = project.run("check")
    assert (done.returncode, f"`{key}` under [limits]" in done.stdout) == (2, True)


def test_a_pipe_in_place_of_a_model_does_not_hang(project):
    need(hasattr(os, "mkfifo"), "named pipes")
    os.mkfifo(project.path / "m.tflite")
    assert "not a regular file" in project.run("check", "m.tflite", timeout=30).stdout


def test_the_cache_follows_content_and_options_and_survives_damage(project):
    cache = Path(os.environ["MLIA_GATE_CACHE_DIR"])
    path = project.write("m.tflite", zoo.with_operator("RELU"))
    project.policy(RULES)
    assert project.check()["verdict"] == "pass"
    stamp = path.stat()
    path.write_bytes(zoo.with_operator("CEIL"))  # of the same size, and soon of the same age
    os.utime(path, ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    right = project.check()
    assert right["verdict"] == "fail"
    entries = {entry: entry.read_bytes() for entry in cache.iterdir()}
    others = list(entries.values())[::-1]
    for damage in (
        lambda d: d[:-1],
        lambda d: d[:-1] + b"\1",
        lambda d: b"",
        lambda d: others.pop(0),
    ):
        for entry, data in entries.items():
            entry.write_bytes(damage(data))
        assert project.check() == right
    assert project.check(env={"MLIA_GATE_CACHE_DIR": str(path / "cannot be made")}) == right
    assert sorted(entry.name for entry in project.path.iterdir()) == ["m.tflite", "mlia-gate.toml"]


def test_an_edited_ini_is_measured_again(project):
    project.write("m.tflite", zoo.GOOD)
    keys = 'vela-config = "b.ini"\nsystem-config = "Doorbell"\nmemory-mode = "Shared"'
    profile = f'[profiles.b]\naccelerator = "ethos-u55-64"\n{keys}'
    project.policy(f'max-npu-latency = "100 ms"\n{profile}', targets=["b"])
    project.write("b.ini", "\ufeff" + INI.replace("\n", "\r\n"))
    assert project.check()["verdict"] == "pass"
    project.write("b.ini", INI.replace("160e6", "160e3"))
    assert project.check()["verdict"] == "fail"


def start(project, *options, **more):
    command = [sys.executable, "-m", "mlia_gate", "check", *options]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8"}
    return subprocess.Popen(command, cwd=project.path, **pipes, **more)


def test_two_runs_share_a_cache(project):
    for seed in range(6):
        project.write(f"{seed}.tflite", zoo.classifier(2 + 2 * (seed % 2), seed=seed))
    project.policy(RULES)
    first, second = (run.communicate()[0] for run in [start(project, "--json", "-") for _ in "ab"])
    assert json.loads(first) == json.loads(second) == project.check("--no-cache")


def slow_model():
    net = Net()
    x = net.input([1, 8, 8, 512])
    for _ in range(12):
        x = net.conv(x, 512)
    return net.build(x)


def wait_for(condition):
    deadline = time.monotonic() + 30
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.005)
    return value


def alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


@pytest.mark.parametrize(
    ("victim", "number"),
    [("gate", "SIGINT"), ("gate", "SIGTERM"), ("gate", "SIGKILL"), ("worker", "SIGKILL")],
)
def test_a_signal_leaves_no_process_and_no_stale_report(project, tmp_path, victim, number):
    need(LINUX, "/proc")
    project.write("m.tflite", slow_model())
    project.write("r.json", '{"verdict": "pass"}')
    project.policy('max-flash = "1 GiB"')
    (tmp_path / "tmp").mkdir()
    gate = start(
        project,
        "--json",
        "r.json",
        env=os.environ | {"TMPDIR": str(tmp_path / "tmp")},
        # A shell has a job in the background ignore this signal.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    children = Path(f"/proc/{gate.pid}/task/{gate.pid}/children")
    worker = int(wait_for(children.read_text))
    wait_for(lambda: "regor" in Path(f"/proc/{worker}/maps").read_text())
    os.kill(gate.pid if victim == "gate" else worker, getattr(signal, number))
    assert "Traceback" not in gate.communicate()[1]
    wait_for(lambda: not alive(worker))
    if victim == "worker":
        assert json.loads((project.path / "r.json").read_text())["verdict"] == "error"
    else:
        assert not (project.path / "r.json").exists()
    if (victim, number) != ("gate", "SIGKILL"):
        assert (gate.returncode, list((tmp_path / "tmp").iterdir())) == (2, [])


@pytest.mark.parametrize("room", [0, 300, 3000])
def test_a_full_disk_gives_the_right_verdict_or_exit_2_and_no_half_report(project, room):
    need(LINUX, "a limit on file size")
    import resource

    def fill():
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))

    project.write("m.tflite", zoo.REGRESSED)
    project.policy(RULES)
    done = project.run("check", "--html", "r.html", preexec_fn=fill)
    assert done.returncode == 2
    assert sorted(entry.name for entry in project.path.iterdir()) == ["m.tflite", "mlia-gate.toml"]
    assert project.run("check").returncode == 1


def loaded_modules(project, *args):
    done = project.run(*args, env={"PYTHONPROFILEIMPORTTIME": "1"})
    return {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}


def test_a_cached_run_and_an_idle_hook_load_no_engine_and_no_heavy_package(project):
    project.write("m.tflite", zoo.REGRESSED)
    project.policy(f'{RULES}\nmax-sram = "1 MiB"\ntosa-compatible = true')
    heavy = {
        "numpy", "ethosu", "flatbuffers", "tensorflow", "tosa_converter_for_tflite", "jinja2",
        "junit_xml", "bracex", "urllib3", "elftools", "multiprocessing", "importlib.metadata",
    }  # fmt: skip
    assert not heavy & loaded_modules(project, "check")  # the engines load only in workers
    heavy |= {"mlia_gate.engines.vela", "mlia_gate.engines.tosa", "mlia_gate.system.workers"}
    cached = loaded_modules(project, "check")
    assert "mlia_gate.judge.results" in cached
    assert not heavy & (cached | loaded_modules(project, "hook", "README.md"))
