"""The rules that run a model, on the real LiteRT and TFLite Micro."""

import importlib.util
import io
import json
import zipfile

import micro_models
import numpy as np
import pytest
import zoo
from builder import Net
from conftest import need

import mlia_gate
from mlia_gate.engines import installed

BASE = ("--base", "main")
MATCHES = "tflm-matches-litert"
X = np.random.default_rng(0).integers(-3, 4, (60, 4)).astype(np.float32)
Y = X.argmax(axis=1)


@pytest.fixture(autouse=True)
def runtimes():
    need(all(map(importlib.util.find_spec, ("ai_edge_litert", "tflite_micro"))), "the extra `run`")


def largest(scale=0.05, batch=1, name="input"):
    """A classifier whose class is its largest input."""
    net = Net()
    x = net.input([batch, 4], scale=scale, name=name)
    output = net.dense(x, weights=net.constant(np.eye(4) * 100, "int8", scale=0.01))
    net.tensors[output]["scale"] = scale
    return net.build(output)


def npz(save=np.savez, **arrays):
    save(file := io.BytesIO(), **arrays)
    return file.getvalue()


def scored(project, samples, rule="min-accuracy = 0.9", model=None, *options):
    project.write("m.tflite", model or largest()), project.write("s.npz", samples)
    project.policy(rule, targets=["cortex-m4"], top='samples = "s.npz"')
    return project.check(*options).check(rule.split()[0])


@pytest.mark.parametrize(
    "samples",
    [
        npz(x=X, y=Y),
        npz(np.savez_compressed, x=X.astype(">f8"), y=Y.astype(float), notes=np.arange(3)),
        npz(x=X.astype(np.int64), y=Y[:, None].astype(np.uint8)),
        npz(x=np.asfortranarray(X), y=np.eye(4, dtype=bool)[Y]),
        npz(input=X[:, None, :], y=np.eye(4)[Y]),
    ],
    ids=range(5),
)
def test_samples_as_people_save_them(project, samples):
    assert scored(project, samples)["value"] == 1


@pytest.mark.parametrize(
    ("samples", "words"),
    [
        (npz(x=X), "lack `y`"),
        (npz(x=X[:, :3], y=Y), "Save it as [samples, 4]"),
        (npz(x=X, y=Y[:9]), "60 rows, and `y` 9"),
        (npz(x=X[:0], y=Y[:0]), "no samples"),
        (npz(x=np.where(np.arange(60)[:, None] == 7, np.nan, X), y=Y), "`x[7]` holds NaN"),
        (npz(x=X, y=Y + 1), "the label 4, and the output's classes are 0 to 3"),
        (npz(x=X, y=np.zeros((60, 4))), "marks no class"),
        (npz(x=X, y=Y.astype(str)), "Save arrays of numbers"),
        (npz(x=X, y=np.array([{}] * 60)), "holds object values"),
        (npz(x=X, y=Y)[:-40], "damaged"),
        (
            b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 9\n",
            "git lfs",
        ),
    ],
    ids=range(11),
)
def test_bad_samples_are_an_error_that_names_the_cause(project, samples, words):
    check = scored(project, samples)
    assert check["status"] == "error" and words in check["message"], check["message"]


def test_a_zip_bomb_is_refused_by_its_header(project):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": "<f4", "fortran_order": False, "shape": (10**10, 4)}
    )
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("x.npy", header.getvalue()), archive.writestr("y.npy", header.getvalue())
    assert "over the limit" in scored(project, file.getvalue())["message"]


def test_a_fixed_batch_runs_every_sample(project):
    wrong = np.append(Y[:-1], (Y[-1] + 1) % 4)
    assert scored(project, npz(x=X, y=wrong), model=largest(batch=7))["value"] == 59 / 60


def test_several_inputs_go_by_name_and_state_starts_fresh(project):
    net = Net()
    a, b = (net.input([1, 4], "float32", name=f"serving_default_{name}:0") for name in "ab")
    model = net.build(net.op("SUB", [a, b], [net.tensor([1, 4], "float32")], "SubOptions"))
    rule = 'max-output-error = "1%"'
    assert scored(project, npz(b=X, a=3 * X, y=2 * X), rule, model)["value"] == 0
    check = scored(project, npz(b=X, a=3 * X, y=X), rule, model)
    assert (check["status"], check["value"]) == ("fail", 1)

    lstm = micro_models.single("UNIDIRECTIONAL_SEQUENCE_LSTM", "float32")
    x, y = np.full((1, 2, 3, 8), 0.01), np.ones((1, 2, 3, 4))
    one, many = (npz(x=x.repeat(n, 0), y=y.repeat(n, 0)) for n in (1, 5))
    errors = [scored(project, each, rule, lstm)["value"] for each in (one, many)]
    assert errors[0] == pytest.approx(errors[1])


