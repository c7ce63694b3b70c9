"""Load a `.keras` or `.h5` file. Keras sees only a copy that holds the checked config."""

import contextlib
import io
import json
import zipfile
from collections.abc import Iterator, Sequence
from typing import Any

import h5py
import keras
import tensorflow as tf

from mlia_gate.data.graph import Port
from mlia_gate.engines.convert import keras_config
from mlia_gate.engines.convert.messages import cause
from mlia_gate.errors import GateError, ModelError
from mlia_gate.system.files import Scratch, read_bytes

_HDF5 = b"\x89HDF\r\n\x1a\n"
_CONFIG, _WEIGHTS = "config.json", "model.weights.h5"
_SAVE_AGAIN = "Save it again with `model.save(...)`."


@contextlib.contextmanager
def _as_model_error(what: str, remedy: str) -> Iterator[None]:
    """Blame the model for any error of a library, since those raise errors of many kinds."""
    try:
        yield
    except (GateError, MemoryError):
        raise
    except Exception as error:
        raise ModelError(f"{what} ({cause(error)}). {remedy}") from None


def load(path: str, scratch: Scratch) -> Any:
    data = read_bytes(path)
    # Keras 2 wrote HDF5 under any name, `.keras` included.
    if not data.startswith((_HDF5, b"PK")):
        what = "is neither a Keras archive nor HDF5" if data else "is empty"
        raise ModelError(f"the file {what}. {_SAVE_AGAIN}")
    with _as_model_error("the file is damaged", _SAVE_AGAIN):
        copy = _copy_hdf5(data, scratch) if data.startswith(_HDF5) else _copy_archive(data, scratch)
    remedy = f"Save it again, or {keras_config.EXPORT}."
    with _as_model_error(f"Keras {keras.__version__} cannot load it", remedy):
        keras.utils.set_random_seed(0)
        return keras.saving.load_model(copy, compile=False, safe_mode=True)


def _copy_hdf5(data: bytes, scratch: Scratch) -> str:
    copy = scratch.write(data, ".h5")
    with h5py.File(copy, "r+") as file:
        _refuse_links(file)
        if "model_config" not in file.attrs:
            raise ModelError(
                "it holds only weights or other data, with no layers. Save the whole model with "
                '`model.save("model.keras")`, or leave this file out of `models`.'
            )
        file.attrs["model_config"] = _prepare(file.attrs["model_config"])
    return copy


def _copy_archive(data: bytes, scratch: Scratch) -> str:
    copy = scratch.path(".keras")
    with zipfile.ZipFile(io.BytesIO(data)) as source, zipfile.ZipFile(copy, "w") as target:
        target.writestr(_CONFIG, _prepare(source.read(_CONFIG)))
        with h5py.File(io.BytesIO(source.read(_WEIGHTS))) as file:
            _refuse_links(file)
        for name in sorted(set(source.namelist()) - {_CONFIG}):
            target.writestr(name, source.read(name))
    return copy


def _prepare(text: str | bytes) -> str:
    return json.dumps(keras_config.prepare(json.loads(text)))


def _refuse_links(file: Any) -> None:
    def leads_out(name: str, link: object) -> str | None:
        if not isinstance(link, h5py.HardLink):
            return name
        item = file[name]
        outside = isinstance(item, h5py.Dataset) and (item.external or item.is_virtual)
        return name if outside else None

    if name := file.visititems_links(leads_out):
        raise ModelError(
            f"its HDF5 entry `{name}` is a link or is stored in another file, and a model may "
            f"not read files. {_SAVE_AGAIN}"
        )


def ports(model: Any) -> tuple[tuple[Port, ...], tuple[Port, ...]]:
    if not isinstance(model, keras.Model) or not getattr(model, "inputs", None):
        raise ModelError(
            "it does not say what its inputs are. Start the model with `keras.Input(shape)`."
        )
    return _ports(model.inputs), _ports(model.outputs)


def _ports(tensors: Sequence[Any]) -> tuple[Port, ...]:
    """Each is named after its layer: the names of tensors are not saved."""
    return tuple(
        Port(
            tensor._keras_history.operation.name,
            tensor.dtype,
            tuple(-1 if size is None else size for size in tensor.shape),
        )
        for tensor in tensors
    )


def output_names(model: Any) -> dict[str, tuple[str, ...]]:
    """Return each output's key in a dictionary and its layer, by the name that `export` gives."""
    nested = keras.tree.flatten_with_path(_functional(model).output)
    keys = ([key for key in path[-1:] if isinstance(key, str)] for path, _ in nested)
    return {
        f"output_{index}": (*key, port.name)
        for index, (key, port) in enumerate(zip(keys, _ports(model.outputs), strict=True))
    }


def _functional(model: Any) -> Any:
    return model._functional if isinstance(model, keras.Sequential) else model


def export(model: Any, inputs: Sequence[Port], scratch: Scratch) -> str:
    """Write a SavedModel whose inputs have these shapes, and sort by name into this order."""

    def serve(*values: Any) -> Any:
        nested = keras.tree.pack_sequence_as(_functional(model).input, values)
        return keras.tree.flatten(model(nested, training=False))

    specs = [
        tf.TensorSpec(port.shape, port.type, f"input_{index:04}")
        for index, port in enumerate(inputs)
    ]
    folder = scratch.path()
    with _as_model_error("Keras cannot export it", "Convert it yourself and check the `.tflite`."):
        archive = keras.export.ExportArchive()
        archive.track(model)
        archive.add_endpoint("serving_default", serve, specs)
        archive.write_out(folder, verbose=False)
    return folder
