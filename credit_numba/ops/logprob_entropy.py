"""What a policy gradient needs of each step's logits."""

from typing import Any

import numpy as np

from credit_numba.ops import checks
from credit_numba.ops.distribution import NATS_PER_BIT, Distribution
from credit_numba.rowwise.definition import Taken
from credit_numba.rowwise.function import row_op


def _check(arguments: Taken) -> None:
    checks.one_per_row(arguments, "index", "logits")
    checks.number(arguments, "temperature", above=0)


@row_op(per_row=["index"], check=_check)
def logprob_entropy(logits: Any, index: Any, temperature: float = 1.0) -> Any:
    """The log-probability of class `index` under `softmax(logits / temperature)`, and its entropy."""
    policy = Distribution(logits, temperature)
    picked = policy.log_weights[index]
    # A factor, so that an index outside the row makes the gradient NaN too.
    log_probability = (picked - policy.log_total) * np.where(np.isnan(picked), np.nan, 1.0)
    entropy = policy.log_total - policy.expected(policy.finite_log_weights)
    return log_probability * NATS_PER_BIT, entropy * NATS_PER_BIT
