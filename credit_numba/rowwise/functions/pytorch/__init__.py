"""PyTorch's functions and methods on tracers, in terms of NumPy's. Nothing here imports PyTorch."""

from credit_numba.rowwise.functions.pytorch import (  # noqa: F401
    activations,
    creating,
    dispatch,
    indexing,
    losses,
    pointwise,
    reductions,
    shapes,
)
