"""Keras files and SavedModels through the real command. Each run holds many models."""

import importlib.metadata
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import zoo
from conftest import Project, need
from convert_support import sources  # noqa: F401

from mlia_gate.engines import installed

U55 = "ethos-u55-128"
RULES = """
min-npu-ratio = "100%"
no-flex-ops = true
static-shapes = true
io-types = ["int8"]
no-per-channel-dense = true
max-output-scale = 0.001
"""
KINDS = {
    "flex.keras": ("NEEDS_FLEX_OPS", "ops_select"),
    "custom": ("NEEDS_CUSTOM_OPS", "ops_custom"),
    "control_flow": ("UNSUPPORTED_CONTROL_FLOW_V1", "control flow"),
    "loop": ("UNKNOWN", "no cause"),
    "any_length.keras": ("DYNAMIC_SHAPE", "fixed size"),
}
CLEAN = ["clean.keras", "clean.h5", "clean"]


@pytest.fixture(scope="module")
def add(sources):  # noqa: F811
    def add(project, name, to=None):
        target = project.path / "models" / (to or name)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.rmtree(target, ignore_errors=True)
        (shutil.copytree if (sources / name).is_dir() else shutil.copy)(sources / name, target)

    return add


@pytest.fixture(scope="module")
def report(add, tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("mixed"))
    names = [*CLEAN, *KINDS, "strided.keras", "lstm.keras", "unrolled.keras", "own_layer.h5"]
    for name in [*names, "unsafe/lambda.keras", "unsafe/initializer"]:
        add(project, name)
    project.policy(RULES, "models/**")
    return project.check(env={"MLIA_GATE_CACHE_DIR": str(tmp_path_factory.mktemp("cache"))})


def status(report, rule, name):
    return report.check(rule, f"models/{name}")["status"]


@pytest.mark.parametrize("name", CLEAN)
def test_a_converted_model_goes_through_the_rules(report, name):
    for rule in ("converts-to-tflite", "min-npu-ratio", "no-flex-ops", "static-shapes"):
        assert status(report, rule, name) == "pass"
    notes = [r["notes"] for r in report["results"] if r["model"] == f"models/{name}"]
    assert "int8 with random data" in str(notes)


@pytest.mark.parametrize("rule", ["io-types", "no-per-channel-dense", "max-output-scale"])
def test_rules_on_our_own_export_settings_are_skipped(report, rule):
    check = report.check(rule, "models/clean.keras")
    assert check["status"] == "skipped"
    assert "`.tflite`" in check["message"]


def test_a_layer_on_the_cpu_is_named(report):
    assert status(report, "min-npu-ratio", "strided.keras") == "fail"
    (operator,) = report.result(U55, "models/strided.keras")["cpu_ops"]
    assert operator["type"] == "CONV_2D" and "conv" in operator["name"]


@pytest.mark.parametrize("name", KINDS)
def test_each_kind_of_refusal_fails_with_its_advice(report, name):
    kind, advice = KINDS[name]
    check = report.check("converts-to-tflite", f"models/{name}")
    assert check["status"] == "fail"
    assert kind in check["message"] and advice in " ".join(check["advice"])
    dependent = report.check("min-npu-ratio", f"models/{name}")
    assert dependent["status"] == "skipped" and "converts-to-tflite" in dependent["message"]


def test_a_flex_operator_fails_no_flex_ops_by_name(report):
    check = report.check("no-flex-ops", "models/flex.keras")
    assert check["status"] == "fail"
    assert "MaxPool3D" in check["message"] and "pool" in check["ops"][0]["name"]


def test_a_crash_is_an_error_with_a_way_round_that_works(report):
    check = report.check("converts-to-tflite", "models/lstm.keras")
    assert (check["status"], report["verdict"]) == ("error", "error")
    assert "unroll=True" in str(check)
    assert status(report, "converts-to-tflite", "unrolled.keras") == "pass"


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("own_layer.h5", "`Doubler`"),
        ("unsafe/lambda.keras", "`Lambda`"),
        ("unsafe/initializer", "`WriteFile`"),
    ],
)
def test_a_model_that_is_not_loaded_is_an_error(report, sources, name, cause):  # noqa: F811
    check = report.check("readable", f"models/{name}")
    assert check["status"] == "error" and cause in check["message"]
    assert not (sources / "marker").exists()


