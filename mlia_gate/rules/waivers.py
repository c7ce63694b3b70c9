"""A failure that a policy tolerates for a while."""

import datetime
from typing import Any

from msgspec import Struct


class Waiver(Struct, frozen=True, kw_only=True):
    model: str  # its path from the policy's folder, or the name of a total
    rule: str
    on: tuple[str, ...] | None = None
    up_to: Any = None
    reason: str
    expires: datetime.date

    @property
    def title(self) -> str:
        return f"The waiver of `{self.rule}` for `{self.model}`"

    def covers(self, rule: str, target: str | None) -> bool:
        return rule == self.rule and (self.on is None or target in self.on)
