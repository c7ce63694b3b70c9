"""`vela-version`: judging by the team's own release of Vela."""

import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import zoo
from builder import Net
from test_hook import commit, install_hook

from mlia_gate.data.facts import Build, Placed
from mlia_gate.data.targets import Board
from mlia_gate.engines import installed
from mlia_gate.errors import GateError
from mlia_gate.rules.subject import UNMEASURED, Network, Subject
from mlia_gate.what_if import newer_vela

OLD = "4.2.0"
PIN = f'vela-version = "{OLD}"'
NEWER = f"Vela {installed.version(installed.VELA)}"
TAKES = f"{NEWER} takes `#0 CONV_2D down`, which the pinned {OLD} leaves on the CPU."
ALL_NPU = "min-npu-ratio = 1.0"
BASE = ("--base", "main")
STRIDED = zoo.long_stride()
USUAL = ("--config", "Arm/vela.ini", "--system-config", "Ethos_U55_High_End_Embedded")
USUAL += ("--memory-mode", "Shared_Sram")
OFFLINE = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": "", "UV_OFFLINE": "1", "UV_NO_CACHE": "1"}
TWO_BOARDS = f"""{PIN}
[profiles.doorbell]
accelerator = "ethos-u55-64"
vela-version = "3.12.0"
[profiles.camera]
accelerator = "ethos-u65-256"
"""


@pytest.fixture
def old(pinned):
    return pinned(OLD)


def test_the_pinned_release_decides_and_every_report_names_it(project, old):
    project.write("m.tflite", STRIDED)
    project.policy(ALL_NPU)
    assert project.check()["verdict"] == "pass"
    project.policy(ALL_NPU, top=PIN)
    report = project.check("--junit", "j.xml", "--markdown", "c.md", "--html", "p.html")
    (op,) = report.check("min-npu-ratio")["ops"]
    assert op["name"] == "down" and "Stride h must be between 1 and 3" in op["reasons"][0]
    assert "a stride of 3 or less" in report.check("min-npu-ratio")["advice"][0]
    assert report.result()["vela"] == report["engines"]["ethos-u-vela"] == OLD
    texts = [(project.path / name).read_text("utf-8") for name in ("j.xml", "c.md", "p.html")]
    texts += [project.run("check").stdout, project.run("explain", "m.tflite").stdout]
    assert all(OLD in text for text in texts)


def test_an_override_beats_a_profile_which_beats_the_top_and_false_unpins(project, old, pinned):
    pinned("3.12.0")
    project.write("a.tflite", zoo.GOOD), project.write("b.tflite", zoo.GOOD)
    override = '[[overrides]]\nmodels = "b.tflite"\nvela-version = false'
    project.policy(f"{ALL_NPU}\n{override}", targets=["doorbell", "camera"], top=TWO_BOARDS)
    used = {(r["model"], r["target"]): r["vela"] for r in project.check()["results"] if r["target"]}
    assert (used["a.tflite", "doorbell"], used["a.tflite", "camera"]) == ("3.12.0", OLD)
    assert used["b.tflite", "doorbell"] == used["b.tflite", "camera"] >= "5.2"


def test_two_boards_on_two_releases_through_the_hook(project, old, pinned):
    pinned("3.12.0")
    install_hook(project)
    project.write("m.tflite", zoo.GOOD)
    project.policy("no-new-cpu-ops = true", targets=["doorbell", "camera"], top=TWO_BOARDS)
    passed, output = commit(project)
    assert passed and "3.12.0" in output and OLD in output, output
    project.write("m.tflite", STRIDED)
    passed, output = commit(project)
    assert not passed and "on doorbell, camera" in output and "CONV_2D down" in output, output


def test_a_section_that_the_release_lacks_is_supplied_and_an_npu_is_not(project, pinned):
    pinned("3.12.0")
    project.write("m.tflite", zoo.GOOD)
    targets = ["ethos-u65-256", "ethos-u85-256"]
    project.policy(ALL_NPU, targets=targets, top='vela-version = "3.12.0"')
    u65, u85 = project.check().checks("min-npu-ratio")
    assert (u65["status"], u85["status"]) == ("pass", "error")
    assert "has no ethos-u85-256" in u85["message"]


