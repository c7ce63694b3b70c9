"""`explain`, `operators` and `--what-if`."""

import json
import re

import numpy as np
import pytest
import zoo
from conftest import need

from mlia_gate.engines import installed
from mlia_gate.formats.tflite import edits, weights
from mlia_gate.formats.tflite.reader import read


def explained(project, model, *options):
    project.write("m.tflite", model)
    done = project.run("explain", "m.tflite", "--target", "ethos-u55-128", *options, "--json", "-")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["results"][1], done.stderr


def test_explain_puts_what_matters_before_the_table(project):
    result, text = explained(project, zoo.REGRESSED)
    order = [
        "NPU    80%",
        "Bandwidth",
        "On the CPU",
        "stride of 3",
        "Most cycles",
        "SRAM peaks",
        "Operators",
    ]
    assert sorted(order, key=text.index) == order
    layers = result["layers"]
    assert [layer["runs_on"] for layer in layers] == ["npu", "cpu", "npu", "npu", "npu"]
    assert sum(layer["cycles"] or 0 for layer in layers) == result["metrics"]["npu_cycles"]
    assert layers[1]["macs"] == 6 * 6 * 16 * 5 * 5 * 8
    assert re.search(r"1  CONV_2D +conv2 +1×21×21×8 → 1×6×6×16 +CPU +115,200", text)


def test_layers_have_figures_in_a_model_with_several_subgraphs(project):
    from builder import Net

    net, setup = Net(), Net()
    net.op("CALL_ONCE", [], [], "CallOnceOptions", InitSubgraphIndex=1)
    result, _ = explained(project, net.build(net.conv(net.input([1, 8, 8, 4])), others=[setup]))
    assert result["layers"][1]["cycles"] == result["metrics"]["npu_cycles"] > 0


def test_explain_tosa_and_mlir(project):
    need(installed.version("tosa-converter-for-tflite"), "the TOSA converter")
    result, text = explained(project, zoo.with_operator("Acme"), "--tosa")
    assert [layer["tosa"] for layer in result["layers"]] == [True, False, True]
    assert "  tosa.conv2d\n" in text
    short, full = (
        project.run("explain", "m.tflite", "--mlir", *o).stdout for o in ([], ["--full"])
    )
    assert ("dense<...>" in short, "dense<...>" in full) == (True, False)
    assert short.count("\n") == full.count("\n")
    assert "tosa.custom" in short


def test_the_checker_also_gives_the_mlir_before_and_each_operators_attributes(project):
    need(installed.version("tosa-checker"), "tosa-checker")
    result, _ = explained(project, zoo.with_operator("Acme"), "--tosa-engine", "tosa-checker")
    assert [layer["tosa"] for layer in result["layers"]] == [True, False, True]
    assert "stride_h = 1" in result["layers"][0]["tosa_operation"]
    text = project.run("explain", "m.tflite", "--mlir", "--tosa-engine", "tosa-checker").stdout
    assert text.index("tfl.conv_2d") < text.index("After legalization") < text.index("tosa.conv2d")


def test_explain_a_broken_or_compiled_model(project, tmp_path):
    project.write("m.tflite", b"nothing")
    assert project.run("explain", "m.tflite").returncode == 2
    project.write("m.tflite", zoo.vela(zoo.REGRESSED, tmp_path, "ethos-u55-64")[0])
    assert "on ethos-u55-64" in project.run("explain", "m.tflite").stdout
    options = ["--tosa"], ["--mlir"], ["--prune", "0.5"]
    assert [project.run("explain", "m.tflite", *each).returncode for each in options] == [0, 2, 2]


@pytest.mark.parametrize(
    ("target", "present", "absent"),
    [
        ("ethos-u65-512", "Stride>3", "GATHER"),
        ("ethos-u85-128", "GATHER", "SVDF"),
        ("cortex-m", "AddSvdf()", "GELU"),
        ("cortex-a", "RELU_N1_TO_1", "WHILE"),
    ],
)
def test_operators(project, target, present, absent):
    text = project.run("operators", "--target", target).stdout
    assert (present in text, absent in text) == (True, False)
    assert "\n## CONV_2D\n" in project.run("operators", "--target", target, "--markdown").stdout


