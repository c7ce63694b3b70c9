"""Which kinds of file hold a model."""

import os
import re
from typing import Literal

Format = Literal["tflite", "c", "keras", "saved-model", "other"]

SAVED_MODEL = "saved_model.pb"
SAVED_MODEL_FOLDERS = ("variables", "assets")
_SUFFIXES: dict[Format, str] = {
    "tflite": ".tflite .lite .tfl",
    "c": ".c .cc .cpp .cxx .h .hh .hpp",
    "keras": ".keras .h5 .hdf5",
    "other": ".onnx .ort .pt .pth .pte .pt2 .pb .tosa .safetensors .gguf .mlmodel .caffemodel",
}
_FORMATS = {suffix: kind for kind, suffixes in _SUFFIXES.items() for suffix in suffixes.split()}


ENDINGS = tuple(_FORMATS)


def by_name(name: str) -> Format | None:
    """`other` is a model that the gate cannot check, and None is no model at all."""
    last = name.rpartition("/")[2].lower()
    if last.startswith("._"):  # macOS leaves one beside each file on a foreign disk
        return None
    return "saved-model" if last == SAVED_MODEL else _FORMATS.get(last[last.rfind(".") :])


def stems(name: str) -> tuple[str, str | None]:
    """A file's name without its extensions and, if Vela would have named it so, its source's."""
    stem = re.sub(r"(?i)([._]tflite)?(\.\w+)?$", "", name.rpartition("/")[2], count=1)
    source = re.sub(r"(?i)[_.-]vela(_.*)?$", "", stem)
    return stem, None if source == stem else source


def of_path(path: str) -> Format:
    """The format to read a path in, once it has been chosen as a model."""
    if os.path.isdir(path):
        return "saved-model"
    kind = by_name(os.path.basename(path))
    return kind if kind in ("c", "keras") else "tflite"
