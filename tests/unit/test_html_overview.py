"""The top of the page: what to fix, and the table of all the models."""

import pytest
from msgspec.structs import replace
from pages import FAILING, KIB, PASSING, crowd, report_of, texts

from mlia_gate.data.results import Changes, Check, Metrics, Result
from mlia_gate.report import html, html_overview


def using(model, kib):
    """A model that needs this much SRAM, of 100 KiB."""
    check = Check("max-sram", "pass" if kib <= 100 else "fail", "", kib * KIB, 100 * KIB)
    return Result(model, "ethos-u55-128", Metrics(sram_needed_bytes=kib * KIB), checks=(check,))


def test_the_first_screen_of_thirty_models_names_the_layer_and_the_fix(show):
    passing = crowd(29)
    changes = Changes("main", modified=tuple({result.model: None for result in passing}))
    page = show(report_of(*passing, FAILING, changes=changes))
    assert texts(page, ".problems .layer") == ["#1 CONV_2D conv1 new The stride is over 3"]
    assert texts(page, ".problems .advice") == ["Use strides=2."]
    for width, height in ((1280, 800), (320, 568), (844, 390)):
        page.set_viewport_size({"width": width, "height": height})
        fix = page.locator(".problems .advice").bounding_box()
        assert fix["y"] + fix["height"] < height, width


def test_many_problems_are_folded_and_each_links_to_its_card(show):
    page = show(report_of(*(replace(FAILING, model=f"{n}.tflite") for n in range(5))))
    assert page.locator(".problems article:visible").count() == 3
    page.click("text=and 2 more problems")
    card = page.locator(".problems a").last.get_attribute("href")
    assert texts(page, f"{card} h2") == ["4.tflite on ethos-u55-128"]


def test_the_model_closest_to_a_limit_comes_first_and_is_marked_in_words(show):
    page = show(report_of(using("roomy", 20), PASSING, using("tight", 98), using("large", 120)))
    by_headroom = ["large", "tight", "roomy", "a.tflite"]
    assert texts(page, ".overview a") == by_headroom
    assert texts(page, ".headroom") == [
        "✗ over SRAM",
        "▲ nearly over SRAM, 2% left",
        "80% SRAM",
        "–",
    ]
    page.click(".overview th:has-text('Model')")
    page.click(".overview th:has-text('Headroom')")
    assert texts(page, ".overview a") == by_headroom


@pytest.mark.parametrize(("flash", "level"), [(1000, "clear"), (1010, "near")])
def test_a_growth_rule_is_nearly_over_only_if_the_figure_grew(flash, level):
    check = Check("max-flash-growth", "pass", "", flash, figure="flash_bytes", base_limit=1020)
    now, before = Metrics(flash_bytes=flash), Metrics(flash_bytes=1000)
    report = report_of(Result("a.tflite", "ethos-u55-128", now, before, checks=(check,)))
    (row,) = html_overview.rows(report, report.results)
    assert row.least.level == level


def test_a_total_is_no_model_and_lists_its_members(show):
    shares = {"flash_bytes": {"a.tflite": KIB, "b.tflite": 3 * KIB}}
    total = replace(PASSING, model="pair", members=("a.tflite", "b.tflite"), shares=shares)
    page = show(report_of(PASSING, replace(PASSING, model="b.tflite"), total))
    assert "2 models and 1 total" in page.inner_text("header p")
    page.click(".overview a:has-text('total pair')")
    assert texts(page, ".result[open] h2") == ["total pair on ethos-u55-128"]
    assert texts(page, ".members tbody tr") == ["b.tflite 3 KiB (75%)", "a.tflite 1 KiB (25%)"]


def test_a_failure_with_no_target_is_not_green_on_a_target(show):
    floats = Result("a.tflite", None, checks=(Check("io-types", "fail", "float32"),))
    page = show(report_of(floats, PASSING, replace(PASSING, target="cortex-m55")))
    assert texts(page, ".overview .status") == texts(page, "summary .status") == ["fail"] * 3
    assert texts(page, ".overview .text small") == ["io-types"] * 3


def test_a_note_for_many_models_is_printed_once():
    results = [replace(result, notes=("It has no source.",)) for result in crowd(4)]
    page = html.render(report_of(*results, replace(PASSING, notes=("It is alone.",))))
    assert "4 models: It has no source." in page
    assert page.count("It has no source.") == page.count("It is alone.") == 1
