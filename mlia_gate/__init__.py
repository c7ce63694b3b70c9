"""A merge check for neural networks that ship on Arm."""

__version__ = "0.1.0"
