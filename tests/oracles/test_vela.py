"""Placement and figures, against the real `vela` command."""

import importlib.resources

import msgspec
import numpy as np
import pytest
import zoo
from builder import Net
from ethosu.vela.tflite.Model import Model
from snippets import INI

from mlia_gate.data.targets import BOARDS
from mlia_gate.formats.tflite import weights
from mlia_gate.formats.tflite.reader import read


def assert_same_figures(result, compiled, summary):
    metrics, model = result["metrics"], Model.GetRootAs(compiled)
    assert (
        metrics["cpu_operators"] + metrics["npu_segments"] == model.Subgraphs(0).OperatorsLength()
    )
    assert metrics["flash_bytes"] == len(compiled)
    assert metrics["npu_cycles"] == round(float(summary["cycles_total"]))
    assert metrics["sram_bytes"] == round(float(summary["sram_memory_used"]) * 1024)
    assert metrics["npu_latency_ms"] == pytest.approx(float(summary["inference_time"]) * 1000)
    columns = {"Sram": "sram", "Dram": "dram", "OffChipFlash": "off_chip_flash"}
    for area in result["memory"]:
        column = columns.get(area["name"], "on_chip_flash")
        assert area["used_bytes"] == round(float(summary[f"{column}_memory_used"]) * 1024)
        assert area["traffic_bytes"] == round(float(summary[f"{column}_total_bytes"]))


@pytest.mark.parametrize("target", BOARDS)
def test_each_target_equals_the_vela_command(project, tmp_path, target):
    board = BOARDS[target]
    options = ["--system-config", board.system_config, "--memory-mode", board.memory_mode]
    expected = zoo.vela(zoo.REGRESSED, tmp_path, target, "--config", "Arm/vela.ini", *options)
    project.write("m.tflite", zoo.REGRESSED)
    assert_same_figures(project.check("m.tflite", "--target", target).result(target), *expected)


@pytest.mark.parametrize(
    ("keys", "options"),
    [
        ('memory-mode = "Shared"', ["--memory-mode", "Shared"]),
        ('memory-mode = "Small"', ["--memory-mode", "Small"]),
        ('memory-mode = "Shared"\noptimise = "Size"', ["--memory-mode=Shared", "--optimise=Size"]),
        (
            'memory-mode = "Small"\narena-cache-size = "100 KiB"',
            ["--memory-mode=Small", "--arena-cache-size=102400"],
        ),
    ],
)
def test_a_profile_equals_the_vela_command(project, tmp_path, keys, options):
    ini = project.write("boards/vela.ini", INI)
    project.write("m.tflite", zoo.wide())
    board = (
        'accelerator = "ethos-u55-64"\nvela-config = "boards/vela.ini"\nsystem-config = "Doorbell"'
    )
    project.policy(f"max-cpu-ops = 0\n[profiles.door]\n{board}\n{keys}", targets=["door"])
    options = ["--config", ini, "--system-config", "Doorbell", *options]
    expected = zoo.vela(zoo.wide(), tmp_path, "ethos-u55-64", *options)
    assert_same_figures(project.check().result("door"), *expected)


def test_sram_only_and_ignored_operators_equal_the_vela_command(project, tmp_path):
    project.write("m.tflite", zoo.GOOD)
    keys = (
        'accelerator = "ethos-u55-128"\nmemory-mode = "Sram_Only"\nignore-ops = ["FULLY_CONNECTED"]'
    )
    project.policy(f"max-cpu-ops = 9\n[profiles.own]\n{keys}", targets=["own"])
    options = ["--memory-mode=Sram_Only", "--ignore-ops=FULLY_CONNECTED"]
    result = project.check().result("own")
    assert_same_figures(result, *zoo.vela(zoo.GOOD, tmp_path, "ethos-u55-128", *options))
    assert "ignore-ops" in result["cpu_ops"][-1]["reasons"][0]


