"""The backward formula, which the eager route and the custom op share."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from credit_numba.rowwise.runtime.op_impl import Arguments, OpImpl
from credit_numba.rowwise.schedule import Schedule
from credit_numba.rowwise.transforms.derivatives import gradient_schedule
from credit_numba.torch.arrays import as_tensor, strided_stand_ins, tensors_in

Apply = Callable[[OpImpl, Arguments, Schedule | None], list[Any]]


class TensorCall(NamedTuple):
    """All of a call but its tensors. Only autograd may hold those, or checkpointing would free nothing."""

    op: OpImpl
    constants: Arguments  # with None for each tensor
    names: tuple[str, ...]
    schedule: Schedule | None

    def arguments(self, tensors: Sequence[torch.Tensor]) -> Arguments:
        return self.constants | dict(zip(self.names, tensors, strict=True))


def gradients(
    apply: Apply,
    call: TensorCall,
    arguments: Arguments,
    wrt: tuple[str, ...],
    upstreams: Sequence[torch.Tensor | None],
) -> Arguments:
    if all([upstream is None for upstream in upstreams]):
        return {}
    origin = call.op.origin
    if origin and origin.with_value and all([each is None for each in upstreams[-len(origin.names) :]]):
        # Only the value is differentiated, which needs no second derivative.
        own = {
            name: value for name, value in arguments.items() if name not in origin.upstream_names(arguments)
        }
        wrt, of_value = tuple([name for name in wrt if name in own]), upstreams[: -len(origin.names)]
        return gradients(apply, call._replace(op=origin.op), own, wrt, of_value) if wrt else {}
    gradient = call.op.gradient(wrt)
    flat = gradient.with_upstream(arguments, upstreams)
    results = apply(gradient, flat, inherited(gradient, flat, call.schedule))
    # A parameter on the host may have met rows on a GPU.
    return {
        name: as_tensor(result).to(arguments[name].device) for name, result in zip(wrt, results, strict=True)
    }


def inherited(gradient: OpImpl, arguments: Arguments, schedule: Schedule | None) -> Schedule | None:
    if schedule is None:
        return None
    return gradient_schedule(gradient, arguments | strided_stand_ins(tensors_in(arguments)), schedule)
