"""`max-output-scale-growth`, on every kind of model."""

import pytest
import zoo
from builder import Net, classifier
from programs import exported

RULE = "max-output-scale-growth"
FLOAT = classifier(type="float32")


def scaled(scale, *tail):
    """One output with this scale, and then these operators, which give floats."""
    net = Net()
    x = net.dense(net.input([1, 16]))
    net.tensors[x]["scale"] = scale
    for op in tail:
        x = net.flatten(x) if op == "RESHAPE" else net.unary(op, x, "float32")
    return net.build(x)


def several(**scales):
    net = Net()
    x = net.input([1, 16])
    outputs = [net.dense(x, len(name), name) for name in scales]
    for output, scale in zip(outputs, scales.values(), strict=True):
        net.tensors[output]["scale"] = scale
    return net.build(*outputs)


def status(project, name, old, new):
    project.policy(f'{RULE} = "700%"', name)
    project.write(name, old), project.commit(), project.write(name, new)
    return project.check("--base", "main").check(RULE)["status"]


SPLIT = several(boxes=1.0, scores=0.004)
CASES = {
    "eight times": (scaled(1 / 255), scaled(8 / 255), "pass"),
    "a little more": (scaled(1 / 255), scaled(8.01 / 255), "fail"),
    "finer": (scaled(1.0), scaled(0.001), "pass"),
    "behind a DEQUANTIZE": (scaled(0.01, "DEQUANTIZE"), scaled(1.0, "DEQUANTIZE"), "fail"),
    "and a RESHAPE": (scaled(0.01, "DEQUANTIZE"), scaled(1.0, "DEQUANTIZE", "RESHAPE"), "fail"),
    "float": (FLOAT, FLOAT, "pass"),
    "no longer quantized": (scaled(0.01), FLOAT, "pass"),
    "quantized for the first time": (FLOAT, scaled(0.01), "skipped"),
    "the finer of two": (SPLIT, several(boxes=1.0, scores=0.5), "fail"),
    "two merged": (SPLIT, several(both=1.0), "fail"),
    "one split": (several(both=1.0), SPLIT, "pass"),
    "one added": (several(scores=0.004), SPLIT, "pass"),
    "one removed": (SPLIT, several(boxes=1.0), "pass"),
}


@pytest.mark.parametrize(("old", "new", "expected"), CASES.values(), ids=CASES)
def test_a_tflite_model(project, old, new, expected):
    assert status(project, "m.tflite", old, new) == expected


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        pytest.param(exported(), exported(scale=0.1), "pass", id="a little coarser"),
        pytest.param(exported(), exported(scale=5.0), "fail", id="far coarser"),
        pytest.param(exported(floats=False), exported(floats=False), "skipped", id="no scales"),
    ],
)
def test_a_program(project, old, new, expected):
    assert status(project, "m.pte", old, new) == expected


def test_an_array_of_a_compiled_model(project, tmp_path):
    old, new = (zoo.as_c_array(zoo.vela(scaled(scale), tmp_path)[0]) for scale in (0.01, 1.0))
    assert status(project, "m.cc", old, new) == "fail"


def test_boxes_in_pixels_that_share_the_output_of_the_scores(project, shared):
    names = ("coarse_output_ok.tflite", "coarse_output.tflite")
    old, new = ((shared / "cases/field" / name).read_bytes() for name in names)
    assert status(project, "m.tflite", old, new) == "fail"


@pytest.mark.parametrize("value", ["7", "700", '"8 KiB"'], ids=["a factor", "no sign", "a size"])
def test_the_limit_is_a_share(project, value):
    project.policy(f"{RULE} = {value}")
    assert f"rules.{RULE}" in project.check()["errors"][0]
