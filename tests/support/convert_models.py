"""Write the Keras and SavedModel files that the conversion tests use into the given folder.

This runs as a script, which keeps TensorFlow out of pytest's process. Each model under `unsafe/`
would at worst write the file `marker`, or read a file that is made here.
"""

import json
import shutil
import sys
import zipfile
from pathlib import Path

import h5py
import keras
import numpy as np
import tensorflow as tf
from keras import layers
from tensorflow.python.saved_model.loader_impl import parse_saved_model

v1 = tf.compat.v1
ROOT = Path(sys.argv[1]).resolve()
MARKER = str(ROOT / "marker")
VECTOR = tf.TensorSpec((None, 4), name="x")


def at(name):
    (ROOT / name).parent.mkdir(parents=True, exist_ok=True)
    return str(ROOT / name)


def chain(name, shape, *stack, dtype="float32"):
    model = keras.Sequential([keras.Input(shape, dtype=dtype, name="x"), *stack], name="net")
    model.save(at(name))
    return model


def convnet(name, stride=1, size=16):
    return chain(
        name,
        (size, size, 3),
        layers.Conv2D(8, 5, stride, "same", activation="relu", name="conv"),
        layers.DepthwiseConv2D(3, name="depthwise"),
        layers.BatchNormalization(),
        layers.Flatten(),
        layers.Dropout(0.5),
        layers.Dense(4, name="logits"),
    )


def module(name, resource=None, **functions):
    root = tf.Module()
    root.weights = tf.Variable(keras.random.normal((4, 4)))
    root.resource = resource
    signatures = {
        key: tf.function(lambda x, f=f: f(x, root.weights)).get_concrete_function(VECTOR)
        for key, f in functions.items()
    }
    tf.saved_model.save(root, at(name), signatures or None)


def graph_v1(name, build, initializer=lambda: None):
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, (None, 4), name="x")
        y = build(x)
        session.run(v1.global_variables_initializer())
        v1.saved_model.simple_save(session, at(name), {"x": x}, {"y": y}, initializer())


def edit_graph(source, name, change):
    shutil.copytree(at(source), at(name))
    proto = parse_saved_model(at(name))
    change(proto.meta_graphs[0])
    Path(at(name), "saved_model.pb").write_bytes(proto.SerializeToString())


def edit_config(source, name, change):
    """Copy a Keras file, with `change` applied to its model's config."""

    def changed(text):
        config = json.loads(text)
        change(config["config"])
        return json.dumps(config)

    if name.endswith(".h5"):
        with h5py.File(shutil.copy(at(source), at(name)), "r+") as file:
            file.attrs["model_config"] = changed(file.attrs["model_config"])
    else:
        edit_archive(source, name, "config.json", changed)


def edit_archive(source, name, member, change):
    with zipfile.ZipFile(at(source)) as old, zipfile.ZipFile(at(name), "w") as new:
        for entry in old.namelist():
            new.writestr(entry, change(old.read(entry)) if entry == member else old.read(entry))


def convertible():
    model = convnet("clean.keras")
    model.save(at("clean.h5"))
    model.export(at("clean"))
    convnet("strided.keras", stride=4).export(at("strided"))
    convnet("resized.keras", size=20)
    chain("dense.keras", (4,), layers.Dense(4, name="dense")).save(at("dense.h5"))
    chain("elu.keras", (4,), layers.Dense(4, activation="elu"))
    chain("tokens.keras", (5,), layers.Embedding(9, 4), layers.Dense(2), dtype="int32")
    chain("groups.keras", (4, 4, 6), layers.GroupNormalization(groups=1))
    chain("any_length.keras", (None, 4), layers.Conv1D(4, 3))
    chain("lstm.keras", (5, 3), layers.LSTM(4)).export(at("lstm"))
    chain("unrolled.keras", (5, 3), layers.LSTM(4, unroll=True))
    keras.Sequential([keras.Input((4,), batch_size=3), layers.Dense(2)]).save(at("batch3.keras"))

    z, a = keras.Input((4,), name="z"), keras.Input((3,), name="a")
    joined = layers.Dense(4, name="joined")(layers.Concatenate()([z, a]))
    keras.Model([z, a], [joined, joined[:, :2] * 2.0 + 1.0]).save(at("two_inputs.keras"))

    inner = keras.Sequential([keras.Input((4,)), layers.Dense(2)])
    inner.compile("sgd", lambda true, predicted: true - predicted)
    keras.Model(z, inner(z)).save(at("custom_loss.keras"))

    module("signatures", first=lambda x, w: x @ w, second=lambda x, w: tf.sin(x @ w))
    module("stateful", serve=lambda x, w: tf.tanh(x @ w.assign_add(w)))
    module("prints", serve=lambda x, w: (tf.print(x), x @ w)[1])
    graph_v1("version1", lambda x: x @ v1.get_variable("w", (4, 2), use_resource=False))


