"""Pinned releases of Vela against what their own commands gave on the public models."""

import json
import os
from collections import Counter

import pytest
import zoo
from conftest import ROOT

import mlia_gate

EVERY = ["3.9.0", "3.12.0", "4.2.0", "4.5.0", "5.0.0"]


@pytest.mark.parametrize("release", EVERY if os.environ.get("MLIA_GATE_TEST_ALL") else ["4.2.0"])
def test_figures_equal_that_releases_command(shared, pinned, tmp_path, release):
    pinned(release)
    table = json.loads((shared / "data/by_vela_version.json").read_text())
    policy = tmp_path / "mlia-gate.toml"
    policy.write_text(
        f'vela-version = "{release}"\ntargets = "ethos-u55-128"\nrules.min-npu-ratio = 0'
    )
    report = mlia_gate.check([shared / name for name in table], policy=policy)
    assert report.engines["ethos-u-vela"] == release
    for name, by_release in table.items():
        expected = by_release[release]
        (result,) = (r for r in report.results if r.target and r.model.endswith(f"/{name}"))
        metrics = result.metrics
        if expected.get("vela_fails"):
            assert (result.status, metrics.npu_ratio) == ("fail", None), name
            continue
        assert Counter(op.type for op in result.cpu_ops) == expected["cpu_ops"], name
        assert metrics.npu_segments == expected["npu_segments"], name
        assert metrics.npu_cycles == expected["npu_cycles"], name
        assert metrics.sram_bytes == (expected["sram_bytes"] if metrics.npu_segments else None)
        dynamic = "flex_lstm" in name or "dynbatch_reshape" in name
        assert metrics.arena_bytes == (None if dynamic else expected["arena_bytes"]), name
        # Its tensors have no names, so their order and padding change from run to run.
        slack = 48 if "keyword_scrambled" in name else 0
        assert abs(metrics.flash_bytes - expected["compiled_file_bytes"]) <= slack, name
        assert not any("named no" in op.reasons[0] for op in result.cpu_ops), name
        assert not any("meet Vela's condition" in line for line in result.advice), name


ALL_RELEASES = [
    "3.9.0", "3.10.0", "3.11.0", "3.12.0", "4.0.0", "4.0.1", "4.1.0", "4.2.0", "4.3.0", "4.4.0",
    "4.4.1", "4.5.0", "5.0.0", "5.1.0",
]  # fmt: skip
TRIED = ALL_RELEASES if os.environ.get("MLIA_GATE_TEST_EVERY_VELA") else ["4.1.0"]


@pytest.mark.parametrize("release", TRIED)
def test_the_examples_equal_that_releases_command(project, pinned, tmp_path, release):
    folder = pinned(release)
    options = ["--config", os.path.join(folder, "ethosu/config_files/Arm/vela.ini")]
    options += ["--system-config", "Ethos_U55_High_End_Embedded", "--memory-mode", "Shared_Sram"]
    models = sorted((ROOT / "examples/models").glob("*.tflite"))
    for path in models:
        project.write(path.name, path.read_bytes())
    project.policy("min-npu-ratio = 0", top=f'vela-version = "{release}"')
    report = project.check()
    assert report["verdict"] == "pass" and len(models) == 3
    for path in models:
        made, summary = zoo.vela(
            path.read_bytes(), tmp_path / path.stem, "ethos-u55-128", *options, release=folder
        )
        metrics = report.result(model=path.name)["metrics"]
        assert metrics["flash_bytes"] == len(made)
        assert metrics["npu_cycles"] == round(float(summary["cycles_total"]))
        assert metrics["sram_bytes"] == round(float(summary["sram_memory_used"]) * 1024)
