"""Scores that mean something: the choice of output, recall, errors, and the constant answer."""

import importlib.util
import io

import numpy as np
import pytest
from builder import Net
from conftest import need

BASE = ("--base", "main")
DROP = 'max-accuracy-drop = "1%"'
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(200, 4)).astype(np.float32)
LABELS = X.argmax(axis=1)


@pytest.fixture(autouse=True)
def runtime():
    need(importlib.util.find_spec("ai_edge_litert"), "the extra `run`")


def dense(net, x, weights, bias=0.0, name=None):
    """A float layer with these weights, one row for each unit."""
    weights = np.asarray(weights, np.float32)
    inputs = [x, net.constant(weights, "float32")]
    inputs.append(net.constant(np.full(len(weights), bias), "float32"))
    output = net.tensor([1, len(weights)], "float32", name)
    return net.op("FULLY_CONNECTED", inputs, [output], "FullyConnectedOptions")


def linear(weights, bias=0.0):
    net = Net()
    return net.build(dense(net, net.input([1, np.shape(weights)[1]], "float32"), weights, bias))


def heads(**weights):
    """A model with an output for each of these, in order."""
    net = Net()
    x = net.input([1, 4], "float32")
    return net.build(*(dense(net, x, rows, name=name) for name, rows in weights.items()))


RIGHT, WRONG = np.eye(4), -np.eye(4)
DETECTOR = heads(boxes=WRONG, classes=RIGHT)


def set_up(project, model, rules, x=X, y=LABELS, samples='"s.npz"'):
    np.savez(file := io.BytesIO(), x=x, y=y)
    project.write("s.npz", file.getvalue())
    project.write("m.tflite", model)
    project.policy(rules, targets=["cortex-m4"], top=f"samples = {samples}")


def with_output(output):
    return f'{{ file = "s.npz", output = {output} }}'


def said(check):
    return "\n".join([check["message"], *check["advice"]])


@pytest.mark.parametrize("output", ['"classes"', 1], ids=["by-name", "by-index"])
def test_output_chooses_what_is_scored(project, output):
    set_up(project, DETECTOR, "min-accuracy = 0.9", samples=with_output(output))
    assert project.check().check("min-accuracy")["value"] == 1


def test_a_failure_says_which_output_it_scored_and_offers_the_others(project):
    set_up(project, DETECTOR, "min-accuracy = 0.9")
    check = project.check().check("min-accuracy")
    assert check["status"] == "fail" and "0 (`boxes`, 1×4) was scored" in check["message"]
    assert "output = 1" in said(check) and "calibrate" not in said(check).lower()

    set_up(project, heads(boxes=np.ones((2, 4)), classes=RIGHT), "min-accuracy = 0.9")
    check = project.check().check("min-accuracy")
    assert check["status"] == "error" and "`boxes`" in check["message"]
    assert "`classes`" in said(check)


@pytest.mark.parametrize("output", ['"labels"', 2], ids=["name", "index"])
def test_an_output_that_the_model_lacks_is_an_error_that_lists_its_own(project, output):
    set_up(project, DETECTOR, "min-accuracy = 0.9", samples=with_output(output))
    check = project.check().check("min-accuracy")
    assert check["status"] == "error" and "1 (`classes`, 1×4)" in said(check)


@pytest.mark.parametrize(
    ("samples", "words"),
    [
        pytest.param(with_output(-1), "samples.output", id="negative-index"),
        pytest.param(with_output("true"), "samples.output", id="a-flag"),
        pytest.param("{ output = 1 }", "samples.file", id="no-file"),
        pytest.param('{ file = "s.npz", outputs = 1 }', "`output`", id="misspelt"),
    ],
)
def test_a_bad_table_of_samples_names_its_key(project, samples, words):
    set_up(project, DETECTOR, "min-accuracy = 0.9", samples=samples)
    assert words in project.check()["errors"][0]


