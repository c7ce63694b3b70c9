"""The base that a run is compared with: a commit, a folder or both, and the policy that it has."""

import contextlib
import os
import re
from collections.abc import Collection

from msgspec import Struct

from mlia_gate.data.options import Options
from mlia_gate.data.units import some
from mlia_gate.errors import GateError, Unknown
from mlia_gate.policy import load
from mlia_gate.policy.keys import Policy
from mlia_gate.system import git
from mlia_gate.system.commit import Commit
from mlia_gate.system.commit_tree import CommitTree
from mlia_gate.system.files import encodable, is_inside, repository_root
from mlia_gate.system.tree import FolderTree, LayeredTree, Tree

UNREACHED = Unknown("unchecked", "the base could not be reached.")


class Base(Struct, frozen=True):
    name: str  # as reports give it
    tree: Tree  # all of it
    commit: CommitTree | None = None
    folder: FolderTree | None = None
    accepted: tuple[CommitTree, ...] = ()  # a model as one of these has it has not changed


class InvalidPolicy(GateError):
    """The base has a policy, and that is itself at fault."""


def open_base(policy: Policy, options: Options) -> Base | None:
    """Return the base that the options name. It raises if that cannot be reached."""
    folder = None if options.base_dir is None else _folder(options.base_dir, policy)
    name = os.environ.get("MLIA_GATE_BASE_NAME")
    if options.base is None:
        name = encodable(name or options.base_dir or "")
        return Base(name, folder, folder=folder) if folder else None

    root = repository_root(policy.folder)
    if root is None:
        raise GateError(
            "`--base` needs a git repository, and the policy is in none. To compare with a folder, "
            "give `--base-dir` alone."
        )
    commit = CommitTree(Commit(root, _commit_of(root, options.base)))
    accepted = tuple(CommitTree(Commit(root, oid)) for oid in options.accepted)
    starts = [pattern.prefix for pattern in policy.models.finding] if policy.models else []
    commit.load([*policy.own_files, *map(policy.locate, starts)])
    short = options.base[:7] if re.fullmatch("[0-9a-f]{40,64}", options.base) else options.base
    tree = LayeredTree(commit, folder) if folder else commit
    return Base(encodable(name or short), tree, commit, folder, accepted)


def _commit_of(root: str, ref: str) -> str:
    if commit := git.commit_of(root, ref):
        return commit
    if os.path.isdir(ref):
        raise GateError(f"`--base` takes a git commit, and `{ref}` is a folder. Use `--base-dir`.")
    if os.path.lexists(ref):
        raise GateError(
            f"`--base` takes a git commit, such as `main`, and `{ref}` is a file. To compare with "
            "a model outside git, put it into a folder under its path from the repository's root, "
            "and name that folder with `--base-dir`."
        )
    raise GateError(
        f"the base `{ref}` is not in this clone. Correct the name, or fetch it, as in "
        f"`git fetch --depth=1 origin {ref.removeprefix('origin/')}` and then "
        "`--base FETCH_HEAD`; on actions/checkout, set `fetch-depth: 0`."
    )


def _folder(given: str, policy: Policy) -> FolderTree:
    folder, root = os.path.realpath(given), policy.root or policy.folder
    if not (given and os.path.isdir(folder)):
        raise GateError(
            f"`--base-dir` takes a folder that stands for the repository's root, and `{given}` is "
            "none. Check the base out there, or unpack its models there, first."
        )
    if os.path.samefile(folder, root):
        raise GateError("`--base-dir` names the repository itself. Give it a copy of the base.")
    return FolderTree(folder, root, repository_root(policy.folder))


def find_policy(
    base: Base, head: Policy, models: Collection[str], is_to_judge: bool
) -> Policy | None:
    """Return the base's policy: the one at the same path, or else the one that lists these models.

    `is_to_judge` says that the run is to be judged by it, and not only compared with it.
    """
    if head.path and (at_same_path := _policy_at(base.tree, head.path)):
        return at_same_path
    if not (head.path or is_to_judge):
        return None
    candidates = _earlier_forms(base, head, models, is_to_judge)
    if len(candidates) > 1:
        names = some([head.name(policy.path or "") for policy in candidates])
        raise GateError(
            f"the policy on {base.name} could be any of {names}. Move one policy at a time, or "
            "merge the new one without `--base-policy`."
        )
    return candidates[0] if candidates else None


def _earlier_forms(
    base: Base, head: Policy, models: Collection[str], is_to_judge: bool
) -> list[Policy]:
    """Return the policies of the base that this one, which has a new path, is likeliest to be."""
    policies = _all_policies(base.tree, head.path or load.FILE_NAMES[0])
    listing_these = [policy for policy in policies if _lists_any(policy, models)]
    gone = [policy for policy in policies if not _is_still_a_policy(policy.path or "")]
    if moved := [policy for policy in gone if policy in listing_these]:
        return moved
    # A second policy under a name of its own loosens nothing, since the first goes on running.
    # But `--base-policy` must not let a change choose that one to be judged by.
    takes_over = is_to_judge or os.path.basename(head.path or "") in load.FILE_NAMES
    if takes_over and listing_these:
        return listing_these
    # A policy that moved together with its models lists none of them.
    return gone if head.path else []


def _lists_any(policy: Policy, models: Collection[str]) -> bool:
    if policy.models is None:  # its models are named on the command line
        return any(is_inside(path, policy.folder) for path in models)
    return any(map(policy.selects, models))


def _is_still_a_policy(path: str) -> bool:
    try:
        return load.at(path) is not None
    except GateError:
        return True


def _all_policies(tree: Tree, like: str) -> list[Policy]:
    """Return each valid policy in a file of this one's kind. Most TOML files hold none."""
    endings = ".toml", os.path.splitext(like)[1] or os.path.basename(like)
    policies = []
    for path in sorted(path for path in tree.paths() if path.endswith(endings)):
        with contextlib.suppress(InvalidPolicy):
            policies.append(_policy_at(tree, path))
    return [policy for policy in policies if policy]


def _policy_at(tree: Tree, path: str) -> Policy | None:
    """Load the policy at a path, with the files that it names as the same tree has them."""
    unreadable: list[GateError] = []

    def read(named: str) -> bytes | None:
        try:
            if file := tree.file(named):
                return file.read_named()
        except GateError as error:
            unreadable.append(error)
            raise
        # A file that it names and that the base lacks is made by the build, so today's serves.
        return None if named == path else load.disk_reader(repository_root(path))(named)

    try:
        return load.at(path, read)
    except GateError as error:
        raise (error if unreadable else InvalidPolicy(str(error))) from None
