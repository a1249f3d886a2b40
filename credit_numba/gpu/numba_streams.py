"""The stream that a new Numba array names, which its `__cuda_array_interface__` then exports."""

from typing import Any

from cuda.bindings import driver as cu
from numba.cuda.cudadrv.driver import Stream

LEGACY_DEFAULT_STREAM, _PER_THREAD_STREAM = 1, 2


class _Borrowed(Stream):
    """Another library's stream. It keeps the array that named it, since that array may own it."""

    def __init__(self, handle: int, lender: Any) -> None:
        super().__init__(cu.CUstream(handle), external=True)
        self.lender = lender


class _Unnamed(Stream):
    """The default stream. It is false, so Numba's copies stay synchronous, as for an array with no stream."""

    def __bool__(self) -> bool:
        return False


def stream_beside(array: Any) -> Stream:
    """For a result that is written on this array's stream. The stream lives as long as the result."""
    own = getattr(array, "stream", None)
    if isinstance(own, Stream) and own and (not own.external or isinstance(own, _Borrowed)):
        return own
    if not (handle := int(array.__cuda_array_interface__.get("stream") or 0)) or isinstance(own, _Unnamed):
        return _Unnamed(cu.CUstream(LEGACY_DEFAULT_STREAM))
    return _Borrowed(handle, array) if handle > _PER_THREAD_STREAM else Stream(cu.CUstream(handle))


def is_borrowed(stream: Any) -> bool:
    """Whether something other than this object decides how long the stream lives."""
    return getattr(stream, "external", False) and int(stream) > _PER_THREAD_STREAM
