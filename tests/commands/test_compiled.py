"""Models that Vela has already compiled."""

import pytest
import zoo


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    return {
        name: zoo.vela(model, tmp_path_factory.mktemp(name))[0]
        for name, model in {"whole": zoo.GOOD, "split": zoo.REGRESSED}.items()
    }


@pytest.mark.parametrize(
    "options",
    [
        ["ethos-u55-32"],
        ["ethos-u65-512"],
        ["ethos-u85-2048"],
        ["ethos-u85-256", "--cop-format", "COP2"],
    ],
    ids="_".join,
)
def test_the_built_in_policy_follows_the_compiler(project, tmp_path, options):
    model, summary = zoo.vela(zoo.GOOD, tmp_path, *options)
    project.write("m.tflite", model)
    report = project.check("m.tflite")
    assert report["verdict"] == "pass"
    assert report.check("tosa-compatible")["status"] == "skipped"
    metrics = report.result(options[0])["metrics"]
    assert (metrics["npu_ratio"], metrics["npu_latency_ms"]) == (1, None)
    assert metrics["sram_bytes"] == round(float(summary["sram_memory_used"]) * 1024)


def test_figures_are_read_from_the_file(project, compiled):
    project.write("source.tflite", zoo.REGRESSED)
    project.write("other.tflite", compiled["split"])
    project.policy("max-cpu-ops = 1\nno-custom-ops = true")
    report = project.check()
    assert report["verdict"] == "pass"
    source, other = (report.result(model=f"{n}.tflite")["metrics"] for n in ("source", "other"))
    for figure in (
        "cpu_operators",
        "npu_segments",
        "sram_bytes",
        "arena_needed_bytes",
        "flash_bytes",
    ):
        assert other[figure] == source[figure]
    assert [other[figure] for figure in ("npu_ratio", "npu_mac_ratio", "npu_cycles")] == [None] * 3


def test_it_is_judged_on_its_own_npu_only(project, compiled):
    project.write("m.tflite", compiled["whole"])
    project.policy("max-cpu-ops = 0", targets=["ethos-u85-256", "ethos-u55-128", "cortex-m"])
    assert [result["target"] for result in project.check()["results"]] == [None, "ethos-u55-128"]


def test_another_npu_fails_and_skips_the_rest(project, compiled):
    project.write("m.tflite", compiled["whole"])
    project.policy("min-npu-ratio = 0.5", targets=["ethos-u55-256"])
    report = project.check()
    assert report["verdict"] == "fail"
    assert "compiled for ethos-u55-128" in report.check("compiled-for-target")["message"]
    assert "compiled-for-target" in report.check("min-npu-ratio")["message"]
    assert report.result("ethos-u55-256")["metrics"]["npu_ratio"] is None


def test_beside_its_source_it_just_works(project, compiled):
    project.write("m.tflite", zoo.REGRESSED)
    project.write("m_vela.tflite", compiled["split"])
    project.policy("min-npu-ratio = 0.5\nmin-npu-mac-ratio = 0.1")
    report = project.check()
    assert report["verdict"] == "pass"
    check = report.check("min-npu-ratio", "m_vela.tflite")
    assert check["status"] == "skipped"
    assert "`m.tflite`" in check["message"]
    assert "m.tflite on" in project.run("hook", "m_vela.tflite").stdout


@pytest.mark.parametrize(
    "source", ["none", "another model", "out of date", "not judged", "less strictly", "another NPU"]
)
def test_with_no_source_that_was_judged_it_is_an_error(project, compiled, source):
    project.write("m_vela.tflite", compiled["split"])
    override = {
        "not judged": "rules.min-npu-ratio = false",
        "less strictly": "rules.min-npu-ratio = 0.4",
        "another NPU": 'targets = "ethos-u85-256"',
    }
    if source != "none":
        project.write(
            "m.tflite",
            {"another model": zoo.wide(), "out of date": zoo.classifier(3)}.get(
                source, zoo.REGRESSED
            ),
        )
    rules = f'min-npu-ratio = 0.5\n[[overrides]]\nmodels = "m.tflite"\n{override.get(source, "")}\n'
    project.policy(rules)
    check = project.check().check("min-npu-ratio", "m_vela.tflite")
    assert check["status"] == "error"
    project.policy(rules + "\n".join(check["code"]))
    report = project.check()
    assert report["verdict"] == "pass"
    assert report.check("max-cpu-ops")["limit"] == 1


def test_a_compiled_c_array_finds_its_source(project, compiled):
    project.write("kws.tflite", zoo.REGRESSED)
    project.write("kws.tflite.cc", zoo.as_c_array(compiled["split"]))
    project.policy("min-npu-ratio = 0.5", "kws.*")
    assert project.check().check("min-npu-ratio", "kws.tflite.cc")["status"] == "skipped"
    project.write("kws.tflite", zoo.GOOD)
    assert project.run("hook", "kws.tflite").returncode == 2


def test_its_latency_is_never_known(project, compiled):
    project.write("m.tflite", compiled["whole"])
    project.policy('max-npu-latency = "1 s"')
    assert project.check().check("max-npu-latency")["status"] == "error"
