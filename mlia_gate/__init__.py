"""A merge check for neural networks that ship on Arm."""

import importlib
from typing import TYPE_CHECKING

from mlia_gate.version import VERSION

if TYPE_CHECKING:
    from mlia_gate.api import check

__version__ = VERSION
__all__ = ["__version__", "check"]


def __getattr__(name: str) -> object:
    """Load the API on first use. Each worker process imports this package too, and needs none."""
    if name not in __all__:
        raise AttributeError(f"module 'mlia_gate' has no attribute {name!r}")
    return getattr(importlib.import_module("mlia_gate.api"), name)
