"""The CPU's instructions and the whole time, in rules, totals, `explain` and each report."""

import json

import micro_models as models
import pytest
import zoo
from builder import classifier

U55 = "ethos-u55-128"
PROFILES = f"""
[profiles.sensor]
cpu = "cortex-m4"
cpu-clock = "64 MHz"
cycles-per-instruction = 2.5
[profiles.doorbell]
accelerator = "{U55}"
cpu-clock = "0.4 GHz"
cycles-per-instruction = 1.25
[profiles.untimed]
cpu = "cortex-m33"
cpu-clock = "100 MHz"
"""


def prepare(project, rules, target, model=zoo.REGRESSED, more=""):
    project.write("m.tflite", model)
    project.policy(f"{rules}\n{PROFILES}\n{more}", targets=[target])


def change(project, rules, target, before, after):
    prepare(project, rules, target, before)
    project.commit()
    project.write("m.tflite", after)


def test_with_no_npu_the_time_is_the_instructions_at_the_profiles_speed(project):
    prepare(project, 'max-latency = "1 s"', "sensor")
    report = project.check()
    metrics, layers = (report.result("sensor")[key] for key in ("metrics", "layers"))
    assert metrics["latency_ms"] == pytest.approx(metrics["cpu_instructions"] * 2.5 / 64_000)
    assert report.check("max-latency")["value"] == metrics["latency_ms"]
    by_layer = sum(layer["cpu_instructions"] for layer in layers)
    assert by_layer == pytest.approx(metrics["cpu_instructions"], abs=100)


def test_beside_an_npu_only_the_fallen_layer_counts_and_both_times_add_up(project):
    prepare(project, 'max-latency = "1 us"', "doorbell")
    report = project.check()
    result = report.result("doorbell")
    metrics, (fallen,) = result["metrics"], result["cpu_ops"]
    assert fallen["cpu_instructions"] == pytest.approx(metrics["cpu_instructions"], abs=100)
    on_cpu = metrics["cpu_instructions"] * 1.25 / 400_000
    assert metrics["latency_ms"] == pytest.approx(metrics["npu_latency_ms"] + on_cpu)
    check = report.check("max-latency")
    assert (check["status"], check["ops"][0]["name"]) == ("fail", "conv2")
    assert "on the NPU" in check["message"] and "stride" in check["advice"][0]


def test_with_nothing_on_the_cpu_the_time_needs_no_profile(project):
    prepare(project, 'max-latency = "1 s"\nmax-cpu-instructions = 0', U55, zoo.GOOD)
    report = project.check()
    metrics = report.result()["metrics"]
    assert report["verdict"] == "pass"
    assert (metrics["cpu_instructions"], metrics["latency_ms"]) == (0, metrics["npu_latency_ms"])


@pytest.mark.parametrize(
    ("target", "words"),
    [
        ("cortex-m4", "1.8 to 3.0"),
        ("cortex-m7", "none is known"),
        ("cortex-m85", "0.8 to 1.0"),
        (U55, "1.1 to 1.5"),
        ("untimed", "needs `cycles-per-instruction` in"),
    ],
)
def test_the_speed_is_never_assumed(project, target, words):
    prepare(project, 'max-latency = "1 min"', target)
    report = project.check()
    check, metrics = report.check("max-latency"), report.result(target)["metrics"]
    assert (check["status"], metrics["latency_ms"]) == ("error", None)
    assert words in check["message"]
    assert f"divide by {metrics['cpu_instructions']:,}" in check["advice"][-1]


def test_plain_cortex_m_does_not_offer_its_count_for_calibration(project):
    prepare(project, 'max-latency = "1 min"', "cortex-m")
    assert "the instructions on that `cpu`" in project.check().check("max-latency")["advice"][-1]


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ("cpu-clock = 64", "needs a unit"),
        ('cpu-clock = "64 ms"', "needs a unit"),
        ('cpu-clock = "0 MHz"', "no clock"),
        ("cycles-per-instruction = 0", "no core is that fast"),
        ("cycles-per-instruction = -2", "not a number"),
        ("cycles-per-instruction = nan", "not a number"),
        ("cycles-per-instruction = true", "not a number"),
    ],
)
def test_a_speed_that_cannot_be_is_refused(project, keys, words):
    prepare(project, 'max-latency = "1 s"', "b", more=f'[profiles.b]\ncpu = "cortex-m4"\n{keys}')
    (error,) = project.check()["errors"]
    assert words in error and keys.split()[0] in error


