"""The softmax of a row of logits at a temperature, in the parts that divergences and entropies need."""

import math
from typing import Any

import numpy as np

from credit_numba.ops.softmax import shifted
from credit_numba.rowwise.frontend.tracer import call
from credit_numba.rowwise.functions.elementwise import masked_product

NATS_PER_BIT = math.log(2)
# It stands in for -inf beside a probability of 0, whose product with it must be 0.
_MASKED = -1e30


class Distribution:
    """Its logarithms are in bits, which are what the hardware has."""

    def __init__(self, logits: Any, temperature: Any) -> None:
        self.log_weights: Any = masked_product(shifted(logits), 1 / (temperature * NATS_PER_BIT))
        self.finite_log_weights = np.clip(self.log_weights, _MASKED, None)
        self.weights = call("quick_exp2", self.log_weights)
        self.total = self.weights.sum()
        self.inverse_total, self.log_total = 1 / self.total, np.log2(self.total)

    def expected(self, values: Any) -> Any:
        """Normalised after the sum, so that it can share a pass with the total."""
        return (self.weights * values).sum() * self.inverse_total


def capped(logits: Any, softcap: Any) -> Any:
    """`softcap * tanh(logits / softcap)`, except that a mask of -inf stays one."""
    if softcap is None:
        return logits
    return np.where(logits == -np.inf, -np.inf, softcap * np.tanh(masked_product(logits, 1 / softcap)))
