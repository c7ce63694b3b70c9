"""A place in the firmware that the policy names in place of a value."""

import re

from msgspec import Struct
from msgspec.structs import replace


class Reference(Struct, frozen=True):
    path: str = ""  # from the policy's folder
    name: str = ""
    defines: tuple[str, ...] | None = None
    include_dirs: tuple[str, ...] = ()
    also: tuple[str, ...] = ()  # the kernels that the firmware has besides those listed there

    def filled(self, folder: str, stem: str) -> "Reference":
        """With a model's own `{folder}` and `{stem}`."""

        def fill(text: str) -> str:
            return re.sub(r"\{(folder|stem)\}", lambda m: stem if m[1] == "stem" else folder, text)

        return replace(
            self,
            path=fill(self.path).removeprefix("./"),
            name=fill(self.name),
            defines=self.defines and tuple(map(fill, self.defines)),
            include_dirs=tuple(map(fill, self.include_dirs)),
        )

    def __str__(self) -> str:
        place = " in ".join(f"`{part}`" for part in (self.name, self.path) if part) or "true"
        if self.also:
            place += f" and also {', '.join(self.also)}"
        if self.defines is None:
            return place
        return f"{place} with the defines [{', '.join(self.defines)}]"
