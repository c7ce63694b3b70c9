"""A model that moves out of its override."""

import pytest
from planning import at, override, policy_of

from mlia_gate.plan.moves import lost_limits
from mlia_gate.plan.pairing import Identity

GENERAL = 'rules.no-flex-ops = true\nrules.max-sram = "1 MiB"\n'
MOVED = Identity(at("m/new.tflite"), at("m/old.tflite"))
TWO_TARGETS = 'models = "**/*"\ntargets = ["ethos-u55-128", "cortex-m4"]\n'


def old(*lines):
    return override("m/old.tflite", *lines)


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        pytest.param(old("rules.same-io = true"), "`same-io` was turned off", id="a rule"),
        pytest.param(old("rules.max-sram = 1024"), "from 1 KiB to 1 MiB", id="a limit"),
        pytest.param(old('targets = "cortex-m33"'), "no longer checked on", id="a target"),
        pytest.param(old('source = "s.tflite"'), "no longer named as its source", id="a source"),
        pytest.param(old('vela-version = "4.2.0"'), "no longer judged by Vela", id="a release"),
        pytest.param(
            old('on = "cortex-m4"', "rules.max-sram = 1024"), "from 1 KiB", id="on one target"
        ),
        pytest.param(
            override("m/*", "rules.max-sram = 4096") + old("rules.max-sram = 1024"),
            "from 1 KiB to 4 KiB",
            id="under a wider override",
        ),
        pytest.param(
            override("m/*", 'rules.max-arena = { from = "a.h", name = "k", defines = ["A"] }')
            + old("rules.max-arena = 9"),
            "`max-arena` went from 9 B",
            id="to a limit from the firmware",
        ),
    ],
)
def test_a_loss_is_an_error_whose_override_accepts_it(overrides, words):
    why = lost_limits(policy_of(GENERAL + overrides, top=TWO_TARGETS), MOVED, ())
    assert words in why.reason and "`m/old.tflite`" in why.advice[0]
    accepted = policy_of(GENERAL + overrides + "\n".join(why.code), top=TWO_TARGETS)
    assert lost_limits(accepted, MOVED, ()) is None


def test_a_model_leaves_a_total_only_if_that_excludes_it():
    total = '[[totals]]\nname = "all"\nmax-flash = 1\nmodels = ["m/o*"{}]'
    why = lost_limits(policy_of(total.format("")), MOVED, ())
    assert "`all` no longer counts it" in why.reason and '"!m/new.tflite"' in why.advice[0]
    assert lost_limits(policy_of(total.format(', "!m/new.tflite"')), MOVED, ()) is None


def test_the_accepting_override_keeps_the_general_limit():
    why = lost_limits(policy_of(GENERAL + old("rules.max-sram = 1024")), MOVED, ())
    assert why.code == ("[[overrides]]", 'models = ["m/new.tflite"]', 'rules.max-sram = "1 MiB"')


@pytest.mark.parametrize(
    "overrides",
    [
        pytest.param(old('rules.max-sram = "2 MiB"'), id="the old limit was looser"),
        pytest.param(old("warnings.max-sram = 1"), id="it only warned"),
        pytest.param(override("m/*", "rules.max-sram = 1"), id="the pattern still matches"),
        pytest.param(
            old("rules.max-sram = 1") + override("m/new.*", "rules.max-sram = false"),
            id="the new path turns it off",
        ),
    ],
)
def test_no_loss(overrides):
    assert lost_limits(policy_of(GENERAL + overrides), MOVED, ()) is None


@pytest.mark.parametrize(
    ("path", "is_guess", "raises"),
    [("m/new.tflite", True, True), ("n/new.tflite", False, True), ("n/new.tflite", True, False)],
)
def test_across_folders_a_guess_raises_nothing(path, is_guess, raises):
    model = Identity(at(path), at("m/old.tflite"), is_guess)
    assert bool(lost_limits(policy_of(GENERAL + old("rules.max-sram = 1")), model, ())) == raises
