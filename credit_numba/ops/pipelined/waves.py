"""Predicts a pipelined op's time by counting waves of blocks."""

import functools
import heapq
import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from credit_numba.cost.profile import Profile
from credit_numba.kernel.limits import CLUSTER_SIZES
from credit_numba.matmul.attention import KEYS, QUERIES
from credit_numba.matmul.attention_stage import Heads
from credit_numba.matmul.stage import SHARING_ROWS, Shape
from credit_numba.matmul.variant import FILTER_SIDE, K_TILE, Tiling
from credit_numba.ops.pipelined.candidates import TILE_ROW_BYTES, blocks_per_multiprocessor
from credit_numba.ops.pipelined.workload import Choice, Workload

# `python -m bench pipelines --fit` writes it.
CONSTANTS_PATH = Path(__file__).with_suffix(".json")
_PRODUCTS_PER_CYCLE = 2048  # on one of an H100's multiprocessors, from NVIDIA's 989 TFLOPS
_GROUP_ROWS = 64  # of a warpgroup
_ATTENTION_BLOCKS = 2  # on a multiprocessor, which their registers decide


class Constants(NamedTuple):
    """Fitted, from these first guesses."""

    # Multiples of the time at a peak rate
    multiplying: float = 1.1
    busy_gpu: float = 0.2  # more with every multiprocessor at work, since the clock drops
    warpgroup: float = 0.05  # and for each of a block's warpgroups
    l2: float = 0.8
    split_l2: float = 0.2  # more if neighbouring blocks are splits, which share no operand
    memory: float = 1.1
    many_streams: float = 0.1  # more with every multiprocessor loading
    split_streams: float = 0.05  # and with each row of weights read in several places
    # Cycles for each row of a k tile
    weight_row: float = 1.5
    input_row: float = 1.5
    shared_row: float = 0.5  # each time that it is written to or read from shared memory
    # Cycles
    k_tile: float = 200
    load_latency: float = 1200
    block: float = 2500
    patch_block: float = 2000  # in its place, with patches
    launch: float = 2000
    writing: float = 0.1  # for each element of a tile
    splitting: float = 4000
    adding: float = 0.1  # for each element of each split
    exchanging: float = 1300  # in their place, if the splits are a cluster
    sending: float = 0.15  # for each element
    attention_block: float = 5000
    key_tile: float = 2500
    shared_key_tile: float = 3000  # with two blocks to a multiprocessor
    sharpness: float = 6  # of the soft maximum over a k tile's limits
    # Multiples of a k tile's time, with patches: where three warpgroups hide each other's gathers, and else
    tall_patch: float = 1
    short_patch: float = 1.2
    # With semaphores
    overlapped_key_tile: float = 2500  # cycles
    semaphore: float = 1500  # cycles in each block
    out_of_step: float = 1.02  # a multiple: blocks that drift apart share less of what they load


@functools.cache
def fitted(family: str) -> Constants:
    return Constants(**json.loads(CONSTANTS_PATH.read_text())[family])


def family_of(workload: Workload) -> str:
    """Each has its own constants: a convolution rereads its input, and has short blocks."""
    return "convolutions" if workload.first.image else "products"


def blocks_of(shape: Shape, tiling: Tiling) -> int:
    return math.prod(tiling.tiles(shape.m, shape.n)) * tiling.splits