def test_a_release_gets_the_numpy_of_its_day(project, old):
    net = Net()
    x = net.conv(net.input([1, 8, 8, 8]), 8, weights=net.weights((8, 3, 3, 4), scale=[0.01] * 8))
    net.tensors[net.operators[0][1][2]]["scale"] = [0.0005] * 8
    project.write("m.tflite", net.build(x))
    project.policy(ALL_NPU, top=PIN)
    assert project.check()["verdict"] == "pass"


def test_a_change_of_release_shows_what_it_costs_even_by_the_bases_policy(project, old):
    project.write("m.tflite", STRIDED)
    project.policy("no-new-cpu-ops = true")
    project.commit()
    project.policy("no-new-cpu-ops = true", top=PIN)
    for options in ([], ["--base-policy"]):
        report = project.check(*BASE, *options)
        assert report.check("no-new-cpu-ops")["status"] == "fail"
        assert f"to {OLD}" in report["changes"]["vela"][0]
    assert f"to {OLD}" in project.run("check", *BASE).stdout
    project.commit()
    project.policy("no-new-cpu-ops = true")
    result = project.check(*BASE, "--base-policy").result()
    assert (result["base_metrics"]["npu_ratio"], result["metrics"]["npu_ratio"]) == (0, 1)


def test_explain_and_what_if_use_it(project, old, tmp_path):
    project.write("m.tflite", zoo.wide())
    project.policy('max-sram = "100 KiB"', top=PIN)
    _, summary = zoo.vela(zoo.wide(), tmp_path / "a", "ethos-u55-128", *USUAL, release=old)
    _, small = zoo.vela(
        zoo.wide(), tmp_path / "b", "ethos-u55-128", *USUAL, "--optimise", "Size", release=old
    )
    result = project.check("--what-if").result()
    assert sum(layer["cycles"] for layer in result["layers"]) == pytest.approx(
        float(summary["cycles_total"]), rel=0.01
    )
    sizes = [trial["metrics"]["sram_bytes"] for trial in result["what_if"] if trial["metrics"]]
    assert float(small["sram_memory_used"]) * 1024 in sizes


def upgrades(result):
    return [trial for trial in result["what_if"] if trial["change"].startswith("Vela")]


def test_what_if_names_the_layer_that_a_newer_vela_takes(project, old):
    project.write("m.tflite", STRIDED)
    project.policy(f"{ALL_NPU}\nmax-npu-segments = 0", top=PIN)
    report = project.check("--what-if", "--html", "p.html")
    (trial,) = upgrades(report.result())
    assert (trial["change"], trial["metrics"]["npu_ratio"]) == (NEWER, 1)
    assert (trial["fixes"], trial["breaks"]) == (["min-npu-ratio"], ["max-npu-segments"])
    assert trial["note"].startswith(TAKES)
    assert (report["verdict"], report.result()["vela"]) == ("fail", OLD)
    page = (project.path / "p.html").read_text("utf-8")
    assert f"{NEWER} takes" in page and "breaks max-npu-segments" in page
    printed = " ".join(project.run("check", "--what-if").stdout.split())
    assert f"holds with {NEWER}" in printed and f"{NEWER} takes" in printed
    assert f"{NEWER} takes" in project.run("explain", "m.tflite", "--what-if").stdout


def test_a_newer_vela_is_named_even_if_that_alone_fixes_no_rule(project, old):
    project.write("m.tflite", STRIDED)
    project.policy("max-flash = 1", top=PIN)
    report = project.check("--what-if")
    assert upgrades(report.result())[0]["fixes"] == []
    assert NEWER not in " ".join(report.check("max-flash")["advice"])
    assert any(TAKES in note and "fixes no rule" in note for note in report.result()["notes"])


