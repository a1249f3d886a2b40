"""How a kernel reaches its arrays: merged leading dimensions, and how wide each array's accesses can be."""

import enum
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from credit_numba.intrinsics.convert import FLOAT_DTYPES
from credit_numba.intrinsics.vector import VECTOR_BYTES
from credit_numba.kernel.buffer import Buffer
from credit_numba.kernel.limits import WARP_SIZE
from credit_numba.rowwise.frontend.arguments import Role
from credit_numba.rowwise.staging.program import Program, Sizes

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
    others: tuple["Addressing", ...] = ()  # for the program's other domains

    def for_team(self, threads: int) -> "Addressing":
        """Each edge element needs a thread, so too small a team takes its rows element by element."""
        own = (
            Addressing(1, self.accesses, False, None) if self.has_edges and threads < 2 * self.lanes else self
        )
        return (
            replace(own, others=tuple(each.for_team(threads) for each in self.others)) if self.others else own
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


def in_memory_order(buffers: Sequence[Buffer], main: Buffer) -> list[Buffer]:
    """The same buffers, with their leading axes sorted from the outermost in `main`."""
    order = sorted(range(len(main.shape) - 1), key=lambda axis: -(abs(main.strides[axis]) or math.inf))

    def permuted(values: Sequence[int]) -> tuple[int, ...]:
        return *[values[axis] for axis in order], values[-1]

    return [each._replace(shape=permuted(each.shape), strides=permuted(each.strides)) for each in buffers]


def _full_lanes(program: Program) -> int:
    sizes = [
        operand.dtype.itemsize
        for operand in program.inputs
        if operand.role is Role.ROW and operand.dtype in FLOAT_DTYPES
    ]
    return VECTOR_BYTES // min(sizes, default=4)


def _grouped_lanes(program: Program, domain: int) -> int:
    """A warp's vectors must hold a whole group."""
    return max(_full_lanes(program), program.largest_group(domain) // WARP_SIZE)


def aligned_addressing(program: Program) -> Addressing:
    """For dense rows made of whole, aligned vectors."""
    accesses = (Access.WIDE,) * (len(program.inputs) + len(program.outputs))
    own, *others = [
        Addressing(_grouped_lanes(program, domain), accesses, False, None)
        for domain in range(program.domains)
    ]
    return replace(own, others=tuple(others))


def plan_addressing(program: Program, buffers: Sequence[Buffer], sizes: Sizes, by_column: bool) -> Addressing:
    """`by_column` ties each element to a thread by its column alone, even if that makes accesses narrow."""
    placed = list(buffers)
    for position, operand in enumerate(program.inputs):
        if (start := program.nodes[operand.node].primitive.start) is not None:
            buffer = buffers[position]
            placed[position] = buffer._replace(pointer=buffer.pointer + sizes[start] * buffer.strides[-1])
    own, *others = [
        _in_domain(program, placed, domain, sizes[domain], by_column) for domain in range(program.domains)
    ]
    return replace(own, others=tuple(others))


def _in_domain(
    program: Program, buffers: Sequence[Buffer], domain: int, width: int, by_column: bool
) -> Addressing:
    operands = program.operands
    rows = [
        at
        for at, each in enumerate(operands)
        if each.role in (Role.ROW, Role.SHARED) and each.domain == domain
    ]
    dense = [
        position
        for position in rows
        if width == 1 or buffers[position].strides[-1] == buffers[position].dtype.itemsize
    ]
    lanes, has_groups = _grouped_lanes(program, domain), program.largest_group(domain) > 1
    lanes = math.gcd(lanes, width) if has_groups else lanes
    # Narrow stores cost more than narrow loads, so an output sets the phase if there is one.
    anchor = max(
        dense, key=lambda at: (at >= len(program.inputs), operands[at].role is Role.ROW, -at), default=None
    )
    phases = None if anchor is None else _phases(buffers[anchor])
    if rows and not dense and domain in program.ordered_domains and not (by_column or has_groups):
        # Two strided elements to a thread halve a scan's shuffles. With more, the stores scatter.
        lanes, by_column = min(lanes, 2), True
    if by_column or has_groups or (program.column_sums and domain == 0) or (domain == 0 and not rows):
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
