"""A policy while it is being written, and its text."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from msgspec import Struct
from msgspec.structs import replace

from mlia_gate.data.units import quoted
from mlia_gate.policy import load
from mlia_gate.policy.keys import Policy
from mlia_gate.system.files import read_named

Line = tuple[str, str]  # a key and what follows its `=`. A key that starts with `#` is a comment


class Block(Struct):
    models: list[str]
    lines: dict[str, str] = {}
    on: str = ""


class Draft(Struct):
    folder: str
    root: str | None
    top: list[str] = []
    rules: list[str] = []
    profiles: list[str] = []
    shared: dict[tuple[Line, str], list[str]] = {}  # by a line and its target, the models with it
    blocks: list[Block] = []  # one for each model, with its source and its copies
    waivers: dict[tuple[str, str, str], list[str]] = {}  # by model, rule and target

    def share(self, model: str, key: str, value: str, on: str = "") -> None:
        self.shared.setdefault(((key, value), on), []).append(model)

    def text(self) -> str:
        groups: dict[tuple[tuple[str, ...], str, bool], dict[str, str]] = defaultdict(dict)
        blocks = [replace(block, lines=dict(block.lines)) for block in self.blocks]
        own = {frozenset(block.models): block for block in blocks if not block.on}
        for ((key, value), on), models in self.shared.items():
            block = None if on or key.startswith("rules.max-") else own.get(frozenset(models))
            lines = block.lines if block else groups[tuple(models), on, value.startswith("false")]
            lines[key] = value
        early, late = (
            [
                Block(list(of), lines, on)
                for (of, on, is_off), lines in groups.items()
                if is_off == off
            ]
            for off in (False, True)
        )
        parts = [self.top, ["[rules]", *self.rules], self.profiles]
        parts += _overrides(early, "# What these models share.")
        parts += _overrides(blocks, "# What each model is today. Budgets have 5% to spare.")
        # What is turned off comes last, since a later override wins.
        parts += _overrides(late, "# What cannot be asked of these models today, and why.")
        return (
            "\n\n".join(
                "\n".join(part).strip() for part in (*parts, *self.waivers.values()) if part
            )
            + "\n"
        )

    def policy(self) -> Policy:
        path, text = f"{self.folder}/{load.FILE_NAMES[0]}", self.text().encode()
        policy = load.at(path, lambda file: text if file == path else read_named(file, self.root))
        assert policy
        return policy


def _overrides(blocks: Iterable[Block], heading: str) -> Iterator[list[str]]:
    for number, block in enumerate(each for each in blocks if each.lines):
        on = [f"on = {listed([block.on])}"] if block.on else []
        lines = (f"{key} = {value}" for key, value in block.lines.items())
        models = listed(map(literal, block.models))
        yield [*[heading][number:], "[[overrides]]", f"models = {models}", *on, *lines]


def listed(names: Iterable[str]) -> str:
    items = list(map(quoted, names))
    line = f"[{', '.join(items)}]"
    return line if len(line) < 90 else "[\n" + "".join(f"    {item},\n" for item in items) + "]"


def literal(name: str) -> str:
    return f"./{name}" if name.startswith("!") else name


def comment(message: str) -> str:
    """Its first sentence, on one line."""
    return "".join(c if c.isprintable() else " " for c in message.partition(". ")[0])[:200]
