"""Other uses of the same steps: `explain`, the first policy, and what a target supports."""
