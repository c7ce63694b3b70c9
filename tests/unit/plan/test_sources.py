"""Each generated file has one source."""

import os

import programs
import pytest
import zoo
from planning import found_in, head_of, inspector, policy_for

from mlia_gate.errors import Unknown
from mlia_gate.plan.sources import link_sources
from mlia_gate.system.tree import WorkingTree

A, B, array = zoo.GOOD, zoo.REGRESSED, zoo.as_c_array


def sources(project, files, given=(), old_models=()):
    """Return each file's source by name, or the reason why the gate cannot tell."""
    for name, content in files.items():
        project.write(name, content)
    policy = policy_for(project)
    said = {policy.locate(file): source and policy.locate(source) for file, source in given}
    tree, models = WorkingTree(policy.root), found_in(project).models
    links = link_sources(tree, policy, models, dict(old_models), said, inspector())
    return {
        policy.name(path): link.source.reason
        if isinstance(link.source, Unknown)
        else policy.name(link.source)
        for path, link in links.items()
    }


def test_a_chain_from_keras_to_an_array(project):
    files = {"k.keras": "", "k.tflite": A, "out/k_vela.tflite": B, "src/k_vela.cc": array(B)}
    assert sources(project, files) == {
        "k.tflite": "k.keras",
        "out/k_vela.tflite": "k.tflite",
        "src/k_vela.cc": "out/k_vela.tflite",
    }


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        pytest.param({"a/k.keras": "", "b/k.tflite": A}, {}, id="Keras in another folder"),
        pytest.param({"k.tflite": A, "d.cc": array(A)}, {"d.cc": "k.tflite"}, id="by bytes"),
        pytest.param({"k.tflite": A, "d.cc": array(B)}, {}, id="nothing in common"),
        pytest.param(
            {"k.tflite": A, "o.tflite": B, "k.cc": array(B)},
            {"k.cc": "k.tflite"},
            id="a name before bytes",
        ),
        pytest.param(
            {"k.tflite": A, "k.pte": programs.exported(), "k.cc": array(B)},
            {"k.cc": "k.tflite"},
            id="the same format",
        ),
        pytest.param(
            {"a/k.tflite": A, "b/k.tflite": A, "b/src/d.cc": array(A)},
            {"b/src/d.cc": "b/k.tflite"},
            id="the nearest copy",
        ),
    ],
)
def test_sources(project, files, expected):
    assert sources(project, files) == expected


@pytest.mark.parametrize(
    "files",
    [
        {"a/k.tflite": A, "b/k.tflite": B, "k_vela.tflite": A},
        {"k.keras": "", "k.h5": "", "k.tflite": A},
    ],
    ids=["two namesakes", "two Keras files"],
)
def test_a_tie_asks_for_source_and_the_policy_settles_it(project, files):
    first, _, generated = files
    assert "could be any of" in sources(project, files)[generated]
    assert sources(project, {}, [(generated, first)]) == {generated: first}
    assert sources(project, {}, [(generated, "")]) == {}


def test_two_copies_tie_once_they_part(project):
    assert sources(project, {"a.tflite": A, "b.tflite": A, "d.cc": array(A)}) == {
        "d.cc": "a.tflite"
    }
    project.commit()
    project.write("b.tflite", B)
    old_models = found_in(project, tree=head_of(project)).models
    assert "could be any of" in sources(project, {}, old_models=old_models)["d.cc"]


def test_a_circle_and_a_source_that_is_no_model_are_errors(project):
    files = {"a.tflite": A, "b.tflite": A, "c.tflite": A}
    given = [("a.tflite", "b.tflite"), ("b.tflite", "a.tflite"), ("c.tflite", os.curdir + "/x")]
    found = sources(project, files, given)
    assert "each other's sources" in found["a.tflite"] and "not among" in found["c.tflite"]