class Model(NamedTuple):
    """Its times are in cycles of the profile's clock."""

    profile: Profile
    k: Constants

    def places(self, tiling: Tiling) -> int:
        usable = self.profile.by_cluster_size[CLUSTER_SIZES.index(tiling.cluster)].multiprocessors
        return usable * blocks_per_multiprocessor(tiling, self.profile)

    def wave(self, shape: Shape, tiling: Tiling, blocks: int, band: int) -> float:
        """Of this many blocks, running together. Those in `band` rows share their weights."""
        (profile, k), (rows, columns, splits, stages, patches, band_rows, is_clustered) = self, tiling
        sharing, area = -(-blocks // profile.multiprocessors), rows * columns
        real_rows, busy = min(rows, shape.m), min(1, blocks / profile.multiprocessors)
        distinct_weights = min(-(-shape.n // columns) * splits, blocks / -(-min(band, shape.m) // rows))
        bytes_to_cycles = TILE_ROW_BYTES * profile.clock_hz
        loaded_rows = band_rows / FILTER_SIDE if patches else rows  # a patch serves every tap
        groups, l2 = rows // _GROUP_ROWS, k.l2 + k.split_l2 * (splits > 1)
        limits = (
            sharing
            * area
            * K_TILE
            / _PRODUCTS_PER_CYCLE
            * (k.multiplying + k.busy_gpu * busy + k.warpgroup * groups),
            sharing * (loaded_rows * k.input_row + columns * k.weight_row),
            blocks * (min(loaded_rows, real_rows) + columns) * bytes_to_cycles / profile.l2_bandwidth * l2,
            distinct_weights
            * columns
            * bytes_to_cycles
            / profile.read_bandwidth
            * (k.memory + k.many_streams * busy + k.split_streams * (splits > 1)),
            sharing * (loaded_rows + columns + groups * (_GROUP_ROWS + columns)) * k.shared_row,
            k.load_latency / (stages - 1),
            k.k_tile,
        )
        k_tile = sum([limit**k.sharpness for limit in limits]) ** (1 / k.sharpness)
        if patches:
            k_tile *= k.tall_patch if groups > 2 else k.short_patch
        adding = k.splitting + k.adding * (splits + sharing) * real_rows * columns if splits > 1 else 0
        if is_clustered:
            adding = k.exchanging + k.sending * real_rows * columns
        unit = shape.taps if patches else 1
        return (
            -(-shape.k_tiles // (splits * unit)) * unit * k_tile
            + (k.patch_block if patches else k.block)
            + sharing * real_rows * columns * k.writing
            + adding
        )

    def product(self, shape: Shape, tiling: Tiling) -> float:
        full, rest = divmod(blocks_of(shape, tiling), places := self.places(tiling))
        last = self.wave(shape, tiling, rest, SHARING_ROWS) if rest else 0
        return self.k.launch + (full * self.wave(shape, tiling, places, SHARING_ROWS) if full else 0) + last

    def _attention_block(self, heads: Heads, last_row: int, key_tile: float) -> float:
        return self.k.attention_block + (last_row % heads.tokens // KEYS + 1) * key_tile

    def attention(self, rows: int, heads: Heads) -> float:
        waves = -(-rows // QUERIES) * heads.number / (self.profile.multiprocessors * _ATTENTION_BLOCKS)
        longest = self._attention_block(heads, heads.tokens - 1, self.k.key_tile)
        typical = self._attention_block(heads, heads.tokens // 2, self.k.shared_key_tile)
        return self.k.launch + (longest**3 + (waves * typical) ** 3) ** (1 / 3)

    def in_order(self, workload: Workload, choice: Choice) -> float:
        between = self.attention(workload.first.m, workload.heads) if workload.heads else 0
        return (
            self.product(workload.first, choice.first)
            + between
            + self.product(workload.second, choice.second)
        )

    def overlapped(self, workload: Workload, choice: Choice) -> float:
        """Each block takes the first place to come free, and holds it while it waits for its rows."""
        rows, (first, second, _, heads) = workload.first.m, workload
        stages = [
            self._product_blocks(first, choice.first, choice),
            self._product_blocks(second, choice.second, choice),
        ]
        if heads:
            stages.insert(1, self._attention_blocks(rows, heads, choice))
        free, ready = [0.0] * min(self.places(choice.first), self.places(choice.second)), [0.0]
        reach = first.image[1] + 1 if first.image else 0
        for number, blocks in enumerate(stages):
            finished = [0.0] * -(-rows // QUERIES)
            for top, bottom, cycles in blocks:
                earliest = (
                    top // heads.tokens * heads.tokens if heads and number == 1 else max(0, top - reach)
                )
                start = max(
                    free[0], max(ready[earliest // QUERIES : (bottom + reach) // QUERIES + 1], default=0)
                )
                heapq.heapreplace(free, end := start + cycles + self.k.semaphore)
                for part in range(top // QUERIES, bottom // QUERIES + 1):
                    finished[part] = max(finished[part], end)
            ready = finished
        return self.k.launch + max(free) * self.k.out_of_step

    def _product_blocks(
        self, shape: Shape, tiling: Tiling, choice: Choice
    ) -> Iterator[tuple[int, int, float]]:
        """Each block's first and last row and its time, in the order in which they start."""
        together = min(blocks_of(shape, tiling), self.places(tiling))
        (rows, columns), height = tiling.tiles(shape.m, shape.n), choice.band_height(tiling.rows)
        for band in range(0, rows, height):
            tops = range(band * tiling.rows, min(rows, band + height) * tiling.rows, tiling.rows)
            cycles = self.wave(
                shape, tiling, together, SHARING_ROWS if shape.image else len(tops) * tiling.rows
            )
            spans = [
                (top, min(top + tiling.rows, shape.m) - 1, cycles)
                for top in tops
                for _ in range(tiling.splits)
            ]
            yield from spans * columns

    def _attention_blocks(self, rows: int, heads: Heads, choice: Choice) -> Iterator[tuple[int, int, float]]:
        """The blocks that share a multiprocessor count as one."""
        height = choice.band_height(QUERIES) * QUERIES
        for band in range(0, rows, height):
            for top in reversed(range(band, min(rows, band + height), QUERIES)):
                bottom = min(top + QUERIES, rows) - 1
                cycles = self._attention_block(heads, bottom, self.k.overlapped_key_tile)
                yield from [(top, bottom, cycles)] * -(-heads.number // _ATTENTION_BLOCKS)
