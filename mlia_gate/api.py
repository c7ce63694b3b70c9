"""The Python API."""

import os
from collections.abc import Iterable

from mlia_gate import checking
from mlia_gate.data.options import Options
from mlia_gate.data.results import Report, error_report
from mlia_gate.data.units import parse_shard
from mlia_gate.errors import GateError
from mlia_gate.policy import load

_Path = str | os.PathLike[str]


def check(
    models: _Path | Iterable[_Path] = (),
    *,
    policy: _Path | None = None,
    targets: str | Iterable[str] = (),
    base: str | None = None,
    base_dir: _Path | None = None,
    base_policy: bool = False,
    shard: tuple[int, int] | str | None = None,
    what_if: bool = False,
    figures: bool = True,
    cache: bool = True,
    jobs: int | None = None,
) -> Report:
    """Do what `mlia-gate check` does, and return the report that it renders.

    A bad policy does not raise: the verdict is `error`, and `errors` has the cause.
    With `figures=False`, only what the rules need is measured, which is quicker.
    """
    paths = [models] if isinstance(models, str | os.PathLike) else list(models)
    if shard is not None and not isinstance(shard, str):
        shard = "/".join(map(str, shard))
    try:
        options = Options(
            models=[os.fspath(path) for path in paths],
            targets=[targets] if isinstance(targets, str) else list(targets),
            base=base,
            base_dir=None if base_dir is None else os.fspath(base_dir),
            base_policy=base_policy,
            shard=None if shard is None else parse_shard(shard),
            what_if=what_if,
            figures=figures,
            cache=cache,
            jobs=jobs,
        )
        found = load.find(None if policy is None else os.fspath(policy), have_models=bool(paths))
        return checking.check(found, options)
    except (GateError, OSError) as error:
        return error_report(str(error))
