"""Find a size by its name in a build's text, such as a project, CMake, Make or a script."""

import re

from msgspec.structs import replace

from mlia_gate.data.references import Reference, Refusal, WayOut
from mlia_gate.formats.limits import mentions, offers
from mlia_gate.formats.limits.build_file import BuildFile
from mlia_gate.formats.limits.found import Found
from mlia_gate.formats.limits.mentions import Mention
from mlia_gate.formats.limits.number import why_no_size

_MOST_SHOWN = 4
_OTHER_WAYS = "Give a `pattern` for the value that your build takes, or name the ELF file."


def in_text(source: BuildFile, where: Reference) -> Found:
    """Return the size that every setting of the name agrees on."""
    settings = mentions.settings(source, where.name)
    if not settings:
        raise _not_set(source, where)
    if (size := _agreed(settings)) is not None:
        return Found(size, source.line_at(settings[0].offset))
    by_size = {setting.size: setting for setting in reversed(settings)}
    distinct = sorted(by_size.values(), key=lambda setting: setting.offset)[:_MOST_SHOWN]
    if unread := by_size.get(None):
        reason = _why_unread(source, where.name, unread)
    else:
        places = (f"{one.size:,} on line {source.line_at(one.offset)}" for one in distinct)
        reason = f"`{where.name}` is {' and '.join(places)}. The gate cannot tell which one holds."
    ways_out = [way for setting in distinct for way in _ways_to(source, where, setting)]
    raise Refusal(reason if ways_out else f"{reason} {_OTHER_WAYS}", *ways_out)


def _agreed(settings: list[Mention]) -> int | None:
    sizes = {setting.size for setting in settings}
    return sizes.pop() if len(sizes) == 1 else None


def _why_unread(source: BuildFile, name: str, mention: Mention) -> str:
    line = source.line_at(mention.offset)
    if mention.written is None:
        return f"line {line} may set or change `{name}`, in a form that the gate does not read."
    return f"`{name}` on line {line} {why_no_size(mention.written)}."


def _ways_to(source: BuildFile, where: Reference, mention: Mention) -> list[WayOut]:
    """Offer to read one mention alone, or the variable that it hands on."""
    if mention.size is not None:
        return offers.way_to(source, where, mention.offset, offers.AFTER_A_SETTING, mention.size)
    if mention.written is None:
        return offers.way_to(source, where, mention.offset, offers.AFTER_A_MENTION)
    variable = mentions.variable_in(mention.written)
    if variable and (size := _agreed(mentions.settings(source, variable))) is not None:
        when = f"If your build takes the {size:,} of that variable:"
        return [WayOut(when, replace(where, name=variable))]
    return []


def _not_set(source: BuildFile, where: Reference) -> Refusal:
    """Refuse a name that nothing sets. It may be a region of memory, or end a variable's name."""
    name, ways_out = re.escape(where.name), []
    if source.language == "linker":
        if region := re.search(rf"\b{name}\s*+(?:\([\w!]*+\)\s*+)?:\s*+ORIGIN\b", source.code):
            ways_out = offers.way_to(source, where, region.start(), offers.AFTER_A_REGION)
    elif ending := re.search(rf"(?<=\}}_){name}\b(?!\}})", source.code):
        ways_out = offers.way_to(source, where, ending.start(), offers.AFTER_A_MENTION)
    reason = (
        f"nothing outside its comments sets `{where.name}`, as `NAME=value`, `NAME: value`, "
        "`set(NAME value)` or `-DNAME=value` would."
    )
    remedy = "" if ways_out else " Correct the name, or give a `pattern` in its place."
    return Refusal(reason + remedy, *ways_out, is_gone=True)