@pytest.mark.parametrize(
    "profile",
    [
        'target = "ethos-u65"\nmac = 256\nsystem_config = "Ethos_U65_High_End"\n'
        'memory_mode = "Dedicated_Sram"',
        'profile_name = "x"\ntarget_type = "ethos-u65"\n[[components]]\ntype = "npu"\n[config]\n'
        'mac = 256\nsystem_config = "Ethos_U65_High_End"\nmemory_mode = "Dedicated_Sram"\n'
        "[backend.vela]\nx = 1",
        'target_type = "ethos-u65"\n[config]\nmac = 256\nconfig = "own.ini"\n'
        'system_config = "Ethos_U65_High_End"\nmemory_mode = "Dedicated_Sram_384KB"',
    ],
)
def test_mlia_profiles_give_the_figures_of_the_target_of_that_name(project, profile):
    ini = importlib.resources.files("ethosu.config_files") / "Arm" / "vela.ini"
    project.write("boards/own.ini", ini.read_bytes())
    project.write("boards/u65.toml", profile)
    project.write("m.tflite", zoo.wide(160))
    project.policy("max-cpu-ops = 0", targets=["boards/u65.toml", "ethos-u65-256"])
    report = project.check()
    assert report.result("boards/u65.toml")["metrics"] == report.result("ethos-u65-256")["metrics"]
    assert report.result("ethos-u65-256")["metrics"]["sram_bytes"] <= 384 * 1024


def test_a_wrong_section_lists_the_right_ones(project):
    project.write("vela.ini", INI)
    keys = 'accelerator = "ethos-u55-64"\nvela-config = "vela.ini"\nsystem-config = "Doorbell"'
    project.policy(f'max-cpu-ops = 0\n[profiles.x]\n{keys}\nmemory-mode = "No"', targets=["x"])
    (error,) = project.check()["errors"]
    assert "profiles.x" in error
    assert "Shared, Small" in error


def test_a_broken_constraint_is_told_from_a_missing_operator(project):
    project.write("stride.tflite", zoo.REGRESSED)
    project.write("missing.tflite", zoo.with_operator("FLOOR"))
    project.policy('min-npu-ratio = "95%"')
    report = project.check()
    (op,) = report.result(model="stride.tflite")["cpu_ops"]
    assert (op["subgraph"], op["index"], op["type"], op["name"]) == (0, 1, "CONV_2D", "conv2")
    assert op["reasons"] == [
        "Unsupported kernel stride: 4, 4",
        "Stride>3 is only supported IF (dilation = 1 AND padding = VALID)",
    ]
    (op,) = report.result(model="missing.tflite")["cpu_ops"]
    assert "has no such operator" in op["reasons"][0]


@pytest.mark.parametrize("name", ["", "same", "a'\nReason: forged\n\n"])
def test_operators_are_traced_whatever_their_names(project, name):
    net = Net()
    x = net.input([1, 64, 64, 4], name=name)
    for stride in (1, 4, 1, 5):
        x = net.conv(x, kernel=5, stride=stride, name=name)
    project.write("m.tflite", net.build(x))
    ops = project.check("m.tflite", "--target", "ethos-u55-128").result()["cpu_ops"]
    assert [(op["index"], op["name"], op["reasons"][0]) for op in ops] == [
        (1, name, "Unsupported kernel stride: 4, 4"),
        (3, name, "Unsupported kernel stride: 5, 5"),
    ]


def test_operators_in_other_subgraphs_count(project):
    project.write("m.tflite", zoo.loop())
    ops = project.check("m.tflite", "--target", "ethos-u55-128").result()["cpu_ops"]
    assert [(op["subgraph"], op["type"]) for op in ops] == [(0, "WHILE"), (1, "LESS"), (2, "FLOOR")]


def test_a_refusal_fails_and_the_other_rules_are_still_judged(project):
    net = Net()
    x = net.input([1, 8])
    project.write(
        "m.tflite", net.build(net.op("RESHAPE", [x, net.constant([3])], [net.tensor([3])]))
    )
    project.policy('min-npu-ratio = 0\nmax-sram = "1 MiB"\nno-flex-ops = true')
    report = project.check()
    assert report["verdict"] == "fail"
    assert "number of elements must match" in report.check("min-npu-ratio")["message"]
    assert report.check("max-sram")["status"] == "fail"
    assert report.check("no-flex-ops")["status"] == "pass"
    assert report.result()["metrics"]["npu_ratio"] is None


