"""Make TensorFlow's long messages short, and the same on every run."""

import os
import re
import tempfile

_LIMIT = 300


def one_line(text: str) -> str:
    temporary = re.escape(tempfile.gettempdir() + os.sep)
    text = re.sub(rf"{temporary}[^\s'\":;,)]*", "<temporary file>", text)
    text = re.sub(r"\x1b\[[0-9;]*m| at 0x[0-9a-fA-F]+|<unknown>:0: (error: )?", "", text)
    text = re.sub(r"Full (object )?config.*", "", text, flags=re.DOTALL)
    line = " ".join(text.split())
    return line[:_LIMIT] + "..." if len(line) > _LIMIT else line.rstrip(".")


def cause(error: BaseException) -> str:
    """Keras wraps an error once for each layer of nesting, with that layer's whole config."""
    text = str(error).rpartition("Exception encountered: ")[2]
    return one_line(text) or type(error).__name__
