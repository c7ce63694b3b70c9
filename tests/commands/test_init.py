"""`init`, and the way from its policy to a red pull request and back."""

import os
import subprocess
import sys
import tomllib

import pytest
import yaml
import zoo
from firmware import main
from snippets import INI

from mlia_gate.advise.first_policy.repository import Repository
from mlia_gate.advise.first_policy.toolchain import Toolchain
from mlia_gate.policy import load


@pytest.mark.parametrize(
    "targets", [[], ["ethos-u55-128", "ethos-u85-256", "cortex-m", "cortex-a"]]
)
def test_init_writes_a_policy_that_passes_today(project, tmp_path, targets):
    models = {
        "models/good.tflite": zoo.GOOD,
        "models/slow.TFLITE": zoo.REGRESSED,
        "models/torn.tflite": zoo.GOOD[:99],
        'odd [1]/fl"oat.tflite': zoo.classifier(type="float32"),
        "odd [1]/flex.tflite": zoo.loop("FlexErf"),
        "src/model.cc": zoo.as_c_array(zoo.float_io()),
        "src/main.cc": "tflite::MicroMutableOpResolver<1> ops;",
        "!bang{1}/good.tflite": zoo.GOOD,
        "top.tflite": zoo.GOOD,
        "third_party/demo/m.tflite": zoo.GOOD,
        "scratch.tflite": zoo.GOOD,
        ".gitignore": "/scratch.tflite",
        "out/other_vela.tflite": zoo.vela(zoo.REGRESSED, tmp_path / "vela", "ethos-u55-32")[0],
    }
    for name, content in models.items():
        project.write(name, content)
    project.commit()
    done = project.run("init", *(f"--target={target}" for target in targets))
    assert done.returncode == 0, done.stdout + done.stderr
    given_npus = [name for name in targets if name.startswith("ethos-u")]
    count = 7 if given_npus else 8  # a file for another NPU cannot pass
    assert f"Passed: {count} models" in done.stdout
    assert all(
        f"Left out `{name}`" in done.stdout for name in ("models/torn.tflite", "scratch.tflite")
    )
    workflow, config = (yaml.safe_load(done.stdout.split("\n\n")[place]) for place in (1, 3))
    assert workflow[True]["push"] == {"branches": ["main"]}  # YAML reads `on` as true
    assert config["repos"][0]["hooks"][0]["language_version"].startswith("python3.1")
    text = (project.path / "mlia-gate.toml").read_text(encoding="utf-8")
    assert "!models/torn.tflite" in tomllib.loads(text)["models"]
    project.commit()
    report = project.check("--base", "main")
    assert report["verdict"] == "pass" and not report["warnings"]
    assert len({result["model"] for result in report["results"]}) == count
    if targets:
        assert {result["target"] for result in report["results"]} == {None, *targets}
    assert "`odd [1]/flex.tflite` fails `no-flex-ops`, which is waived" in done.stdout
    project.write("models/good.tflite", zoo.classifier(filters=24))
    project.write("models/next/flex.tflite", zoo.loop("FlexErf"))
    report = project.check("--base", "main")
    assert report.checks("max-flash-growth", "models/good.tflite")[0]["status"] == "fail"
    assert report.checks("no-flex-ops", "models/next/flex.tflite")[0]["status"] == "fail"
    assert project.run("init").returncode == 2
    assert (project.path / "mlia-gate.toml").read_text(encoding="utf-8") == text


def test_the_workflow_names_the_repositorys_own_branch(project):
    project.write("m.tflite", zoo.GOOD), project.commit(), project.git("branch", "-m", "a'#b")
    workflow = yaml.safe_load(project.run("init").stdout.split("\n\n")[1])
    assert workflow[True]["push"] == {"branches": ["a'#b"]}


PINS = {
    "requirements-dev.txt": "numpy\nethos_u_vela == 4.2.0 ; python_version > '3'\n",
    "pyproject.toml": '[project]\ndependencies = ["ethos-u-vela==4.2.0"]\n',
    "poetry.lock": '[[package]]\nname = "ethos-u-vela"\nversion = "4.2.0"\n',
    "Pipfile": '[packages]\nethos-u-vela = "==4.2.0"\n',
    "Pipfile.lock": '{"ethos-u-vela": {"hashes": ["sha256:1"], "version": "==4.2.0"}}',
    "setup_resources.py": 'VELA_VERSION = "4.2.0"\n# VELA_VERSION = "3.9.0"\n',
}


@pytest.mark.parametrize("name", PINS)
def test_a_pin_is_found_in_each_kind_of_file(project, name):
    project.write(name, PINS[name])
    assert Toolchain(Repository(load.built_in(str(project.path)))).pins == {"4.2.0": name}


def test_init_with_no_model_writes_nothing(project):
    assert "no model" in project.run("init").stderr
    assert list(project.path.iterdir()) == []


