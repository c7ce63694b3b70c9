"""Files, git, the cache and child processes. Nothing here knows what a model is."""
