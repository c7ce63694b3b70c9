"""Other uses of the same steps: `explain`, `--what-if` and the first policy."""
