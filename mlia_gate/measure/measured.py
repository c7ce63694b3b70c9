"""What measuring hands to judging."""

from collections.abc import Iterator

from msgspec import Struct

from mlia_gate.data.targets import Target
from mlia_gate.plan.plan import Model
from mlia_gate.rules.rule import Limit
from mlia_gate.rules.subject import Subject


class Case(Struct, frozen=True):
    """One model on one target, or on none, with its limits there."""

    subject: Subject
    limits: tuple[Limit, ...]


class Measured(Struct, frozen=True):
    model: Model
    general: Case
    on_targets: tuple[Case, ...]
    is_modified: bool = False  # it has an old version that differs

    def cases(self) -> Iterator[Case]:
        yield self.general
        yield from self.on_targets

    def on(self, target: Target) -> Case | None:
        """Return its case on the target of this name, if it is judged there."""
        for case in self.on_targets:
            if case.subject.target and case.subject.target.name == target.name:
                return case
        return None


Batch = dict[str, Measured]  # by name. Each model's source is in its batch, and so are its totals
