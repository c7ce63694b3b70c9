"""Keep text from a model, a path or a policy as text, in any report and in a log."""

import re


def plain(text: str) -> str:
    """Make text one line of visible characters."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else " " if c.isspace() else "\ufffd" for c in text)


def for_log(line: str) -> str:
    """Also keep a CI runner from taking it for a command."""
    line = plain(line).replace("##[", "## [").replace("##vso[", "## vso[")
    return re.sub(r"^(\s*):(?=:)", r"\1: ", line) if "::" in line else line
