"""Arm's Vela compiler: its configuration, a compile, and what that left on the CPU."""
