"""The sharding rules: losses over a sharded vocabulary, and means over a sharded batch.

Each takes a loss or one of its gradients. It returns this rank's results, or None for the default handling.
"""

import torch

from credit_numba.errors import ArgumentError
from credit_numba.ops.sharded import vocabulary
from credit_numba.rowwise.runtime.op_impl import Arguments, OpImpl
from credit_numba.rowwise.schedule import Schedule
from credit_numba.torch import eager
from credit_numba.torch.arrays import tensors_in
from credit_numba.torch.split import Split


def _logprob_entropy(op: OpImpl, split: Split, schedule: Schedule | None) -> list[torch.Tensor] | None:
    return vocabulary.logprob_entropy(split, schedule) if split.cut_rows and op.origin is None else None


def _cross_entropy(op: OpImpl, split: Split, schedule: Schedule | None) -> list[torch.Tensor] | None:
    has_labels = not split.spans_columns("target")
    if not (split.cut_rows and has_labels and op.origin is None):
        return _mean(op, split, schedule, has_labels)
    losses, weights = vocabulary.cross_entropy(split, schedule)
    if (reduction := split.arguments["reduction"]) == "none":
        return [losses]
    return [losses.sum() if reduction == "sum" else losses.sum() / split.total(weights.sum())]


def _mean(
    op: OpImpl, split: Split, schedule: Schedule | None, has_labels: bool = False
) -> list[torch.Tensor] | None:
    """This rank's sum over the whole batch's denominator, and the gradients of that."""
    if split.cut_rows or split.arguments["reduction"] != "mean":
        return None
    local, origin = split.local_arguments() | {"reduction": "sum"}, op.origin
    count = _denominator(split, local, has_labels)
    if origin is None:
        return [eager.apply(op, local, schedule)[0] / count]
    if origin.op.origin is not None or "weight" in origin.names:
        raise ArgumentError(
            f"on DTensors, {op.name} gives only a mean's first derivatives, and none for weight; "
            'use torch.autograd.grad, or reduction="sum"'
        )
    # The upstream is divided, and not the gradients, which have been rounded.
    (name,) = origin.upstream_names(local)
    upstream = (1.0 if local[name] is None else local[name]) / count
    results = eager.apply(op, local | {name: upstream}, schedule)
    return [results[0] / count, *results[1:]] if origin.with_value else results


def _denominator(split: Split, local: Arguments, has_labels: bool) -> torch.Tensor:
    tensors = list(tensors_in(local).values())
    is_double = any([tensor.dtype == torch.float64 for tensor in tensors])
    options = {"dtype": torch.float64 if is_double else torch.float32, "device": tensors[0].device}
    if not has_labels:
        return torch.full((), split.rows, **options)
    local = vocabulary.classes_last(split, local)
    target = vocabulary.labels(local, "target")
    shares = (target != local["ignore_index"]).to(**options)
    if (weight := local["weight"]) is not None:
        shares = shares * weight[target.clamp(0, len(weight) - 1)].to(**options)
    return split.total(shares.sum())


BY_NAME = {
    "cross_entropy": _cross_entropy,
    "jsd": _mean,
    "kl_div": _mean,
    "logprob_entropy": _logprob_entropy,
}
