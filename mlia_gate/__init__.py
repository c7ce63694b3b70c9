"""A merge check for neural networks that ship on Arm."""

import importlib
from typing import TYPE_CHECKING

from mlia_gate.version import VERSION

if TYPE_CHECKING:
    from mlia_gate.api import Explanation, Report, check, diff, explain

__version__ = VERSION
__all__ = ["Explanation", "Report", "__version__", "check", "diff", "explain"]


def __getattr__(name: str) -> object:
    """Load the API on first use. Each worker process imports this package too, and needs none."""
    if name not in __all__:
        raise AttributeError(f"module 'mlia_gate' has no attribute {name!r}")
    return getattr(importlib.import_module("mlia_gate.api"), name)
