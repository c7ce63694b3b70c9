"""A new application does not pass for want of the limits that its neighbour has."""

import pytest
import zoo
from builder import classifier
from planning import override

BASE = ("--base", "main")
ARENA = 'rules.max-arena = { from = "apps/a/src/main.cc", name = "kArena" }'
RULES = "no-flex-ops = true" + override("apps/a/**", ARENA)


@pytest.fixture
def applications(project):
    project.policy(RULES, "**/*.tflite")
    project.write("apps/a/models/m.tflite", zoo.GOOD)
    project.write("apps/a/src/main.cc", "constexpr int kArena = 900000;")
    project.commit()
    project.write("apps/b/models/m.tflite", classifier(seed=5))
    return project


def test_a_copied_application_is_given_its_own_arena(applications):
    applications.write("apps/b/src/main.cc", "constexpr int kArena = 100;")
    check = applications.check(*BASE).check("keeps-limits")
    assert (check["status"], "`apps/b`" in check["message"]) == ("error", True)
    applications.git("add", ".")
    assert applications.run("hook").returncode == 2
    applications.policy(RULES + "\n".join(check["code"]), "**/*.tflite")
    arena = applications.check(*BASE).check("max-arena", model="apps/b/models/m.tflite")
    assert (arena["status"], arena["limit"]) == ("fail", 100)
    applications.policy(RULES + override("apps/b/**", "rules.max-arena = false"), "**/*.tflite")
    assert applications.check(*BASE)["verdict"] == "pass"


def test_so_is_one_that_is_renamed_and_retrained(applications):
    applications.git("mv", "apps/a/src", "apps/b/src")
    applications.git("rm", "apps/a/models/m.tflite")
    assert applications.check(*BASE).check("keeps-limits")["status"] == "error"


def test_a_folder_without_that_file_is_no_application(applications):
    applications.write("apps/b/src/other.cc", "constexpr int kArena = 100;")
    assert applications.check(*BASE)["verdict"] == "pass"


def test_a_model_that_was_merged_without_the_limit_is_left_alone(applications):
    applications.write("apps/b/src/main.cc", "constexpr int kArena = 100;")
    applications.commit()
    assert applications.check(*BASE)["verdict"] == "pass"
