"""The `reduction` argument of the losses."""

from typing import Any

from credit_numba.ops import checks
from credit_numba.rowwise.primitives.reduce import over_rows


def reduced(loss: Any, reduction: str) -> Any:
    checks.choice("reduction", reduction, "none", "mean", "sum")
    return loss if reduction == "none" else over_rows(loss, reduction)
