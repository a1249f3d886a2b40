"""A simple rule that completes a schedule."""

from collections.abc import Iterator

from credit_numba.errors import ArgumentError
from credit_numba.kernel.limits import KIB, MAX_THREADS, WARP_SIZE, Limits
from credit_numba.rowwise.addressing import Access, Addressing
from credit_numba.rowwise.arguments import Role
from credit_numba.rowwise.program import Program
from credit_numba.rowwise.schedule import CLUSTER_SIZES, Keep, Schedule
from credit_numba.rowwise.variant import HELD_VECTOR_BUCKETS, Variant, slice_vectors

# Small enough that several blocks share a multiprocessor, and one loads while another computes.
_SLICE_BYTES = 50 * KIB
_VECTORS_PER_THREAD = {"shared": 8, "registers": 4, "reread": 8}
# Larger blocks are slower to pass their barriers, and too few fit in the register file.
_USUAL_THREADS = 256
# What the first blocks fetch into L2 while the previous kernel drains, and how far ahead later ones fetch.
# From about 12 MiB ahead, an H100 evicts the lines again before they are used.
_EARLY_BYTES = 16 * KIB * KIB
_LOOKAHEAD_BYTES = 4 * KIB * KIB


def choose(program: Program, addressing: Addressing, width: int, limits: Limits, wanted: Schedule) -> Variant:
    """Short rows go in registers, longer ones in shared memory over a cluster, and the rest are reread."""
    obstacle = None
    for variant in _candidates(program, addressing, width, limits, wanted):
        if (obstacle := variant.obstacle(width, limits)) is None:
            return variant
    raise ArgumentError(f"schedule {wanted} cannot run rows of width {width}: {obstacle}")


def prefetch_rows(variant: Variant, width: int, limits: Limits) -> tuple[int, int]:
    """How many of the first rows prefetch themselves, and how many rows ahead each block prefetches.

    Looking ahead costs a few percent when other blocks already keep the memory busy, so it is for kernels
    that spend long with no loads in flight.
    """
    row_bytes = max(1, width * variant.program.bytes_per_element(variant.prefetched))
    is_alone = 2 * variant.shared_layout(width)[1] > limits.shared_bytes
    reads_shared = any(operand.role is Role.SHARED for operand in variant.program.inputs)
    looks_ahead = is_alone or reads_shared or variant.keep == "registers"
    return _EARLY_BYTES // row_bytes, _LOOKAHEAD_BYTES // row_bytes if looks_ahead else 0


def _candidates(
    program: Program, addressing: Addressing, width: int, limits: Limits, wanted: Schedule
) -> Iterator[Variant]:
    sizes = [size for size in CLUSTER_SIZES if size <= limits.max_cluster]
    for keep in _keeps(program, width // addressing.lanes, wanted):
        for kept in _retentions(program, addressing, keep):
            row_bytes = width * (program.bytes_per_element(kept) or program.traffic.least)
            enough = [size for size in sizes if row_bytes <= size * _SLICE_BYTES or size == sizes[-1]]
            for blocks in [wanted.cluster] if wanted.cluster else enough:
                vectors = slice_vectors(width, addressing.lanes, blocks)
                threads = wanted.threads or _threads_for(vectors, keep)
                held = _bucket(-(-vectors // threads)) if keep == "registers" and kept else 0
                exchange = wanted.exchange or "async"
                yield Variant(
                    program, addressing, blocks, threads, keep, exchange, kept, held, limits.has_clusters
                )


def _keeps(program: Program, vectors: int, wanted: Schedule) -> list[Keep]:
    if wanted.keep or not program.reread(Role.ROW):
        return [wanted.keep or "reread"]
    is_short = vectors <= _VECTORS_PER_THREAD["registers"] * (wanted.threads or _USUAL_THREADS)
    return (
        ["registers", "shared", "reread"]
        if is_short and wanted.cluster in (None, 1)
        else ["shared", "reread"]
    )


def _retentions(program: Program, addressing: Addressing, keep: Keep) -> list[tuple[int, ...]]:
    """An array shared by all rows is in L2 anyway, but each pass would wait for it, so it is kept if it fits.

    One that is out of phase costs more to stage than it saves.
    """
    if keep == "reread":
        return [()]
    rows = program.reread(Role.ROW)
    shared = tuple(at for at in program.reread(Role.SHARED) if addressing.accesses[at] is Access.WIDE)
    return [rows + shared, rows] if shared else [rows]


def _threads_for(vectors: int, keep: Keep) -> int:
    """The power of two nearest to the usual share of vectors."""
    threads, most = WARP_SIZE, _USUAL_THREADS if keep == "shared" else MAX_THREADS
    while threads < most and vectors > 1.5 * threads * _VECTORS_PER_THREAD[keep]:
        threads *= 2
    return threads


def _bucket(vectors: int) -> int:
    return next((bucket for bucket in HELD_VECTOR_BUCKETS if bucket >= vectors), vectors)
