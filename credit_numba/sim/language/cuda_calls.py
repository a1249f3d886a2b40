"""What each name in `numba.cuda` means in a simulated kernel."""

import operator
import sys
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from credit_numba.errors import ArgumentError
from credit_numba.kernel.limits import WARP_SIZE
from credit_numba.sim.language import mathematics
from credit_numba.sim.language.scalars import INT32, UINT32
from credit_numba.sim.memory import atomics
from credit_numba.sim.memory.arrays import SimArray, constant_array
from credit_numba.sim.memory.shared import ArrayType, local_array
from credit_numba.sim.scheduling.running import current_thread
from credit_numba.sim.sites import kernel_frame
from credit_numba.sim.synchronisation.warp import FULL_MASK

Function = Callable[..., Any]


def _dim3(attribute: str) -> Any:
    def axis(name: str) -> property:
        read = operator.attrgetter(f"{attribute}.{name}")
        return property(lambda _: read(current_thread()))

    members: dict[str, Any] = {name: axis(name) for name in "xyz"}
    members["__repr__"] = lambda _: repr(getattr(current_thread(), attribute))
    return type("Dim3", (), members)()


def _leading(values: list[int], ndim: int) -> Any:
    if ndim not in (1, 2, 3):
        raise ArgumentError(f"ndim is {ndim}; use 1, 2 or 3")
    return values[0] if ndim == 1 else tuple(values[:ndim])


def grid(ndim: int) -> Any:
    thread = current_thread()
    block, shape, index = thread.block_index, thread.block_shape, thread.thread_index
    if ndim == 1:
        return block[0] * shape[0] + index[0]
    return _leading([block[axis] * shape[axis] + index[axis] for axis in range(3)], ndim)


def gridsize(ndim: int) -> Any:
    thread = current_thread()
    return _leading(list(map(operator.mul, thread.grid_shape, thread.block_shape)), ndim)


def shared_array(shape: Any, dtype: Any, alignment: int | None = None) -> SimArray:
    thread, frame = current_thread(), kernel_frame(sys._getframe(1))
    # Closures made from one definition share its code, but each bound copy has its own globals.
    call = (id(frame.f_globals), id(frame.f_code), frame.f_lasti, shape, dtype)
    shared = thread.block.shared
    if (array := shared.arrays.get(call)) is None:
        kind, site = ArrayType.parse(shape, dtype, alignment), thread.site()
        array = shared.arrays[call] = shared.declare((call[0], site.position, kind), kind, site)
    return array


def local(shape: Any, dtype: Any, alignment: int | None = None) -> SimArray:
    thread = current_thread()
    return local_array(ArrayType.parse(shape, dtype, alignment), thread.site(), thread.block.kernel.launch)


def const(array: Any) -> SimArray:
    return array if isinstance(array, SimArray) else constant_array(np.asarray(array), "a constant array")


def syncthreads() -> None:
    thread = current_thread()
    thread.block.barrier.sync(thread, sys._getframe(1))


def _block_vote(result: Callable[[int, int], int]) -> Function:
    def vote(predicate: Any) -> Any:
        thread = current_thread()
        return INT32(result(*thread.block.barrier.sync(thread, sys._getframe(1), bool(predicate))))

    return vote


def syncwarp(mask: int = FULL_MASK) -> None:
    thread = current_thread()
    thread.warp.sync(thread, mask)


def _shuffle(name: str, source: Callable[[int, int], int]) -> Function:
    def shuffle(mask: int, value: Any, operand: int) -> Any:
        thread = current_thread()
        return thread.warp.shuffle(thread, name, mask, value, source(thread.lane, int(operand) % WARP_SIZE))

    return shuffle


def _warp_vote(name: str, result: Callable[[int, int], Any]) -> Function:
    def vote(mask: int, predicate: Any) -> Any:
        thread = current_thread()
        return result(*thread.warp.vote(thread, name, mask, predicate))

    return vote


def match_any_sync(mask: int, value: Any) -> Any:
    thread = current_thread()
    return thread.warp.match(thread, "match_any_sync", mask, value)[0]


def match_all_sync(mask: int, value: Any) -> tuple[Any, bool]:
    thread = current_thread()
    lanes, everyone = thread.warp.match(thread, "match_all_sync", mask, value)
    return (lanes if everyone else INT32(0)), everyone