@pytest.mark.parametrize(("scale", "words"), [(0.001, "are clipped"), (50, "1 of the 256 steps")])
def test_a_miscalibrated_model_against_its_base(project, scale, words):
    rule = 'max-accuracy-drop = "1%"'
    assert scored(project, npz(x=X, y=Y), rule)["status"] == "skipped"
    project.commit()
    check = scored(project, npz(x=X, y=Y), rule, largest(scale), *BASE, "--markdown", "c.md")
    assert check["status"] == "fail" and words in check["advice"][0]
    comment = (project.path / "c.md").read_text("utf-8")
    assert all(text in comment for text in ("100% → **", "classes that lost most", "on the host"))


def test_other_samples_are_told_as_a_loosened_policy(project):
    scored(project, npz(x=X, y=Y), 'min-accuracy = "90%"')
    project.commit()
    assert project.check(*BASE)["changes"]["loosened"] == []
    project.write("s.npz", npz(x=X[:2], y=Y[:2]))
    for options in (BASE, (*BASE, "--base-policy")):
        assert project.check(*options)["changes"]["loosened"] == ["the samples in `s.npz` changed"]
    (project.path / "s.npz").unlink()
    assert "`s.npz`" in project.check(*BASE).check("min-accuracy")["message"]


def test_the_samples_may_be_renamed_under_the_bases_policy(project):
    scored(project, npz(x=X, y=Y), 'min-accuracy = "90%"')
    project.commit()
    project.git("mv", "s.npz", "test.npz")
    project.policy("min-accuracy = 0", targets=["cortex-m4"], top='samples = "test.npz"')
    check = project.check(*BASE, "--base-policy").check("min-accuracy")
    assert (check["status"], check["limit"]) == ("pass", 0.9)


def test_a_figure_that_fails_is_not_shown_beside_a_tick(project):
    project.write("m.tflite", largest(0.001))
    project.write("s.npz", npz(x=X, y=Y))
    project.policy('min-accuracy = 0.9\nmax-flash = "1 MiB"', top='samples = "s.npz"')
    output = project.run("check").stdout
    assert "min-accuracy" in output and "✓" not in output


def test_a_compiled_file_is_judged_by_its_source(project, tmp_path):
    project.write("m_vela.tflite", zoo.vela(largest(), tmp_path / "v")[0])
    project.write("s.npz", npz(x=X, y=Y))
    project.policy("min-accuracy = 0.9", top='samples = "s.npz"')
    assert project.check().check("min-accuracy")["status"] == "error"
    project.write("m.tflite", largest())
    assert [each["status"] for each in project.check().checks("min-accuracy")] == [
        "pass",
        "skipped",
    ]


def test_no_samples_and_no_runtime_are_errors(project, monkeypatch):
    project.write("m.tflite", largest())
    project.policy(f"min-accuracy = 0.9\n{MATCHES} = true", targets=["cortex-m4"])
    monkeypatch.delitem(installed._installed(), installed.MICRO)
    report = mlia_gate.check(policy=project.path / "mlia-gate.toml")
    samples, runtime = (c for each in report.results for c in each.checks if c.status == "error")
    assert "Add `samples" in samples.message
    assert "run]'`" in runtime.advice[0] and not runtime.code  # which would turn the rule off


def padded_blocks(zero_point):
    net = Net()
    x = net.conv(net.input([1, 6, 6, 4]), name="first")
    net.tensors[x]["zero"] = zero_point
    output = net.tensor([4, 4, 4, 8], name="blocks", zero_point=zero_point)
    x = net.op("SPACE_TO_BATCH_ND", [x, net.constant([2, 2]), net.constant([[1, 1]] * 2)], [output])
    return net.build(net.unary("RELU", x, zero_point=zero_point))


def softmax(classes, scale):
    net = Net()
    x = net.dense(net.input([1, 8]), classes)
    net.tensors[x]["scale"] = scale
    output = net.tensor([1, classes], name="scores", scale=1 / 256, zero_point=-128)
    return net.build(net.op("SOFTMAX", [x], [output], "SoftmaxOptions", Beta=1.0))


@pytest.mark.parametrize(
    ("model", "layer", "seen_in_the_file"),
    [
        (padded_blocks(-100), "blocks", True),
        (padded_blocks(0), None, False),
        (softmax(4, 2**-26), "scores", True),
        (softmax(4, 2**-25), None, False),
        (softmax(600, 0.001), "scores", False),
        (micro_models.stateful(), None, False),
        (micro_models.loop(), None, False),
    ],
    ids=range(7),
)
def test_wrong_outputs_and_aborts_name_the_layer(project, model, layer, seen_in_the_file):
    project.write("m.tflite", model)
    project.policy(f"{MATCHES} = true\ntflm-kernels = true", targets=["cortex-m4"])
    report = project.check()
    assert [op["name"] for op in report.check(MATCHES)["ops"]] == [layer] * bool(layer)
    assert report.check(MATCHES)["status"] == ("fail" if layer else "pass")
    assert report.check("tflm-kernels")["status"] == ("fail" if seen_in_the_file else "pass")


