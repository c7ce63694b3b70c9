"""Find the models that patterns name, and what keeps them from finding all."""

import os
from collections.abc import Sequence

from msgspec import Struct

from mlia_gate.data.options import Options
from mlia_gate.data.units import some
from mlia_gate.errors import GateError, Unknown
from mlia_gate.formats import table
from mlia_gate.plan import absent, walk
from mlia_gate.policy.keys import Policy
from mlia_gate.policy.patterns import Pattern, Patterns, leave_out
from mlia_gate.system.cache import Cache
from mlia_gate.system.contents import File
from mlia_gate.system.files import encodable, is_inside

Models = dict[str, File | Unknown]  # by absolute path, which is a model's identity in a plan


class Listing(Struct):
    patterns: Patterns
    cache: Cache
    models: Models = {}  # a file that is named outright is listed even if it is missing
    taken_in: set[str] = set()  # the files that C arrays name
    plain_code: set[str] = set()  # the C files that neither hold nor take in anything
    absent: dict[str, str] = {}  # what the checkout lacks, each with the error for it
    empty: list[Pattern] = []  # the patterns that found no model
    notes: list[str] = []


def listing(policy: Policy, options: Options, named: Sequence[str] = ()) -> Listing:
    """The policy's models, or those that are named on the command line."""
    patterns = Patterns.parse(named, policy.folder, os.getcwd()) if named else policy.models
    if patterns is None:
        raise GateError(
            'the policy names no models. Add a line such as `models = ["models/*.tflite"]`, '
            "or name them on the command line."
        )
    lacking, reaching = absent.under(patterns, policy)
    found = Listing(patterns, Cache(options.cache), absent=lacking)
    unread = []
    for pattern in patterns.finding:
        start = policy.locate(pattern.prefix)
        # A pull request writes the policy, but a person may name any file outright.
        root = None if named and not is_inside(start, policy.root or "") else policy.root
        names, outright = _names(pattern, patterns, policy, check_root=not named)
        unread += [name for name in names if table.is_unread(name, outright)]
        models: Models = {}
        for path in map(policy.locate, map(table.model_name, names)):
            options.tell("Looking for models")
            if file := _located(path, root, policy, found, outright):
                models[path] = file
        found.models |= models
        if not models and pattern not in reaching:
            found.empty.append(pattern)
    _drop_parts(found, policy)
    _refuse_unread(found, policy, unread)
    found.models = dict(sorted(found.models.items()))
    return found


def _names(
    pattern: Pattern, patterns: Patterns, policy: Policy, check_root: bool
) -> tuple[list[str], bool]:
    """The files that a pattern takes, and whether it names one outright."""
    path = policy.locate(pattern.prefix)
    is_folder = os.path.isdir(path) and not os.path.lexists(f"{path}/{table.SAVED_MODEL_FILE}")
    if pattern.literal and not is_folder:
        names, outright = [pattern.text] if patterns.matches(pattern.text) else [], True
    elif check_root and policy.root and not is_inside(*map(os.path.realpath, (path, policy.root))):
        raise GateError(f"models: `{pattern.text}` leads outside the repository's files.")
    else:
        alone, files = Patterns((pattern,)), walk.files(pattern, policy.folder, policy.root)
        names, outright = [n for n in files if alone.selects(n) and patterns.selects(n)], False
    return names, outright


def _located(
    path: str, root: str | None, policy: Policy, found: Listing, outright: bool
) -> File | Unknown | None:
    """Where a model's bytes lie. None is a C file under a wildcard that holds no model."""
    file: File | Unknown | None = File(path, root)
    if table.by_name(path) is table.C_ARRAY:
        file = _array(File(path, root), policy, found) or (file if outright else None)
    if file and encodable(name := policy.name(path)) != name:
        raise GateError(f"the name of `{encodable(name)}` is not UTF-8. Rename the file.")
    return file


def _array(file: File, policy: Policy, found: Listing) -> File | Unknown | None:
    from mlia_gate.plan import arrays  # compiling its expressions would slow other runs by 5%

    def on_disk(path: str) -> File | None:
        return File(path, file.root) if os.path.isfile(path) else None

    top = file.root or os.path.commonpath([policy.folder, os.path.dirname(file.path)])
    try:
        carriers = arrays.carriers(file, on_disk, top, found.cache) if on_disk(file.path) else []
        if carriers is None:
            found.plain_code.add(file.path)
        found.taken_in |= {carrier.path for carrier in carriers or ()}
        return arrays.only(carriers, policy.folder)
    except GateError as error:
        remedy = f"Name each model's own file, and {leave_out(policy.name(file.path))}."
        return Unknown("unchecked", f"{error} {remedy}")


def _drop_parts(found: Listing, policy: Policy) -> None:
    """The bare numbers that a listed C file includes are that file's model, and not a second."""
    outright = {policy.locate(pattern.text) for pattern in found.patterns.finding}
    for path, file in list(found.models.items()):
        part = file.path if isinstance(file, File) else path
        if part != path and part not in outright and table.by_name(part) is table.C_ARRAY:
            found.models.pop(part, None)


def _refuse_unread(found: Listing, policy: Policy, names: list[str]) -> None:
    """A model in another format is an error, unless it lies beside the one that is checked."""

    def place(path: str) -> tuple[str, str]:
        return os.path.dirname(path), table.stems(path)[0]

    paths = {policy.locate(name): name for name in sorted(names)}
    checked = {place(path) for path in found.models if path not in paths} if paths else set()
    beside, outright = [], {pattern.text for pattern in found.patterns.finding}
    for path, name in paths.items():
        if place(path) in checked and name not in outright:
            del found.models[path]
            beside.append(name)
        else:
            found.models[path] = Unknown(
                "unchecked", f"{table.why_unread(name)}, or {leave_out(name)}."
            )
    if beside:
        found.notes.append(f"Not read, as a model of the same name is checked: {some(beside)}.")
