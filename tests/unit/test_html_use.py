"""The page in a reader's hands: on a phone, by keyboard, after a reload."""

import pytest
import zoo
from builder import classifier
from msgspec.structs import replace
from pages import FAILING, KIB, PASSING, chain, crowd, layer, listed, report_of, texts

from mlia_gate.data.results import Changes, Check, Metrics, Trial


def test_a_trial_on_another_clock_is_compared_by_time_and_sorts(show):
    slow = Trial("Smaller NPU", Metrics(npu_cycles=850, npu_latency_ms=1.7))
    fast = Trial("Larger NPU", Metrics(npu_cycles=500, npu_latency_ms=0.5))
    now = Metrics(npu_cycles=1000, npu_latency_ms=1.0)
    page = show(report_of(replace(FAILING, metrics=now, what_if=(fast, slow))))
    page.click(".what-if th:has-text('time')")
    baseline, first, last = texts(page, ".what-if tbody tr")
    assert baseline.startswith("As it is")
    assert "1.7 ms +70%" in first and "500 µs −50%" in last


def test_a_time_that_leaves_out_the_cpu_is_no_gain(show):
    before, after = Metrics(npu_latency_ms=0.214), Metrics(npu_latency_ms=0.0191, cpu_operators=1)
    fallen = replace(FAILING, metrics=after, base_metrics=before)
    page = show(report_of(fallen, replace(PASSING, metrics=before)))
    assert "19.1 µs + CPU" in texts(page, ".overview tbody tr")[0]
    assert page.locator(".better.delta").count() == 0
    for _ in range(2):
        page.click(".overview th:has-text('time')")
    assert texts(page, ".overview tbody a") == ["a.tflite", "b.tflite"]


def test_the_changed_model_is_first_and_linked(show):
    old = [replace(FAILING, model=f"{n}.tflite", base_metrics=None) for n in range(9)]
    changes = Changes("main", modified=("b.tflite",))
    page = show(report_of(*old, FAILING, changes=changes))
    assert texts(page, ".overview tbody a")[0] == "b.tflite"
    assert page.get_attribute(".messages a", "href") == "#result-1"
    assert "+2 KiB, worse" in texts(page, ".overview .worse")


def test_on_a_phone_every_figure_is_on_the_screen_with_its_heading(show):
    page = show(report_of(FAILING, PASSING), viewport={"width": 390, "height": 800})
    edges = "cells => cells.map(cell => cell.getBoundingClientRect().right)"
    assert max(page.locator("td:visible").evaluate_all(edges)) <= 390
    assert page.locator(".overview td[data-label=SRAM]").first.is_visible()


def test_a_long_name_is_found_by_its_start_and_opens(show):
    name = "backbone/block_7/expand/Conv2D;" + "backbone/neighbour/BatchNorm;" * 9
    layers = (replace(chain(1)[0], name=name), *chain(30)[1:])
    page = show(report_of(replace(PASSING, layers=layers)))
    page.fill("[type=search]", "backbone/block_7")
    assert listed(page) == ["#0"]
    page.click(".name summary")
    assert page.inner_text(".name code") == name


def test_a_reload_keeps_the_place_and_the_filter_stays_true(show):
    page = show(report_of(*(replace(PASSING, model=f"{n}", layers=chain(30)) for n in range(9))))
    page.click(".overview a[href='#result-8']")
    page.fill("#result-8 [type=search]", "conv29")
    page.wait_for_timeout(500)
    page.reload()
    page.wait_for_timeout(500)
    assert -1500 < page.locator("#result-8[open]").bounding_box()["y"] < 720
    rows = texts(page, "#result-8 .clipped tbody tr:visible")
    assert len(rows) == (1 if page.input_value("#result-8 [type=search]") else 12)
    page.click("#result-8 .clipped th:has-text('SRAM')")
    assert texts(page, "#result-8 .order") == ["by SRAM, highest first"]


def test_bars_and_tables_work_by_keyboard(show):
    page = show(report_of(FAILING))
    page.locator(".sram .bar").first.focus()
    page.keyboard.press("ArrowRight")
    page.keyboard.press("Enter")
    assert page.get_attribute("tr.picked", "data-op") == "0:3"
    assert page.locator("[tabindex='0'] > table").count() == page.locator("table").count()


def test_a_warning_line_differs_from_a_blocking_one(show):
    soft = Check("max-sram", "warn", "", 7 * KIB, 3 * KIB, blocking=False)
    page = show(report_of(replace(FAILING, checks=(*FAILING.checks, soft))))
    style = "line => getComputedStyle(line).stroke"
    lines = (page.locator(f".plot .{kind}").first.evaluate(style) for kind in ("budget", "caution"))
    assert len(set(lines)) == 2


@pytest.mark.parametrize("command", [["check"], ["explain", "model.tflite"]])
def test_a_passing_cortex_m_result_has_its_memory_by_layer(project, show, command):
    project.write("model.tflite", classifier())
    project.policy('max-arena = "1 MiB"', targets=["cortex-m"])
    assert project.run(*command, "--html", "page.html").returncode == 0
    assert show(project.path / "page.html").locator(".sram .bar").count() == 5


