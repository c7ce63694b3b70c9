"""Which models a run covers."""

import hashlib
import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Sequence

from msgspec import Struct

from mlia_gate.errors import GateError
from mlia_gate.files import encodable, is_inside
from mlia_gate.policy import find
from mlia_gate.policy.patterns import Pattern, Patterns
from mlia_gate.policy.settings import Policy
from mlia_gate.results import Shard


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
    notes: tuple[str, ...] = ()
    if found.unchecked:
        names = ", ".join(f"`{name}`" for name in found.unchecked[:20])
        more = f" and {len(found.unchecked) - 20} more" if len(found.unchecked) > 20 else ""
        notes = (encodable(f"Not checked, as the gate does not read the format: {names}{more}."),)
    return Selection(found.models, patterns, bool(named), found.empty, notes)


def no_model_error(pattern: Pattern) -> str:
    return f"`{pattern.text}` finds no model. Correct the pattern, or build the models first."


def sources(models: Collection[str]) -> dict[str, list[str]]:
    """For each model named like Vela's output, the models that it may have been compiled from."""
    by_stem = defaultdict(list)
    for name in models:
        by_stem[_stem(name)].append(name)
    found = {}
    for name in models:
        stem = re.sub(r"[_.-]vela(_.*)?$", "", _stem(name), flags=re.I)
        if stem != _stem(name):
            here = posixpath.dirname(name)
            found[name] = sorted(by_stem[stem], key=lambda other: posixpath.dirname(other) != here)
    return found


def _stem(name: str) -> str:
    return re.sub(r"(?i)([._]tflite)?(\.\w+)?$", "", posixpath.basename(name), count=1)


def shard_of(selection: Selection, index: int, count: int) -> tuple[Shard, tuple[str, ...]]:
    """Deal the models out in turn. The digest tells shards of different runs apart."""
    if not 1 <= index <= count:
        raise GateError(f"there is no shard {index}/{count}. Shards count from 1.")
    plan = hashlib.sha256("\0".join(selection.models).encode()).hexdigest()[:16]
    return Shard(index, count, plan), selection.models[index - 1 :: count]
