"""Find the team's models, and learn what ties each to its firmware."""

import os
import posixpath
import re
from collections.abc import Collection, Iterator

from msgspec import Struct
from msgspec.structs import replace

from mlia_gate.advise.first_policy import covering
from mlia_gate.advise.first_policy.repository import TOP, Repository, holds, is_others, nearest
from mlia_gate.data.graph import Graph
from mlia_gate.data.options import Options
from mlia_gate.errors import READ_ERRORS, Unknown
from mlia_gate.formats import eon, table
from mlia_gate.formats.c import array
from mlia_gate.formats.c.declaration import Declaration
from mlia_gate.measure import loading
from mlia_gate.measure.session import Session
from mlia_gate.plan.definers import PROJECT_FILE
from mlia_gate.plan.inspector import Inspector
from mlia_gate.plan.inventory import inventory
from mlia_gate.plan.make import make
from mlia_gate.plan.model_file import ModelFile
from mlia_gate.plan.plan import Model, Source, Version
from mlia_gate.plan.walk import DVC_SUFFIX
from mlia_gate.policy.keys import Policy
from mlia_gate.policy.patterns import Patterns
from mlia_gate.rules.subject import Network
from mlia_gate.system.files import text_of


class Candidate(Struct, frozen=True, eq=False):
    """A model that the policy is to check."""

    name: str
    graph: Graph
    digest: str  # of the model's own bytes
    is_built: bool  # git ignores it
    code: str  # of a C file, without the model's bytes
    symbols: frozenset[str]  # by which other code gets at it, as `name` and as `scope::name`
    usual_source: str | None  # the one that the gate finds unless it is told. Empty for a tie

    @property
    def is_array(self) -> bool:
        return table.by_name(self.name) is table.C_ARRAY

    @property
    def is_compiled(self) -> bool:
        return self.graph.from_vela or self.graph.is_final

    @property
    def file_name(self) -> str:
        return posixpath.basename(self.name)

    @property
    def folder(self) -> str:
        return posixpath.dirname(self.name)


def nearest_models(models: Collection[Candidate], to: str) -> list[Candidate]:
    names = nearest((model.name for model in models), to)
    return [model for model in models if model.name in names]


def find(repository: Repository, options: Options) -> tuple[list[Candidate], dict[str, str]]:
    """Return the models that can be checked, and why each other one is left out."""
    inspector, ignored = Inspector(options), repository.ignored()
    products = list(_build_products(repository, ignored))
    files, left_out = _files(repository, products, inspector)
    for name, file in files.items():
        is_ignored = name not in products and any(holds(one.rstrip("/"), name) for one in ignored)
        if why := _why_left_out(repository, name, file, is_ignored):
            left_out[name] = why
    names = [name for name in files if name not in left_out]
    if not names:
        return [], left_out

    # Each model must have a rule, though none is judged here.
    listing = replace(repository.policy, models=covering.exactly(names), rules={"inputs": ()})
    plan = make(listing, options, repository.tree)
    versions = [model.head for model in plan.models if isinstance(model.head, Version)]
    with Session(plan.resources, options) as session:
        networks = loading.load(session, versions)
    candidates = []
    for model in plan.models:
        network = networks[model.head] if isinstance(model.head, Version) else Network(model.head)
        if isinstance(network.graph, Unknown):
            left_out[model.name] = str(network.graph)
            continue
        code = _outline(files[model.name], inspector)
        candidate = Candidate(
            name=model.name,
            graph=network.graph,
            digest=network.file.digest if network.file else "",
            is_built=model.name in products,
            code=code,
            symbols=frozenset(_symbols(model, code)),
            usual_source=_usual_source(model),
        )
        candidates.append(candidate)
    return _without_built_copies(candidates, left_out), left_out


