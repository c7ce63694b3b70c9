"""A failure that a policy tolerates, within bounds or for a while."""

import datetime
from typing import Any

from msgspec import Struct

from mlia_gate.rules.rule import Shortfall
from mlia_gate.rules.table import WAIVABLE

FEWEST_DIGITS = 12  # of a `sha256`


class Waiver(Struct, frozen=True, kw_only=True):
    """It covers a failure only if all that it states holds."""

    model: str  # its path from the policy's folder, or the name of a total
    rule: str
    on: tuple[str, ...] | None = None
    sha256: str | None = None  # how the digest of the model's bytes starts, in lower case
    up_to: Any = None  # for a rule with a number, a looser limit that the model has to meet
    shortfall: Shortfall | None = None  # the most that is tolerated: listed operators and `over-by`
    reason: str
    expires: datetime.date | None = None

    @property
    def title(self) -> str:
        return f"The waiver of `{self.rule}` for `{self.model}`"

    @property
    def extent(self) -> str:
        """How bad a failure may be, such as `up to GELU`. It is empty if there is no bound."""
        rule, parts = WAIVABLE[self.rule], []
        if self.up_to is not None:
            parts.append(f"up to {rule.kind.show(self.up_to)}")
        if self.shortfall and self.shortfall.operators:
            parts.append(f"up to {', '.join(self.shortfall.operators)}")
        if self.shortfall and self.shortfall.excess and rule.excess:
            parts.append(f"over by {rule.excess.show(self.shortfall.excess)}")
        return " and ".join(parts)

    def covers(self, rule: str, target: str | None) -> bool:
        return rule == self.rule and (self.on is None or target in self.on)

    def is_for_bytes(self, sha256: str | None) -> bool:
        """Tell whether it holds for a model with this digest, or with any that starts so."""
        return self.sha256 is None or (sha256 or "").startswith(self.sha256)

    def includes(self, other: "Waiver") -> bool:
        """Tell whether it tolerates all that another waiver for the same model does."""
        if self.rule != other.rule or not self.is_for_bytes(other.sha256):
            return False
        if self.expires and (other.expires is None or other.expires > self.expires):
            return False
        if self.on is not None and (other.on is None or not {*other.on} <= {*self.on}):
            return False
        if self.shortfall and not (other.shortfall and self.shortfall.includes(other.shortfall)):
            return False
        if self.up_to is None:
            return True
        looser = WAIVABLE[self.rule].kind.looser
        return other.up_to is not None and not looser(other.up_to, self.up_to)
