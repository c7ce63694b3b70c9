"""A text file of a build, with its comments told from its code."""

import posixpath
import re
from typing import Literal

from msgspec import Struct

from mlia_gate.formats import table

Language = Literal["c", "linker", "scatter", "xml", "cmake", "make", "script", "prose", "other"]

_SUFFIXES: dict[Language, str] = {
    "c": ".dts .dtsi .overlay .rs .js .ts .gradle .java .kt .go .jsonc .json5",
    "linker": ".ld .lds .ldscript .x .icf",
    "scatter": ".sct .scat .scf",
    "xml": ".xml .uvprojx .uvproj .ewp .cproject .pdsc",
    "cmake": ".cmake",
    "make": ".mk .mak .make",
    "script": ".py .bzl .bazel .sh .bash .yml .yaml .toml",
    "prose": ".md .rst .json",
}
_BY_SUFFIX = {suffix: name for name, suffixes in _SUFFIXES.items() for suffix in suffixes.split()}

# A string is matched so that what looks like a comment in it is passed over.
_STRING = r'"(?:[^"\\\n]|\\.)*+"?'
_QUOTED = rf"""\\.|{_STRING}|(?<!\w)'[^'\n]*+'"""
_C_LITERAL = rf"""R"(?P<tag>[^\s()\\"]{{0,16}})\(.*?(?:\)(?P=tag)"|\Z)|'\\?.'|{_STRING}"""
_BLOCK = r"/\*.*?(?:\*/|\Z)"
_SLASHES = r"//(?:\\\n|[^\n])*+"
_HASH = r"(?<![^\s;])#(?!define\b|undef\b)[^\n]*"
_BRACKETS = r"#\[(?P<tag>=*+)\[.*?(?:\](?P=tag)\]|\Z)"
_MARKUP = r"(?P<comment><!--.*?(?:-->|\Z))"
_LEXEMES: dict[Language, str] = {
    "c": rf"{_C_LITERAL}|(?P<comment>{_BLOCK}|{_SLASHES})",
    "linker": rf"{_STRING}|(?P<comment>{_BLOCK}|{_SLASHES}|{_HASH})",
    "scatter": rf"{_STRING}|(?P<comment>{_BLOCK}|{_SLASHES}|;[^\n]*)",
    "xml": _MARKUP,
    "cmake": rf'\\.|"(?:[^"\\]|\\.)*+"?|(?P<comment>{_BRACKETS}|#[^\n]*)',
    "make": r"\\.|(?P<comment>#(?:\\\n|[^\n])*+)",
    "script": rf"{_QUOTED}|(?P<comment>(?<![^\s;])#[^\n]*)",
    "prose": _MARKUP,
    "other": rf"{_QUOTED}|(?P<comment>{_HASH}|(?<!\S)/\*\s.*?(?:\*/|\Z)"
    r"|(?:(?<!\S)//|^[ \t]*+(?:;|::|(?i:@?rem)\s))[^\n]*)",
}


class BuildFile(Struct, frozen=True):
    text: str
    code: str  # the same, with a space for each character of a comment
    language: Language

    @staticmethod
    def of(text: str, path: str) -> "BuildFile":
        language = _language(posixpath.basename(path).lower(), text)
        return BuildFile(text, re.sub(f"(?ms){_LEXEMES[language]}", _blanked, text), language)

    def line_at(self, offset: int) -> int:
        return self.text.count("\n", 0, offset) + 1


def _language(name: str, text: str) -> Language:
    name = name.removesuffix(".in")  # a template is in the language of what it becomes
    if name.endswith(".ld.s"):
        return "linker"
    if table.by_name(name) is table.C_ARRAY:
        return "c"
    if name == "cmakelists.txt":
        return "cmake"
    if name.startswith(("makefile", "gnumakefile")):
        return "make"
    if text.startswith("<?xml"):
        return "xml"
    return _BY_SUFFIX.get(name[name.rfind(".") :], "script" if text.startswith("#!") else "other")


def _blanked(lexeme: re.Match[str]) -> str:
    if not lexeme["comment"]:
        return lexeme[0]
    return "\n".join(" " * len(line) for line in lexeme[0].split("\n"))
