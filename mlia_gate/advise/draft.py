"""A policy while it is being written, and its text."""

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
    referring: set[str] = set()  # the keys whose value lies in the firmware

    def refer(self, key: str, value: str) -> None:
        self.lines[key] = value
        self.referring.add(key)


class Draft(Struct):
    folder: str
    root: str | None
    top: list[str] = []
    rules: list[str] = []
    profiles: list[str] = []
    boards: set[str] = set()  # the profiles that have the team's own settings for Vela
    shared: dict[tuple[Line, str], list[str]] = {}  # by a line and its target, the models with it
    blocks: list[Block] = []  # one for each model, with its source and its copies
    waivers: dict[tuple[str, str, str], list[str]] = {}  # by model, rule and target

    def share(self, model: str, key: str, value: str, on: str = "") -> None:
        self.shared.setdefault(((key, value), on), []).append(model)

    def text(self) -> str:
        common, own, turned_off = self._blocks()
        parts = [self.top, ["[rules]", *self.rules], self.profiles]
        parts += _overrides(common, "# What these models share.")
        parts += _overrides(own, "# What each model is today. Budgets have 5% to spare.")
        # What is turned off comes last, since a later override wins.
        parts += _overrides(turned_off, "# What cannot be asked of these models today, and why.")
        parts += self.waivers.values()
        return "\n\n".join("\n".join(part).strip() for part in parts if part) + "\n"

    def _blocks(self) -> tuple[list[Block], list[Block], list[Block]]:
        """A shared line joins its models' own block if they have one, or else starts a block."""
        own = [replace(block, lines=dict(block.lines)) for block in self.blocks]
        by_models = {frozenset(block.models): block for block in own if not block.on}
        common: dict[object, Block] = {}
        turned_off: dict[object, Block] = {}
        for ((key, value), on), models in self.shared.items():
            block = by_models.get(frozenset(models))
            if block is None or on or key.startswith("rules.max-"):  # that follows the budgets
                others = turned_off if value.startswith("false") else common
                block = others.setdefault((tuple(models), on), Block(models, on=on))
            block.lines[key] = value
        return list(common.values()), own, list(turned_off.values())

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
        yield ["" if number else heading, "[[overrides]]", f"models = {models}", *on, *lines]


def listed(names: Iterable[str]) -> str:
    items = list(map(quoted, names))
    line = f"[{', '.join(items)}]"
    return line if len(line) < 90 else "[\n" + "".join(f"    {item},\n" for item in items) + "]"


def literal(name: str) -> str:
    return f"./{name}" if name.startswith("!") else name


def comment(message: str) -> str:
    """Its first sentence, on one line."""
    return "".join(c if c.isprintable() else " " for c in message.partition(". ")[0])[:200]
