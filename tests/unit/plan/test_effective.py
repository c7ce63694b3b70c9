"""What a model is held to under one policy, or two."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from planning import FOLDER, at, override, policy_of
from snippets import waiver

from mlia_gate.data.targets import BUILT_IN
from mlia_gate.plan.effective import TwoReadings, effective_settings
from mlia_gate.plan.pairing import Identity

NEW = Identity(at("new.tflite"))
KNOWN = Identity(at("new.tflite"), at("old.tflite"))
GUESSED = Identity(at("new.tflite"), at("old.tflite"), is_guess=True)


def values(settings, rule="max-cpu-ops"):
    places = (settings.general, *settings.places)
    return [limit.value for place in places for limit in place.limits if limit.rule.name == rule]


def limits(general, old=None, new=None):
    given = {"old.tflite": old, "new.tflite": new}.items()
    overrides = (override(name, f"rules.max-cpu-ops = {n}") for name, n in given if n is not None)
    return policy_of(f"rules.max-cpu-ops = {general}" + "".join(overrides))


def test_without_the_bases_policy_only_todays_path_counts():
    assert values(effective_settings(None, limits(5, old=1), KNOWN)) == [5]


@pytest.mark.parametrize(
    ("model", "base", "head", "expected"),
    [
        pytest.param(NEW, limits(1), limits(9), [1], id="the base's limit stands"),
        pytest.param(KNOWN, limits(1, old=5), limits(1, new=5), [5], id="a rename takes its limit"),
        pytest.param(KNOWN, limits(1, old=5), limits(1), [5, 1], id="and what both set there"),
        pytest.param(
            GUESSED, limits(1, old=5), limits(1, new=5), [1, 5], id="a guess loosens none"
        ),
        pytest.param(GUESSED, limits(5, old=1), limits(5), [5, 1], id="a guess adds a check"),
        pytest.param(NEW, limits(1, new="false"), limits(3), [3], id="no rule in the base's"),
    ],
)
def test_under_the_bases_policy(model, base, head, expected):
    assert values(effective_settings(base, head, model)) == expected


_LIMIT = st.one_of(st.none(), st.integers(0, 3), st.just("false"))
_POLICY = st.builds(limits, st.integers(0, 3), _LIMIT, _LIMIT)


@given(_POLICY, _POLICY)
def test_a_guess_never_asks_less_than_of_a_new_model(base, head):
    as_new, as_guessed = (values(effective_settings(base, head, one)) for one in (NEW, GUESSED))
    assert set(as_new) <= set(as_guessed)


@pytest.mark.parametrize(("model", "count"), [(KNOWN, 1), (GUESSED, 0), (NEW, 0)], ids=str)
def test_only_a_known_rename_carries_a_waiver(model, count):
    base = policy_of("rules.max-cpu-ops = 0" + waiver(model="old.tflite"))
    assert len(effective_settings(base, limits(0), model).waivers) == count


def test_the_command_lines_targets_replace_each_models_own():
    policy = policy_of("rules.max-cpu-ops = 0" + override("new.*", 'targets = "ethos-u85-256"'))
    (place,) = effective_settings(policy, policy, KNOWN, [BUILT_IN["ethos-u65-256"]]).places
    assert place.target.name == "ethos-u65-256"


def test_data_and_the_release_of_vela_are_the_heads():
    base = policy_of('samples = "a.npz"\nvela-version = "4.2.0"\nrules.max-cpu-ops = 0')
    head = policy_of('samples = "b.npz"\nvela-version = "4.5.0"\nrules.max-cpu-ops = 9')
    settings = effective_settings(base, head, NEW)
    assert (settings.samples, settings.calibration) == (at("b.npz"), at("b.npz"))
    assert settings.places[0].target.board.release == "4.5.0"


def test_a_limit_from_the_firmware_has_both_readings_from_the_heads_folder():
    rule = 'rules.max-arena = {{ from = "{}", name = "k" }}'
    base = policy_of(rule.format("{stem}.h"), at("ml"))
    (same,) = values(effective_settings(base, policy_of(rule.format("ml/new.h")), NEW), "max-arena")
    assert same.path == "ml/new.h"
    (both,) = values(
        effective_settings(base, policy_of(rule.format("b.h"), FOLDER), NEW), "max-arena"
    )
    assert isinstance(both, TwoReadings)
    assert (both.by_base.path, both.by_head.path) == ("ml/new.h", "b.h")


def test_also_is_the_bases():
    rule = 'rules.executorch-kernels = {{ from = "{}", also = "{}" }}'
    base, head = policy_of(rule.format("a.yaml", "a::b")), policy_of(rule.format("b.yaml", "c::d"))
    (both,) = values(effective_settings(base, head, NEW), "executorch-kernels")
    assert both.by_base.also == both.by_head.also == ("a::b",)
