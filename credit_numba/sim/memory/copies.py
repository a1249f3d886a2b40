"""Wide accesses and asynchronous copies. A copy is checked when it is issued, and lands later."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from credit_numba.errors import ArgumentError, ArgumentTypeError, MemoryAccessError
from credit_numba.intrinsics.tensor_map import BOX_ROW_BYTES, SWIZZLE_ALIGNMENT, swizzled
from credit_numba.intrinsics.vector import VECTOR_BYTES
from credit_numba.sim import reports
from credit_numba.sim.memory.arrays import SimArray
from credit_numba.sim.synchronisation import mbarrier
from credit_numba.sim.synchronisation.clocks import Clock, join
from credit_numba.sim.synchronisation.ordering import CLUSTER, READ, WRITE, Access

if TYPE_CHECKING:
    from credit_numba.sim.scheduling.hierarchy import Block
    from credit_numba.sim.scheduling.thread import SimThread

_DIRECTIONS = {
    reports.BULK_LOAD: ("global", "shared"),
    reports.BULK_STORE: ("shared", "global"),
    reports.BULK_COPY_PEER: ("shared", "shared"),
}


class Copy:
    """A copy in flight, which is an agent of its own in the clocks."""

    __slots__ = ("block", "effect")

    def __init__(self, block: "Block") -> None:
        self.block = block  # whose shared memory it reads or writes
        self.effect: Callable[[], None] | None = None

    def land(self) -> None:
        effect, self.effect = self.effect, None
        if effect is not None:
            effect()


def load_vector(thread: "SimThread", array: SimArray, index: int, count: int) -> tuple[Any, ...]:
    index, address = _vector(thread, array, index, count)
    if array.memory.checked:
        array.memory.read(thread.order.access(READ), array, address, count * array.itemsize)
    values = array.data[index : index + count]
    return tuple(values) if array.cast is None else tuple(map(array.cast, values.tolist()))


def store_vector(thread: "SimThread", array: SimArray, index: int, values: Sequence[Any]) -> None:
    count = len(values)
    index, address = _vector(thread, array, index, count)
    array.check_writable()
    if array.memory.checked:
        array.memory.write(thread.order.access(WRITE), array, address, count * array.itemsize)
    array.data[index : index + count] = values if array.cast is None else [*map(array.cast, values)]


def _vector(thread: "SimThread", array: SimArray, index: int, count: int) -> tuple[int, int]:
    index = int(index)
    if len(array.shape) != 1 or (count > 1 and array.strides[0] != array.itemsize and len(array) > 1):
        headline = f"vector access to {array.declaration.name}, with strides {array.strides}"
        raise MemoryAccessError(array.fault(headline, "use a dense 1-D array"))
    if index < 0 or index + count > array.shape[0]:
        raise array.out_of_bounds(f"{index}:{index + count}")
    address = array.start + index * array.strides[0]
    size = count * array.itemsize
    array.check_aligned(address, min(size & -size, VECTOR_BYTES))
    thread.fuel -= 1
    if thread.fuel < 0:
        thread.poll(array, index, address)
    return index, address


def store_async(
    thread: "SimThread", array: SimArray, index: Any, value: Any, barriers: SimArray, slot: int
) -> None:
    owner = array.memory.owner
    if len(thread.block.cluster.blocks) == 1:
        raise ArgumentError("store_async is undefined in a cluster of one block; use a plain store there")
    if owner is None or owner is not barriers.memory.owner:
        raise ArgumentError("store_async needs its array and its mbarrier in one block's shared memory")
    if array.itemsize not in (4, 8):
        raise ArgumentTypeError(f"store_async moves 32- or 64-bit elements, not {array.dtype}")
    index, address = array.element(index)
    value = value if array.cast is None else array.cast(value)
    copy, access, barrier = _start(thread, reports.ASYNC_STORE, array, address, barriers, slot)
    if array.memory.checked:
        array.memory.write(access, array, address, array.itemsize)
    known = thread.order.snapshot()

    def land() -> None:
        array.data[index] = value
        thread.order.publish(barrier.channels, CLUSTER, Clock({copy: 0}, (known,)))
        barrier.land(access, array.itemsize, known)

    copy.effect = land


def bulk_load(
    thread: "SimThread", destination: SimArray, source: SimArray, barriers: SimArray, slot: int
) -> None:
    """A multicast makes one of these for each block that it reaches."""
    _check_bulk(reports.BULK_LOAD, destination, source)
    _load(thread, reports.BULK_LOAD, destination, source, barriers, slot)


def bulk_copy_peer(
    thread: "SimThread", destination: SimArray, source: SimArray, barriers: SimArray, slot: int
) -> None:
    if destination.memory.owner is thread.block:
        raise ArgumentError(
            "rank is this block's own, and bulk_copy_peer needs another; use plain stores here"
        )
    _check_bulk(reports.BULK_COPY_PEER, destination, source)
    _load(thread, reports.BULK_COPY_PEER, destination, source, barriers, slot)


def _load(
    thread: "SimThread", verb: str, destination: SimArray, source: SimArray, barriers: SimArray, slot: int
) -> None:
    owner = destination.memory.owner
    if owner is not barriers.memory.owner:
        raise ArgumentError(f"{verb} needs its destination and its mbarrier in one block's shared memory")
    copy, access, barrier = _start(thread, verb, destination, destination.start, barriers, slot)
    if source.memory.owner is not None and source.memory.checked and source.size:
        thread.block.admit_visitor(access, source, source.start)
    _record_bulk(access, destination, source)
    known = thread.order.snapshot()

    def land() -> None:
        _copy_bytes(destination, source)
        barrier.channels[owner] = join((Clock({copy: 0}), barrier.channels.get(owner)))
        barrier.land(access, source.nbytes, known)

    if source.size:
        copy.effect = land


def load_rows(
    thread: "SimThread",
    destination: SimArray,
    source: SimArray,
    rows: Sequence[tuple[int, ...]],
    column: int,
    barriers: SimArray,
    slot: int,
) -> None:
    owner, size = destination.memory.owner, len(rows) * BOX_ROW_BYTES
    if owner is not thread.block or owner is not barriers.memory.owner or source.memory.owner is not None:
        raise ArgumentTypeError("a box is copied from global memory to its own block's, beside its mbarrier")
    if column < 0:
        raise ArgumentError(f"the box starts at column {column}; the simulator takes no negative columns")
    if destination.nbytes < size:
        raise destination.out_of_bounds(f"0:{size // destination.itemsize}")
    destination.check_aligned(destination.start, SWIZZLE_ALIGNMENT)
    columns = BOX_ROW_BYTES // source.itemsize
    inside = {
        place: source[row][column : column + columns]
        for place, row in enumerate(rows)
        if column < source.shape[-1] and all([0 <= at < n for at, n in zip(row, source.shape, strict=False)])
    }
    copy, access, barrier = _start(thread, reports.BULK_LOAD, destination, destination.start, barriers, slot)
    for part in inside.values():
        source.check_aligned(part.start, VECTOR_BYTES)
        if source.memory.checked:
            source.memory.check_proxy(access, source, part.start, part.nbytes, writes=False)
            source.memory.read(access, source, part.start, part.nbytes)
    if destination.memory.checked:
        destination.memory.check_proxy(access, destination, destination.start, size, writes=True)
        destination.memory.write(access, destination, destination.start, size)
    known = thread.order.snapshot()

    def land() -> None:
        box = np.zeros((len(rows), columns), source.dtype)
        for place, part in inside.items():
            box[place, : len(part)] = part.data
        destination.data.reshape(-1).view(np.uint8)[swizzled(np.arange(size))] = box.view(np.uint8).ravel()
        barrier.channels[owner] = join((Clock({copy: 0}), barrier.channels.get(owner)))
        barrier.land(access, size, known)

    copy.effect = land


def bulk_store(thread: "SimThread", destination: SimArray, source: SimArray) -> Copy:
    _check_bulk(reports.BULK_STORE, destination, source)
    destination.check_writable()
    copy = Copy(source.memory.owner or thread.block)
    access = thread.order.asynchronous_access(reports.BULK_STORE, (copy, 0))
    if source.memory.checked and source.size:
        thread.block.admit_visitor(access, source, source.start)
    _record_bulk(access, destination, source)
    copy.effect = lambda: _copy_bytes(destination, source)
    thread.scheduler.copies.append(copy)
    return copy


def _start(
    thread: "SimThread", verb: str, destination: SimArray, address: int, barriers: SimArray, slot: int
) -> tuple[Copy, Access, mbarrier.MBarrier]:
    owner = destination.memory.owner
    copy = Copy(owner or thread.block)
    access = thread.order.asynchronous_access(verb, (copy, 0))
    is_checked = destination.memory.checked and destination.size
    if owner is not None and is_checked:
        owner.admit_visitor(access, destination, address)
    barrier = mbarrier.find(thread, barriers, slot, verb)
    if is_checked:
        barrier.record(access)
    thread.scheduler.copies.append(copy)
    return copy, access, barrier


def _space(array: SimArray) -> str:
    return "shared" if array.memory.owner is not None else "local" if array.is_private else "global"


def _check_bulk(verb: str, destination: SimArray, source: SimArray) -> None:
    if (_space(source), _space(destination)) != _DIRECTIONS[verb]:
        raise ArgumentTypeError("{} copies from {} to {} memory".format(verb, *_DIRECTIONS[verb]))
    if destination.nbytes < source.nbytes:
        raise destination.out_of_bounds(f"0:{source.nbytes // destination.itemsize}")
    for array in (destination, source):
        if not array.flags.c_contiguous:
            headline = f"{verb} of {array.declaration.name}, with strides {array.strides}"
            raise MemoryAccessError(array.fault(headline, "use a dense array"))
        if source.size:
            array.check_aligned(array.start, VECTOR_BYTES)
    if source.nbytes % VECTOR_BYTES:
        headline = f"misaligned {verb}: {source.nbytes} bytes is not a multiple of {VECTOR_BYTES}"
        raise MemoryAccessError(source.fault(headline, "copy the remainder with plain loads and stores"))


def _record_bulk(access: Access, destination: SimArray, source: SimArray) -> None:
    size = source.nbytes
    if size and destination.memory.checked:
        source.memory.check_proxy(access, source, source.start, size, writes=False)
        source.memory.read(access, source, source.start, size)
        destination.memory.resolve(size)
        destination.memory.check_proxy(access, destination, destination.start, size, writes=True)
        destination.memory.write(access, destination, destination.start, size)


def _copy_bytes(destination: SimArray, source: SimArray) -> None:
    destination.data.reshape(-1).view(np.uint8)[: source.nbytes] = source.data.reshape(-1).view(np.uint8)
