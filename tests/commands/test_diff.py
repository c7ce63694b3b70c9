"""`diff`, and the layers that `check` names when time or memory grows."""

import json

import pytest
import zoo
from builder import Net

from mlia_gate.formats.tflite.reader import read
from mlia_gate.judge.layer_pairs import pairs

U55 = "ethos-u55-128"


def network(stride=2, size=48, filters=8, extra=False, names=("stem", "down", "head")):
    """A stride of 4 keeps `down` on the NPU, and makes it far slower there."""
    net = Net()
    x = net.conv(net.input([1, size, size, 8]), 16, name=names[0])
    if extra:
        x = net.conv(x, 16, kernel=1, name="extra")
    x = net.conv(x, 16, kernel=5, stride=stride, padding="VALID", name=names[1])
    return net.build(net.conv(x, filters, name=names[2]))


def diff(project, old, new, *options):
    project.write("old.tflite", old), project.write("new.tflite", new)
    return project.run("diff", "old.tflite", "new.tflite", *options)


def test_diff_shows_the_figures_side_by_side_and_judges_nothing(project):
    project.policy('max-flash = "1 B"')
    done = diff(project, network(), network(stride=4), "--json", "d.json", "--html", "d.html")
    assert done.returncode == 0
    (line,) = (line for line in done.stdout.splitlines() if line.startswith("  NPU cycles"))
    assert "down: stride 2 → 4" in done.stdout.partition("Layers that moved most\n")[2]
    assert "stride 2 → 4" in (project.path / "d.html").read_text("utf-8")

    results = json.loads((project.path / "d.json").read_text("utf-8"))["results"]
    for side, name in (("base_metrics", "old.tflite"), ("metrics", "new.tflite")):
        alone = json.loads(project.run("explain", name, "--json", "-").stdout)["results"]
        assert [result[side] for result in results] == [result["metrics"] for result in alone]
        assert f"{alone[1]['metrics']['npu_cycles']:,}" in line
    before, after = results[1]["moved_layers"][0]["figures"]["cycles"]
    assert after > 15 * before
    assert project.run("report", "d.json").returncode == 2


def test_a_layer_that_changed_its_place_comes_first(project):
    done = diff(project, zoo.GOOD, zoo.REGRESSED, "--target", U55)
    assert "moved most\n  #1 CONV_2D conv2: NPU → CPU, stride 2 → 4" in done.stdout


def test_diff_reads_other_formats(project):
    project.write("old.cc", zoo.as_c_array(zoo.GOOD)), project.write("new.tflite", zoo.GOOD)
    done = project.run("diff", "old.cc", "new.tflite", "--target", "cortex-m4")
    assert (done.returncode, "moved most\n  None." in done.stdout) == (0, True)


@pytest.mark.parametrize("bad", ["old", "new"])
@pytest.mark.parametrize("fault", ["missing", "damaged"])
def test_a_file_that_cannot_be_read_is_an_error_that_names_it(project, bad, fault):
    project.write("old.tflite", zoo.GOOD), project.write("new.tflite", zoo.GOOD)
    path = project.write(f"{bad}.tflite", zoo.GOOD[:100])
    if fault == "missing":
        path.unlink()
    done = project.run("diff", "old.tflite", "new.tflite")
    assert (done.returncode, f"{bad}.tflite" in done.stdout.splitlines()[0]) == (2, True)


def test_a_report_does_not_replace_the_old_model(project):
    project.write("old", "text that is no model"), project.write("new.tflite", zoo.GOOD)
    assert "would replace" in project.run("diff", "old", "new.tflite", "--json", "old").stderr


def changed(project, new, rule, target=U55):
    project.write("m.tflite", network()), project.policy(rule, targets=[target])
    project.commit()
    project.write("m.tflite", new)
    return project.check("--base", "main").check(rule.split()[0])


@pytest.mark.parametrize(
    ("new", "rule", "target", "layer", "cause"),
    [
        (network(stride=4), 'max-npu-latency-growth = "9%"', U55, "down", "down` (stride 2 → 4)"),
        (network(stride=4), 'max-npu-latency = "1 ms"', U55, "down", "down` (stride 2 → 4)"),
        (network(stride=4), 'max-latency = "1 ms"', U55, "down", "down` (stride 2 → 4)"),
        (network(stride=1), "max-cpu-instructions-growth = 0", "cortex-m4", "down", "stride 2 → 1"),
        (network(stride=1), "max-arena-growth = 0", "cortex-m4", "down", "stride 2 → 1"),
        (network(filters=64), "max-flash-growth = 0", U55, "head", "8×3×3×16 → 64×3×3×16"),
        (network(extra=True), "max-macs-growth = 0", U55, "extra", "extra` (added)"),
        (network(size=64), "max-sram-growth = 0", "cortex-m4", "stem", "stem` (input 1×48×48×8"),
    ],
    ids=["time", "budget", "latency", "instructions", "arena", "flash", "added", "larger-input"],
)
def test_a_growth_names_the_layer_and_what_changed(project, new, rule, target, layer, cause):
    check = changed(project, new, rule, target)
    assert (check["status"], check["ops"][0]["name"]) == ("fail", layer)
    assert cause in check["advice"][0] and "fewer filters" not in " ".join(check["advice"])


def test_a_budget_that_fails_with_no_growth_keeps_its_advice(project):
    check = changed(project, network(size=32), 'max-npu-latency = "1 us"')
    assert "fewer filters" in check["advice"][0]


def test_a_growth_that_passes_is_still_traced(project):
    assert changed(project, network(stride=4), 'max-npu-latency = "1 s"')["status"] == "pass"
    done = project.run("check", "--base", "main", "--markdown", "c.md")
    assert "stride 2 → 4" in done.stdout
    assert "stride 2 → 4" in (project.path / "c.md").read_text("utf-8")


@pytest.mark.parametrize(
    ("old", "new", "changes"),
    [
        pytest.param(network(), network(names="abc"), [], id="renamed"),
        pytest.param(network(extra=True), network(), [("extra", "removed")], id="removed"),
        pytest.param(
            network(names=("conv_1", "conv_2", "conv_3")),
            network(extra=True, names=("conv_1", "conv_3", "conv_4")),
            [("extra", "added")],
            id="renumbered",
        ),
    ],
)
def test_layers_are_paired_whatever_their_names(old, new, changes):
    found = [pair for pair in pairs(read(old), read(new)) if pair.changes]
    assert [((pair.new or pair.old).name, *pair.changes) for pair in found] == changes
