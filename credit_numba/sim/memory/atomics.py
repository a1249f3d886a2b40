"""Atomics, acquire loads and release stores."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from credit_numba.errors import MemoryAccessError
from credit_numba.sim.language.scalars import cast_to
from credit_numba.sim.memory.arrays import SimArray
from credit_numba.sim.memory.storage import Location
from credit_numba.sim.synchronisation.clocks import Clock
from credit_numba.sim.synchronisation.ordering import GPU

if TYPE_CHECKING:
    from credit_numba.sim.scheduling.thread import SimThread

# Each gives the new value from the old one and the operands. A comparison with NaN keeps the old one.
UPDATES: dict[str, Callable[..., Any]] = {
    "add": lambda old, value: old + value,
    "sub": lambda old, value: old - value,
    "and_": lambda old, value: old & value,
    "or_": lambda old, value: old | value,
    "xor": lambda old, value: old ^ value,
    "inc": lambda old, limit: 0 if old >= limit else old + 1,
    "dec": lambda old, limit: limit if old == 0 or old > limit else old - 1,
    "exch": lambda old, value: value,
    "max": lambda old, value: value if value > old else old,
    "min": lambda old, value: value if value < old else old,
    "nanmax": lambda old, value: value if value > old or old != old else old,
    "nanmin": lambda old, value: value if value < old or old != old else old,
    "cas": lambda old, expected, value: value if old == expected else old,
}


def update(thread: "SimThread", name: str, array: SimArray, index: Any, *operands: Any) -> Any:
    """One of Numba's atomics: relaxed, with the whole device as its scope."""
    index, address = _begin(thread, array, index, writes=True)
    cast = cast_to(array.dtype)
    old = cast(array.data[index])
    array.data[index] = new = cast(UPDATES[name](old, *map(cast, operands)))
    if new != old and new == new:
        thread.repeats = 0
    if array.memory.checked:
        order = thread.order
        # An exchange that drops the old value is Numba's atomic store, and may initialise shared memory.
        reads = name != "exch" or thread.site().is_result_used()
        location = _record(thread, f"atomic {name.rstrip('_')}", array, address, GPU, reads, writes=True)
        if location.channels:
            order.observe(location.channels)
        _see(thread, location)
        order.publish(location.channels, GPU, None)
        location.writer = thread.block
    return old


def load_acquire(thread: "SimThread", array: SimArray, index: Any, level: int) -> Any:
    index, address = _begin(thread, array, index, writes=False)
    if array.memory.checked:
        order = thread.order
        location = _record(thread, "acquire load", array, address, level, reads=True, writes=False)
        _see(thread, location, order.acquirable(location.channels, level))
        if level < GPU:
            order.observe(location.channels)
    return cast_to(array.dtype)(array.data[index])


def release(thread: "SimThread", array: SimArray, index: Any, value: Any, level: int, add: bool) -> None:
    index, address = _begin(thread, array, index, writes=True)
    cast = cast_to(array.dtype)
    array.data[index] = cast(cast(array.data[index]) + cast(value) if add else value)
    if array.memory.checked:
        verb = "release add" if add else "release store"
        location = _record(thread, verb, array, address, level, reads=add, writes=True)
        if not add:
            # Only a read-modify-write passes on what earlier writers released.
            location.channels = {}
        thread.order.publish(location.channels, level, thread.order.snapshot())
        location.writer = thread.block


def _begin(thread: "SimThread", array: SimArray, index: Any, writes: bool) -> tuple[Any, int]:
    index, address = array.element(index)
    if writes:
        array.check_writable()
    if array.is_private:
        headline = f"atomic access to {array.declaration.name}, which is local or constant"
        raise MemoryAccessError(array.fault(headline, "use a global or shared array"))
    thread.poll(array, index, address)
    return index, address


def _record(
    thread: "SimThread", verb: str, array: SimArray, address: int, level: int, reads: bool, writes: bool
) -> Location:
    location = array.memory.location(thread.block, address, array.itemsize)
    # A load precedes the next write in the location's own order, but no one learns that by reading it.
    key = (location, location.version + 1) if writes else (None, 0)
    access = thread.order.observable_access(verb, key)
    access.level = level
    array.memory.atomic(access, array, address, location, reads, writes)
    location.version += writes
    return location


def _see(thread: "SimThread", location: Location, acquired: list[Clock] | None = None) -> None:
    """Records what any atomic read proves: that the value was written, and its writer's block started."""
    order = thread.order
    times: dict[object, int] = {location: location.version}
    if location.writer is not None:
        times[location.writer] = 0
    order.clock = Clock(times, (*(acquired or ()), order.clock))
