"""Read which NPUs, cores and release of Vela a team's scripts and projects name."""

import contextlib
import posixpath
import re
from collections.abc import Iterable

from msgspec import Struct

from mlia_gate.advise.first_policy.repository import Repository, nearest
from mlia_gate.data.targets import BOARDS, CORES
from mlia_gate.errors import GateError
from mlia_gate.policy import profiles
from mlia_gate.system.files import text_of

_SCRIPTS = re.compile(
    r"(?i).*(requirements|constraints).*\.(txt|in)|(gnu)?makefile.*|dockerfile.*|cmakelists\.txt"
    r"|pipfile|.*\.(lock|toml|cfg|py|sh|bat|cmd|ps1|ya?ml|cmake|mk|ipynb)"
)
_PACKAGE = r"ethos[-_.]u[-_.]vela"
_PINS = (
    rf"""{_PACKAGE}["']?\s*=+\s*["']?(?:==)?""",  # requirements, Pipfile, Poetry and conda
    rf"""name = "{_PACKAGE}"\s+version = ["]""",  # the locks of uv, Poetry and PDM, and pylock.toml
    rf""""{_PACKAGE}":\s*\{{[^{{}}]*?"version":\s*"==""",  # Pipfile.lock
    rf"{_PACKAGE}(?:\.git)?@v?",
    r"""vela[-_]version["']?\s*[:?]?[= ]\s*["']?v?""",
)
# The options of Vela that are read, each with the values that a profile can take over.
_KEYS = {
    "accelerator-config": "|".join(BOARDS),
    "config": r".*",
    "system-config": r"[\w-]+",
    "memory-mode": r"[\w-]+",
    "optimise": "Size",
    "arena-cache-size": r"\d+",
}
_OPTION = rf"""--({"|".join(_KEYS)})\b["',]*[=\s]+f?["']?([^\s"',\\]+)"""
SECTIONS = ("system-config", "memory-mode")  # the options that name a section of an `.ini`
_REACH = 300  # characters between two options of one command
_FAMILIES = {"H": "55", "Y": "65", "Z": "85"}  # as in `kws_vela_H128.tflite`
_NPU = r"(?i)ethos[-_]?u(55|65|85)[-_](\d+)\b(?!\s*=\s*n)"
_ANY_NPU = r"CONFIG_(ARM_)?ETHOS_U=y|Kernel&Ethos-U|CO_PROCESSOR=ethos_u"
_SUFFIX = r"(?:vela_|NPU_CONFIG_ID\W+)([HYZ])(\d+)"
_CORE = r"(?i)(?:cortex[-_ ]?m|armcm)(\d+)"
_MLOPS = r"(?m)^( *)(?:cbuild-)?mlops:.*((?:\n(?:\1 .*|\s*))*)"
_MLOPS_KEYS = {"ini": "config", "system": "system-config", "memory": "memory-mode"}
_USUAL_MACS = "256"


class VelaCall(Struct, frozen=True):
    """How one command or project has Vela compile. Its NPU may be left to a variable."""

    file: str
    options: tuple[tuple[str, str], ...]

    @property
    def npu(self) -> str:
        return dict(self.options).get("accelerator-config", "")


