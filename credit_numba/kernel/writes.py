"""A kernel's writes to its caller's arrays: refused if one is read-only, and told to autograd."""

import contextlib
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any

from credit_numba.errors import ArgumentError
from credit_numba.kernel.buffer import Buffer

# The caller's arrays by name, while a user's kernel or pipeline is being bound. Ops know what they write.
watched: ContextVar[dict[str, Buffer] | None] = ContextVar("watched", default=None)


def read_only_refusal(names: Iterable[str]) -> ArgumentError:
    return ArgumentError(
        f"the kernel writes to {' or '.join(names)}, which is read-only, immutable or a lazy view; "
        "pass a writable NumPy, CuPy, PyTorch or Numba array for it"
    )


def refuse_read_only(written: Sequence[Buffer]) -> None:
    for name, buffer in (watched.get() or {}).items():
        if not buffer.writable and any(each.owner is buffer.owner for each in written if not each.writable):
            raise read_only_refusal([name])


def is_tensor(array: Any) -> bool:
    """Whether it is a writable buffer of a PyTorch tensor."""
    tensor = getattr(sys.modules.get("torch"), "Tensor", ())
    return type(array) is Buffer and array.writable and isinstance(array.owner, tensor)


def mark_written(arrays: Iterable[Any]) -> None:
    """Bump each tensor's version, so that a backward pass which saved its old values raises."""
    for array in filter(is_tensor, arrays):
        sys.modules["torch"].autograd.graph.increment_version(array.owner)


@contextlib.contextmanager
def marking_changes(host_buffers: Sequence[Buffer]) -> Iterator[None]:
    """`mark_written` for those whose contents change inside the block."""
    before = [_contents(buffer) for buffer in host_buffers]
    try:
        yield
    finally:
        mark_written([each for each, old in zip(host_buffers, before, strict=True) if _contents(each) != old])


def _contents(buffer: Buffer) -> bytes:
    # An axis that is only broadcast holds no data.
    shape = [
        length if stride else min(length, 1)
        for length, stride in zip(buffer.shape, buffer.strides, strict=True)
    ]
    return buffer._replace(shape=tuple(shape)).as_numpy().tobytes()
