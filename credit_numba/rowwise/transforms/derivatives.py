"""Reverse and forward mode, as calls of gradient ops."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from credit_numba.errors import ArgumentError
from credit_numba.intrinsics.convert import FLOAT_DTYPES
from credit_numba.rowwise.runtime.op_impl import Arguments, OpImpl
from credit_numba.rowwise.schedule import Schedule
from credit_numba.rowwise.transforms.framework import Framework


def has_gradient(dtype: np.dtype) -> bool:
    return dtype in FLOAT_DTYPES and dtype.itemsize > 1


def pull_back(
    framework: Framework,
    op: OpImpl,
    arguments: Arguments,
    schedule: Schedule | None,
    wrt: tuple[str, ...],
    upstreams: Sequence[Any],
) -> Arguments:
    """The gradients by name, from an upstream or None for each result. One that is left out is zero."""
    if not wrt or all(upstream is None for upstream in upstreams):
        return {}
    gradient = op.gradient(wrt)
    flat = gradient.with_upstream(arguments, upstreams)
    results = framework.apply(
        gradient, flat, gradient_schedule(gradient, framework.stand_ins(flat), schedule)
    )
    return dict(zip(wrt, results, strict=True))


def push_forward(
    framework: Framework, op: OpImpl, arguments: Arguments, schedule: Schedule | None, tangents: Arguments
) -> list[Any]:
    """Each result's tangent, or None if it has no gradient.

    A gradient is linear in its upstream, so its own gradient for that upstream is the transposed map.
    """
    layout, gradient = op.layout(framework.stand_ins(arguments)), op.gradient(tuple(tangents))
    zeros = [
        framework.zeros(shape, dtype, arguments) if has_gradient(dtype) else None
        for shape, (_, dtype) in zip(layout.shapes, layout.results, strict=True)
    ]
    upstreams = gradient.with_upstream({}, zeros)
    wrt = tuple(name for name, zero in upstreams.items() if zero is not None)
    found = pull_back(framework, gradient, arguments | upstreams, schedule, wrt, list(tangents.values()))
    return [found.get(name) for name in upstreams]


def gradient_schedule(gradient: OpImpl, stand_ins: Arguments, schedule: Schedule | None) -> Schedule | None:
    """A gradient holds more on chip than its function, and so may not fit the function's schedule."""
    if schedule is None:
        return None
    try:
        gradient.schedule(stand_ins, schedule)
    except ArgumentError:
        return Schedule(batch_invariant=schedule.batch_invariant)
    return schedule