@pytest.mark.parametrize("browser", ["chromium"], indirect=True)  # Firefox's driver loses the page
def test_after_back_the_filter_and_the_rows_agree(show):
    page = show(report_of(replace(PASSING, layers=chain(30))))
    page.fill("[type=search]", "conv29")
    page.goto("about:blank")
    page.evaluate("setTimeout(() => history.back(), 100)")  # so that this call returns first
    page.wait_for_selector("[type=search]")
    page.wait_for_timeout(500)
    assert len(listed(page)) == (1 if page.input_value("[type=search]") else 12)


def test_with_dedicated_sram_the_failure_and_the_chart_name_one_layer(project, show):
    project.write("model.tflite", zoo.wide())
    project.policy('max-sram = "1 KiB"', targets=["ethos-u65-256"])
    (op,) = project.check("--html", "page.html").check("max-sram")["ops"]
    peak = show(project.path / "page.html").inner_text(".sram").partition("Peak")[2]
    assert f"#{op['index']} " in peak


OVERFLOWING = """[document.documentElement, ...document.querySelectorAll(".scroll")]
    .filter(box => box.checkVisibility() && box.scrollWidth > box.clientWidth)
    .map(box => box.getAttribute("aria-label") ?? "the page")"""


def test_no_table_is_wider_than_its_card(show):
    page = show(report_of(FAILING, *crowd(2)), viewport={"width": 844, "height": 390})
    assert page.evaluate(OVERFLOWING) == []
    for width in (320, 768, 1280):
        page.set_viewport_size({"width": width, "height": 800})
        page.wait_for_timeout(200)
        assert page.evaluate(OVERFLOWING) == [], width
    assert page.locator(".clipped .cards").count() == 0


def test_on_a_phone_names_break_between_words_and_buttons_fit_a_finger(show):
    page = show(report_of(*crowd(2)), viewport={"width": 320, "height": 700})
    broken_words = """link => [...link.childNodes].filter(part => {
        const range = new Range();
        range.selectNodeContents(part);
        return new Set([...range.getClientRects()].map(line => line.top)).size > 1;
    }).map(part => part.textContent)"""
    assert page.locator(".overview a").first.evaluate(broken_words) == []
    assert page.locator(".overview button").first.bounding_box()["height"] >= 44


def test_the_focused_bar_shows_its_value_and_home_and_end_move_it(show):
    page = show(report_of(FAILING))
    page.locator(".sram .bar").first.focus()
    assert texts(page, ".readout:visible") == ["#2 CONV_2D conv2: 2 KiB"]
    page.keyboard.press("End")
    assert texts(page, ".readout:visible") == ["#0 CONV_2D conv0: 6 KiB"]
    page.keyboard.press("Home")
    assert texts(page, ".readout:visible") == ["#2 CONV_2D conv2: 2 KiB"]
    reaches_the_browser = """bar => bar.dispatchEvent(new KeyboardEvent(
        "keydown", {key: "ArrowLeft", altKey: true, bubbles: true, cancelable: true}))"""
    assert page.locator(".sram .bar").first.evaluate(reaches_the_browser)


def test_the_focus_follows_a_link_and_comes_back_with_back(show):
    page = show(report_of(*crowd(10)))
    link = page.locator(".overview a").nth(4)
    link.focus()
    page.keyboard.press("Enter")
    page.wait_for_selector(f"{link.get_attribute('href')}[open] > summary:focus")
    page.evaluate("history.back()")
    page.wait_for_selector(".overview a:focus")
    assert link.evaluate("link => link === document.activeElement")
    assert 0 <= link.bounding_box()["y"] < 720


def test_a_reload_keeps_the_sort(show):
    page = show(report_of(FAILING))
    for _ in range(2):
        page.click(".clipped th:has-text('Cycles')")
    page.reload()
    page.wait_for_selector("th[aria-sort=ascending]")
    assert listed(page) == ["#3", "#0", "#2", "#1"]


def test_the_filter_finds_each_label_in_the_picture(show):
    types = ("FULLY_CONNECTED", "AVERAGE_POOL_2D", "RESIZE_NEAREST_NEIGHBOR")
    layers = tuple(replace(layer(index), type=name) for index, name in enumerate(types))
    page = show(report_of(replace(PASSING, layers=layers)))
    labels = page.locator(".flow .type").all_text_contents()
    assert labels == ["DENSE", "AVG_POOL", "RESIZE_NEAR…"]
    for index, label in enumerate(labels):
        page.fill("[type=search]", label)
        assert listed(page) == [f"#{index}"]


def test_layers_are_hatched_only_where_there_is_an_npu(show):
    plain = replace(PASSING, target="cortex-m55", layers=chain(3, cpu=range(3)))
    fallen = replace(plain, target="ethos-u55-128", metrics=Metrics(npu_ratio=0.0))
    page = show(report_of(plain, fallen))
    assert page.locator(".result:has-text('cortex-m55') .cpu").count() == 0
    assert page.locator(".result:has-text('ethos-u55') .flow .cpu").count() == 3
