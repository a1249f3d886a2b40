"""One call of a pipelined op: where it runs, and with which plan."""

from collections.abc import Callable
from typing import Any, NamedTuple

from credit_numba.dispatch.allocation import allocate, model_among
from credit_numba.dispatch.placement import select_backend
from credit_numba.errors import DeviceError
from credit_numba.intrinsics.vector import VECTOR_BYTES
from credit_numba.kernel.backend import Backend
from credit_numba.kernel.buffer import Buffer, blank
from credit_numba.kernel.cache import BoundedCache
from credit_numba.ops.pipelined import host
from credit_numba.ops.pipelined.checks import check_choice, dense_copy, needs_dense_copy, take
from credit_numba.ops.pipelined.choose import choose, profile_of
from credit_numba.ops.pipelined.plan import Plan
from credit_numba.ops.pipelined.workload import Workload
from credit_numba.sync.launching import simulated_places

SYNCS = ("auto", "stream", "tile", "row")
FIRST_WITH_MMA = (8, 0)
REQUIRED = 3  # every op's first arrays: x and two weights


class Problem(NamedTuple):
    workload: Workload
    matrices: tuple[Buffer, ...]  # the workload's operands
    result_shape: tuple[int, ...]


class Kind:
    """One of the pipelined ops.

    pose: `pose(x, w1, w2, *constants, **optional)` checks the arrays' shapes and layouts.
    arrays: their names, in the order of `Workload.operands`.
    constants: its other parameters, as a PyTorch schema declares them.
    """

    def __init__(
        self, name: str, pose: Callable[..., Problem], arrays: tuple[str, ...], constants: str
    ) -> None:
        self.name, self._pose, self.arrays, self.constants = name, pose, arrays, constants
        KINDS.append(self)

    def named(self, arrays: tuple[Any, ...]) -> dict[str, Any]:
        """A call's arrays by name, without the optional ones that are None."""
        pairs = enumerate(zip(self.arrays, arrays, strict=True))
        return {name: each for at, (name, each) in pairs if at < REQUIRED or each is not None}

    def problem(self, named: dict[str, Buffer], constants: tuple[Any, ...]) -> Problem:
        required = [named[name] for name in self.arrays[:REQUIRED]]
        return self._pose(*required, *constants, **dict(list(named.items())[REQUIRED:]))


KINDS: list[Kind] = []
_PLANS: BoundedCache[tuple[Plan, tuple[int, ...]]] = BoundedCache()


def call_in_full(kind: Kind, sync: str, arrays: tuple[Any, ...], constants: tuple[Any, ...]) -> Any:
    check_choice("sync", sync, SYNCS)
    named = take(kind.named(arrays))
    if awkward := {name: each for name, each in named.items() if needs_dense_copy(name, each)}:
        # Check the shapes first, since a copy of a broadcast array can be of any size.
        kind.problem(
            named | {name: blank(each.shape, each.dtype) for name, each in awkward.items()}, constants
        )
        named |= {name: dense_copy(each) for name, each in awkward.items()}
    backend, buffers = select_backend(named), list(named.values())
    like = model_among(buffers)
    layouts = [(name, *each[1:4], each.pointer % VECTOR_BYTES) for name, each in named.items()]
    if (known := _PLANS.get(key := (kind, backend, simulated_places(), sync, constants, *layouts))) is None:
        workload, matrices, shape = kind.problem(named, constants)
        if backend is None or not workload.first.m:
            return _without_kernels(workload, matrices, allocate(like, shape, buffers[0].dtype))
        known = _PLANS.add(key, (plan_for(backend, workload, matrices, sync), shape))
    plan, y = known[0], allocate(like, known[1], buffers[0].dtype)
    plan([each._replace(writable=False) for each in buffers], y)
    return y.owner


def _without_kernels(workload: Workload, matrices: tuple[Buffer, ...], y: Buffer) -> Any:
    if y.size:
        y.as_numpy()[...] = host.evaluate(workload, *[each.as_numpy() for each in matrices]).reshape(y.shape)
    return y.owner


def plan_for(backend: Backend, workload: Workload, matrices: tuple[Buffer, ...], sync: str) -> Plan:
    if backend.limits.capability < FIRST_WITH_MMA:
        raise DeviceError(
            f"this op needs the tensor cores of sm_80 or later, and the GPU is {backend.limits.arch}"
        )
    choice, places = choose(workload, sync, profile := profile_of(backend)), simulated_places()
    if places and places < max(choice.first.cluster, choice.second.cluster):
        choice = choose(workload, "tile", profile)._replace(link=choice.link)  # those tiles have no clusters
    return Plan(backend, workload, choice, matrices)
