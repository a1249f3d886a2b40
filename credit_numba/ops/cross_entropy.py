"""Cross-entropy from logits."""

from typing import Any

import numpy as np

from credit_numba.errors import ArgumentError, ArgumentTypeError
from credit_numba.intrinsics.convert import FLOAT_DTYPES
from credit_numba.kernel.buffer import Buffer
from credit_numba.ops import checks
from credit_numba.ops.reduction import reduced
from credit_numba.rowwise.call import host_values
from credit_numba.rowwise.definition import Taken
from credit_numba.rowwise.elementwise import stop_gradient
from credit_numba.rowwise.function import row_op
from credit_numba.rowwise.gradients import value_and_grad
from credit_numba.rowwise.promotion import as_float
from credit_numba.rowwise.reductions import over_rows
from credit_numba.rowwise.tracer import call, lift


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
    if not isinstance(arguments["ignore_index"], int):
        raise ArgumentTypeError(f"ignore_index is {checks.shown(arguments['ignore_index'])}; pass an integer")
    checks.number(arguments, "label_smoothing", least=0, most=1)
    checks.number(arguments, "z_loss", least=0)
    if not checks.is_none(arguments["softcap"]):
        checks.number(arguments, "softcap", above=0)
    checks.specialise(arguments, "label_smoothing", 0)
    checks.specialise(arguments, "z_loss", 0)


def _check_labels(arguments: Taken) -> None:
    if _has_probabilities(arguments["target"]):
        return
    labels, classes, ignored = (
        host_values(arguments["target"]),
        arguments["logits"].shape[-1],
        arguments["ignore_index"],
    )
    if (bad := labels[((labels < 0) | (labels >= classes)) & (labels != ignored)]).size:
        raise ArgumentError(
            f"target holds {bad[0]}, but there are {classes} classes; "
            f"use 0 to {classes - 1}, or ignore_index, {ignored}"
        )


@row_op(per_row_if_integer=["target"], check=_check, check_values=_check_labels)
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
    """PyTorch's cross-entropy, with the classes along the last axis. `target` is classes or probabilities.

    `softcap` first replaces the logits by `softcap * tanh(logits / softcap)`. `z_loss` adds that multiple of
    the square of each counted row's logsumexp.
    """

    def capped(value: Any) -> Any:
        return value if softcap is None else softcap * np.tanh(value * (1 / softcap))

    top = stop_gradient(capped(as_float(logits).max()))
    z = capped(logits) - top
    log_total = np.log(call("quick_exp", z).sum())

    def against(shares: Any) -> Any:
        """The loss against a whole row of weighted targets."""
        return log_total * shares.sum() - (shares * np.where((shares == 0) & (z == -np.inf), 0, z)).sum()

    def smoothed(loss: Any) -> Any:
        if checks.is_fixed_at(label_smoothing, 0):
            return loss
        uniform = log_total - z.mean() if weight is None else against(weight) / len(z)
        # A masked class makes it infinite, which a smoothing of 0 that is known only at run time must ignore.
        uniform = np.where((label_smoothing == 0) & np.isinf(uniform), 0, uniform)
        return (1 - label_smoothing) * loss + label_smoothing * uniform

    def regularised(loss: Any) -> Any:
        return loss if checks.is_fixed_at(z_loss, 0) else loss + z_loss * (log_total + top) ** 2

    if _has_probabilities(target):
        return reduced(
            regularised(smoothed(against(target if weight is None else target * weight))), reduction
        )
    target = lift(z.graph, target)
    is_counted, is_class = target != ignore_index, (target >= 0) & (target < len(z))
    label = np.where(is_class, target, 0)
    share = np.where(is_counted, 1.0 if weight is None else weight[label], 0.0)
    loss = regularised(smoothed(share * (log_total - z[label])))
    # A factor, so that a bad label makes the gradient NaN too.
    loss = np.where(is_counted, loss * np.where(is_counted & ~is_class, np.nan, 1.0), 0.0)
    if reduction == "mean":
        loss = loss / over_rows(share, "mean").astype(loss.dtype)  # a lone label's share is float64
    return reduced(loss, reduction)


cross_entropy_with_grad = value_and_grad(cross_entropy, "logits")
cross_entropy_with_grad.__doc__ = """`(loss, dlogits)` of `cross_entropy`, in one read and one write.

`upstream` scales the gradient before it is rounded, and `out=logits` writes it over the logits.
"""
