"""The terminal, JUnit, Markdown and JSON reports, and merging shards."""

import json
import os
import re
import subprocess
import sys
from html.parser import HTMLParser
from importlib.metadata import version

import cmarkgfm
import pytest
import zoo
from cmarkgfm.cmark import Options
from conftest import need
from hypothesis import given
from hypothesis import strategies as st
from junitparser import Error, Failure, JUnitXml, Skipped

import mlia_gate
from mlia_gate import checking
from mlia_gate.data import options
from mlia_gate.data.results import Changes, Check, Layer, Op, Rename, Report, Result
from mlia_gate.policy import load
from mlia_gate.report import junit, markdown, stored, terminal

HOSTILE = [
    "a|b\\|c", "`", "``x`` `", "<script>alert(1)</script>", "</details><img src=x>", "@octocat",
    "#26 GH-26", "[x](http://evil.example)", "www.evil.example", "**b** _i_ ~~s~~", "\n# head",
    "\n::error::boom", "::error::boom", "##[error]boom", "\x1b[31m\x00\uffff\u202e", "]]>&amp;",
    '"] --> x["', "```\n", "# x", "1. x", "> x", "---", "$x$ :tada:",
]  # fmt: skip


def hostile_report(name):
    op = Op(0, 1, name, name, (name,), new=True)
    layers = tuple(
        Layer(0, index, name, name, (), (), (index - 1,), side)
        for index, side in enumerate(("npu", "cpu", "npu"))
    )
    check = Check(name, "fail", name, ops=(op,), advice=(name, f"`{name}`"), code=(name,))
    result = Result(name, name, cpu_ops=(op,), checks=(check,), notes=(name,), layers=layers)
    changes = Changes(name, (name,), (name,), (), (Rename(name, name),), (name,))
    return Report(1, "error", (result,), (name,), (name,), (name,), changes, engines={name: name})


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.open, self.prose = [], [], ""
        self.feed(cmarkgfm.github_flavored_markdown_to_html(text, Options.CMARK_OPT_UNSAFE))

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.open.append(tag)

    def handle_endtag(self, tag):
        self.open.pop()

    def handle_data(self, data):
        self.prose += " " if "code" in self.open else data


def assert_stays_text(name):
    report, tame = hostile_report(name), hostile_report("x")
    page, expected = Page(markdown.render(report)), Page(markdown.render(tame))
    assert [tag for tag in page.tags if tag != "code"] == [t for t in expected.tags if t != "code"]
    assert not re.search(r"@\w|#\d|GH-\d|://|:tada:", page.prose)
    (diagram,) = re.findall(r"^start.*", markdown.render(report), re.M)
    assert (diagram.count('"'), diagram.count("-->")) == (10, 4)
    suites = list(JUnitXml.fromstring(junit.render(report).encode()))
    assert [(suite.failures, suite.errors) for suite in suites] == [(1, 0), (0, 1)]
    log = terminal.render(report)
    assert log.count("\n") == terminal.render(tame).count("\n")
    assert not re.search(r"(?m)^\s*::|##\[|\x1b", log)


@pytest.mark.parametrize("name", HOSTILE, ids=range(len(HOSTILE)))
def test_names_stay_text(name):
    assert_stays_text(name)


@given(st.lists(st.sampled_from([*HOSTILE, *"`\\|*_ <&!["]), min_size=1, max_size=4).map("".join))
def test_mixtures_of_names_stay_text(name):
    assert_stays_text(f"{name}x")


def test_odd_names_from_a_real_model(shared, project):
    project.write("m.tflite", (shared / "cases/odd_names.tflite").read_bytes())
    project.run("check", "m.tflite", "--junit", "j.xml", "--markdown", "c.md")
    assert JUnitXml.fromfile(str(project.path / "j.xml")).failures == 1
    page = Page((project.path / "c.md").read_text(encoding="utf-8"))
    assert not {"script", "img", "a", "b", "em"} & set(page.tags)
    assert "@" not in page.prose
    assert page.tags.count("td") == page.tags.count("th")


@pytest.fixture
def mixed(project):
    project.write("good.tflite", zoo.GOOD)
    project.write("slow.tflite", zoo.REGRESSED)
    project.write("torn.tflite", zoo.GOOD[:999])
    project.policy(
        'min-npu-ratio = "95%"\nsame-io = true\nmax-sram = "1 MiB"\n[warnings]\nmax-sram = 1'
    )
    return project


