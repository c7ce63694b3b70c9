"""Which models a run covers."""

import hashlib
import os
from collections.abc import Sequence

from msgspec import Struct

from mlia_gate.data.results import Shard
from mlia_gate.data.units import some
from mlia_gate.errors import GateError
from mlia_gate.policy import find
from mlia_gate.policy.patterns import Pattern, Patterns
from mlia_gate.policy.settings import Policy
from mlia_gate.system import git
from mlia_gate.system.files import encodable, is_inside, relative, repository_root


class Selection(Struct, frozen=True):
    models: tuple[str, ...]  # the whole list, of which a hook or a shard runs a part
    patterns: Patterns
    named: bool  # on the command line, not in the policy
    empty: tuple[Pattern, ...]
    notes: tuple[str, ...]

    def root_for(self, policy: Policy, name: str) -> str | None:
        """The folder that a model may not lead out of. A person may name any file outright."""
        outside = policy.root is not None and not is_inside(policy.locate(name), policy.root)
        return None if self.named and outside else policy.root


def select(policy: Policy, named: Sequence[str] = ()) -> Selection:
    patterns = Patterns.parse(named, policy.folder, os.getcwd()) if named else policy.models
    if patterns is None:
        raise GateError(
            'the policy names no models. Add a line such as `models = ["models/*.tflite"]`, '
            "or name them on the command line."
        )
    if not named and policy.root:
        for pattern in patterns.items:
            if not pattern.literal and not is_inside(
                os.path.realpath(policy.locate(pattern.prefix)), os.path.realpath(policy.root)
            ):
                raise GateError(f"models: `{pattern.text}` leads outside the repository's files.")
    found = find.find(patterns, policy.folder, policy.root)
    for name in found.models:
        if encodable(name) != name:
            raise GateError(f"the name of `{encodable(name)}` is not UTF-8. Rename the file.")
    notes = [
        encodable(f"{why}: {some(names)}.")
        for why, names in (
            ("Not checked, as the gate does not read the format", found.unchecked),
            ("Not searched for models, as the submodule is not checked out", found.unsearched),
        )
        if names
    ]
    return Selection(found.models, patterns, bool(named), found.empty, tuple(notes))


def no_model_error(pattern: Pattern) -> str:
    return f"`{pattern.text}` finds no model. Correct the pattern, or build the models first."


def unbuilt(policy: Policy) -> list[Pattern]:
    """The patterns for models that a build writes to an ignored folder, and has not yet."""
    if policy.models is None or policy.root is None:
        return []
    places = {p: policy.locate(p.prefix) for p in policy.models.items if not p.excludes}
    absent = {
        pattern: relative(path, policy.root)
        for pattern, path in places.items()
        if is_inside(path, policy.root) and not os.path.lexists(path)
    }
    ignored = git.ignored_folders(policy.root, absent.values()) if absent else set()
    return [pattern for pattern, folder in absent.items() if folder in ignored]


def shard_of(
    selection: Selection, policy: Policy, base: str | None, index: int, count: int
) -> tuple[Shard, tuple[str, ...]]:
    """Deal the models out in turn. The digest tells shards of different runs apart."""
    if not 1 <= index <= count:
        raise GateError(f"there is no shard {index}/{count}. Shards count from 1.")
    digest = hashlib.sha256()
    if root := repository_root(policy.folder):
        digest.update(repr([git.commit_of(root, ref) for ref in ("HEAD", base) if ref]).encode())
    for name in selection.models:
        for target, limits in policy.settings(name).limits.items():
            asked = [(limit.rule.name, limit.value) for limit in limits]
            digest.update(repr((name, target, asked)).encode())
    plan = digest.hexdigest()[:16]
    return Shard(index, count, plan), selection.models[index - 1 :: count]
