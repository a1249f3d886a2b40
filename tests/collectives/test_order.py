"""Scans, histograms, selection and sorting across threads."""

import numpy as np
import pytest
from numba import cuda, int32

import credit_numba as credit
from credit_numba.collectives.reduce import sync_block
from credit_numba.collectives.sort import Entries, Sorters, bitonic_sort
from credit_numba.errors import ArgumentError
from credit_numba.intrinsics.bits import philox
from credit_numba.intrinsics.convert import INT32
from credit_numba.intrinsics.definition import macro
from credit_numba.intrinsics.views import length
from tests.support.compare import BFLOAT16

pytestmark = pytest.mark.usefixtures("backend", "assembled_once")


@credit.jit(device=True)
def compose(first, then):
    return first[0] * then[0] % 1009, (first[1] * then[0] + then[1]) % 1009


@pytest.mark.parametrize("scope", ["warp", "block", "cluster"])
def test_scans_follow_thread_order(scope):
    group = getattr(credit, scope)

    @credit.jit(cluster=2)
    def scan(maps, out):
        thread = cuda.threadIdx.x + cuda.blockDim.x * cuda.threadIdx.y
        for repeat in range(2):  # the second round reuses the scratch of the first
            own, mine = maps[repeat, cuda.blockIdx.x, thread], out[repeat, cuda.blockIdx.x, thread]
            mine[0], mine[1] = group.scan((own[0], own[1]), compose)
            mine[2] = group.cumsum(own[0] > 500)

    for block in [(64, 1), (11, 3), (5, 1)]:
        threads = block[0] * block[1]
        maps = np.random.default_rng(0).integers(1, 1009, (2, 2, threads, 2))
        out = np.zeros((2, 2, threads, 3), np.int64)
        scan[2, block](maps, out)
        for repeat, number, thread in np.ndindex(2, 2, threads):
            if {"warp": thread % 32, "block": thread, "cluster": thread + number}[scope] == 0:
                slope, offset, count = 1, 0, 0
            a, b = maps[repeat, number, thread]
            slope, offset, count = slope * a % 1009, (offset * a + b) % 1009, count + (a > 500)
            assert out[repeat, number, thread].tolist() == [slope, offset, count]


def test_a_histogram_reaches_every_block():
    @credit.jit(cluster=4)
    def count(bins, out):
        counts = cuda.shared.array(50, int32)
        for repeat in range(2):
            credit.cluster.histogram(bins[repeat, cuda.blockIdx.x], counts)
            for at in range(cuda.threadIdx.x, 50, cuda.blockDim.x):
                out[repeat, cuda.blockIdx.x, at] = counts[at]

    bins, out = np.random.default_rng(0).integers(-3, 55, (2, 4, 33)), np.zeros((2, 4, 50), np.int32)
    count[4, 7](bins, out)
    for given, counts in zip(bins, out, strict=True):
        expected = np.bincount(given[(given >= 0) & (given < 50)], minlength=50)
        np.testing.assert_array_equal(counts, [expected] * 4)


@credit.jit(cluster=2)
def select(values, ranks, out):
    start, count = credit.cluster.row_slice(len(values))
    for at in range(len(ranks)):
        found = credit.cluster.select(values[start : start + count], ranks[at])
        if cuda.grid(1) == at:
            out[at] = found


@pytest.mark.parametrize("dtype", [np.float32, np.float64, BFLOAT16, np.int64, np.uint8])
def test_selection(dtype):
    values = np.random.default_rng(0).standard_normal(70) * 50
    if np.dtype(dtype).kind in "iu":
        values = np.concatenate(
            [abs(values).astype(dtype), np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)]
        )
    else:
        values = np.concatenate([values, [np.inf, -np.nan, -np.inf, 0, -0.0]]).astype(dtype)
    ranks = np.array([0, 1, 35, -2, -1])
    select[2, 9](values, ranks, out := np.zeros(len(ranks), dtype))
    np.testing.assert_array_equal(out.astype(float), np.sort(values.astype(float))[ranks])


def test_a_rank_outside_the_values():
    with credit.simulate(), pytest.raises(ArgumentError, match="rank is outside"):
        select[2, 4](np.ones(3, np.float32), np.array([3]), np.zeros(1, np.float32))


def test_sorting_pairs_of_any_length():
    @macro
    def sort(keys, ties, thread):
        def store(at, entry):
            keys[at], ties[at] = entry

        entries = Entries(length(keys), [INT32] * 2, None, lambda at: (keys[at], ties[at]), store)
        bitonic_sort(entries, Sorters(0, 1, thread, 8, sync_block))

    @credit.jit
    def kernel(keys, ties):
        sort(keys, ties, cuda.threadIdx.x)

    for size in (1, 15, 16, 17, 64, 300, 513):
        keys = np.random.default_rng(size).integers(-9, 9, size, np.int32)
        expected = np.argsort(keys, stable=True)
        kernel[1, 8](keys, order := np.arange(size, dtype=np.int32))
        np.testing.assert_array_equal(order, expected)


def test_philox_gives_the_published_words():
    @credit.jit
    def draw(given, out):
        out[0], out[1] = philox(given[0], given[1], given[2])

    # Random123's known answer for the digits of pi: the key, and then the counter.
    given = np.array([0xA4093822, 0x299F31D0, 0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344], np.uint32)
    draw[1, 1](given.view(np.int64), out := np.zeros(2, np.int64))
    assert out.view(np.uint32).tolist() == [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1]
