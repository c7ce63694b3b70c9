"""Decide whether a Keras config may be loaded.

Safe mode refuses stored bytecode, but still calls whatever public Keras function a config names.
Here a config may name only the parts that models are made of.
"""

import sys
from typing import Any

import keras

from mlia_gate.engines.convert import keras2
from mlia_gate.errors import ModelError

EXPORT = (
    "export a SavedModel with `model.export(...)`, or a `.tflite`, and check that instead. "
    "In Python, pass the converted bytes"
)

_VALUES = (
    "__keras_tensor__", "__tensor__", "__numpy__", "__bytes__", "__ellipsis__", "__slice__",
    "__tuple__", "TensorShape",
)  # fmt: skip
_PARTS = (
    keras.Operation,
    keras.Initializer,
    keras.Regularizer,
    keras.constraints.Constraint,
    keras.DTypePolicy,
    keras.Quantizer,
    keras.quantizers.QuantizationConfig,
    keras.random.SeedGenerator,
)
_MODELS = ("Functional", "Sequential")
_RUN_CODE = {
    "Lambda": "runs Python code",
    "TFSMLayer": "loads a SavedModel from a path of its own",
    "TorchModuleWrapper": "unpickles a PyTorch module",
    "JaxLayer": "runs Python code",
    "FlaxLayer": "runs Python code",
}
# Where a class is looked for when its config names no module, as in an `.h5` file.
_HOMES = (
    "keras.layers", "keras.initializers", "keras.regularizers", "keras.constraints",
    "keras.dtype_policies", "keras.src.models",
)  # fmt: skip


def prepare(value: Any) -> Any:
    """Return the config as Keras should load it, or raise ModelError."""
    if isinstance(value, list):
        return [prepare(item) for item in value]
    if not isinstance(value, dict):
        return value
    if isinstance(value.get("vocabulary"), str):
        raise ModelError(
            f"layer `{value.get('name')}` reads its vocabulary from a file, and a model may not "
            "read files. Pass the vocabulary as a list."
        )
    # Losses, metrics and optimizers play no part in inference, and are often custom code.
    entry = {key: item for key, item in value.items() if key != "compile_config"}
    if "class_name" in entry:
        keras2.upgrade(entry)
        _check(entry)
    return {key: prepare(item) for key, item in entry.items()}


def _check(entry: dict[str, Any]) -> None:
    name, config, module = str(entry["class_name"]), entry.get("config"), entry.get("module")
    layer = config.get("name") if isinstance(config, dict) else None
    where = f"layer `{layer}`" if layer else "it"
    if name in _VALUES:
        return
    if name in _RUN_CODE:
        raise ModelError(
            f"{where} is a `{name}` layer, which {_RUN_CODE[name]}, and the gate runs no code "
            f"from a model. Use built-in layers or `keras.ops`, or {EXPORT}."
        )
    if name in ("function", "__lambda__"):
        if name == "function" and _is_builtin_function(module, str(config)):
            return
        function = f"the function `{config}`" if name == "function" else "a Python lambda"
        raise ModelError(
            f"it calls {function}, and the gate runs no code from a model. "
            f"Use a built-in activation, or {EXPORT}."
        )
    homes = _HOMES if module in (None, "builtins") else (str(module),)
    # A class of the user's own may have the name of a built-in one.
    is_own = module is None and entry.get("registered_name") and name not in _MODELS
    if is_own or not any(_is_part(home, name) for home in homes):
        raise ModelError(
            f"{where} needs the class `{name}`, which is not one of Keras 3's built-in layers, "
            f"and the gate runs no code from a model. Use built-in layers, or {EXPORT}."
        )


def _is_builtin_function(module: object, name: str) -> bool:
    if module in ("builtins", "keras.activations"):
        return name not in ("get", "serialize", "deserialize") and hasattr(keras.activations, name)
    return module == "keras.ops" and hasattr(keras.ops, name)


def _is_part(module: str, name: str) -> bool:
    # Only modules that Keras has imported already: importing one runs it.
    loaded = sys.modules.get(module) if module.split(".")[0] == "keras" else None
    found = getattr(loaded, name, None)
    return isinstance(found, type) and issubclass(found, _PARTS) and found.__name__ not in _RUN_CODE
