"""What one shard of a vocabulary contributes to each row.

Each function returns the shard's maximum, its sum of exponentials from that maximum, the picked logit or 0,
and then its own sums. The index counts from the shard's first column, and may lie outside the shard.
"""

from typing import Any

import numpy as np

from credit_numba.ops import numbers
from credit_numba.ops.distribution import capped
from credit_numba.rowwise.decorator import row_op
from credit_numba.rowwise.functions.elementwise import masked_product, stop_gradient
from credit_numba.rowwise.functions.reductions import columns


def _softmax(z: Any, is_picked: Any) -> tuple[Any, tuple[Any, Any, Any]]:
    top = stop_gradient(z.max())
    shifted = z - np.where(top == -np.inf, 0, top)  # the whole shard may be masked
    return shifted, (top, np.exp(shifted).sum(), np.where(is_picked, z, 0).sum())


@row_op(per_row=["target", "is_kept"])
def cross_entropy(
    logits: Any, target: Any, is_kept: Any, weight: Any, softcap: Any, is_smoothed: bool
) -> tuple[Any, ...]:
    z = capped(np.where(is_kept, logits, 0), None if softcap is None else numbers.checked("softcap", softcap))
    weight = np.ones_like(z) if weight is None else weight
    is_target = columns(logits) == target
    shifted, partials = _softmax(z, is_target)
    unmasked = np.where((weight == 0) & (shifted == -np.inf), 0, shifted)
    smoothing = ((weight * unmasked).sum(), weight.sum()) if is_smoothed else ()
    return *partials, np.where(is_target, weight, 0).sum(), *smoothing


@row_op(per_row=["index", "is_kept"])
def logprob_entropy(logits: Any, index: Any, is_kept: Any, temperature: Any) -> tuple[Any, ...]:
    z = masked_product(np.where(is_kept, logits, 0), 1 / numbers.checked("temperature", temperature))
    shifted, partials = _softmax(z, columns(logits) == index)
    return *partials, (np.exp(shifted) * np.where(shifted == -np.inf, 0, shifted)).sum()
