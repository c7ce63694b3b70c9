"""What a run is asked to do, and what it may spend on that."""

from collections.abc import Callable, Sequence

from msgspec import Struct

Progress = Callable[[str], None]  # is told what goes on, a few times a second


class Resources(Struct, frozen=True):
    """What the gate itself may spend, from the policy's [limits]. Times are in milliseconds."""

    model_size: int = 1 << 30
    tensor_size: int = 1 << 30
    operators: int = 100_000
    time: float = 600_000  # for one engine on one model
    memory: int = 8 << 30
    what_if_time: float = 120_000  # for a whole run


class Candidate(Struct, frozen=True):
    """A model that is tried under a name of its own, in place of the file that has that name."""

    name: str
    file: str  # where it lies
    is_copy: bool = False  # the gate wrote it there, from memory
    fault: str = ""  # why it could not be written there


class Options(Struct, frozen=True, kw_only=True):
    models: Sequence[str] = ()  # these replace the policy's list
    candidates: Sequence[Candidate] = ()  # and so do these
    old: Candidate | None = None  # the old version of the one model that is named
    targets: Sequence[str] = ()
    base: str | None = None  # a git commit
    base_dir: str | None = None
    accepted: Sequence[str] = ()  # more commits: a model as one of them has it has not changed
    base_policy: bool = False
    shard: tuple[int, int] | None = None
    what_if: bool = False
    figures: bool = True  # measure all of them, not only those that the rules need
    cache: bool = True
    jobs: int | None = None
    progress: Progress | None = None
    while_idle: Callable[[], None] | None = None  # it may be called while the last jobs run

    def tell(self, what: str) -> None:
        if self.progress:
            self.progress(what)
