"""A block's place in its cluster, its peers' shared memory, and the cluster barrier."""

import math
from collections.abc import Callable
from typing import Any

from numba.cuda import types
from numba.cuda.core.errors import TypingError

from credit_numba.errors import ArgumentTypeError
from credit_numba.intrinsics.definition import intrinsic, lowered_by
from credit_numba.intrinsics.emitter import Emitter, Value
from credit_numba.intrinsics.machine import Array, Dim3, thread

NOT_A_PEER = (
    "asynchronous copies and mbarrier calls take this block's own shared arrays, "
    "so reach a peer with plain stores, or give its rank to store_async, bulk_copy_peer or arrive_peer"
)


def _special_register(name: str) -> Callable[..., Any]:
    return intrinsic(types.int32(), f"mov.u32 $0, %{name};", pure=True)


def _special_registers(name: str) -> Callable[..., Any]:
    moves = " ".join(f"mov.u32 ${position}, %{name}.{axis};" for position, axis in enumerate("xyz"))
    return intrinsic(types.UniTuple(types.int32, 3)(), moves, pure=True)


def _per_axis(combine: Callable[[int, int], int], blocks: Dim3) -> Dim3:
    x, y, z = (combine(block, size) for block, size in zip(blocks, thread().cluster_shape, strict=True))
    return x, y, z


@_special_register("cluster_ctarank")
def rank() -> int:
    """This block's number within its cluster, with x varying fastest."""
    (x, y, z), (width, height, _) = block_index(), shape()
    return x + width * (y + height * z)


@_special_register("cluster_nctarank")
def size() -> int:
    """The number of blocks in a cluster."""
    return math.prod(thread().cluster_shape)


@_special_registers("cluster_ctaid")
def block_index() -> Dim3:
    """This block's (x, y, z) within its cluster."""
    return _per_axis(int.__mod__, thread().block_index)


@_special_registers("cluster_nctaid")
def shape() -> Dim3:
    """A cluster's (x, y, z) size, in blocks."""
    return thread().cluster_shape


@_special_registers("clusterid")
def index() -> Dim3:
    """This cluster's (x, y, z) within the grid."""
    return _per_axis(int.__floordiv__, thread().block_index)


@_special_registers("nclusterid")
def grid_shape() -> Dim3:
    """The grid's (x, y, z) size, in clusters."""
    return _per_axis(int.__floordiv__, thread().grid_shape)


def _emit_map(code: Emitter, array: Value, rank: Any) -> Value:
    fields = code.array(array)
    remote = code.asm(
        "mapa.u64 $0, $1, $2;", [code.address(array), code.u32(rank)], [types.uint64], pure=True
    )
    fields.data = code.builder.inttoptr(remote.llvm, fields.data.type)
    return Value(code, array.type, fields._getvalue())


@lowered_by(_emit_map)
def map_shared(array: Array, rank: int) -> Array:
    """The same shared array in block `rank`, which must have started and must outlive every access."""
    return thread().map_shared(array, int(rank))


def own(name: str, array: Array) -> Array:
    """In the simulator, refuse a peer's array for an instruction whose operand is `.shared::cta`."""
    if getattr(array, "is_remote", False):
        raise ArgumentTypeError(f"{name} is a peer's array, from cluster.map; {NOT_A_PEER}")
    return array


def peer_address(code: Emitter, array: Value, index: Any, rank: Any) -> Any:
    """The `.shared::cluster` address of a local element's twin in block `rank`."""
    operands = [code.shared_address(array, index), code.u32(rank)]
    return code.asm("mapa.shared::cluster.u32 $0, $1, $2;", operands, [types.uint32], pure=True).llvm


# No barrier is `.aligned`, so the threads of a warp need not reach it together.


def _emit_arrive(code: Emitter, relaxed: Any = False) -> None:
    if not isinstance(relaxed, bool):
        raise TypingError("relaxed must be the constant True or False")
    code.asm("barrier.cluster.arrive.relaxed;" if relaxed else "barrier.cluster.arrive;", convergent=True)


@lowered_by(_emit_arrive)
def arrive(relaxed: bool = False) -> None:
    """Arrive without waiting. A relaxed arrival shows that the thread has started, and publishes nothing."""
    thread().cluster_arrive(release=not relaxed)


@intrinsic(types.void(), "barrier.cluster.wait;", convergent=True)
def wait() -> None:
    """Wait until every thread of the cluster has arrived."""
    thread().cluster_wait()


@intrinsic(types.void(), "barrier.cluster.arrive; barrier.cluster.wait;", convergent=True)
def sync() -> None:
    """`arrive()` and then `wait()`: `cuda.syncthreads()` for the whole cluster."""
    thread().cluster_sync()