def test_the_policy_chooses_quantization_and_calibration(project, add):
    for name in ("random", "narrow", "wide", "wrong", "float"):
        add(project, "dense.keras", f"{name}.keras")
    for name, shape, top in [("narrow", (9, 4), 0.01), ("wide", (9, 4), 1e4), ("wrong", (9, 5), 1)]:
        np.save(project.path / f"{name}.npy", np.random.default_rng(0).uniform(0, top, shape))
    overrides = "".join(
        f'[[overrides]]\nmodels = ["models/{name}.keras"]\nconvert.{setting}\n'
        for name, setting in [
            ("narrow", 'calibration = "narrow.npy"'),
            ("wide", 'calibration = "wide.npy"'),
            ("wrong", 'calibration = "wrong.npy"'),
            ("float", 'quantization = "none"'),
        ]
    )
    project.policy(
        f"max-output-scale = 0.1\nfully-quantized = true\n{overrides}",
        "models/*",
        top='[convert]\nquantization = "int16x8"',
    )
    report = project.check()
    assert "int16x8" in str(report["results"])
    scales = [
        status(report, "max-output-scale", f"{n}.keras") for n in ("random", "narrow", "wide")
    ]
    assert scales == ["skipped", "pass", "fail"]
    assert status(report, "fully-quantized", "random.keras") == "pass"
    assert status(report, "fully-quantized", "float.keras") == "fail"
    assert "[samples, 4]" in report.check("readable", "models/wrong.keras")["message"]

    shutil.copy(project.path / "narrow.npy", project.path / "wide.npy")
    again = project.check("models/wide.keras")
    assert status(again, "max-output-scale", "wide.keras") == "pass"


def test_base_comparison_and_a_second_run_without_tensorflow(project, add, tmp_path):
    for name in ("same.keras", "slower.keras", "resized.keras"):
        add(project, "clean.keras", name)
    add(project, "clean", "saved")
    add(project, "flex.keras")
    project.policy("no-new-cpu-ops = true\nsame-io = true", "models/**")
    base = project.commit()
    add(project, "strided.keras", "slower.keras")
    add(project, "resized.keras")
    add(project, "strided", "saved")
    project.commit()

    report = project.check("--base", base)
    for name, expected in {
        "same.keras": ["pass", "pass"],
        "slower.keras": ["fail", "pass"],
        "resized.keras": ["pass", "fail"],
        "saved": ["fail", "pass"],
    }.items():
        assert [status(report, rule, name) for rule in ("no-new-cpu-ops", "same-io")] == expected
    assert report.result(U55, "models/saved")["base_metrics"]["npu_ratio"] == 1
    assert project.git("status", "--porcelain") == ""

    (tmp_path / "broken").mkdir()
    (tmp_path / "broken/tensorflow.py").write_text("raise ImportError('it was imported')")
    path = os.pathsep.join(filter(None, [str(tmp_path / "broken"), os.environ.get("PYTHONPATH")]))
    assert project.check("--base", base, env={"PYTHONPATH": path})["results"] == report["results"]
    assert "it was imported" in str(project.check("--no-cache", env={"PYTHONPATH": path}))


def test_the_mlperf_tiny_sources_land_wholly_on_the_npu(project, shared):
    need(installed.tensorflow_version(), "TensorFlow")
    shutil.copytree(shared / "corpus/mlperf-tiny/sources", project.path / "models")
    project.policy('min-npu-ratio = "100%"', "models/**")
    report = project.check()
    assert [check["status"] for check in report.checks("min-npu-ratio")] == ["pass"] * 3


def test_a_dynamic_dimension_fails_static_shapes_by_the_sources_signature(report):
    check = report.check("static-shapes", "models/any_length.keras")
    assert (check["status"], "?×?×4" in check["message"]) == ("fail", True)


