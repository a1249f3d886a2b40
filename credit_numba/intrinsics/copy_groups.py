"""`cp.async`: a thread's own small copies from global to shared memory, which it waits for in groups."""

from typing import Any

from numba.cuda import types
from numba.cuda.core.errors import TypingError

from credit_numba.errors import ArgumentError, ArgumentTypeError
from credit_numba.intrinsics.asynchronous import check_dtypes
from credit_numba.intrinsics.cluster import own
from credit_numba.intrinsics.definition import intrinsic, lowered_by
from credit_numba.intrinsics.emitter import I64, Emitter, Value
from credit_numba.intrinsics.machine import Array, Index, thread

_SIZES = (4, 8, 16)


def _check_size(nbytes: Any, itemsize: int, error: Any) -> None:
    if not isinstance(nbytes, int) or nbytes not in _SIZES or nbytes % itemsize:
        raise error(f"nbytes must be the constant 4, 8 or 16, and a multiple of the elements' {itemsize}")


def _emit_copy(
    code: Emitter,
    shared: Value,
    index: Any,
    source: Value,
    source_index: Any,
    nbytes: Any = 16,
    source_bytes: Any = None,
) -> None:
    operands = [
        code.shared_address(shared, index, wraparound=False),
        code.builder.ptrtoint(code.pointer(source, source_index, wraparound=False), I64),
    ]
    check_dtypes(shared.type.dtype, source.type.dtype, TypingError)
    _check_size(nbytes, itemsize := code.bits(source.type.dtype) // 8, TypingError)
    for name, array in (("shared", shared), ("source", source)):
        if nbytes > itemsize and array.type.layout != "C":
            raise TypingError(f"{name} must be C-contiguous for a copy of several elements, not {array.type}")
    # Only 16 bytes can go around L1, which a copy to shared memory has no use for.
    instruction = f"cp.async.{'cg' if nbytes == 16 else 'ca'}.shared.global [$0], [from], {nbytes}"
    if source_bytes is not None:
        instruction += ", $2"
        operands.append(code.u32(source_bytes))
    code.asm(f"{{ .reg .u64 from; cvta.to.global.u64 from, $1; {instruction}; }}", operands)


@lowered_by(_emit_copy)
def copy_async(
    shared: Array,
    index: Index,
    source: Array,
    source_index: Index,
    nbytes: int = 16,
    source_bytes: int | None = None,
) -> None:
    """Start copying 4, 8 or 16 bytes from `source[source_index]`, in global memory, to `shared[index]`.

    Both addresses are multiples of `nbytes`, and no index is negative. With `source_bytes`, only that many
    are read, and the rest become zeros.
    """
    check_dtypes(shared.dtype, source.dtype, ArgumentTypeError)
    _check_size(nbytes := int(nbytes), source.dtype.itemsize, ArgumentError)
    read = nbytes if source_bytes is None else int(source_bytes)
    if not 0 <= read <= nbytes or read % source.dtype.itemsize:
        raise ArgumentError(f"source_bytes is {read}; give whole elements, from 0 to {nbytes} bytes")
    thread().copy_groups().start(own("shared", shared), index, source, source_index, nbytes, read)


@intrinsic(types.void(), "cp.async.commit_group;")
def copy_commit() -> None:
    """Make one group of this thread's `copy_async` calls since its last commit, even if there are none."""
    thread().copy_groups().commit()


def _check_pending(pending: Any, error: Any) -> None:
    if not isinstance(pending, int) or pending < 0:
        raise error("pending must be a constant integer, 0 or more")


def _emit_wait(code: Emitter, pending: Any = 0) -> None:
    _check_pending(pending, TypingError)
    code.asm(f"cp.async.wait_group {pending:d};")


@lowered_by(_emit_wait)
def copy_wait(pending: int = 0) -> None:
    """Wait for all this thread's committed groups but the last `pending`. Others also need a barrier."""
    _check_pending(int(pending), ArgumentError)
    thread().copy_groups().wait(int(pending))
