"""mlia-gate hook

It makes the Plan that `check` would make on the commit, and keeps the models that the commit
touches.
"""

import argparse
import functools
import os

from msgspec.structs import replace

from mlia_gate.cli import output
from mlia_gate.cli.output import Outputs
from mlia_gate.cli.pending import PendingCommit
from mlia_gate.data.options import Options
from mlia_gate.errors import GateError
from mlia_gate.formats import table
from mlia_gate.plan import narrowing
from mlia_gate.plan.make import make
from mlia_gate.policy import load
from mlia_gate.policy.keys import Policy
from mlia_gate.system.files import is_inside, working_folder


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="*", metavar="FILE", help="besides those that are staged")
    parser.add_argument("--policy", metavar="FILE", help="by default the nearest above each file")


def run(args: argparse.Namespace) -> int:
    commit = PendingCommit(args.files)
    policies = _Policies(commit)
    shares = policies.named(args.policy) if args.policy else policies.with_their_files()
    return max([_check(policy, files, commit) for policy, files in shares if files], default=0)


def _check(policy: Policy, files: list[str], commit: PendingCommit) -> int:
    """Judge what these files of the commit can affect under one policy. Return the exit code."""
    touched = narrowing.Touched(files)
    touched_models = [file for file in files if _lists(policy, file)]
    with output.progress_line() as progress:
        options = Options(
            models=() if policy.path else files,
            base=commit.base if policy.root else None,
            accepted=commit.accepted,
            figures=False,
            progress=progress,
        )
        try:
            whole = make(policy, options, commit.tree)
        except GateError:
            touches_a_model = touched_models or any(map(_looks_like_a_model, files))
            if touches_a_model or touched.reaches(policy.own_files):
                raise
            return 0  # a policy that cannot run blocks no commit that it has nothing to do with
        plan = narrowing.affected_part(whole, touched)
        plan = plan and narrowing.without_unbuilt_boards(plan)
        commit.require_on_disk({*touched_models, *(plan.files_of_verdicts if plan else ())})
        may_have_emptied_a_pattern = touched_models and whole.report.errors
        if plan is None and may_have_emptied_a_pattern:
            plan = replace(whole, models=(), totals=(), absent={})
        if plan is None:
            return 0
        plan = narrowing.without_untracked_pasts(
            plan, lambda name: commit.holds(policy.locate(name))
        )
        from mlia_gate import checking  # noqa: PLC0415 - most commits do not get here

        report = checking.carry_out(plan, options)
    return Outputs().emit(report)


def _looks_like_a_model(file: str) -> bool:
    return table.by_name(file) in (*table.BINARIES, table.KERAS, table.SAVED_MODEL)


def _lists(policy: Policy, file: str) -> bool:
    """Tell whether a policy's patterns take a file, if it holds a model."""
    if policy.models is None:
        return policy.path is None  # the built-in policy is given only models
    if table.by_name(file) is None:
        return any(pattern.text == policy.name(file) for pattern in policy.models.items)
    return policy.selects(file)


class _Policies:
    """Finds the policies that a commit's files go to."""

    def __init__(self, commit: PendingCommit) -> None:
        self._commit = commit
        self._at = functools.cache(self._load)

    def named(self, path: str) -> list[tuple[Policy, list[str]]]:
        return [(self._at(load.absolute(path)) or load.named(path), self._commit.touched)]

    def with_their_files(self) -> list[tuple[Policy, list[str]]]:
        """Give each file to every policy, unless a nearer one takes it from a higher one."""
        files = self._commit.touched
        self._commit.require_on_disk(list(filter(self._is_a_policy_elsewhere, files)))
        nearest_to = functools.cache(self._nearest_to)
        nearest = {file: nearest_to(os.path.dirname(file)) for file in files}
        models = [f for f in files if table.by_name(f) in table.BINARIES and os.path.lexists(f)]
        policies = {policy.path: policy for policy in nearest.values() if policy}
        policies |= self._tracked_policies(must_load=not all(map(nearest.get, models)))
        if not policies:
            return [(load.fallback(working_folder()), models)] if models else []
        return [
            (policy, [file for file in files if not self._takes(nearest[file], file, policy)])
            for policy in policies.values()
        ]

    def _is_a_policy_elsewhere(self, path: str) -> bool:
        """Tell whether the commit has a policy where the disk has none."""
        name = os.path.basename(path)
        if name not in load.FILE_NAMES or self._at(path):
            return False
        data = self._commit.contents(path)
        return data is not None and load.may_be_one(name, data)

    def _nearest_to(self, folder: str) -> Policy | None:
        return next(filter(None, map(self._at, load.candidates(folder))), None)

    def _tracked_policies(self, must_load: bool) -> dict[str | None, Policy]:
        """Load the repository's policies. A broken one counts if it may be a model's only one."""
        found: dict[str | None, Policy] = {}
        for path in self._commit.tracked:
            if not (path.endswith(load.FILE_NAMES) and os.path.basename(path) in load.FILE_NAMES):
                continue
            try:
                if policy := self._at(path):
                    found[path] = policy
            except GateError:
                if must_load:
                    raise
        return found

    def _takes(self, near: Policy | None, file: str, other: Policy) -> bool:
        """Tell whether a file's nearest policy takes it from another, which lies higher."""
        if near is None or near is other or not is_inside(near.folder, other.folder):
            return False
        is_its_own = file in near.own_files or _lists(near, file)
        return is_its_own and self._commit.holds(near.path or "")

    def _load(self, path: str) -> Policy | None:
        """Load a policy as the commit has it. One that is not added yet is read as it is."""
        if not (self._commit.holds(path) and os.path.lexists(path)):
            return load.at(path)
        tree = self._commit.tree

        def read(named: str) -> bytes | None:
            file = tree.file(named)
            return file.read_named() if file else None

        return load.at(path, read, tree.why_unbuilt)
