"""A C file with no model is read once, and again only when it has changed."""

import os

import pytest
import zoo
from planning import names, policy_for

from mlia_gate.data.options import Options
from mlia_gate.formats.c import screening
from mlia_gate.plan.inspector import Inspector
from mlia_gate.plan.inventory import inventory
from mlia_gate.system import passed_over
from mlia_gate.system.tree import WorkingTree

ARRAY = zoo.as_c_array(zoo.GOOD)
PLAIN = "int x;".ljust(len(ARRAY))


@pytest.fixture
def reads(project, monkeypatch):
    """What is read of a repository with two plain C files."""
    project.write("src/a.c", PLAIN)
    project.write("src/b.c", "int y;")
    project.commit()
    sources, screen = [], screening.may_concern_a_model
    monkeypatch.setattr(screening, "may_concern_a_model", lambda s: sources.append(s) or screen(s))
    return sources


@pytest.fixture
def settled(monkeypatch):
    monkeypatch.setattr(passed_over, "SETTLED_NS", -(10**9))


def models_of(project, cache=True):
    policy = policy_for(project)
    found = inventory(WorkingTree(policy.root), policy, Inspector(Options(cache=cache)))
    return names(project, found.models)


def test_a_second_run_reads_none(project, reads, settled):
    assert (models_of(project), models_of(project), len(reads)) == ([], [], 2)
    assert (models_of(project, cache=False), len(reads)) == ([], 4)


def test_a_file_that_was_just_written_is_read_again(project, reads):
    assert (models_of(project), models_of(project), len(reads)) == ([], [], 4)


def test_a_model_of_the_same_size_and_date_is_found(project, reads, settled):
    assert models_of(project) == []
    before = os.stat(path := project.path / "src/a.c")
    while os.stat(path).st_ctime_ns == before.st_ctime_ns:
        project.write("src/a.c", ARRAY)
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (models_of(project), len(reads)) == (["src/a.c"], 3)


def test_a_link_out_of_the_repository_is_not_read(project, reads, settled, tmp_path):
    (tmp_path / "outside.c").write_text("int secret;")
    (project.path / "src/link.c").symlink_to(tmp_path / "outside.c")
    (project.path / "folder").symlink_to(tmp_path)
    policy = policy_for(project, "src/*.c", "*/outside.c")
    found = inventory(WorkingTree(policy.root), policy, Inspector(Options()))
    assert names(project, found.models) == ["folder/outside.c", "src/link.c"]
    assert b"int secret;" not in reads
