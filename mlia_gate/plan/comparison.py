"""Set a run against its base: each model's history, and the policy that the base has."""

import os
from collections.abc import Iterator

from msgspec.structs import replace

from mlia_gate.data.options import Options
from mlia_gate.data.results import Changes, Rename
from mlia_gate.errors import READ_ERRORS, GateError, ModelError, Unknown
from mlia_gate.plan import earlier, find, narrowing
from mlia_gate.plan.base import Base
from mlia_gate.plan.find import Listing, Models
from mlia_gate.plan.history import History
from mlia_gate.plan.loosened import loosened
from mlia_gate.plan.models import Comparison
from mlia_gate.policy.keys import Policy
from mlia_gate.policy.patterns import leave_out
from mlia_gate.policy.settings import samples
from mlia_gate.system.contents import File
from mlia_gate.system.files import encodable


def compare(ref: str, head: Policy, asked: Listing, whole: Listing, options: Options) -> Comparison:
    try:
        base = Base(ref, head.folder, options.commit.merged if options.commit else ())
    except GateError as error:
        if options.base_policy:  # nothing says what the rules are
            raise
        unreached = Unknown("unchecked", "the base could not be reached.")
        return Comparison(head, unreached, errors=(encodable(str(error)),))
    old, warnings, models = None, [], whole.models | asked.models
    try:
        old = earlier.policy(base, head, models, judges=options.base_policy)
    except GateError as error:
        if options.base_policy and not isinstance(error, ModelError):
            raise
        # So that its fix can merge.
        warnings.append(f"The policy on {base.name} is not valid, so it was left out: {error}")
    judge = old if old and options.base_policy else head
    before = _still_there(old, options) if old and old != head and not options.models else {}
    more = {path: before[path] for path in before if judge is old and path not in models}
    lister = replace(head, models=asked.patterns)
    history = History(base, replace(whole, models=models | more), [lister, head], old or head)
    for path in history.emptied:
        if lister.selects(path):
            more[path] = Unknown("unchecked", _emptied(head.name(path), base.name))

    def name(path: str) -> str:
        return encodable(judge.name(path))

    def is_asked(path: str) -> bool:
        return not options.models or lister.selects(path)

    renamed = [(was, new, guessed) for was, new, guessed in history.renamed if is_asked(new)]
    changes = Changes(
        base.name,
        added=tuple(map(name, filter(is_asked, history.added))),
        removed=tuple(
            name(path) for path in history.removed if is_asked(path) and path not in more
        ),
        renamed=tuple(Rename(name(was), name(new), guessed) for was, new, guessed in renamed),
    )
    weaker = list(_other_samples(base, old, head)) if old else []
    if old and (old != head or renamed):
        weaker += loosened(old, head, before, asked.models, history.was)
    changes = replace(changes, loosened=tuple(weaker))
    return Comparison(judge, history, more, changes, tuple(warnings))


def _other_samples(base: Base, old: Policy, head: Policy) -> Iterator[str]:
    """Both versions of a model run on today's samples, so easier ones would hide a loss."""
    for path in sorted(samples(old) & samples(head)):
        try:
            if (file := base.file(path)) and file.old:
                yield f"the samples in `{head.name(path)}` changed"
        except READ_ERRORS as error:
            yield f"the samples in `{head.name(path)}` may have changed: {Unknown.of(error)}"


def _still_there(old: Policy, options: Options) -> Models:
    """The models that the base's policy finds today."""
    if old.models is None:
        return {}
    found = find.listing(old, options)
    if options.commit:
        narrowing.to_commit(found, options.commit, old)
    return {
        path: file
        for path, file in found.models.items()
        if isinstance(file, File) and os.path.lexists(path)
    }


def _emptied(name: str, base: str) -> str:
    return (
        f"this file held a model on {base}, and now holds none that the gate can read. Generate it "
        f"again as a plain array of the `.tflite`. If it is no longer a model, {leave_out(name)}."
    )
