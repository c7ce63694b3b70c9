"""A file against its `.dvc` file, in the forms that DVC writes."""

import hashlib

import pytest

from mlia_gate.formats import dvc

BINARY, TEXT = b"\0model\r\n", b"{1,\r\n2}\r\n"
NEW = "outs:\n- md5: {md5}\n  size: {size}\n  hash: md5\n  path: m\n"
OLD = NEW.replace("  hash: md5\n", "")
OTHER = f"- md5: {'0' * 32}\n  size: 1\n  path: other\n"


def pointer(form, hashed, size):
    return form.format(md5=hashlib.md5(hashed).hexdigest(), size=size).encode()


@pytest.mark.parametrize(
    "form",
    [
        pytest.param(NEW, id="DVC 3"),
        pytest.param(OLD, id="DVC 2"),
        pytest.param(NEW.replace("\n", "\r\n"), id="on Windows"),
        pytest.param(NEW.replace("{md5}", "'{md5}'").replace("\n", "\n  "), id="reformatted"),
        pytest.param(f"md5: {'1' * 32}\ndeps:\n{OTHER}{NEW}meta:\n  path: x\n", id="imported"),
    ],
)
def test_only_the_recorded_bytes_match(form):
    text = pointer(form, BINARY, len(BINARY))
    files = BINARY, BINARY.upper(), BINARY + b"\0"
    assert [dvc.differs(text, data) for data in files] == [False, True, True]


@pytest.mark.parametrize(
    ("form", "data", "differs"), [(OLD, TEXT, False), (NEW, TEXT, True), (OLD, BINARY, True)]
)
def test_only_dvc_2_converts_line_ends_and_only_in_text(form, data, differs):
    assert dvc.differs(pointer(form, data.replace(b"\r\n", b"\n"), len(data)), data) is differs


@pytest.mark.parametrize("text", ["outs: []", "outs:\n- path: m\n", f"outs:\n{OTHER}{OTHER}"])
def test_a_pointer_that_records_no_single_file_is_not_compared(text):
    assert not dvc.differs(text.encode(), BINARY)
