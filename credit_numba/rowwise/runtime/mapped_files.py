"""Two `np.memmap`s of one file, which are the same memory at different addresses."""

import os
from typing import Any

import numpy as np

from credit_numba.kernel.buffer import Buffer


def seen_from(written: Buffer, other: Buffer) -> Buffer:
    """`other`, at the addresses that it has in `written`'s map if both map one file. Never read it there."""
    ours, theirs = _map_of(written), _map_of(other)
    # A copy-on-write map changes nothing that another map reads.
    if (
        ours is None
        or theirs is None
        or ours.mode == "c"
        or not _is_same_file(ours.filename, theirs.filename)
    ):
        return other
    shift = (ours.ctypes.data - ours.offset) - (theirs.ctypes.data - theirs.offset)
    return other._replace(pointer=other.pointer + shift)


def _map_of(buffer: Buffer) -> Any:
    """The memmap that was opened, since a view's `offset` is not its own. None if no named file is mapped."""
    owner = buffer.owner
    while isinstance(owner, np.ndarray) and isinstance(owner.base, np.ndarray):
        owner = owner.base
    return owner if isinstance(owner, np.memmap) and owner.filename else None


def _is_same_file(first: str, second: str) -> bool:
    try:
        return os.path.samefile(first, second)
    except OSError:  # a map outlives its file's name
        return os.fspath(first) == os.fspath(second)
