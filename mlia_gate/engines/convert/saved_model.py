"""Read a SavedModel as data, and write a copy that holds only what was checked.

The copy has fixed input shapes and no Python objects, so it does not matter what saved it.
"""

import hashlib
import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf
from msgspec import Struct
from tensorflow.python.saved_model.loader_impl import parse_saved_model

from mlia_gate.data.graph import Port
from mlia_gate.engines.convert.reach import Reach, called, node_of
from mlia_gate.engines.convert.samples import Array
from mlia_gate.errors import ModelError

Feeds = dict[str, dict[str, Array]]  # samples, by signature and input

_INIT = "__saved_model_init_op"
_INIT_COLLECTIONS = ("saved_model_main_op", "legacy_init_op", "table_initializer")


class SavedModel(Struct, frozen=True):
    folder: str
    proto: Any
    signatures: tuple[str, ...]
    inputs: tuple[Port, ...]  # sorted by signature, then by name
    outputs: tuple[Port, ...]
    unknown: dict[str, str]  # operations that TensorFlow lacks, and a node of each


def read(folder: str) -> SavedModel:
    try:
        proto = parse_saved_model(folder)
    except (OSError, ValueError):
        raise ModelError("its `saved_model.pb` is missing or damaged. Export it again.") from None
    meta = _serving_graph(proto)
    reach = Reach(meta.graph_def)
    _check_graph(meta, reach)
    _check_variables(folder, reach)
    signatures = _distinct_signatures(meta, reach)
    if not signatures:
        raise ModelError(
            "it has no signature, so nothing says what to run. Export it with `model.export(...)`, "
            "or pass `signatures` to `tf.saved_model.save`."
        )
    inputs: list[Port] = []
    outputs: list[Port] = []
    for key in signatures:
        prefix = f"{key}/" if len(signatures) > 1 else ""
        signature = meta.signature_def[key]
        for name, info in sorted(signature.inputs.items()):
            if info.tensor_shape.unknown_rank:
                raise ModelError(
                    f"input `{prefix}{name}` has no shape. Export it with a `tf.TensorSpec` that "
                    "fixes every dimension but the batch."
                )
            inputs.append(_port(prefix + name, info))
        outputs += [_port(prefix + name, info) for name, info in sorted(signature.outputs.items())]
    checked = type(proto)(saved_model_schema_version=1)
    _copy_checked(meta, reach, signatures, checked.meta_graphs.add())
    return SavedModel(folder, checked, signatures, tuple(inputs), tuple(outputs), reach.unknown)


def _serving_graph(proto: Any) -> Any:
    graphs = list(proto.meta_graphs)
    if not graphs:
        raise ModelError("its `saved_model.pb` is empty. Export it again.")
    serving = [graph for graph in graphs if "serve" in graph.meta_info_def.tags] or graphs
    if len(serving) > 1:
        raise ModelError(
            f"it holds {len(serving)} graphs that could be the one to deploy. "
            "Export it with exactly one that is tagged `serve`."
        )
    return serving[0]


def _tensors(key: str, signature: Any) -> list[str]:
    infos = sorted(signature.inputs.items()) + sorted(signature.outputs.items())
    for name, info in infos:
        if not info.name:
            raise ModelError(
                f"`{name}` of signature `{key}` is sparse or ragged, which TFLite has no tensor "
                "for. Export it with dense tensors."
            )
    return [info.name for _, info in infos]


def _check_graph(meta: Any, reach: Reach) -> None:
    for key, signature in sorted(meta.signature_def.items()):
        if key == _INIT:
            reach.add("its initializer", _tensors(key, signature))
        elif not key.startswith("__"):
            reach.add(f"its signature `{key}`", _tensors(key, signature))
    for key in filter(meta.collection_def.__contains__, _INIT_COLLECTIONS):
        reach.add("its initializer", meta.collection_def[key].node_list.value)
    saver = meta.saver_def
    if saver.restore_op_name:
        roots = [saver.restore_op_name, saver.filename_tensor_name]
        reach.add("its restore function", roots, node_of(saver.filename_tensor_name))


def _check_variables(folder: str, reach: Reach) -> None:
    """TensorFlow goes on without a word when the checkpoint is missing."""
    if not any(node.op in ("VarHandleOp", "VariableV2") for node in reach.nodes.values()):
        return
    try:
        checkpoint = tf.train.load_checkpoint(os.path.join(folder, "variables", "variables"))
        for name in checkpoint.get_variable_to_shape_map():
            checkpoint.get_tensor(name)
    except (tf.errors.OpError, ValueError, RuntimeError, IndexError):
        raise ModelError(
            "the files in its `variables` folder are missing or damaged. "
            "Commit the whole SavedModel, or export it again."
        ) from None