def test_only_what_stays_on_the_cpu_is_judged(project):
    project.write("npu.tflite", softmax(600, 0.001)), project.write("mixed.tflite", zoo.REGRESSED)
    project.write("cpu.tflite", padded_blocks(-100))
    board = '[profiles.b]\naccelerator = "ethos-u55-128"\nignore-ops = ["SPACE_TO_BATCH_ND"]'
    project.policy(f"{MATCHES} = true", targets=["b"], top=board)
    assert [each["status"] for each in project.check().checks(MATCHES)] == ["fail", "pass", "pass"]


def test_where_no_runtime_can_judge_the_override_is_shown(project):
    project.write("m.tflite", zoo.with_operator("Mine"))
    project.policy(f"{MATCHES} = true\nno-flex-ops = true", targets=["cortex-m4"])
    check = project.check().check(MATCHES)
    assert check["status"] == "error" and "`Mine`" in check["message"]
    project.policy(
        "\n".join([f"{MATCHES} = true\nno-flex-ops = true", *check["code"]]), targets=["cortex-m4"]
    )
    assert project.check()["verdict"] == "pass"


def test_xnnpack_names_what_it_leaves_out(project):
    (
        project.write("a.tflite", softmax(4, 0.1)),
        project.write("b.tflite", zoo.classifier(type="float32")),
    )
    project.policy('min-xnnpack-ratio = "95%"', targets=["cortex-a"])
    a, b = project.check().checks("min-xnnpack-ratio")
    assert (a["value"], [op["name"] for op in a["ops"]], b["value"]) == (0.5, ["scores"], 1)


@pytest.fixture
def on_board(project, shared):
    folder = shared / "cases/on-board"
    for path in folder.iterdir():
        project.write(path.name, path.read_bytes())
    return json.loads((folder / "expected.json").read_text())


def test_the_faults_that_show_only_on_a_board(project, on_board):
    override = (
        '[[overrides]]\nmodels = "classifier*"\nsamples = "samples.npz"\nrules.min-accuracy = 0.9'
    )
    project.policy(f"{MATCHES} = true\ntflm-kernels = true\n{override}", targets=["cortex-m4"])
    report = project.check()
    layers = {
        "dilated_dynamic_batch.tflite": "SPACE_TO_BATCH_ND",
        "sparse_dense.tflite": "FULLY_CONNECTED",
        "softmax_tiny_scale.tflite": "SOFTMAX",
        "softmax_wide.tflite": "SOFTMAX",
    }
    for name in (name for name in on_board if name.endswith(".tflite")):
        for rule in (MATCHES, "tflm-kernels"):
            fails = name in layers and (name, rule) != ("softmax_wide.tflite", "tflm-kernels")
            check = report.check(rule, name)
            assert check["status"] == ("fail" if fails else "pass"), (name, rule)
            assert not fails or (check["ops"][0]["type"] == layers[name] and check["advice"])
        if accuracy := on_board[name].get("accuracy"):
            assert report.check("min-accuracy", name)["value"] == accuracy["litert_reference"]


def test_sparse_weights_are_blocked_on_an_npu(project, shared):
    project.write("m.tflite", (shared / "cases/on-board/sparse_dense.tflite").read_bytes())
    project.policy('max-flash = "1 MiB"\nmax-cpu-ops = 9')
    report = project.check()
    assert report.result()["metrics"]["flash_bytes"] is None
    flash, placed = report.check("max-flash"), report.check("max-cpu-ops")
    assert (flash["status"], placed["status"]) == ("error", "error") and "sparse" in placed[
        "message"
    ]


def test_each_change_to_the_weights_shows_its_accuracy(project, on_board):
    project.policy(
        "max-flash = 4000\nmin-accuracy = 0.9", "classifier.tflite", top='samples = "samples.npz"'
    )
    trials = {each["change"]: each for each in project.check("--what-if").result()["what_if"]}
    assert (
        trials["90% pruning"]["metrics"]["accuracy"] < trials["32 clusters"]["metrics"]["accuracy"]
    )
    text = project.run("explain", "classifier.tflite", "--prune", "0.9").stdout
    assert "Accuracy" in text and "94.5%" in text and "not measured" not in text


def test_a_keras_file_is_judged_after_conversion(project, on_board):
    need(installed.tensorflow_version(), "TensorFlow")
    project.policy("min-accuracy = 0.9", "*.keras", top='samples = "samples.npz"')
    assert project.check().check("min-accuracy")["status"] == "pass"


def test_each_public_model_that_both_runtimes_run_passes(project, shared):
    project.policy(f"{MATCHES} = true", targets=["cortex-m4"])
    report = project.check(*shared.glob("corpus/*/*.tflite"))
    checks = [each for each in report.checks(MATCHES) if each["status"] != "skipped"]
    assert sum(each["status"] == "pass" for each in checks) >= 17
    assert all(each["status"] == "pass" or "will not run it" in str(each) for each in checks)
