"""What a policy gradient needs of each step's logits."""

from typing import Any

from credit_numba.ops import checks, numbers
from credit_numba.ops.distribution import NATS_PER_BIT, Distribution
from credit_numba.ops.labels import check_ignore_index, label_of
from credit_numba.ops.sharded import with_sharding_rule
from credit_numba.rowwise.decorator import row_op
from credit_numba.rowwise.frontend.definition import Taken
from credit_numba.rowwise.frontend.promotion import as_float


def _check(arguments: Taken) -> None:
    checks.one_per_row(arguments, "index", "logits")
    check_ignore_index(arguments)
    numbers.check(arguments)


@with_sharding_rule
@row_op(per_row=["index"], check=_check)
def logprob_entropy(logits: Any, index: Any, temperature: float = 1.0, ignore_index: int = -100) -> Any:
    """The log-probability of class `index` under `softmax(logits / temperature)`, and its entropy.

    A row whose index is `ignore_index` gives 0 for both, and has no gradient.
    """
    row = label_of(logits, "index", index, ignore_index, least=-len(logits))
    policy = Distribution(row.gate(as_float(logits)), row.gate(numbers.checked("temperature", temperature)))
    log_probability = row.result(policy.log_weights[row.column] - policy.log_total)
    entropy = row.or_zero(policy.log_total - policy.expected(policy.finite_log_weights))
    return log_probability * NATS_PER_BIT, entropy * NATS_PER_BIT
