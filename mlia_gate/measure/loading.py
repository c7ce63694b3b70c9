"""From a version of a model to its Network, whatever the format."""

import os
from collections.abc import Iterable

import msgspec
from msgspec.structs import replace

from mlia_gate.data.facts import Conversion
from mlia_gate.data.graph import Graph
from mlia_gate.data.units import show_size, some
from mlia_gate.engines import installed
from mlia_gate.errors import READ_ERRORS, GateError, Unknown
from mlia_gate.formats import networks, table
from mlia_gate.measure.requests import Convert
from mlia_gate.measure.session import Session
from mlia_gate.plan.plan import Version
from mlia_gate.rules.subject import NO_SAMPLES, Network, need
from mlia_gate.system.contents import File, Snapshot
from mlia_gate.system.files import relative

_TEXT_PER_BYTE = 8  # in a C array
_UNCONVERTED = Unknown("inapplicable", "`converts-to-tflite` failed")


def load(session: Session, versions: Iterable[Version]) -> dict[Version, Network]:
    loaded: dict[Version, Network] = {}
    conversions: dict[Version, Convert] = {}
    for version in dict.fromkeys(versions):
        session.tell("Reading the models")
        try:
            if version.format.converted:
                conversions[version] = _request(session, version)
            else:
                file = _file(session, version)
                read = _read if version.format.is_quick else _cached
                network = Network(read(session, file), file)
                loaded[version] = _with_weights(session, network, version)
        except READ_ERRORS as error:
            loaded[version] = Network(Unknown.of(error))
    facts = session.fetch(conversions.values(), preload="convert.preload")
    for version, request in conversions.items():
        loaded[version] = _converted(session, version, facts[request])
    return loaded


def samples(session: Session, file: File | None) -> Snapshot | Unknown:
    return _data(session, file, "the samples") if file else NO_SAMPLES


def _data(session: Session, file: File, what: str) -> Snapshot | Unknown:
    try:
        return file.snapshot(session.limits.model_size, session.scratch)
    except READ_ERRORS as error:
        name = relative(file.path, file.root or os.getcwd())
        return Unknown("unchecked", f"{what} `{name}`: {Unknown.of(error)}")


def _file(session: Session, version: Version) -> Snapshot:
    most, scratch = session.limits.model_size, session.scratch
    if not version.format.is_text:
        return version.file.snapshot(most, scratch)
    from mlia_gate.formats.c import array

    data = array.contents(version.file.read(_TEXT_PER_BYTE * most), session.cache)
    return File(scratch.write(data), None).snapshot(most, scratch)


def _cached(session: Session, file: Snapshot) -> Graph:
    key = session.cache.key("graph", file, session.limits.operators, session.limits.tensor_size)
    if entry := session.cache.get(key):
        return msgspec.msgpack.decode(entry, type=Graph)
    graph = _read(session, file)
    session.cache.put(key, msgspec.msgpack.encode(graph))
    return graph


def _read(session: Session, file: Snapshot) -> Graph:
    limits = session.limits
    graph = networks.read(file.read(), limits.operators)
    for tensor in (tensor for subgraph in graph.subgraphs for tensor in subgraph.tensors):
        if tensor.size > limits.tensor_size:
            raise GateError(
                f"the tensor `{tensor.name[:80]}` is over the limit of "
                f"{show_size(limits.tensor_size)}. Correct its shape, "
                "or raise `tensor-size` under [limits] in the policy."
            )
    return graph


def _with_weights(session: Session, network: Network, version: Version) -> Network:
    """Count the `.ptd` files that have a program's weights. One of its own name is tried first."""
    graph = need(network.graph)
    if not (graph.program and graph.program.keys):
        return network
    from mlia_gate.formats.executorch import container

    wanted, size, stem = set(graph.program.keys), graph.size, table.stems(version.file.path)[0]
    for file in sorted(version.weights, key=lambda file: table.stems(file.path)[0] != stem):
        try:
            held = container.keys(data := file.read(session.limits.model_size)) if wanted else set()
        except READ_ERRORS as error:
            why = Unknown.of(error)
            raise Unknown(why.cause, f"`{os.path.basename(file.path)}`: {why}") from None
        if wanted & held:
            wanted, size = wanted - held, size + len(data)
    if wanted:
        raise GateError(
            f"it needs weights, and no `.ptd` beside it has {some(sorted(wanted), 2)}. "
            "Put the file that the export wrote into its folder."
        )
    return replace(network, graph=replace(graph, size=size))


def _request(session: Session, version: Version) -> Convert:
    most, data = session.limits.model_size, version.calibration
    model = version.file.snapshot(most, session.scratch)
    if not installed.tensorflow_version():
        how = installed.how_to_add("tensorflow")
        raise GateError(f"Keras files and SavedModels need TensorFlow. {how}")
    samples = need(_data(session, data, "the calibration data")) if data else None
    return Convert(model, version.quantization, samples)


def _converted(session: Session, version: Version, fact: Conversion | Unknown) -> Network:
    if isinstance(fact, Unknown):
        if fact.cause != "faulty":
            return Network(fact, conversion=fact)
        if version.borrows_data:  # which may be all that is wrong
            return Network(Unknown("unchecked", f"{fact} Commit the calibration data too."))
        return Network(fact)
    if fact.errors:
        return Network(_UNCONVERTED, conversion=fact)
    try:
        file = Snapshot(session.scratch.write(fact.tflite))
        return Network(_cached(session, file), file, fact)
    except READ_ERRORS as error:
        return Network(Unknown.of(error))
