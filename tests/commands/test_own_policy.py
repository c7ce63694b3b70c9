"""Under `--base-policy`, a change must also pass by the policy that it brings."""

import pytest
import zoo
from planning import override
from snippets import waiver

from mlia_gate.data.options import Options
from mlia_gate.plan.make import make
from mlia_gate.policy import load

BY_BASE = ("--base", "main", "--base-policy")
OWN = "by the change's own policy"
FLEX, ALL_NPU = "no-flex-ops = true\n", "max-cpu-ops = 0\n"
U55, U85 = "ethos-u55-128", "ethos-u85-256"


@pytest.mark.parametrize(
    ("rules", "failed"),
    [
        (FLEX + ALL_NPU, "max-cpu-ops"),
        (FLEX + override("m.tflite", "rules.max-cpu-ops = 0"), "max-cpu-ops"),
        (FLEX + '[[totals]]\nname = "all"\nmodels = "*"\nmax-flash = 1', "max-flash"),
    ],
    ids=["rule", "override", "total"],
)
def test_a_limit_that_the_change_adds_counts(project, rules, failed):
    project.policy(FLEX), project.write("m.tflite", zoo.REGRESSED)
    project.commit()
    project.policy(rules)
    check = project.check(*BY_BASE).check(failed)
    assert (check["status"], OWN in check["message"]) == ("fail", True)
    assert "merged first" not in check["message"]


def test_the_change_may_waive_only_what_it_adds(project):
    project.policy(FLEX), project.write("m.tflite", zoo.REGRESSED)
    project.commit()
    project.policy(FLEX + ALL_NPU + waiver(model="m.tflite"))
    assert project.check(*BY_BASE)["verdict"] == "pass"
    project.policy(FLEX + ALL_NPU)
    project.commit()
    project.policy(FLEX + ALL_NPU + waiver(model="m.tflite"))
    check = project.check(*BY_BASE).check("max-cpu-ops")
    assert (check["status"], OWN in check["message"]) == ("fail", False)


def test_a_new_board_counts(project):
    project.policy(ALL_NPU, targets=[U85]), project.write("m.tflite", zoo.REGRESSED)
    project.commit()
    project.policy(ALL_NPU, targets=[U55])
    report = project.check(*BY_BASE)
    assert [report.check("max-cpu-ops", target=one)["status"] for one in (U85, U55)] == [
        "pass",
        "fail",
    ]


def test_a_compiled_file_reaches_a_new_board_in_two_steps(project, tmp_path):
    project.policy(FLEX, targets=[U55])
    project.write("m_vela.tflite", zoo.vela(zoo.GOOD, tmp_path / "old", U55)[0])
    project.commit()
    project.policy(FLEX + waiver("compiled-for-target", model="m_vela.tflite"), targets=[U55, U85])
    assert project.check(*BY_BASE)["verdict"] == "pass"
    project.commit()
    project.policy(FLEX, targets=[U85])
    project.write("m_vela.tflite", zoo.vela(zoo.GOOD, tmp_path / "new", U85)[0])
    report = project.check(*BY_BASE)
    assert report["verdict"] == "pass", report.checks("compiled-for-target")


def test_the_action_installs_what_either_policy_needs(project):
    project.policy(FLEX), project.write("m.tflite", zoo.GOOD)
    project.commit()
    project.policy(FLEX + "tosa-compatible = true")
    policy = load.named(str(project.path / "mlia-gate.toml"))
    assert make(policy, Options(base="main", base_policy=True)).extras == ["tosa"]