def test_weight_edits_do_what_they_say():
    graph = read(zoo.GOOD)

    def after(**settings):
        data = edits.apply(edits.Edit(**settings), zoo.GOOD, graph)
        assert read(data) == graph
        tensor = max((tensor for _, tensor in weights.editable(graph)), key=lambda t: t.size)
        return np.frombuffer(data, np.int8, tensor.size, tensor.data_start)

    assert np.mean(after(prune=0.6) == 0) == pytest.approx(0.6, abs=0.001)
    assert len(set(after(clusters=4))) == 4
    assert (after(prune="2:4").reshape(-1, 4) == 0).sum(axis=1).min() == 2
    both = after(prune=0.6, clusters=8)
    assert (np.mean(both == 0) >= 0.599, len(set(both)) <= 8) == (True, True)


def test_chosen_settings_are_measured_alone_and_together(project):
    result, text = explained(project, zoo.GOOD, "--prune", "0.6", "--clusters", "16")
    flash = {trial["change"]: trial["metrics"]["flash_bytes"] for trial in result["what_if"]}
    assert list(flash) == ["60% pruning", "16 clusters", "60% pruning and 16 clusters"]
    assert (
        flash["60% pruning and 16 clusters"]
        < flash["60% pruning"]
        < result["metrics"]["flash_bytes"]
    )
    assert "Accuracy was not measured" in text
    assert (project.path / "m.tflite").read_bytes() == zoo.GOOD
    assert len(explained(project, zoo.GOOD, "--what-if")[0]["what_if"]) >= 21


def measured(project, model, rule):
    project.write("m.tflite", model)
    project.policy(rule)
    report = project.check("--what-if")
    assert report["verdict"] == "fail"
    return [line for line in report.result()["advice"] if line.startswith("Measured")]


def test_what_if_advises_only_what_makes_the_rule_hold(project):
    (line,) = measured(project, zoo.REGRESSED, "min-npu-ratio = 1\nmax-cpu-ops = 0")
    assert "`min-npu-ratio` and `max-cpu-ops` hold on ethos-u85-128" in line
    (line,) = measured(project, zoo.float_io(), "min-npu-ratio = 1")
    assert "int8 inputs and outputs: NPU 100%" in line
    assert measured(project, zoo.with_operator("Acme"), "min-npu-ratio = 1") == []
    assert measured(project, zoo.GOOD, "max-flash = 100") == []
    lines = measured(project, zoo.GOOD, 'max-flash = "10 KiB"')
    assert "% pruning" in lines[0]
    assert all("retraining" in line for line in lines)


def confirm_with_vela(project, tmp_path, model, budget):
    line = measured(project, model, f"max-sram = {budget}")[0]
    option, cycles = re.search(r"`vela (.*?)`.* at ([\d,]+) cycles", line).groups()
    _, summary = zoo.vela(model, tmp_path, "ethos-u55-128", *option.split())
    assert float(summary["sram_memory_used"]) * 1024 <= budget
    assert f"{float(summary['cycles_total']):,.0f}" == cycles


def test_the_vela_command_confirms_the_setting_that_fits(project, tmp_path):
    confirm_with_vela(project, tmp_path, zoo.wide(), 100_000)


def test_what_if_is_bounded_in_time(project):
    assert measured(project, zoo.wide(), 'max-sram = 1\n[limits]\nwhat-if-time = "1 us"') == []
    assert "what-if-time" in project.check("--what-if").result()["notes"][0]


def test_what_if_on_real_models(project, shared, tmp_path):
    def model(name):
        return next((shared / "corpus").glob(f"*/{name}.tflite")).read_bytes()

    (line,) = measured(project, model("okay_nabu_v2"), 'min-npu-ratio = "90%"')
    assert re.search("ethos-u85-128.*NPU 98.5%", line)
    result, _ = explained(project, model("kws_ref_model"), "--prune", "0.5")
    sizes = result["metrics"]["weights_bytes"], result["what_if"][0]["metrics"]["weights_bytes"]
    assert [round(size / 1024) for size in sizes] == [30, 21]
    confirm_with_vela(project, tmp_path, model("mobilenet_v2_1.0*"), 1 << 20)
