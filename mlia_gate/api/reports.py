"""Reports that show themselves in a terminal and in a notebook."""

from typing import Self

from msgspec.structs import asdict

from mlia_gate.data import results
from mlia_gate.report import escape, explanation, terminal


class Report(results.Report, frozen=True):
    """It has the fields of the JSON, and is true only if the verdict is `pass`."""

    @classmethod
    def of(cls, report: results.Report) -> Self:
        return cls(**asdict(report))

    @property
    def passing(self) -> list[str]:
        """The models that meet the policy on every target, and in each of their totals."""
        blocked = {
            name
            for result in self.results
            if result.status in results.BLOCKING
            for name in (result.model, *(result.members or ()))
        }
        names = dict.fromkeys(result.model for result in self.results if result.members is None)
        return [] if self.errors else [name for name in names if name not in blocked]

    def __repr__(self) -> str:
        return terminal.render(self).rstrip("\n")

    def _repr_markdown_(self) -> str:
        from mlia_gate.report import markdown  # noqa: PLC0415 - it loads Jinja

        return markdown.render(self)


class Explanation(Report, frozen=True):
    """What `explain` and `diff` return. No rule was judged in it."""

    def __repr__(self) -> str:
        return explanation.render(self, colour=False).rstrip("\n")

    def _repr_markdown_(self) -> str:
        return escape.block(repr(self).split("\n"), "text")
