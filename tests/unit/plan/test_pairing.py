"""Which model of the base a new one is, and whether that is a guess."""

import os

import pytest
import zoo
from builder import classifier
from conftest import Project
from planning import found_in, inspector

from mlia_gate.plan.pairing import pair

OLD, RETRAINED = classifier(seed=1), classifier(seed=2)
OTHER, OTHER_RETRAINED = classifier(size=33, seed=3), classifier(size=33, seed=4)


def paired(tmp_path, gone, arrived, in_git=()):
    """Return each new name with its old one, and whether that is a guess."""
    project = Project(tmp_path)
    for name, content in (gone | arrived).items():
        project.write(f"{name}.tflite", content)
    models = found_in(project).models

    def path(name):
        return str(tmp_path / f"{name}.tflite")

    def name(path):
        return os.path.relpath(path, tmp_path).removesuffix(".tflite")

    sides = ({path(one): models[path(one)] for one in side} for side in (gone, arrived))
    found = pair(*sides, [(path(old), path(new)) for old, new in in_git], inspector())
    return {name(one.path): (name(one.old_path), one.is_guess) for one in found}


@pytest.mark.parametrize(
    ("gone", "arrived", "expected"),
    [
        pytest.param({"a/x": OLD}, {"b/y": OLD}, {"b/y": ("a/x", False)}, id="equal bytes"),
        pytest.param({"a/x": OLD}, {"b/x": OTHER}, {"b/x": ("a/x", True)}, id="the file's name"),
        pytest.param({"a/x": OLD}, {"a/y": OTHER}, {"a/y": ("a/x", True)}, id="the folder"),
        pytest.param({"a/x": OLD}, {"b/y": RETRAINED}, {"b/y": ("a/x", True)}, id="the ports"),
        pytest.param({"a/x": OLD}, {"b/y": OTHER}, {}, id="nothing in common"),
        pytest.param(
            {"a/x": OLD},
            {"b/x": RETRAINED, "c/y": OLD},
            {"c/y": ("a/x", False)},
            id="bytes before a name",
        ),
        pytest.param(
            {"m/a": OLD, "m/b": OTHER},
            {"m/c": OTHER_RETRAINED, "m/d": RETRAINED},
            {"m/d": ("m/a", True), "m/c": ("m/b", True)},
            id="two in one folder",
        ),
        pytest.param(
            {"m/kws_v1": OLD},
            {"m/kws_v2": RETRAINED, "m/gesture": classifier(seed=5)},
            {"m/kws_v2": ("m/kws_v1", True)},
            id="the closest name",
        ),
    ],
)
def test_pairs(tmp_path, gone, arrived, expected):
    assert paired(tmp_path, gone, arrived) == expected


def test_what_git_sees_comes_first_and_is_no_guess(tmp_path):
    found = paired(tmp_path, {"a/x": OLD}, {"b/x": OLD, "c/y": zoo.hybrid()}, [("a/x", "c/y")])
    assert found == {"c/y": ("a/x", False)}
