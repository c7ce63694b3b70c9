"""Plan -> facts. `subjects` is the way in."""