def test_the_python_api_works_in_a_process_that_has_run_tensorflow(project, add):
    add(project, "clean.keras")
    project.policy('min-npu-ratio = 1\n[limits]\ntime = "90 s"', "models/*")
    script = (
        "import keras, mlia_gate, numpy\n"
        "model = keras.models.load_model('models/clean.keras')\n"
        "model.predict(numpy.zeros((1, *model.input_shape[1:])), verbose=0)\n"
        "raise SystemExit(mlia_gate.check().exit_code)"
    )
    assert subprocess.run([sys.executable, "-c", script], cwd=project.path).returncode == 0


@pytest.mark.parametrize(("data_now", "tracked"), [("x.npy", 1), ("y.npy", 1), ("x.npy", 0)])
def test_the_base_is_converted_with_its_own_calibration_data(project, add, data_now, tracked):
    def version(model, size, data):
        add(project, model, "m.keras")
        np.save(project.path / data, np.random.default_rng(0).random((4, size, size, 3)))
        project.policy("same-io = true", "models/*", top=f'convert.calibration = "{data}"')

    project.write(".gitignore", "" if tracked else "*.npy")
    version("clean.keras", 16, "x.npy")
    project.commit()
    (project.path / "x.npy").unlink()
    version("resized.keras", 20, data_now)
    check = project.check("--base", "main").check("same-io")
    assert check["status"] == ("fail" if tracked else "error"), check["message"]


def test_an_array_beside_a_keras_source_is_stale_only_when_that_changes_alone(project, add):
    add(project, "clean.keras", "kws.keras")
    project.write("models/kws.cc", zoo.as_c_array(zoo.GOOD))
    project.policy("no-flex-ops = true", "models/*", ["cortex-m"])
    project.commit()
    assert project.check("--base", "main").check("up-to-date")["status"] == "skipped"
    add(project, "strided.keras", "kws.keras")
    assert project.check("--base", "main").check("up-to-date")["status"] == "fail"


def test_a_stale_compiled_file_is_not_told_to_run_vela_on_keras(project, add, tmp_path):
    add(project, "clean.keras", "kws.keras")
    project.write("models/kws_vela.tflite", zoo.vela(zoo.GOOD, tmp_path / "vela")[0])
    pin = f'vela-version = "{importlib.metadata.version("ethos-u-vela")}"'
    project.policy("no-flex-ops = true", "models/*", top=pin)
    check = project.check().check("up-to-date")
    assert (check["code"], "Add the `.tflite`" in check["advice"][0]) == ([], True)


def test_a_tflite_beside_a_keras_file_that_was_retrained(project, add):
    add(project, "clean.keras", "clf.keras"), project.write("models/clf.tflite", zoo.GOOD)
    project.policy("no-flex-ops = true", "models/*")
    project.commit()
    np.save(project.path / "x.npy", np.random.default_rng(0).random((4, 16, 16, 3)))
    project.policy("no-flex-ops = true", "models/*", top='convert.calibration = "x.npy"')
    assert project.check("--base", "main")["verdict"] == "pass"
    add(project, "strided.keras", "clf.keras")
    check = project.check("models/clf.tflite", "--base", "main").check("up-to-date")
    assert (check["status"], "`models/clf.keras` changed" in check["message"]) == ("fail", True)
    project.write("models/clf.tflite", zoo.REGRESSED)
    assert project.check("--base", "main")["verdict"] == "pass"


@pytest.mark.parametrize(
    ("model", "size", "rule", "status"),
    [
        ("clean.keras", 16, 'max-accuracy-drop = "1%"', "pass"),
        ("strided.keras", 16, 'max-accuracy-drop = "100%"', "pass"),
        ("resized.keras", 20, "same-io = true", "fail"),
        ("resized.keras", 20, 'max-accuracy-drop = "1%"', "skipped"),
    ],
    ids=["unchanged", "retrained", "samples that the old one cannot take", "nor be scored on"],
)
def test_samples_that_are_added_calibrate_the_old_model_too(
    project, add, model, size, rule, status
):
    add(project, "clean.keras", "m.keras"), project.policy("no-flex-ops = true", "models/*")
    project.commit()
    add(project, model, "m.keras")
    x = np.random.default_rng(0).random((4, size, size, 3))
    np.savez(project.path / "s.npz", x=x, y=np.zeros(4))
    project.policy(rule, "models/*", top='samples = "s.npz"')
    check = project.check("--base", "main").check(rule.split()[0])
    assert check["status"] == status, check["message"]
