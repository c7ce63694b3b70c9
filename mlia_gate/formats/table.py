"""The one table of formats: which files hold a model, and what they are called."""

import os
import posixpath
import re
from collections.abc import Iterable, Iterator

from msgspec import Struct


class Format(Struct, frozen=True, eq=False):
    suffixes: str
    is_text: bool = False  # most such files hold no model, so their contents decide
    converted: bool = False  # TensorFlow makes a TFLite model of it
    has_weights: bool = False  # they may lie in other files
    is_quick: bool = False  # to read it takes less time than to hash it for the cache


TFLITE = Format(".tflite .lite .tfl")
EXECUTORCH = Format(".pte .bpte", has_weights=True, is_quick=True)
C_ARRAY = Format(
    ".c .cc .cpp .cxx .c++ .h .hh .hpp .hxx .h++ .ino .inc .inl .ipp .s",
    is_text=True,
    has_weights=True,
)
KERAS = Format(".keras .h5 .hdf5", converted=True)
SAVED_MODEL = Format("", converted=True)  # a folder, which is known by the file below
UNREAD = Format(".onnx .ort .pt .pth .pt2 .pb .tosa .safetensors .gguf .mlmodel .caffemodel")

BINARIES = (TFLITE, EXECUTORCH)  # a firmware holds these very bytes
WEIGHTS_SUFFIX = ".ptd"  # beside an ExecuTorch program
_WHY_UNREAD = {
    ".pt2": "it needs 6 GB of packages, and runs code when it is loaded. Lower it to a `.pte`",
    ".tosa": "nobody flashes it. Check the `.tflite` or the `.pte`",
}

SAVED_MODEL_FILE = "saved_model.pb"
SAVED_MODEL_FOLDERS = ("variables", "assets")
_BY_SUFFIX = {
    suffix: each for each in (*BINARIES, C_ARRAY, KERAS, UNREAD) for suffix in each.suffixes.split()
}
ENDINGS = tuple(_BY_SUFFIX)


def by_name(path: str) -> Format | None:
    """None for a file that is no model at all."""
    last = path.replace(os.sep, "/").rpartition("/")[2].lower()
    if last.startswith("._"):  # macOS leaves one beside each file on a foreign disk
        return None
    return SAVED_MODEL if last == SAVED_MODEL_FILE else _BY_SUFFIX.get(last[last.rfind(".") :])


def to_read(path: str, is_folder: bool) -> Format:
    """The format to read a path in, once it has been chosen as a model."""
    found = by_name(path)
    if is_folder:
        return SAVED_MODEL
    return found if found and found in (EXECUTORCH, C_ARRAY, KERAS) else TFLITE


def is_unread(path: str, outright: bool) -> bool:
    """A file that is named outright is tried, unless its format is sure to be no use."""
    return by_name(path) is UNREAD and (not outright or path.lower().endswith(tuple(_WHY_UNREAD)))


def why_unread(path: str) -> str:
    """With how to go on, as a sentence that has not ended."""
    if why := _WHY_UNREAD.get(os.path.splitext(path)[1].lower()):
        return f"the gate does not read this format, since {why} of the same name"
    return (
        "the gate does not read this format. Export it as a `.tflite` or a `.pte` of the same name"
    )


def model_name(name: str) -> str:
    """A SavedModel goes by its folder."""
    return (posixpath.dirname(name) or ".") if by_name(name) is SAVED_MODEL else name


def model_paths(folder: str, files: Iterable[str]) -> Iterator[str]:
    """Yield the path of the model that each of a folder's files may be."""
    start = os.path.join(folder, "")
    for file in files:
        if found := by_name(file):
            yield folder if found is SAVED_MODEL else start + file


def stems(path: str) -> tuple[str, str | None]:
    """A file's name without its extensions and, if Vela would have named it so, its source's."""
    stem = re.sub(r"(?i)([._](?:tflite|pte))?(\.[\w+]+)?$", "", os.path.basename(path), count=1)
    source = re.sub(r"(?i)[_.-]vela(_.*)?$", "", stem)
    return stem, None if source == stem else source
