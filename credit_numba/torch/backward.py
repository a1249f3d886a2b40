"""The backward formula, which the eager route and the custom op share."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from credit_numba.errors import ArgumentError
from credit_numba.rowwise.op import Arguments, Op
from credit_numba.rowwise.schedule import Schedule
from credit_numba.torch.arrays import as_tensor, has_gradient, stand_ins

Apply = Callable[[Op, Arguments, Schedule | None], list[Any]]


class TensorCall(NamedTuple):
    """All of a call but its tensors. Only autograd may hold those, or checkpointing would free nothing."""

    op: Op
    constants: Arguments  # with None for each tensor
    names: tuple[str, ...]
    schedule: Schedule | None

    def arguments(self, tensors: Sequence[torch.Tensor]) -> Arguments:
        return self.constants | dict(zip(self.names, tensors, strict=True))


def save(ctx: Any, tensors: Sequence[torch.Tensor], results: Sequence[torch.Tensor]) -> None:
    """A gradient recomputes from the inputs, so the caller may overwrite the results."""
    ctx.save_for_backward(*tensors)
    ctx.set_materialize_grads(False)
    if constant := [result for result in results if not has_gradient(result.dtype)]:
        ctx.mark_non_differentiable(*constant)


def gradients(
    apply: Apply,
    call: TensorCall,
    arguments: Arguments,
    wrt: tuple[str, ...],
    upstreams: Sequence[torch.Tensor | None],
) -> Arguments:
    if all([upstream is None for upstream in upstreams]):
        return {}
    gradient = call.op._gradient(wrt)
    flat = gradient._with_upstream(arguments, upstreams)
    results = apply(gradient, flat, inherited(gradient, flat, call.schedule))
    # A parameter on the host may have met rows on a GPU.
    return {
        name: as_tensor(result).to(arguments[name].device) for name, result in zip(wrt, results, strict=True)
    }


def inherited(gradient: Op, arguments: Arguments, schedule: Schedule | None) -> Schedule | None:
    """A gradient holds more on chip than its function, and so may not fit the function's schedule."""
    if schedule is None:
        return None
    try:
        gradient._schedule(stand_ins(arguments), schedule)
    except ArgumentError:
        return Schedule(batch_invariant=schedule.batch_invariant)
    return schedule
