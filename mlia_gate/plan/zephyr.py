"""Read an option through the layers of a Zephyr application: overlay, `prj.conf` and `Kconfig`."""

import os
import posixpath
import re

from msgspec import Struct
from msgspec.structs import replace

from mlia_gate.data.references import Reference, Refusal, WayOut
from mlia_gate.errors import GateError, Unknown
from mlia_gate.formats.limits import kconfig, offers
from mlia_gate.formats.limits.build_file import BuildFile
from mlia_gate.formats.limits.found import Found
from mlia_gate.formats.limits.number import why_no_size
from mlia_gate.plan.firmware_files import FirmwareFiles
from mlia_gate.system.files import confine

_OVERLAY_FOLDERS = ("boards", "socs")  # from which Zephyr takes an overlay unasked
_MOST_SHOWN = 4


class _Setting(Struct, frozen=True):
    """A value in one of the layers."""

    path: str  # from the policy's folder
    source: BuildFile
    value: kconfig.Assignment
    size: int | None

    @property
    def line(self) -> int:
        return self.source.line_at(self.value.offset)

    @property
    def is_default(self) -> bool:
        return not self.path.lower().endswith(".conf")

    def __str__(self) -> str:
        size = "no plain number" if self.size is None else f"{self.size:,}"
        return f"{size} in `{self.path}`, line {self.line}"


def is_option(where: Reference) -> bool:
    return where.path.lower().endswith(".conf") and where.name.startswith(kconfig.PREFIX)


def refuse_kconfig(files: FirmwareFiles, where: Reference) -> None:
    """Raise if a name is sought in a `Kconfig`, whose defaults any `.conf` overrides."""
    folder, name = posixpath.split(where.path)
    if name != "Kconfig":
        return
    files.text(where.path)
    option = kconfig.PREFIX + where.name.removeprefix(kconfig.PREFIX)
    through_prj = replace(where, path=posixpath.join(folder, "prj.conf"), name=option)
    reason = "a `Kconfig` has only defaults. Name the `.conf` that may override them."
    if files.tree.file(files.policy.locate(through_prj.path)) is None:
        raise GateError(reason)
    raise Refusal(reason, WayOut("This falls back to the default:", through_prj))


def refuse_alias(text: str, where: Reference) -> None:
    """Raise if a build file only passes an option of Zephyr on under this name."""
    if alias := re.search(
        rf"(?m)^[^#\n]*?{re.escape(where.name)}=\$?\{{?(CONFIG_\w+)\}}?[\s)]", text
    ):
        prj = posixpath.join(posixpath.dirname(where.path), "prj.conf")
        raise Refusal(
            f"`{where.name}` is set to an option of Zephyr.",
            WayOut("Read that option:", Reference(prj, alias[1])),
        )


