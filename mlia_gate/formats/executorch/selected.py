"""The kernels that a firmware's selective build registers."""

from typing import Literal

from msgspec import Struct

from mlia_gate.data.units import quoted_list

WAY_OUT = (
    "Point the rule at a file that only sets the list, or at the `selected_operators.yaml` that "
    "the build writes, or list the kernels in the policy."
)


class Selection(Struct, frozen=True):
    style: Literal["policy", "yaml", "cmake", "setting"]
    file: str
    name: str
    kernels: frozenset[str]  # in every build
    maybe: frozenset[str] = frozenset()  # in some builds only
    has_unknown: bool = False  # some build may have yet others
    doubt: str = ""  # what makes the builds differ
    lost: frozenset[str] = frozenset()  # listed, but run together with another name
    everything: bool = False
    also: tuple[str, ...] = ()  # that the policy says the firmware gets in another way

    def lines(self, missing: list[str]) -> list[str]:
        """Return what to write, to have these too."""
        listed = self.kernels | self.maybe | self.lost
        every = sorted({*missing, *(kernel for kernel in listed if "." in kernel)})
        return {
            "policy": [f"executorch-kernels = {quoted_list(every)}"],
            "yaml": [f"- op: {kernel}" for kernel in missing],
            "cmake": [f'set({self.name} "{",".join(every)}")'],
            "setting": [f'{self.name}="{",".join(every)}"'],
        }[self.style]