def _whole(index: Any) -> Any:
    """An atomic casts each part of its index, even a float."""
    return tuple(map(int, index)) if isinstance(index, tuple) else index


def _atomic(name: str) -> Function:
    return lambda ary, idx, val: atomics.update(current_thread(), name, ary, _whole(idx), val)


def _atomics() -> dict[str, Function]:
    return {name: _atomic(name) for name in atomics.UPDATES} | {
        "cas": lambda ary, idx, old, val: atomics.update(current_thread(), "cas", ary, _whole(idx), old, val),
        "compare_and_swap": lambda ary, old, val: atomics.update(current_thread(), "cas", ary, 0, old, val),
    }


def _sync_grid() -> None:
    thread = current_thread()
    thread.block.kernel.barrier.sync(thread)


def _vector_type(dtype: np.dtype, count: int) -> Function:
    cast = mathematics.NUMPY_INTEGERS.get(dtype.type, dtype.type)

    def build(*parts: Any) -> SimpleNamespace:
        values = [
            cast(value)
            for part in parts
            for value in (vars(part).values() if isinstance(part, SimpleNamespace) else (part,))
        ]
        return SimpleNamespace(**dict(zip("xyzw"[:count], values, strict=True)))

    return build


_VECTOR_ELEMENTS = [np.dtype(code) for code in ("i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f4", "f8")]

CUDA: dict[str, Any] = {
    "threadIdx": _dim3("thread_index"),
    "blockIdx": _dim3("block_index"),
    "blockDim": _dim3("block_shape"),
    "gridDim": _dim3("grid_shape"),
    "warpsize": WARP_SIZE,
    "grid": grid,
    "gridsize": gridsize,
    "shared": SimpleNamespace(array=shared_array),
    "local": SimpleNamespace(array=local),
    "const": SimpleNamespace(array_like=const),
    "atomic": SimpleNamespace(**_atomics()),
    "syncthreads": syncthreads,
    "syncthreads_count": _block_vote(lambda votes, _: votes),
    "syncthreads_and": _block_vote(operator.eq),
    "syncthreads_or": _block_vote(lambda votes, _: votes > 0),
    "syncwarp": syncwarp,
    "threadfence_block": lambda: current_thread().fence("block"),
    "threadfence": lambda: current_thread().fence("gpu"),
    "threadfence_system": lambda: current_thread().fence("system"),
    "shfl_sync": _shuffle("shfl_sync", lambda _, source: source),
    "shfl_up_sync": _shuffle("shfl_up_sync", operator.sub),
    "shfl_down_sync": _shuffle("shfl_down_sync", operator.add),
    "shfl_xor_sync": _shuffle("shfl_xor_sync", operator.xor),
    "all_sync": _warp_vote("all_sync", operator.eq),
    "any_sync": _warp_vote("any_sync", lambda votes, _: votes != 0),
    "eq_sync": _warp_vote("eq_sync", lambda votes, voters: votes in (0, voters)),
    "ballot_sync": _warp_vote("ballot_sync", lambda votes, _: UINT32(votes)),
    "match_any_sync": match_any_sync,
    "match_all_sync": match_all_sync,
    "activemask": lambda: current_thread().warp.active_mask(current_thread()),
    "lanemask_lt": lambda: UINT32((1 << current_thread().lane) - 1),
    "nanosleep": lambda ns: current_thread().poll(None),
    "popc": mathematics.popc,
    "brev": mathematics.brev,
    "clz": mathematics.clz,
    "ffs": mathematics.ffs,
    "fma": mathematics.fma,
    "cbrt": mathematics.MATH["cbrt"],
    "selp": lambda test, a, b: a if test else b,
    "literal_unroll": lambda values: values,
    # Cache hints change no ordering.
    **dict.fromkeys(("ldca", "ldcg", "ldcs", "ldlu", "ldcv"), lambda array, i: array[i]),
    **dict.fromkeys(("stcg", "stcs", "stwb", "stwt"), lambda array, i, value: array.__setitem__(i, value)),
    **{f"{dtype}x{n}": _vector_type(dtype, n) for dtype in _VECTOR_ELEMENTS for n in (1, 2, 3, 4)},
}
COOPERATIVE_GROUPS = {"this_grid": lambda: SimpleNamespace(sync=_sync_grid)}
