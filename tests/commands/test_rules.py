"""Each rule on models that the test builds: where it holds, and where it must not."""

import pytest
import zoo
from builder import Net, classifier
from conftest import need

import mlia_gate
from mlia_gate.engines import installed
from mlia_gate.report.text import check_lines

U55, U65, M, A = "ethos-u55-128", "ethos-u65-256", "cortex-m", "cortex-a"
FLOAT = classifier(type="float32")
UINT8 = classifier(type="uint8")


def no_operators():
    net = Net()
    return net.build(net.input([1, 4]))


def activated(activation):
    net = Net()
    return net.build(net.conv(net.input([1, 8, 8, 3]), activation=activation))


# The rule, the target, the model, the status, and words that the check must hold.
CASES = [
    ('inputs = ["int8[1, *, 21, 3]"]', M, zoo.GOOD, "pass", []),
    ('inputs = ["int8", "int8"]', M, zoo.GOOD, "fail", ["it has 1 input, needs 2"]),
    ('inputs = ["int8[1, 4, 4]"]', M, zoo.computed_shape(), "pass", []),
    ('inputs = ["int8[1, 1, 8]"]', M, zoo.dynamic_length(), "fail", ["is int8[1, *, 8]"]),
    ('outputs = "int8[1, 5]"', M, zoo.GOOD, "fail", ["(`logits`) is int8[1, 4]"]),
    ("compiled = true", U55, zoo.GOOD, "fail", ["Compile the source"]),
    ("aligned-const-array = true", M, zoo.GOOD, "skipped", ["not a C array"]),
    ("max-macs = 1000", M, zoo.GOOD, "fail", ["conv2"]),
    ("max-macs = 1000", M, zoo.loop(), "error", ["WHILE"]),
    ('min-npu-ratio = "80%"', U55, zoo.REGRESSED, "pass", ["80% (4 of 5 operators)"]),
    ('min-npu-ratio = "80.1%"', U55, zoo.REGRESSED, "fail", ["#1 CONV_2D conv2", "stride of 3"]),
    ("min-npu-ratio = 1", "ethos-u85-256", zoo.REGRESSED, "pass", []),
    (
        "min-npu-ratio = 0.1",
        U55,
        FLOAT,
        "fail",
        ["5 operators are float", "representative_dataset"],
    ),
    ("min-npu-ratio = 0.1", U55, no_operators(), "fail", ["0% (0 of 0"]),
    ('min-npu-ratio = "90%"', U55, zoo.heavy_cpu_conv(), "pass", []),
    ('min-npu-mac-ratio = "50%"', U55, zoo.heavy_cpu_conv(), "fail", ["5.1% of", "heavy"]),
    ("min-npu-mac-ratio = 1", U55, zoo.float_io(), "pass", []),
    ("min-npu-mac-ratio = 0.1", U55, no_operators(), "fail", []),
    ("min-npu-mac-ratio = 0.1", U55, zoo.with_operator("Acme"), "error", ["Acme"]),
    ("min-npu-mac-ratio = 0.1", U55, zoo.with_operator(999), "error", ["BUILTIN_999"]),
    ("min-npu-mac-ratio = 0", U55, zoo.loop(), "error", ["WHILE"]),
    ("max-cpu-ops = 0", U55, zoo.REGRESSED, "fail", ["1 operator on the CPU"]),
    ("max-cpu-ops = 2", U55, zoo.float_io(), "pass", []),
    ('allowed-cpu-ops = ["quantize", "DEQUANTIZE"]', U55, zoo.float_io(), "pass", []),
    ('allowed-cpu-ops = "QUANTIZE"', U55, zoo.float_io(), "fail", ["DEQUANTIZE scores"]),
    ("allowed-cpu-ops = []", U55, zoo.REGRESSED, "fail", []),
    ("max-npu-segments = 2", U55, zoo.chain(["FLOOR"] * 3), "fail", ["3 NPU segments"]),
    ("max-npu-segments = 3", U55, zoo.chain(["FLOOR"] * 3), "pass", []),
    ("no-flex-ops = true", U55, zoo.loop("FlexErf"), "fail", ["#2.0 FlexErf inner", "ops_select"]),
    ("no-flex-ops = true", U55, zoo.loop("FlexTensorListStack"), "fail", ["fixed batch"]),
    ("no-flex-ops = true", U55, zoo.with_operator("Acme"), "pass", []),
    ("no-custom-ops = true", U55, zoo.loop("Acme"), "fail", ["Acme", "ops_custom"]),
    ("no-custom-ops = true", U55, zoo.with_operator("CUSTOM"), "fail", []),
    ("no-custom-ops = true", U55, zoo.with_operator("FlexErf"), "pass", []),
    ('max-sram = "1 MiB"', U55, zoo.big_input(), "fail", ["2.74 MiB", "over", "stem"]),
    ('max-sram = "1 MiB"', U65, zoo.big_input(), "pass", ["left"]),
    ('max-arena = "1 MiB"', U65, zoo.big_input(), "fail", []),
    ('max-sram = "4 KiB"', U55, FLOAT, "fail", ["Quantize"]),
    ('max-sram = "1 KiB"', U65, FLOAT, "skipped", ["max-arena"]),
    ('max-sram = "4 KiB"', M, FLOAT, "fail", []),
    ('max-sram = "1 MiB"', U55, zoo.dynamic_length(), "error", ["run time"]),
    ('max-arena = "1 MiB"', M, zoo.dynamic_length(), "error", ["run time"]),
    (f"max-flash = {len(zoo.GOOD)}", M, zoo.GOOD, "pass", ["0 B left"]),
    (f"max-flash = {len(zoo.GOOD) - 1}", M, zoo.GOOD, "fail", ["1 B over", "logits"]),
    ("max-cpu-instructions = 10_000_000", M, zoo.GOOD, "pass", ["an estimated", "left"]),
    ("max-cpu-instructions = 1000", M, zoo.GOOD, "fail", ["conv2", "reference", "`cortex-m55`"]),
    ("max-cpu-instructions = 1000", "cortex-m4", FLOAT, "fail", ["of the CPU's work", "In int8"]),
    ("max-cpu-instructions = 1000", U55, zoo.REGRESSED, "fail", ["conv2", "stride of 3"]),
    ("max-cpu-instructions = 10_000_000", M, zoo.loop(), "error", ["#0 WHILE", "loop"]),
    ("max-cpu-instructions = 10_000_000", U55, zoo.with_operator("Acme"), "error", ["#1 Acme"]),
    ('max-latency = "1 us"', U55, zoo.GOOD, "fail", ["an estimated", "of the cycles"]),
    ('max-latency = "1 s"', U55, zoo.float_io(), "error", ["`cpu-clock`"]),
    ('max-npu-latency = "1 ms"', U55, zoo.float_io(), "pass", ["left"]),
    ('max-npu-latency = "1 us"', U55, zoo.GOOD, "fail", ["of the cycles"]),
    ('max-npu-latency = "1 s"', U55, zoo.REGRESSED, "fail", ["leaves out", "conv2"]),
    ('max-npu-latency = "1 s"', U55, zoo.with_operator("Acme"), "fail", ["leaves out"]),
    ('max-npu-latency = "1 s"', U55, FLOAT, "fail", ["nothing runs on the NPU"]),
    ("fully-quantized = true", U55, zoo.float_io(), "pass", []),
    ("fully-quantized = true", U55, zoo.hybrid(), "fail", ["Hybrid", "representative dataset"]),
    ("fully-quantized = true", U55, zoo.loop(), "fail", ["3 float operators"]),
    ('io-types = ["int8"]', U55, zoo.float_io(), "fail", ["scores", "inference_input_type"]),
    ('io-types = ["int8", "FLOAT32"]', U55, zoo.float_io(), "pass", []),
    ("max-output-scale = 0.1", U55, zoo.coarse_output(), "fail", ["0.915"]),
    ("max-output-scale = 0.1", U55, zoo.coarse_output(dequantized=True), "fail", ["0.915"]),
    ("max-output-scale = 0.1", U55, zoo.coarse_output(float("nan")), "fail", []),
    ("max-output-scale = 0.1", U55, zoo.coarse_output(0.1), "pass", []),
    ("no-per-channel-dense = true", U55, zoo.per_channel_dense(), "fail", ["disable_per_channel"]),
    ("no-per-channel-dense = true", U55, zoo.GOOD, "pass", []),
    ("static-shapes = true", U55, zoo.computed_shape(), "fail", ["SHAPE", "batch size 1"]),
    ("static-shapes = true", U55, zoo.dynamic_length(), "fail", ["1×?×8"]),
    ("static-shapes = true", U55, zoo.GOOD, "pass", []),
    ("tflm-kernels = true", M, zoo.hybrid(), "fail", ["hybrid", "representative dataset"]),
    ("tflm-kernels = true", U55, zoo.hybrid(), "fail", []),
    ("tflm-kernels = true", M, UINT8, "fail", ["uint8"]),
    ("tflm-kernels = true", U55, UINT8, "pass", []),
    ("tflm-kernels = true", U55, zoo.with_operator("Acme"), "fail", ["no kernel"]),
    ("cortex-a-compatible = true", A, activated("RELU_N1_TO_1"), "pass", ["24.05", "parameters"]),
    ("cortex-a-compatible = true", A, activated("SIGN_BIT"), "fail", ["SIGN_BIT; supported: NONE"]),
    ("cortex-a-compatible = true", A, zoo.loop("FlexErf"), "fail", ["WHILE", "Flex", "parameters"]),
    ("cortex-a-compatible = true", A, zoo.with_operator("MaxPool3D"), "pass", []),
]
TOSA_CASES = [
    (zoo.GOOD, "pass", []),
    (zoo.loop(), "pass", []),
    (zoo.with_operator("Acme"), "fail", ["#1 Acme odd"]),
    (zoo.loop("FlexErf"), "fail", ["#2.0 FlexErf inner"]),
    (zoo.chain(["RELU", "Acme", "RELU"], lambda _: ""), "fail", ["#3 Acme"]),
    (zoo.with_operator(999), "error", ["BUILTIN_999"]),
]


