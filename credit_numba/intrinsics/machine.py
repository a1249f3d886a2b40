"""What an instruction's CPU meaning may ask of the simulated thread that runs it."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, Literal, Protocol

import numpy as np

from credit_numba.errors import CreditError

Scope = Literal["block", "cluster", "gpu", "system"]
Dim3 = tuple[int, int, int]
Index = int | tuple[int, ...]
# Kernel code is typed by Numba, for each call, so to mypy its values are open.
Array = Any
Scalar = Any


class Thread(Protocol):
    """One CUDA thread. An mbarrier is element `slot` of a shared uint64 array."""

    thread_index: Dim3
    block_index: Dim3
    block_shape: Dim3
    grid_shape: Dim3
    cluster_shape: Dim3

    @property
    def parcels(self) -> list[Any]:
        """A list that the cluster's threads share, outside the memory that is checked."""

    def call(self, function: Callable[..., Any], arguments: Sequence[Any]) -> Any:
        """Run a device function."""

    def address(self, array: Array) -> int:
        """The first element's byte address. Only its alignment means anything."""

    def dynamic_shared(self, offset: int, count: int, dtype: np.dtype, name: str) -> Array:
        """`count` elements from byte `offset` of the block's dynamic shared memory."""

    def map_shared(self, array: Array, rank: int) -> Array:
        """The same shared array in the cluster's block `rank`."""

    def cluster_arrive(self, release: bool) -> None: ...

    def cluster_sync(self) -> None: ...

    def cluster_wait(self) -> None: ...

    def named_barrier(self, barrier: int, threads: int, waits: bool) -> None: ...

    def let_next_kernel_start(self) -> None: ...

    def wait_for_previous_kernel(self) -> None: ...

    def nanoseconds(self) -> int:
        """A clock that never runs backwards, and is the same for every thread."""

    def fence(self, scope: Scope) -> None: ...

    def fence_proxy_async(self) -> None: ...

    def fence_mbarrier_init(self) -> None: ...

    def load_acquire(self, array: Array, index: Index, scope: Scope) -> Scalar: ...

    def store_release(self, array: Array, index: Index, value: Scalar, scope: Scope) -> None: ...

    def add_release(self, array: Array, index: Index, value: Scalar, scope: Scope) -> None: ...

    def load_vector(self, array: Array, index: int, count: int) -> tuple[Scalar, ...]:
        """One access to a dense 1-D array, aligned to its own size, or to 16 bytes if larger."""

    def store_vector(self, array: Array, index: int, values: Sequence[Scalar]) -> None: ...

    def mbarrier_init(self, barriers: Array, slot: int, arrivals: int) -> None: ...

    def mbarrier_arrive(self, barriers: Array, slot: int, expected_bytes: int, scope: Scope) -> None:
        """Expect more bytes, then arrive and release at `scope`. `barriers` may be a peer's."""

    def mbarrier_wait(self, barriers: Array, slot: int, parity: int, scope: Scope) -> None:
        """Wait for the phase of this parity to complete, and acquire at `scope`."""

    def store_async(self, array: Array, index: Index, value: Scalar, barriers: Array, slot: int) -> None:
        """`st.async`. Both arrays are already mapped to the receiving block."""

    def bulk_load(self, destination: Array, source: Array, barriers: Array, slot: int) -> None:
        """Copy all of a dense global array into a shared one, counting its bytes on an mbarrier."""

    def bulk_copy_peer(self, destination: Array, source: Array, barriers: Array, slot: int) -> None:
        """The same from a shared array. `destination` and `barriers` are already mapped to the peer."""

    def copy_groups(self) -> Any:
        """The thread's `cp.async` copies, with the methods `start`, `commit` and `wait`."""

    def bulk_store(self, destination: Array, source: Array) -> None:
        """Copy all of a dense shared array into a global one."""

    def bulk_wait(self) -> None:
        """Wait for this thread's bulk stores."""

    def load_rows(
        self,
        destination: Array,
        source: Array,
        rows: Sequence[Index],
        column: int,
        barriers: Array,
        slot: int,
    ) -> None:
        """Copy 128 bytes of each of a global array's `rows`, swizzled, and with zeros past its edges."""

    def across_warp(self, operation: str, value: Any, combine: Callable[[list[Any]], Any]) -> Any:
        """This lane's item of `combine(values)`, which runs once, when all 32 lanes have given theirs."""

    def redux(
        self, name: str, mask: int, value: Scalar, reduce: Callable[[np.dtype, list[int]], int]
    ) -> Scalar:
        """`reduce(dtype, values)` of the lanes in `mask`, wrapped to the type of `value`."""

    def warpgroup(self) -> Any:
        """The warp's `wgmma` products, with the methods `fence`, `multiply`, `commit` and `wait`."""


# Each greenlet has a context of its own, so nothing needs resetting on a switch.
running_thread: ContextVar[Thread] = ContextVar("running_thread")


def thread() -> Thread:
    try:
        return running_thread.get()
    except LookupError:
        raise CreditError("this is device code: call it inside a @credit.jit kernel") from None
