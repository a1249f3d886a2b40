"""Calls on DTensors. Each rank runs the op on its own rows, unless the op's sharding rule takes the call."""

from credit_numba.errors import ArgumentError
from credit_numba.rowwise.runtime.op_impl import Arguments, OpImpl, Results
from credit_numba.rowwise.schedule import Schedule
from credit_numba.torch import eager
from credit_numba.torch.arrays import packable
from credit_numba.torch.split import Split


def apply(op: OpImpl, arguments: Arguments, schedule: Schedule | None) -> Results:
    split = Split(op, arguments)
    results = None if op.sharding_rule is None else op.sharding_rule(op, split, schedule)
    if results is None:
        _require_whole_rows(op, split)
        _require_no_random_numbers(op, split)
        results = eager.apply(op, split.local_arguments(), schedule)
    return packable(split.distributed(results), split.layout.pack)


def _require_no_random_numbers(op: OpImpl, split: Split) -> None:
    if split.layout.numbers_rows and any(label is not None for label in split.labels):
        raise ArgumentError(
            f"{op.name} draws random numbers by row, so every rank would repeat the same ones on its shard; "
            "call it on to_local() tensors with a seed for each rank, or redistribute to Replicate()"
        )


def _require_whole_rows(op: OpImpl, split: Split) -> None:
    if split.cut_rows:
        dimension, name = next(iter(split.cut_rows.items()))
        raise ArgumentError(
            f"{name} is sharded along its rows by mesh dimension {dimension}, which only logprob_entropy and "
            f"cross_entropy with integer targets take; for {op.name}, redistribute it there to Replicate(), "
            "or to Shard() of a batch axis"
        )
