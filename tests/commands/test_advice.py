"""The reports show what was gated, once, and what they suggest can be done."""

import ast
import re

import pytest
import zoo
from conftest import ROOT
from snippets import waiver

from mlia_gate.errors import GateError
from mlia_gate.policy import load

NOT_POLICY = ("resolver", "pointer", "converter", "mac ")  # the last is for a profile of MLIA's
# Where a suggested line goes, and what else it needs there.
PLACES = (
    "{}\n[rules]\nmax-cpu-ops = 0",
    "[rules]\n{}",
    '[rules]\nop-resolver = {{ from = "main.cc", {} }}',
    "[rules]\nmax-cpu-ops = 0\n[profiles.p]\n{}",
    '[rules]\nmax-cpu-ops = 0\n[profiles.p]\naccelerator = "ethos-u55-128"\n{}',
    "[rules]\nmax-cpu-ops = 0\n[convert]\n{}",
    '[rules]\nmax-cpu-ops = 0\n[[overrides]]\nmodels = "m"\n{}',
)


def suggested():
    """Each `key = value` in a text of the source, apart from those with a part to fill in."""
    for file in sorted((ROOT / "mlia_gate").rglob("*.py")):
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                yield from re.findall(r"`([a-z.-]+ = [^`]+)`", node.value)


def loads(project, line):
    project.write("main.cc", "")
    for place in PLACES:
        try:
            return load.named(str(project.write("mlia-gate.toml", place.format(line))))
        except GateError:
            continue
    return None


def test_every_policy_line_in_the_source_loads(project):
    lines = {line for line in suggested() if not line.startswith(NOT_POLICY)}
    assert len(lines) > 8
    assert [line for line in lines if not loads(project, line)] == []


def test_the_lines_that_are_made_for_a_model_load(project):
    project.write("m.tflite", zoo.wide())
    project.policy('max-sram = "8 KiB"\ninputs = ["int8[1]"]\noutputs = ["int8[1]"]')
    report = project.check("--what-if")
    lines = [report.check(side)["code"][0] for side in ("inputs", "outputs")]
    lines += [trial["change"].strip("`") for trial in report.result()["what_if"]]
    lines = [line for line in lines if " = " in line]
    assert len(lines) > 2
    assert [line for line in lines if not loads(project, line)] == []


def test_the_table_has_the_gated_figure_with_its_limit(project):
    project.write("m.tflite", zoo.GOOD)
    project.policy('max-arena = "1 KiB"\nmax-flash = "1 MiB"')
    table = [
        line for line in project.run("check", "--markdown", "-").stdout.splitlines() if "|" in line
    ]
    assert "Arena" in table[0]
    assert re.search(r"max 1 KiB, [\d.]+ KiB over", table[2].replace("&nbsp;", " "))
    assert re.search(r"max 1 MiB, [\d.]+ KiB left", table[2].replace("&nbsp;", " "))


@pytest.mark.parametrize("options", [[], ["--markdown", "-"]])
def test_one_failure_on_several_targets_is_told_once(project, options):
    project.write("m.tflite", zoo.with_operator("FLOOR"))
    project.policy("max-cpu-ops = 0", targets=["ethos-u55-128", "ethos-u55-256", "ethos-u65-256"])
    told = project.run("check", *options).stdout.replace("`", "")
    assert told.count("no such operator") == 1
    assert "m.tflite on ethos-u55-128, ethos-u55-256, ethos-u65-256" in told


def test_a_waiver_shows_beside_a_warning(project):
    project.write("m.tflite", zoo.REGRESSED)
    project.policy("max-cpu-ops = 0\n[warnings]\nmax-flash = 16" + waiver())
    for options in ([], ["--markdown", "-"]):
        done = project.run("check", *options)
        assert done.returncode == 0 and "Soon" in done.stdout and "max-flash" in done.stdout


def test_bookkeeping_is_not_blamed_on_feature_maps(project):
    project.write("m.tflite", zoo.chain(["RELU"] * 30))
    project.policy("max-arena = 64", targets=["cortex-m"])
    check = project.check().check("max-arena")
    assert "not feature maps" in " ".join(check["advice"]) and not check.get("ops")
