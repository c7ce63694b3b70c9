"""Cortex-M targets: each build of TFLite Micro has its own arena and its own faults."""

import micro_models as models
import pytest
from builder import Net

CORES = ["cortex-m4", "cortex-m55", "plain", "cortex-m"]
PLAIN = '[profiles.plain]\ncpu = "cortex-m7"\nkernels = "reference"'


def dense(inputs, units, type="int8", shape=(1,), **more):
    net = Net()
    x = net.dense(net.input([*shape, inputs], type), units, name="dense", **more)
    net.tensors[x]["shape"] = [*shape, units]
    return net.build(x)


def row(width, kernel, stride, padding):
    sizes = (1, width), (1, kernel), (1, stride), (4, 4)
    return models.convolution("CONV_2D", ("int8", "int8"), *sizes, padding)


def test_plain_cortex_m_takes_the_largest_arena_and_says_which_target_to_write(project):
    project.write("m.tflite", dense(16, 1000))
    project.policy('max-arena = "4 KiB"', targets=CORES, top=PLAIN)
    report = project.check()
    dsp, helium, plain, any_ = (report.result(t)["metrics"]["arena_needed_bytes"] for t in CORES)
    assert plain < dsp == helium - 4000 == any_ - 4000
    check = report.check("max-arena", target="cortex-m")
    assert check["status"] == "fail" and "Helium" in check["message"]
    assert "`cortex-m4`" in " ".join(check["advice"])
    assert report.check("max-arena", target="cortex-m4")["status"] == "pass"


@pytest.mark.parametrize(
    ("model", "failing", "words"),
    [
        (dense(16, 4, "int16", per_channel=True), CORES[:2], "refuses int16 with a scale for each"),
        (dense(16, 4, shape=(1, 1, 1, 2), per_channel=True), CORES[:2], "halts on an output of"),
        (dense(16, 4, shape=(1, 2)), CORES[:2], "mistaken assertion"),
        (models.single("FULLY_CONNECTED", "int16", bias="int32"), CORES[:2], "wrong outputs"),
        (models.single("TRANSPOSE_CONV", "int16", bias="none"), CORES[:2], "crashes on"),
        (row(12, 2, 4, "VALID"), ["cortex-m55"], "halts on a 1×N convolution"),
        (row(12, 3, 1, "SAME"), [], ""),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_a_build_refuses_halts_on_or_computes_wrongly(project, model, failing, words):
    project.write("m.tflite", model)
    project.policy("tflm-kernels = true", targets=CORES, top=PLAIN)
    report = project.check()
    for target in CORES:
        check = report.check("tflm-kernels", target=target)
        fails = target in failing or (target == "cortex-m" and bool(failing))
        assert check["status"] == ("fail" if fails else "pass"), target
        assert not fails or words in check["ops"][0]["reasons"][0]
    if failing:
        assert 'kernels = "reference"' in check["advice"][-1]


def test_an_assertion_alone_does_not_stop_a_build_with_ndebug(project):
    net = Net()
    x, weights = net.input([1, 16]), net.weights((4, 16), zero_point=3)
    project.write("m.tflite", net.build(net.dense(x, weights=weights)))
    release = '[profiles.release]\ncpu = "cortex-m4"\nassertions = false'
    project.policy("tflm-kernels = true", targets=["cortex-m4", "release"], top=release)
    debug, release = project.check().checks("tflm-kernels")
    assert (debug["status"], release["status"]) == ("fail", "pass")
    assert "`NDEBUG`" in debug["advice"][-1] and "`assertions = false`" in debug["advice"][-1]


def test_hello_world_fits_its_own_arena(project, shared):
    project.write("m.tflite", (shared / "corpus/tflite-micro/hello_world_int8.tflite").read_bytes())
    project.policy("max-arena = 2000", targets=["cortex-m"])
    assert project.check()["verdict"] == "pass"


def test_a_profile_with_no_accelerator_takes_none_of_velas_options(project):
    project.write("m.tflite", dense(16, 4))
    profile = '[profiles.sensor]\ncpu = "cortex-m4"\noptimise = "Size"'
    project.policy("tflm-kernels = true", targets=["sensor"], top=profile)
    assert "profiles.sensor.accelerator" in project.check()["errors"][0]