def heat_map(gain, channels):
    """It finds the cells of 8 by 8 whose input is over 0.5, or with no gain none at all."""
    net = Net()
    x = net.input([1, 8, 8, 1], "float32")
    weights = net.constant(np.reshape([0, gain][-channels:], (channels, 1, 1, 1)), "float32")
    inputs = [x, weights, net.constant([0, -5][-channels:], "float32")]
    output = net.tensor([1, 8, 8, channels], "float32")
    net.op("CONV_2D", inputs, [output], "Conv2DOptions", StrideW=1, StrideH=1)
    return net.build(net.unary("LOGISTIC", output) if channels == 1 else output)


CELLS = np.eye(64, dtype=np.float32).reshape(64, 8, 8, 1)


@pytest.mark.parametrize("channels", [2, 1], ids=["two-classes", "a-sigmoid"])
def test_a_detector_that_never_detects_fails(project, channels):
    set_up(project, heat_map(0, channels), 'min-accuracy = "95%"', CELLS, CELLS)
    check = project.check().check("min-accuracy")
    assert (check["status"], check["value"]) == ("fail", 63 / 64)
    assert "the constant answer 0 gets 98.4%" in check["message"] and "min-recall" in said(check)
    project.write("m.tflite", heat_map(10, channels))
    assert project.check()["verdict"] == "pass"


@pytest.mark.parametrize(
    ("gain", "recall", "statuses"),
    [
        pytest.param(10, '"80%"', ("pass", "pass"), id="it-holds"),
        pytest.param(0, '"80%"', ("fail", "fail"), id="it-fails"),
        pytest.param(0, "0", ("fail", "pass"), id="a-constant-meets-it"),
    ],
)
def test_min_recall_excuses_a_detector_with_false_alarms(project, gain, recall, statuses):
    x = np.maximum(CELLS, np.roll(CELLS, 1, axis=0))  # each object has a false alarm beside it
    set_up(project, heat_map(gain, 2), f'min-accuracy = "95%"\nmin-recall = {recall}', x, CELLS)
    report = project.check()
    assert tuple(report.check(n)["status"] for n in ("min-accuracy", "min-recall")) == statuses


def test_recall_is_that_of_the_worst_class_with_samples(project):
    y = np.array([0] * 8 + [2] * 4)
    x = np.eye(4)[[0] * 9 + [2] * 3]
    set_up(project, linear(RIGHT), 'min-recall = "80%"', x, y)
    report = project.check()
    assert report.result(None)["metrics"]["recall"] == 0.75
    assert "weakest class, 2 (3 of 4)" in report.check("min-recall")["message"]
    assert report["verdict"] == "fail"


@pytest.mark.parametrize(
    ("right", "status"), [(10, "pass"), (9, "fail")], ids=["a-tenth", "just-under"]
)
def test_a_tenth_of_the_constant_answers_error_must_go(project, right, status):
    y = np.array([0] * 200 + [1] * 100)
    x = np.eye(4)[[0] * (300 - right) + [1] * right]
    set_up(project, linear(RIGHT), "min-accuracy = 0.5", x, y)
    assert project.check().check("min-accuracy")["status"] == status


KELVIN = 296 + X[:, :1].clip(-3, 3)
ERRORS = 'max-output-error = "2%"\nmax-absolute-error = 5'


@pytest.mark.parametrize(
    ("model", "y", "status"),
    [
        pytest.param(linear([[0, 0, 0, 0]], 296), KELVIN, "fail", id="untrained"),
        pytest.param(linear([[0.9, 0, 0, 0]], 296), KELVIN, "pass", id="trained"),
        pytest.param(linear([[0, 0, 0, 0]], 296), KELVIN * 0 + 296.1, "pass", id="constant-y"),
        pytest.param(
            linear(np.zeros((2, 4)), [296, 0]),
            np.hstack([KELVIN, KELVIN - 296]),
            "fail",
            id="each-value-has-its-own-mean",
        ),
    ],
)
def test_a_regressor_must_beat_the_mean(project, model, y, status):
    set_up(project, model, ERRORS, y=y)
    report = project.check()
    for rule in ("max-output-error", "max-absolute-error"):
        check = report.check(rule)
        assert check["status"] == status and check["value"] < check["limit"]
        assert ("a constant answer" in check["message"]) == (status == "fail")


def test_a_regressor_that_always_gives_the_usual_value_fails(project):
    rare = (X[:, :1] > 2).astype(np.float32)
    set_up(project, linear([[0, 0, 0, 0]]), "max-absolute-error = 0.5", y=rare)
    assert project.check().check("max-absolute-error")["status"] == "fail"


