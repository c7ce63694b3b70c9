"""Each shortcut gives what the plain path gives, on all the real models."""

import json
import os
import struct

import msgspec
import pytest
import zoo
from builder import Net
from conftest import Project, need

import mlia_gate
from mlia_gate.engines import installed
from mlia_gate.engines.vela import compiler
from mlia_gate.formats.flatbuffer import Buffer
from mlia_gate.formats.tflite import weights
from mlia_gate.formats.tflite.reader import read
from mlia_gate.report import terminal

POLICY = """
models = ["**/*.tflite", "cases/c-arrays"]
targets = ["ethos-u55-128", "ethos-u85-256", "cortex-m"]
[rules]
min-npu-ratio = "90%"
no-new-cpu-ops = true
tflm-kernels = true
tosa-compatible = true
"""


@pytest.fixture(scope="module")
def everything(shared, tmp_path_factory):
    """A repository of `corpus/` and `cases/`, its cache, and its report by the plain path."""
    project = Project(tmp_path_factory.mktemp("everything"))
    for folder in ("corpus", "cases"):
        for path in (shared / folder).rglob("*"):
            if path.suffix == ".tflite" or path.parent.name == "c-arrays":
                project.write(path.relative_to(shared), path.read_bytes())
    project.write("mlia-gate.toml", POLICY)
    project.git("init")
    project.git("add", "-A")
    project.git("-c", "user.name=t", "-c", "user.email=t@example.invalid", "commit", "-m", "all")
    cache = {"MLIA_GATE_CACHE_DIR": str(tmp_path_factory.mktemp("facts"))}
    return project, cache, project.check("--base", "HEAD", env=cache)


def checks(report):
    return {(result["model"], result["target"]): result["checks"] for result in report["results"]}


def test_blank_weights(everything):
    project, _, plain = everything
    policy = project.path / "mlia-gate.toml"
    quick = mlia_gate.check(policy=policy, base="HEAD", cache=False, figures=False)
    assert not any(result.metrics.npu_cycles for result in quick.results)
    assert checks(json.loads(msgspec.json.encode(quick))) == checks(plain)


def test_the_cache(everything):
    project, cache, plain = everything
    assert len(os.listdir(cache["MLIA_GATE_CACHE_DIR"])) > 300
    assert project.check("--base", "HEAD", env=cache) == plain
    assert project.check("--base", "HEAD", "--no-cache") == plain


def test_shards(everything):
    project, cache, plain = everything
    parts = [f"../part-{index}.json" for index in range(1, 6)]
    for index, part in enumerate(parts, 1):
        project.run("check", "--base", "HEAD", "--shard", f"{index}/5", "--json", part, env=cache)
    assert json.loads(project.run("report", *parts, "--json", "-").stdout) == plain


def test_the_hook_and_named_models(everything, monkeypatch):
    project, cache, plain = everything
    monkeypatch.setenv(*next(iter(cache.items())))
    monkeypatch.chdir(project.path)
    whole = mlia_gate.check(base="HEAD", figures=False)
    for model in sorted({result["model"] for result in plain["results"]}):
        statuses = {
            check["status"]
            for place, found in checks(plain).items()
            for check in found
            if place[0] == model
        }
        done = project.run("hook", model)
        assert done.returncode >= (2 if "error" in statuses else "fail" in statuses), model
        assert model in done.stdout
        told = tuple(result for result in whole.results if result.model in done.stdout)
        lines = terminal.render(msgspec.structs.replace(whole, results=told)).splitlines()
        assert set(done.stdout.splitlines()[:-1]) <= set(lines), model
        named = json.loads(msgspec.json.encode(mlia_gate.check(model, base="HEAD", figures=False)))
        assert (model, None) in checks(named)
        assert checks(named).items() <= checks(plain).items(), model


@pytest.mark.parametrize("engine", ["converter", "tosa-checker"])
def test_the_tosa_verdict_is_the_one_for_the_real_weights(shared, project, engine):
    """`explain --mlir` gives the engine the file as it is."""
    from mlia_gate.data.options import Options, Resources
    from mlia_gate.measure.requests import Legalize
    from mlia_gate.measure.session import Session
    from mlia_gate.system.contents import Snapshot

    need(installed.version(installed.TOSA_ENGINES[engine]), engine)
    paths = [*shared.glob("corpus/*/*.tflite"), *shared.glob("cases/*.tflite")]
    with Session(Resources(), Options(cache=False)) as session:
        for path in paths:
            if read(path.read_bytes()).compiled:
                continue
            asked = [Legalize(Snapshot(str(path)), engine, text) for text in (False, True)]
            quick, plain = (
                getattr(fact, "cause", None) or (fact.compatible, fact.used)
                for fact in map(session.fetch(asked).get, asked)
            )
            assert quick == plain, path.name
            assert quick != "crashed" or "corpus" not in path.parts, path.name


def with_zero_point(value):
    """A convolution whose weights have this zero point in one channel of eight."""
    net = Net()
    x, kernel = net.input([1, 8, 8, 8]), net.weights((8, 5, 5, 8), scale=[0.01] * 8)
    data = bytearray(net.build(net.conv(x, weights=kernel, kernel=5)))
    tensor = Buffer(bytes(data)).root().tables(2)[0].tables(0)[kernel]
    struct.pack_into("<q", data, tensor.table(4).span(3, 8)[0] + 8, value)
    return bytes(data)


def test_weights_that_could_crash_vela_are_not_blanked(project, monkeypatch):
    """Whether the real Vela crashes on them depends on what lies in its memory."""
    assert weights.are_plain(read(with_zero_point(0)))
    assert weights.are_plain(read(zoo.classifier(type="uint8")))
    for value in (1, 255 << 8, 255 << 16, -(1 << 40)):
        assert not weights.are_plain(read(with_zero_point(value)))
    damaged, real = with_zero_point(255 << 16), compiler._compile

    def crash_on_its_weights(data, system):
        return os.abort() if data == damaged else real(data, system)

    need(os.environ.get("MLIA_GATE_WORKERS") != "spawn", "forked workers")
    monkeypatch.setattr(compiler, "_compile", crash_on_its_weights)
    project.write("m.tflite", damaged)
    project.policy('min-npu-ratio = "90%"')
    for figures in (False, True):
        report = mlia_gate.check(policy=project.path / "mlia-gate.toml", figures=figures)
        assert "Vela crashed" in report.results[1].checks[0].message
