"""Bring a config that Keras 2 wrote up to date, where Keras 3 does not do so itself."""

from typing import Any

_KERNEL = ("kernel_initializer", "kernel_regularizer", "kernel_constraint")
# Arguments that Keras 3 rejects and that make no difference to inference, by class name
# without its `1D`, `2D` or `3D`.
_UNUSED = {
    "DepthwiseConv": _KERNEL,
    "SeparableConv": _KERNEL,
    "SpatialDropout": ("trainable", "noise_shape"),
}
_MODELS = ("Functional", "Model", "Sequential")


def upgrade(entry: dict[str, Any]) -> None:
    """Change one `{"class_name": ..., "config": ...}` in place. Keras 3's need no change."""
    name, config = str(entry["class_name"]), entry.get("config")
    if not isinstance(config, dict):
        return
    for key in _UNUSED.get(name[:-2], ()):
        config.pop(key, None)
    if "Conv" in name and config.get("groups") == 1:
        del config["groups"]
    if config.get("time_major") is False:
        del config["time_major"]
    if "module" in entry:  # a `.keras` file
        if name == "Functional":
            entry["module"] = "keras.src.models.functional"
        if name != "InputLayer":
            config.pop("batch_input_shape", None)
        if name == "BatchNormalization" and isinstance(config.get("axis"), list):
            (config["axis"],) = config["axis"]
    if name in _MODELS and "output_layers" in config:
        _renumber_calls(config)


def _renumber_calls(config: dict[str, Any]) -> None:
    """Keras 2 counts the calls of a nested model from 1, and Keras 3 mostly from 0.

    A use of a layer's result is `[layer name, call, tensor, ...]`.
    """
    calls = [call for layer in config["layers"] for call in layer.get("inbound_nodes", ())]
    uses = [use for call in calls if isinstance(call, list) for use in call]
    if not uses:
        return
    outputs = config["output_layers"]
    outputs = list(outputs.values()) if isinstance(outputs, dict) else outputs
    for layer in config["layers"]:
        if layer["class_name"] in _MODELS:
            # As an output, a functional model still counts from 1.
            affected = uses + outputs if layer["class_name"] == "Sequential" else uses
            own = [use for use in uses + outputs if _is_use(use, layer["name"])]
            if all(use[1] > 0 for use in own):
                for use in affected:
                    if _is_use(use, layer["name"]):
                        use[1] -= 1


def _is_use(use: object, name: str) -> bool:
    return isinstance(use, list) and use[:1] == [name]
