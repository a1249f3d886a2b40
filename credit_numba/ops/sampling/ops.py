"""`filter_logits` and `sample`."""

from typing import Any

import numpy as np

from credit_numba.ops import checks, numbers
from credit_numba.ops.sampling.drawing import drawn
from credit_numba.ops.sampling.kept import Candidates
from credit_numba.ops.sampling.options import FILTERS, check, options_of, with_any_temperature
from credit_numba.rowwise.control.generator import fractions
from credit_numba.rowwise.decorator import row_op
from credit_numba.rowwise.frontend.promotion import as_float
from credit_numba.rowwise.frontend.tracer import lift
from credit_numba.rowwise.functions.reductions import columns
from credit_numba.rowwise.primitives.index import pick
from credit_numba.rowwise.primitives.sparse import sparse


@row_op(per_row=FILTERS, check=check, inlined=with_any_temperature)
def filter_logits(
    logits: Any, temperature: float = 1.0, top_k: int = 0, top_p: float = 1.0, min_p: float = 0.0
) -> Any:
    """`logits / temperature`, with -inf for the tokens that top-k, then top-p, and then min-p remove.

    Temperature 0 keeps the first largest logit, unscaled. `top_k=0` keeps all. A row with a NaN is all NaN.
    """
    left = Candidates(logits, options_of(logits, temperature, top_k, top_p, min_p))
    mask, row = left.exact_mask(), as_float(logits)
    fault = np.where(left.are_numbers, 0, np.nan)

    def filtered(is_kept: Any, logits: Any) -> Any:
        return np.where(is_kept, logits / left.divisor, -np.inf) + fault

    if not left.is_sorted:
        return filtered(mask, row)
    count = lift(row.graph, len(left.logits)) if mask is True else np.maximum(mask.sum(), 1)
    whole = filtered(left.token(count - 1).is_not_before(row, columns(row)), row)
    return sparse(whole, fault - np.inf, left.columns, filtered(mask, left.logits))


@row_op(per_row=[*FILTERS, "seed", "offset"], check=check, inlined=with_any_temperature)
def sample(
    logits: Any,
    temperature: float = 1.0,
    top_k: int = 0,
    top_p: float = 1.0,
    min_p: float = 0.0,
    *,
    seed: int,
    offset: int = 0,
    logprob: bool = False,
) -> Any:
    """A token for each row, drawn from the softmax of `filter_logits`, or -1 if it has a NaN or only -inf.

    The same `seed` and `offset` give the same draw. With `logprob`, it also returns the token's
    log-probability under that softmax.
    """
    checks.flag("logprob", logprob)
    left = Candidates(logits, options_of(logits, temperature, top_k, top_p, min_p))
    if numbers.is_fixed_at(temperature, 0):
        place: Any = np.argmax(left.logits)
    else:
        left, place = drawn(left, fractions(logits.graph, checks.per_row(seed), checks.per_row(offset)))
    token = np.where(left.can_draw, pick(left.columns, place), -1)
    if not logprob:
        return token
    return token, np.where(left.can_draw, left.log_probability(place, left.mask()), np.nan)
