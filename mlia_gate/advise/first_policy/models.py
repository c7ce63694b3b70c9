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
from mlia_gate.errors import READ_ERRORS, GateError, Unknown
from mlia_gate.formats import eon, table
from mlia_gate.formats.c import array
from mlia_gate.formats.c.findings import Declaration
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
from mlia_gate.system import lfs
from mlia_gate.system.contents import File
from mlia_gate.system.files import read_bytes, text_of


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
    products = list(_build_products(repository, ignored, inspector))
    files, left_out = _files(repository, products, inspector)
    for name, file in files.items():
        _require_its_bytes(name, file)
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
    outside = covering.without(repository, [TOP])
    items = Patterns.parse(["**", *outside], policy.folder).items + covering.exactly(products).items
    found = inventory(repository.tree, replace(policy, models=Patterns(items)), inspector)
    files = {policy.name(path): file for path, file in found.models.items()}
    return files, {policy.name(path): "it is not checked out" for path in found.absent}


def _require_its_bytes(name: str, file: ModelFile) -> None:
    """Refuse a model that only has not been pulled. A policy would leave it out for good."""
    if file.presence == "in-dvc":
        raise GateError(f"`{name}` is kept in DVC. Run `dvc pull` first.")
    is_small = isinstance(file.file, File) and file.file.size < lfs.POINTER_SIZE
    if is_small and os.path.isfile(file.holder) and lfs.is_pointer(read_bytes(file.holder)):
        raise GateError(f"`{name}` is a pointer of Git LFS. Run `git lfs pull` first.")


def _why_left_out(repository: Repository, name: str, file: ModelFile, is_ignored: bool) -> str:
    if not repository.is_own(name):
        return "it is a test's"
    if is_ignored:
        return "git ignores it, and no project names it"
    if file.format is table.UNREAD:
        return eon.WHY_UNREAD if table.by_name(name) is table.C_ARRAY else table.why_unread(name)
    return str(file.file) if isinstance(file.file, Unknown) else ""


def _build_products(
    repository: Repository, ignored: list[str], inspector: Inspector
) -> Iterator[str]:
    """Yield the models that git ignores, where a project names their place."""
    scripts = repository.matching(PROJECT_FILE) if ignored else []
    words = {word for name in scripts for word in re.findall(r"\w[\w.+-]*", repository.code(name))}
    pointers = {name for name in repository.names if name.endswith(DVC_SUFFIX)}
    for name in ignored:
        place = name.rstrip("/")
        is_a_file = name == place
        steps = place.split("/")[-2 if is_a_file else -1 :]  # a file goes by its folder too
        if not words.isdisjoint(steps) or place + DVC_SUFFIX in pointers:
            files = [place] if is_a_file else _files_in(repository.policy, place)
            yield from (
                file for file in files if _holds_a_model(repository.policy, file, inspector)
            )


def _files_in(policy: Policy, ignored: str) -> Iterator[str]:
    """Yield the files of an ignored folder, past what the build has only downloaded."""
    for folder, children, files in os.walk(policy.locate(ignored)):
        is_environment = "pyvenv.cfg" in files
        children[:] = [] if is_environment else sorted(c for c in children if not is_others(c))
        yield from (policy.name(os.path.join(folder, file)) for file in sorted(files))


def _holds_a_model(policy: Policy, name: str, inspector: Inspector) -> bool:
    if table.by_name(name) is table.C_ARRAY:
        return inspector.code_contents(File(policy.locate(name), policy.root)).holds_model
    return table.by_name(name) in table.BINARIES and name.isprintable()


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
