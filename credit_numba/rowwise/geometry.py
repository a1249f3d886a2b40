"""What a variant's launches look like for a number of rows: the grid, the scratch and the run-time sizes."""

from typing import NamedTuple

import numpy as np

from credit_numba.kernel.buffer import Buffer, dense_strides
from credit_numba.kernel.launch import Launch
from credit_numba.kernel.limits import KIB, Limits
from credit_numba.rowwise.arguments import Role
from credit_numba.rowwise.variant import Variant

# The grid's first dimension ends at 2**31 blocks; further clusters go to its second.
_CLUSTERS_PER_GRID_LINE = 2**26
# What the first blocks fetch into L2 while the previous kernel drains, and how far ahead later ones fetch.
# From about 12 MiB ahead, an H100 evicts the lines again before they are used.
_EARLY_BYTES = 16 * KIB * KIB
_LOOKAHEAD_BYTES = 4 * KIB * KIB


class Extent(NamedTuple):
    """The sizes that a kernel learns only at run time."""

    rows: int
    width: int
    early_rows: int  # these rows prefetch themselves, before the previous kernel has ended
    lookahead: int  # each block prefetches its slice of the row this far ahead; 0 for none
    split: int
    phase: int  # the pass that this launch makes, if rows are split


def launch_of(variant: Variant, rows: int, width: int) -> Launch:
    clusters = -(-rows // variant.rows_per_block) * variant.split
    lines = -(-clusters // _CLUSTERS_PER_GRID_LINE)
    return Launch(
        grid=(variant.blocks * -(-clusters // lines), lines, 1),
        block=(variant.threads, 1, 1),
        cluster=(variant.blocks, 1, 1),
        shared_bytes=variant.shared_bytes(width),
        starts_early=variant.has_clusters,
    )


def extents(variant: Variant, rows: int, width: int, limits: Limits) -> list[Extent]:
    """One for each launch."""
    row_bytes = max(1, width * variant.program.bytes_per_element(variant.prefetched))
    ahead = _LOOKAHEAD_BYTES * looks_ahead(variant, variant.tile_bytes(width), limits)
    sizes = [
        (rows, width, (phase == 0) * _EARLY_BYTES // row_bytes, ahead // row_bytes, variant.split, phase)
        for phase in range(variant.launches)
    ]
    return [Extent._make(map(np.int64, each)) for each in sizes]


def looks_ahead(variant: Variant, tile_bytes: int, limits: Limits) -> bool:
    """It costs a few percent if the memory is busy anyway, so it is for kernels that leave it idle."""
    if not variant.kept or variant.rows_per_block > 1:
        return False
    is_alone = 2 * tile_bytes > limits.shared_bytes
    return is_alone or variant.keep == "registers" or bool(variant.program.reads(Role.SHARED))


def scratch_of(variant: Variant, rows: int) -> list[Buffer]:
    """Where the launches of split rows leave their totals: `[rows, split, totals]` of each dtype."""
    groups = variant.program.reductions_by_dtype if variant.split > 1 else {}
    shapes = {dtype: (rows, variant.split, len(group)) for dtype, group in groups.items()}
    return [Buffer(0, shape, dense_strides(shape, dtype.itemsize), dtype) for dtype, shape in shapes.items()]
