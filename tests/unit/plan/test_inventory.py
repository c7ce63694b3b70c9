"""One search lists the models of every kind of tree."""

import os
import shutil

import pytest
import zoo
from conftest import Project
from planning import dvc_pointer, found_in, head_of, names

from mlia_gate.errors import GateError
from mlia_gate.system.staged_tree import StagedTree
from mlia_gate.system.tree import FolderTree, LayeredTree, WorkingTree

FILES = {
    "models/a.tflite": zoo.GOOD,
    "models/deep/B.TFLITE": zoo.REGRESSED,
    "models/a.onnx": "exported beside it",
    "models/saved/saved_model.pb": "",
    "models/saved/variables/v.tflite": "a part of the SavedModel",
    "models/env/pyvenv.cfg": "",
    "models/env/lib/c.tflite": "in an environment",
    "src/array.cc": zoo.as_c_array(zoo.GOOD),
    "src/main.cc": "int main() {}",
    "src/takes.c": 'INCBIN(net, "blobs/net.bin");',
    "blobs/net.bin": zoo.GOOD,
    "store/real.tflite": zoo.GOOD,
}


@pytest.fixture
def repository(project):
    for name, content in FILES.items():
        project.write(name, content)
    (project.path / "models/link.tflite").symlink_to("../store/real.tflite")
    (project.path / "linked").symlink_to("store")
    project.commit()
    return project


@pytest.mark.parametrize(
    ("patterns", "expected"),
    [
        (
            ["models"],
            ["models/a.tflite", "models/deep/B.TFLITE", "models/link.tflite", "models/saved"],
        ),
        (["**/*.tflite", "!models/**"], ["store/real.tflite"]),
        (["*/real.*"], ["linked/real.tflite", "store/real.tflite"]),
        (["linked/*"], ["linked/real.tflite"]),
        (["src/*"], ["src/array.cc", "src/takes.c"]),
        (["models/saved", "src/array.cc"], ["models/saved", "src/array.cc"]),
    ],
    ids=["folder", "exclusion", "symlinked folder", "symlinked start", "C files", "named in full"],
)
def test_the_disk_a_commit_and_a_folder_give_one_inventory(
    repository, tmp_path, patterns, expected
):
    root = str(repository.path)
    copy = shutil.copytree(root, tmp_path / "copy", symlinks=True)
    for tree in (WorkingTree(root), head_of(repository), FolderTree(str(copy), root, root)):
        found = found_in(repository, *patterns, tree=tree)
        assert names(repository, found.models) == expected, tree


def test_a_model_lists_each_place_that_was_looked_at(repository):
    found = found_in(repository, "src/*")
    model = found.models[str(repository.path / "src/takes.c")]
    assert names(repository, [model.holder]) == ["blobs/net.bin"]
    assert names(repository, model.looked_at) == [
        "blobs/net.bin",
        "src/blobs/net.bin",
        "src/takes.c",
    ]
    assert names(repository, found.plain_code) == ["src/main.cc"]


@pytest.mark.parametrize("then", ["status", "add", "update-index --assume-unchanged"])
def test_a_commit_gives_the_disks_file_only_while_that_is_the_same(repository, then):
    """Git's index is the shortcut, and the bytes are the plain path."""
    repository.write("store/real.tflite", zoo.REGRESSED)
    repository.git(*then.split(), "store/real.tflite")
    os.utime(repository.path / "models/a.tflite")
    tree = head_of(repository)
    for name in ("models/a.tflite", "store/real.tflite", "models/link.tflite", "src/array.cc"):
        file = tree.file(str(repository.path / name))
        committed = zoo.GOOD if name.endswith("tflite") else FILES[name].encode()
        assert file.read(1 << 20) == committed
        assert bool(file.blobs) == ((repository.path / name).read_bytes() != committed)


def test_a_folder_supplies_what_a_commit_lacks(repository, tmp_path):
    other = Project(tmp_path / "other")
    other.write("models/a.tflite", zoo.REGRESSED), other.write("models/built.tflite", zoo.GOOD)
    root = str(repository.path)
    tree = LayeredTree(head_of(repository), FolderTree(str(other.path), root, root))
    models = found_in(repository, "models/*.tflite", tree=tree).models
    assert models[f"{root}/models/a.tflite"].file.read(1 << 20) == zoo.GOOD
    assert models[f"{root}/models/built.tflite"].file.root == str(other.path)


def test_what_dvc_has_not_pulled_is_not_taken_for_nothing(project):
    project.write("m/a.tflite.dvc", dvc_pointer("a.tflite"))
    project.write("m/wake.dvc", dvc_pointer("wake", is_folder=True))
    project.write("m/labels.dvc", dvc_pointer("labels"))
    project.write("m/.gitignore", "/a.tflite\n/wake\n/labels")
    project.commit()
    found = found_in(project, "**/*.tflite")
    assert [model.presence for model in found.models.values()] == ["in-dvc"]
    assert names(project, found.absent) == ["m/wake"]
    assert found_in(project, "**/*.tflite", "!m/wake").absent == {}
    assert found_in(project, "m/*.tflite").absent == {}
    project.write("m/wake/deep/b.tflite", zoo.GOOD)
    assert names(project, found_in(project, "m/wake/deep/*").absent) == ["m/wake"]  # one of two
    project.write("m/wake/labels.txt", "")
    pulled = found_in(project, "**/*.tflite")
    assert (names(project, pulled.models)[1], pulled.absent) == ("m/wake/deep/b.tflite", {})


def test_the_staged_tree_hides_untracked_models_and_judges_no_build_product(project):
    for name in ("tracked", "untracked", "built"):
        project.write(f"{name}.tflite", zoo.GOOD)
    project.write(".gitignore", "built.tflite\nout/")
    project.git("init")
    tree = StagedTree(str(project.path), [str(project.path / "tracked.tflite")], [])
    found = found_in(project, "*.tflite", "out/*.tflite", "nowhere/*", tree=tree)
    judged = {os.path.basename(path): model.is_judged for path, model in found.models.items()}
    assert judged == {"built.tflite": False, "tracked.tflite": True}
    assert found.unbuilt == ("out/*.tflite",)
    assert [one.text for one, why in found.empty.items() if why is None] == ["nowhere/*"]
    (named,) = found_in(project, "untracked.tflite", tree=tree).models.values()
    assert (named.is_judged, named.file.cause) == (True, "unadded")


@pytest.fixture
def disk_ignores_case(monkeypatch):
    """Stand in for the disks of Windows and macOS."""

    def lexists(path):
        folder, name = os.path.split(path)
        return os.path.isdir(folder) and name.lower() in map(str.lower, os.listdir(folder))

    monkeypatch.setattr(os.path, "lexists", lexists)


@pytest.mark.parametrize("pattern", ["Models/*.tflite", "models/A.tflite"])
def test_a_name_in_another_case_is_an_error(repository, disk_ignores_case, pattern):
    with pytest.raises(GateError, match="which the disk spells"):
        found_in(repository, pattern)
    assert found_in(repository, "models/a.tflite").models


def test_a_file_that_git_has_in_another_case_is_found(repository, disk_ignores_case):
    os.rename(repository.path / "store", repository.path / "Store")
    tree = WorkingTree(str(repository.path))
    in_git = tree.spelling_in_git(str(repository.path / "Store/real.tflite"))
    assert in_git == str(repository.path / "store/real.tflite")
    assert tree.spelling_in_git(str(repository.path / "models/a.tflite")) is None
