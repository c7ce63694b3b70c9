"""The manual's examples work. Run this file to rewrite the parts that come from the command."""

import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import jsonschema
import msgspec
import pytest

sys.path.append(str(Path(__file__).with_name("support")))  # when this file is run by itself

import firmware
import zoo
from builder import classifier
from conftest import ROOT, Project, need
from snippets import INI

from mlia_gate.data.options import Resources
from mlia_gate.data.results import Report
from mlia_gate.engines import installed
from mlia_gate.policy import load
from mlia_gate.policy.keys import schema
from mlia_gate.policy.settings import rules_in_use

PAGES = [*ROOT.glob("*.md"), *(ROOT / "docs").glob("*.md")]
GENERATED = re.compile(r"(<!-- mlia-gate (.*) -->\n)(?s:.*?)(<!-- end -->)")


def blocks(language):
    return [
        pytest.param(block, id=f"{page.name}-{number}")
        for page in sorted(PAGES)
        for number, block in enumerate(
            re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.S | re.M)
        )
    ]


def refreshed(text):
    def output(match):
        printed = Project(ROOT).run(*match[2].split()).stdout
        body = printed if "--markdown" in match[2] else f"```text\n{printed}```\n"
        return match[1] + body + match[3]

    return GENERATED.sub(output, text)


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: page.name)
def test_generated_parts_are_fresh_and_links_lead_somewhere(page):
    text = page.read_text(encoding="utf-8")
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", text):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
    if page.name == "README.md":
        need(installed.version("tosa-converter-for-tflite"), "the TOSA converter")
    assert text == refreshed(text), "run `python tests/test_docs.py`"


@pytest.mark.parametrize("text", blocks("toml"))
def test_policies_load(project, text):
    project.write("boards/vela.ini", INI.replace("Mode.Shared", "Mode.Shared_Sram"))
    jsonschema.validate(tomllib.loads(text), schema())
    if "rules" not in tomllib.loads(text):  # a part of a policy
        text += "\n[rules]\nno-flex-ops = true"
    policy = load.named(str(project.write("mlia-gate.toml", text)))
    assert rules_in_use(policy)
    assert policy.limits == Resources()  # the ones that the manual gives are the defaults


@pytest.mark.parametrize(
    "text", [block for block in blocks("sh") if "examples/" in block.values[0]]
)
def test_commands_on_the_examples_run(text):
    command = shlex.split(text.rpartition("mlia-gate ")[2])
    done = Project(ROOT).run(*command)
    assert done.returncode == (command[0] == "check")
    assert "downsample" in done.stdout


@pytest.mark.parametrize(
    "text", [block for block in blocks("python") if "import mlia_gate" in block.values[0]]
)
def test_python_examples_run(text):
    done = subprocess.run([sys.executable, "-c", text], cwd=ROOT, capture_output=True, text=True)
    assert (done.returncode, "gesture.tflite pass 1.0" in done.stdout) == (0, True), done.stderr


@pytest.mark.parametrize("text", blocks("json"))
def test_json_examples_are_reports(text):
    assert msgspec.json.decode(text, type=Report).results


@pytest.mark.parametrize("text", blocks("jinja"))
def test_templates_render(project, text):
    shutil.copytree(ROOT / "examples", project.path, dirs_exist_ok=True)
    project.write("t.j2", text)
    done = project.run("check", "--template", "t.j2", "--markdown", "-")
    assert (done.returncode, "mlia-gate" in done.stdout) == (1, True)


def test_the_walk_for_a_firmware_team(project):
    need(installed.version("tosa-converter-for-tflite"), "the TOSA converter")
    page = (ROOT / "docs/first-check.md").read_text(encoding="utf-8")
    init, check, waive = map(shlex.split, re.findall(r"^mlia-gate (.*)", page, re.M))
    found, failure = re.findall(r"^```text\n(.*?)^```", page, re.S | re.M)
    project.write("models/kws.tflite", zoo.GOOD)
    project.write("src/main.cc", firmware.main(ops=["EthosU"]))
    vela = "vela --accelerator-config ethos-u55-128 models/kws.tflite"
    project.write(
        "CMakeLists.txt",
        f"add_executable(kws src/main.cc)\nadd_custom_command(OUTPUT out COMMAND {vela})\n",
    )
    project.commit()
    assert project.run(*init).stdout.endswith(found)
    project.commit()

    project.write("models/kws.tflite", zoo.REGRESSED)
    failed = project.run(*check)
    assert failed.returncode == 1
    assert set(failure.splitlines()) <= set(failed.stdout.splitlines())

    project.write("models/kws.tflite", firmware.RETRAINED)
    assert project.run(*check).returncode == 0

    project.write("models/kws.tflite", classifier(filters=16))
    assert [project.run(*command).returncode for command in (check, waive, check)] == [1, 0, 0]
    project.write("models/kws.tflite", classifier(filters=16, seed=1))
    assert project.run(*check).returncode == 1


def test_the_rule_that_contributing_adds_works(project, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tests/commands")
    import test_rules

    from mlia_gate.rules import budgets, table, values

    function, case = (b.values[0] for b in blocks("python") if b.id.startswith("CONTRIBUTING"))
    names = vars(values) | vars(budgets)
    exec(function, names)
    monkeypatch.setitem(table.RULES, "max-operators", names["max_operators"])
    test_rules.test_rule(project, *eval(case, vars(test_rules))[0])


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(refreshed(page.read_text(encoding="utf-8")), encoding="utf-8")
