"""NumPy's functions on tracers, written in terms of the primitives."""