def keras2():
    """Files with the traits of Keras 2 that Keras 3 does not read."""
    x = keras.Input((8, 8, 2), name="x")
    base = keras.Model(x, layers.DepthwiseConv2D(3)(x), name="base")
    dropped = layers.SpatialDropout2D(0.1, name="drop")(base(x))
    model = keras.Model(x, layers.BatchNormalization(name="norm")(dropped))

    def age(config):
        _, nested, drop, norm = config["layers"]
        nested["config"]["layers"][1]["config"] |= {"groups": 1, "kernel_regularizer": None}
        drop["config"] |= {"trainable": True, "noise_shape": None}
        drop["inbound_nodes"] = [[["base", 1, 0, {}]]]
        norm["config"]["axis"] = [3]
        if "module" in nested:
            nested["module"] = "keras.src.engine.functional"
            norm["config"]["batch_input_shape"] = [None, 6, 6, 2]

    for suffix in (".h5", ".keras"):
        model.save(at(f"keras3{suffix}"))
        edit_config(f"keras3{suffix}", f"keras2{suffix}", age)


def refused_by_the_converter():
    chain("flex.keras", (4, 4, 4, 2), layers.MaxPooling3D(name="pool"))
    module("flex_twice", serve=lambda x, w: tf.math.erf(x) + tf.math.cumprod(x))
    module("flex_in_second", first=lambda x, w: x @ w, second=lambda x, w: tf.math.erf(x))
    module("custom", serve=lambda x, w: tf.linalg.sqrtm(w + x))

    def rename(meta):
        for function in meta.graph_def.library.function:
            for node in function.node_def:
                node.op = node.op.replace("MatrixSquareRoot", "HomeMade")

    edit_graph("custom", "unregistered", rename)

    def merge(x):
        low, _ = tf.raw_ops.Switch(data=x, pred=tf.reduce_sum(x) > 0)
        _, high = tf.raw_ops.Switch(data=x, pred=tf.reduce_max(x) > 1)
        return tf.raw_ops.Merge(inputs=[low + 1, high * 2]).output

    graph_v1("control_flow", merge)
    v1.disable_control_flow_v2()
    graph_v1("loop", lambda x: tf.while_loop(lambda v: tf.reduce_sum(v) < 9, tf.exp, [x])[0])
    v1.enable_control_flow_v2()


def unreadable():
    class Doubler(layers.Layer):
        def call(self, x):
            return x * 2

    def halve(x):
        return x / 2

    chain("own_layer.keras", (4,), Doubler(name="twice")).save(at("own_layer.h5"))
    chain("own_function.keras", (4,), layers.Activation(halve))
    keras.saving.load_model(at("dense.keras")).save_weights(at("only.weights.h5"))
    keras.Sequential([layers.Dense(2)]).save(at("unbuilt.keras"))
    module("no_signature")

    def drop_shape(meta):
        meta.signature_def["serving_default"].inputs["x"].tensor_shape.unknown_rank = True

    edit_graph("version1", "no_rank", drop_shape)


