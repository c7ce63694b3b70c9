"""The sum of several models."""

import pytest
from judging import U55, U85, batch_of, limit, measured

from mlia_gate.judge import totals
from mlia_gate.plan.plan import Total
from mlia_gate.rules.subject import Derivation


def total_of(*models, rule="max-flash", most=12000, required=None, target=U55):
    names = tuple(one.model.name for one in models)
    total = Total(
        name="all",
        target=target,
        members=names,
        required=names if required is None else required,
        limits=(limit(rule, most),),
    )
    (result,) = totals.of_totals([total], batch_of(*models))
    return result


def test_a_failure_names_the_largest_share_first():
    (check,) = total_of(measured("a", 5504), measured("b", 10032)).checks
    assert (check.status, check.value, check.figure) == ("fail", 15536, "flash_bytes")
    assert check.advice[0].startswith("Shrink one of its models. `b` takes")


@pytest.mark.parametrize(("required", "status"), [(("a", "b"), "error"), (("a",), "pass")])
def test_a_member_that_lacks_the_target(required, status):
    models = measured("a", 5504), measured("b", 10032, targets=[U85])
    assert total_of(*models, required=required).checks[0].status == status


def test_the_error_offers_the_targets_that_all_members_have():
    models = measured("a", targets=[U55, U85]), measured("b", targets=[U85])
    assert total_of(*models).checks[0].code == ('on = ["ethos-u85-256"]',)


@pytest.mark.parametrize(
    ("evidence", "members"),
    [
        pytest.param({}, ("s", "g"), id="a like name"),
        pytest.param({"is_given": True}, ("g",), id="the policy's word"),
        pytest.param({"holds_its_bytes": True}, ("g",), id="equal bytes"),
        pytest.param({"original": "s", "made_on": (U55,)}, ("g",), id="Vela's output"),
    ],
)
def test_a_generated_file_counts_in_place_of_a_proven_source(evidence, members):
    generated = measured("g", derivation=Derivation(source="s", **evidence))
    assert total_of(measured("s"), generated).members == members


def test_a_failure_offers_source_for_a_file_that_may_count_twice():
    models = measured("s", 5504), measured("g", 10032, derivation=Derivation(source="s"))
    assert "with `source`" in total_of(*models).checks[0].advice[0]
    assert total_of(*models, most=20000).checks[0].advice == ()


def test_a_source_stands_for_its_compiled_file_on_another_target():
    derivation = Derivation(source="s", original="s", made_on=(U55,))
    models = measured("s", targets=[U55, U85]), measured("c", compiled=True, derivation=derivation)
    elsewhere = total_of(*models, target=U85)
    assert (elsewhere.status, elsewhere.members) == ("pass", ("s",))
    assert total_of(*models, rule="max-npu-latency", most=2).checks[0].value == 1


def test_a_figure_that_a_member_hides_is_an_error_that_names_it():
    (check,) = total_of(measured("c", compiled=True), rule="max-npu-latency", most=2).checks
    assert (check.status, check.message[:4]) == ("error", "`c`:")
