"""action.yml, its pins, and the workflows that the docs offer to paste."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from itertools import product
from pathlib import Path

import pytest
import yaml
from builder import classifier
from conftest import ROOT, Project, need
from junitparser import JUnitXml
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from mlia_gate.github import install
from mlia_gate.github.inputs import Inputs

ACTION = yaml.safe_load((ROOT / "action.yml").read_text())
STEPS = ACTION["runs"]["steps"]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
OURS = "OWNER/mlia-gate@COMMIT"
TOOLS = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])


def tool(name):
    path = shutil.which(name, path=TOOLS)
    need(path, name)
    return path


def yaml_blocks(page):
    return re.findall(r"^```yaml\n(.*?)^```", (ROOT / "docs" / page).read_text(), re.M | re.S)


def documented_workflows():
    """The page prints one whole workflow, and for the others only what differs."""
    first, steps, comment, jobs = yaml_blocks("github.md")
    reader = first.replace("  pull-requests: write\n", "")
    fork = reader[: reader.index(f"      - uses: {OURS}")] + steps
    before_the_steps = first[: first.index("      - uses: actions/checkout")]
    outside_git = [before_the_steps + steps for steps in yaml_blocks("base.md")]
    return [first, fork, comment, reader[: reader.index("jobs:")] + jobs, *outside_git]


def succeeds(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture
def workflows(project):
    texts = [*documented_workflows(), (ROOT / ".github/workflows/ci.yml").read_text()]
    return [
        project.write(f".github/workflows/{index}.yml", text.replace("COMMIT", "1" * 40))
        for index, text in enumerate(texts)
    ]


def test_actionlint(project, workflows):
    """With the Action in place, so that its inputs and outputs are checked too."""
    project.write("gate/action.yml", (ROOT / "action.yml").read_text())
    for path in workflows:
        path.write_text(path.read_text().replace(f"OWNER/mlia-gate@{'1' * 40}", "./gate"))
    project.commit()
    succeeds(tool("actionlint"), cwd=project.path)


def test_zizmor(workflows):
    succeeds(tool("zizmor"), "--offline", "--strict-collection", ROOT / "action.yml", *workflows)


def test_schemas(project, workflows):
    command = (tool("check-jsonschema"), "--builtin-schema")
    succeeds(*command, "vendor.github-actions", ROOT / "action.yml")
    succeeds(*command, "vendor.github-workflows", *workflows)
    (job,) = yaml_blocks("gitlab.md")
    succeeds(*command, "vendor.gitlab-ci", project.write(".gitlab-ci.yml", job))


def test_the_docs_list_every_input_and_output():
    page = (ROOT / "docs/github.md").read_text()
    for kind in ("inputs", "outputs"):
        section = page.split(f"## {kind.title()}\n")[1].split("\n## ")[0]
        cells = re.findall(r"^\| (`.*?) \|", section, re.M)
        assert set(re.findall("`(.*?)`", " ".join(cells))) == set(ACTION[kind])


def test_each_input_reaches_python_with_the_same_default():
    passed = {item for step in STEPS for item in step.get("env", {}).items()}
    for field in Inputs.__struct_fields__:
        name = field.replace("_", "-")
        assert (f"MLIA_INPUT_{field.upper()}", f"${{{{ inputs.{name} }}}}") in passed
        assert ACTION["inputs"][name]["default"] == getattr(Inputs(), field)


def test_only_fetching_and_commenting_get_the_token():
    holders = [step["run"].split()[-1] for step in STEPS if "github-token" in str(step)]
    assert holders == ["fetch", "comment"]


def test_scripts_take_no_expression_and_isolate_python():
    for script in (step["run"] for step in STEPS if "run" in step):
        assert "${{" not in script
        assert script.count('"$PYTHON"') == script.count('"$PYTHON" -I ')


def test_the_gitlab_job_blocks_a_regression(project, tmp_path):
    project.policy("no-new-cpu-ops = true")
    project.write("kws.tflite", classifier(stride=2))
    base = project.commit()
    project.write("kws.tflite", classifier(stride=4))
    project.commit()
    clone = Project(tmp_path / "clone")
    clone.git("clone", "--depth=1", project.path.as_uri(), ".")
    job = yaml.safe_load(*yaml_blocks("gitlab.md"))["mlia-gate"]
    variables = {"PATH": TOOLS, "CI_MERGE_REQUEST_DIFF_BASE_SHA": base}
    script = "\n".join(job["script"])
    done = subprocess.run(["sh", "-ec", script], cwd=clone.path, env=os.environ | variables)
    assert done.returncode == 1
    assert JUnitXml.fromfile(clone.path / job["artifacts"]["reports"]["junit"]).failures == 1
    assert (clone.path / job["artifacts"]["paths"][0]).exists()


def pins(name):
    text = (ROOT / f"requirements/{name}.txt").read_text().replace("\\\n", "")
    found = []
    for line in text.splitlines():
        pin, *hashes = line.split("--hash=")
        assert hashes and all(re.fullmatch(r"sha256:\w{64}\s*", digest) for digest in hashes)
        found.append(Requirement(pin.strip()))
        assert found[-1].url is None
    return found


@pytest.mark.parametrize("extra", [None, "run", "tensorflow", "tosa-checker"])
def test_the_pins_satisfy_pyproject(extra):
    """If this fails, run requirements/lock.sh."""
    wanted = PROJECT["dependencies"] + PROJECT["optional-dependencies"].get(extra, [])
    locked = pins("base") + pins("tosa") + (pins(extra) if extra else [])
    machines = [("linux", "x86_64"), ("linux", "aarch64"), ("darwin", "arm64"), ("win32", "AMD64")]
    for (system, machine), minor in product(machines, (11, 12, 13)):
        place = {"sys_platform": system, "platform_machine": machine}
        place |= {"python_version": f"3.{minor}", "python_full_version": f"3.{minor}.9"}
        active = [pin for pin in locked if not pin.marker or pin.marker.evaluate(place)]
        versions = {pin.name: str(pin.specifier).removeprefix("==") for pin in active}
        assert len(versions) == len(active)
        for wish in map(Requirement, wanted):
            if not wish.marker or wish.marker.evaluate(place):
                assert versions[canonicalize_name(wish.name)] in wish.specifier


def test_the_installer_takes_the_pythons_that_pyproject_does():
    allowed = SpecifierSet(PROJECT["requires-python"])
    assert tuple((3, minor) for minor in range(30) if f"3.{minor}" in allowed) == install.PYTHONS


def test_the_install_has_the_templates_and_takes_only_known_extras(monkeypatch, capsys):
    assert Path("mlia_gate/templates/report.md.j2") in install.package_files()
    assert "tosa" not in install.BASE.read_text()
    for extras in ("tensorflow, tosa-checker", "tosa-checker\ntensorflow tensorflow"):
        monkeypatch.setenv("MLIA_EXTRAS", extras)
        assert [path.stem for path in install.extras()] == ["tensorflow", "tosa-checker"]
    monkeypatch.setenv("MLIA_EXTRAS", "../keras")
    with pytest.raises(SystemExit):
        install.extras()
    assert "Choose from: run, tensorflow, tosa" in capsys.readouterr().out


def test_any_extras_can_be_installed_together():
    found = {
        (pin.name, str(pin.marker), str(pin.specifier))
        for path in install.BASE.parent.glob("*.txt")
        for pin in pins(path.stem)
    }
    assert len({each[:2] for each in found}) == len(found)


def test_the_gitlab_recipe_keeps_other_jobs_in_the_merge_requests_pipeline():
    rules = yaml.safe_load(*yaml_blocks("gitlab.md"))["workflow"]["rules"]
    assert rules[0] == {"if": '$CI_PIPELINE_SOURCE == "merge_request_event"'}
