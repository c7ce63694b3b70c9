"""What TFLite Micro would do with a model: its arena and its kernels."""