def _files(
    repository: Repository, products: Collection[str], inspector: Inspector
) -> tuple[dict[str, ModelFile], dict[str, str]]:
    """Return the models' files, and the paths that the checkout lacks."""
    policy = repository.policy
    outside = [f"!{pattern}" for pattern in covering.without(repository, [TOP])]
    items = Patterns.parse(["**", *outside], policy.folder).items + covering.exactly(products).items
    found = inventory(repository.tree, replace(policy, models=Patterns(items)), inspector)
    files = {policy.name(path): file for path, file in found.models.items()}
    return files, {policy.name(path): "it is not checked out" for path in found.absent}


def _why_left_out(repository: Repository, name: str, file: ModelFile, is_ignored: bool) -> str:
    if not repository.is_own(name):
        return "it is a test's"
    if is_ignored:
        return "git ignores it, and no project names it"
    if file.format is table.UNREAD:
        return eon.WHY_UNREAD if table.by_name(name) is table.C_ARRAY else table.why_unread(name)
    return str(file.file) if isinstance(file.file, Unknown) else ""


def _build_products(repository: Repository, ignored: list[str]) -> Iterator[str]:
    """Yield the `.tflite` and `.pte` files that git ignores, where a project names their place."""
    found = {name: list(_binaries(repository.policy, name)) for name in ignored}
    found = {name: models for name, models in found.items() if models}
    scripts = repository.matching(PROJECT_FILE) if found else []
    words = {word for name in scripts for word in re.findall(r"\w[\w.+-]*", repository.code(name))}
    tracked = set(repository.names)
    for name, models in found.items():
        place = name.rstrip("/")
        is_named = posixpath.basename(place) in words
        is_in_a_named_folder = (
            place == name and posixpath.basename(posixpath.dirname(name)) in words
        )
        if is_named or is_in_a_named_folder or place + DVC_SUFFIX in tracked:
            yield from models


def _binaries(policy: Policy, ignored: str) -> Iterator[str]:
    """Yield the models in an ignored file or folder, past what the build has only downloaded."""
    if table.by_name(ignored) in table.BINARIES:
        yield ignored
    for folder, children, files in os.walk(policy.locate(ignored)):
        is_environment = "pyvenv.cfg" in files
        children[:] = [] if is_environment else sorted(c for c in children if not is_others(c))
        names = (policy.name(os.path.join(folder, file)) for file in sorted(files))
        yield from (
            name for name in names if table.by_name(name) in table.BINARIES and name.isprintable()
        )


def _without_built_copies(candidates: list[Candidate], left_out: dict[str, str]) -> list[Candidate]:
    """Drop what a build only copies from a model in git. Checking it would need that build."""
    in_git = {model.digest: model.name for model in candidates if not model.is_built}
    copies = [model for model in candidates if model.is_built and model.digest in in_git]
    left_out |= {model.name: f"the build copies it from {in_git[model.digest]}" for model in copies}
    return [model for model in candidates if model not in copies]


def _outline(file: ModelFile, inspector: Inspector) -> str:
    try:
        return text_of(array.outline(file.code.read(8 << 30), inspector.cache)) if file.code else ""
    except READ_ERRORS:
        return ""


def _symbols(model: Model, code: str) -> Iterator[str]:
    """Yield an array's name, and those of the functions and pointers that hand it out."""
    yield from (f"g{name}Data" for name in re.findall(r"\bINCBIN\s*\(\s*(\w+)", code))
    if not isinstance(model.declaration, Declaration):
        return
    own = model.declaration.name
    functions = re.findall(rf"(\w+)\s*\([^()]*\)\s*\{{[^{{}}]*\breturn\b[^{{}};]*\b{own}\b", code)
    pointers = re.findall(rf"(\w+)\s*=\s*&?{own}\b", code)
    scopes = re.findall(r"\bnamespace\s+(?:\w+::)*(\w+)\s*\{", code.partition(array.MODEL)[0])
    for name in (own, *functions, *pointers):
        yield name
        yield from (f"{scope}::{name}" for scope in scopes[-1:])


def _usual_source(model: Model) -> str | None:
    if isinstance(model.source, Source):
        return model.source.name
    return None if model.source is None else ""
