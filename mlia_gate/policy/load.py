"""Find a policy file, and read it."""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from mlia_gate.data.targets import BUILT_IN, DEFAULT, Target
from mlia_gate.errors import GateError, Unknown
from mlia_gate.policy import profiles, settings, tables
from mlia_gate.policy.keys import Policy, Rules
from mlia_gate.policy.tables import BadKey, Context
from mlia_gate.system.files import anchored, read_named, relative, repository_root, working_folder

FILE_NAMES = ("mlia-gate.toml", "pyproject.toml")
_LIKE_OUR_NAME = r"(?i)mlia|m[lia]{2,4}[-_. ]?gate"
_LIKE_OUR_FILE = r"(?i)\.?m[lia]{2,4}[-_. ]?gates?\.(toml|ya?ml)"


def find(path: str | None, have_models: bool) -> Policy:
    """The policy that is named, or else the nearest, or else the built-in one."""
    policy = named(path) if path else nearest(working_folder())
    if policy is None and not have_models:
        raise GateError(
            "there is no policy here and no model was named. "
            "Run `mlia-gate init` to write one, or `mlia-gate check MODEL`."
        )
    return policy or fallback(working_folder())


def absolute(path: str) -> str:
    """Return the path of a policy that is named, from its real folder."""
    folder, name = os.path.split(os.path.abspath(path))
    return os.path.join(os.path.realpath(folder), name)


def named(path: str) -> Policy:
    if policy := at(absolute(path)):
        return policy
    lack = "has no [tool.mlia-gate] table" if os.path.exists(path) else "does not exist"
    raise GateError(f"the policy `{path}` {lack}. `mlia-gate init` writes one.")


def nearest(start: str) -> Policy | None:
    return next(filter(None, map(at, candidates(start))), None)


def candidates(start: str, names: Sequence[str] = FILE_NAMES) -> Iterator[str]:
    """The places of a policy, nearest first, up to the repository's root."""
    folder, last = os.path.abspath(start), "?"
    while last:
        yield from (os.path.join(folder, name) for name in names)
        if os.path.exists(os.path.join(folder, ".git")):
            return
        folder, last = os.path.split(folder)


def fallback(folder: str) -> Policy:
    """The built-in policy, unless a file here looks as if it was meant to be one."""
    for place in map(os.path.dirname, candidates(folder, FILE_NAMES[:1])):
        names = os.listdir(place) if os.access(place, os.R_OK) else []
        for name in sorted(name for name in names if re.fullmatch(_LIKE_OUR_FILE, name)):
            name = relative(os.path.join(place, name), folder)
            raise GateError(f"`{name}` is not read. Call it `mlia-gate.toml`, or pass `--policy`.")
    return built_in(folder)


def built_in(folder: str) -> Policy:
    """An ordinary `.pte` converts its ports on the CPU, which hides its NPU ratio."""
    rules: Rules = {"min-npu-ratio": 0.9, "no-flex-ops": True, "tosa-compatible": True}
    rules["allowed-cpu-ops"] = tuple(
        f"{library}::{name}_per_tensor.out"
        for library in ("cortex_m", "quantized_decomposed")
        for name in ("quantize", "dequantize")
    )
    return Policy(
        folder,
        repository_root(folder),
        follows_compiler=True,
        only={"min-npu-ratio": "tflite", "allowed-cpu-ops": "executorch"},
        targets=(BUILT_IN[DEFAULT],),
        rules=rules,
    )


def built_in_note(targets: Sequence[Target]) -> str:
    names = ", ".join(target.name for target in targets)
    return (
        f"No policy was found, so the built-in one applies: {names}, "
        'min-npu-ratio = "90%", no-flex-ops, tosa-compatible. A `.pte` may leave only its '
        "conversions on the CPU."
    )


def at(
    path: str,
    reader: Callable[[str], bytes | None] | None = None,
    why_unbuilt: Callable[[list[str]], Unknown | None] = lambda paths: None,
) -> Policy | None:
    """Read the policy in a file, from the disk unless another reader is given."""
    if reader is None and not os.path.lexists(path):
        return None
    folder = os.path.dirname(path)
    root = repository_root(folder) or _workspace(folder)
    context = Context(folder, reader or disk_reader(root), why_unbuilt=why_unbuilt)
    try:
        table = _our_table(context.reader(path), os.path.basename(path) == "pyproject.toml")
        if table is None:
            return None
        return _refuse_idle(_read(table, context, root=root, path=path))
    except GateError as error:
        raise GateError(f"{relative(path, root or working_folder())}: {error}") from None