def test_our_macs_equal_velas():
    from mlia_gate.formats.tflite import work
    from mlia_gate.system import workers

    net = Net()
    x = net.conv(net.input([1, 12, 12, 5]), 8, stride=2)
    inputs = [x, net.weights((1, 3, 3, 8)), net.constant(np.zeros(8), scale=0.0005)]
    step = {"StrideW": 1, "StrideH": 1}
    y = net.tensor([1, 6, 6, 8])
    net.op("DEPTHWISE_CONV_2D", inputs, [y], "DepthwiseConv2DOptions", DepthMultiplier=1, **step)
    window = dict(FilterWidth=2, FilterHeight=3, Padding=1, **step)
    x = net.op("MAX_POOL_2D", [y], [net.tensor([1, 4, 5, 8])], "Pool2DOptions", **window)
    data = net.build(net.dense(net.flatten(x), 7))
    ((_, answer),) = workers.run([workers.Job("Vela", layer_macs, (data,), 60, 1 << 32)], 1)
    graph = read(data)
    ours = [work.macs(graph, op) for op in graph.operators() if op.type != "RESHAPE"]
    assert msgspec.msgpack.decode(answer) == ours == [12960, 2592, 960, 1120]


def layer_macs(data):
    from mlia_gate.engines.vela import compiler as vela

    build = vela._build(data, read(data), BOARDS["ethos-u55-128"], ["helium"])
    return [layer.macs for layer in build.performance.layers if layer.macs]


def shared_buffer():
    """The same bytes are a convolution's weights and a constant that Vela reads."""
    net = Net()
    x = net.input([1, 8, 8, 16])
    kernel = net.weights((16, 3, 3, 16))
    x = net.conv(x, 16, weights=kernel)
    twin = net.tensor([1, 2304], data=b"", buffer_of=kernel, scale=0.01)
    y = net.op("ADD", [net.input([1, 2304], name="b"), twin], [net.tensor([1, 2304])], "AddOptions")
    return net.build(x, y)


def test_blanking_leaves_alone_what_could_change_the_placement():
    for model in (zoo.weight_sum(127), shared_buffer()):
        assert weights.blanked(model, read(model)) is None
    blank = bytes(weights.blanked(zoo.GOOD, read(zoo.GOOD)))
    assert blank != zoo.GOOD
    assert read(blank) == read(zoo.GOOD)


def test_the_quick_path_gives_the_same_verdicts_and_reasons(project):
    import mlia_gate

    models = {
        "over": zoo.weight_sum(127),
        "under": zoo.weight_sum(100),
        "shared": shared_buffer(),
        "stride": zoo.REGRESSED,
        "uint8": zoo.classifier(4, "uint8"),
        "int16": zoo.classifier(4, "int16"),
        "float": zoo.classifier(2, "float32"),
    }
    for name, model in models.items():
        project.write(f"{name}.tflite", model)
    project.policy("max-cpu-ops = 0", targets=["ethos-u55-128", "ethos-u85-256"])
    full, quick = (
        mlia_gate.check(policy=project.path / "mlia-gate.toml", figures=figures, cache=False)
        for figures in (True, False)
    )
    assert [(r.checks, r.cpu_ops) for r in quick.results] == [
        (r.checks, r.cpu_ops) for r in full.results
    ]
    on_u55 = {r.model: r for r in quick.results if r.target == "ethos-u55-128"}
    assert "sum of absolute weights" in " ".join(on_u55["over.tflite"].cpu_ops[0].reasons)
    assert on_u55["under.tflite"].cpu_ops == ()
    assert on_u55["stride.tflite"].metrics.npu_cycles is None  # so it did take the quick path
