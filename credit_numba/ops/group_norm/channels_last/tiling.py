"""How the kernels divide `[images, pixels, channels]`, and which division is predicted to be quickest.

A strip is a few neighbouring groups of one image. It is cut along the pixels into parts, one for each block,
and a thread takes the same vector of channels from every so many pixels of its part.

A held strip stays in the shared memory of one cluster, so it is read once. Otherwise each pass over it is a
launch of its own.
"""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from credit_numba.cost.profile import Profile
from credit_numba.kernel.limits import CLUSTER_SIZES, KIB, WARP_SIZE, Limits, cluster_sizes
from credit_numba.rowwise.schedule import MAX_SPLIT, MAX_STRIP, Schedule

VECTORS_AT_ONCE = 4
_THREADS = (128, 256, 512)
_SECTOR_BYTES, _SMALLEST_COPY = 32, 4
# Estimates, for ranking only. A gap between two runs of bytes wastes about this many, and so much of a
# multiprocessor's 128 instructions a cycle is reached.
_GAP_BYTES, _INSTRUCTIONS_PER_CYCLE = 16, 80
_REDUCTION_CYCLES, _LAUNCH_SECONDS = 1200, 2.5e-6


class Work(NamedTuple):
    """What the kernels compute."""

    dtype: np.dtype
    each: int  # channels in a group
    lanes: int  # channels in a vector
    has_silu: bool
    is_gradient: bool
    writes_image: bool  # the result, or the gradient of `x`
    sums: tuple[str, ...]  # the parameters whose gradients it adds up

    @property
    def run(self) -> int:
        """Each aligned run of this many lanes lies in one group."""
        return math.gcd(self.each, self.lanes)

    @property
    def inputs(self) -> int:
        return 1 + self.is_gradient

    @property
    def passes(self) -> tuple[str, ...]:
        return ("moments", *["sums"] * self.is_gradient, *["write"] * self.writes_image)

    @property
    def threads_per_multiprocessor(self) -> int:
        """It leaves each 64 registers, or 128 for those that have more to keep."""
        return 512 if self.is_gradient or self.lanes > 2 * self.run else 1024


class Problem(NamedTuple):
    work: Work
    images: int
    pixels: int
    groups: int


