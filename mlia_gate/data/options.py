"""What a run is asked to do, apart from its policy."""

from collections.abc import Callable, Sequence

from msgspec import Struct

Progress = Callable[[str], None]  # is told what goes on, a few times a second


class Commit(Struct, frozen=True):
    """What the hook is asked about. Paths are absolute."""

    touched: frozenset[str]
    everything: bool  # every model may be affected, as when the policy changes
    tracked: frozenset[str] | None  # all that the commit will hold; None outside git
    merged: tuple[str, ...]  # the other parents of a merge
    firmware: bool  # it may touch a file that a limit comes from, or a header of an array


class Options(Struct, frozen=True, kw_only=True):
    models: Sequence[str] = ()  # these replace the policy's list
    targets: Sequence[str] = ()
    base: str | None = None
    base_policy: bool = False
    shard: tuple[int, int] | None = None
    commit: Commit | None = None
    what_if: bool = False
    figures: bool = True  # measure all of them, not only those that the rules need
    cache: bool = True
    jobs: int | None = None
    progress: Progress | None = None

    def tell(self, what: str) -> None:
        if self.progress:
            self.progress(what)
