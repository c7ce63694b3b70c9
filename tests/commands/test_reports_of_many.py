"""Reports show the limit that binds, tell each cause once, and stay short among many models."""

import pytest
import zoo
from builder import classifier
from firmware import OTHER_PORTS, compiled, main

from mlia_gate.report import markdown, stored

NPUS = ("ethos-u55-128", "ethos-u55-256")


def reports(project, *options):
    """Return the terminal's text and the comment."""
    done = project.run("check", *options, "--markdown", "c.md", "--json", "r.json")
    return done.stdout, (project.path / "c.md").read_text(encoding="utf-8")


def row(comment, name):
    (found,) = (line for line in comment.splitlines() if line.startswith("|") and name in line)
    return found


def retrained(project, rules, new, old=zoo.GOOD, **policy):
    project.write("m.tflite", old), project.policy(rules, **policy), project.commit()
    project.write("m.tflite", new)
    return reports(project, "--base", "main")


def test_a_growth_rule_that_fails_hides_the_room_of_a_budget(project):
    rules = 'max-flash = "1 MiB"\nmax-flash-growth = "10%"'
    _, comment = retrained(project, rules, classifier(filters=64))
    assert "from the base" in row(comment, "m.tflite") and " over" in row(comment, "m.tflite")
    assert "left" not in row(comment, "m.tflite")
    check = project.check("--base", "main").check("max-flash-growth")
    before = project.check("--base", "main").result()["base_metrics"]["flash_bytes"]
    assert (check["limit"], check["base_limit"]) == (None, before * 11 // 10)


@pytest.mark.parametrize(
    ("rules", "in_the_terminal", "in_the_comment"),
    [
        ('max-flash = "12 KiB"\nmax-flash-growth = "50%"', "B left)", "max 12 KiB, "),
        ('max-flash = "1 MiB"\nmax-flash-growth = "5%"', "under max-flash-growth", "from the base"),
        (
            'max-flash = "1 MiB"\n[warnings]\nmax-flash = "20 KiB"',
            "left before a warning",
            "max 20 KiB (warning), ",
        ),
    ],
)
def test_the_tightest_limit_is_shown(project, rules, in_the_terminal, in_the_comment):
    log, comment = retrained(project, rules, classifier(seed=5))
    assert in_the_terminal in log and in_the_comment in row(comment, "m.tflite")


def test_a_figure_that_warns_shows_no_room(project):
    rules = 'max-flash = "1 MiB"\n[warnings]\nmax-flash = "1 KiB"'
    log, comment = retrained(project, rules, classifier(seed=5))
    assert "left" not in log + row(comment, "m.tflite")


def test_a_time_that_fails_for_the_cpus_work_shows_no_room(project):
    _, comment = retrained(project, 'max-npu-latency = "1 ms"', zoo.REGRESSED)
    assert "+ CPU**<br><sub>does not meet max-npu-latency</sub>" in row(comment, "m.tflite")


def test_a_total_is_called_one_and_lists_its_shares(project):
    project.write("a.tflite", zoo.GOOD), project.write("b.tflite", zoo.GOOD)
    project.policy('[[totals]]\nname = "both"\nmodels = ["*.tflite"]\nmax-flash = "1 MiB"')
    log, comment = reports(project)
    assert "✓ total both on ethos-u55-128" in log and "Passed: 2 models" in log
    junit = project.run("check", "--junit", "-").stdout
    assert 'name="total both on ethos-u55-128"' in junit
    for text in (log, row(comment, "Total `both`"), junit):
        assert text.count("KiB (50%)") == 2 and "`b.tflite`" in text


def test_a_model_that_fails_with_no_target_is_green_on_none(project):
    rules = 'same-io-shapes = true\nmax-flash = "1 MiB"'
    log, comment = retrained(project, rules, OTHER_PORTS, targets=NPUS)
    assert "✓" not in log
    assert [row(comment, npu)[:4] for npu in NPUS] == ["| ❌ ", "| ❌ "]


def test_a_compiled_model_says_why_it_lacks_a_target(project):
    project.write("m.tflite", compiled()), project.policy('max-flash = "1 MiB"', targets=NPUS)
    for text in reports(project):
        assert "compiled for other hardware than `ethos-u55-256`" in text


def test_a_note_of_many_models_is_printed_once(project):
    for seed in range(3):
        project.write(f"m{seed}.cc", zoo.as_c_array(classifier(seed=seed)))
    project.policy('max-flash = "1 MiB"', "*.cc", ["cortex-m4"])
    assert [text.count("It is a generated file") for text in reports(project)] == [1, 1]


def write_with_its_files(project, model):
    project.write("kws.tflite", model), project.write("kws_vela.tflite", compiled(model))
    project.write("kws_vela.cc", zoo.as_c_array(compiled(model)))


RULES = """no-new-cpu-ops = true
min-npu-ratio = "95%"
max-cpu-instructions-growth = "10%"
max-flash-growth = "10%"
op-resolver = { from = "main.cpp" }
"""


def test_one_bad_retrain_among_thirty_models(project):
    for seed in range(27):
        project.write(f"other_{seed}.tflite", classifier(seed=seed + 10))
    write_with_its_files(project, zoo.GOOD), project.write("main.cpp", main(ops=["EthosU"]))
    project.policy(RULES, "*.{tflite,cc}", NPUS), project.commit()
    write_with_its_files(project, zoo.REGRESSED)
    log, comment = reports(project, "--base", "main")

    assert len(log.splitlines()) < 25 and len(comment.encode()) < 12_000
    for text in (log, comment):
        start = "\n".join(text.splitlines()[:8])
        assert "CONV_2D conv2" in start and "Use a stride of 3 or less" in start
        assert text.count("Unsupported kernel stride") == text.count("AddConv2D") == 1
        assert "`ethos-u55-256`" in text and "`kws_vela.tflite`, `kws_vela.cc`" in text
    assert "Also passed: 27 models" in log
    shown, _, folded = comment.partition("<details>")
    assert "other_" not in shown and "Also passed: 27 unchanged models" in folded

    summary = markdown.render(stored.load([str(project.path / "r.json")]), whole=True)
    assert all(f"| `other_{seed}.tflite` on `{NPUS[1]}` |" in summary for seed in range(27))
    assert "Every check and figure" in summary


def test_a_growth_on_several_targets_is_told_for_the_one_that_is_furthest_over(project):
    rules = 'max-flash-growth = "10%"\nmax-sram = "1 KiB"'
    targets = ("cortex-m55", *reversed(NPUS))
    log, _ = retrained(project, rules, classifier(filters=64), targets=targets)
    report = project.check("--base", "main")
    worst = max(targets, key=lambda target: report.check("max-sram", target=target)["value"])
    assert [line for line in log.splitlines() if line[0] == "✗"] == [f"✗ m.tflite on {worst}"]
    assert all(target in log for target in targets)


def test_a_made_file_with_a_fault_of_its_own_is_told(project):
    project.write("kws.tflite", zoo.GOOD), project.write("kws.cc", zoo.as_c_array(zoo.GOOD))
    own_limit = '[[overrides]]\nmodels = ["kws.cc"]\nrules.max-flash = 100'
    rules = f"max-flash = 1000\nmax-arena = 10\n{own_limit}"
    project.policy(rules, "kws.*", ["cortex-m4"])
    log, _ = reports(project)
    assert "limit 1000 B" in log.replace(",", "") and "limit 100 B" in log
    assert "It also breaks `max-arena`, as told for `kws.tflite`." in log