def test_the_terminal_report(mixed):
    mixed.policy('min-npu-ratio = "95%"')
    done = mixed.run("check")
    assert done.returncode == 2
    assert re.sub(r"about [\d,]+", "about N", done.stdout).splitlines() == [
        "! torn.tflite",
        "    readable (error)  the file is cut short or damaged (it points past its own end). "
        "Copy or export it again.",
        "✗ slow.tflite on ethos-u55-128",
        "    min-npu-ratio  80% (4 of 5 operators), needs 95%",
        "      #1 CONV_2D conv2, about N instructions: "
        "Unsupported kernel stride: 4, 4. "
        "Stride>3 is only supported IF (dilation = 1 AND padding = VALID)",
        '      Use a stride of 3 or less, or VALID padding (`padding="valid"`), which is slower.',
        "✓ good.tflite on ethos-u55-128   NPU 100%",
        f"The figures are from Vela {version('ethos-u-vela')}.",
        "Could not check 1 of 3 models; 1 check failed",
    ]


@pytest.mark.parametrize(("no_color", "coloured"), [("", True), ("1", False)])
def test_colour_only_on_a_terminal(mixed, no_color, coloured):
    need(sys.platform != "win32", "a pseudo-terminal")
    main, side = os.openpty()
    environment = os.environ | {"NO_COLOR": no_color, "TERM": "xterm"}
    command = [sys.executable, "-m", "mlia_gate", "check"]
    subprocess.run(command, cwd=mixed.path, stdout=side, env=environment)
    assert (b"\x1b[31m" in os.read(main, 4096)) == coloured


def test_junit_keeps_failure_error_and_skipped_apart(mixed):
    xml = JUnitXml.fromstring(mixed.run("check", "--junit", "-").stdout.encode())
    cases = {(case.classname, case.name): case for suite in xml for case in suite}
    assert len(cases) == xml.tests == sum(len(r["checks"]) for r in mixed.check()["results"])
    (failure,) = cases["slow.tflite on ethos-u55-128", "min-npu-ratio"].result
    assert isinstance(failure, Failure)
    assert "conv2" in failure.text
    assert isinstance(cases["torn.tflite", "readable"].result[0], Error)
    assert isinstance(cases["good.tflite", "same-io"].result[0], Skipped)
    assert cases["good.tflite on ethos-u55-128", "max-sram (warning)"].is_passed


def test_junit_fits_the_jenkins_schema(mixed, shared):
    from lxml import etree

    xsd = etree.XMLSchema(file=str(shared / "data/junit-10.xsd"))
    assert xsd.validate(etree.fromstring(mixed.run("check", "--junit", "-").stdout.encode()))


@pytest.mark.parametrize("host", ["GITLAB_CI", "GITHUB_ACTIONS"])
def test_junit_gives_each_case_the_file_and_time_that_hosts_read(mixed, host):
    from lxml import etree

    root = etree.fromstring(mixed.run("check", "--junit", "-", env={host: "true"}).stdout.encode())
    found = {(case.get("file"), case.get("time")) for case in root.iter("testcase")}
    assert found == {(f"{name}.tflite", "0") for name in ("good", "slow", "torn")}


def test_markdown_leads_with_the_verdict_and_folds_the_rest(mixed):
    text = mixed.run("check", "--markdown", "-").stdout
    shown, _, folded = text.partition("<details>")
    assert text.startswith("### 🛑 mlia-gate · Could not check")
    assert all(
        word in shown for word in ("CONV_2D conv2", "stride of 3", "```mermaid", "| Model on")
    )
    assert "**readable**: it can be read" in folded


def test_markdown_is_cut_to_size_with_failures_last():
    def result(number, status):
        ops = tuple(
            Op(0, index, "CONV_2D", f"layer{index}", (f"why {index}",)) for index in range(9)
        )
        check = Check("max-cpu-ops", status, "too many", ops=ops if status == "fail" else ())
        return Result(f"{status}{number}.tflite", "t", checks=(check,))

    passes = tuple(result(number, "pass") for number in range(3000))
    report = Report(1, "fail", (*passes, *(result(number, "fail") for number in range(20))))
    text = markdown.render(report, max_bytes=20_000)
    assert len(text.encode()) <= 20_000
    assert text.count("#### ") == 20
    assert "layer7" in text
    for size in (3000, 300, 100):
        assert len(markdown.render(report, max_bytes=size).encode()) <= size


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("{{ report.verdict }}: {{ '<b>@x' }} {{ '<b>' }}", "error: `<b>@x` \\<b>"),
        ('{% extends "report.md.j2" %}{% block table %}Ours.\n{% endblock %}', "Ours."),
    ],
)
def test_a_teams_template(mixed, template, expected):
    mixed.write("t.j2", template)
    assert expected in mixed.run("check", "--template", "t.j2", "--markdown", "-").stdout


