"""Arrays as kernels see them: views, indices, and the checked access to one element."""

import functools
import math
import operator
from collections.abc import Iterator
from sys import _getframe
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from credit_numba.errors import ArgumentTypeError, MemoryAccessError, OutOfBoundsError
from credit_numba.sim import reports
from credit_numba.sim.language.aggregates import SUMMARIES, Flat, Record, apply_ufunc, assign, summarise
from credit_numba.sim.language.loops import Range
from credit_numba.sim.language.scalars import INTEGER_TYPES, as_dtype
from credit_numba.sim.memory.storage import Memory, extended
from credit_numba.sim.scheduling.running import current_thread
from credit_numba.sim.synchronisation.ordering import READ, WRITE


class Declaration(NamedTuple):
    """The array that a view was cut from, which is the one that reports name."""

    name: Any  # anything printable
    start: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def index_of(self, address: int) -> list[int]:
        axes = list(zip(self.shape, self.strides, strict=True))
        rest = address - self.start - sum((size - 1) * stride for size, stride in axes if stride < 0)
        index = [0] * len(axes)
        for axis, (size, stride) in sorted(enumerate(axes), key=lambda item: -abs(item[1][1])):
            if stride and size > 1:
                steps = min(rest // abs(stride), size - 1)
                rest -= steps * abs(stride)
                index[axis] = steps if stride > 0 else size - 1 - steps
        return index


class SimArray:
    """`data` holds the values. `memory` and `start` say where they lie, for the checks.

    It must have no `__getattr__`, which makes every attribute of an object several times slower to read.
    """

    __slots__ = (
        "cast",
        "data",
        "declaration",
        "fast_columns",
        "fast_length",
        "fast_rows",
        "is_aligned",
        "is_private",
        "itemsize",
        "memory",
        "row_step",
        "shape",
        "start",
        "step",
        "strides",
    )

    def __init__(self, data: np.ndarray, memory: Memory, start: int, like: "SimArray | None" = None) -> None:
        self.data = data
        self.memory = memory
        self.start = start
        self.shape = data.shape
        self.strides = data.strides
        self.itemsize = data.itemsize
        if like is None:
            self.cast = INTEGER_TYPES.get(data.dtype)
            self.is_aligned = self.is_private = False
        else:
            self.cast = like.cast
            self.declaration: Declaration = like.declaration
            self.is_aligned, self.is_private = like.is_aligned, like.is_private
        if data.dtype.names:
            self.__class__ = RecordArray
        # Indices in range are the usual case, and for numbers in one or two dimensions need no more checks.
        fast_rank = data.ndim if self.is_aligned and not data.dtype.names else 0
        self.fast_length = self.fast_rows = self.fast_columns = 0
        if fast_rank == 1:
            self.fast_length, self.step = len(data), self.strides[0]
        elif fast_rank == 2:
            (self.fast_rows, self.fast_columns), (self.row_step, self.step) = self.shape, self.strides

    @classmethod
    def declare(cls, data: np.ndarray, memory: Memory, start: int, name: Any, private: bool = False) -> Any:
        """`private` marks local and constant arrays, which no other thread can change."""
        array = cls(data, memory, start)
        array.declaration = Declaration(name, start, data.shape, data.strides)
        array.is_private = private
        steps = [stride for size, stride in zip(data.shape, data.strides, strict=True) if size > 1]
        memory.resolve(start, data.itemsize, *steps)
        array.is_aligned = math.gcd(memory.address + start, *steps) % data.dtype.alignment == 0
        return cls(data, memory, start, array)

    @property
    def is_remote(self) -> bool:
        """Whether it is in another block's shared memory."""
        return self.memory.owner not in (None, current_thread().block)

    @property
    def dtype(self) -> np.dtype:
        return self.data.dtype

    @property
    def ndim(self) -> int:
        return self.data.ndim

    @property
    def size(self) -> int:
        return self.data.size

    @property
    def nbytes(self) -> int:
        return self.data.nbytes

    @property
    def flags(self) -> Any:
        return self.data.flags

    @property
    def ctypes(self) -> SimpleNamespace:
        return SimpleNamespace(data=self.memory.address + self.start)

    @property
    def T(self) -> "SimArray":
        return self.transpose()

    @property
    def real(self) -> "SimArray":
        return self.retyped(self.data.real, 0)

    @property
    def imag(self) -> "SimArray":
        return self.retyped(self.data.imag, self.itemsize // 2)

    @property
    def flat(self) -> Flat:
        return Flat(self)

    def __len__(self) -> int:
        return len(self.data)

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in Range(len(self)))

    def __repr__(self) -> str:
        """Unchecked, so that looking at an array in pdb is not an access."""
        return f"{self.declaration.name}: {self.data!r}"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(list(self.flat), dtype or self.dtype).reshape(self.shape)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
        return apply_ufunc(self, ufunc, method, inputs, keywords)

    # A call costs about as much as a whole check, so these two spell out the usual case: an index in range,
    # a line that the thread has just run, and one cell that no peer or atomic is involved with.

    def __getitem__(self, index: Any) -> Any:
        address = None
        if type(index) is int:
            if index >= 0 and index < self.fast_length:
                address = self.start + index * self.step
        elif type(index) is tuple and len(index) == 2:
            row, column = index
            if (
                type(row) is int
                and type(column) is int
                and row >= 0
                and row < self.fast_rows
                and column >= 0
                and column < self.fast_columns
            ):
                address = self.start + row * self.row_step + column * self.step
        if address is None:
            index, address = self._select(index)
            if address is None:
                return index
        # There is no thread in a post-mortem debugger.
        if not self.is_private and (thread := current_thread(None)) is not None:
            thread.fuel = fuel = thread.fuel - 1
            if fuel < 0:
                thread.poll(self, index, address)
            memory = self.memory
            if memory.checked:
                order, frame = thread.order, _getframe(1)
                access = order.recent_reads.get(frame.f_lasti)
                if access is None or access.code is not frame.f_code:
                    access = order.access(READ, frame)
                owner = memory.owner
                if access.is_debuggers:
                    pass
                elif (
                    memory.plain_bytes == self.itemsize
                    and (owner is None or owner is thread.block)
                    and (
                        owner is None
                        if (write := memory.writes[cell := address // self.itemsize]) is None
                        else write.agent is thread or order.knows(write.keys)
                    )
                ):
                    history = memory.reads[cell]
                    memory.reads[cell] = (access, None) if history is None else extended(history, access)
                else:
                    memory.read(access, self, address, self.itemsize)
        cast = self.cast
        return self.data[index] if cast is None else cast.native.__new__(cast, self.data.item(index))

    def __setitem__(self, index: Any, value: Any) -> None:
        address = None
        if type(index) is int:
            if index >= 0 and index < self.fast_length:
                address = self.start + index * self.step
        elif type(index) is tuple and len(index) == 2:
            row, column = index
            if (
                type(row) is int
                and type(column) is int
                and row >= 0
                and row < self.fast_rows
                and column >= 0
                and column < self.fast_columns
            ):
                address = self.start + row * self.row_step + column * self.step
        if address is None:
            index, address = self._select(index)
            if address is None:
                assign(index, value)
                return
        if not self.is_private:
            thread = current_thread()
            thread.fuel = fuel = thread.fuel - 1
            if fuel < 0:
                thread.poll(self, index, address)
            memory = self.memory
            if memory.checked:
                frame = _getframe(1)
                access = thread.order.recent_writes.get(frame.f_lasti)
                if access is None or access.code is not frame.f_code:
                    access = thread.order.access(WRITE, frame)
                if (
                    memory.plain_bytes == self.itemsize
                    and (memory.owner is None or memory.owner is thread.block)
                    and memory.writes[cell := address // self.itemsize] is None
                    and memory.reads[cell] is None
                ):
                    memory.writes[cell] = access
                else:
                    memory.write(access, self, address, self.itemsize)
        try:
            self.data[index] = value if self.cast is None else self.cast(value)
        except ValueError:
            self.check_writable()
            raise

    def view(self, dtype: Any) -> "SimArray":
        return self.retyped(self.data.view(as_dtype(dtype)), 0)

    def reshape(self, *shape: Any) -> "SimArray":
        if not self.data.flags.c_contiguous:
            raise ArgumentTypeError(f"reshape needs a contiguous array, and {self.declaration.name} is not")
        return SimArray(self.data.reshape(*shape), self.memory, self.start, self)

    def ravel(self) -> "SimArray":
        return self.reshape(-1)

    def transpose(self, *axes: Any) -> "SimArray":
        return SimArray(self.data.transpose(*axes), self.memory, self.start, self)

    def fill(self, value: Any) -> None:
        assign(self, value)

    def place(self, address: int) -> str:
        index = ", ".join(map(str, self.declaration.index_of(address))) or "()"
        owner = f" in the shared memory of {self.memory.owner}" if self.memory.owner else ""
        return f"{self.declaration.name}[{index}]{owner}"

    def element(self, index: Any) -> tuple[Any, int]:
        """The checked index and the address of one element."""
        if type(index) is int and 0 <= index < self.fast_length:
            return index, self.start + index * self.step
        selected, address = self._select(index)
        if address is None:
            raise ArgumentTypeError(
                f"index {index} does not pick one element of {self.declaration.name}, of shape {self.shape}"
            )
        return selected, address

    def check_writable(self) -> None:
        if not self.data.flags.writeable:
            headline = f"write to {self.declaration.name}, which is read-only"
            raise MemoryAccessError(self.fault(headline, "pass a writable array as an argument")) from None

    def check_aligned(self, address: int, alignment: int) -> None:
        if excess := (self.memory.address + address) % alignment:
            headline = (
                f"misaligned access to {self.place(address)}: it needs a multiple of {alignment} bytes, "
                f"and is {excess} past one"
            )
            fix = f"start at an aligned element; declare shared and local arrays with alignment={alignment}"
            raise MemoryAccessError(self.fault(headline, fix))

    def out_of_bounds(self, index: Any) -> OutOfBoundsError:
        name = self.declaration.name
        if isinstance(index, tuple):
            index = f"({', '.join(map(str, index))})"
        which = name if self.shape == self.declaration.shape else f"a view of {name}"
        headline = f"index {index} is out of bounds for {which}, of shape {self.shape}"
        return OutOfBoundsError(self.fault(headline, "compare the index with the shape before the access"))

    def fault(self, headline: str, fix: str) -> str:
        thread = current_thread(None)
        return headline if thread is None else reports.fault(headline, [thread.order.access("access")], fix)

    def _select(self, index: Any) -> tuple[Any, Any]:
        """(index, address) for a number, and (view, None) for anything else."""
        if isinstance(index, np.integer) and 0 <= index < self.fast_length:
            return index, self.start + int(index) * self.step
        if isinstance(index, str):
            return self.retyped(self.data[index], self.data.dtype.fields[index][1]), None  # type: ignore[index]
        parts = index if isinstance(index, tuple) else (index,)
        shape, strides = self.shape, self.strides
        address, axis, is_view = self.start, 0, False
        checked: list[Any] = []
        for part in parts:
            if part is None or part is Ellipsis:
                axis += 0 if part is None else len(shape) - sum(each is not None for each in parts) + 1
                is_view = True
            elif axis >= len(shape):
                raise self.out_of_bounds(index)
            elif type(part) is slice:
                address += part.indices(shape[axis])[0] * strides[axis]
                axis += 1
                is_view = True
            else:
                if type(part) is not int:
                    part = operator.index(part)
                if not -shape[axis] <= part < shape[axis]:
                    raise self.out_of_bounds(index)
                address += part % shape[axis] * strides[axis]
                axis += 1
            checked.append(part)
        if is_view or axis < len(shape):
            return SimArray(self.data[tuple(checked)], self.memory, address, self), None
        if self.data.dtype.names:
            return Record(SimArray(self.data[(*checked, ...)], self.memory, address, self)), None
        if not self.is_aligned:
            self.check_aligned(address, self.data.dtype.alignment)
        return tuple(checked), address

    def retyped(self, data: np.ndarray, offset: int) -> "SimArray":
        """A view of any dtype, which starts `offset` bytes after this one."""
        array = SimArray.declare(data, self.memory, self.start + offset, None, self.is_private)
        array.declaration = self.declaration
        # Numba reads the fields of a packed record bytewise.
        array.is_aligned |= self.data.dtype.names is not None
        return array


class RecordArray(SimArray):
    """Its fields are also attributes."""

    __slots__ = ()

    def __getattr__(self, name: str) -> Any:
        return self[name] if name in (self.dtype.names or ()) else object.__getattribute__(self, name)


def _summary(name: str) -> property:
    def get(array: SimArray) -> Any:
        return array[name] if name in (array.dtype.names or ()) else functools.partial(summarise, array, name)

    return property(get)


for _name in SUMMARIES:
    setattr(SimArray, _name, _summary(_name))


def constant_array(data: np.ndarray, name: str) -> SimArray:
    frozen = data.view()
    frozen.flags.writeable = False
    return SimArray.declare(frozen, Memory(0, data.ctypes.data, checked=False), 0, name, private=True)
