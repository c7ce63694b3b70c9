import re
from itertools import combinations

import pytest
from builder import classifier
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from pages import FAILING, KIB, PASSING, chain, layer, listed, report_of, texts

from mlia_gate.data.results import (
    Changes,
    Check,
    MemoryArea,
    Metrics,
    Op,
    Rename,
    Result,
    Trial,
    error_report,
)
from mlia_gate.report import html, html_charts, html_network


def test_failures_come_first_and_open(show):
    page = show(report_of(PASSING, FAILING))
    assert page.inner_text("h1").startswith("Failed")
    assert texts(page, ".overview a") == ["b.tflite", "a.tflite"]
    assert texts(page, ".result[open] h2") == ["b.tflite on ethos-u55-128"]
    assert texts(page, ".check .ops") == ["#1 CONV_2D conv1 new The stride is over 3"]
    assert texts(page, ".result .advice code") == ["strides=2", "int8"]
    page.click("text=a.tflite")
    assert page.locator(".result[open]").count() == 2


def test_messages_and_changes(show):
    changes = Changes("main", ("new",), ("gone",), ("b",), (Rename("x", "y", True),), ("looser",))
    page = show(report_of(errors=("broke",), warnings=("soon",), notes=("so",), changes=changes))
    assert texts(page, ".messages > div") == [
        "Error broke",
        "Policy loosened looser",
        "Warning soon",
        "Note so",
        "Changed b",
        "Added new",
        "Removed gone",
        "Renamed x → y (a guess)",
    ]


def test_what_was_not_checked_is_not_called_a_pass(show):
    assert show(error_report("No policy.")).locator("header.error").count() == 1
    explained = show(report_of(replace(FAILING, checks=(), what_if=())))
    assert explained.inner_text("h1") == "b.tflite"
    assert explained.locator(".pass").count() == 0
    assert explained.locator(".flow").is_visible()
    skipped = replace(PASSING, checks=(Check("same-io", "skipped", "no base"),))
    assert texts(show(report_of(skipped)), "summary .status") == ["skipped"]


def test_figures_show_their_change_and_unknown_is_not_zero(show):
    page = show(report_of(FAILING))
    figures = texts(page, ".figures > div")
    assert "SRAM 7 KiB +2 KiB from 5 KiB" in figures
    assert "Flash unknown was 1 KiB" in figures
    assert texts(page, ".what-if tbody tr") == [
        "As it is 75% 7 KiB 2 ms",
        "Optimise for size ✓ fixes max-sram ✗ breaks max-flash – 3 KiB −57%, better –",
        "Prune It timed out. – – –",
    ]
    assert texts(page, "tr[data-op='0:1'] td")[-3:] == ["CPU new", "–", "–"]
    assert texts(page, ".memory tbody td") == ["Sram", "6 KiB (6,144 B)", "2 KiB", "1000 KiB/s"]
    untimed = replace(FAILING, metrics=Metrics(npu_latency_ms=0.0))
    assert texts(show(report_of(untimed)), ".memory tbody td")[-1] == "–"


def test_the_cpu_differs_by_more_than_colour(show):
    page = show(report_of(FAILING))
    assert page.locator(".flow g.cpu.new text").all_text_contents() == ["CONV_2D", "#1 CPU"]
    fill = "shape => getComputedStyle(shape).fill"
    assert "hatch" in page.locator(".flow g.cpu rect").evaluate(fill)
    assert "hatch" not in page.locator(".flow g.npu rect").first.evaluate(fill)


def test_sram_follows_the_schedule_and_meets_the_budget_line(show):
    page = show(report_of(FAILING))
    bars = page.locator(".sram .bar")
    assert bars.evaluate_all("bars => bars.map(bar => bar.dataset.op)") == ["0:2", "0:3", "0:0"]
    assert page.locator(".sram .over").get_attribute("data-op") == "0:0"
    at_the_limit = bars.nth(1).get_attribute("y")
    assert page.locator(".plot .budget").get_attribute("y1") == at_the_limit
    assert texts(page, ".sram .legend li") == ["Budget: 4 KiB", "Needed in all: 7 KiB"]


def test_a_far_budget_does_not_flatten_the_bars():
    roomy = replace(FAILING, checks=(Check("max-sram", "pass", "", limit=KIB * KIB),))
    assert html_charts.sram_chart(roomy).top == 8 * KIB
    assert "Budget: 1 MiB, above the chart" in html.render(report_of(roomy))


