"""Waivers with bounds, and the command that writes them."""

import hashlib
import json
import re
import shlex
import shutil
import tomllib

import jsonschema
import micro_models
import programs
import pytest
import zoo
from builder import classifier
from convert_support import sources  # noqa: F401
from snippets import waiver
from test_hook import commit, install_hook

from mlia_gate.policy.keys import schema
from mlia_gate.system.contents import Snapshot

U55, U85, M = "ethos-u55-128", "ethos-u85-256", "cortex-m"
BASE = ("--base", "main")
POLICY = "mlia-gate.toml"
SHAPES = "same-io-shapes = true"
RESOLVER = 'op-resolver = "main.cc"'
ARENA = 'max-arena = { from = "main.cc", name = "kArena" }'
OTHER_PORTS, THIRD_PORTS = zoo.coarse_output(), zoo.wide(8)
CONV, RESHAPE, DENSE = "r.AddConv2D();", "r.AddReshape();", "r.AddFullyConnected();"
MAYBE = "\n#if PROFILE\nr.AddMul();\n#endif\n"


def digest(model):
    return hashlib.sha256(model).hexdigest()


def bounded(rule, *bounds, model="m.tflite"):
    lines = ["", "[[waivers]]", f'model = "{model}"', f'rule = "{rule}"', 'reason = "Known"']
    return "\n".join((*lines, *bounds, ""))


def resolver(room, *calls):
    return f"void f() {{ MicroMutableOpResolver<{room}> r; {' '.join(calls)} }}"


def waive(project, *args, **options):
    return project.run("waive", "--reason", "Known", *args, **options)


def written(project, *keys):
    """Return these keys of each waiver in the policy, which has to suit the schema."""
    policy = tomllib.loads((project.path / POLICY).read_text(encoding="utf-8"))
    jsonschema.validate(policy, schema())
    return [tuple(map(one.get, keys)) for one in policy.get("waivers", [])]


def offered(text):
    """Return the arguments of the one command in a report."""
    (command,) = re.findall(r"^ *mlia-gate (waive .*)$", text, re.M)
    return shlex.split(command)


@pytest.fixture
def changed(project):
    """A model whose ports are not those of the base."""
    project.policy(SHAPES, targets=[M])
    project.write("m.tflite", zoo.GOOD)
    project.commit()
    project.write("m.tflite", OTHER_PORTS)
    return project


def test_an_intended_change_from_its_failure_to_the_next_change(changed):
    failed = changed.run("check", *BASE, "--markdown", "c.md")
    assert offered((changed.path / "c.md").read_text(encoding="utf-8")) == offered(failed.stdout)
    done = changed.run(*offered(failed.stdout))
    assert (done.returncode, f'sha256 = "{digest(OTHER_PORTS)}"' in done.stdout) == (0, True)
    report = changed.check(*BASE)
    assert (report.check("same-io-shapes")["status"], report["acceptances"]) == ("waived", [])
    assert digest(OTHER_PORTS)[:12] in report["changes"]["loosened"][0]

    changed.commit()
    report = changed.check(*BASE)
    assert (report["verdict"], report["warnings"]) == ("pass", [])

    changed.write("m.tflite", THIRD_PORTS)
    report = changed.check(*BASE)
    assert "its waiver is for other bytes" in report.check("same-io-shapes")["message"]
    assert (report["verdict"], "unused" in report["warnings"][0]) == ("fail", True)


@pytest.mark.parametrize(
    "name",
    ["-x.tflite", "!x.tflite", 'it\'s $(a) `b` "c".tflite', "[ab] {c,d} é.tflite"],
    ids=["like an option", "like an exclusion", "shell characters", "wildcards"],
)
def test_the_offered_command_works_for_any_name(project, name):
    project.policy(SHAPES, targets=[M])
    project.write(name, zoo.GOOD), project.commit(), project.write(name, OTHER_PORTS)
    assert project.run(*offered(project.run("check", *BASE).stdout)).returncode == 0
    assert written(project, "model") == [(name,)]


def test_the_offered_command_names_the_policy_and_leaves_other_failures(project):
    project.write("ml/gate.toml", f'models = ["*.tflite"]\n[rules]\n{SHAPES}\nmax-macs = 1\n')
    project.write("ml/m.tflite", zoo.GOOD), project.write("fw/main.cc", ""), project.commit()
    project.write("ml/m.tflite", OTHER_PORTS)
    options = ("--policy", "../ml/gate.toml", *BASE)
    done = project.run(*offered(project.run("check", *options, cwd="fw").stdout), cwd="fw")
    assert (done.returncode, "Failed: 1 check on 1 of 1 model (1 waived)" in done.stdout) == (
        1,
        True,
    )