@pytest.mark.parametrize(
    "template",
    [
        "{{ tally.__globals__ }}",
        "{{ cycler.__init__.__globals__.os.environ }}",
        '{% include "../pyproject.toml" %}',
        '{{ "x" * 10**10 }}',
        "{% if %}",
    ],
)
def test_a_template_cannot_leave_its_sandbox(mixed, template):
    mixed.write("t.j2", template)
    done = mixed.run(
        "check", "good.tflite", "--template", "t.j2", "--markdown", "c.md", "--junit", "j"
    )
    assert done.returncode == 2
    assert "template" in done.stderr
    assert [(mixed.path / name).exists() for name in ("c.md", "j")] == [False, True]


def test_json_is_the_same_each_time_and_holds_all_that_the_others_show(mixed):
    formats = ("junit", "markdown", "html", "json")
    first, again = ([f"--{name}={run}.{name}" for name in formats] for run in ("first", "again"))
    assert mixed.run("check", *first).returncode == 2
    assert mixed.run("report", "first.json", *again).returncode == 2
    for name in formats:
        assert (mixed.path / f"first.{name}").read_bytes() == (
            mixed.path / f"again.{name}"
        ).read_bytes()
    text = (mixed.path / "first.json").read_text(encoding="utf-8")
    assert mixed.run("check", "--json", "-").stdout == text
    assert mixed.run("check", "--json", "-", "--no-cache", "--jobs", "1").stdout == text
    assert stored.render(mlia_gate.check(policy=mixed.path / "mlia-gate.toml")) == text


def test_a_report_of_format_1_opens_whole(project):
    """The fields that format 1 must have. Each one added since has a default."""
    check = {"rule": "min-npu-ratio", "status": "fail", "message": "83.3%"}
    op = {"subgraph": 0, "index": 1, "type": "CONV_2D", "name": "conv2", "reasons": ["stride"]}
    result = {
        "model": "m",
        "target": "t",
        "metrics": {"npu_ratio": 0.8},
        "cpu_ops": [op],
        "checks": [check],
    }
    project.write("old.json", json.dumps({"version": 1, "verdict": "fail", "results": [result]}))
    done = project.run("report", "old.json", "--json", "-")
    assert done.returncode == 1
    assert json.loads(done.stdout)["results"][0]["cpu_ops"][0].items() >= op.items()


def test_shards_merge_into_the_whole_and_a_missing_one_is_an_error(mixed):
    (mixed.path / "torn.tflite").write_bytes(zoo.GOOD)
    parts = [f"{index}.json" for index in range(1, 5)]
    for index, part in enumerate(parts, 1):
        mixed.run("check", "--shard", f"{index}/4", "--json", part)
    merged = mixed.run("report", *reversed(parts), parts[0], "--json", "-")
    assert (merged.returncode, json.loads(merged.stdout)) == (1, mixed.check())
    done = mixed.run("report", *parts[:3])
    assert done.returncode == 2
    assert "no report for shard 4/4" in done.stdout
    mixed.write("new.tflite", zoo.GOOD)
    mixed.run("check", "--shard", "4/4", "--json", parts[3])
    assert "different run" in mixed.run("report", *parts).stdout
    assert mixed.check("--shard", "0/4")["verdict"] == "error"


@pytest.mark.parametrize(
    "text",
    [
        "",
        "{}",
        '{"version": 2}',
        '{"version": 1, "verdict": "pass", "results": [], "errors": ["x"]}',
        '{"version": 1, "verdict": "pass", "results": [], '
        '"shard": {"index": 1, "plan": "", "count": 100000000000000000000000}}',
    ],
)
def test_a_report_that_cannot_be_trusted_is_an_error(project, text):
    project.write("r.json", text)
    assert project.run("report", "r.json").returncode == 2


