"""Tell what the source calls a variable, from the symbol that a compiler gave it."""

import re

_SUFFIXES = r"(?:\.(?:[0-9]+|lto_priv|llvm|__uniq))+\Z"  # of C's local statics, and of LTO
_LENGTH = re.compile(r"(?:St|L)?(?P<is_tag>B)?(?P<length>[1-9][0-9]{0,3})")
_UNNAMED = r"_GLOBAL__N\w*|h[0-9a-f]{16}"  # an anonymous namespace, and Rust's hash


def source_name(symbol: str, variable: str) -> list[str] | None:
    """Return the scopes and the name of a symbol, if it is a variable of this name."""
    symbol = re.sub(_SUFFIXES, "", symbol)
    if not symbol.startswith("_Z"):
        names = symbol.split(".")  # Clang writes `function.variable` in C
        return names if names[-1] == variable else None
    start = re.match(r"_Z(?=[ZNLS0-9])Z*(?:N[rVK]*)?", symbol)
    if not start:  # a guard, a table of virtual functions or the like
        return None
    names, rest = _leading_names(symbol, start.end())
    if rest in ("", "E") and not symbol.startswith("_ZZ"):
        return names if names[-1:] == [variable] else None
    # A function's parameters or a template's arguments end with `E`, and then comes the name.
    last = rf"E{len(variable)}{re.escape(variable)}(?:B5cxx11)?(?:E|_[0-9]|__[0-9]+_)?\Z"
    return [*names, variable] if re.search(last, rest) else None


def _leading_names(symbol: str, start: int) -> tuple[list[str], str]:
    """Return the names that follow each other here, each after its length, and what is left."""
    names = []
    while length := _LENGTH.match(symbol, start):
        start = length.end() + int(length["length"])
        name = symbol[length.end() : start]
        if not (length["is_tag"] or re.fullmatch(_UNNAMED, name)):
            names.append(name)
    return names, symbol[start:]
