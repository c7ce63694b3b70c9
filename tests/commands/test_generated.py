"""Generated files, C arrays and Vela's output, against their sources."""

import json

import pytest
import zoo
from builder import classifier
from snippets import INI, waiver

BASE = ("--base", "main")
FLEX = "no-flex-ops = true"
CPU = ["cortex-m"]  # where an array of an uncompiled model runs
RATIO = "min-npu-ratio = 0.5"
OLD, NEW = zoo.REGRESSED, classifier(4, seed=1)  # the same network, retrained
array = zoo.as_c_array


@pytest.fixture(scope="module")
def vela(tmp_path_factory):
    """Each model as the `vela` command compiles it, also with options of a team's."""
    recipes = {"old": [OLD], "new": [NEW], "own": [OLD, "ethos-u55-128", "--cop-format", "COP2"]}
    recipes["new own"] = [NEW, *recipes["own"][1:]]
    return {
        name: zoo.vela(model, tmp_path_factory.mktemp(name), *options)[0]
        for name, (model, *options) in recipes.items()
    }


def repository(project, files, rules=FLEX, **more):
    project.policy(rules, "**", **more)
    for name, content in files.items():
        project.write(name, content)
    project.commit()


def status(report, model=None):
    return report.check("up-to-date", model)["status"]


@pytest.mark.parametrize("name", ["kws.cc", "kws.tflite.cc", "kws_tflite.h", "src/model_data.cc"])
def test_an_array_must_hold_its_sources_bytes(project, name):
    repository(project, {"kws.tflite": OLD, name: array(OLD)}, targets=CPU)
    for options in ([], BASE):
        assert status(project.check(*options), name) == "pass"
    assert "It holds the bytes of `kws.tflite`." in project.run("check").stdout
    project.write("kws.tflite", NEW)
    report = project.check(*BASE)
    assert (report["verdict"], status(report, name)) == ("fail", "fail")
    assert "`kws.tflite`" in report.check("up-to-date")["advice"][0]
    assert project.run("hook", "kws.tflite").returncode == 1
    assert status(project.check(name, *BASE)) == "fail"
    project.write(name, array(NEW))
    assert project.check(*BASE)["verdict"] == "pass"
    project.write("kws.tflite", OLD)  # only the array has changed
    assert status(project.check(*BASE)) == "fail"


def test_an_array_follows_its_source_through_a_rename_and_may_change_to_another(project):
    files = {"m/v1.tflite": OLD, "n/other.tflite": zoo.GOOD, "data.cc": array(OLD)}
    repository(project, files, targets=CPU)
    (project.path / "m/v1.tflite").unlink()
    project.write("m/v2.tflite", NEW)
    assert "`m/v2.tflite`" in project.check(*BASE).check("up-to-date")["message"]
    project.write("data.cc", array(zoo.GOOD))
    assert project.check(*BASE)["verdict"] == "pass"


@pytest.mark.parametrize(("made", "first"), [("old", "pass"), ("own", "skipped")])
@pytest.mark.parametrize("name", ["kws_vela.tflite", "out/kws_vela.tflite", "kws_vela.cc"])
def test_a_source_that_changes_without_its_compiled_file(project, vela, name, made, first):
    def written(model):
        return array(model) if name.endswith(".cc") else model

    repository(project, {"kws.tflite": OLD, name: written(vela[made])})
    report = project.check(*BASE)
    assert (report["verdict"], status(report)) == ("pass", first)
    assert "`kws.tflite`" in report.check("up-to-date")["message"]
    last_line = project.run("check").stdout.splitlines()[-1]
    assert ("skipped: up-to-date" in last_line) == (first == "skipped")
    project.write("kws.tflite", NEW)
    check = project.check(*BASE).check("up-to-date")
    assert (check["status"], "Run Vela again" in check["advice"][0]) == ("fail", True)
    assert project.run("hook", "kws.tflite").returncode == 1
    assert status(project.check()) == "skipped"  # nothing shows that it was ever made of it
    project.write(name, written(vela["new"]))
    assert status(project.check(*BASE)) == "pass"


