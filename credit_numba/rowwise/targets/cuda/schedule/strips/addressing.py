"""Whether a call's rows are best read in strips, and how its arrays lie across them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from credit_numba.intrinsics.vector import VECTOR_BYTES
from credit_numba.kernel.buffer import Buffer, blank
from credit_numba.kernel.limits import SECTOR_BYTES
from credit_numba.rowwise.frontend.arguments import Role
from credit_numba.rowwise.primitives.scan import Carry, LaneScan
from credit_numba.rowwise.primitives.table import Store
from credit_numba.rowwise.schedule import MAX_STRIP, Schedule
from credit_numba.rowwise.staging.program import Program
from credit_numba.rowwise.targets.cuda.schedule.addressing import (
    Access,
    Addressing,
    in_memory_order,
    merge_leading,
)

# A thread holds each of its rows' totals, so more rows would cost registers, and save little.
MOST_LANES = 4
# Strips pay if the arrays that suit them have this share of the bytes, since rows would fetch a whole sector
# for each of their elements.
_LEAST_SHARE = 1 / 8


class Spacing(NamedTuple):
    """An array's strides, in bytes. Both stop at a sector, since any longer one costs the same."""

    across: int  # from a row to the next
    along: int  # from a column to the next


class Across(NamedTuple):
    """What the choice of a strip depends on."""

    addressing: Addressing  # a vector is one column of `lanes` neighbouring rows
    spacings: tuple[Spacing, ...]  # of each operand
    run: int  # the rows that are evenly spaced in the main array, up to the widest strip
    is_dense: bool  # there, the next column starts where a run ends
    is_short: bool  # every operand's width, and the stride of its columns, fit in int32


class Arranged(NamedTuple):
    across: Across
    operands: list[Buffer]  # with the fewest leading axes. Neighbouring rows lie along the last of those.
    numbering: tuple[int, ...]  # the step in the row's number along each, if the program needs that


def obstacle(program: Program) -> str | None:
    """Why no strip can run this program."""
    other = program.fallback or program
    steps = [
        form.nodes[at].primitive
        for form in (program, other)
        for each in form.all_passes
        for at in (*each.steps, *each.body.lane_steps)
    ]
    if program.ordered_domains and not program.fallback:  # a scan's gradient stores rows
        steps = [each for each in steps if not (isinstance(each, Store) and each.every == 1)]
    # A column belongs to one thread, in the fallback too.
    is_alike = program.ordered_domains == other.ordered_domains
    if program.is_patched or not (is_alike and all(isinstance(each, Carry | LaneScan) for each in steps)):
        return "a strip runs only elementwise code, indexing, reductions and scans; leave out strip"
    return None


def arrange(program: Program, buffers: Sequence[Buffer], wanted: Schedule) -> Arranged | None:
    """None if strips are not to be ranked. `buffers` are the operands, as `[*leading, columns]`."""
    if wanted.strip is None and (wanted.rows_per_block or wanted.batch_invariant or obstacle(program)):
        return None
    rows = [at for at, operand in enumerate(program.operands) if operand.role is Role.ROW]
    suited = [at for at in rows if _is_strided(buffers[at])]
    nbytes = {at: _distinct_bytes(buffers[at]) for at in rows}
    pays = bool(suited) and sum(map(nbytes.__getitem__, suited)) >= _LEAST_SHARE * sum(nbytes.values())
    if wanted.strip is None and not pays:
        return None
    # Narrow stores cost more than narrow loads, so an output decides if there is one.
    main = max(suited or rows, key=lambda at: (at >= len(program.inputs), nbytes[at], -at), default=0)
    leading = buffers[main].shape[:-1]
    numbers = [blank((*leading, 1), np.dtype(np.uint8))] * program.numbers_rows
    merged = merge_leading(in_memory_order([*buffers, *numbers], buffers[main]))
    operands = merged[: len(buffers)]
    (alone,) = merge_leading(in_memory_order([buffers[main]], buffers[main]))
    run, step = alone.shape[-2], alone.strides[-2]
    is_thin = run * run * abs(step) < SECTOR_BYTES
    if wanted.strip is None and program.ordered_domains and is_thin:
        return None  # threads with runs of their own would use less of each sector than a row's warp does
    spacings = [
        Spacing(*[min(abs(stride), SECTOR_BYTES) for stride in each.strides[-2:]]) for each in operands
    ]
    is_dense = alone.strides[-1] == run * step
    is_short = all(max(each.shape[-1], abs(each.strides[-1])) < 2**31 for each in operands)
    across = Across(_addressing(program, operands), tuple(spacings), min(run, MAX_STRIP), is_dense, is_short)
    return Arranged(across, operands, merged[-1].strides[:-1] if numbers else ())


def _is_strided(buffer: Buffer) -> bool:
    """Whether a sector holds several rows' elements, and those lie closer together than a row's own."""
    steps = [abs(stride) for length, stride in zip(buffer.shape, buffer.strides, strict=True) if length > 1]
    if buffer.shape[-1] < 2:
        return False
    return any(0 < step < min(SECTOR_BYTES, steps[-1]) for step in steps[:-1])


def _distinct_bytes(buffer: Buffer) -> int:
    lengths = [length for length, stride in zip(buffer.shape, buffer.strides, strict=True) if stride]
    return math.prod(lengths) * buffer.dtype.itemsize


def _addressing(program: Program, buffers: Sequence[Buffer]) -> Addressing:
    """Vectors are as long as all the contiguous arrays' alignments allow, so that no access has gaps."""
    dense = [
        at
        for at, (operand, buffer) in enumerate(zip(program.operands, buffers, strict=True))
        if operand.role in (Role.ROW, Role.SEGMENTS) and buffer.strides[-2] == buffer.dtype.itemsize
    ]
    smallest = min([buffers[at].dtype.itemsize for at in dense], default=VECTOR_BYTES)
    lanes = math.gcd(MOST_LANES, VECTOR_BYTES // smallest, buffers[0].shape[-2])
    for buffer in map(buffers.__getitem__, dense):
        itemsize, (*outer, _, along) = buffer.dtype.itemsize, buffer.strides
        alignment = math.gcd(VECTOR_BYTES, buffer.pointer, *outer, along)
        if alignment < VECTOR_BYTES:
            lanes = min(lanes, max(1, alignment // itemsize))

    def access(position: int) -> Access:
        if position in dense:
            return Access.WIDE
        return Access.STRIDED if buffers[position].strides[-2] else Access.REPEATED

    return Addressing(lanes, tuple(map(access, range(len(buffers)))), False, None)