def test_the_absolute_error_is_the_mean_and_is_set_against_the_base(project):
    set_up(project, linear(RIGHT, 0.125), "max-absolute-error = 0.2", y=X)
    project.commit()
    project.write("m.tflite", linear(RIGHT, [0.5, -0.5, 0, 0]))
    report = project.check(*BASE, "--markdown", "c.md")
    result = report.result(None)
    errors = [result[side]["absolute_error"] for side in ("base_metrics", "metrics")]
    assert errors == pytest.approx([0.125, 0.25]) and report["verdict"] == "fail"
    assert "0.125 → **0.25**" in (project.path / "c.md").read_text("utf-8")


def test_the_new_rules_and_a_constant_answer_can_be_waived(project):
    rules = 'min-accuracy = "95%"\nmin-recall = "80%"\nmax-absolute-error = 9'
    one_hot = np.concatenate([1 - CELLS, CELLS], axis=3)
    set_up(project, heat_map(0, 2), rules, CELLS, one_hot)
    assert project.run("waive", "--reason", "Not trained yet").returncode == 0
    statuses = {project.check().check(line.split()[0])["status"] for line in rules.split("\n")}
    assert statuses == {"waived"}
    project.write("m.tflite", heat_map(1, 2))
    assert project.check()["verdict"] == "fail"


def against_base(project, old, new, samples='"s.npz"', rule=DROP, **data):
    set_up(project, old, rule)
    project.commit()
    set_up(project, new, rule, samples=samples, **data)
    return project.check(*BASE)


@pytest.mark.parametrize(
    ("old", "new", "status"),
    [
        pytest.param(WRONG, WRONG * 2, "error", id="neither"),
        pytest.param(WRONG, RIGHT, "pass", id="only-the-new-one"),
        pytest.param(RIGHT, WRONG, "fail", id="only-the-old-one"),
    ],
)
def test_a_drop_needs_a_model_that_beats_a_constant(project, old, new, status):
    report = against_base(project, linear(old), linear(new), rule='max-accuracy-drop = "100%"')
    assert report.check("max-accuracy-drop")["status"] == status


def test_samples_of_the_wrong_scale_hide_no_drop(project, shared):
    folder = shared / "cases/on-board"
    with np.load(folder / "samples.npz") as samples:
        x, y = np.rint(samples["x"].clip(0, 1) * 255), samples["y"]
    old, new = (
        (folder / f"{n}.tflite").read_bytes() for n in ("classifier", "classifier_miscalibrated")
    )
    check = against_base(project, old, new, x=x, y=y).check("max-accuracy-drop")
    assert check["status"] == "error" and "are clipped" in check["message"]


@pytest.mark.parametrize(
    ("old", "x"),
    [
        pytest.param(linear(np.eye(4, 3)), X, id="another-input"),
        pytest.param(linear(np.eye(3, 4)), X, id="fewer-classes"),
    ],
)
def test_an_old_model_that_cannot_run_the_samples_is_skipped(project, old, x):
    check = against_base(project, old, linear(RIGHT), x=x).check("max-accuracy-drop")
    assert check["status"] == "skipped" and "cannot run today's samples" in check["message"]


WORSE = np.diag([1, 1, 1, 0])


@pytest.mark.parametrize(
    ("old", "status"),
    [
        pytest.param(linear(RIGHT), "fail", id="it-had-one-output"),
        pytest.param(heads(labels=RIGHT, box=WRONG[:2]), "fail", id="another-name-and-place"),
        pytest.param(heads(classes=RIGHT, boxes=WRONG), "fail", id="another-place"),
        pytest.param(heads(a=WRONG, b=RIGHT), "error", id="it-could-be-either"),
    ],
)
def test_the_old_version_is_scored_on_the_same_output(project, old, status):
    report = against_base(project, old, heads(boxes=WRONG, classes=WORSE), with_output('"classes"'))
    assert report.check("max-accuracy-drop")["status"] == status
    assert report["changes"]["loosened"] == ["`samples` names another output, for `m.tflite`"]
