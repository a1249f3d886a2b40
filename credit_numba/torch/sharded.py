"""DTensors: each rank runs the op on its own rows, or on its part of a vocabulary."""

import torch

from credit_numba import ops
from credit_numba.errors import ArgumentError
from credit_numba.rowwise.op import Arguments, Op, Results
from credit_numba.rowwise.schedule import Schedule
from credit_numba.torch import eager, vocabulary
from credit_numba.torch.arrays import packable, tensors_in
from credit_numba.torch.split import Split


def apply(op: Op, arguments: Arguments, schedule: Schedule | None) -> Results:
    split = Split(op, arguments)
    if split.cut_rows:
        results = _over_vocabulary(op, split, schedule)
    elif _root(op) in (ops.cross_entropy, ops.kl_div, ops.jsd) and arguments["reduction"] == "mean":
        results = _mean(op, split, schedule)
    else:
        results = eager.apply(op, split.local_arguments(), schedule)
    return packable(split.distributed(results), split.layout.pack)


def _root(op: Op) -> Op:
    return op if op._origin is None else _root(op._origin.op)


def _has_labels(op: Op, split: Split) -> bool:
    return op is ops.cross_entropy and not split.spans_columns("target")


def _over_vocabulary(op: Op, split: Split, schedule: Schedule | None) -> list[torch.Tensor]:
    if op is ops.logprob_entropy:
        return vocabulary.logprob_entropy(split, schedule)
    if not _has_labels(op, split):
        dimension, name = next(iter(split.cut_rows.items()))
        raise ArgumentError(
            f"{name} is sharded along its rows by mesh dimension {dimension}, which only logprob_entropy and "
            f"cross_entropy with integer targets take; for {op._name}, redistribute it there to Replicate(), "
            "or to Shard() of a batch axis"
        )
    losses, weights = vocabulary.cross_entropy(split, schedule)
    if (reduction := split.arguments["reduction"]) == "none":
        return [losses]
    return [losses.sum() if reduction == "sum" else losses.sum() / split.total(weights.sum())]


def _mean(op: Op, split: Split, schedule: Schedule | None) -> list[torch.Tensor]:
    """This rank's sum over the whole batch's denominator, and the gradients of that."""
    local, origin = split.local_arguments() | {"reduction": "sum"}, op._origin
    count = _denominator(_root(op), split, local)
    if origin is None:
        return [eager.apply(op, local, schedule)[0] / count]
    if origin.op._origin is not None or "weight" in origin.names:
        raise ArgumentError(
            f"on DTensors, {op._name} gives only a mean's first derivatives, and none for weight; "
            'use torch.autograd.grad, or reduction="sum"'
        )
    # The upstream is divided, and not the gradients, which have been rounded.
    (name,) = origin.upstream_names(local)
    upstream = (1.0 if local[name] is None else local[name]) / count
    results = eager.apply(op, local | {name: upstream}, schedule)
    return [results[0] / count, *results[1:]] if origin.with_value else results


def _denominator(loss: Op, split: Split, local: Arguments) -> torch.Tensor:
    tensors = list(tensors_in(local).values())
    is_double = any([tensor.dtype == torch.float64 for tensor in tensors])
    options = {"dtype": torch.float64 if is_double else torch.float32, "device": tensors[0].device}
    if not _has_labels(loss, split):
        return torch.full((), split.rows, **options)
    target = vocabulary.labels(local, "target")
    shares = (target != local["ignore_index"]).to(**options)
    if (weight := local["weight"]) is not None:
        shares = shares * weight[target.clamp(0, len(weight) - 1)].to(**options)
    return split.total(shares.sum())
