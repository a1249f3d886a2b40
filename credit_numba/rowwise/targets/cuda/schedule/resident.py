"""Schedules that keep a split row on chip, in clusters that are all resident together."""

from collections.abc import Iterator

from credit_numba.cost.occupancy import CLUSTERED_BLOCKS_PER_MULTIPROCESSOR
from credit_numba.cost.profile import Profile
from credit_numba.kernel.limits import CLUSTER_SIZES, KIB
from credit_numba.rowwise.frontend.arguments import Role
from credit_numba.rowwise.schedule import MAX_SPLIT, Schedule
from credit_numba.rowwise.targets.cuda.schedule.candidates import Problem, either
from credit_numba.rowwise.targets.cuda.schedule.memory import shared_bytes
from credit_numba.rowwise.targets.cuda.schedule.variant import Variant

# Blocks on a multiprocessor, and their threads.
_SHAPES = ((1, 1024), (2, 512), (4, 256))
# Of a block that has its part in registers, and of a thread. With half as much again, it spills.
_HOLDING_THREADS, _HELD_BYTES = 512, 256
_BESIDE_TILES = 3 * KIB  # the driver's own shared memory, slots and padding


def proposals(problem: Problem, profile: Profile, wanted: Schedule) -> Iterator[Schedule]:
    """For each size of block, the fewest parts that hold the row. Then those that are held in registers."""
    kept = problem.program.reread(Role.ROW)
    nbytes = problem.width * problem.program.bytes_per_element(kept)
    for blocks, threads in _SHAPES:
        room = profile.shared_bytes_per_multiprocessor // blocks - _BESIDE_TILES
        for cluster in either(wanted.cluster, (1, 2)):
            if 1 < (split := -(-nbytes // (cluster * room))) <= MAX_SPLIT:
                size = wanted.threads or threads
                yield Schedule(cluster, size, "shared", wanted.exchange, 1, split, len(kept))
    threads = wanted.threads or _HOLDING_THREADS
    # The compiler widens a held row. As many rows as fit share out all the multiprocessors.
    widened = problem.width * sum(max(4, problem.program.inputs[at].dtype.itemsize) for at in kept)
    rows = profile.multiprocessors // max(2, -(-widened // (threads * _HELD_BYTES)))
    if kept and rows and wanted.cluster in (None, 1):
        yield Schedule(
            1, threads, "registers", wanted.exchange, 1, profile.multiprocessors // rows, len(kept)
        )


def clusters(variant: Variant, problem: Problem, profile: Profile) -> int:
    """How many fit on the GPU."""
    by_shared_memory = profile.shared_bytes_per_multiprocessor // (shared_bytes(variant, problem.sizes) + KIB)
    blocks = min(variant.bounded_blocks, by_shared_memory, CLUSTERED_BLOCKS_PER_MULTIPROCESSOR)
    usable = profile.by_cluster_size[CLUSTER_SIZES.index(variant.blocks)].multiprocessors
    return blocks * usable // variant.blocks


def shortage(variant: Variant, clusters: int) -> str | None:
    """Why a row's parts cannot all run at once on a GPU that holds so many clusters."""
    if clusters >= variant.split:
        return None
    return (
        f"a row's {variant.split} clusters must all run at once, and the GPU holds {clusters}; "
        'use a smaller split, fewer threads, or keep="reread"'
    )
