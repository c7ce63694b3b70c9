"""Bytes in, facts out. Engines run in child processes and import native code only there."""