@pytest.mark.parametrize("count", [2, 3, 4])
def test_no_shard_parts_a_file_from_its_source(project, vela, count):
    files = {"a.tflite": zoo.GOOD, "kws.tflite": OLD, "kws_vela.tflite": vela["old"]}
    repository(project, files | {"src/data.cc": array(OLD), "z.tflite": zoo.wide(8)}, RATIO)
    project.write("kws.tflite", NEW)
    parts = [f"../{index}.json" for index in range(1, count + 1)]
    for index, part in enumerate(parts, 1):
        project.run("check", *BASE, "--shard", f"{index}/{count}", "--json", part)
    whole = project.check(*BASE)
    assert [check["status"] for check in whole.checks("up-to-date")] == ["fail", "fail"]
    assert json.loads(project.run("report", *parts, "--json", "-").stdout) == whole


@pytest.mark.parametrize("name", ["kws_vela.cc", "kws.tflite.cc", "src/data.cc"])
def test_an_array_of_a_compiled_file_that_is_there(project, vela, name):
    files = {"kws.tflite": OLD, "kws_vela.tflite": vela["old"], name: array(vela["old"])}
    repository(project, files, RATIO)
    report = project.check(*BASE)
    assert (report["verdict"], status(report, name)) == ("pass", "pass")
    assert "`kws.tflite` is judged instead" in report.check("min-npu-ratio", name)["message"]
    project.write("kws_vela.tflite", vela["own"])
    assert status(project.check(*BASE), name) == "fail"


def test_an_array_of_the_uncompiled_model_under_the_compiled_ones_name(project, vela):
    repository(project, {"m.tflite": OLD, "m_vela.tflite": vela["old"], "m_vela.cc": array(OLD)})
    assert status(project.check(), "m_vela.cc") == "fail"


def test_vela_output_with_nothing_on_the_npu_is_generated_too(project, tmp_path):
    model = classifier(type="float32")
    repository(project, {"f.tflite": model, "f_vela.tflite": zoo.vela(model, tmp_path)[0]})
    assert status(project.check(*BASE)) == "pass"
    project.write("f.tflite", classifier(type="float32", seed=1))
    assert status(project.check(*BASE)) == "fail"


def test_the_policy_can_name_a_source_or_say_that_there_is_none(project, vela):
    def naming(source, models="fw/*"):
        project.policy(f'{RATIO}\n[[overrides]]\nmodels = "{models}"\nsource = {source}', "**")
        return project.check()

    repository(project, {"m/kws.tflite": OLD, "fw/npu.tflite": vela["old"]})
    report = project.check()
    assert report.checks("up-to-date") == []
    assert "no source" in report.result(None, "fw/npu.tflite")["notes"][0]
    for models in ("fw/*", "**"):
        report = naming('"m/kws.tflite"', models)
        assert (report["verdict"], status(report)) == ("pass", "pass")
    check = naming('"m/typo.tflite"').check("up-to-date")
    assert (check["status"], "`m/typo.tflite` is not among" in check["message"]) == ("error", True)
    (project.path / "fw/npu.tflite").unlink()
    project.write("m/kws.cc", array(zoo.GOOD))
    assert status(project.check()) == "fail"
    assert naming("false", "m/kws.cc").checks("up-to-date") == []


def test_a_source_that_cannot_be_compiled_in_time_is_an_error(project, vela):
    files = {"kws.tflite": OLD, "kws_vela.tflite": vela["old"]}
    repository(project, files, f'{FLEX}\n[limits]\ntime = "1 us"')
    assert project.run("check").returncode == 2


def test_only_the_source_that_it_was_made_from_stands_in(project, vela):
    repository(project, {"m.tflite": NEW, "m_vela.tflite": vela["old"]}, RATIO)
    assert project.check().check("min-npu-ratio", "m_vela.tflite")["status"] == "error"
    project.write("m.tflite", OLD)
    assert project.check().check("min-npu-ratio", "m_vela.tflite")["status"] == "skipped"


