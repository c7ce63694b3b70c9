"""C and C++ sources: arrays that hold a model, and op resolvers."""