def test_shards_offer_one_command_together(changed):
    changed.write("n.tflite", zoo.GOOD), changed.git("add", "n.tflite")
    changed.git("commit", "-m", "more"), changed.write("n.tflite", THIRD_PORTS)
    for index in (1, 2):
        changed.run("check", *BASE, "--shard", f"{index}/2", "--json", f"{index}.json")
    merged = changed.run("report", "1.json", "2.json").stdout
    assert offered(merged) == offered(changed.run("check", *BASE).stdout)


def test_the_hook_offers_the_command_and_takes_the_staged_waiver(changed):
    install_hook(changed)
    passed, output = commit(changed)
    assert not passed
    assert changed.run(*offered(output)).returncode == 0
    assert commit(changed)[0]


def test_under_the_bases_policy_the_waiver_is_merged_first(changed):
    waive(changed, *BASE)
    check = changed.check(*BASE, "--base-policy").check("same-io-shapes")
    assert (check["status"], "must be merged first" in check["message"]) == ("fail", True)
    changed.git("commit", "-m", "waiver", POLICY)
    assert changed.check(*BASE, "--base-policy")["verdict"] == "pass"


@pytest.mark.parametrize(
    ("bound", "status"),
    [(f'sha256 = "{digest(zoo.GOOD)}"', "waived"), ("up-to = 1_000_000", "fail")],
    ids=["for its bytes", "for any model"],
)
def test_the_bases_waiver_at_the_path_that_a_model_moves_to(project, bound, status):
    project.policy("max-macs = 1" + bounded("max-macs", bound, model="n.tflite"), targets=[M])
    project.write("m.tflite", zoo.GOOD), project.commit(), project.git("mv", "m.tflite", "n.tflite")
    assert project.check(*BASE, "--base-policy").check("max-macs")["status"] == status


@pytest.mark.parametrize(
    ("bounds", "code", "status"),
    [
        pytest.param(['up-to = ["reshape"]'], resolver(2, CONV, DENSE), "waived", id="listed"),
        pytest.param(['up-to = ["RESHAPE"]'], resolver(2, CONV), "fail", id="another is missing"),
        pytest.param(['up-to = ["RESHAPE"]'], resolver(1, CONV, DENSE), "fail", id="also no room"),
        pytest.param(
            ['up-to = ["RESHAPE"]'], resolver(2, CONV, DENSE, RESHAPE), "fail", id="only no room"
        ),
        pytest.param(
            ['up-to = ["RESHAPE"]'], resolver(2, CONV, DENSE, MAYBE), "fail", id="maybe no room"
        ),
        pytest.param(
            ['up-to = ["RESHAPE"]'],
            resolver(2, "r.AddConv2D(Register_CONV_2D_INT16());", DENSE),
            "fail",
            id="a kernel for other types",
        ),
        pytest.param(["over-by = 1"], resolver(2, CONV, DENSE, RESHAPE), "waived", id="one over"),
        pytest.param(["over-by = 1"], resolver(1, CONV, DENSE, RESHAPE), "fail", id="two over"),
        pytest.param(["over-by = 1"], resolver(2, CONV, DENSE), "fail", id="room is no operator"),
        pytest.param(
            ['up-to = ["RESHAPE"]', 'sha256 = "0123456789ab"'],
            resolver(2, CONV, DENSE),
            "fail",
            id="listed, with other bytes",
        ),
        pytest.param(
            ['up-to = ["RESHAPE"]', "expires = 2001-01-01"],
            resolver(2, CONV, DENSE),
            "fail",
            id="listed, and expired",
        ),
    ],
)
def test_what_a_waiver_of_the_resolver_covers(project, bounds, code, status):
    project.policy(RESOLVER + bounded("op-resolver", *bounds), targets=["cortex-m55"])
    project.write("m.tflite", zoo.GOOD), project.write("main.cc", code)
    assert project.check().check("op-resolver")["status"] == status


