"""A variant's shared memory and scratch. The host and the kernel lay them out with the same functions."""

import functools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from credit_numba.collectives.staging import slice_length
from credit_numba.intrinsics.arithmetic import maximum
from credit_numba.intrinsics.bits import bit_length
from credit_numba.intrinsics.indices import as_index
from credit_numba.intrinsics.vector import VECTOR_BYTES
from credit_numba.kernel.limits import WARP_SIZE
from credit_numba.rowwise.ir.steps import Arrays, Room
from credit_numba.rowwise.staging.passes import Pass
from credit_numba.rowwise.staging.program import Program, Sizes
from credit_numba.rowwise.staging.sweeps import swept_operands
from credit_numba.rowwise.targets.cuda.schedule.staged.variant import Staged
from credit_numba.rowwise.targets.cuda.schedule.strips.variant import Strip
from credit_numba.rowwise.targets.cuda.schedule.variant import Variant

EDGE_ROOM = WARP_SIZE  # elements, before the vectors of a private table
_WORD, _BARRIER = np.dtype(np.int32), np.dtype(np.uint64)


class SharedArray(NamedTuple):
    """The arguments of `views.dynamic_shared`."""

    offset: Any
    shape: tuple[Any, ...]
    dtype: np.dtype
    name: str


def room_of(variant: Variant, step: int, sizes: Sizes, split: Any) -> Room:
    nodes = variant.program.nodes
    node = nodes[step]
    row = nodes[(swept_operands(nodes, node.primitive, node.operands) or node.operands)[0]]
    of_row = variant.in_domain(row.extent)
    return Room(
        threads=variant.team,
        blocks=of_row.blocks,
        split=split,
        is_split=variant.split > 1,
        lanes=of_row.addressing.lanes,
        dtype=row.dtype,
        extent=sizes[row.extent],
        longest_slice=of_row.slice_elements(sizes[row.extent]) + EDGE_ROOM,
        result_extent=sizes[node.extent],
        has_tables_on_chip=variant.has_tables_on_chip,
    )


def step_prefix(program: Program, stage: Pass, step: int) -> str:
    """Of its shared arrays' names. Steps of different passes that would have equal arrays share them."""

    def kind(position: int) -> str:
        node = program.nodes[position]
        return f"{node.op} {node.dtype} {stage.domain} {node.extent}".replace(" ", "_")

    return f"{kind(step)}_{[at for at in stage.steps if kind(at) == kind(step)].index(step)}_"


def _for_totals(variant: Variant) -> Iterator[tuple[str, tuple[Any, ...], np.dtype]]:
    program, warps = variant.program, variant.threads // WARP_SIZE
    if variant.barrier_count:
        yield "barriers", (variant.barrier_count,), _BARRIER
    if isinstance(variant, Strip):
        yield from variant.slots()
    if variant.rows_per_block > 1:
        return
    for stage, count in enumerate(program.stage_words):
        if count:
            yield f"warp_totals_{stage}", (warps, count), _WORD
        if count and variant.exchanges and variant.exchange == "async":
            yield f"block_totals_{stage}", (variant.slot_sets, variant.blocks, count), _WORD
    if variant.exchanges and variant.exchange == "barrier":
        yield "block_totals", (variant.blocks, max(program.stage_words)), _WORD
    if program.reused_words:
        yield "reused_warp_totals", (warps, program.reused_words), _WORD
    if program.reused_words and variant.blocks > 1:
        yield "reused_block_totals", (variant.blocks, program.reused_words), _WORD


def _part_length(extent: Any, blocks: int) -> Any:
    """Of a table. A multiple of a large power of two keeps most of a sort's rounds inside each block."""
    least = maximum(slice_length(extent, blocks), WARP_SIZE)
    if blocks == 1:
        return least
    granule = 1 << as_index(maximum(bit_length(least) - 4, 5))
    return (least + (granule - 1)) & -granule


def _for_steps(variant: Variant, sizes: Sizes) -> Iterator[tuple[str, tuple[Any, ...], np.dtype]]:
    program = variant.program
    for stage in () if isinstance(variant, Strip) else program.all_passes:
        for at in () if stage.iteration else stage.steps:
            for name, array in program.nodes[at].primitive.shared(room_of(variant, at, sizes, 1)).items():
                yield step_prefix(program, stage, at) + name, *array
    for number, slot in enumerate(program.tables.slots if variant.has_tables_on_chip else ()):
        if slot.is_private:
            length = variant.in_domain(slot.domain).slice_elements(sizes[slot.domain]) + EDGE_ROOM
        else:
            length = _part_length(sizes[slot.domain], variant.blocks_in(slot.domain))
        yield f"table_{number}", (length,), slot.dtype


def shared_layout(variant: Variant, sizes: Sizes) -> tuple[dict[str, SharedArray], Any]:
    """The arrays by name, and their total bytes."""
    arrays: dict[str, SharedArray] = {}
    end: Any = 0

    def place(name: str, shape: tuple[Any, ...], dtype: np.dtype, alignment: int = VECTOR_BYTES) -> None:
        nonlocal end
        if name not in arrays:
            arrays[name] = SharedArray((end + (alignment - 1)) & -alignment, shape, dtype, name)
            end = arrays[name].offset + math.prod(shape) * dtype.itemsize

    for array in (*_for_totals(variant), *_for_steps(variant, sizes)):
        place(*array)
    for array in variant.copies(sizes[0]) if isinstance(variant, Staged) else ():
        place(*array, alignment=128)
    length = variant.slice_elements(sizes[0])
    for position in variant.tiled:
        shape = (variant.buffers if position in variant.bulk_loaded else 1, length)
        place(f"tile_{position}", shape, variant.program.inputs[position].dtype, alignment=128)
    return arrays, end


@functools.lru_cache(maxsize=1024)  # a choice asks several times for each of its candidates
def shared_bytes(variant: Variant, sizes: Sizes) -> int:
    return int(shared_layout(variant, sizes)[1])


def bulk_of_shared_bytes(variant: Variant, sizes: Sizes) -> int:
    """Nearly all of `shared_bytes`, and for most programs far quicker to count."""
    return shared_bytes(variant, sizes) if variant.program.steps else variant.tile_bytes(sizes[0])


def scratch_layout(variant: Variant, sizes: Sizes, split: Any) -> Arrays:
    """What each row has in device memory: the totals of its parts if it is split, and any large tables."""
    program = variant.program
    groups = program.reductions_by_dtype if variant.split > 1 else {}
    arrays: Arrays = {f"totals_{dtype}": ((split, len(group)), dtype) for dtype, group in groups.items()}
    for at in program.steps:
        declared = program.nodes[at].primitive.scratch(room_of(variant, at, sizes, split))
        arrays |= {f"{name}_{at}": array for name, array in declared.items()}
    for number, slot in enumerate(() if variant.has_tables_on_chip else program.tables.slots):
        arrays[f"table_{number}"] = (sizes[slot.domain],), slot.dtype
    if variant.is_resident:
        arrays["arrivals"] = (len(program.stages),), _WORD
    return arrays
