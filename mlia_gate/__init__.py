"""A merge check for neural networks that ship on Arm."""

import os
from collections.abc import Iterable

TYPE_CHECKING = False  # importing `typing` here would slow every command, `--version` too
if TYPE_CHECKING:
    from mlia_gate.data.results import Report

__version__ = "0.2.0"
__all__ = ["__version__", "check"]

_Path = str | os.PathLike[str]


def check(
    models: _Path | Iterable[_Path] = (),
    *,
    policy: _Path | None = None,
    targets: str | Iterable[str] = (),
    base: str | None = None,
    base_policy: bool = False,
    shard: tuple[int, int] | str | None = None,
    what_if: bool = False,
    figures: bool = True,
    cache: bool = True,
    jobs: int | None = None,
) -> "Report":
    """Do what `mlia-gate check` does, and return the report that it renders.

    A bad policy does not raise: the verdict is `error`, and `errors` has the cause.
    With `figures=False`, only what the rules need is measured, which is quicker.
    """
    from msgspec.structs import replace

    from mlia_gate import checking
    from mlia_gate.data.options import Options
    from mlia_gate.data.results import error_report
    from mlia_gate.data.units import parse_shard
    from mlia_gate.errors import GateError
    from mlia_gate.policy import load

    paths = [models] if isinstance(models, str | os.PathLike) else models
    named = [os.fspath(path) for path in paths]
    names = [targets] if isinstance(targets, str) else list(targets)
    options = Options(
        models=named,
        targets=names,
        base=base,
        base_policy=base_policy,
        what_if=what_if,
        figures=figures,
        cache=cache,
        jobs=jobs,
    )
    try:
        if shard is not None:
            text = shard if isinstance(shard, str) else "/".join(map(str, shard))
            options = replace(options, shard=parse_shard(text))
        path = None if policy is None else os.fspath(policy)
        return checking.check(load.find(path, bool(named)), options)
    except (GateError, OSError) as error:
        return error_report(str(error))
