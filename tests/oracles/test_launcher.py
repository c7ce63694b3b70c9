"""A fork of the imported Vela gives what its command gives."""

import json
import sys

import msgspec
import pytest
import zoo

from mlia_gate.system import programs, workers
from mlia_gate.system.programs import Launchers, Program

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has launchers")

SHOWS_ITSELF = """
import json, os, resource, sys
with open(os.path.join(os.path.dirname(__file__), "imports"), "a") as log:
    log.write(".")

def main():
    if sys.argv[1] == "crash":
        os.abort()
    memory = resource.getrlimit(resource.RLIMIT_DATA)[0]
    print(json.dumps([sys.argv[1:], os.getcwd(), 0 < memory < 2**36, "A_TOKEN" in os.environ]))
    return int(sys.argv[1])
"""


@pytest.fixture(autouse=True)
def forks(monkeypatch):
    monkeypatch.delenv("MLIA_GATE_WORKERS", raising=False)


def answers(program, folder, *calls):
    with Launchers() as launchers:
        address = launchers.address(program)
        jobs = [
            workers.Job("It", programs.run, (program, call, folder), 60, 1 << 30, launcher=address)
            for call in calls
        ]
        by_index = dict(workers.run(jobs, 2))
    return [msgspec.msgpack.decode(by_index[index]) for index in range(len(calls))]


@pytest.fixture
def program(project):
    project.write("shown/body.py", SHOWS_ITSELF)
    start = "from shown.body import main\nif __name__ == '__main__':\n    raise SystemExit(main())"
    project.write("shown/__main__.py", start)
    return Program("shown", (str(project.path),))


@pytest.mark.parametrize(("mode", "imports"), [("fork", 1), ("spawn", 3)])
def test_each_run_has_its_own_words_folder_limit_and_end(
    project, program, monkeypatch, mode, imports
):
    monkeypatch.setenv("MLIA_GATE_WORKERS", mode)
    monkeypatch.setenv("A_TOKEN", "secret")
    folder = str(project.path)
    good, bad, crash = answers(program, folder, ["0", "a b"], ["3"], ["crash"])
    assert (good[0], json.loads(good[1])) == (0, [["0", "a b"], folder, True, False])
    assert (bad[0], crash[0]) == (3, -6)
    assert len((project.path / "shown/imports").read_text()) == imports


def test_a_program_that_cannot_be_imported_says_why(project, program):
    project.write("shown/body.py", "import is_missing")
    ((code, log),) = answers(program, str(project.path), ["0"])
    assert code == 1 and "No module named 'is_missing'" in log


def test_a_temporary_folder_too_long_for_a_socket_changes_nothing(project, pinned, tmp_path):
    pinned("4.2.0")
    project.write("m.tflite", zoo.GOOD)
    project.policy("max-cpu-ops = 0", top='vela-version = "4.2.0"')
    (folder := tmp_path / ("long" * 30)).mkdir()
    assert project.check(env={"TMPDIR": str(folder)})["verdict"] == "pass"


def test_the_corpus_compiles_to_the_bytes_of_the_command(shared, pinned, tmp_path):
    release = pinned("4.2.0")
    folders = ("mlperf-tiny", "micro-wake-word", "tflite-micro")
    models = [path for name in folders for path in (shared / "corpus" / name).glob("*.tflite")]
    # Its tensors have no names, so the command itself gives other bytes from run to run.
    models = [path for path in models if "keyword_scrambled" not in path.name]
    calls = [[str(path), "--accelerator-config", "ethos-u55-128"] for path in models]
    ends = answers(Program("ethosu.vela", (release,)), str(tmp_path), *calls)
    compiled = [path for path, (code, _) in zip(models, ends, strict=True) if code == 0]
    assert len(compiled) > 10
    for path in compiled:
        expected, _ = zoo.vela(path.read_bytes(), tmp_path / path.stem, release=release)
        assert (tmp_path / f"output/{path.stem}_vela.tflite").read_bytes() == expected, path.name
