"""Python's own part in a body: branches, loops, builtins, custom gradients and random numbers."""

from credit_numba.rowwise.control import paths, python  # noqa: F401  They register with the tracer.
