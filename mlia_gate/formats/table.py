"""The one table of formats: which files hold a model, and what they are called."""

import os
import posixpath
import re

from msgspec import Struct


class Format(Struct, frozen=True, eq=False):
    suffixes: str
    is_text: bool = False  # most such files hold no model, so their contents decide
    converted: bool = False  # TensorFlow makes a TFLite model of it


TFLITE = Format(".tflite .lite .tfl")
C_ARRAY = Format(".c .cc .cpp .cxx .c++ .h .hh .hpp .hxx .h++ .ino .inc .inl .ipp .s", is_text=True)
KERAS = Format(".keras .h5 .hdf5", converted=True)
SAVED_MODEL = Format("", converted=True)  # a folder, which is known by the file below
UNREAD = Format(
    ".onnx .ort .pt .pth .pte .bpte .pt2 .pb .tosa .safetensors .gguf .mlmodel .caffemodel"
)

SAVED_MODEL_FILE = "saved_model.pb"
SAVED_MODEL_FOLDERS = ("variables", "assets")
_BY_SUFFIX = {
    suffix: each for each in (TFLITE, C_ARRAY, KERAS, UNREAD) for suffix in each.suffixes.split()
}
ENDINGS = tuple(_BY_SUFFIX)


def by_name(path: str) -> Format | None:
    """None for a file that is no model at all."""
    last = os.path.basename(path).lower()
    if last.startswith("._"):  # macOS leaves one beside each file on a foreign disk
        return None
    return SAVED_MODEL if last == SAVED_MODEL_FILE else _BY_SUFFIX.get(last[last.rfind(".") :])


def to_read(path: str, is_folder: bool) -> Format:
    """The format to read a path in, once it has been chosen as a model."""
    found = by_name(path)
    if is_folder:
        return SAVED_MODEL
    return found if found is C_ARRAY or found is KERAS else TFLITE


def model_name(name: str) -> str:
    """A SavedModel goes by its folder."""
    return (posixpath.dirname(name) or ".") if by_name(name) is SAVED_MODEL else name


def stems(path: str) -> tuple[str, str | None]:
    """A file's name without its extensions and, if Vela would have named it so, its source's."""
    stem = re.sub(r"(?i)([._]tflite)?(\.[\w+]+)?$", "", os.path.basename(path), count=1)
    source = re.sub(r"(?i)[_.-]vela(_.*)?$", "", stem)
    return stem, None if source == stem else source