def judged(project, rule, target, model, top=""):
    project.write("m.tflite", model)
    project.policy(rule, targets=[target], top=top)
    report = mlia_gate.check(policy=project.path / "mlia-gate.toml", figures=False)
    assert report.errors == ()
    (check,) = (c for result in report.results for c in result.checks if c.rule == rule.split()[0])
    return check.status, "\n".join([check.message, *check_lines(check)]), check


@pytest.mark.parametrize(
    ("rule", "target", "model", "status", "words"),
    CASES,
    ids=[f"{number}-{case[0].split()[0]}-{case[3]}" for number, case in enumerate(CASES)],
)
def test_rule(project, rule, target, model, status, words):
    found, text, check = judged(project, rule, target, model)
    assert found == status, text
    assert [word for word in words if word not in text] == [], text
    assert status != "fail" or check.advice, "a failure needs a remedy"


@pytest.mark.parametrize(("model", "status", "words"), TOSA_CASES, ids=range(len(TOSA_CASES)))
def test_tosa(project, model, status, words):
    need(installed.version("tosa-converter-for-tflite"), "the TOSA converter")
    found, text, _ = judged(project, "tosa-compatible = true", U55, model)
    assert found == status, text
    assert all(word in text for word in words), text


@pytest.mark.parametrize(
    ("model", "status", "words"),
    [
        (zoo.GOOD, "pass", ["tosa-checker 0.2.0"]),
        (zoo.with_operator("Acme"), "fail", ["#1 Acme odd", 'custom_code = "Acme"']),
        (zoo.loop("Acme"), "fail", ["custom"]),
    ],
    ids=range(3),
)
def test_tosa_checker(project, model, status, words):
    found, text, _ = judged(
        project, "tosa-compatible = true", U55, model, 'tosa-engine = "tosa-checker"'
    )
    if not installed.version("tosa-checker"):
        assert found == "error"
        assert "Python 3.11 on Linux x86-64" in text
    else:
        assert found == status, text
        assert all(word in text for word in words), text