def unsafe_saved_models():
    def write():
        return tf.io.write_file(MARKER, "written")

    def after(effect):
        def function(x, w):
            with tf.control_dependencies([effect(x)]):
                return x @ w

        return function

    def in_branch(x):
        return tf.cond(tf.reduce_sum(x) > 0, tf.function(lambda: (write(), x)[1]), lambda: x)

    class Resource(tf.saved_model.experimental.TrackableResource):
        def _create_resource(self):
            return tf.raw_ops.VarHandleOp(dtype=tf.float32, shape=(), shared_name="resource")

        def _initialize(self):
            write()
            return tf.constant(1)

    def restore_other(x):
        prefix = at("clean/variables/variables")
        names = ["_CHECKPOINTABLE_OBJECT_GRAPH"]
        return tf.raw_ops.RestoreV2(
            prefix=prefix, tensor_names=names, shape_and_slices=[""], dtypes=[tf.string]
        )[0]

    module("unsafe/signature", serve=after(lambda x: write()))
    module("unsafe/second", first=lambda x, w: x @ w, second=after(lambda x: write()))
    module("unsafe/branch", serve=after(in_branch))
    module("unsafe/read", serve=after(lambda x: tf.io.read_file(at("words.txt"))))
    module("unsafe/print", serve=after(lambda x: tf.print(x, output_stream=f"file://{MARKER}")))
    module("unsafe/python", serve=after(lambda x: tf.numpy_function(np.abs, [x], tf.float32)))
    module("unsafe/checkpoint", serve=after(restore_other))
    module("unsafe/initializer", Resource(), serve=lambda x, w: x @ w)
    graph_v1("unsafe/initializer_v1", tf.abs, write)

    def text_node(nodes, name, text):
        node = nodes.add(name=name, op="Const")
        node.attr["dtype"].type = tf.string.as_datatype_enum
        node.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(text))

    def restore_call(meta):
        return next(n for n in meta.graph_def.node if n.name == meta.saver_def.restore_op_name)

    def write_on_restore(meta):
        text_node(meta.graph_def.node, "marker", MARKER)
        meta.graph_def.node.add(name="write", op="WriteFile", input=["marker", "marker"])
        restore_call(meta).input.append("^write")

    def restore_from_elsewhere(meta):
        text_node(meta.graph_def.node, "elsewhere", at("clean/variables/variables"))
        restore_call(meta).input[0] = "elsewhere"

    def save_on_restore(meta):
        meta.saver_def.restore_op_name = meta.saver_def.save_tensor_name

    edit_graph("clean", "unsafe/restore", write_on_restore)
    edit_graph("clean", "unsafe/restore_elsewhere", restore_from_elsewhere)
    edit_graph("clean", "unsafe/restore_saves", save_on_restore)

    # Without the guard, merely opening a model is enough.
    tf.saved_model.load(at("unsafe/initializer"))
    Path(MARKER).unlink()


def unsafe_keras_files():
    marker = MARKER
    touch = layers.Lambda(lambda x: (open(marker, "w").close(), x)[1], (4,), name="touch")
    chain("unsafe/lambda.keras", (4,), touch).save(at("unsafe/lambda.h5"))
    Path(MARKER).unlink(missing_ok=True)
    Path(at("words.txt")).write_text("one\ntwo\n")
    Path(at("numbers.bin")).write_bytes(bytes(64))

    def layer(module, name, **config):
        entry = {"module": module, "class_name": name, "config": {"name": "added", **config}}
        return lambda model: model["layers"].append(entry)

    def activation(module, name):
        entry = {"module": module, "class_name": "function", "config": name}
        return lambda model: model["layers"][1]["config"].update(activation=entry)

    changes = {
        "saved_model": layer("keras.layers", "TFSMLayer", filepath=at("unsafe/initializer")),
        "vocabulary": layer("keras.layers", "StringLookup", vocabulary=at("words.txt")),
        "module": layer("logging", "FileHandler", filename=MARKER),
        "keras_tool": layer("keras.callbacks", "CSVLogger", filename=MARKER),
        "function": activation("keras.utils", "save_img"),
    }
    for name, change in changes.items():
        for suffix in (".keras", ".h5"):
            edit_config(f"dense{suffix}", f"unsafe/{name}{suffix}", change)

    def link(file):
        file["linked"] = h5py.ExternalLink(at("dense.h5"), "/")

    def storage(file):
        file.create_dataset("stored", (16,), "float32", external=[(at("numbers.bin"), 0, 64)])

    def virtual(file):
        layout = h5py.VirtualLayout((4,), "float32")
        layout[:] = h5py.VirtualSource(at("dense.h5"), "data", (4,))
        file.create_virtual_dataset("virtual", layout)

    for change in (link, storage, virtual):

        def changed(data, change=change):
            path = Path(at("scratch.h5"))
            path.write_bytes(data)
            with h5py.File(path, "r+") as file:
                change(file)
            return path.read_bytes()

        name = f"unsafe/{change.__name__}"
        Path(at(f"{name}.h5")).write_bytes(changed(Path(at("dense.h5")).read_bytes()))
        edit_archive("dense.keras", f"{name}.keras", "model.weights.h5", changed)


keras.utils.set_random_seed(0)
convertible()
keras2()
refused_by_the_converter()
unreadable()
unsafe_saved_models()
unsafe_keras_files()
