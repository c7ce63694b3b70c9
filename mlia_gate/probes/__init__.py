"""Bytes in, facts out. Probes run in child processes and import native code only there."""