@pytest.mark.parametrize(("ci", "status"), [("", "skipped"), ("true", "error")])
def test_on_macos_tosa_is_skipped_only_outside_ci(project, monkeypatch, ci, status):
    from mlia_gate.report.text import headline

    monkeypatch.setattr(installed, "_installed", dict)
    monkeypatch.setattr("sys.platform", "darwin")
    monkeypatch.setenv("CI", ci)
    assert judged(project, "tosa-compatible = true", U55, zoo.GOOD)[0] == status
    report = mlia_gate.check(policy=project.path / "mlia-gate.toml", figures=False)
    assert ("skipped: tosa-compatible" in headline(report)) == (status == "skipped")


@pytest.mark.parametrize(
    ("machine", "ci", "status"),
    [("aarch64", "", "skipped"), ("aarch64", "true", "error"), ("x86_64", "", "error")],
    ids=["no build", "no build in CI", "not installed"],
)
def test_tflite_micro_is_skipped_only_where_it_has_no_build(
    project, monkeypatch, machine, ci, status
):
    from mlia_gate.report.text import headline

    monkeypatch.setattr(installed, "_installed", dict)
    monkeypatch.setattr("platform.machine", lambda: machine)
    monkeypatch.setenv("CI", ci)
    assert judged(project, "tflm-matches-litert = true", "cortex-m4", zoo.GOOD)[0] == status
    report = mlia_gate.check(policy=project.path / "mlia-gate.toml", figures=False)
    assert ("skipped: tflm-matches-litert" in headline(report)) == (status == "skipped")