def test_a_source_on_another_board_with_the_same_npu_does_not_stand_in(project, vela):
    keys = 'vela-config = "b.ini"\nsystem-config = "Doorbell"\nmemory-mode = "Shared"'
    rules = (
        f'{RATIO}\n[profiles.b]\naccelerator = "ethos-u55-128"\n{keys}\n'
        '[[overrides]]\nmodels = "m.tflite"\ntargets = "b"'
    )
    repository(project, {"m.tflite": OLD, "m_vela.tflite": vela["old"], "b.ini": INI}, rules)
    report = project.check()
    assert status(report) == "pass"
    assert report.check("min-npu-ratio", "m_vela.tflite")["status"] == "error"


@pytest.mark.parametrize(
    ("before", "after"), [("m.tflite",) * 2, ("m.cc",) * 2, ("m_vela.tflite", "m.tflite")]
)
def test_a_compiled_model_that_is_replaced_by_an_uncompiled_one(project, vela, before, after):
    form = array if after.endswith(".cc") else bytes
    repository(project, {before: form(vela["old"])}, "max-cpu-ops = 1")
    (project.path / before).unlink()
    project.write(after, form(zoo.GOOD))
    report = project.check(*BASE)
    check = report.check("compiled-for-target")
    assert (report["verdict"], "`vela --acc" in check["advice"][0]) == ("fail", True)
    assert project.run("hook", after).returncode == 1
    project.policy("max-cpu-ops = 1" + waiver("compiled-for-target", model=after), "**")
    assert project.check(*BASE).check("compiled-for-target")["status"] == "waived"


def test_no_waiver_lets_a_model_through_on_the_wrong_npu(project, vela):
    rules = RATIO + waiver("compiled-for-target")
    repository(project, {"m.tflite": vela["old"]}, rules, targets=["ethos-u85-256"])
    assert project.check()["verdict"] == "fail"


def test_a_backup_copy_is_not_the_source_of_an_array_that_has_not_changed(project):
    repository(project, {"kws.tflite": OLD, "src/data.cc": array(OLD)})
    project.write("kws.tflite", NEW), project.write("backup.tflite", OLD)
    assert "`kws.tflite`" in project.check(*BASE).check("up-to-date")["advice"][0]


def test_a_compiled_file_goes_with_the_nearest_of_its_name(project, vela):
    files = {"a/m.tflite": OLD, "a/out/m_vela.tflite": vela["old"], "b/m.tflite": NEW}
    repository(project, files | {"b/out/m_vela.tflite": vela["old"]})
    report = project.check()
    assert [status(report, f"{top}/out/m_vela.tflite") for top in "ab"] == ["pass", "skipped"]


def test_a_compiled_file_keeps_its_source_when_that_is_renamed_and_retrained(project, vela):
    repository(project, {"v1.tflite": OLD, "v1_vela.tflite": vela["old"]})
    (project.path / "v1.tflite").unlink()
    project.write("v2.tflite", NEW)
    assert status(project.check(*BASE)) == "fail"


def test_a_c_file_that_stops_taking_its_model_in_is_an_error(project):
    files = {"a.tflite": zoo.GOOD, "net.bin": OLD, "net.c": 'INCBIN(net, "net.bin");'}
    repository(project, files)
    project.write("net.c", "INCBIN(net, NET_FILE);")
    assert project.check(*BASE).check("readable", "net.c")["status"] == "error"


def test_a_waiver_for_a_stale_file_ends_when_its_source_changes_again(project):
    repository(project, {"kws.tflite": OLD, "kws.cc": array(OLD)}, targets=CPU)
    project.write("kws.tflite", NEW)
    assert project.run("waive", "--reason", "Only its metadata changed").returncode == 0
    project.commit()
    for report in (project.check(), project.check(*BASE)):
        assert (status(report), report["warnings"]) == ("waived", [])
    project.write("kws.tflite", zoo.GOOD)
    report = project.check(*BASE)
    assert (status(report), "or its source has other" in report["warnings"][0]) == ("fail", True)


@pytest.mark.parametrize("name", ["kws_vela.tflite", "kws_vela.cc"])
@pytest.mark.parametrize("source", [OLD, zoo.GOOD], ids=["unchanged", "retrained twice"])
def test_a_compiled_file_that_stops_being_what_vela_makes(project, vela, name, source):
    form = array if name.endswith(".cc") else bytes
    repository(project, {"kws.tflite": OLD, name: form(vela["old"])})
    project.write("kws.tflite", source), project.write(name, form(vela["new"]))
    check = project.check(*BASE).check("up-to-date")
    assert (check["status"], "as it was on main" in check["message"]) == ("fail", True)
    assert project.run("hook", name).returncode == 1
    project.write("kws.tflite", NEW)
    assert status(project.check(*BASE)) == "pass"


