"""What a variant's launches look like for a number of rows: the grid, the scratch and the run-time sizes."""

from typing import NamedTuple

import numpy as np

from credit_numba.cost.profile import Profile
from credit_numba.kernel.buffer import Buffer, blank
from credit_numba.kernel.launch import Launch
from credit_numba.kernel.limits import CLUSTER_SIZES, KIB, Limits
from credit_numba.rowwise.frontend.arguments import Role
from credit_numba.rowwise.staging.program import Sizes
from credit_numba.rowwise.targets.cuda.schedule.addressing import ADDRESS_PERIOD
from credit_numba.rowwise.targets.cuda.schedule.memory import scratch_layout, shared_bytes
from credit_numba.rowwise.targets.cuda.schedule.strips.variant import Strip
from credit_numba.rowwise.targets.cuda.schedule.variant import Variant

# The grid's first dimension ends at 2**31 blocks; further clusters go to its second.
_CLUSTERS_PER_GRID_LINE = 2**26
# As shares of L2: what the first blocks fetch while the previous kernel drains, and how far ahead later ones
# fetch. On an H100 they are 16 and 4 MiB. From about 12 MiB ahead, it evicts lines before they are used.
_EARLY_SHARE, _LOOKAHEAD_SHARE = 16 / 50, 4 / 50
# Workers' column sums should stay in L2, and be quick to add up.
_MOST_PARTIAL_BYTES, _MOST_PARTIAL_ROWS = 32 * KIB * KIB, 2**14
# So many blocks, with so much of their rows, keep a multiprocessor busy. More only add sums to be summed.
_BUSY_BLOCKS, _BUSY_BYTES = 2, 32 * KIB
# A kernel that may exit at once starts this many times the clusters that fit, to even out their work.
_WAVES_THAT_MAY_EXIT = 16


class Extent(NamedTuple):
    """The sizes that a kernel learns only at run time."""

    rows: int
    workers: int  # clusters or teams. Each takes one row, or in a kernel that loops every so many.
    width: int
    early_rows: int  # these rows prefetch themselves, before the previous kernel has ended
    # How many rows or strips ahead a block prefetches, or 0. For a resident row, vectors of its next part.
    lookahead: int
    split: int
    phase: int  # the pass that this launch makes, if rows are split
    # 1 if the call's next launch follows, which may then start early. Other libraries' kernels may not, since
    # some read their inputs before they wait.
    is_followed: int
    segments_per_column: float  # an integer 0 if there are none, so that such kernels hold no float64


def launch_of(variant: Variant, workers: int, sizes: Sizes) -> Launch:
    clusters = -(-workers // variant.workers_per_block) * (variant.split if variant.relaunches else 1)
    lines = -(-clusters // _CLUSTERS_PER_GRID_LINE)
    return Launch(
        grid=(variant.blocks * -(-clusters // lines), lines, 1),
        block=(variant.threads, 1, 1),
        cluster=(variant.blocks, 1, 1),
        shared_bytes=shared_bytes(variant, sizes),
        # Blocks placed around a draining kernel end up uneven, and those that loop would stay so.
        starts_early=variant.has_clusters and not variant.loops,
        is_cooperative=variant.is_resident,
    )


def extents(
    variant: Variant,
    rows: int,
    workers: int,
    width: int,
    segments: int,
    limits: Limits,
    profile: Profile,
    is_summed: bool,
) -> list[Extent]:
    """One for each launch. `is_summed` says that a summation follows the last."""
    row_bytes = max(1, width * variant.program.bytes_per_element(variant.prefetched))
    ahead_bytes = int(_LOOKAHEAD_SHARE * profile.l2_bytes)
    lookahead = ahead_bytes * looks_ahead(variant, variant.tile_bytes(width), limits) // row_bytes
    if isinstance(variant, Strip):
        lookahead //= variant.rows_per_block
    elif variant.is_resident:
        # Nothing is written meanwhile, so L2 has room for more than usual.
        lookahead = (
            2 * ahead_bytes * width // (row_bytes * workers * variant.blocks * variant.addressing.lanes)
        )
    elif variant.persistent:
        lookahead = workers * (variant.buffers == 1 and bool(variant.kept))
    early, last = int(_EARLY_SHARE * profile.l2_bytes) // row_bytes, variant.launches - 1
    counts = [
        (
            rows,
            workers,
            width,
            early * (phase == 0),
            lookahead,
            variant.split,
            phase,
            is_summed or phase < last,
        )
        for phase in range(variant.launches)
    ]
    per_column = np.float64(segments / width) if segments and width else np.int64(0)
    return [Extent._make((*map(np.int64, each), per_column)) for each in counts]


def looks_ahead(variant: Variant, tile_bytes: int, limits: Limits) -> bool:
    """It costs a few percent if the memory is busy anyway, so it is for kernels that leave it idle."""
    if isinstance(variant, Strip):
        return variant.bounded_blocks == 1 or 2 * tile_bytes > limits.shared_bytes
    if not variant.kept or variant.rows_per_block > 1:
        return False
    is_alone = 2 * tile_bytes > limits.shared_bytes
    waits_for_others = variant.program.reads(Role.SHARED) or variant.program.reads(Role.SEGMENTS)
    return is_alone or variant.keep == "registers" or bool(waits_for_others)


def workers_of(variant: Variant, rows: int, width: int, resident_clusters: int, profile: Profile) -> int:
    """For a kernel that loops: the fewest workers that need no more iterations than a full GPU would."""
    if variant.is_resident:
        return min(resident_clusters, rows * variant.split)
    clusters = resident_clusters
    if variant.persistent and variant.kept and not isinstance(variant, Strip):
        read = variant.program.bytes_per_element(variant.program.reads(Role.ROW))
        blocks = -(-_BUSY_BYTES * variant.blocks // max(1, variant.rows_per_block * width * read))
        usable = profile.by_cluster_size[CLUSTER_SIZES.index(variant.blocks)].multiprocessors
        clusters = min(clusters, max(_BUSY_BLOCKS, blocks) * usable // variant.blocks)
    if not variant.persistent:
        clusters *= _WAVES_THAT_MAY_EXIT
    most = clusters * variant.workers_per_block // variant.split
    if row_bytes := width * variant.program.summed_bytes:
        most = min(most, _MOST_PARTIAL_ROWS, _MOST_PARTIAL_BYTES // row_bytes)
    iterations = max(1, -(-rows // (max(1, most) * variant.rows_per_worker)))
    return -(-rows // (iterations * variant.rows_per_block)) * variant.workers_per_block


def partial_sums(workers: int, width: int, dtype: np.dtype) -> Buffer:
    """Each worker's column sums, in the first `width` columns of a row that is padded to start aligned."""
    return blank(
        (workers, -(-width * dtype.itemsize // ADDRESS_PERIOD) * ADDRESS_PERIOD // dtype.itemsize), dtype
    )


def scratch_of(variant: Variant, rows: int, sizes: Sizes) -> list[Buffer]:
    if isinstance(variant, Strip):
        tables = [blank((sizes[slot.domain], rows, 1), slot.dtype) for slot in variant.program.tables.slots]
        return tables + [blank((*shape, rows, 1), dtype) for shape, dtype in variant.scratch.values()]
    return [
        blank((rows, *shape), dtype)
        for shape, dtype in scratch_layout(variant, sizes, variant.split).values()
    ]
