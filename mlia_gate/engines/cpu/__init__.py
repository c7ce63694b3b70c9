"""Estimate the instructions that TFLite Micro executes on a Cortex-M, from shapes alone."""