def test_sorting_is_by_value_with_unknowns_last(show):
    page = show(report_of(FAILING))
    assert listed(page) == ["#1", "#2", "#0", "#3"]
    assert "The stride is over 3" in page.inner_text("tr[data-op='0:1']")
    page.click(".clipped th:has-text('Cycles')")
    assert listed(page) == ["#2", "#0", "#3", "#1"]
    page.keyboard.press("Enter")
    assert listed(page) == ["#3", "#0", "#2", "#1"]
    page.click(".clipped th:has-text('Operator')")
    assert listed(page) == ["#0", "#1", "#2", "#3"]
    assert texts(page, "th[aria-sort=ascending]") == ["Operator"]


def test_a_long_table_sorts_filters_and_unfolds_over_all_its_rows(show):
    page = show(report_of(replace(PASSING, layers=chain(250, cpu={100}))))
    assert listed(page)[:2] == ["#100", "#249"] and len(listed(page)) == 12
    page.click(".clipped th:has-text('#')")
    assert listed(page) == [f"#{index}" for index in range(12)]
    page.click(".flow [data-op='0:77']")
    assert listed(page)[-1] == "#77"
    page.fill("[type=search]", "cpu")
    assert listed(page) == ["#100"]
    page.fill("[type=search]", "")
    page.check(".more input")
    assert len(listed(page)) == 250


def test_all_rows_can_be_read_without_scripts(show):
    page = show(report_of(replace(PASSING, layers=chain(20))), java_script_enabled=False)
    assert len(listed(page)) == 12
    page.check(".more input")
    assert len(listed(page)) == 20


@pytest.mark.parametrize("browser", ["chromium"], indirect=True)  # Firefox cannot emulate it
def test_dark_differs_from_light(show):
    def brightness(scheme, property):
        page = show(report_of(FAILING), color_scheme=scheme)
        colour = page.evaluate(f"getComputedStyle(document.body).{property}")
        return sum(map(int, re.findall(r"\d+", colour))) / 3

    assert brightness("light", "backgroundColor") > 200 > 60 > brightness("light", "color")
    assert brightness("dark", "color") > 200 > 60 > brightness("dark", "backgroundColor")


def hostile_report(bad):
    op = Op(0, 0, bad, bad, (bad,), new=True)
    result = Result(
        bad,
        bad,
        cpu_ops=(op,),
        checks=(Check(bad, "fail", bad, ops=(op,), advice=(f"`{bad}`",), code=(bad,)),),
        advice=(bad,),
        notes=(bad,),
        layers=(replace(layer(0, "cpu", cycles=1, sram_bytes=1, step=0), type=bad, name=bad),),
        memory=(MemoryArea(bad, 1, 1),),
        what_if=(Trial(bad, None, (bad,), bad),),
    )
    lines = (bad,)
    changes = Changes(bad, lines, lines, lines, (Rename(bad, bad),), lines)
    said = {"errors": lines, "warnings": lines, "notes": lines, "engines": {bad: bad}}
    total = replace(result, model=f"{bad} 2", members=lines, shares={"flash_bytes": {bad: 1}})
    return report_of(result, replace(result, target=None), total, PASSING, changes=changes, **said)


def test_hostile_names_stay_text(show):
    bad = "\"'></title></svg></script><img src=x onerror=alert(1)>{{7*7}}&lt;"
    page, tame = show(hostile_report(bad)), show(hostile_report("x" * len(bad) + ";y"))
    shape = "[...document.querySelectorAll(':not(wbr)')]"
    shape += ".map(e => [e.tagName, e.getAttributeNames()])"
    assert page.evaluate(shape) == tame.evaluate(shape)
    assert texts(page, ".overview a")[0] == texts(page, "pre")[0] == bad


def test_control_characters_never_reach_the_page():
    page = html.render(hostile_report("a\x00\x1b\u202e\ud800b"))
    assert "a\ufffd\ufffd\ufffd\ufffdb" in page
    assert page.replace("\n", "").isprintable()


def test_the_policy_stops_a_script_that_got_in(show, tmp_path):
    path = tmp_path / "altered.html"
    page = html.render(report_of(FAILING))
    path.write_text(page.replace("<main>", "<script>window.ran = 1</script><main>"), "utf-8")
    assert show(path).evaluate("window.ran") is None
    assert "inline script" in str(show.faults.pop())


