"""A simple rule that completes a schedule."""

from collections.abc import Iterator

from credit_numba.errors import ArgumentError
from credit_numba.kernel.limits import KIB, MAX_THREADS, WARP_SIZE, Limits
from credit_numba.rowwise.addressing import Addressing
from credit_numba.rowwise.program import Program
from credit_numba.rowwise.schedule import CLUSTER_SIZES, Keep, Schedule
from credit_numba.rowwise.variant import HELD_VECTOR_BUCKETS, Variant, slice_vectors

# Small enough that several blocks share a multiprocessor, and one loads while another computes.
_SLICE_BYTES = 50 * KIB
_VECTORS_PER_THREAD = {"shared": 8, "registers": 4, "reread": 8}


def choose(program: Program, addressing: Addressing, width: int, limits: Limits, wanted: Schedule) -> Variant:
    """Keep the row in shared memory, in the smallest cluster that makes slices small; else reread it."""
    obstacle = None
    for variant in _candidates(program, addressing, width, limits, wanted):
        if (obstacle := variant.obstacle(width, limits)) is None:
            return variant
    raise ArgumentError(f"schedule {wanted} cannot run rows of width {width}: {obstacle}")


def _candidates(
    program: Program, addressing: Addressing, width: int, limits: Limits, wanted: Schedule
) -> Iterator[Variant]:
    keeps: list[Keep] = (
        [wanted.keep] if wanted.keep else ["shared", "reread"] if program.retained else ["reread"]
    )
    sizes = [size for size in CLUSTER_SIZES if size <= limits.max_cluster]
    row_bytes = width * (program.traffic.retained or program.traffic.least)
    enough = [size for size in sizes if row_bytes <= size * _SLICE_BYTES or size == sizes[-1]]
    for keep in keeps:
        for blocks in [wanted.cluster] if wanted.cluster else enough:
            vectors = slice_vectors(width, addressing.lanes, blocks)
            threads = wanted.threads or _threads_for(vectors, _VECTORS_PER_THREAD[keep])
            held = _bucket(-(-vectors // threads)) if keep == "registers" and program.retained else 0
            exchange = wanted.exchange or "async"
            yield Variant(program, addressing, blocks, threads, keep, exchange, held, limits.has_clusters)


def _threads_for(vectors: int, per_thread: int) -> int:
    """The power of two nearest to `per_thread` vectors each."""
    threads = WARP_SIZE
    while threads < MAX_THREADS and vectors > 1.5 * threads * per_thread:
        threads *= 2
    return threads


def _bucket(vectors: int) -> int:
    return next((bucket for bucket in HELD_VECTOR_BUCKETS if bucket >= vectors), vectors)
