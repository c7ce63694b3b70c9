"""A policy while it is being written, and its text."""

from collections.abc import Iterable, Iterator

from msgspec import Struct
from msgspec.structs import replace

from mlia_gate.data.units import quoted
from mlia_gate.policy import load
from mlia_gate.policy.keys import Policy
from mlia_gate.system.files import read_named


class SharedLine(Struct, frozen=True):
    """A line of an override, which several models may have in common."""

    key: str
    value: str  # all that follows the `=`
    on: str  # its target, if it is for only one
    turns_off: bool = False


class Section(Struct):
    models: list[str]
    lines: dict[str, str] = {}  # a key that starts with `#` is commented out
    on: str = ""
    referring: set[str] = set()  # the keys whose value lies in the firmware

    def refer(self, key: str, value: str) -> None:
        self.lines[key] = value
        self.referring.add(key)


class PolicyDraft(Struct):
    folder: str
    root: str | None
    top: list[str] = []
    rules: list[str] = []
    profiles: list[str] = []
    boards: set[str] = set()  # the profiles that have the team's own settings for Vela
    inis: set[str] = set()  # the configurations of Vela that a profile names, even in a comment
    shared: dict[SharedLine, list[str]] = {}  # the models that have each line
    blocks: list[Section] = []  # one for each model, with its source and its copies
    waivers: dict[tuple[str, str, str], list[str]] = {}  # by model, rule and target

    def share(self, model: str, key: str, value: str, on: str = "") -> None:
        self.shared.setdefault(SharedLine(key, value, on), []).append(model)

    def turn_off(self, model: str, key: str, why: str = "", on: str = "") -> None:
        """Set a key to `false` for a model, with the reason as a comment."""
        value = f"false  # {why}" if why else "false"
        self.shared.setdefault(SharedLine(key, value, on, turns_off=True), []).append(model)

    def text(self) -> str:
        common, own, turned_off = self._blocks()
        parts = [self.top, ["[rules]", *self.rules], self.profiles]
        parts += _overrides(common, "# What these models share.")
        parts += _overrides(own, "# What each model is today. Budgets have 5% to spare.")
        # What is turned off comes last, since a later override wins.
        parts += _overrides(turned_off, "# What cannot be asked of these models today, and why.")
        parts += self.waivers.values()
        return "\n\n".join("\n".join(part).strip() for part in parts if part) + "\n"

    def _blocks(self) -> tuple[list[Section], list[Section], list[Section]]:
        """A shared line joins its models' own block if they have one, or else starts a block."""
        own = [replace(block, lines=dict(block.lines)) for block in self.blocks]
        by_models = {frozenset(block.models): block for block in own if not block.on}
        common: dict[object, Section] = {}
        turned_off: dict[object, Section] = {}
        for line, models in self.shared.items():
            block = by_models.get(frozenset(models))
            follows_the_budgets = line.key.startswith("rules.max-")
            if block is None or line.on or follows_the_budgets:
                others = turned_off if line.turns_off else common
                block = others.setdefault((tuple(models), line.on), Section(models, on=line.on))
            block.lines[line.key] = line.value
        return list(common.values()), own, list(turned_off.values())

    def policy(self) -> Policy:
        path, text = f"{self.folder}/{load.FILE_NAMES[0]}", self.text().encode()
        policy = load.at(path, lambda file: text if file == path else read_named(file, self.root))
        assert policy
        return policy


def _overrides(blocks: Iterable[Section], heading: str) -> Iterator[list[str]]:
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
