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
from mlia_gate.formats import dvc, networks, table
from mlia_gate.formats.c import array
from mlia_gate.formats.executorch import container
from mlia_gate.measure.requests import Convert
from mlia_gate.measure.session import Session
from mlia_gate.plan.plan import Version
from mlia_gate.rules.subject import Network, need
from mlia_gate.system.contents import File, Snapshot
from mlia_gate.system.files import relative, working_folder

_TEXT_PER_BYTE = 8  # in a C array
_UNCONVERTED = Unknown("inapplicable", "`converts-to-tflite` failed")


def load(session: Session, versions: Iterable[Version]) -> dict[Version, Network]:
    """Read or convert each version. One that cannot be loaded has an Unknown for its graph."""
    loaded: dict[Version, Network] = {}
    conversions: dict[Version, Convert] = {}
    for version in dict.fromkeys(versions):
        session.options.tell("Reading the models")
        try:
            _require_as_in_dvc(session, version)
            if version.format.converted:
                conversions[version] = _conversion_request(session, version)
            else:
                loaded[version] = _read_version(session, version)
        except READ_ERRORS as error:
            loaded[version] = Network(Unknown.of(error))

    facts = session.fetch(conversions.values(), preload="convert.preload")
    # An old version that never had calibration data does without today's, if that does not fit.
    for version, request in conversions.items():
        if version.borrows_data == "unnamed" and _is_faulty(facts[request]):
            conversions[version] = replace(request, calibration=None)
    facts |= session.fetch({*conversions.values()} - facts.keys(), preload="convert.preload")
    for version, request in conversions.items():
        network = _converted(session, version, facts[request])
        loaded[version] = replace(network, unconverted=request.model)
    return loaded


def data(session: Session, what: str, file: File | Unknown) -> Snapshot | Unknown:
    """Open the samples or the calibration data, which messages call `what`."""
    if isinstance(file, Unknown):
        return file
    try:
        return file.snapshot(session.resources.model_size, session.scratch)
    except READ_ERRORS as error:
        name = relative(file.path, file.root or working_folder())
        return Unknown("unchecked", f"{what} `{name}`: {Unknown.of(error)}")


def _require_as_in_dvc(session: Session, version: Version) -> None:
    """Raise if a file is another version than its `.dvc` file records."""
    pointer, file = version.pointer, version.file
    if pointer is None or file.is_folder:
        return
    most = session.resources.model_size * (_TEXT_PER_BYTE if version.format.is_text else 1)
    if dvc.differs(pointer.read_named(), file.read(most)):
        raise GateError(
            f"`{relative(file.path, working_folder())}` is not the file that its `.dvc` file "
            "records. Run `dvc checkout` there to get that one, or `dvc add` to keep this one."
        )


def _read_version(session: Session, version: Version) -> Network:
    most, scratch, file = session.resources.model_size, session.scratch, version.file
    if version.format.is_text:
        model = array.contents(file.read(_TEXT_PER_BYTE * most), session.cache)
        file = File(scratch.write(model), None)
    snapshot = file.snapshot(most, scratch)
    read = _read_graph if version.format.is_quick else _cached_graph
    graph = read(session, snapshot)
    if graph.program and graph.program.keys:
        weights = _size_of_weights(session, version, set(graph.program.keys))
        graph = replace(graph, size=graph.size + weights)
    return Network(graph, snapshot)


def _cached_graph(session: Session, file: Snapshot) -> Graph:
    resources = session.resources
    key = session.cache.key("graph", file, resources.operators, resources.tensor_size)
    if entry := session.cache.get(key):
        return msgspec.msgpack.decode(entry, type=Graph)
    graph = _read_graph(session, file)
    session.cache.put(key, msgspec.msgpack.encode(graph))
    return graph


def _read_graph(session: Session, file: Snapshot) -> Graph:
    resources = session.resources
    graph = networks.read(file.read(), resources.operators)
    for tensor in (tensor for subgraph in graph.subgraphs for tensor in subgraph.tensors):
        if tensor.size > resources.tensor_size:
            raise GateError(
                f"the tensor `{tensor.name[:80]}` is over the limit of "
                f"{show_size(resources.tensor_size)}. Correct its shape, "
                "or raise `tensor-size` under [limits] in the policy."
            )
    return graph


def _size_of_weights(session: Session, version: Version, wanted: set[str]) -> int:
    """Add up the `.ptd` files that have these keys. One of the program's own name comes first."""
    size, stem = 0, table.stems(version.file.path)[0]
    for file in sorted(version.weights, key=lambda file: table.stems(file.path)[0] != stem):
        try:
            contents = file.read(session.resources.model_size)
            held = container.keys(contents)
        except READ_ERRORS as error:
            why = Unknown.of(error)
            raise Unknown(why.cause, f"`{os.path.basename(file.path)}`: {why}") from None
        if wanted & held:
            wanted, size = wanted - held, size + len(contents)
        if not wanted:
            return size
    if why_missing := version.missing_weights:
        raise Unknown(why_missing.cause, f"it needs weights, and {why_missing}")
    raise GateError(
        f"it needs weights, and no `.ptd` beside it has {some(sorted(wanted), 2)}. "
        "Put the file that the export wrote into its folder."
    )


def _conversion_request(session: Session, version: Version) -> Convert:
    model = version.file.snapshot(session.resources.model_size, session.scratch)
    if not installed.tensorflow_version():
        how = installed.how_to_add("tensorflow")
        raise GateError(f"Keras files and SavedModels need TensorFlow. {how}")
    calibration = version.calibration
    samples = need(data(session, "the calibration data", calibration)) if calibration else None
    return Convert(model, version.quantization, samples)


def _is_faulty(fact: Conversion | Unknown) -> bool:
    return isinstance(fact, Unknown) and fact.cause == "faulty"


def _converted(session: Session, version: Version, fact: Conversion | Unknown) -> Network:
    if isinstance(fact, Unknown):
        if not _is_faulty(fact):
            return Network(fact, conversion=fact)
        if version.borrows_data == "uncommitted":  # today's data may be all that is wrong
            return Network(Unknown("unchecked", f"{fact} Commit the calibration data too."))
        return Network(fact)
    if fact.errors:
        return Network(_UNCONVERTED, conversion=fact)
    try:
        file = Snapshot(session.scratch.write(fact.tflite))
        return Network(_cached_graph(session, file), file, fact)
    except READ_ERRORS as error:
        return Network(Unknown.of(error))