def test_a_list_does_not_cover_an_interpreter_without_room_for_state(project):
    code = resolver(9, "r.AddVarHandle(); MicroInterpreter i(m, r, arena, size);")
    project.write("m.tflite", micro_models.stateful()), project.write("main.cc", code)
    project.policy(RESOLVER, targets=[M])
    missing = json.dumps([op["type"] for op in project.check().check("op-resolver")["ops"]])
    project.policy(RESOLVER + bounded("op-resolver", f"up-to = {missing}"), targets=[M])
    check = project.check().check("op-resolver")
    assert (check["status"], "VAR_HANDLE" in check["message"]) == ("fail", True)


@pytest.mark.parametrize(
    ("rule", "target", "first", "second"),
    [
        ("no-flex-ops = true", M, "FlexErf", "FlexSin"),
        ("no-custom-ops = true", M, "Mine", "Yours"),
        ("tflm-kernels = true", M, "Mine", "Yours"),
        ("allowed-cpu-ops = []", U55, "FLOOR", "CEIL"),
        ("no-new-cpu-ops = true", U55, "FLOOR", "CEIL"),
        ("cortex-a-compatible = true", "cortex-a", "Mine", "Yours"),
    ],
    ids=lambda value: value.partition(" ")[0],
)
def test_a_list_covers_those_operators_and_no_others(project, rule, target, first, second):
    name = rule.partition(" ")[0]
    project.policy(rule + bounded(name, f'up-to = ["{first}"]'), targets=[target])
    project.write("m.tflite", zoo.chain(["RELU"])), project.commit()
    for operators, status in (([first, first], "waived"), ([first, second], "fail")):
        project.write("m.tflite", zoo.chain(operators))
        assert project.check(*BASE).check(name)["status"] == status


def test_each_target_gets_the_operators_that_it_lacks(project):
    project.policy(RESOLVER, targets=[U55, U85, M])
    project.write("m.tflite", zoo.GOOD), project.write("main.cc", resolver(3, CONV, DENSE))
    assert waive(project).returncode == 0
    expected = [([U55, U85], ["ethos-u"], None), ([M], ["RESHAPE"], None)]
    assert written(project, "on", "up-to", "sha256") == expected
    project.write("m.tflite", classifier(stride=1))
    assert project.check()["verdict"] == "pass"
    project.write("main.cc", resolver(3, CONV))
    assert project.check().check("op-resolver", target=M)["status"] == "fail"


def test_a_resolver_that_is_too_small_gets_its_excess(project):
    project.policy(RESOLVER, targets=[M])
    project.write("m.tflite", zoo.GOOD), project.write("main.cc", resolver(1, CONV, DENSE))
    assert waive(project).returncode == 0
    assert written(project, "up-to", "over-by") == [(["RESHAPE"], 1)]


def test_a_program_gets_the_kernels_that_it_lacks(project):
    project.policy("executorch-kernels = []", "*.pte", [U55])
    project.write("m.pte", programs.exported("aten::topk.values", floats=False))
    assert waive(project).returncode == 0
    assert written(project, "up-to") == [(["aten::topk.values"],)]


def test_an_arena_may_not_shrink_further(project):
    project.policy(ARENA, targets=[M])
    project.write("m.tflite", zoo.GOOD), project.write("main.cc", "const int kArena = 1000;")
    needed = project.check().check("max-arena")["value"]
    assert waive(project).returncode == 0
    assert written(project, "over-by", "sha256", "expires") == [(f"{needed - 1000} B", None, None)]
    for size, status in ((999, "fail"), (1001, "waived"), (needed, "pass")):
        project.write("main.cc", f"const int kArena = {size};")
        report = project.check()
        assert report.check("max-arena")["status"] == status
        assert bool(report["warnings"]) == (status == "pass")


@pytest.mark.parametrize(
    ("limit", "key"),
    [("max-flash = 100", "up-to"), ('max-npu-latency = "1 us"', "up-to"), (ARENA, "over-by")],
    ids=["a size", "a time", "from the firmware"],
)
def test_a_total_may_not_grow(project, limit, key):
    project.policy(f'[[totals]]\nname = "all"\nmodels = ["*.tflite"]\n{limit}')
    project.write("main.cc", "const int kArena = 10;")
    project.write("a.tflite", zoo.GOOD), project.write("b.tflite", zoo.GOOD)
    assert waive(project, "a.tflite").returncode == 1
    assert waive(project).returncode == 0
    assert written(project, key) != [(None,)]
    project.write("c.tflite", zoo.GOOD)
    assert project.check()["verdict"] == "fail"


