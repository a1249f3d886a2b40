"""The softmax of a row of logits at a temperature, in the parts that divergences and entropies need."""

from typing import Any

import numpy as np

from credit_numba.ops.softmax import shifted

# Its exponential is 0 at any temperature in use, as that of -inf is, but 0 times it is 0.
_MASKED = -1e30


class Distribution:
    def __init__(self, logits: Any, temperature: Any) -> None:
        self.gaps = shifted(logits)  # below the largest logit, and -inf where masked
        self.coldness = 1 / temperature
        self.finite = np.clip(self.gaps, _MASKED, None) * self.coldness
        self.weights = np.exp(self.finite)
        total = self.weights.sum()
        self._inverse_total, self.log_total = 1 / total, np.log(total)
        self.probabilities = self.weights * self._inverse_total

    def expected(self, values: Any) -> Any:
        """Normalised after the sum, so that it can share a pass with the total."""
        return (self.weights * values).sum() * self._inverse_total