def test_a_team_that_changes_its_options_needs_one_waiver(project, vela):
    repository(project, {"kws.tflite": OLD, "kws_vela.tflite": vela["old"]})
    project.write("kws_vela.tflite", vela["own"])
    assert "`vela-version`" in project.check(*BASE).check("up-to-date")["advice"][1]
    assert project.run("waive", *BASE, "--reason", "Other options").returncode == 0
    project.commit()
    project.write("kws.tflite", NEW), project.write("kws_vela.tflite", vela["new own"])
    assert status(project.check(*BASE)) == "skipped"


@pytest.mark.parametrize("source_from", ["main", "topic"])
@pytest.mark.parametrize("file_from", ["main", "topic"])
def test_a_merge_must_take_a_file_and_its_source_from_one_side(
    project, vela, source_from, file_from
):
    repository(project, {"a.tflite": zoo.GOOD})
    project.git("branch", "topic")
    repository(project, {"kws.tflite": OLD, "kws_vela.tflite": vela["own"]})
    project.git("switch", "topic")
    repository(project, {"kws.tflite": NEW, "kws_vela.tflite": vela["new own"]})
    project.git("merge", "--no-commit", "--strategy=ours", "main")
    project.git("checkout", source_from, "--", "kws.tflite")
    project.git("checkout", file_from, "--", "kws_vela.tflite")
    done = project.run("hook")
    is_mixed = source_from != file_from
    assert (done.returncode, "from one side" in done.stdout) == (int(is_mixed), is_mixed)


def test_a_compiled_array_under_another_name_is_stale_once_its_model_changes(project, vela):
    repository(project, {"m/kws.tflite": OLD, "src/data.cc": array(vela["old"])})
    project.write("m/kws.tflite", NEW)
    check = project.check(*BASE).check("up-to-date")
    assert (check["status"], "`m/kws.tflite`" in check["message"]) == ("fail", True)
    assert project.run("hook", "m/kws.tflite").returncode == 1
    project.write("src/data.cc", array(vela["new"]))
    assert project.check(*BASE)["verdict"] == "pass"


@pytest.mark.parametrize(
    ("made", "others"),
    [("new", {}), ("old", {"n/copy.tflite": OLD})],
    ids=["made of another with the same ports", "made of an unchanged copy"],
)
def test_a_compiled_array_is_not_tied_to_a_model_by_its_ports_alone(project, vela, made, others):
    repository(project, {"m/kws.tflite": OLD, "src/data.cc": array(vela[made])} | others)
    project.write("m/kws.tflite", classifier(4, seed=2))
    report = project.check(*BASE)
    assert (report["verdict"], report.checks("up-to-date")) == ("pass", [])


def test_a_committed_file_whose_source_is_outside_git_needs_the_old_source(project, vela):
    files = {".gitignore": "kws.tflite", "kws.tflite": OLD, "kws_vela.tflite": vela["own"]}
    repository(project, files)
    project.write("../base/kws.tflite", OLD)
    check = project.check(*BASE).check("up-to-date")
    assert (check["status"], "source = false" in check["code"]) == ("error", True)
    assert status(project.check(*BASE, "--base-dir", "../base")) == "skipped"
    assert project.run("hook", "mlia-gate.toml").returncode == 0
    project.write("kws.tflite", NEW)
    assert status(project.check(*BASE, "--base-dir", "../base")) == "fail"
    project.write("kws_vela.tflite", vela["new own"])
    assert status(project.check(*BASE)) == "skipped"


@pytest.mark.parametrize(("targets", "verdict"), [(["ethos-u55-128"], "fail"), (CPU, "pass")])
def test_an_uncompiled_copy_under_the_name_of_velas_output(project, targets, verdict):
    repository(project, {"kws.tflite": OLD, "kws_vela.tflite": OLD}, targets=targets)
    assert project.check()["verdict"] == verdict
