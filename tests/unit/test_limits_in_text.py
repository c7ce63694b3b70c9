"""Sizes in the files of a build that are not C."""

import pytest

from mlia_gate.errors import GateError
from mlia_gate.formats.limits.found import Found
from mlia_gate.formats.limits.text import in_json, in_lines


@pytest.mark.parametrize(
    ("find", "text", "name", "line"),
    [
        (in_json, '{"size": 1,\n"micro": {\n"size": 20000}}', "micro.size", 3),
        (in_json, '{"a": [1, {"b": "0x4e20"}]}', "a.1.b", 1),
        (in_json, '{"a.b": "20 kB"}', "a.b", 1),
        (in_lines, "# CONFIG_A=1\nCONFIG_AB=2\nCONFIG_A=20000 # bytes", "CONFIG_A", 3),
        (in_lines, 'export A := "0x4E20"\nA ?= (20 * 1000)', "A", 2),
    ],
)
def test_json_and_key_value_files(find, text, name, line):
    assert find(text, name) == Found(20000, line)


@pytest.mark.parametrize(
    ("find", "text"),
    [
        *((in_json, text) for text in ("{", "[]", '{"A": true}', '{"A": "hunter2"}')),
        *(
            (in_lines, text)
            for text in ("B=1", "A=1\nA=2", "A=1\nA+=1", "A=1\nsmall: override A = 2", "A=hunter2")
        ),
    ],
)
def test_what_is_no_size_is_an_error_that_shows_no_secret(find, text):
    with pytest.raises(GateError) as error:
        find(text, "A")
    assert "hunter2" not in str(error.value)