def _distinct_signatures(meta: Any, reach: Reach) -> tuple[str, ...]:
    """`model.export` saves one function under two names, which must not count double."""
    keys = [key for key in meta.signature_def if not key.startswith("__")]
    distinct: dict[object, str] = {}
    for key in sorted(keys, key=lambda key: (key != "serving_default", key)):
        distinct.setdefault(_computation(meta.signature_def[key], reach), key)
    return tuple(sorted(distinct.values()))


def _computation(signature: Any, reach: Reach) -> object:
    """Equal for two signatures that call the same code on like inputs and the same variables."""
    inputs = {node_of(info.name): _port(name, info) for name, info in signature.inputs.items()}
    outputs = []
    for name, info in sorted(signature.outputs.items()):
        node = reach.nodes[node_of(info.name)]
        functions = [reach.functions[name] for name in called(node) if name in reach.functions]
        arguments = tuple(inputs.get(value, value) for value in node.input)
        code: object = tuple(map(_digest, functions)) or (node.name, *sorted(inputs))
        outputs.append((name, info.name.partition(":")[2], node.op, code, arguments))
    return tuple(outputs)


def _digest(function: Any) -> bytes:
    digest = hashlib.sha256(repr(sorted(function.ret.items())).encode())
    for node in function.node_def:
        digest.update(node.SerializeToString(deterministic=True))
    digest.update(repr([argument.name for argument in function.signature.input_arg]).encode())
    return digest.digest()


def _port(name: str, info: Any) -> Port:
    shape = tuple(dim.size for dim in info.tensor_shape.dim)
    unknown = info.tensor_shape.unknown_rank
    return Port(name, tf.as_dtype(info.dtype).name, (-1, -1) if unknown else shape)


def _copy_checked(meta: Any, reach: Reach, signatures: Sequence[str], copy: Any) -> None:
    copy.meta_info_def.tags.append("serve")
    copy.graph_def.versions.CopyFrom(meta.graph_def.versions)
    copy.graph_def.library.function.extend(reach.functions[key] for key in sorted(reach.functions))
    # Paths get no default, and assets are not copied: nothing that passed the check reads them.
    paths = {node_of(asset.tensor_info.name) for asset in meta.asset_file_def}
    paths.add(node_of(meta.saver_def.filename_tensor_name))
    for name in filter(reach.nodes.__contains__, reach.all_nodes):
        if name in paths:
            node = copy.graph_def.node.add(name=name, op="Const")
            node.attr["dtype"].type = tf.string.as_datatype_enum
            node.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(""))
        else:
            node = copy.graph_def.node.add()
            node.CopyFrom(reach.nodes[name])
            node.ClearField("device")
            node.attr.pop("_class", None)  # ties it to the device of a node that may be gone
    for key in filter(meta.signature_def.__contains__, (*signatures, _INIT)):
        copy.signature_def[key].CopyFrom(meta.signature_def[key])
    for key in filter(meta.collection_def.__contains__, _INIT_COLLECTIONS):
        copy.collection_def[key].node_list.CopyFrom(meta.collection_def[key].node_list)
    if meta.saver_def.restore_op_name:
        copy.saver_def.CopyFrom(meta.saver_def)


def write(source: SavedModel, data: Sequence[Array], folder: str) -> Feeds:
    """Write the checked copy, with each input fixed to the shape of its samples."""
    (meta,) = source.proto.meta_graphs
    nodes = {node.name: node for node in meta.graph_def.node}
    arrays = iter(data)
    feeds: Feeds = {key: {} for key in source.signatures}
    for key, feed in feeds.items():
        for name, info in sorted(meta.signature_def[key].inputs.items()):
            feed[name] = next(arrays)
            info.tensor_shape.CopyFrom(tf.TensorShape(feed[name].shape[1:]).as_proto())
            node = nodes[node_of(info.name)]
            if node.op == "Placeholder":
                node.attr["shape"].shape.CopyFrom(info.tensor_shape)
                node.attr.pop("_output_shapes", None)
    os.makedirs(os.path.join(folder, "variables"))
    for path in filter(Path.is_file, Path(source.folder, "variables").glob("variables.*")):
        shutil.copyfile(path, Path(folder, "variables", path.name))
    Path(folder, "saved_model.pb").write_bytes(source.proto.SerializeToString(deterministic=True))
    return feeds