class Application:
    """The files around one `.conf`, as far as they decide one option."""

    def __init__(self, files: FirmwareFiles, where: Reference) -> None:
        self._files, self._where = files, where
        self._path = posixpath.normpath(where.path)
        folder = posixpath.dirname(self._path)
        above, name = os.path.split(files.policy.locate(folder))
        has_own_prj = self._exists(posixpath.join(folder, "prj.conf"))
        self._is_overlay = name in _OVERLAY_FOLDERS and not has_own_prj
        self._folder = files.policy.name(above) if self._is_overlay else folder
        self._kconfig = self._text_if_any(self._beside("Kconfig"))
        self._option = kconfig.option(self._kconfig, where.name)

    def size(self) -> Found:
        is_prj = posixpath.basename(self._path).startswith("prj") and not self._is_overlay
        own = self._setting_in(self._path, self._files.text(self._path))
        setting = own or self._inherited(is_prj)
        if setting.size is None:
            raise GateError(
                f"`{self._where.name}` in `{setting.path}`, line {setting.line}, "
                f"{why_no_size(setting.value.written)}."
            )
        if self._option.excludes(setting.size):
            raise GateError(
                f"`{self._where.name}` is {setting}, which is outside a `range` in "
                f"`{self._beside('Kconfig')}`. Correct it, or name the build's `.config`."
            )
        if is_prj or own is None:
            self._refuse_smaller_overlays(setting, setting.size)
        return Found(setting.size, setting.line, self._files.policy.locate(setting.path))

    def _inherited(self, is_prj: bool) -> _Setting:
        """Return the value for a file that does not set the option itself."""
        prj = self._beside("prj.conf")
        setting = None if is_prj else self._setting_in(prj, self._text_if_any(prj))
        if is_prj or self._is_overlay:
            return setting or self._default()
        # The build may add any other file to `prj.conf`, or take it in place of that.
        ways_out = []
        if setting or (self._option.defaults and self._exists(prj)):
            when = "If your build adds this file to `prj.conf`:"
            ways_out.append(WayOut(when, replace(self._where, path=prj)))
        raise Refusal(f"there is no line `{self._where.name}=...` in it.", *ways_out, is_gone=True)

    def _default(self) -> _Setting:
        """Return the default in `Kconfig`, if every build gets the same one."""
        name, path, option = self._where.name, self._beside("Kconfig"), self._option
        source = BuildFile.of(self._kconfig, path)
        defaults = [
            _Setting(path, source, value, option.size_of(value.written))
            for value in option.defaults
        ]
        if not defaults:
            ways_out = [self._way_to_overlay(one) for one in self._overlays() if one.size]
            raise Refusal(
                f"there is no line `{name}=...` in it, and no default in `{path}`.",
                *ways_out[:_MOST_SHOWN],
                is_gone=True,
            )
        sizes = {default.size for default in defaults}
        bounds = [option.size_of(bound) for bounds in option.ranges for bound in bounds]
        if len(sizes) > 1 or all(value.is_conditional for value in option.defaults):
            doubt = "which depends on a condition"
        elif option.may_be_preceded:
            doubt = "but a file that it takes in may give another first"
        elif None in sizes or None in bounds:
            doubt = "which depends on other options"
        else:
            return defaults[0]
        shown = defaults[:_MOST_SHOWN]
        raise Refusal(
            f"`{name}` is left to its default, {' or '.join(map(str, shown))}, {doubt}. "
            f"Set it in `{self._path}`, or name the build's `.config`.",
            *(way for default in shown for way in self._ways_to_read_alone(default)),
        )

    def _refuse_smaller_overlays(self, setting: _Setting, size: int) -> None:
        smaller = [one for one in self._overlays() if one.size is None or one.size < size]
        if not smaller:
            return
        shown = sorted(smaller, key=lambda overlay: overlay.size or 0)[:_MOST_SHOWN]
        raise Refusal(
            f"`{self._where.name}` is {setting}, but {' and '.join(map(str, shown))}.",
            *(self._way_to_overlay(overlay) for overlay in shown if overlay.size is not None),
            *self._ways_to_read_alone(setting),
        )

    def _overlays(self) -> list[_Setting]:
        """Return the option's value in each overlay that a build with this file may also take."""
        settings = []
        for folder in map(self._beside, _OVERLAY_FOLDERS):
            located = confine(self._files.policy.locate(folder), self._files.policy.root)
            self._files.looked_at.add(located)
            listing = self._files.tree.listing(located)
            for name in sorted(listing.files if listing else ()):
                path = posixpath.join(folder, name)
                if name.endswith(".conf") and self._may_be_taken(path) and self._is_added(path):
                    settings.append(self._setting_in(path, self._files.text(path)))
        settings += (self._setting_in(path, self._files.text(path)) for path in self._fragments())
        return [setting for setting in settings if setting]

    def _fragments(self) -> list[str]:
        """Return the files that a build may add to `prj.conf`, if that is the one named."""
        listing = self._files.tree.listing(self._files.policy.locate(self._folder))
        names = listing.files if listing and self._path == self._beside("prj.conf") else []
        fragments = (n for n in sorted(names) if n.endswith(".conf") and not n.startswith("prj"))
        return list(filter(self._is_added, map(self._beside, fragments)))

    def _may_be_taken(self, overlay: str) -> bool:
        """Rule out another board's overlay. That of `board` also holds for `board_revision`."""
        if not self._is_overlay or posixpath.dirname(overlay) != posixpath.dirname(self._path):
            return True
        return self._path.startswith(overlay.removesuffix(".conf") + "_")

    def _is_added(self, name: str) -> bool:
        """Tell whether the commit will have a file on the disk. Only the hook denies that."""
        path = self._files.policy.locate(name)
        file = self._files.tree.files([path]).get(path)
        return not (isinstance(file, Unknown) and file.cause == "unadded")

    def _way_to_overlay(self, overlay: _Setting) -> WayOut:
        when = f"For the build with {overlay.size:,}:"
        return WayOut(when, replace(self._where, path=overlay.path))

    def _ways_to_read_alone(self, setting: _Setting) -> list[WayOut]:
        """Offer a pattern that reads this value, whatever the other layers say."""
        if setting.size is None:
            return []
        name, offset, text = self._where.name, setting.value.offset, setting.source.text
        endings = offers.AFTER_A_SETTING
        if setting.is_default:
            name = f"config {name.removeprefix(kconfig.PREFIX)}"
            entry = max(text.rfind(name, 0, offset), 0)
            count = text.count("default", entry, offset) + 1
            offset, endings = entry, (rf"\b(?>[\s\S]*?default){{{count}}}\s+(\w+)",)
        offer = offers.pattern_for(setting.source, name, offset, endings, setting.size)
        if offer is None:
            return []
        reference = replace(self._where, path=setting.path, name="", pattern=offer[0])
        return [WayOut(f"To read the {setting.size:,} in `{setting.path}` alone:", reference)]

    def _setting_in(self, path: str, text: str) -> _Setting | None:
        source = BuildFile.of(text, path)
        value = kconfig.last_setting(source, self._where.name)
        return _Setting(path, source, value, self._option.size_of(value.written)) if value else None

    def _beside(self, name: str) -> str:
        """Return a path in the application's folder."""
        return posixpath.normpath(posixpath.join(self._folder, name))

    def _exists(self, name: str) -> bool:
        path = confine(self._files.policy.locate(name), self._files.policy.root)
        self._files.looked_at.add(path)
        file = self._files.tree.file(path)
        return file is not None and not file.is_folder

    def _text_if_any(self, name: str) -> str:
        return self._files.text(name) if self._exists(name) else ""