def test_a_narrow_screen_does_not_scroll_sideways(show):
    for report in (report_of(FAILING, PASSING), hostile_report("w" * 300)):
        page = show(report, viewport={"width": 340, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") <= 340


def test_a_huge_model_is_folded_and_keeps_its_peak_and_its_cpu_operator():
    layers = list(chain(5000, cpu={2500}))
    layers[1234] = replace(layers[1234], cycles=10**9)
    network = html_network.network(layers, ())
    boxes = [box for column in network.subgraphs[0] for box in column.boxes]
    assert [len(box.layers) for box in boxes] == [2500, 1, 2499]
    chart = html_charts.cycles_chart(replace(PASSING, layers=tuple(layers)))
    assert len(chart.bars) <= html_charts.MOST_BARS
    assert (chart.peak.layer.index, chart.peak.value, len(chart.cpu)) == (1234, 10**9, 1)


def test_what_is_left_out_is_said(monkeypatch):
    striped = replace(FAILING, layers=chain(500, cpu=range(0, 500, 2)))
    monkeypatch.setattr(html, "MOST_OPERATORS", 500)
    page = html.render(report_of(replace(PASSING, layers=chain(3)), striped))
    assert "Not drawn: the last 100 operators" in page
    assert page.count("<tr data-op") == 500
    assert page.count("operators are left out") == 1


@settings(max_examples=60)
@given(st.lists(st.lists(st.integers(-1, 12), max_size=3), min_size=1, max_size=12))
def test_edges_run_forward_and_never_through_a_box(afters):
    layers = [layer(index, after=tuple(after)) for index, after in enumerate(afters)]
    network = html_network.network(layers, ())
    columns = network.subgraphs[0]
    spots = {
        box.layers[0].index: (x, box.y) for x, column in enumerate(columns) for box in column.boxes
    }
    assert len(set(spots.values())) == len(layers)
    for source, target in combinations(range(len(layers)), 2):
        if source in afters[target]:
            (start, y), (end, _) = spots[source], spots[target]
            assert start < end
            assert not {(x, y) for x in range(start + 1, end)} & set(spots.values())
            for column in columns[start + 1 : end + 1]:
                assert re.search(rf"M0 {y + network.box_height // 2}\D", column.edges)


@pytest.mark.parametrize("figure", [0, -5, 1, 1023, 10**18])
def test_odd_figures_stay_inside_the_charts(figure):
    result = replace(
        FAILING,
        metrics=Metrics(sram_needed_bytes=figure, npu_latency_ms=figure),
        checks=(Check("max-sram", "fail", "", limit=figure),),
        layers=(layer(0, cycles=figure, sram_bytes=figure, step=0),) * 2,
        memory=(MemoryArea("Sram", figure, figure),),
    )
    shares = re.findall(r'(?:x|y1?|width|height)="([^"]*)%"', html.render(report_of(result)))
    assert shares and all(0 <= float(share) <= 100 for share in shares)


def test_check_and_report_write_the_same_page_of_a_real_compile(project, show):
    name = "<img src=x onerror=alert(1)>"
    project.write("model.tflite", classifier(stride=4, name=name))
    project.policy('min-npu-ratio = "95%"\nmax-sram = "16 KiB"')
    assert project.run("check", "--html", "a.html", "--json", "a.json").returncode == 1
    project.run("report", "a.json", "--html", "b.html", env={"PYTHONHASHSEED": "7"})
    assert (project.path / "a.html").read_bytes() == (project.path / "b.html").read_bytes()
    page = show(project.path / "a.html")
    assert page.locator(".flow g.npu").count() == 4
    assert page.text_content(".flow g.cpu title") == f"#1 CONV_2D {name}, on the CPU"
    assert "Budget: 16 KiB" in page.inner_text(".sram")


def test_explain_writes_a_page_with_the_model_open(project, show):
    project.write("model.tflite", classifier())
    assert project.run("explain", "model.tflite", "--html", "page.html").returncode == 0
    page = show(project.path / "page.html")
    assert page.inner_text("h1") == "model.tflite"
    assert page.locator(".pass").count() == 0
    assert len(listed(page)) == 5
    assert page.locator(".cycles .bar").first.is_visible()
