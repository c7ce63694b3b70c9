"""A Report in, text out: one module for each format."""
