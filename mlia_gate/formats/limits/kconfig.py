"""Read one option of Zephyr's from a `.conf` file, and from the `Kconfig` that declares it."""

import re
from collections.abc import Iterator

from msgspec import Struct

from mlia_gate.formats.limits.build_file import BuildFile
from mlia_gate.formats.limits.number import size_of

PREFIX = "CONFIG_"
_STARTS_AN_ENTRY = ("config", "menuconfig", "configdefault")
_BLOCKS = ("if", "menu", "choice")
_ENDS_A_BLOCK = ("endif", "endmenu", "endchoice")
_SOURCES = ("source", "rsource", "osource", "orsource")
_ENDS_AN_ENTRY = (*_STARTS_AN_ENTRY, *_BLOCKS, *_ENDS_A_BLOCK, *_SOURCES, "comment", "mainmenu")


class Assignment(Struct, frozen=True):
    written: str
    offset: int  # of the name in a `.conf`, and of the word `default` in a `Kconfig`
    is_conditional: bool = False


class Option(Struct):
    """What a `Kconfig` says of one option."""

    type: str = ""
    defaults: list[Assignment] = []  # that may hold. The first whose condition is met does
    ranges: list[tuple[str, str]] = []
    may_be_preceded: bool = False  # by a default in a file that this one takes in

    def size_of(self, written: str) -> int | None:
        """Return what a value means for this option. A `hex` needs no `0x`."""
        if self.type == "hex" and re.fullmatch(r"[0-9a-fA-F]+", written):
            return size_of(f"0x{written}")
        return size_of(written)

    def excludes(self, size: int) -> bool:
        """Tell whether a size lies outside a range, so that Kconfig would take another."""
        bounds = ((self.size_of(low), self.size_of(high)) for low, high in self.ranges)
        return any(size < (low or 0) or (high is not None and size > high) for low, high in bounds)


def last_setting(conf: BuildFile, name: str) -> Assignment | None:
    """Return the line of a `.conf` that wins."""
    key = re.escape(name)
    lines = rf"(?m)^(?:[ \t]*+(?:export[ \t]++)?({key})[ \t]*+[:?]?(\+?=.*)|# ({key}) is not set)"
    matches = list(re.finditer(lines, conf.text))
    if not matches:
        return None
    last = matches[-1]
    if last[3]:
        return Assignment("", last.start(3))
    written = conf.code[last.start(2) : last.end(2)].removeprefix("=").partition(";")[0]
    return Assignment(written.strip(), last.start(1))


def option(kconfig: str, name: str) -> Option:
    """Gather the entries of one option."""
    found, symbol = Option(), name.removeprefix(PREFIX)
    blocks: list[bool] = []  # for each open one, whether a condition holds in it
    entry: list[tuple[int, list[str]]] | None = None
    has_other_sources = is_in_menu_head = is_settled = False
    for offset, words in (*_statements(kconfig), (0, ["comment"])):
        keyword = words[0]
        if keyword in _ENDS_AN_ENTRY:
            if entry is not None:
                is_settled = _add_entry(found, entry, bool(blocks and blocks[-1]), is_settled)
            entry = [] if keyword in _STARTS_AN_ENTRY and words[1:] == [symbol] else None
            is_in_menu_head = keyword == "menu"
        elif entry is not None:
            entry.append((offset, words))
        elif keyword == "depends" and is_in_menu_head:
            blocks[-1] = True
        if keyword in _BLOCKS:
            blocks.append(keyword != "menu" or bool(blocks and blocks[-1]))
        elif keyword in _ENDS_A_BLOCK and blocks:
            blocks.pop()
        elif keyword in _SOURCES and not is_settled:
            # Zephyr's own files can only know an option that this file does not declare.
            has_other_sources |= not words[-1].endswith('Kconfig.zephyr"')
    found.may_be_preceded = has_other_sources or not found.type
    return found


def _add_entry(
    found: Option, entry: list[tuple[int, list[str]]], is_guarded: bool, is_settled: bool
) -> bool:
    """Add an entry's properties. Return whether a default that always holds has been seen."""
    is_guarded = is_guarded or any(words[0] == "depends" for _, words in entry)
    has_own_default = False
    for offset, (keyword, *rest) in entry:
        if keyword in ("int", "hex", "def_int", "def_hex"):
            found.type = keyword.removeprefix("def_")
        if keyword == "range" and len(rest) >= 2:
            found.ranges.append((rest[0], rest[1]))
        if keyword in ("default", "def_int", "def_hex") and not (is_settled or has_own_default):
            is_conditional = "if" in rest
            value = rest[: rest.index("if")] if is_conditional else rest
            found.defaults.append(Assignment(" ".join(value), offset, is_conditional))
            has_own_default = not is_conditional
    return is_settled or (has_own_default and not is_guarded)


def _statements(kconfig: str) -> Iterator[tuple[int, list[str]]]:
    """Yield the offset and the words of each line, apart from comments and help texts."""
    help_indent: int | None = None  # 0 until the first line of a help text
    for line in re.finditer(r"(?m)^([ \t]*+)(\S(?:\\\n|[^\n])*+)", kconfig):
        indent = len(line[1].expandtabs())
        if help_indent is not None and indent >= max(help_indent, 1):
            help_indent = help_indent or indent
            continue
        words = re.findall(r'"[^"]*+"?|#.*|[^\s"#\\]++', line[2])
        words = [word for word in words if not word.startswith("#")]
        help_indent = 0 if words in (["help"], ["---help---"]) else None
        if words:
            yield line.start(2), words