def test_an_arrays_bytes_are_those_that_it_holds(project):
    project.policy("max-macs = 1", "m.cc", [M])
    project.write("m.cc", zoo.as_c_array(zoo.GOOD))
    waive(project)
    assert written(project, "sha256") == [(digest(zoo.GOOD),)]
    project.write("m.cc", "// A licence\n" + zoo.as_c_array(zoo.GOOD, "renamed"))
    assert project.check()["verdict"] == "pass"


def test_keras_files_and_saved_models_go_by_their_own_bytes(project, sources):  # noqa: F811
    project.policy("max-macs = 1\nmax-output-scale-growth = 0", "models/*", [M])
    keras = project.write("models/a.keras", (sources / "clean.keras").read_bytes())
    shutil.copytree(sources / "clean", project.path / "models/b")
    project.commit()
    assert waive(project, *BASE).returncode == 0
    assert written(project, "sha256")[0] == (digest(keras.read_bytes()),)
    project.write("models/b/assets/labels.txt", "new")
    report = project.check(*BASE)
    assert [check["status"] for check in report.checks("max-macs")] == ["waived", "fail"]
    assert {check["status"] for check in report.checks("max-output-scale-growth")} == {"skipped"}


def test_the_digest_of_a_folder_stays_as_policies_have_it(project):
    project.write("saved_model.pb", "graph"), project.write("variables/index", "weights")
    listing = (
        f"[('saved_model.pb', '{digest(b'graph')}'), ('variables/index', '{digest(b'weights')}')]"
    )
    assert Snapshot(str(project.path)).digest == digest(listing.encode())


PLAIN = 'models = ["*.tflite"]\nrules.max-macs = 1'


@pytest.mark.parametrize(
    ("name", "text"),
    [
        pytest.param(POLICY, PLAIN + "  # no line end", id="no final newline"),
        pytest.param(POLICY, "\ufeff" + PLAIN.replace("\n", "\r\n") + "\r\n", id="BOM and CRLF"),
        pytest.param(POLICY, f"[tool.mlia-gate]\n{PLAIN}\n", id="under tool"),
        pytest.param("pyproject.toml", f"[tool.mlia-gate]\n{PLAIN}\n[tool.b]\n", id="pyproject"),
    ],
)
def test_the_rest_of_the_file_is_left_as_it_is(project, name, text):
    path, reason = project.write(name, text), 'A "b" \\ é\n[rules]'
    project.write("m.tflite", zoo.GOOD)
    assert project.run("waive", "--reason", reason).returncode == 0
    data = path.read_bytes()
    assert data.startswith(text.encode())
    assert data.count(b"\r\n") == (data.count(b"\n") if "\r" in text else 0)
    assert project.check().check("max-macs")["message"].endswith(reason)
    assert "No waiver was added" in waive(project).stdout
    assert path.read_bytes() == data


def test_only_the_named_models_and_rules_are_waived(project):
    project.policy("max-macs = 1\nmax-flash = 1", "m*", [M])
    project.write("m.tflite", zoo.GOOD), project.write("m.cc", zoo.as_c_array(zoo.GOOD))
    done = waive(project, "m.cc", "--rule", "max-flash", "--json", "-")
    assert (done.returncode, json.loads(done.stdout)["verdict"]) == (1, "fail")
    assert written(project, "model", "rule") == [("m.cc", "max-flash")]


def test_it_says_what_it_cannot_cover(project):
    project.policy(f"{RESOLVER}\n{SHAPES}\nmax-macs = 1", targets=[M])
    project.write("m.tflite", zoo.GOOD), project.write("broken.tflite", b"nothing")
    project.write("main.cc", resolver(1, CONV, MAYBE))
    done = waive(project)
    assert (done.returncode, written(project, "rule")) == (2, [("max-macs",)])
    for words in ("covers no error", "m.tflite on cortex-m: op-resolver", "pass `--base REF`"):
        assert words in done.stdout


