import shutil
import subprocess
import sys

import numpy as np
import pytest
from conftest import need
from convert_support import convert_all, sources  # noqa: F401

from mlia_gate.data.graph import Port
from mlia_gate.engines import installed
from mlia_gate.formats.tflite.reader import read

CLEAN = ["clean.keras", "clean.h5", "clean", "upper.KERAS", "upper.HDF5"]
INT8 = [
    *CLEAN, "tokens.keras", "groups.keras", "batch3.keras", "two_inputs.keras", "elu.keras",
    "custom_loss.keras", "signatures", "stateful", "version1", "keras2.h5", "keras3.h5",
    "keras2.keras", "unrolled.keras", "lstm.keras", "flex_twice", "flex_in_second", "prints",
]  # fmt: skip
REFUSED = {
    "flex.keras": ("NEEDS_FLEX_OPS", "tf.MaxPool3D", "net/pool/MaxPool3D"),
    "custom": ("NEEDS_CUSTOM_OPS", "tf.MatrixSquareRoot", "MatrixSquareRoot"),
    "unregistered": ("NEEDS_CUSTOM_OPS", "tf.HomeMade", "MatrixSquareRoot"),
    "control_flow": ("UNSUPPORTED_CONTROL_FLOW_V1", "", ""),
    "loop": ("UNKNOWN", "", ""),
}
UNREADABLE = {
    "own_layer.keras": "layer `twice` needs the class `Doubler`",
    "own_layer.h5": "layer `twice` needs the class `Doubler`",
    "own_function.keras": "the function `halve`",
    "only.weights.h5": "only weights",
    "unbuilt.keras": "keras.Input",
    "no_signature": "no signature",
    "no_rank": "`x` has no shape",
    "empty.keras": "is empty",
    "text.h5": "neither a Keras archive nor HDF5",
    "cut.keras": "damaged",
    "cut.h5": "damaged",
    "cut_graph": "`saved_model.pb` is missing or damaged",
    "empty_graph": "`saved_model.pb` is empty",
    "cut_variables": "`variables` folder are missing or damaged",
    "no_variables": "`variables` folder are missing or damaged",
}
UNSAFE = {
    "signature": "signature `serve` runs `WriteFile`",
    "second": "signature `second` runs `WriteFile`",
    "branch": "runs `WriteFile`",
    "read": "runs `ReadFile`",
    "print": "runs `PrintV2`",
    "python": "runs `PyFunc`",
    "checkpoint": "signature `serve` runs `RestoreV2`",
    "initializer": "initializer runs `WriteFile`",
    "initializer_v1": "initializer runs `WriteFile`",
    "restore": "restore function runs `WriteFile`",
    "restore_elsewhere": "restore function runs `RestoreV2`",
    "restore_saves": "restore function runs `ShardedFilename`",
} | {
    name + suffix: reason
    for suffix in (".keras", ".h5")
    for name, reason in {
        "lambda": "layer `touch` is a `Lambda` layer",
        "saved_model": "`TFSMLayer`",
        "vocabulary": "vocabulary from a file",
        "module": "the class `FileHandler`",
        "keras_tool": "the class `CSVLogger`",
        "function": "the function `save_img`",
        "link": "`linked` is a link",
        "storage": "`stored` is a link or is stored in another file",
        "virtual": "`virtual` is a link or is stored in another file",
    }.items()
}


@pytest.fixture(scope="module")
def folder(sources, tmp_path_factory):  # noqa: F811
    """The built models, with renamed and damaged copies."""
    folder = shutil.copytree(sources, tmp_path_factory.mktemp("convert") / "models")
    archive, hdf5 = (folder / "clean.keras").read_bytes(), (folder / "clean.h5").read_bytes()
    files = {
        "upper.KERAS": archive,
        "upper.HDF5": hdf5,
        "empty.keras": b"",
        "text.h5": b"not a model",
        "cut.keras": archive[:2000],
        "cut.h5": hdf5[:2000],
        "cut_graph/saved_model.pb": (folder / "clean/saved_model.pb").read_bytes()[:2000],
        "empty_graph/saved_model.pb": b"",
        "cut_variables/variables/variables.data-00000-of-00001": b"short",
    }
    for name, content in files.items():
        if "/" in name:
            shutil.copytree(folder / "clean", folder / name.partition("/")[0])
        (folder / name).write_bytes(content)
    (folder / "no_variables").mkdir()
    shutil.copy(folder / "clean/saved_model.pb", folder / "no_variables")
    np.save(folder / "wide.npy", np.linspace(0, 255, 40).reshape(10, 4))
    np.save(folder / "length7.npy", np.ones((2, 7, 4)))
    np.save(folder / "bad_tokens.npy", np.full((2, 5), 99))
    np.savez(folder / "two.npz", a=np.full((2, 3), 25.5), z=np.full((2, 4), 255.0))
    return folder


