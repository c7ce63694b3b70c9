"""Readers for the files that hold models and firmware. `table` lists the formats."""