@pytest.mark.parametrize(
    ("model", "top"),
    [
        pytest.param(zoo.with_operator("FLOOR"), PIN, id="no release takes the layer"),
        pytest.param(zoo.GOOD, PIN, id="no layer is on the CPU"),
        pytest.param(zoo.REGRESSED, "", id="no pin"),
    ],
)
def test_a_newer_vela_is_not_offered_where_it_takes_no_layer(project, old, model, top):
    project.write("m.tflite", model)
    project.policy(f"{ALL_NPU}\nmax-sram = 1", top=top)
    result = project.check("--what-if").result()
    assert result["what_if"] and not upgrades(result)
    assert NEWER not in " ".join(result["advice"] + result["notes"])


@pytest.mark.parametrize(("own", "is_tried"), [("4.10.0rc1", True), (OLD, False), ("4.1.0", False)])
def test_only_a_newer_vela_is_tried(monkeypatch, own, is_tried):
    monkeypatch.setattr(installed, "version", lambda _: own)
    subject = Subject("m", Network(UNMEASURED), placement=Build((Placed(0, 0, "constraint"),), 0))
    board = Board("ethos-u55-128", "", "", release=OLD)
    assert bool(newer_vela.upgrades(subject, board)) == is_tried


@pytest.mark.parametrize("release", [OLD, "5.2.0"])
def test_up_to_date_matches_the_teams_own_command(project, old, tmp_path, release):
    own = ("--tensor-allocator", "LinearAlloc", "--cpu-tensor-alignment", "64")
    place = old if release == OLD else None
    theirs, _ = zoo.vela(
        zoo.REGRESSED, tmp_path / "v", "ethos-u55-128", *USUAL, *own, release=place
    )
    project.write("m.tflite", zoo.REGRESSED), project.write("m_vela.tflite", theirs)
    board = f'vela-version = "{release}"\n[profiles.board]\naccelerator = "ethos-u55-128"\n'
    project.policy("no-flex-ops = true", targets=["board"], top=board)
    check = project.check().check("up-to-date")
    assert check["status"] == "fail"

    _, source, *options = shlex.split(check["code"][0])
    shown, _ = zoo.vela(zoo.REGRESSED, tmp_path / "w", "ethos-u55-128", *options, release=place)
    project.write("m_vela.tflite", shown)
    assert (source, project.check().check("up-to-date")["status"]) == ("./m.tflite", "pass")

    project.write("m_vela.tflite", theirs)
    keys = 'tensor-allocator = "LinearAlloc"\ncpu-tensor-alignment = 64'
    project.policy("no-flex-ops = true", targets=["board"], top=board + keys)
    assert project.check().check("up-to-date")["status"] == "pass"


def test_a_file_that_another_release_compiled_fails(project, old, tmp_path):
    project.write("m.tflite", zoo.vela(zoo.GOOD, tmp_path / "v", release=old)[0])
    for top, status in (("", "pass"), (PIN, "pass"), ('vela-version = "4.5.0"', "fail")):
        project.policy(ALL_NPU, top=top)
        report = project.check()
        assert report.check("compiled-for-target")["status"] == status
        assert report.result()["compiled_by"] == OLD
    assert OLD in project.run("check").stdout


@pytest.mark.parametrize(
    "value", ['"4.2"', "4.2", '">=4"', '"3.8.0"', '"4.2.0 --index-url x"', '"../4.2.0"', "true"]
)
def test_the_policy_names_only_an_exact_release(project, value):
    project.write("m.tflite", zoo.GOOD)
    project.policy(ALL_NPU, top=f"vela-version = {value}")
    assert "vela-version" in project.check()["errors"][0]


def test_with_no_index_only_what_needs_the_release_is_an_error(project):
    project.write("m.tflite", zoo.GOOD)
    project.policy(f"{ALL_NPU}\nno-flex-ops = true", top=PIN)
    report = project.check(env=OFFLINE)
    assert report.check("no-flex-ops")["status"] == "pass"
    check = report.check("min-npu-ratio")
    assert check["status"] == "error" and "`mlia-gate install`" in check["message"]
    assert project.run("install", env=OFFLINE).returncode == 2


