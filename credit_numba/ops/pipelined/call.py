"""One call of a pipelined op: where it runs, and with which plan."""

from collections.abc import Callable
from typing import Any, NamedTuple

from credit_numba.dispatch.allocation import allocate, model_among
from credit_numba.dispatch.entry_point import entry_point
from credit_numba.dispatch.launch_cache import shortcuts
from credit_numba.dispatch.placement import select_backend
from credit_numba.errors import ArgumentError, DeviceError
from credit_numba.intrinsics.vector import VECTOR_BYTES
from credit_numba.kernel.backend import Backend
from credit_numba.kernel.buffer import Buffer
from credit_numba.kernel.cache import BoundedCache
from credit_numba.ops.pipelined import host
from credit_numba.ops.pipelined.checks import take
from credit_numba.ops.pipelined.choose import choose, profile_of
from credit_numba.ops.pipelined.plan import Plan
from credit_numba.ops.pipelined.workload import Workload

SYNCS = ("auto", "stream", "tile", "row")
_FIRST_WITH_MMA = (8, 0)


class Problem(NamedTuple):
    workload: Workload
    matrices: tuple[Buffer, ...]  # x, w1 and w2
    result_shape: tuple[int, ...]


_PLANS: BoundedCache[tuple[Plan, tuple[int, ...]]] = BoundedCache()


@entry_point  # all of it, so that a call in a compiled function keeps its shortcut
def call(pose: Callable[..., Problem], sync: str, arrays: dict[str, Any], *constants: int) -> Any:
    """`pose(*buffers, *constants)` checks the shapes."""
    if not isinstance(sync, str) or sync not in SYNCS:
        raise ArgumentError(f"sync is {sync!r}; use one of {', '.join(map(repr, SYNCS))}")
    site, values = (pose, sync, constants), tuple(arrays.values())
    return shortcuts.call(site, values, _call_in_full, (pose, sync, arrays, constants), names=())


def _call_in_full(
    pose: Callable[..., Problem], sync: str, arrays: dict[str, Any], constants: tuple[int, ...]
) -> Any:
    named = take(**arrays)
    backend, buffers = select_backend(named), list(named.values())
    like = model_among(buffers)
    key = pose, backend, sync, constants, *[(*each[1:4], each.pointer % VECTOR_BYTES) for each in buffers]
    if (known := _PLANS.get(key)) is None:
        workload, matrices, shape = pose(*buffers, *constants)
        if backend is None or not workload.first.m:
            return _without_kernels(workload, matrices, allocate(like, shape, like.dtype))
        known = _PLANS.add(key, (plan_for(backend, workload, matrices, sync), shape))
    plan, y = known[0], allocate(like, known[1], like.dtype)
    plan([each._replace(writable=False) for each in buffers], y)
    return y.owner


def _without_kernels(workload: Workload, matrices: tuple[Buffer, ...], y: Buffer) -> Any:
    if y.size:
        y.as_numpy()[...] = host.evaluate(workload, *[each.as_numpy() for each in matrices]).reshape(y.shape)
    return y.owner


def plan_for(backend: Backend, workload: Workload, matrices: tuple[Buffer, ...], sync: str) -> Plan:
    if backend.limits.capability < _FIRST_WITH_MMA:
        raise DeviceError(
            f"this op needs the tensor cores of sm_80 or later, and the GPU is {backend.limits.arch}"
        )
    return Plan(backend, workload, choose(workload, sync, profile_of(backend)), matrices)
