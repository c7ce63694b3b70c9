"""The quick look at a C file passes over nothing that the readers would find."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from test_reader import ARRAY, FORMS

from mlia_gate.formats import eon
from mlia_gate.formats.c import array, taken
from mlia_gate.formats.c.screening import may_concern_a_model
from mlia_gate.formats.networks import IDENTIFIERS

GAPS = st.lists(
    st.sampled_from([" ", "\n", "\r\n", "\v", "\\\n", '/* 1, "{ */', '// 84, "\n', "/***/"]),
    max_size=2,
).map("".join)
NUMBERS = ["{}", "{:#x}", "{:#010X}UL", "0{:o}", "{:#b}", "(uint8_t){}", "cast<T>(+{:#x})"]
CHARACTERS = ["{:c}", "\\x{:02X}", "\\x{:04x}", "\\{:o}", "\\{:03o}"]
CODE = [
    *("=", "{", "}", ";", "x", '"C"', "'{'", "\n", 'R"(\n")"', "extern"),
    *('\n#include "a.inc"\n', "\n# /**/ include <a>\n", '\n#embed "a.bin"\n', "\n#if A \\\n|| B\n"),
    *('\n#pragma section "a"\n', 'INCBIN(a, "a.bin")', '.incbin "a.bin"'),
]


def is_found(source):
    return array.holds_model(source) or bool(taken.names(source)) or eon.is_its_output(source)


@given(st.data(), st.sampled_from(list(IDENTIFIERS)), st.booleans())
def test_no_list_of_numbers_is_passed_over(data, identifier, as_words):
    values = [28, int.from_bytes(identifier, "little")] if as_words else [28, 0, 0, 0, *identifier]
    spellings = st.sampled_from([one for one in NUMBERS if not (as_words and ":o" in one)])
    items = (
        data.draw(GAPS) + data.draw(spellings).format(value) + data.draw(GAPS)
        for value in [*values, 0]
    )
    source = f"char m[] = {{{','.join(items)}}};".encode()
    assert array.holds_model(source) and may_concern_a_model(source)


@given(st.data(), st.sampled_from(list(IDENTIFIERS)))
def test_no_string_is_passed_over(data, identifier):
    pieces = (data.draw(st.sampled_from(CHARACTERS)).format(value) for value in identifier)
    text = "".join(f'{piece}"{data.draw(GAPS)}"' for piece in pieces)
    source = f'char m[] = "\\x1c\\0\\0\\0" "{text}\\0\\0";'.encode()
    assert array.holds_model(source) and may_concern_a_model(source)


@settings(max_examples=600)
@given(st.lists(st.sampled_from(CODE) | GAPS, max_size=7).map("".join).map(str.encode))
def test_no_file_that_takes_another_in_is_passed_over(source):
    assert may_concern_a_model(source) or not is_found(source)


@pytest.mark.parametrize(
    "source", [*map(str.encode, FORMS.values()), ARRAY.encode("utf-16")], ids=len
)
def test_no_form_of_a_model_is_passed_over(source):
    assert may_concern_a_model(source)


def test_no_real_array_is_passed_over(shared):
    sources = [path.read_bytes() for path in (shared / "cases/c-arrays").iterdir()]
    found = list(filter(is_found, sources))
    assert len(found) >= 4 and all(map(may_concern_a_model, found))


def test_the_usual_header_of_an_sdk_is_passed_over():
    header = b"""/* ==== */
#ifdef __cplusplus
extern "C" {
#endif
#include "board.h"
enum { TIMER = 84, /* T */ UART = 0x46, SPI = 76, I2C = 52 };
"""
    assert not may_concern_a_model(header) and not is_found(header)
