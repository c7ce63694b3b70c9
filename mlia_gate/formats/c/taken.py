"""Find the files that a C file builds into the firmware as data."""

import re

from mlia_gate.formats.c.array import without_comments

_SIGNS = (rb"#[ \t]*(?:include|embed)", rb"INCBIN", rb"\.incbin")
_OPERAND = rb'(?:"([^"\n]{1,500})"|<([^>\n]{1,500})>|(\w++))'
_DIRECTIVE = rb"(?m)^[ \t]*+#[ \t]*+(\w*+)[ \t]*+(?:%b)?(.*)" % _OPERAND
# incbin.h's macro, with or without a type first, and the assembler's directive in a string or not.
_INCBIN = rb'\bINCBIN\s*+\((?:[\w\s*:]{1,100}+,){1,2}\s*+(?:"([^"\n]{1,500})"|(\w++))'
_ASSEMBLER = rb'\.incbin[ \t]++\\?"([^"\\\n]{1,500})\\?"'


def names(source: bytes) -> list[str]:
    """The operands of `#embed`, of `INCBIN`, and of an `#include` that stands in an initializer."""
    last = max((match.end() for sign in _SIGNS for match in re.finditer(sign, source)), default=0)
    code = without_comments(source[: last + 1000]) if last else b""  # a long array may follow
    macros: dict[bytes, list[bytes]] = {}
    operands = [(match[1], match[2]) for match in re.finditer(_INCBIN, code)]
    operands += [(match[1], None) for match in re.finditer(_ASSEMBLER, code)]
    before, end = b"", 0  # the last stretch of code between directives
    for match in re.finditer(_DIRECTIVE, code):
        before, end = code[end : match.start()].rstrip() or before, match.end()
        directive, quoted, bracketed, word, rest = match.groups()
        if directive == b"define" and (text := re.fullmatch(rb'"([^"]+)"', rest.strip())):
            macros.setdefault(word, []).append(text[1])
        elif directive == b"embed" or (directive == b"include" and _opens_initializer(before)):
            operands.append((quoted or bracketed, word))
    found = (name for text, word in operands for name in ([text] if text else macros.get(word, [])))
    return list(dict.fromkeys(name.decode(errors="replace") for name in found if b"\0" not in name))


def _opens_initializer(code: bytes) -> bool:
    """Tell whether this code ends by waiting for data. The brace of `extern "C"` does not."""
    return code.endswith((b"{", b"=")) and not re.search(rb'"\s*\{\Z', code[-100:])
