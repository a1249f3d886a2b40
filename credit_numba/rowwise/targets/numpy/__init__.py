"""The route with no GPU: NumPy evaluates the traced graph, a block of rows at a time."""