def test_a_faster_profile_is_reported_as_a_looser_policy(project):
    change(project, 'max-latency = "1 s"', "sensor", zoo.GOOD, zoo.GOOD)
    policy = project.path / "mlia-gate.toml"
    policy.write_text(policy.read_text().replace("= 2.5", "= 1.5"))
    assert "`sensor` changed" in project.check("--base", "main")["changes"]["loosened"][0]


@pytest.mark.parametrize(
    ("target", "after", "status"),
    [
        pytest.param("cortex-m4", classifier(seed=1), "pass", id="retrained"),
        pytest.param("cortex-m4", classifier(filters=12), "fail", id="wider"),
        pytest.param("cortex-m4", zoo.loop(), "error", id="unknown"),
        pytest.param(U55, classifier(filters=12), "pass", id="wider on the NPU"),
        pytest.param(U55, zoo.REGRESSED, "fail", id="fell off the NPU"),
    ],
)
def test_growth(project, target, after, status):
    change(project, 'max-cpu-instructions-growth = "10%"', target, zoo.GOOD, after)
    assert project.check("--base", "main").check("max-cpu-instructions-growth")["status"] == status


def test_each_report_shows_what_a_fallen_layer_costs(project):
    change(project, "no-new-cpu-ops = true", "doorbell", zoo.GOOD, zoo.REGRESSED)
    count = project.check().result("doorbell")["metrics"]["cpu_instructions"]
    for option in ([], ["--markdown", "-"], ["--junit", "-"], ["--html", "-"]):
        printed = project.run("check", "--base", "main", "--no-cache", *option).stdout
        assert f"{count:,}" in printed and f", about {count // 1000}," in printed, option


def test_the_npus_time_is_shown_with_the_count_and_the_whole(project):
    prepare(project, 'max-npu-latency = "1 s"', "doorbell")
    message = project.check().check("max-npu-latency")["message"]
    assert "+ CPU (an estimated " in message and "µs in all)" in message


def test_a_compiled_model_has_the_count_of_its_source_which_stands_in_for_its_time(project):
    compiled, _ = zoo.vela(zoo.REGRESSED, project.path.parent / "vela")
    project.write("m_vela.tflite", compiled)
    prepare(project, 'max-latency = "1 s"', "doorbell")
    (project.path / "m.tflite").unlink()
    report = project.check()
    metrics = report.result("doorbell")["metrics"]
    assert (report.check("max-latency")["status"], metrics["latency_ms"]) == ("error", None)

    project.write("m.tflite", zoo.REGRESSED)
    source = project.check().result("doorbell", "m.tflite")["metrics"]
    assert metrics["cpu_instructions"] == source["cpu_instructions"] > 0


@pytest.mark.parametrize(
    ("target", "limit", "status"),
    [("sensor", "1 s", "pass"), ("doorbell", "1 us", "fail"), ("cortex-m4", "1 s", "error")],
)
def test_a_total_adds_up_the_whole_times(project, target, limit, status):
    total = f'[[totals]]\nname = "both"\nmodels = ["*.tflite"]\nmax-latency = "{limit}"'
    prepare(project, "no-flex-ops = true", target, more=total)
    project.write("other.tflite", zoo.GOOD)
    report = project.check()
    check = report.check("max-latency")
    assert check["status"] == status
    if status == "error":
        assert "`m.tflite`" in check["message"] and "Time one inference" in check["advice"][-1]
    else:
        parts = (report.result(target, name) for name in ("m.tflite", "other.tflite"))
        assert check["value"] == pytest.approx(sum(part["metrics"]["latency_ms"] for part in parts))


def test_what_if_finds_the_npu_that_takes_the_layer(project):
    prepare(project, "max-cpu-instructions = 100", U55)
    advice = project.check("--what-if").check("max-cpu-instructions")["advice"]
    assert "ethos-u85-128" in advice[-1] and "CPU instructions 0" in advice[-1]


def test_explain_shows_shares_stand_ins_and_what_is_unknown(project):
    def explained(model, *options):
        prepare(project, "no-flex-ops = true", "sensor", model)
        return project.run("explain", "m.tflite", *options).stdout

    printed = explained(zoo.GOOD)
    metrics = json.loads(explained(zoo.GOOD, "--json", "-"))["results"][1]["metrics"]
    assert f"CPU    {metrics['cpu_instructions']:,} instructions" in printed
    assert "In all" in printed and "Most CPU instructions" in printed and "Share" in printed
    assert "Costed as" not in printed
    assert "ARG_MAX int8" in explained(models.single("ARG_MIN", "int8")).partition("Costed as")[2]
    assert "`#1 Acme odd` is not known" in explained(zoo.with_operator("Acme"))
