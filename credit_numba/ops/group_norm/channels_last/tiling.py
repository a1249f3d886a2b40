"""How the kernels divide `[images, pixels, channels]`, and which division is predicted to be quickest.

A strip is a few neighbouring groups of one image. It is cut along the pixels into parts, one for each block,
and a thread takes the same vector of channels from every so many pixels of its part.

A held strip stays in the shared memory of one cluster, so it is read once. Otherwise each pass over it is a
launch of its own.
"""

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from credit_numba.cost.profile import Profile
from credit_numba.kernel.limits import CLUSTER_SIZES, KIB, WARP_SIZE, Limits, cluster_sizes
from credit_numba.rowwise.schedule import MAX_SPLIT, MAX_STRIP, Schedule

VECTORS_AT_ONCE = 4
_THREADS = (128, 256, 512)
_SECTOR_BYTES, _SMALLEST_COPY = 32, 4
_MOST_STRIPS = 2**31  # they are numbered in 32 bits, and a grid ends there
# These are estimates, which only rank the tilings.
_GAP_BYTES = 16  # wasted between two runs of bytes
_INSTRUCTIONS_PER_CYCLE, _HALF_SPEED_THREADS = 112, 128  # on a multiprocessor
_REDUCTION_INSTRUCTIONS, _EXCHANGE_CYCLES = 80, 1200
_UNHIDDEN = 0.7  # of the shorter of memory's time and the blocks', for a block with no neighbour
_STREAMING = 4  # neighbours that would overlap the two as well as a block that holds nothing does
_LAUNCH_SECONDS, _LARGE_CLUSTER_SECONDS = 2.5e-6, 1.5e-6  # clusters of more than 8 take longer to start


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
    def rereads(self) -> int:
        """The images that the passes read again, if the strip is not held."""
        return self.is_gradient + self.writes_image * self.inputs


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
    def blocks_per_multiprocessor(self) -> int:
        """It leaves each thread 128 registers, or 64 if it has little to keep and must hide its own loads."""
        work = self.work
        is_light = not (self.is_held or work.is_gradient or work.lanes > 2 * work.run)
        return max(1, (1024 if is_light else 512) // self.threads)

    def team(self, terms: int) -> int:
        """The lanes that add up one group's terms. With few enough, a block takes all its groups at once."""
        most = max(1, min(WARP_SIZE, self.threads // self.groups, 2 * terms - 1))
        return 1 << (most.bit_length() - 1)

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
        shapes: dict[str, tuple[tuple[int, ...], Any]] = {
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
        if one.strips(problem) >= _MOST_STRIPS:
            continue
        if can_hold:
            yield from [one._replace(parts=size, is_held=True) for size in cluster_sizes(limits)]
        # One wave of blocks, unless that would leave a thread less than a batch of loads.
        blocks = profile.multiprocessors * one.blocks_per_multiprocessor
        parts = min(blocks // one.strips(problem), problem.pixels // (one.down * VECTORS_AT_ONCE), MAX_SPLIT)
        yield one._replace(parts=wanted.split or max(1, parts))


def _seconds(problem: Problem, tiling: Tiling, profile: Profile) -> float:
    bounds = _memory_seconds(problem, tiling, profile), _block_seconds(problem, tiling, profile)
    seconds = max(bounds) + _UNHIDDEN * min(bounds) / (
        _together(problem, tiling, profile) if tiling.is_held else _STREAMING
    )
    if tiling.is_held:
        return seconds + _LAUNCH_SECONDS + _LARGE_CLUSTER_SECONDS * (tiling.cluster > 8)
    # Every block adds up the sums of all its strip's parts, before it can start.
    gathered = 16 * tiling.groups * tiling.parts**2 * tiling.strips(problem) / profile.l2_bandwidth
    loads = -(-tiling.parts // tiling.team(WARP_SIZE)) * profile.l2_latency_cycles / profile.clock_hz
    launches = len(problem.work.passes)
    return seconds + launches * _LAUNCH_SECONDS + math.comb(launches, 2) * max(gathered, loads)


def _memory_seconds(problem: Problem, tiling: Tiling, profile: Profile) -> float:
    work, itemsize = problem.work, problem.work.dtype.itemsize
    image_bytes = problem.images * problem.pixels * problem.groups * work.each * itemsize
    width = tiling.channels * itemsize
    waste = 0 if tiling.groups == problem.groups else _GAP_BYTES + _SECTOR_BYTES * bool(width % _SECTOR_BYTES)
    waste += _GAP_BYTES * (waste > 0 and width <= _SECTOR_BYTES)  # memory is read two sectors at a time
    rereads = 0 if tiling.is_held else work.rereads
    is_cached = image_bytes * work.inputs <= profile.l2_bytes / 2
    per_byte = (work.inputs + work.writes_image) / profile.copy_bandwidth
    per_byte += rereads / (profile.l2_bandwidth if is_cached else profile.copy_bandwidth)
    return image_bytes * (1 + waste / width) * per_byte


def _together(problem: Problem, tiling: Tiling, profile: Profile) -> int:
    """The blocks that fit on a multiprocessor."""
    fitting = profile.shared_bytes_per_multiprocessor // (tiling.shared_bytes(problem.pixels) + KIB)
    return max(1, min(fitting, tiling.blocks_per_multiprocessor))


def _block_seconds(problem: Problem, tiling: Tiling, profile: Profile) -> float:
    """Of the busiest multiprocessor's instructions and waits."""
    work, cluster = problem.work, profile.by_cluster_size[CLUSTER_SIZES.index(tiling.cluster)]
    together = _together(problem, tiling, profile)
    clusters = tiling.strips(problem) * tiling.parts // tiling.cluster
    resident = max(1, cluster.multiprocessors * together // tiling.cluster)
    sharing = min(together, -(-clusters * tiling.cluster // cluster.multiprocessors))

    steps, silu = tiling.steps(problem.pixels), work.has_silu * (7 + 3 * work.is_gradient)
    per_element = 4 + (len(work.passes) - 1) * (5 + 2 * work.is_gradient + silu)
    per_thread = (
        steps * work.lanes * per_element + work.inputs * _REDUCTION_INSTRUCTIONS * work.lanes / work.run
    )
    issue = per_thread * (sharing * tiling.threads + _HALF_SPEED_THREADS) / _INSTRUCTIONS_PER_CYCLE
    waits = 1 if tiling.is_held else len(work.passes) * steps / VECTORS_AT_ONCE
    idle = waits * profile.memory_latency_cycles + work.inputs * (_EXCHANGE_CYCLES + cluster.barrier_cycles)
    return -(-clusters // resident) * max(issue, issue / sharing + idle) / profile.clock_hz
