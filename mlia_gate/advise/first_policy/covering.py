"""Choose few patterns that match some models, and that the next model of their kind will match."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterator

from mlia_gate.advise.first_policy.repository import TOP, Repository, folders_above, holds
from mlia_gate.formats import table
from mlia_gate.policy.patterns import Pattern, Patterns

_SPECIAL = re.compile(r"[][*?{},\\]")
_HARDWARE = r"(?i)[-_](?:vela|[hyzu]?\d{2,4}|u\d\d[-_]\d+)(?![^-_.])"  # as in `kws_vela_H128`
_SHORTEST = 3  # characters of a name that a pattern keeps


def parsed(patterns: Collection[str]) -> Patterns:
    """Return patterns as the policy will take them. A name that has no `*` is meant in full."""
    items = []
    for pattern in patterns:
        text = pattern.removeprefix("!").removeprefix("./")
        is_wild = "*" in text and not re.search(r"[][?]", text)
        prefix = posixpath.dirname(re.split(r"[*{]", text)[0]) if is_wild else text
        items.append(Pattern(text, pattern.startswith("!"), prefix))
    return Patterns(tuple(items))


def exactly(names: Collection[str]) -> Patterns:
    return Patterns(tuple(Pattern(name, False, name) for name in names))


def in_full(name: str) -> str:
    return f"./{name}" if name.startswith("!") else name


def is_plain(name: str) -> bool:
    """Tell whether a name can be part of a pattern, as it has no wildcard in it."""
    return not _SPECIAL.search(name)


def everything_in(folder: str, steps: str = "**") -> str:
    """Return a folder's pattern. One with a wildcard in its name can only be named in full."""
    return in_full(posixpath.join(folder, steps) if is_plain(folder) else folder)


def outermost(folders: Collection[str]) -> list[str]:
    return sorted(
        folder for folder in set(folders) if not set(folders_above(folder)) & set(folders)
    )


def any_of(folders: Collection[str]) -> list[str]:
    """Return one pattern for several folders, so that none is reported as matching no model."""
    folders = outermost(folders)
    if len(folders) == 1 or not all(map(is_plain, folders)):
        return list(map(everything_in, folders))
    start = posixpath.commonpath(folders)
    rests = [posixpath.relpath(folder, start or ".") for folder in folders]
    end = posixpath.commonpath([_backwards(posixpath.dirname(f"./{rest}/")) for rest in rests])
    end = _backwards(end) if all(rest != _backwards(end) for rest in rests) else ""
    middles = ",".join(rest.removesuffix(f"/{end}") if end else rest for rest in rests)
    return [posixpath.join(start, f"{{{middles}}}", end, "**")]


def _backwards(path: str) -> str:
    return "/".join(reversed(path.removeprefix("./").split("/")))


def without(
    repository: Repository, folders: Collection[str], own: Collection[str] = ()
) -> list[str]:
    """Return patterns that exclude the vendored code and tests in some folders, but not `own`."""
    by_last_name = defaultdict(list)
    for name in repository.passed_over:
        if any(holds(folder, name) for folder in folders) and not table.by_name(name):
            by_last_name[posixpath.basename(name)].append(name)
    own_folders = map(posixpath.basename, (*repository.folders_in, *repository.files_in))
    own_steps = (step for name in own for step in name.split("/"))
    own_names = {name.lower() for name in (*own_folders, *own_steps)}
    patterns = []
    for last, names in by_last_name.items():
        is_general = len(names) > 1 and last.lower() not in own_names and is_plain(last)
        patterns += [f"**/{last}/**"] if is_general else names
    return [f"!{pattern}" for pattern in patterns]


def matching(
    names: Collection[str], others: Collection[str], by_hardware: bool = False
) -> list[str]:
    """Return patterns that match all these models and none of the others.

    `by_hardware` says that they have their NPU in common, and not their task.
    """
    patterns, waiting = [], set(names)
    while waiting:
        first = min(waiting)
        best, matched = in_full(first), set[str]()
        for text in _patterns_for(first, waiting, by_hardware):
            pattern = parsed([text])
            found = set(filter(pattern.matches, waiting))
            if len(found) > len(matched) and not any(map(pattern.matches, others)):
                best, matched = text, found
        patterns.append(best)
        waiting -= {first, *matched}
    return patterns


def _patterns_for(name: str, group: Collection[str], by_hardware: bool) -> Iterator[str]:
    """Yield patterns that match a model. Of two that match as many, the first is the better."""
    if not is_plain(name) or name.startswith("!"):
        return
    yield from map(everything_in, folders_above(name))
    folder, file = posixpath.split(name)
    ends = [match.start() for match in re.finditer(r"[-_. ]", file) if match.start() >= _SHORTEST]
    words = re.findall(_HARDWARE, table.stems(file)[0])[::-1] if by_hardware else []
    forms = [*(f"*{word}*" for word in words), *(f"{file[:end]}*" for end in ends)]
    yield from (posixpath.join(folder, form) for form in (*forms, f"{table.stems(file)[0]}.*"))
    shared = posixpath.commonpath([posixpath.dirname(other) for other in group])
    yield from (posixpath.join(shared, "**", form) for form in forms)


def widened(folders: Collection[str]) -> list[str]:
    """Put the parent in place of folders that lie side by side, so that the next one is checked."""
    by_parent = defaultdict(list)
    for folder in outermost(folders):
        by_parent[posixpath.dirname(folder)].append(folder)
    wider = (
        [parent] if len(inner) > 1 and parent != TOP else inner
        for parent, inner in by_parent.items()
    )
    return outermost([folder for group in wider for folder in group])
