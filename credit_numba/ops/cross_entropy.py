"""Cross-entropy from logits."""

from typing import Any

import numpy as np

from credit_numba.errors import ArgumentError
from credit_numba.intrinsics.convert import FLOAT_DTYPES
from credit_numba.intrinsics.help_text import with_signature
from credit_numba.kernel.buffer import Buffer
from credit_numba.ops import checks, numbers
from credit_numba.ops.distribution import capped
from credit_numba.ops.labels import check_ignore_index, label_of
from credit_numba.ops.reduction import reduced
from credit_numba.ops.sharded import with_sharding_rule
from credit_numba.rowwise.decorator import row_op
from credit_numba.rowwise.frontend.definition import Taken
from credit_numba.rowwise.frontend.promotion import as_float
from credit_numba.rowwise.frontend.tracer import call
from credit_numba.rowwise.functions.elementwise import stop_gradient
from credit_numba.rowwise.gradients import value_and_grad
from credit_numba.rowwise.primitives.reduce import over_rows


def _has_probabilities(target: Any) -> bool:
    return hasattr(target, "dtype") and target.dtype in FLOAT_DTYPES


def _check(arguments: Taken) -> None:
    shape, target, weight = checks.rows(arguments, "logits"), arguments["target"], arguments["weight"]
    if not _has_probabilities(target):
        checks.one_per_row(arguments, "target", "logits")
    elif target.shape != shape:
        raise ArgumentError(
            f"target is {checks.shown(target)}; pass integer classes with shape {shape[:-1]}, "
            f"or probabilities with shape {shape}"
        )
    if not checks.is_none(weight) and not (isinstance(weight, Buffer) and weight.shape == shape[-1:]):
        raise ArgumentError(
            f"weight is {checks.shown(weight)}; pass one value per class, with shape {shape[-1:]}"
        )
    check_ignore_index(arguments)
    numbers.check(arguments)
    numbers.specialise(arguments, "label_smoothing", 0)
    numbers.specialise(arguments, "z_loss", 0)


@with_sharding_rule
@row_op(per_row_if_integer=["target"], check=_check)
def cross_entropy(
    logits: Any,
    target: Any,
    weight: Any = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
    softcap: float | None = None,
    z_loss: float = 0.0,
) -> Any:
    """PyTorch's cross-entropy, with the classes along the last axis, or along `axis`.

    `target` is classes or probabilities. `softcap` first replaces the logits by
    `softcap * tanh(logits / softcap)`, but for masks of -inf. `z_loss` adds that multiple of the square of
    each counted row's logsumexp.
    """
    label_smoothing = numbers.checked("label_smoothing", label_smoothing)
    softcap = None if softcap is None else numbers.checked("softcap", softcap)
    z_loss = numbers.checked("z_loss", z_loss)
    row = None if _has_probabilities(target) else label_of(logits, "target", target, ignore_index)
    logits = as_float(logits)
    if row is not None:
        logits, weight, label_smoothing, softcap, z_loss = map(
            row.gate, (logits, weight, label_smoothing, softcap, z_loss)
        )
    top = stop_gradient(capped(logits.max(), softcap))
    z = capped(logits, softcap) - top
    log_total = np.log(call("quick_exp", z).sum())

    def against(shares: Any) -> Any:
        """The loss against a whole row of weighted targets."""
        return log_total * shares.sum() - (shares * np.where((shares == 0) & (z == -np.inf), 0, z)).sum()

    def smoothed(loss: Any) -> Any:
        if numbers.is_fixed_at(label_smoothing, 0):
            return loss
        uniform = log_total - z.mean() if weight is None else against(weight) / len(z)
        # A masked class makes it infinite, which a smoothing of 0 that is known only at run time must ignore.
        uniform = np.where((label_smoothing == 0) & np.isinf(uniform), 0, uniform)
        return (1 - label_smoothing) * loss + label_smoothing * uniform

    def regularised(loss: Any) -> Any:
        return loss if numbers.is_fixed_at(z_loss, 0) else loss + z_loss * (log_total + top) ** 2

    if row is None:
        shares = target if weight is None else target * weight
        return reduced(regularised(smoothed(against(shares))), reduction)
    share = row.or_zero(1.0 if weight is None else weight[row.column])
    loss = row.result(regularised(smoothed(share * (log_total - z[row.column]))))
    if reduction == "mean":
        loss = loss / over_rows(share, "mean").astype(loss.dtype)  # a lone label's share is float64
    return reduced(loss, reduction)


cross_entropy_with_grad = value_and_grad(cross_entropy, "logits")
cross_entropy_with_grad.__doc__ = with_signature(
    cross_entropy_with_grad,
    """`(loss, dlogits)` of `cross_entropy`, in one read and one write.

    `upstream` scales the gradient before it is rounded, and `out=logits` writes it over the logits.
    """,
)