def of_mapping(mapping: Mapping[str, object], needs_rules: bool) -> Policy:
    """Read a policy that is given in Python. Its paths start at the working directory."""
    folder = working_folder()
    context = Context(folder, disk_reader(None))
    try:
        table = tables.from_python(mapping)
        policy = _read(table, context, root=repository_root(folder), is_from_python=True)
        return _refuse_idle(policy) if needs_rules else policy
    except GateError as error:
        raise GateError(f"the policy: {error}") from None


def _read(table: object, context: Context, **given: object) -> Policy:
    policy = tables.read(Policy, table, context, folder=context.folder, **given)
    files = frozenset(context.files)
    return replace(policy, files=files, profile_releases=context.releases, written=context.written)


def may_be_one(name: str, data: bytes) -> bool:
    """Tell whether a file with a policy's name holds one, or is meant to."""
    try:
        return _our_table(data, name == "pyproject.toml") is not None
    except GateError:
        return True


def disk_reader(root: str | None) -> Callable[[str], bytes | None]:
    return lambda path: read_named(path, root) if os.path.lexists(path) else None


def _workspace(folder: str) -> str | None:
    """Without git on the runner, a checkout on GitHub has no `.git`."""
    workspace = os.environ.get("GITHUB_WORKSPACE")
    return workspace if workspace and not relative(folder, workspace).startswith("..") else None


def waivers_table(name: str, data: bytes) -> str:
    """Return the full name of the waivers' tables in the policy file with this name and content."""
    is_under_tool = _is_under_tool(tables.parse(data), name == "pyproject.toml")
    return "tool.mlia-gate.waivers" if is_under_tool else "waivers"


def _is_under_tool(top: dict[str, Any], shared: bool) -> bool:
    return shared or list(top) == ["tool"]


def _our_table(data: bytes | None, shared: bool) -> Any:
    """A file that is shared with other tools holds a policy only under [tool.mlia-gate]."""
    if data is None or (shared and not re.search(_LIKE_OUR_NAME.encode(), data)):
        return None
    top = tables.parse(data)
    if not _is_under_tool(top, shared):
        return top
    found: dict[tuple[str, ...], Any] = {(name,): table for name, table in top.items()}
    for outer, table in top.items():
        if outer.lower() in ("tool", "tools") and isinstance(table, dict):
            found |= {(outer, name): inner for name, inner in table.items()}
    ours = found.pop(("tool", "mlia-gate"), None)
    for names in found:
        if re.search(_LIKE_OUR_NAME, names[-1]):
            raise GateError(
                f"the table [{'.'.join(names)}] is not read. Spell it [tool.mlia-gate]."
            )
    return ours


def _refuse_idle(policy: Policy) -> Policy:
    if not (settings.rules_in_use(policy) or policy.totals):
        raise BadKey("rules", 'there is no rule. Add one, such as `min-npu-ratio = "90%"`.')
    # With no target at all, `--target` may still give one.
    if settings.all_targets(policy) and (idle := settings.idle_rules(policy)):
        raise BadKey(
            f"rules.{idle[0].name}",
            "this applies to none of the targets. Add a target of the kind "
            f"{' or '.join(idle[0].targets)}, look at `on` in the overrides, or remove the rule.",
        )
    return policy


def targets(policy: Policy, names: Sequence[str]) -> list[Target]:
    """Resolve `--target`. A profile's path is given from the working directory."""
    context = Context(working_folder(), disk_reader(None), policy.profiles)
    found = {}
    for name in names:
        target = profiles.resolve(name, context)
        # A profile that the policy also names goes by the name that it has there.
        known = relative(anchored(name, policy.root or policy.folder), policy.folder)
        if policy.locate(known) in policy.files:
            target = replace(target, name=known)
        found[target.name] = target
    return list(found.values())
