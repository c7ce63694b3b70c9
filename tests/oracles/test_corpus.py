"""The gate against reference figures for public and generated models."""

import json
from collections import Counter

import pytest
from reading import model_in

import mlia_gate

TARGETS = ["ethos-u55-128", "ethos-u65-256", "ethos-u85-256"]
RULES = "min-npu-ratio = 0\ntosa-compatible = true"


@pytest.fixture(scope="module", params=["corpus", "cases"])
def measured(request, shared, tmp_path_factory):
    """Each model's expected figures and its results by target."""
    folder = shared / request.param
    expected = json.loads((folder / "expected.json").read_text())
    policy = tmp_path_factory.mktemp("policy") / "mlia-gate.toml"
    policy.write_text(f"targets = {json.dumps(TARGETS)}\n[rules]\n{RULES}\n")
    paths = [folder / name for name, facts in expected.items() if not facts["precompiled"]]
    results = mlia_gate.check(paths, policy=policy, cache=False).results
    return [
        (name, facts, {r.target: r for r in results if r.model.endswith(f"/{name}")})
        for name, facts in expected.items()
        if not facts["precompiled"]
    ]


def test_figures_equal_the_vela_command(measured):
    for name, facts, results in measured:
        for target, expected in facts["targets"].items():
            result, where = results[target], f"{name} on {target}"
            metrics = result.metrics
            if expected.get("vela_fails"):
                assert result.status == "fail", where
                assert metrics.npu_ratio is None, where
                continue
            assert Counter(op.type for op in result.cpu_ops) == expected["cpu_ops"], where
            assert metrics.operators == facts["operators"], where
            assert metrics.npu_segments == expected["npu_segments"], where
            assert metrics.npu_cycles == expected["npu_cycles"], where
            assert metrics.flash_bytes == expected["compiled_file_bytes"], where
            dynamic = name == "flex_lstm.tflite"
            assert metrics.arena_bytes == (None if dynamic else expected["arena_bytes"]), where
            assert metrics.sram_bytes == (expected["sram_bytes"] if metrics.npu_segments else None)


def test_tosa_verdicts(measured):
    statuses = {True: {"pass"}, False: {"fail"}, None: {"fail", "error"}}
    for name, facts, results in measured:
        (check,) = (check for check in results[None].checks if check.rule == "tosa-compatible")
        if check.status == "skipped":
            pytest.skip(check.message)
        assert check.status in statuses[facts["tosa_compatible"]], name
        if facts["tosa_compatible"] is False:
            assert check.ops and all(op.index is not None for op in check.ops), name


def test_every_fallback_has_a_reason_and_a_remedy_of_ours(measured):
    for name, _, results in measured:
        for result in results.values():
            assert all(op.reasons and "named no" not in op.reasons[0] for op in result.cpu_ops), (
                name
            )
            assert bool(result.advice) >= bool(result.cpu_ops), name
            assert not any("meet Vela's condition" in line for line in result.advice), name


def test_broken_files_get_one_line_and_spare_the_others(shared, project):
    good = shared / "cases/clean_int8.tflite"
    broken = sorted((shared / "cases/broken").iterdir())
    report = project.check(good, *broken, "--junit", "junit.xml", "--markdown", "comment.md")
    assert report["verdict"] == "error"
    statuses = Counter(check["status"] for check in report.checks("readable"))
    assert statuses == {"error": len(broken), "pass": 1}
    assert report.check("min-npu-ratio")["status"] == "pass"
    assert "git lfs pull" in (project.path / "comment.md").read_text(encoding="utf-8")
    assert (project.path / "junit.xml").exists()


def test_the_four_c_array_forms_hold_the_same_model(shared):

    model = (shared / "cases/perchannel_fc.tflite").read_bytes()
    sources = list((shared / "cases/c-arrays").iterdir())
    assert [model_in(source.read_bytes()) for source in sources] == [model] * 4
