"""Tell the output of Edge Impulse's EON compiler. It is a model as C++, with no flatbuffer."""

import re

from mlia_gate.formats.c.array import without_comments

WHY_UNREAD = (
    "the gate does not read a model that was turned into C++, as by Edge Impulse's EON compiler. "
    "Export it again as a `.tflite`, or as an array of one"
)
_OPERATORS = rb"\benum\s+used_operators_e\b"
_TENSORS = rb"\bTensorInfo_t\s+tensorData\s*\["


def is_its_output(source: bytes) -> bool:
    """Tell whether a file has the compiler's list of operators and its table of tensors."""
    if b"used_operators_e" not in source:
        return False
    code = without_comments(source)
    return bool(re.search(_OPERATORS, code) and re.search(_TENSORS, code))
