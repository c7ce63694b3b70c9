"""Reading models: from bytes to a graph, and what follows from the graph alone."""