class Tiling(NamedTuple):
    work: Work
    groups: int  # in a strip
    threads: int
    parts: int
    is_held: bool

    @property
    def channels(self) -> int:
        return self.groups * self.work.each

    @property
    def across(self) -> int:
        """Threads side by side in one pixel."""
        return self.channels // self.work.lanes

    @property
    def down(self) -> int:
        """Pixels that a block takes at once. Any threads beyond those are idle."""
        return self.threads // self.across

    @property
    def table_rows(self) -> int:
        """A block's sums have one row for each warp, or for each pixel if that is wider."""
        return self.threads // max(self.across, WARP_SIZE)

    @property
    def cluster(self) -> int:
        return self.parts if self.is_held else 1

    @property
    def schedule(self) -> Schedule:
        return Schedule(
            cluster=self.cluster,
            threads=self.threads,
            keep="shared" if self.is_held else "reread",
            split=1 if self.is_held else self.parts,
            strip=1 << (self.groups - 1).bit_length() if self.groups > 1 else None,
            rows_per_block=1 if self.groups == 1 else None,
        )

    def strips(self, problem: Problem) -> int:
        return problem.images * problem.groups // self.groups

    def span(self, pixels: int) -> int:
        """The pixels in a part."""
        return -(-pixels // self.parts)

    def steps(self, pixels: int) -> int:
        """The most vectors that a thread takes."""
        return -(-self.span(pixels) // self.down)

    def arrays(self) -> dict[str, tuple[int, tuple[int, ...], np.dtype]]:
        """The offset, shape and dtype of each array in shared memory. The held vectors come last."""
        work, rows, offset, placed = self.work, self.table_rows, 0, {}
        shapes = {
            "run_sums": ((2, rows, self.channels // work.run), np.float64),
            "channel_sums": ((len(work.sums), rows, self.channels), np.float32),
            "block_sums": ((4 * self.is_held, self.groups, 3), np.float64),
            "statistics": ((6, self.groups), np.float32),
            "vectors": ((0,), work.dtype),
        }
        for name, (shape, dtype) in shapes.items():
            placed[name] = offset, shape, np.dtype(dtype)
            offset += -(-math.prod(shape) * np.dtype(dtype).itemsize // 128) * 128
        return placed

    def shared_bytes(self, pixels: int) -> int:
        work = self.work
        held = self.steps(pixels) * work.inputs * self.threads * work.lanes * work.dtype.itemsize
        return self.arrays()["vectors"][0] + held * self.is_held


def ranking(
    problem: Problem, profile: Profile, limits: Limits, wanted: Schedule
) -> list[tuple[Tiling, float]]:
    """The tilings that fit the GPU and `wanted`, with their predicted seconds, quickest first."""
    legal = [
        (each, _seconds(problem, each, profile))
        for each in _tilings(problem, profile, limits, wanted)
        if each.shared_bytes(problem.pixels) <= limits.shared_bytes and _matches(each.schedule, wanted)
    ]
    return sorted(legal, key=lambda pair: pair[1])


def _matches(schedule: Schedule, wanted: Schedule) -> bool:
    return all(value in (None, getattr(schedule, name)) for name, value in vars(wanted).items())


def _tilings(problem: Problem, profile: Profile, limits: Limits, wanted: Schedule) -> Iterator[Tiling]:
    work = problem.work
    counts = {problem.groups, *[2**power for power in range(MAX_STRIP.bit_length())]}
    can_hold = limits.capability >= (8, 0) and work.lanes * work.dtype.itemsize >= _SMALLEST_COPY
    for groups, threads in itertools.product(
        sorted(counts), [wanted.threads] if wanted.threads else _THREADS
    ):
        one = Tiling(work, groups, threads, 1, False)
        if problem.groups % groups or one.channels % work.lanes or one.across > threads or groups > MAX_STRIP:
            continue
        if can_hold:
            yield from [one._replace(parts=size, is_held=True) for size in cluster_sizes(limits)]
        # One wave of blocks, unless that would leave a thread less than a batch of loads.
        blocks = profile.multiprocessors * max(1, work.threads_per_multiprocessor // threads)
        parts = min(blocks // one.strips(problem), problem.pixels // (one.down * VECTORS_AT_ONCE), MAX_SPLIT)
        yield one._replace(parts=wanted.split or max(1, parts))


def _seconds(problem: Problem, tiling: Tiling, profile: Profile) -> float:
    work, itemsize = problem.work, problem.work.dtype.itemsize
    image_bytes = problem.images * problem.pixels * problem.groups * work.each * itemsize
    width = tiling.channels * itemsize
    waste = 0 if tiling.groups == problem.groups else _GAP_BYTES + _SECTOR_BYTES * bool(width % _SECTOR_BYTES)
    reread = (work.is_gradient + work.writes_image * work.inputs) * (not tiling.is_held)
    is_cached = image_bytes * work.inputs <= profile.l2_bytes / 2
    memory = (
        (1 + waste / width)
        * image_bytes
        * (
            (work.inputs + work.writes_image) / profile.copy_bandwidth
            + reread / (profile.l2_bandwidth if is_cached else profile.copy_bandwidth)
        )
    )

    cluster = profile.by_cluster_size[CLUSTER_SIZES.index(tiling.cluster)]
    fitting = profile.shared_bytes_per_multiprocessor // (tiling.shared_bytes(problem.pixels) + KIB)
    together = max(1, min(fitting, work.threads_per_multiprocessor // tiling.threads))
    clusters = tiling.strips(problem) * tiling.parts // tiling.cluster
    resident = max(1, cluster.multiprocessors * together // tiling.cluster)
    sharing = min(together, -(-clusters * tiling.cluster // cluster.multiprocessors))

    # The cycles of one block's part, on a multiprocessor that it shares with the others there.
    steps, silu = tiling.steps(problem.pixels), work.has_silu * (5 + 4 * work.is_gradient)
    per_element = 4 + (len(work.passes) - 1) * (4 + 2 * work.is_gradient + silu)
    issue = steps * tiling.threads * work.lanes * per_element / _INSTRUCTIONS_PER_CYCLE
    issue *= max(sharing, 256 / tiling.threads)  # it takes about eight warps to keep one busy
    waits = 1 if tiling.is_held else len(work.passes) * steps / VECTORS_AT_ONCE
    groups_per_warp = -(-tiling.groups * WARP_SIZE // tiling.threads)
    gather = 0 if tiling.is_held else -(-tiling.parts // WARP_SIZE) * profile.l2_latency_cycles
    exchanges = work.inputs * ((_REDUCTION_CYCLES + gather) * groups_per_warp + cluster.barrier_cycles)
    idle = waits * profile.memory_latency_cycles + exchanges
    on_chip = -(-clusters // resident) * max(issue, issue / sharing + idle) / profile.clock_hz
    launches = 1 if tiling.is_held else len(work.passes)
    return max(memory, on_chip) + 0.2 * min(memory, on_chip) + launches * _LAUNCH_SECONDS