class Toolchain:
    def __init__(self, repository: Repository) -> None:
        self._repository = repository
        self.pins: dict[str, str] = {}  # each release of Vela, and a file that pins it
        self.calls: list[VelaCall] = []
        for name in repository.matching(_SCRIPTS):
            data = repository.read(name).lower()
            if b"vela" in data or b"mlops" in data:
                code = repository.code(name)
                self._add_pins(name, code)
                self.calls += _mlops(name, code) or _commands(name, code)
        inis = repository.matching(re.compile(r"(?i).*\.ini"))
        texts = {name: text_of(repository.read(name)) for name in inis}
        self.inis = {name: text for name, text in texts.items() if "[System_Config." in text}

    def _add_pins(self, name: str, code: str) -> None:
        for release in re.findall(rf"(?i)(?:{'|'.join(_PINS)})(\d+\.\d+\.\d+)", code):
            with contextlib.suppress(GateError):
                self.pins.setdefault(profiles.release(release), name)

    def sections(self, ini: str, option: str) -> list[str]:
        """Return what a configuration offers for `system-config` or `memory-mode`."""
        kind = option.title().replace("-", "_")
        return re.findall(rf"(?m)^\s*\[{kind}\.([\w.-]+)\]", self.inis[ini])

    def ini_of(self, call: VelaCall) -> str:
        """Return the configuration that has a call's sections, or nothing for Vela's own."""
        options = dict(call.options)
        wanted = {key: options[key] for key in SECTIONS if key in options}
        fitting = [
            ini
            for ini in self.inis
            if all(wanted[key] in self.sections(ini, key) for key in wanted)
        ]
        written = posixpath.basename(options.get("config", ""))
        named = [ini for ini in fitting if posixpath.basename(ini) == written]
        return next(iter(nearest(named or (fitting if wanted else []), call.file)), "")

    def npus_in(self, files: Iterable[str]) -> list[str]:
        texts = map(self._repository.code, files)
        return list(dict.fromkeys(npu for text in texts for npu in npus_in(text)))

    def turns_an_npu_on(self, files: Iterable[str]) -> bool:
        return any(re.search(_ANY_NPU, self._repository.code(file)) for file in files)

    def cores_in(self, files: Iterable[str]) -> list[str]:
        texts = map(self._repository.code, files)
        cores = (f"cortex-m{number}" for text in texts for number in re.findall(_CORE, text))
        return [core for core in dict.fromkeys(cores) if core in CORES]


def npus_in(text: str) -> list[str]:
    by_suffix = [(_FAMILIES[letter], macs) for letter, macs in re.findall(_SUFFIX, text)]
    names = (f"ethos-u{family}-{macs}" for family, macs in (*re.findall(_NPU, text), *by_suffix))
    return [name for name in names if name in BOARDS]


def _commands(file: str, code: str) -> list[VelaCall]:
    """Cut a script's options into commands, where one repeats or lies far from the last."""
    commands: list[dict[str, str]] = []
    end = -_REACH
    for option in re.finditer(_OPTION, code):
        if not commands or option[1] in commands[-1] or option.start() - end > _REACH:
            commands.append({})
        commands[-1][option[1]], end = _value(option[2], code), option.end()
    calls = (_call(file, options) for options in commands)
    return [call for call in calls if any(key != "config" for key, _ in call.options)]


def _value(written: str, code: str) -> str:
    """Put the value in place of a variable that the script sets once."""
    if variable := re.fullmatch(r"\$?[({]?(\w+)[)}]?", written):
        start = rf"(?m)^[ \t]*(?:export |set\()?{variable[1]}"
        setting = rf"""{start}[ \t]*(?:[:?]?=|[ \t])[ \t]*["']?([\w./-]+)"""
        found = set(re.findall(setting, code))
        if len(found) == 1:
            return str(found.pop())
    return written


def _call(file: str, options: dict[str, str]) -> VelaCall:
    """Keep the options whose value is plain. Of a configuration, only the file's name counts."""
    plain = ((key, value) for key, value in options.items() if re.fullmatch(_KEYS[key], value))
    return VelaCall(file, tuple(sorted(plain)))


def _mlops(file: str, code: str) -> list[VelaCall]:
    """Read the `mlops` node of a CMSIS solution, or the file that the toolbox resolves it to."""
    node = re.search(_MLOPS, code) if file.endswith((".yml", ".yaml")) else None
    family = node and re.search(r"(?i)\btype:\s*[\"']?ethos-u(\d+)", node[2])
    if not (node and family):
        return []
    keys = dict(re.findall(r"""(?m)^\s*([\w-]+):[ \t]+["']?([^\s"']+)""", node[2]))
    options = {"accelerator-config": f"ethos-u{family[1]}-{keys.get('macs', _USUAL_MACS)}"}
    options |= {option: keys[key] for key, option in _MLOPS_KEYS.items() if key in keys}
    return [_call(file, options | dict(re.findall(_OPTION, node[2])))]
