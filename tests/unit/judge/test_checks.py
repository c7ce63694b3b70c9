"""From a limit and some facts to a check."""

import datetime
from typing import get_args

import pytest
from judging import U55, batch_of, limit, measured
from msgspec.structs import replace
from snippets import TODAY

from mlia_gate.data.results import Origin
from mlia_gate.errors import Cause, Unknown
from mlia_gate.judge import results, status
from mlia_gate.rules.subject import Derivation
from mlia_gate.rules.waivers import Waiver


def checks_of(model, *others):
    found = results.of_models(batch_of(model, *others), figures=False)
    own = (result for result in found if result.model == model.model.name and result.target)
    return [check for result in own for check in result.checks if check.rule.startswith("max-")]


def flash(*limits, **more):
    return checks_of(measured("m", 1000, limits=limits, **more))


@pytest.mark.parametrize("cause", get_args(Cause))
def test_only_what_does_not_apply_or_waits_for_a_build_is_skipped(cause):
    own = status.status_of(Unknown(cause, "why"))
    assert (own == "skipped") == (cause in ("inapplicable", "unbuilt"))
    assert own in ("skipped", "fail", "error")


@pytest.mark.parametrize(
    ("value", "blocking", "expected"),
    [
        (1000, True, "pass"),
        (999, True, "fail"),
        (999, False, "warn"),
        (Unknown("unchecked", "no file"), True, "error"),
        (Unknown("unchecked", "no file"), False, "warn"),
    ],
    ids=["at the limit", "over", "over a warning", "unread", "an unread warning"],
)
def test_the_status_of_a_limit(value, blocking, expected):
    (check,) = flash(limit("max-flash", value, blocking=blocking))
    assert check.status == expected


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ((5000, 2000), ("pass", 2000)),
        ((2000, 100), ("fail", 100)),
        ((10, 100), ("fail", 10)),
        ((100, Unknown("unchecked", "no file")), ("error", None)),
    ],
    ids=["both hold", "one fails", "both fail", "one is unread"],
)
def test_of_two_limits_for_one_rule_the_binding_one_is_shown(values, expected):
    for order in (values, values[::-1]):
        (check,) = flash(*(limit("max-flash", value) for value in order))
        assert (check.status, check.limit) == expected


def test_a_limit_from_the_firmware_says_what_to_write_there():
    (check,) = flash(limit("max-flash", 10, origin=Origin("kSlot", "a.h", 3)))
    assert "the limit is `kSlot` in `a.h:3`" in check.message and "at least 1000" in check.advice[0]


@pytest.mark.parametrize(
    ("fields", "value", "expected"),
    [
        pytest.param({}, 10, "waived", id="it covers a failure"),
        pytest.param({}, Unknown("unchecked", "no file"), "error", id="and no error"),
        pytest.param({"up_to": 1000}, 10, "waived", id="up to the figure"),
        pytest.param({"up_to": 999}, 10, "fail", id="up to less"),
        pytest.param({"on": ("cortex-m",)}, 10, "fail", id="another target"),
        pytest.param({"expires": TODAY - datetime.timedelta(1)}, 10, "fail", id="expired"),
    ],
)
def test_a_waiver(fields, value, expected):
    waiver = replace(Waiver(model="m", rule="max-flash", reason="Soon", expires=TODAY), **fields)
    (check,) = flash(limit("max-flash", value), waivers=(waiver,))
    assert check.status == expected


@pytest.mark.parametrize(
    ("made_on", "sources_limit", "expected"),
    [
        pytest.param((U55,), 2, "skipped", id="the source is held to the same"),
        pytest.param((U55,), 3, "error", id="the source has a looser limit"),
        pytest.param((), 2, "error", id="Vela does not make it of that source"),
    ],
)
def test_a_source_stands_in_for_a_hidden_figure(made_on, sources_limit, expected):
    derivation = Derivation(source="s", original="s", made_on=made_on)
    compiled = measured(
        "c", limits=[limit("max-npu-latency", 2)], compiled=True, derivation=derivation
    )
    (check,) = checks_of(compiled, measured("s", limits=[limit("max-npu-latency", sources_limit)]))
    assert check.status == expected
    assert ("rules.max-npu-latency = false" in check.code) == (expected == "error")


def test_a_build_product_gets_no_result_in_the_hook():
    product = measured("m")
    product = replace(product, model=replace(product.model, is_judged=False))
    assert results.of_models(batch_of(product), figures=False) == []
