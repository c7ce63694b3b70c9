"""ExecuTorch programs, their data files, and the lists that select their kernels."""