@pytest.fixture(scope="module")
def converted(folder):
    names = [*INT8, *REFUSED, *UNREADABLE, "lstm", *(f"unsafe/{name}" for name in UNSAFE)]
    requests = {name: (folder / name, "int8", None) for name in names}
    for name, mode, data in [
        ("clean.keras", "int16x8", None),
        ("elu.keras", "int16x8", None),
        ("clean.keras", "none", None),
        ("lstm.keras", "none", None),
        ("dense.keras", "int8", "wide.npy"),
        ("two_inputs.keras", "int8", "two.npz"),
        ("any_length.keras", "int8", "length7.npy"),
        ("tokens.keras", "int8", "bad_tokens.npy"),
    ]:
        requests[name, data or mode] = (folder / name, mode, data and folder / data)
    return convert_all(requests)


def operators(conversion):
    return [operator.type for operator in read(conversion.tflite).operators()]


def io(conversion):
    return [(port.type, port.shape) for side in read(conversion.tflite).ports() for port in side]


def test_importing_the_package_loads_nothing_heavy():
    code = "import sys, mlia_gate.engines.convert; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"tensorflow", "keras", "numpy", "h5py"} & set(modules)


@pytest.mark.parametrize("name", CLEAN)
def test_each_format_becomes_int8_at_batch_1(converted, name):
    conversion = converted[name]
    assert (conversion.errors, conversion.calibrated) == ((), False)
    assert conversion.inputs == (Port("x", "float32", (-1, 16, 16, 3)),)
    assert [port.shape for port in conversion.outputs] == [(-1, 4)]
    assert io(conversion) == [("int8", (1, 16, 16, 3)), ("int8", (1, 4))]
    assert operators(conversion) == ["CONV_2D", "DEPTHWISE_CONV_2D", "RESHAPE", "FULLY_CONNECTED"]


@pytest.mark.parametrize(
    ("key", "types"),
    [
        (("clean.keras", "int16x8"), ["int16", "int16"]),
        (("clean.keras", "none"), ["float32", "float32"]),
        (("elu.keras", "int16x8"), ["int16", "float32"]),
        ("elu.keras", ["int8", "int8"]),
        ("tokens.keras", ["int32", "int8"]),
    ],
)
def test_inputs_and_outputs_are_quantized_where_they_can_be(converted, key, types):
    assert [kind for kind, _ in io(converted[key])] == types


@pytest.mark.parametrize("name", ["custom_loss.keras", "version1", "unrolled.keras"])
def test_less_usual_models_convert(converted, name):
    assert "FULLY_CONNECTED" in operators(converted[name])


def test_state_between_calls_is_kept(converted):
    assert "ASSIGN_VARIABLE" in operators(converted["stateful"])


def test_printing_is_no_reason_to_refuse_a_model(converted):
    assert "tf.PrintV2" in [error.operator for error in converted["prints"].errors]


def test_keras_2_files_give_the_same_model(converted):
    assert converted["keras2.h5"].tflite == converted["keras3.h5"].tflite != b""
    assert converted["keras2.keras"].tflite == converted["keras3.h5"].tflite
    assert converted["groups.keras"].tflite  # only a convolution's `groups` may be dropped


def test_a_fixed_batch_is_kept(converted):
    assert io(converted["batch3.keras"]) == [("int8", (3, 4)), ("int8", (3, 2))]


def test_every_signature_is_converted(converted):
    conversion = converted["signatures"]
    assert [port.name for port in conversion.inputs] == ["first/x", "second/x"]
    assert len(read(conversion.tflite).entries) == 2
    assert "SIN" in operators(conversion)
    assert [error.operator for error in converted["flex_in_second"].errors] == ["tf.Erf"]