def test_a_streaming_lstm_has_no_memory_with_cmsis_nn(project, shared):
    for name in ("dtln_noise_suppression.tflite", "trained_lstm_int8.tflite"):
        project.write(name, next(shared.glob(f"corpus/*/{name}")).read_bytes())
    profile = '[profiles.plain]\nkernels = "reference"'
    project.policy("tflm-kernels = true", targets=("cortex-m4", "plain"), top=profile)
    report = project.check()
    streaming = report.check("tflm-kernels", "dtln_noise_suppression.tflite", "cortex-m4")
    assert "zero state" in streaming["ops"][0]["reasons"][0]
    assert 'kernels = "reference"' in " ".join(streaming["advice"])
    assert [check["status"] for check in report.checks("tflm-kernels")] == ["fail", *["pass"] * 3]


RESOLVER = "void f() {{\n  static tflite::MicroMutableOpResolver<{}> ops;\n  {}\n}}\n"
ALL_THREE = "ops.AddEthosU(); ops.AddQuantize(); ops.AddDequantize();"


@pytest.mark.parametrize(
    ("source", "target", "status", "code"),
    [
        (RESOLVER.format(3, ALL_THREE), U55, "pass", []),
        (
            RESOLVER.format(1, "ops.AddEthosU();"),
            U55,
            "fail",
            ["<3>", "ops.AddQuantize();", "ops.AddDequantize();"],
        ),
        (
            RESOLVER.format(2, "ops.AddQuantize(); ops.AddDequantize();"),
            U55,
            "fail",
            ["ops.AddEthosU();"],
        ),
        (RESOLVER.format(2, ALL_THREE), U55, "fail", ["<3>"]),
        (RESOLVER.format(3, ALL_THREE), M, "fail", ["<4>", "ops.AddConv2D();"]),
        ("int main() {}", U55, "error", []),
        (None, U55, "error", []),
    ],
    ids=range(7),
)
def test_op_resolver(project, source, target, status, code):
    if source:
        project.write("src/main.cc", source)
    found, text, check = judged(project, 'op-resolver = "src/main.cc"', target, zoo.float_io())
    assert found == status, text
    assert all(line in "\n".join(check.code) for line in code), check.code


def test_a_manifest_that_leaves_out_variables_and_bookkeeping_is_too_small(project):
    project.write("m.tflite", zoo.GOOD)
    project.policy("max-arena = 0", targets=[M])
    metrics = project.check().result(M)["metrics"]
    assert judged(project, f"max-arena = {metrics['arena_bytes']}", M, zoo.GOOD)[0] == "fail"
    assert judged(project, f"max-arena = {metrics['arena_needed_bytes']}", M, zoo.GOOD)[0] == "pass"


def test_the_field_reports_on_their_own_models(shared, project):
    project.write("main.cc", RESOLVER.format(1, "ops.AddEthosU();"))
    rows = [
        ("cases/big_input", 'max-sram = "1 MiB"', U55, "over"),
        ("cases/big_input", 'max-arena = "1 MiB"', U65, "over"),
        ("cases/float_io", 'op-resolver = "main.cc"', U55, "AddDequantize()"),
        ("corpus/himax/kwt1_*", "max-npu-segments = 4", "ethos-u55-64", "49"),
        ("cases/hybrid_dense", "tflm-kernels = true", U55, "representative dataset"),
        ("cases/dynamic_range", "fully-quantized = true", U55, "representative dataset"),
        ("cases/float_io", 'io-types = ["int8"]', U55, "inference_input_type"),
        ("cases/box_score_concat", "max-output-scale = 0.1", U55, "0.915"),
        ("cases/perchannel_fc", "no-per-channel-dense = true", U55, "FULLY_CONNECTED"),
        ("cases/flex_lstm", "no-flex-ops = true", U55, "FlexTensorListReserve"),
        ("cases/dynbatch_reshape", "static-shapes = true", U55, "batch size 1"),
        ("corpus/arm-ml-examples/mobilenet_v2_*", "tflm-kernels = true", M, "uint8"),
        ("corpus/micro-wake-word/okay_nabu_v2", "max-arena = 23424", M, "over"),
        ("cases/heavy_cpu_conv", 'min-npu-mac-ratio = "50%"', U55, "3.2%"),
        ("cases/fused_activations", "cortex-a-compatible = true", A, "SIGN_BIT"),
    ]  # fmt: skip
    for name, rule, target, word in rows:
        status, text, check = judged(
            project, rule, target, next(shared.glob(f"{name}.tflite")).read_bytes()
        )
        assert (status, word in text) == ("fail", True), f"{name}: {text}"
    assert len(check.ops) == 1  # SIGN_BIT alone
    external = (shared / "cases/external_buffers.tflite").read_bytes()
    assert judged(project, 'max-arena = "1 MiB"', M, external)[0] == "error"
