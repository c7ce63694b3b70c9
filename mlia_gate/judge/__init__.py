"""Plan + facts -> checks. Start at `results`."""