def test_calibration_sets_the_scales(converted):
    conversion = converted["dense.keras", "wide.npy"]
    assert conversion.calibrated
    assert read(conversion.tflite).ports()[0][0].scale == pytest.approx(1)


def test_each_array_goes_to_the_input_of_its_name(converted):
    conversion = converted["two_inputs.keras", "two.npz"]
    assert [port.name for port in conversion.inputs] == ["z", "a"]
    assert [port.shape for port in conversion.outputs] == [(-1, 4), (-1, 2)]
    scales = {port.shape: port.scale for port in read(conversion.tflite).ports()[0]}
    assert scales[1, 4] == pytest.approx(1)


def test_calibration_fixes_a_dynamic_dimension(converted):
    conversion = converted["any_length.keras", "length7.npy"]
    assert conversion.inputs[0].shape == (-1, -1, 4)
    assert io(conversion)[0] == ("int8", (1, 7, 4))


def test_samples_that_the_model_cannot_run_are_no_verdict_on_it(converted):
    assert "`convert.calibration`" in converted["tokens.keras", "bad_tokens.npy"].reason


@pytest.mark.parametrize("name", REFUSED)
def test_a_refusal_has_its_kind_operator_and_layer(converted, name):
    (error,) = converted[name].errors
    assert (error.kind, error.operator, error.layer) == REFUSED[name]
    assert 10 < len(error.message) < 120
    assert converted[name].tflite == b""
    assert converted[name].inputs[0].name == "x"


def test_each_flex_operator_is_named(converted):
    assert [error.operator for error in converted["flex_twice"].errors] == ["tf.Cumprod", "tf.Erf"]


def test_a_recurrent_layer_crashes_only_the_quantizer(converted):
    assert converted["lstm.keras"].cause == "crashed"
    assert "WHILE" in operators(converted["lstm.keras", "none"])
    assert {error.operator for error in converted["lstm"].errors} == {"tf.TensorListReserve"}


@pytest.mark.parametrize("name", UNREADABLE)
def test_an_unreadable_model_names_the_cause(converted, name):
    reason = converted[name].reason
    assert UNREADABLE[name] in reason
    assert "\n" not in reason and "mlia-gate-" not in reason


@pytest.mark.parametrize("name", UNSAFE)
def test_a_model_reaches_no_code_or_files(converted, sources, name):  # noqa: F811
    assert UNSAFE[name] in converted[f"unsafe/{name}"].reason
    assert not (sources / "marker").exists()


def test_results_do_not_depend_on_the_environment(converted, folder, tmp_path, monkeypatch):
    (tmp_path / "keras.json").write_text('{"backend": "torch", "floatx": "float16"}')
    monkeypatch.setenv("KERAS_HOME", str(tmp_path))
    monkeypatch.setenv("KERAS_BACKEND", "jax")
    monkeypatch.setenv("TF_USE_LEGACY_KERAS", "1")
    monkeypatch.setenv("MLIA_GATE_WORKERS", "spawn")
    names = ["clean.keras", "elu.keras", "signatures"]  # the last follows another in a worker
    again = convert_all({name: (folder / name, "int8", None) for name in names})
    assert again == {name: converted[name] for name in names}


def test_the_shared_sources(shared):
    need(installed.tensorflow_version(), "TensorFlow")
    expected = {
        "clean": "converts",
        "control_flow_v1_saved": "UNSUPPORTED_CONTROL_FLOW_V1",
        "control_flow_v1_while": "UNKNOWN",
        "custom_layer": "`Doubler`",
        "lambda": "`Lambda`",
        "needs_custom": "NEEDS_CUSTOM_OPS tf.MatrixSquareRoot",
        "needs_flex": "NEEDS_FLEX_OPS tf.MaxPool3D",
        "weights_only": "only weights",
    }
    paths = sorted((shared / "cases/sources").iterdir())
    assert paths
    for name, result in convert_all({path.name: (path, "int8", None) for path in paths}).items():
        outcome = getattr(result, "reason", None) or " ".join(
            [f"{error.kind} {error.operator}" for error in result.errors] or ["converts"]
        )
        (wanted,) = (text for start, text in expected.items() if name.startswith(start))
        assert wanted in outcome, name
