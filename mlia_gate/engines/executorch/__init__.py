"""Which calls the ExecuTorch runtime cannot run, by the conditions in its kernels."""