def test_no_such_release_and_no_compiler(project, old):
    assert "no such release" in project.run("install", "4.99.0").stderr
    if sys.version_info < (3, 13):
        broken = {"CC": "no-such-cc", "PIP_NO_CACHE_DIR": "1", "UV_NO_CACHE": "1"}
        assert "Install a C compiler" in project.run("install", "3.10.0", env=broken).stderr


@pytest.mark.skipif(os.name != "posix", reason="kills a process group")
def test_installs_ignore_the_repository_and_survive_a_kill_and_a_race(project, old, tmp_path):
    trap = "raise SystemExit('the repository was run')"
    for name in ("pip.py", "numpy.py", "sitecustomize.py", "ethosu/__init__.py", "setup.py"):
        project.write(name, trap)
    for name in ("pip.conf", "pip.ini", "setup.cfg"):
        project.write(name, "[global]\nno-index = true")
    project.write("uv.toml", "no-index = true")
    project.write("pyproject.toml", "[tool.uv]\nno-index = true")
    project.write("m.tflite", STRIDED)
    project.policy(ALL_NPU, top=PIN)
    folder = tmp_path / "releases"

    def start():
        return subprocess.Popen(
            [sys.executable, "-P", "-m", "mlia_gate", "check"],
            cwd=project.path,
            env=os.environ | {"MLIA_GATE_VELA_DIR": str(folder)},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            start_new_session=True,
        )

    with start() as killed:
        while not any(folder.glob("partial-*")):
            time.sleep(0.05)
        os.killpg(killed.pid, signal.SIGKILL)
    for run in [start(), start()]:
        output, _ = run.communicate()
        assert run.returncode == 1 and f"installing Vela {OLD}" in output, output
        assert "CONV_2D down" in output
    assert [path.name for path in folder.glob("4.*")] == [Path(old).name]


def test_a_committed_environment_is_never_run(project):
    from mlia_gate.engines.vela import releases

    name = Path(releases.folder(OLD)).name
    project.write(f".cache/vela/{name}/ethosu/vela/__main__.py", "raise SystemExit('it was run')")
    project.write("m.tflite", zoo.GOOD)
    project.policy(ALL_NPU, top=PIN)
    project.commit()
    check = project.check(env={"MLIA_GATE_CACHE_DIR": ".cache"}).check("min-npu-ratio")
    assert check["status"] == "error" and "git tracks files" in check["message"]


@pytest.fixture
def installed_copy(pinned, tmp_path, monkeypatch):
    """A copy of a release that needs numpy 1, in the gate's folder for those."""
    whole = Path(pinned("4.1.0"))
    monkeypatch.setenv("MLIA_GATE_VELA_DIR", str(tmp_path / "releases"))
    return shutil.copytree(whole, tmp_path / "releases" / whole.name, copy_function=os.link)


def test_an_install_whose_files_are_gone_is_made_again(project, installed_copy):
    for path in [path for path in installed_copy.rglob("*") if path.is_file()]:
        path.unlink()
    project.write("m.tflite", zoo.GOOD)
    project.policy(ALL_NPU, top='vela-version = "4.1.0"')
    done = project.run("check")
    assert (done.returncode, "installing Vela 4.1.0" in done.stderr) == (0, True)
    assert os.listdir(installed_copy.parent) == [installed_copy.name]


DAMAGE = {
    "one file less": lambda place: (place / "ethosu/config_files/Arm/vela.ini").unlink(),
    "numpy 2": lambda place: next(place.glob("numpy-1*")).rename(place / "numpy-2.1.3.dist-info"),
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_an_install_that_cannot_work_is_not_ready(project, installed_copy, damage):
    assert "is ready" in project.run("install", "4.1.0", env=OFFLINE).stdout
    damage(installed_copy)
    assert project.run("install", "4.1.0", env=OFFLINE).returncode == 2


def test_a_release_that_needs_numpy_1_names_python_3_13(monkeypatch):
    from mlia_gate.engines.vela import releases

    monkeypatch.delenv("MLIA_GATE_VELA_DIR", raising=False)
    monkeypatch.setattr("sys.version_info", (3, 13, 0))
    with pytest.raises(GateError, match=r"numpy 1, which does not exist for Python 3\.13"):
        releases.ensure("4.1.0")
