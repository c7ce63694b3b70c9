"""How a message names a table of the policy, and what it offers for a name that is not known."""

import pytest
import zoo

import mlia_gate
from mlia_gate.errors import GateError
from mlia_gate.policy import load
from mlia_gate.policy.citing import citations

HEAD = 'models = ["*.tflite"]\ntargets = ["ethos-u55-128"]\n[rules]\nno-flex-ops = true\n'
KWS = '[[overrides]]\nmodels = "kws/*"\n'
BAD_SIZE = "rules.max-sram = -1\n"
WAIVER = '[[waivers]]\nmodel = "a.tflite"\nreason = "x"\n'
TOTAL = '[[totals]]\nname = "face"\nmodels = "*"\n'


def error_of(project, text):
    with pytest.raises(GateError) as error:
        load.named(str(project.write("mlia-gate.toml", text)))
    return str(error.value).partition("mlia-gate.toml: ")[2]


CITED = {
    "a pattern": (KWS + BAD_SIZE, "in the override for `kws/*`, rules.max-sram: "),
    "many patterns": (
        f'[[overrides]]\nmodels = ["a", "!a/x", "b", "c", "d"]\n{BAD_SIZE}',
        "in the override for `a`, `b` and 2 more, rules",
    ),
    "a shared pattern": (
        f'[[overrides]]\nmodels = "a"\n{KWS}{KWS}{BAD_SIZE}',
        "in the 2nd override for `kws/*`, rules",
    ),
    "no pattern": (f"{KWS}{KWS}[[overrides]]\n{BAD_SIZE}", "in the 3rd override, rules"),
    "a broken pattern": (f"{KWS}[[overrides]]\nmodels = 3", "in the 2nd override, models: "),
    "a broken neighbour": (
        f"{KWS}{BAD_SIZE}[[overrides]]\nmodels = [[]]",
        "in the override for `kws/*`, rules",
    ),
    "a waiver": (WAIVER + 'rule = "max-sram"', "in the waiver of `max-sram` for `a.tflite`, exp"),
    "a broken rule": (WAIVER + "rule = [1]", "in the waiver for `a.tflite`, rule: "),
    "no model": ('[[waivers]]\nrule = "max-sram"', "in the 1st waiver, model: "),
    "a total": (TOTAL, "in the total `face`: this has no limit"),
    "no name": ('[[totals]]\nmodels = "*"', "in the 1st total, name: "),
    "a shared name": (f"{TOTAL}max-flash = 1\n" * 2, "totals: two totals have the same name, `f"),
    "a total's waiver": (
        f'{TOTAL}max-flash = 1\n{WAIVER.replace("a.tflite", "face")}rule = "max-flash"\n'
        'sha256 = "9f2c41d07be3"',
        "in the waiver of `max-flash` for `face`, sha256: ",
    ),
}


@pytest.mark.parametrize(("text", "start"), CITED.values(), ids=CITED)
def test_an_error_cites_its_table(project, text, start):
    assert error_of(project, HEAD + text).startswith(start)


def test_an_item_that_is_no_table_is_counted(project):
    assert error_of(project, f"overrides = [{{}}, 7]\n{HEAD}").startswith("in the 2nd override: ")


def test_ordinals():
    cited = citations("override", [""] * 112)
    places = [cited[number - 1].split()[1] for number in (1, 2, 3, 4, 11, 13, 21, 22, 112)]
    assert places == ["1st", "2nd", "3rd", "4th", "11th", "13th", "21st", "22nd", "112th"]


def test_an_override_with_no_effect_is_cited_by_its_pattern(project):
    project.write("a.tflite", zoo.GOOD)
    policy = f'{HEAD}{KWS}[[overrides]]\nmodels = ["a.*", "b.*"]\n'
    project.write("mlia-gate.toml", policy)
    assert project.check()["warnings"] == [
        "In the override for `kws/*`, the pattern matches no model.",
        "In the override for `a.*`, `b.*`, the pattern `b.*` matches no model.",
    ]
    project.write("mlia-gate.toml", f'{policy}on = "ethos-u65-256"\nrules.max-sram = false')
    assert "In the override for `a.*`, `b.*`, `on` names" in project.check()["errors"][0]


NAMING_A_RULE = {
    "rules": "{} = 1",
    "warnings": "[warnings]\n{} = 1",
    "an override": KWS + "rules.{} = 1",
    "an override's warnings": KWS + "warnings.{} = 1",
    "a waiver": WAIVER + 'rule = "{}"',
    "a total": TOTAL + "{} = 1",
}


@pytest.mark.parametrize("place", NAMING_A_RULE.values(), ids=NAMING_A_RULE)
def test_an_unknown_rule_gets_its_nearest_names_or_else_the_command(project, place):
    assert error_of(project, HEAD + place.format("max-flsh")).endswith("Did you mean `max-flash`?")
    far = error_of(project, HEAD + place.format("banana"))
    assert "`mlia-gate rules`" in far and "min-npu-ratio" not in far


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("MAX_SRAM", "Did you mean `max-sram`?"),
        ("sram", "Did you mean `max-sram` or `max-sram-growth`?"),
        ("latency", "Did you mean `max-npu-latency`, `max-latency` or `max-npu-latency-growth`?"),
        ("max", "`mlia-gate rules` lists the rules."),
    ],
)
def test_only_a_few_names_are_offered(project, typed, offered):
    assert error_of(project, f"{HEAD}{typed} = 1") == f"rules.{typed}: this is not known. {offered}"


def test_the_command_line_and_the_api_offer_the_same(project):
    for name, offered in (("max-flsh", "`max-flash`?"), ("banana", "`mlia-gate rules` lists")):
        done = project.run("waive", "--reason", "x", "--rule", name)
        assert done.returncode == 2 and offered in done.stderr
        assert offered in mlia_gate.check(zoo.GOOD, policy={"rules": {name: 1}}).errors[0]


def test_a_total_says_which_rules_it_takes(project):
    assert "for one model. A total takes" in error_of(project, f"{HEAD}{TOTAL}max-sram = 1")


@pytest.mark.parametrize(
    ("text", "command"),
    [
        pytest.param(KWS + 'targets = "zzz"', "targets", id="a target"),
        pytest.param("[profiles.p]\nzzz = 1", "schema", id="a key of a profile"),
        pytest.param('[profiles.p]\nignore-ops = "zzz"', "operators", id="an operator"),
    ],
)
def test_other_long_lists_are_left_to_their_commands(project, text, command):
    error = error_of(project, HEAD + text)
    assert f"`mlia-gate {command}" in error and len(error) < 150


def test_a_short_list_is_given_whole(project):
    error = error_of(project, f'{HEAD}[profiles.p]\noptimise = "zzz"')
    assert error.endswith("Choose from: Performance, Size.")