@pytest.fixture
def vendor(project, tmp_path, pinned):
    """A repository like a vendor's."""
    release, ini = pinned("4.2.0"), project.write("tools/board.ini", INI)
    board = ("--config", str(ini), "--system-config", "Doorbell", "--memory-mode", "Shared")
    made, _ = zoo.vela(zoo.GOOD, tmp_path / "vela", "ethos-u55-64", *board, release=release)
    project.write("models/kws.tflite", zoo.GOOD)
    project.write("models/kws_vela.tflite", made)
    project.write("app/data.cc", zoo.as_c_array(made, "g_kws"))
    project.write("tools/build.sh", "vela $1 --system-config Doorbell --memory-mode Shared")
    project.write("requirements.txt", "numpy\nethos-u-vela==4.2.0\n")
    project.write("app/main.cc", main("g_kws", ops=["EthosU"]))
    project.write("models/wake.tflite", zoo.wide())
    project.write("models/wake.json", '{"micro": {"tensor_arena_size": 400000}}')
    project.commit()
    return project


def test_init_finds_the_toolchain_and_the_firmware(vendor):
    done = vendor.run("init")
    assert done.returncode == 0, done.stdout
    assert "`requirements.txt` pins Vela 4.2.0" in done.stdout
    text = (vendor.path / "mlia-gate.toml").read_text(encoding="utf-8")
    policy = tomllib.loads(text)
    assert (policy["vela-version"], policy["targets"]) == ("4.2.0", ["ethos-u55-64-board"])
    assert policy["profiles"]["ethos-u55-64-board"] == {
        "accelerator": "ethos-u55-64",
        "vela-config": "tools/board.ini",
        "system-config": "Doorbell",
        "memory-mode": "Shared",
    }
    assert "source" not in text and "waivers" not in policy
    report = vendor.check()
    assert report.check("max-arena", "app/data.cc")["origin"]["name"] == "kArenaSize"
    assert report.check("max-arena", "models/wake.tflite")["origin"]["file"] == "models/wake.json"
    assert report.check("compiled", "models/kws_vela.tflite")["status"] == "pass"
    assert report.check("up-to-date", "app/data.cc")["status"] == "pass"


def test_a_retrained_model_turns_red_and_the_report_leads_back(vendor, pinned):
    vendor.run("init")
    vendor.commit()
    vendor.write("models/kws.tflite", zoo.REGRESSED)
    done = vendor.run("check", "--base", "main")
    assert done.returncode == 1
    assert "conv2" in done.stdout and "stride" in done.stdout
    vendor.write("models/kws.tflite", zoo.classifier(seed=5))
    stale = vendor.check("--base", "main").checks("up-to-date", "models/kws_vela.tflite")
    (failed,) = (check for check in stale if check["status"] == "fail")
    paths = {"PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"}
    paths["PYTHONPATH"] = pinned("4.2.0")
    subprocess.run(
        failed["code"][0], shell=True, check=True, cwd=vendor.path, env=os.environ | paths
    )
    made = (vendor.path / "output/kws_vela.tflite").read_bytes()
    vendor.write("models/kws_vela.tflite", made)
    vendor.write("app/data.cc", zoo.as_c_array(made, "g_kws"))
    assert vendor.check("--base", "main")["verdict"] == "pass"


def test_a_fault_that_is_there_already_is_named_and_may_not_grow(vendor):
    vendor.write("models/wake.json", '{"micro": {"tensor_arena_size": 1000}}')
    done = vendor.run("init")
    assert done.returncode == 0
    assert "`models/wake.tflite` fails `max-arena`, which is waived" in done.stdout
    vendor.write("models/wake.tflite", zoo.wide(size=96))
    assert vendor.check().check("max-arena", "models/wake.tflite")["status"] == "fail"


def test_each_compiled_file_keeps_its_own_npu(project, tmp_path):
    project.write("kws.tflite", zoo.GOOD)
    for npu in ("ethos-u55-128", "ethos-u65-256"):
        project.write(f"{npu}/kws_vela.tflite", made := zoo.vela(zoo.GOOD, tmp_path / npu, npu)[0])
    assert project.run("init").returncode == 0
    project.write("ethos-u55-128/kws_vela.tflite", made)
    check = project.check().check("compiled-for-target", "ethos-u55-128/kws_vela.tflite")
    assert check["status"] == "fail"


def test_the_scripts_options_win_over_an_ini_that_they_do_not_use(project):
    project.write("m.tflite", zoo.GOOD), project.write("old.ini", INI)
    options = "--system-config Ethos_U55_Deep_Embedded --memory-mode Sram_Only --optimise Size"
    project.write("build.sh", f"vela m.tflite --accelerator-config ethos-u55-64 {options}")
    assert project.run("init").returncode == 0
    policy = tomllib.loads((project.path / "mlia-gate.toml").read_text(encoding="utf-8"))
    assert policy["profiles"]["ethos-u55-64-board"] == {
        "accelerator": "ethos-u55-64",
        "system-config": "Ethos_U55_Deep_Embedded",
        "memory-mode": "Sram_Only",
        "optimise": "Size",
    }


def test_a_board_that_vela_refuses_turns_no_rule_off(project):
    project.write("m.tflite", zoo.GOOD)
    ports = "[System_Config.Old]\ncore_clock=100e6\naxi0_port=Sram\naxi1_port=OffChipFlash\n"
    project.write("v.ini", ports + INI[INI.index("[Memory") : INI.rindex("[Memory")])
    assert "settings were left out" in project.run("init", "--target=ethos-u55-128").stdout
    project.write("m.tflite", zoo.REGRESSED)
    assert project.check().check("min-npu-ratio")["status"] == "fail"