def test_a_bad_policy_still_gives_every_report(project):
    project.write("mlia-gate.toml", "[rules]\nnope = 1")
    project.write("out/old.xml", "an earlier run's")
    done = project.run("check", "--junit", "out/old.xml", "--markdown", "-")
    assert done.returncode == 2
    assert JUnitXml.fromfile(str(project.path / "out/old.xml")).errors == 1
    assert "rules.nope" in done.stdout


def test_a_report_never_replaces_a_model(mixed):
    assert mixed.run("check", "--json", "good.tflite", "slow.tflite").returncode == 2
    assert (mixed.path / "good.tflite").read_bytes() == zoo.GOOD


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("c.md", "check --template c.md --markdown c.md"),
        ("c.md", "check --template link.md --json ./c.md"),
        ("gate.cfg", "check --policy gate.cfg --json gate.cfg"),
        ("ops.txt", "check --junit ops.txt"),
        ("net.bin", "check net.bin --html net.bin"),
        ("net.bin", "check --json net.bin"),
        ("net.bin", "explain net.bin --json net.bin"),
        ("saved/assets/a.txt", "check saved --json saved/assets/a.txt"),
        ("r.json", "report r.json --markdown r.json"),
    ],
)
def test_a_report_never_replaces_an_input(project, name, command):
    project.policy('op-resolver = "ops.txt"', "*.c")
    project.write("gate.cfg", (project.path / "mlia-gate.toml").read_bytes())
    project.write("model.c", 'INCBIN(model, "net.bin");')
    project.write("net.bin", zoo.GOOD)
    for other in ("c.md", "ops.txt", "r.json", "saved/saved_model.pb", "saved/assets/a.txt"):
        project.write(other, "ours")
    (project.path / "link.md").symlink_to("c.md")
    before = (project.path / name).read_bytes()
    done = project.run(*command.split())
    assert (done.returncode, "would replace" in done.stderr) == (2, True)
    assert (project.path / name).read_bytes() == before


def test_what_explain_wrote_is_no_verdict(mixed):
    assert mixed.run("explain", "slow.tflite", "--json", "e.json").returncode == 0
    mixed.run("check", "good.tflite", "--json", "c.json")
    for reports in (["e.json"], ["c.json", "e.json"]):
        done = mixed.run("report", *reports)
        assert (done.returncode, "nothing was judged" in done.stdout) == (2, True)


@pytest.mark.parametrize("how", [">&-", ">&- 2>&- <&-", "| true", "--markdown - | true"])
@pytest.mark.parametrize(("model", "code"), [("good.tflite", 0), ("slow.tflite", 1)])
def test_a_closed_standard_output_loses_neither_the_reports_nor_the_code(mixed, how, model, code):
    need(sys.platform != "win32", "bash")
    command = f'"{sys.executable}" -m mlia_gate check {model} --json r.json --junit r.xml {how}'
    done = subprocess.run(["bash", "-o", "pipefail", "-c", command], cwd=mixed.path)
    assert done.returncode == code
    assert json.loads((mixed.path / "r.json").read_bytes()) == mixed.check(model)
    assert JUnitXml.fromfile(str(mixed.path / "r.xml")).failures == code


def test_the_api_takes_a_shard_as_a_pair_or_as_text(mixed):
    policy = mixed.path / "mlia-gate.toml"
    pair, text, none = (mlia_gate.check(policy=policy, shard=s) for s in ((1, 2), "1/2", (3, 2)))
    assert pair == text and pair.shard.count == 2
    assert "no shard `3/2`" in none.errors[0]


def test_each_step_that_can_be_slow_tells_of_itself(mixed):
    told = []
    checking.check(
        load.named(str(mixed.path / "mlia-gate.toml")), options.Options(progress=told.append)
    )
    steps = ["Looking for models", "Reading the limits", "Reading the models", "Measuring"]
    assert list(dict.fromkeys(line.partition(":")[0] for line in told)) == steps


def test_slow_work_is_counted_on_a_terminal_and_the_line_is_then_cleared(monkeypatch, capsys):
    from mlia_gate.cli import output

    clock = iter([0, 0.5, 2])
    monkeypatch.setattr(output.time, "monotonic", lambda: next(clock, 2))
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    with output.progress_line() as progress:
        progress("Measuring: 0 of 9 done")
        progress("Measuring: 3 of 9 done")
    line = "Measuring: 3 of 9 done, 2 s"
    assert capsys.readouterr().err == f"\r{line}\r{' ' * len(line)}\r"
