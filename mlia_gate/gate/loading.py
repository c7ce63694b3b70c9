"""From a path to a Model, whatever the format."""

import os
from collections.abc import Iterable, Iterator

import msgspec

from mlia_gate.data.facts import Conversion
from mlia_gate.data.graph import Graph
from mlia_gate.data.units import show_size
from mlia_gate.engines import installed
from mlia_gate.errors import GateError, ModelError
from mlia_gate.formats import table as formats
from mlia_gate.gate.session import Session, Task
from mlia_gate.rules.subject import Model
from mlia_gate.system.files import Snapshot, confine, digest_of, relative
from mlia_gate.system.workers import Failure

INSTALL_TENSORFLOW = (
    "Keras files and SavedModels need TensorFlow. Run `pip install '.[tensorflow]'` in a clone of "
    "mlia-gate, or `pip install 'mlia-gate[tensorflow] @ git+URL'`; in the Action, set "
    "`extras: tensorflow`; in pre-commit, use the hook `mlia-gate-tensorflow`."
)
_TEXT_PER_BYTE = 8  # in a C array


class Source(msgspec.Struct, frozen=True):
    path: str
    root: str | None  # the file may not lead out of this folder
    quantization: str = ""
    calibration: str | None = None
    calibration_root: str | None = None


# A Conversion is one that the converter refused, and a Failure a converter that gave no answer.
Loaded = Model | Conversion | Failure | ModelError


def load(session: Session, sources: Iterable[Source]) -> dict[Source, Loaded]:
    loaded: dict[Source, Loaded] = {}
    conversions: dict[Source, Task] = {}
    for source in dict.fromkeys(sources):
        try:
            kind = formats.of_path(confine(source.path, source.root))
            if kind == "tflite":
                loaded[source] = _tflite(session, source.path)
            elif kind == "c":
                loaded[source] = _tflite(
                    session, session.scratch.write(_array(session, source.path))
                )
            else:
                conversions[source] = _conversion(session, source)
        except (GateError, OSError, MemoryError) as error:
            loaded[source] = _explained(error)
    facts = session.fetch(conversions.values(), preload="convert.preload")
    for source, task in conversions.items():
        fact = loaded[source] = facts[task.key]
        if isinstance(fact, Failure) and fact.by_probe:
            loaded[source] = ModelError(fact.reason)
        elif isinstance(fact, Conversion) and fact.tflite:
            try:
                model = _tflite(session, session.scratch.write(fact.tflite))
                loaded[source] = msgspec.structs.replace(model, conversion=fact)
            except (GateError, OSError) as error:
                loaded[source] = _explained(error)
    return loaded


def _explained(error: Exception) -> ModelError:
    if isinstance(error, FileNotFoundError):
        return ModelError("the file does not exist. Correct the path, or build the model first.")
    if isinstance(error, OSError):
        return ModelError(f"it cannot be read: {error.strerror}.")
    return ModelError(str(error) or "there is not enough memory to read it.")


def _snapshot(path: str, most: int) -> Snapshot:
    snapshot = Snapshot.of(path)
    if not os.path.isfile(path):
        raise ModelError("this is not a regular file.")
    if snapshot.size > most:
        raise ModelError(
            f"the file has {show_size(snapshot.size)}, over the limit of {show_size(most)}. "
            "Raise `model-size` under [limits] in the policy."
        )
    return snapshot


def _digest(snapshot: Snapshot) -> str:
    digest = digest_of(snapshot.path)
    snapshot.verify()
    return digest


def _tflite(session: Session, path: str) -> Model:
    limits = session.limits
    snapshot = _snapshot(path, limits.model_size)
    digest = _digest(snapshot)
    key = session.cache.key("graph", digest, limits.operators, limits.tensor_size)
    if entry := session.cache.get(key):
        return Model(msgspec.msgpack.decode(entry, type=Graph), digest, snapshot)
    from mlia_gate.formats.tflite.reader import read

    graph = read(snapshot.read(), limits.operators)
    for tensor in (tensor for subgraph in graph.subgraphs for tensor in subgraph.tensors):
        if tensor.size > limits.tensor_size:
            raise ModelError(
                f"the tensor `{tensor.name[:80]}` is over the limit of "
                f"{show_size(limits.tensor_size)}. Correct its shape, "
                "or raise `tensor-size` under [limits] in the policy."
            )
    session.cache.put(key, msgspec.msgpack.encode(graph))
    return Model(graph, digest, snapshot)


def _array(session: Session, path: str) -> bytes:
    snapshot = _snapshot(path, _TEXT_PER_BYTE * session.limits.model_size)
    key = session.cache.key("c-array", _digest(snapshot))
    if (data := session.cache.get(key)) is None:
        from mlia_gate.formats.c import array as c_array

        data = c_array.extract(snapshot.read())
        session.cache.put(key, data)
    return data


def files_of(path: str) -> Iterator[str]:
    """The file itself, or each file of a SavedModel."""
    if not os.path.isdir(path):
        yield path
    for folder, folders, names in os.walk(path):
        folders[:] = sorted(set(folders) - {".git"})
        links = [name for name in folders if os.path.islink(os.path.join(folder, name))]
        yield from (os.path.join(folder, name) for name in sorted(names + links))


def _conversion(session: Session, source: Source) -> Task:
    most = session.limits.model_size
    files = [_snapshot(confine(path, source.root), most) for path in files_of(source.path)]
    if not (version := installed.tensorflow_version()):
        raise ModelError(INSTALL_TENSORFLOW)
    contents = [(relative(file.path, source.path), _digest(file)) for file in files]
    calibration = None
    if source.calibration:
        try:
            path = confine(source.calibration, source.calibration_root)
            calibration = _digest(_snapshot(path, most))
        except (GateError, OSError) as error:
            name = os.path.basename(source.calibration)
            raise ModelError(f"the calibration data `{name}`: {_explained(error)}") from None
    suffix = os.path.splitext(source.path)[1].lower()
    versions = version, installed.version("keras"), installed.version("numpy")
    return Task(
        session.cache.key("convert", contents, suffix, source.quantization, calibration, versions),
        "TensorFlow",
        "convert.convert",
        (source.path, source.quantization, source.calibration),
        Conversion,
        sum(file.size for file in files),
    )
