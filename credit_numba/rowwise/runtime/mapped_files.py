"""Two `np.memmap`s of one file, which are the same memory at different addresses."""

import mmap
import os
import sys
from collections.abc import Hashable
from pathlib import Path
from typing import Any

import numpy as np

from credit_numba.kernel.buffer import Buffer


def seen_from(written: Buffer, other: Buffer) -> Buffer:
    """`other`, at the addresses that it has in `written`'s map if both map one file. Never read it there."""
    ours, theirs = _map_of(written), _map_of(other)
    if ours is None or theirs is None or ours is theirs:
        return other
    # A copy-on-write map changes nothing that another map reads.
    if ours.mode == "c" or _file_of(ours) != _file_of(theirs):
        return other
    shift = (ours.ctypes.data - ours.offset) - (theirs.ctypes.data - theirs.offset)
    return other._replace(pointer=other.pointer + shift)


def _map_of(buffer: Buffer) -> Any:
    """The memmap that was opened, since a view's `offset` is not its own. None if there is none."""
    owner = buffer.owner
    while isinstance(owner, np.ndarray) and isinstance(owner.base, np.ndarray):
        owner = owner.base
    return (
        owner if buffer.size and isinstance(owner, np.memmap) and isinstance(owner.base, mmap.mmap) else None
    )


def _file_of(array: Any) -> Hashable:
    """Its device and inode. On Linux a mapped file may have lost its name, or given it to another."""
    if sys.platform != "linux":
        return os.stat(array.filename)[1:3] if array.filename else id(array)
    regions = map(bytes.split, Path("/proc/self/maps").read_bytes().splitlines())  # in order of address
    address = array.ctypes.data
    return next(tuple(fields[3:5]) for fields in regions if address < int(fields[0].split(b"-")[1], 16))