@pytest.mark.parametrize(
    ("policy", "args", "words"),
    [
        pytest.param(None, ["m.tflite"], "no policy to add", id="no policy"),
        pytest.param("models = [", [], "not valid TOML", id="a bad policy"),
        pytest.param(PLAIN + "\nwaivers = []", [], "inline", id="an inline list"),
        pytest.param(PLAIN, ["--rule", "max-mac"], "max-macs", id="an unknown rule"),
        pytest.param(PLAIN, ["--reason", " "], "is empty", id="no reason"),
        pytest.param(PLAIN, ["--base-policy"], "unrecognized", id="the base's policy"),
        pytest.param(PLAIN, ["--shard", "1/2"], "unrecognized", id="a shard"),
        pytest.param(PLAIN, ["--json", POLICY], "would replace", id="a report over the policy"),
    ],
)
def test_bad_input_changes_nothing(project, policy, args, words):
    project.write("m.tflite", zoo.GOOD)
    path = policy and project.write(POLICY, policy)
    done = project.run("waive", *args) if "--reason" in args else waive(project, *args)
    assert (done.returncode, words in done.stdout + done.stderr) == (2, True)
    assert not path or path.read_text() == policy


@pytest.mark.parametrize(
    ("text", "words"),
    [
        pytest.param(bounded("max-flash"), "expires: this key is missing", id="no bound"),
        pytest.param(bounded("max-flash", 'sha256 = "9f2c41d07be"'), "12 to 64", id="11 digits"),
        pytest.param(bounded("max-flash", "sha256 = 123456789012"), "in quotes", id="a number"),
        pytest.param(
            bounded("max-flash", 'up-to = ["GELU"]'), "not a size", id="a list for a size"
        ),
        pytest.param(bounded("op-resolver", "up-to = []"), "lists operators", id="an empty list"),
        pytest.param(bounded("op-resolver", "up-to = 2"), "lists operators", id="no list"),
        pytest.param(
            bounded("same-io", 'up-to = ["ADD"]'), "lists no operators", id="no operators"
        ),
        pytest.param(bounded("max-macs", "over-by = 2"), "reads no size", id="no size"),
        pytest.param(bounded("max-flash", "over-by = 0"), "more than 0", id="over by nothing"),
        pytest.param(
            '\n[[totals]]\nname = "all"\nmodels = "*"\nmax-flash = 1'
            + bounded("max-flash", 'sha256 = "9f2c41d07be3"', model="all"),
            "a total has no bytes",
            id="the bytes of a total",
        ),
    ],
)
def test_a_bad_waiver_is_refused(project, text, words):
    project.policy("max-flash = 1" + text)
    assert words in project.check()["errors"][0]


SHORT, LONG = (f'sha256 = "{digest(zoo.GOOD)[:digits]}"' for digits in (12, 64))


@pytest.mark.parametrize(
    ("rule", "old", "new", "is_loosened"),
    [
        pytest.param("op-resolver", 'up-to = ["A", "B"]', 'up-to = ["a"]', False, id="fewer"),
        pytest.param("op-resolver", 'up-to = ["A"]', 'up-to = ["A", "B"]', True, id="more"),
        pytest.param("op-resolver", 'up-to = ["A"]', 'up-to = "A"\nover-by = 1', True, id="room"),
        pytest.param("max-flash", "over-by = 9", "over-by = 8", False, id="less excess"),
        pytest.param("max-flash", "over-by = 9", "over-by = 10", True, id="more excess"),
        pytest.param("max-flash", "over-by = 9", LONG, True, id="another kind of bound"),
        pytest.param("max-flash", SHORT, LONG, False, id="more digits"),
        pytest.param("max-flash", LONG, 'sha256 = "0123456789ab"', True, id="other bytes"),
        pytest.param("max-flash", f"{LONG}\nexpires = 2099-01-01", LONG, True, id="no more end"),
        pytest.param("max-flash", LONG, f"{LONG}\nexpires = 2099-01-01", False, id="an end"),
    ],
)
def test_a_wider_waiver_loosens_the_policy(project, rule, old, new, is_loosened):
    project.policy("max-flash = 1" + bounded(rule, old), targets=[M])
    project.write("m.tflite", zoo.GOOD), project.commit()
    project.policy("max-flash = 1" + bounded(rule, new), targets=[M])
    assert bool(project.check(*BASE)["changes"]["loosened"]) == is_loosened


def test_a_waiver_for_these_bytes_warns_of_its_end_while_it_covers_a_failure(project):
    project.policy("max-macs = 1" + waiver("max-macs", days=3, more=SHORT), targets=[M])
    project.write("m.tflite", zoo.GOOD)
    assert "expires on" in project.check()["warnings"][0]
