"""Plan -> facts. Start at `batch`."""
