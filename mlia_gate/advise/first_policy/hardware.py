"""The targets of a first policy, and the profiles that the team's options for Vela call for."""

import re
from collections.abc import Iterable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from mlia_gate.advise.first_policy.toolchain import SECTIONS, Toolchain, VelaCall
from mlia_gate.data.targets import BOARDS, BUILT_IN, CORES, TargetKind, memory_kind
from mlia_gate.data.units import some
from mlia_gate.engines import vela_config
from mlia_gate.errors import GateError

OFF = "false"


class Board(Struct, frozen=True):
    """A target of the policy. One that has keys is a profile."""

    name: str
    kind: TargetKind
    npu: str = ""
    keys: tuple[tuple[str, str], ...] = ()

    @staticmethod
    def built_in(name: str) -> "Board":
        return Board(name, BUILT_IN[name].kind, name if name in BOARDS else "")

    @property
    def profile_keys(self) -> tuple[tuple[str, str], ...]:
        """The keys that describe it as a profile, or none if no profile can."""
        if self.keys or not (self.name in BOARDS or self.name in CORES):
            return self.keys
        return (("accelerator" if self.npu else "cpu", self.name),)

    def without_assertions(self) -> "Board":
        keys = (*self.profile_keys, ("assertions", OFF))
        return replace(self, name=f"{self.name}-no-assertions", keys=keys) if keys[1:] else self

    def for_application(self, name: str) -> "Board | None":
        """Return the same hardware under an application's name, if a profile can describe it."""
        if not (keys := self.profile_keys):
            return None
        plain = re.sub(r"[^A-Za-z0-9_]+", "-", name).strip("-") or "app"
        return replace(self, name=f"{plain}-{self.name.removeprefix('ethos-')}", keys=keys)


ANY_CORE = Board.built_in("cortex-m")
# One for each build of TFLite Micro, to stand in for a core that is not known.
SOME_CORES = (
    Board.built_in("cortex-m4"),
    Board.built_in("cortex-m55"),
    Board("reference-kernels", "cortex-m", keys=(("kernels", "reference"),)),
)


class Profiles:
    """Names each set of options once. `notes` says what could not be followed."""

    def __init__(self, toolchain: Toolchain) -> None:
        self._toolchain = toolchain
        self._by_keys: dict[tuple[tuple[str, str], ...], Board] = {}
        self.notes: list[str] = []

    def in_mode(self, npu: str, mode: str) -> Board:
        """Return the board of a program that was exported for one of Vela's memory modes."""
        kind = memory_kind(mode)
        if kind in ("", memory_kind(BOARDS[npu].memory_mode)):
            return Board.built_in(npu)
        return self._named(f"{npu}-{kind.lower().replace('_', '-')}", npu, {"memory-mode": mode})

    def as_compiled(self, npu: str, calls: Sequence[VelaCall]) -> list[Board]:
        """Return a board for each way in which these calls have Vela compile for an NPU."""
        for_any = [call for call in calls if not call.npu]
        own = [call for call in calls if call.npu == npu] or for_any or [VelaCall("", ())]
        return distinct(self._of_call(npu, call) for call in own)

    def _of_call(self, npu: str, call: VelaCall) -> Board:
        usual, keys, ini = BOARDS[npu], dict(call.options), self._toolchain.ini_of(call)
        keys.pop("accelerator-config", None)
        keys.pop("config", None)
        if keys.keys().isdisjoint(SECTIONS):
            ini, sections = self._only_configuration(ini)
            keys |= sections
        defaults = {"system-config": usual.system_config, "memory-mode": usual.memory_mode}
        if not ini and keys.items() <= defaults.items():
            return Board.built_in(npu)
        system, mode = ((defaults | keys)[key] for key in SECTIONS)
        try:
            text = self._toolchain.inis.get(ini)
            vela_config.resolve(replace(usual, system_config=system, memory_mode=mode, ini=text))
        except GateError as error:
            self.notes.append(f"Vela's settings in `{call.file or ini}` were left out: {error}")
            return Board.built_in(npu)
        return self._named(f"{npu}-board", npu, ({"vela-config": ini} if ini else {}) | keys)

    def _only_configuration(self, named: str) -> tuple[str, dict[str, str]]:
        """Return the team's configuration and its sections, if there is nothing to choose."""
        inis = [named] if named else list(self._toolchain.inis)
        if len(inis) == 1:
            sections = {key: self._toolchain.sections(inis[0], key) for key in SECTIONS}
            if all(len(names) == 1 for names in sections.values()):
                return inis[0], {key: names[0] for key, names in sections.items()}
        if inis:
            self.notes.append(
                f"No script says which sections of {some(inis, 3)} Vela is given. "
                "Name them in a profile."
            )
        return "", {}

    def _named(self, name: str, npu: str, options: dict[str, str]) -> Board:
        """Return the profile with these options. A second of one name gets a number."""
        keys = (("accelerator", npu), *options.items())
        if keys not in self._by_keys:
            count = sum(board.name.startswith(name) for board in self._by_keys.values())
            numbered = f"{name}-{count + 1}" if count else name
            self._by_keys[keys] = Board(numbered, "ethos-u", npu, keys)
        return self._by_keys[keys]


def distinct(boards: Iterable[Board]) -> list[Board]:
    """Keep one of the cores that have the same build of TFLite Micro, and each other board once."""
    found: dict[object, Board] = {}
    for board in boards:
        found.setdefault(CORES.get(board.name, board), board)
    return list(found.values())
