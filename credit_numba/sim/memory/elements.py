"""A translated kernel's checks of an access to one element. Each returns the data, for the kernel to index.

They do what `SimArray`'s own indexing does, without what the kernel's types have already settled. Each call
of a function has a list of `records`, with the last access that each of its `site`s has made.
"""

from sys import _getframe
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np

from credit_numba.sim.memory.arrays import SimArray
from credit_numba.sim.synchronisation.ordering import READ, WRITE

if TYPE_CHECKING:
    from credit_numba.sim.scheduling.thread import SimThread

NO_RECORD = SimpleNamespace(keys=None)


def read(
    array: SimArray, index: Any, address: int, thread: "SimThread", records: Any, site: int
) -> np.ndarray:
    if array.is_private:
        return array.data
    thread.fuel = fuel = thread.fuel - 1
    if fuel < 0:
        thread.poll(array, index, address)
    memory, access = array.memory, records[site]
    if access.keys is not thread.order.keys:
        access = records[site] = thread.order.record(READ, _getframe(1))
    if memory.plain_bytes == array.itemsize:
        cell = address // array.itemsize
        last = memory.writes[cell]
        if memory.owner is None:
            is_ordered = last is None or last.agent is thread or thread.order.knows(last.keys)
        else:
            if memory.owner is not thread.block:
                memory.owner.admit_visitor(access, array, address)
            is_ordered = last is not None and (last.agent is thread or thread.order.knows(last.keys))
        if is_ordered:
            history = memory.reads[cell]
            if history is not None and history[0].agent is thread:
                history = history[1]
            memory.reads[cell] = access, history
            return array.data
    if memory.checked:
        memory.read(access, array, address, array.itemsize)
    return array.data


def write(
    array: SimArray, index: Any, address: int, thread: "SimThread", records: Any, site: int
) -> np.ndarray:
    if array.is_private:
        return array.data
    thread.fuel = fuel = thread.fuel - 1
    if fuel < 0:
        thread.poll(array, index, address)
    memory, access = array.memory, records[site]
    if access.keys is not thread.order.keys:
        access = records[site] = thread.order.record(WRITE, _getframe(1))
    if memory.plain_bytes == array.itemsize and (memory.owner is None or memory.owner is thread.block):
        cell = address // array.itemsize
        if memory.writes[cell] is None and memory.reads[cell] is None:
            memory.writes[cell] = access
            return array.data
    if memory.checked:
        memory.write(access, array, address, array.itemsize)
    return array.data
