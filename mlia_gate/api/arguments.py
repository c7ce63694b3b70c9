"""Check the arguments of the Python API, and write the models among them to files."""

import io
import os
from collections.abc import Iterable, Mapping
from typing import Any, Protocol, TypeGuard

from mlia_gate.data.options import Candidate
from mlia_gate.errors import GateError
from mlia_gate.formats import networks
from mlia_gate.policy import load
from mlia_gate.policy.keys import Policy
from mlia_gate.system.files import Scratch


class KerasModel(Protocol):
    def save(self, filepath: str, /) -> object: ...


Path = str | os.PathLike[str]
Bytes = bytes | bytearray | memoryview
Model = Path | Bytes | KerasModel
Models = Model | Iterable[Model] | Mapping[str, Model]
PolicyArgument = Path | Mapping[str, Any] | None

_MODEL = "a path, the bytes of a `.tflite` or a `.pte`, or a Keras model"
_MODELS = f"{_MODEL}; a list of paths; or a mapping from names to any of these"
_KERAS_SUFFIXES = {b"PK\3\4": ".keras", b"\x89HDF": ".h5"}  # by a file's first bytes


def wrong(name: str, value: object, taken: str) -> TypeError:
    shown = repr(value) if isinstance(value, int | float | None) else f"a `{type(value).__name__}`"
    return TypeError(f"`{name}` takes {taken}. It was given {shown}.")


def is_path(value: object) -> TypeGuard[Path]:
    return isinstance(value, str | os.PathLike)


def _is_keras_model(value: object) -> bool:
    """Tell by its classes, so that Keras need not be imported."""
    return any(
        base.__name__ == "Model" and base.__module__.partition(".")[0] in ("keras", "tf_keras")
        for base in type(value).__mro__
    )


def _is_in_memory(value: object) -> bool:
    return isinstance(value, Bytes) or _is_keras_model(value)


def paths_and_candidates(models: object, scratch: Scratch) -> tuple[list[str], list[Candidate]]:
    """Sort out the models of `check`. One of the two lists is empty."""
    if isinstance(models, Mapping):
        if not models:
            raise GateError("there is no candidate to check, as the mapping is empty.")
        return [], [_candidate(_name(name), model, scratch) for name, model in models.items()]
    if is_path(models):
        return [os.fsdecode(models)], []
    if _is_in_memory(models):
        return [], [_candidate("candidate", models, scratch)]
    if not isinstance(models, Iterable) or isinstance(models, io.IOBase):
        raise wrong("models", models, _MODELS)
    items = list(models)
    if all(map(is_path, items)):
        return list(map(os.fsdecode, items)), []
    if not all(map(_is_in_memory, items)):
        raise wrong("models", next(item for item in items if not is_path(item)), _MODELS)
    return [], [_candidate(f"candidate-{n}", item, scratch) for n, item in enumerate(items, 1)]


def _name(name: object) -> str:
    if not (is_path(name) and os.fsdecode(name).strip()):
        raise wrong("models", name, "a mapping whose keys are names, as text that is not empty")
    return os.fsdecode(name)


def sole_model(argument: str, model: object, scratch: Scratch) -> Candidate:
    """Return a model that goes by its path, or else by the name of its argument."""
    return _candidate(os.fsdecode(model) if is_path(model) else argument, model, scratch)


def _candidate(name: str, model: Any, scratch: Scratch) -> Candidate:
    """Give a model a file, whose path owes nothing to its name."""
    if is_path(model):
        return Candidate(name, os.fsdecode(model))
    if isinstance(model, Bytes):
        data = bytes(model)
        is_program = networks.IDENTIFIERS.get(data[4:8]) == "executorch"
        suffix = _KERAS_SUFFIXES.get(data[:4], ".pte" if is_program else ".tflite")
        return Candidate(name, scratch.write(data, suffix), is_copy=True)
    if not _is_keras_model(model):
        raise wrong(name, model, _MODEL)
    path = scratch.path(".keras")
    try:
        model.save(path)
    except Exception as error:  # a layer of the user's own may raise anything
        cause = " ".join(str(error).split())[:200].rstrip(".")
        fault = f"Keras cannot save it ({cause}). Convert it yourself, and pass the bytes."
        return Candidate(name, path, is_copy=True, fault=fault)
    return Candidate(name, path, is_copy=True)


def policy_for(policy: object, have_models: bool, needs_rules: bool = True) -> Policy:
    if isinstance(policy, Mapping):
        return load.of_mapping(policy, needs_rules)
    if not (policy is None or is_path(policy)):
        raise wrong("policy", policy, "the path of a policy file, or a mapping with its keys")
    return load.find(None if policy is None else os.fsdecode(policy), have_models)


def text(name: str, value: object, taken: str) -> str | None:
    """Return an optional name or path."""
    if not (value is None or is_path(value)):
        raise wrong(name, value, taken)
    return None if value is None else os.fsdecode(value)


def targets(value: object) -> list[str]:
    names: list[Any] = (
        list(value) if isinstance(value, Iterable) and not is_path(value) else [value]
    )
    if not all(map(is_path, names)):
        raise wrong("targets", value, 'a name such as "ethos-u55-128", or a list of names')
    return list(map(os.fsdecode, names))


def shard(value: object) -> str | None:
    if isinstance(value, tuple | list):
        return "/".join(map(str, value))
    return text("shard", value, 'a pair such as `(1, 2)`, or text such as "1/2"')


def flag(name: str, value: object) -> bool:
    if not isinstance(value, int):
        raise wrong(name, value, "`True` or `False`")
    return bool(value)


def jobs(value: object) -> int | None:
    if not (value is None or (isinstance(value, int) and value >= 0)):
        raise wrong("jobs", value, "a number of workers, or `None` for one on each core")
    return value
