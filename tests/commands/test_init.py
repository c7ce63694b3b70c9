"""`init`, and the way from its policy to a red pull request and back."""

import os
import subprocess
import sys
import tomllib

import pytest
import yaml
import zoo
from snippets import INI

MAIN = """#include "config.h"
constexpr int kArenaSize = ARENA_KB * 1024;
void setup() {
  auto* model = tflite::GetModel(g_kws);
  static tflite::MicroMutableOpResolver<1> resolver;
  resolver.AddEthosU();
}
"""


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
    assert "Passed: 6 models" in done.stdout
    assert all(
        f"Left out `{name}`" in done.stdout
        for name in ("models/torn.tflite", "third_party", "scratch.tflite")
    )
    workflow, config = (yaml.safe_load(done.stdout.split("\n\n")[place]) for place in (3, 5))
    assert "merge_group" in workflow[True]  # YAML reads `on` as true
    assert config["repos"][0]["hooks"][0]["language_version"].startswith("python3.1")
    text = (project.path / "mlia-gate.toml").read_text(encoding="utf-8")
    assert "!models/torn.tflite" in tomllib.loads(text)["models"]
    project.commit()
    assert project.check("--base", "main")["verdict"] == "pass"
    assert '# rules.op-resolver = { from = "src/main.cc" }' in text
    assert "`odd [1]/flex.tflite` fails `tflm-kernels`, which is waived" in done.stdout
    assert targets or tomllib.loads(text)["targets"] == ["ethos-u55-32"]
    project.write("models/good.tflite", zoo.classifier(filters=24))
    project.write("models/next/flex.tflite", zoo.loop("FlexErf"))
    report = project.check("--base", "main")
    assert "fail" in {each["status"] for each in report.checks("max-flash", "models/good.tflite")}
    assert report.checks("no-flex-ops", "models/next/flex.tflite")[0]["status"] == "fail"
    assert project.run("init").returncode == 2
    assert (project.path / "mlia-gate.toml").read_text(encoding="utf-8") == text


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
    project.write("app/main.cc", MAIN)
    project.write("app/config.h", "#define ARENA_KB 64\n")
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
    rules = {"app/data.cc": {}, "models/wake.tflite": {}}
    for override in policy["overrides"]:
        for model in rules.keys() & override["models"]:
            rules[model] |= override.get("rules", {})
    kws, wake = rules.values()
    assert kws["max-arena"] == {"from": "app/main.cc", "name": "kArenaSize"}
    assert kws["op-resolver"] == {"from": "app/main.cc"}
    assert kws["compiled"] and kws["inputs"] and kws["outputs"]
    assert wake["max-arena"] == {"from": "models/wake.json", "name": "micro.tensor_arena_size"}
    assert kws["max-flash"] != wake["max-flash"]
    assert 'source = "models/kws_vela.tflite"' in text
    assert "max-sram" not in text and "waivers" not in policy
    assert text.count("op-resolver") == 1  # the only firmware is known to run another model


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


def test_a_compiled_file_is_not_given_its_larger_sources_budget(project, tmp_path):
    small = zoo.vela(zoo.wide(), tmp_path / "a", "ethos-u55-128", "--optimise", "Size")[0]
    project.write("m.tflite", zoo.wide()), project.write("m_vela.tflite", small)
    assert project.run("init").returncode == 0
    project.write("m_vela.tflite", zoo.vela(zoo.wide(), tmp_path / "b", "ethos-u55-128")[0])
    assert project.check().check("max-arena", "m_vela.tflite")["status"] == "fail"
