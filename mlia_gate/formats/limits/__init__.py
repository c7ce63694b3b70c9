"""Find a size in a firmware's files. Each kind of file has a module."""
