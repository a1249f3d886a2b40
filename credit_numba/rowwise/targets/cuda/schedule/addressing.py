"""How a kernel reaches its arrays: merged leading dimensions, and how wide each array's accesses can be."""

import enum
from collections.abc import Sequence
from dataclasses import dataclass

from credit_numba.intrinsics.convert import FLOAT_DTYPES
from credit_numba.intrinsics.vector import VECTOR_BYTES
from credit_numba.kernel.buffer import Buffer
from credit_numba.rowwise.frontend.arguments import Role
from credit_numba.rowwise.staging.program import Program

# A misaligned row's vectors start at a multiple of this many elements, so that a warp writes whole sectors.
# The elements before and after them take one thread each, and must fit in one warp.
# A smaller team of threads aligns to half its size.
BODY_ALIGNMENT = 16
# The addresses of arrays matter only modulo the widest vector: 8 lanes of float64.
ADDRESS_PERIOD = 64


class Access(enum.Enum):
    WIDE = "a whole vector at once"
    DENSE = "element by element"
    STRIDED = "element by element, with a run-time stride"
    REPEATED = "one element, whose segment holds the whole vector"


@dataclass(frozen=True)
class Addressing:
    """Operands are the program's inputs and then its outputs."""

    lanes: int  # elements in a vector
    accesses: tuple[Access, ...]
    has_edges: bool  # some elements of a row are in no vector
    anchor: int | None  # the operand whose address places the vectors. With None, they start at column 0.

    def for_team(self, threads: int) -> "Addressing":
        """Each edge element needs a thread, so too small a team takes its rows element by element."""
        return (
            Addressing(1, self.accesses, False, None) if self.has_edges and threads < 2 * self.lanes else self
        )


def merge_leading(buffers: Sequence[Buffer]) -> list[Buffer]:
    """The same buffers with the fewest leading dimensions, and at least one."""
    merged: list[tuple[int, list[int]]] = []
    for axis, length in enumerate(buffers[0].shape[:-1]):
        strides = [buffer.strides[axis] for buffer in buffers]
        if length == 1:
            continue
        if merged and merged[-1][1] == [length * stride for stride in strides]:
            merged[-1] = (merged[-1][0] * length, strides)
        else:
            merged.append((length, strides))
    merged = merged or [(1, [0] * len(buffers))]
    return [
        buffer._replace(
            shape=(*(length for length, _ in merged), buffer.shape[-1]),
            strides=(*(strides[position] for _, strides in merged), buffer.strides[-1]),
        )
        for position, buffer in enumerate(buffers)
    ]


def _full_lanes(program: Program) -> int:
    sizes = [
        operand.dtype.itemsize
        for operand in program.inputs
        if operand.role is Role.ROW and operand.dtype in FLOAT_DTYPES
    ]
    return VECTOR_BYTES // min(sizes, default=4)


def aligned_addressing(program: Program) -> Addressing:
    """For dense rows made of whole, aligned vectors."""
    accesses = (Access.WIDE,) * (len(program.inputs) + len(program.outputs))
    return Addressing(_full_lanes(program), accesses, False, None)


def plan_addressing(program: Program, buffers: Sequence[Buffer], width: int, by_column: bool) -> Addressing:
    """`by_column` ties each element to a thread by its column alone, even if that makes accesses narrow."""
    operands = (*program.inputs, *program.outputs)
    rows = [position for position, operand in enumerate(operands) if operand.role in (Role.ROW, Role.SHARED)]
    dense = [
        position
        for position in rows
        if width == 1 or buffers[position].strides[-1] == buffers[position].dtype.itemsize
    ]
    lanes = _full_lanes(program)
    # Narrow stores cost more than narrow loads, so an output sets the phase if there is one.
    anchor = max(
        dense, key=lambda at: (at >= len(program.inputs), operands[at].role is Role.ROW, -at), default=None
    )
    phases = None if anchor is None else _phases(buffers[anchor])
    if by_column or program.column_sums:
        anchor, phases = None, [0] * len(buffers[0].shape)
    ragged = width % lanes != 0 or (phases is not None and any(phase % lanes for phase in phases))
    if phases is None or (ragged and width < BODY_ALIGNMENT + lanes):
        lanes, ragged = 1, False

    def access(position: int) -> Access:
        if operands[position].role is Role.SEGMENTS:
            (*_, count), (*_, stride) = buffers[position].shape, buffers[position].strides
            is_dense = count == 1 or stride == buffers[position].dtype.itemsize
            is_whole = not ragged and width // max(1, count) % lanes == 0
            return Access.REPEATED if is_dense and is_whole else Access.STRIDED
        if position not in dense or phases is None:
            return Access.STRIDED
        period = min(lanes, VECTOR_BYTES // buffers[position].dtype.itemsize)
        in_phase = all(
            (ours - theirs) % period == 0
            for ours, theirs in zip(_phases(buffers[position]), phases, strict=True)
        )
        return Access.WIDE if in_phase else Access.DENSE

    return Addressing(lanes, tuple(map(access, range(len(operands)))), ragged, anchor if ragged else None)


def _phases(buffer: Buffer) -> list[int]:
    """The address and the leading strides, in elements."""
    return [value // buffer.dtype.itemsize for value in (buffer.pointer, *buffer.strides[:-1])]
