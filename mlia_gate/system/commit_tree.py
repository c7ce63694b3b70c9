"""A git commit as a tree, through its symlinks and into its submodules."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterable

from mlia_gate.errors import GateError, Unknown
from mlia_gate.system import git
from mlia_gate.system.commit import Commit, Node
from mlia_gate.system.contents import File
from mlia_gate.system.files import is_inside, relative
from mlia_gate.system.tree import Listing, Tree

_MOST_LINKS = 40  # that one path may lead through


class CommitTree(Tree):
    """A file that is the same on the disk is given as that one, so it is read and measured once.

    What a sparse checkout leaves out is left out here too.
    """

    def __init__(self, commit: Commit) -> None:
        self.commit, self.root = commit, commit.root
        self._unreachable: dict[str, Unknown] = {}  # the submodules whose commit the clone lacks
        self._loaded: set[str] = set()  # the top-level names that git has listed
        self._nodes: dict[str, Node] = {}
        self._children: dict[str, set[str]] = defaultdict(set)  # by folder
        self._unchanged: set[str] = set()
        self._link_targets: dict[str, bytes] = {}  # by the link's object
        self._submodules: dict[str, CommitTree | None] = {}

    def load(self, paths: Iterable[str]) -> None:
        """List what lies under the top-level names of these paths, with one round of git calls."""
        if "." in self._loaded:
            return
        tops = [top for top in git.top_names(self.root, paths) if top not in self._loaded]
        if not tops:
            return
        tops = git.within_reason(tops)
        self._loaded.update(tops)
        nodes = self.commit.nodes(tops)
        for path, is_submodule in git.left_out(self.root, tops):
            if not is_submodule:
                nodes.pop(path, None)
        self._nodes |= nodes
        self._unchanged |= self.commit.unchanged(tops) if nodes else set()
        for path in nodes:
            self._add_to_its_folder(path)

    def _add_to_its_folder(self, path: str) -> None:
        folder, name = os.path.split(path)
        if folder not in self._children and folder != self.root:
            self._add_to_its_folder(folder)
        self._children[folder].add(name)

    def listing(self, folder: str, follow_links: bool = True) -> Listing | None:
        if (resolved := self._resolve(folder)) is None:
            return None
        tree, folder = resolved
        if folder not in tree._children:
            return None
        listing = Listing([], [])
        start = os.path.join(folder, "")
        for name in tree._children[folder]:
            node = tree._nodes.get(path := start + name)
            if node and node.mode == git.SYMLINK and follow_links:
                is_folder = tree.listing(path, follow_links=False) is not None
            else:
                is_folder = node is None or node.mode == git.SUBMODULE
            (listing.folders if is_folder else listing.files).append(name)
        return listing

    def files(self, paths: Collection[str]) -> dict[str, File | Unknown]:
        self.load(paths)
        found: dict[str, File | Unknown] = {}
        to_compare: dict[CommitTree, dict[str, str]] = defaultdict(dict)
        for path in paths:
            if self._is_unchanged(path):
                found[path] = File(path, self.root)
            elif resolved := self._resolve(path):
                tree, real_path = resolved
                to_compare[tree][path] = real_path
            elif why := self.why_unreachable(path):
                found[path] = why
        for tree, real_paths in to_compare.items():
            for path, file in tree._stored_files(real_paths).items():
                on_disk = File(path, self.root)
                is_same = tree._is_unchanged(path) or file.equals(on_disk)
                found[path] = on_disk if is_same else file
        return found

    def paths(self) -> list[str]:
        self.load([self.root])
        return list(self._nodes)

    def why_unreachable(self, path: str) -> Unknown | None:
        """Explain why this tree cannot tell what it has at a path, if that is so."""
        self._resolve(path)
        real = os.path.realpath(path)
        for folder, why in self._unreachable.items():
            if is_inside(real, folder):
                return why
        inner = (tree.why_unreachable(real) for tree in self._submodules.values() if tree)
        return next(filter(None, inner), None)

    def _is_unchanged(self, path: str) -> bool:
        return path in self._unchanged and path in self._nodes and not self._is_special(path)

    def _is_special(self, path: str) -> bool:
        return self._nodes[path].mode in (git.SYMLINK, git.SUBMODULE)

    def _stored_files(self, real_paths: dict[str, str]) -> dict[str, File]:
        """Return the file or folder at each path, given where its symlinks lead."""
        members = {path: self._oids_under(path, real) for path, real in real_paths.items()}
        blobs = self.commit.blobs({path: oid for oids in members.values() for path, oid in oids})
        return {
            path: File(path, None, tuple(blobs[member] for member, _ in oids))
            for path, oids in members.items()
            if oids
        }

    def _oids_under(self, path: str, real: str) -> list[tuple[str, str]]:
        if real in self._nodes:
            return [] if self._is_special(real) else [(path, self._nodes[real].oid)]
        found = []
        for name in sorted(self._children.get(real, ())):
            found += self._oids_under(os.path.join(path, name), os.path.join(real, name))
        return found

    def _resolve(self, path: str, links: int = _MOST_LINKS) -> "tuple[CommitTree, str] | None":
        """Follow symlinks and enter submodules. Return the tree and the path that this leads to."""
        if not is_inside(path, self.root) or links < 0:
            return None
        self.load([path])
        current, steps = self.root, relative(path, self.root).split("/")
        while steps and steps != ["."]:
            current = os.path.join(current, steps.pop(0))
            node = self._nodes.get(current)
            if node and node.mode == git.SYMLINK:
                target = os.path.join(os.path.dirname(current), self._link_target(node), *steps)
                return self._resolve(os.path.normpath(target), links - 1)
            if node and node.mode == git.SUBMODULE:
                inner = self._submodule(current, node.oid)
                return inner._resolve(path, links) if inner else None
        return self, current

    def _link_target(self, link: Node) -> str:
        if link.oid not in self._link_targets:
            oids = {node.oid for node in self._nodes.values() if node.mode == git.SYMLINK}
            self._link_targets = self.commit.contents(oids)
        return os.fsdecode(self._link_targets[link.oid])

    def _submodule(self, folder: str, oid: str) -> "CommitTree | None":
        """Return a submodule's tree, or None if it is not checked out or lacks that commit."""
        if folder not in self._submodules:
            self._submodules[folder] = None
            if os.path.exists(os.path.join(folder, ".git")):
                try:
                    self._submodules[folder] = self._open_submodule(folder, oid)
                except GateError as error:
                    self._unreachable[folder] = Unknown.of(error)
        return self._submodules[folder]

    def _open_submodule(self, folder: str, oid: str) -> "CommitTree":
        if git.commit_of(folder, oid) is None:
            name = relative(folder, self.root)
            raise GateError(
                f"the base's commit of the submodule `{name}` is not in this clone. "
                f"Run `git -C {name} fetch origin {oid}`."
            )
        return CommitTree(Commit(folder, oid))
