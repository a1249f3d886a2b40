"""`wgmma`, one warp at a time. A product reads shared memory from when it starts until its wait."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from credit_numba.errors import ArgumentError, RaceError
from credit_numba.intrinsics import warpgroup
from credit_numba.intrinsics.tensor_map import BOX_ROW_BYTES, swizzled
from credit_numba.intrinsics.warp_matrix import from_fragments, to_fragments
from credit_numba.sim import reports
from credit_numba.sim.memory.shared import DYNAMIC_ALIGNMENT
from credit_numba.sim.scheduling.running import current_thread
from credit_numba.sim.synchronisation.clocks import Clock

if TYPE_CHECKING:
    from credit_numba.sim.scheduling.thread import SimThread

WARPS, WARP_ROWS = 4, 16
WORD = np.dtype(np.uint32)
_STEP_OFFSETS = np.arange(0, 32, WORD.itemsize)  # of the words in 16 elements


def _misuse(headline: str, fix: str) -> RaceError:
    return RaceError(reports.fault(headline, [current_thread().order.access("access")], fix))


class InFlight:
    """Accumulators that the tensor cores hold. `group` is the last to add to them."""

    def __init__(self, values: np.ndarray, group: int) -> None:
        self.values = values
        self.group = group

    def __getitem__(self, index: Any) -> Any:
        raise _misuse("wgmma's accumulators are read before their wait", "commit, then wait for that group")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return self[:]


class _Rows(NamedTuple):
    """The shared addresses of whole rows. A product is checked as if it read all of each."""

    start: int
    end: int


class Products:
    """One warp's `wgmma`s. Its time in the clocks is the number of the last finished group."""

    def __init__(self, warp_in_block: int) -> None:
        self._first_row = warp_in_block % WARPS * WARP_ROWS
        self._open_group = 1
        self._checked: set[_Rows] = set()  # in the open group

    def fence(self, sums: Any) -> Any:
        return sums if isinstance(sums, InFlight) else InFlight(np.array(sums, np.float32), 0)

    def multiply(self, sums: Any, a: int | tuple[int, ...], b: int, dtype: np.dtype) -> Any:
        """`a` is a descriptor, or this lane's registers."""
        thread = current_thread()
        if not isinstance(sums, InFlight):
            raise _misuse("wgmma takes accumulators with no fence before it", "pass them through its fence")

        def product(lanes: list[Any]) -> np.ndarray:
            lefts, rights = zip(*lanes, strict=True)
            if len(set(rights)) > 1 or (isinstance(a, int) and len(set(lefts)) > 1):
                raise ArgumentError("the lanes of a warp give wgmma different descriptors")
            if isinstance(a, int):
                left = self._operand(thread, a, self._first_row, WARP_ROWS, dtype)
            else:
                left = from_fragments(lefts, dtype)
            return to_fragments(left @ self._operand(thread, b, 0, 2 * len(sums.values), dtype).T)

        return InFlight(sums.values + thread.across_warp("wgmma", (a, b), product), self._open_group)

    def commit(self) -> None:
        def close(lanes: list[Any]) -> list[Any]:
            self._open_group += 1
            self._checked.clear()
            return lanes

        current_thread().across_warp("wgmma commit", None, close)

    def wait(self, sums: Any, pending: int) -> Any:
        finished = self._open_group - 1 - pending
        current_thread().order.learn(Clock({self: finished}))
        return tuple(sums.values) if isinstance(sums, InFlight) and sums.group <= finished else sums

    def _operand(
        self, thread: "SimThread", descriptor: int, first_row: int, count: int, dtype: np.dtype
    ) -> np.ndarray:
        if descriptor >> warpgroup.SWIZZLE_BIT != warpgroup.SWIZZLE_128_BYTES:
            raise ArgumentError(f"the descriptor {descriptor:#x} does not have the 128-byte swizzle")
        start, stride = (
            (descriptor >> bit & warpgroup.ADDRESS_MASK) * warpgroup.DESCRIPTOR_UNIT
            for bit in (0, warpgroup.STRIDE_OFFSET_BIT)
        )
        rows = np.arange(first_row, first_row + count)
        starts = start + rows // 8 * stride + rows % 8 * BOX_ROW_BYTES
        first, last = (int(starts[at]) // BOX_ROW_BYTES * BOX_ROW_BYTES for at in (0, -1))
        span, size = _Rows(first, last + BOX_ROW_BYTES), last + BOX_ROW_BYTES - first
        words = thread.dynamic_shared(first - DYNAMIC_ALIGNMENT, size // WORD.itemsize, WORD, "an operand")
        if words.memory.checked and span not in self._checked:
            self._checked.add(span)
            access = thread.order.asynchronous_access("wgmma", (self, self._open_group))
            words.memory.check_proxy(access, words, words.start, size, writes=False)
            words.memory.read(access, words, words.start, size)
        places = (swizzled(starts[:, None] + _STEP_OFFSETS) - first) // WORD.itemsize
        return words.data[places].view(dtype).astype(np.float32)
