"""Matplotlib, which is optional."""

from typing import Any

from credit_numba.errors import CreditError


def new_figure(width: float, height: float) -> Any:
    try:
        from matplotlib.figure import Figure
    except ImportError:
        raise CreditError("a plot needs matplotlib; install it, or this package's [plot] extra") from None
    return Figure(figsize=(width, height), layout="constrained")
