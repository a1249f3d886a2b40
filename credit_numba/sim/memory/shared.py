"""Shared and local arrays."""

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from credit_numba.errors import ArgumentError, OutOfBoundsError
from credit_numba.kernel.integers import as_integer
from credit_numba.kernel.launch import Launch
from credit_numba.kernel.limits import MAX_STATIC_SHARED_BYTES, Limits, check_local_bytes
from credit_numba.sim.language.scalars import as_dtype
from credit_numba.sim.memory.arrays import SimArray
from credit_numba.sim.memory.storage import Memory, poisoned
from credit_numba.sim.sites import Site

if TYPE_CHECKING:
    from credit_numba.sim.scheduling.hierarchy import Block

DYNAMIC_ALIGNMENT = 128
MOST_LOCAL_BYTES_PER_CLUSTER = 512 << 20
MOST_DIMENSIONS = 32


class VariableName(NamedTuple):
    """The variable that an array was assigned to, looked up only if it is printed."""

    site: Site
    default: str

    def __str__(self) -> str:
        return self.site.assigned_name() or self.default


class ArrayType(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype
    # Also the array's address: it gets what it asked for and no more, so that luck hides nothing.
    alignment: int

    @classmethod
    def parse(cls, shape: Any, dtype: Any, alignment: int | None) -> "ArrayType":
        sizes = tuple(as_integer("shape", size) for size in (shape if isinstance(shape, tuple) else (shape,)))
        element = as_dtype(dtype)
        if min(sizes, default=0) < 0:
            raise ArgumentError(f"shape is {shape}; sizes cannot be negative")
        if len(sizes) > MOST_DIMENSIONS:
            raise ArgumentError(
                f"shape has {len(sizes)} dimensions; merge some, to {MOST_DIMENSIONS} or fewer"
            )
        if alignment is None:
            alignment = 1 << (element.itemsize - 1).bit_length()
        elif as_integer("alignment", alignment) < 8 or alignment & (alignment - 1):
            raise ArgumentError(f"alignment is {alignment}; use a power of two, 8 or more")
        return cls(sizes, element, int(alignment))

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def over(self, storage: np.ndarray) -> np.ndarray:
        return np.ndarray(self.shape, self.dtype, storage)


def local_array(kind: ArrayType, site: Site, launch: Launch) -> SimArray:
    check_local_bytes(f"a local array of shape {kind.shape}", kind.nbytes)
    if (total := kind.nbytes * launch.threads * launch.cluster_size) > MOST_LOCAL_BYTES_PER_CLUSTER:
        raise ArgumentError(
            f"a local array of shape {kind.shape} takes {total:,} bytes in one cluster's threads, over the "
            f"simulator's limit of {MOST_LOCAL_BYTES_PER_CLUSTER:,}; use fewer threads, or a smaller array"
        )
    memory = Memory(kind.nbytes, kind.alignment, checked=False)
    name = VariableName(site, "a local array")
    return SimArray.declare(kind.over(poisoned(kind.nbytes)), memory, 0, name, private=True)


class StaticLayout:
    """The static shared arrays that a kernel has declared so far, checked against the limits."""

    def __init__(self, launch: Launch, limits: Limits) -> None:
        self._launch = launch
        self._limits = limits
        self._declared: set[object] = set()
        self._bytes = 0

    def add(self, key: object, kind: ArrayType) -> None:
        if key in self._declared:
            return
        self._declared.add(key)
        self._bytes += kind.nbytes
        if self._bytes > MAX_STATIC_SHARED_BYTES:
            raise ArgumentError(
                f"static shared arrays take {self._bytes} bytes, over the limit of "
                f"{MAX_STATIC_SHARED_BYTES}; use cuda.shared.array(0, dtype), and launch with shared_bytes"
            )
        self._launch.check(self._limits, self._bytes)


class SharedMemory:
    """One block's shared arrays. An array has the same key in every block, so a peer's can be found."""

    def __init__(self, block: "Block") -> None:
        self._block = block
        self._allocations: dict[object, tuple[Memory, np.ndarray]] = {}
        self._keys: dict[Memory, object] = {}
        self.arrays: dict[object, SimArray] = {}
        self._latest: dict[SharedMemory, tuple[SimArray, SimArray]] = {}  # each peer's last `counterpart`

    def free(self) -> None:
        for memory in self._keys:
            memory.free()
        self._allocations, self._keys, self.arrays, self._latest = {}, {}, {}, {}

    def declare(self, key: object, kind: ArrayType, site: Site) -> SimArray:
        name = VariableName(site, "a shared array")
        if kind.shape == (0,):
            count = self._block.kernel.launch.shared_bytes // kind.dtype.itemsize
            array = self.dynamic(0, count, kind.dtype, name)
        else:
            self._block.kernel.layout.add(key, kind)
            memory, storage = self._allocation(key, kind.nbytes, kind.alignment)
            array = SimArray.declare(kind.over(storage), memory, 0, name)
        return array

    def dynamic(self, offset: int, count: int, dtype: np.dtype, name: object) -> SimArray:
        key = (offset, count, dtype, name)
        if key not in self.arrays:
            size = self._block.kernel.launch.shared_bytes
            end = offset + count * dtype.itemsize
            if offset < 0 or count < 0 or end > size:
                raise OutOfBoundsError(
                    f"{name} takes bytes {offset} to {end} of dynamic shared memory, and the launch has "
                    f"{size}; raise shared_bytes in kernel[grid, block, stream, shared_bytes]"
                )
            memory, storage = self._allocation(None, size, DYNAMIC_ALIGNMENT)
            self.arrays[key] = SimArray.declare(storage[offset:end].view(dtype), memory, offset, name)
        return self.arrays[key]

    def counterpart(self, array: SimArray, owner: "SharedMemory") -> SimArray:
        """This block's copy of an array of `owner`, which this block may not have declared yet."""
        latest = self._latest.get(owner)
        if latest is not None and latest[0] is array:
            return latest[1]
        theirs = array.memory
        # By identity, since hashing a declaration hashes its kernel's code. The copy keeps it alive.
        key = (theirs, array.start, array.shape, array.strides, array.data.dtype, id(array.declaration))
        if (mapped := self.arrays.get(key)) is None:
            memory, storage = self._allocation(owner._keys[theirs], theirs.size, theirs.address)
            start = array.start if array.size else 0
            data = np.ndarray(array.shape, array.dtype, storage, start, array.strides)
            mapped = self.arrays[key] = SimArray.declare(data, memory, array.start, None)
            mapped.declaration = array.declaration
        self._latest[owner] = array, mapped
        return mapped

    def _allocation(self, key: object, size: int, address: int) -> tuple[Memory, np.ndarray]:
        if key not in self._allocations:
            memory = Memory(size, address, self._block.kernel.options.checks, self._block)
            self._allocations[key] = (memory, poisoned(size))
            self._keys[memory] = key
        return self._allocations[key]
