"""mlia-gate extract"""

import argparse
import os

from mlia_gate.advise import explain
from mlia_gate.data.options import Options
from mlia_gate.errors import GateError
from mlia_gate.formats import table
from mlia_gate.measure import loading
from mlia_gate.measure.session import Session
from mlia_gate.plan.plan import Version
from mlia_gate.policy import load
from mlia_gate.rules.subject import need
from mlia_gate.system.files import write_atomically


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("array", metavar="ARRAY", help="a C file that holds or takes in a model")
    parser.add_argument("output", metavar="FILE", help="the `.tflite` or the `.pte` to write")


def run(args: argparse.Namespace) -> int:
    if table.by_name(args.output) not in table.BINARIES or os.path.isdir(args.output):
        raise GateError(f"`{args.output}` is not the name of a `.tflite` or a `.pte` file.")
    options = Options(models=[args.array])
    plan = explain.plan_for(load.find(None, have_models=True), options)
    try:
        with Session(plan.resources, options) as session:
            model = _bytes_of(session, need(plan.models[0].head))
    except GateError as error:
        raise GateError(f"`{args.array}`: {error}") from None
    write_atomically(args.output, model)
    print(f"Wrote {args.output}.")
    return 0


def _bytes_of(session: Session, version: Version) -> bytes:
    """Return the bytes of a model. It raises if they are not those of a whole one."""
    if version.format.converted:
        raise GateError("it holds no `.tflite`. Export one from it.")
    network = loading.load(session, [version])[version]
    need(network.graph)
    assert network.file
    return network.file.read()
