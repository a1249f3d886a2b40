"""Row ops inside JAX's transformations. The first call on a tracer loads this package."""
