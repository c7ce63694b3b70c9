"""What a released commit wrote or took still opens whole. Each folder here is one commit's.

To keep another release's files, write its policies into a new folder, and with that release
installed run `python tests/released/test_released.py FOLDER`.
"""

import io
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

HERE = Path(__file__).parent
sys.path += [str(HERE.parent), str(HERE.parent / "support")]

import programs
import zoo
from conftest import Project
from snippets import INI

BASE = ("--base", "main")


def firmware_files():
    """What the policies from 0.2.0 on refer to."""
    samples = io.BytesIO()
    np.savez(samples, x=np.zeros((4, 21, 21, 3), np.float32), y=np.arange(4))
    return {
        "fw/main.cc": '#include "arena.h"\nconstexpr int kArena = ARENA_KB * 1024;',
        "fw/inc/arena.h": "#ifdef BIG\n#define ARENA_KB 64\n#else\n#define ARENA_KB 1\n#endif",
        "fw/prj.conf": "CONFIG_SRAM=0x20000",
        "fw/manifest.json": '{"memory": {"flash": 1048576}}',
        "fw/model_data.cc": zoo.as_c_array(zoo.GOOD),
        "fw/samples.npz": samples.getvalue(),
        "torch/net.pte": programs.exported(),
        "torch/ops.cmake": f'set(OPS "{programs.QUANTIZE},{programs.DEQUANTIZE}")',
    }


def build(project):
    """A repository in which one model got worse, one came, one went and one moved."""
    files = firmware_files() | {
        "models/kws.tflite": zoo.GOOD,
        "models/wake/word.tflite": zoo.float_io(),
        "models/gone/old.tflite": zoo.hybrid(),
        "models/v1/net.cc": zoo.as_c_array(zoo.wide(8, 4)),
        "boards/vela.ini": INI,
        "boards/u65.toml": 'target = "ethos-u65"\nmac = 256\nmemory_mode = "Dedicated_Sram"',
        "main.cc": "tflite::MicroMutableOpResolver<1> r;\nvoid f() { r.AddEthosU(); }",
    }
    for name, content in files.items():
        project.write(name, content)
    project.commit()
    project.git("rm", "-r", "models/gone")
    project.git("mv", "models/v1", "models/v2")
    project.write("models/kws.tflite", zoo.REGRESSED)
    project.write("models/wake/new.tflite", zoo.coarse_output())


def record(folder):
    project = Project(Path(tempfile.mkdtemp()))
    build(project)
    project.run("init", "--target", "ethos-u55-128")
    (project.path / "mlia-gate.toml").rename(folder / "init.toml")
    for policy in sorted(folder.glob("*.toml")):
        project.write(policy.name, policy.read_bytes())
        project.run(
            "check", "--policy", policy.name, *BASE, "--json", folder / f"{policy.stem}.json"
        )
    project.write("models/torn.tflite", zoo.GOOD[:99])
    for name, *command in (
        ("what-if", "check", "models/kws.tflite", "--what-if"),
        ("shard-1", "check", "--shard", "1/2"),
        ("shard-2", "check", "--shard", "2/2"),
        ("bad-policy", "check", "--policy", "main.cc"),
        ("explain", "explain", "models/kws.tflite", "--prune", "0.5"),
    ):
        project.run(*command, "--json", folder / f"{name}.json")
    for report in folder.glob("*.json"):  # on one line, to keep them small
        report.write_text(json.dumps(json.loads(report.read_bytes()), separators=",:") + "\n")


def holds(new, old):
    """Later releases may add fields, and nothing else."""
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


def name_of(path):
    return f"{path.parent.name}/{path.name}"


def statuses(report):
    return {
        (result["model"], result["target"], check["rule"], check["blocking"]): check["status"]
        for result in report["results"]
        for check in result["checks"]
    }


def with_arrays_as_linked(old):
    """Return these statuses as they are now that an uncompiled array does not run on an NPU."""
    places = {(model, target) for model, target, *_ in old if model.endswith(".cc") and target}
    on_an_npu = {place for place in places if not place[1].startswith(("cortex-", "sensor"))}
    have_a_cpu = {model for model, _ in places - on_an_npu}
    dropped = {place for place in on_an_npu if place[0] in have_a_cpu}
    failures = {(*place, "compiled-for-target", True): "fail" for place in on_an_npu - dropped}
    return {key: status for key, status in old.items() if key[:2] not in dropped} | failures


def with_no_pass_for_a_constant(old):
    """Return these statuses as they are now that an untrained model has no accuracy to pass by."""
    now = {"min-accuracy": "fail", "max-accuracy-drop": "error"}
    return {key: now.get(key[2], was) if was == "pass" else was for key, was in old.items()}


@pytest.mark.parametrize("policy", sorted(HERE.glob("*/*.toml")), ids=name_of)
def test_a_policy_asks_what_it_asked(project, policy):
    old = json.loads(policy.with_suffix(".json").read_bytes())
    build(project)
    project.write(policy.name, policy.read_bytes())
    new = project.check("--policy", policy.name, *BASE)
    assert statuses(new) == with_no_pass_for_a_constant(with_arrays_as_linked(statuses(old)))
    assert new["verdict"] == ("error" if "error" in statuses(new).values() else old["verdict"])
    assert holds(new, {key: old[key] for key in ("errors", "warnings", "changes")})


@pytest.mark.parametrize("path", sorted(HERE.glob("*/*.json")), ids=name_of)
def test_a_report_opens_whole_and_renders(project, path):
    old = json.loads(path.read_bytes())
    paths = sorted(path.parent.glob("shard-*.json")) if old["shard"] else [path]
    files = ("--junit", "j.xml", "--markdown", "c.md", "--html", "p.html")
    new = json.loads(project.run("report", *paths, *files, "--json", "-").stdout)
    assert all((project.path / name).stat().st_size for name in files[1::2])
    if old["shard"]:
        assert new["errors"] == []
        assert all(any(holds(each, result) for each in new["results"]) for result in old["results"])
    elif path.stem == "explain":
        assert holds(new["results"], old["results"])
        assert (new["verdict"], "nothing was judged" in new["errors"][0]) == ("error", True)
    else:
        assert holds(new, old)


if __name__ == "__main__":
    record(Path(sys.argv[1]).resolve())
