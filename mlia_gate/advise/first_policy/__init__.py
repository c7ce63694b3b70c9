"""Write a first policy: each application, on its board, with its models, arena and resolver."""
