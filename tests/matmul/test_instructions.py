"""Layouts as the PTX ISA states them, apart from the kernel, in which two mistakes could cancel."""

import numpy as np
import pytest
from numba import cuda, float32, uint32

import credit_numba as credit
from credit_numba.intrinsics import fence, mbarrier, warp_matrix, warpgroup
from credit_numba.intrinsics.convert import FLOAT16
from credit_numba.intrinsics.definition import macro
from credit_numba.intrinsics.fragments import zeros
from credit_numba.intrinsics.tensor_map import shared_address
from credit_numba.intrinsics.views import dynamic_shared
from credit_numba.matmul.variant import WORD, Tiling
from tests.matmul.support import multiplied, small_integers

GROUP, IN_GROUP = np.divmod(np.arange(32)[:, None], 4)


@pytest.mark.parametrize("transposed", [False, True])
def test_ldmatrix(backend, transposed):
    @credit.jit
    def load(rows, order, out):
        words, lane = cuda.shared.array(128, uint32, alignment=16), cuda.threadIdx.x
        for word in range(4):
            words[4 * lane + word] = rows[lane, word]
        cuda.syncthreads()
        for matrix, register in enumerate(warp_matrix.load_matrices(words, 4 * order[lane], transposed)):
            out[lane, matrix] = register

    rows, order = np.arange(256, dtype=np.uint16).reshape(32, 8), np.random.default_rng(0).permutation(32)
    load[1, 32](rows.view(np.uint32), order, out := np.zeros((32, 4), np.uint32))
    i = np.arange(8)
    row, column = (GROUP, 2 * IN_GROUP + i % 2)[:: -1 if transposed else 1]
    np.testing.assert_array_equal(out.view(np.uint16), rows[order[8 * (i // 2) + row], column])


def test_mma_sync(backend):
    product = macro(lambda sums, a, b: warp_matrix.multiply(sums, a, b, FLOAT16))

    @credit.jit
    def multiply(lefts, rights, out):
        a, b, one = lefts[cuda.threadIdx.x], rights[cuda.threadIdx.x], float32(1)
        for at, value in enumerate(product((one, one, one, one), (a[0], a[1], a[2], a[3]), (b[0], b[1]))):
            out[cuda.threadIdx.x, at] = value

    (a, b), i, j = small_integers(16, 8, 16, np.float16), np.arange(8), np.arange(4)
    lefts = a[GROUP + 8 * (i // 2 % 2), 2 * IN_GROUP + i % 2 + 8 * (i // 4)]
    rights = b[GROUP, 2 * IN_GROUP + j % 2 + 8 * (j // 2)]
    multiply[1, 32](lefts.view(np.uint32), rights.view(np.uint32), out := np.zeros((32, 4), np.float32))
    np.testing.assert_array_equal(out, (a @ b.T + 1)[GROUP + 8 * (j // 2), 2 * IN_GROUP + j % 2])


def run_wgmma(fences=True, pending=0, proxy_fence=True):
    """The second step of k, for 64 rows of `a` and 16 of `b`."""

    @macro
    def aligned_tiles():
        start = -shared_address(dynamic_shared(0, (1,), WORD, "start")) & 1023
        return dynamic_shared(start, (80 * 32,), WORD, "tiles")

    @macro
    def product(tiles):
        a = warpgroup.describe(tiles) + 2
        sums = warpgroup.multiply(warpgroup.fence(zeros(8)) if fences else zeros(8), a, a + 512, FLOAT16)
        warpgroup.commit()
        return warpgroup.wait(sums, pending)

    @credit.jit
    def multiply(words, out):
        tiles = aligned_tiles()
        for at in range(cuda.threadIdx.x, len(words), 128):
            tiles[at] = words[at]
        if proxy_fence:
            fence.proxy_async()
        cuda.syncthreads()
        sums = product(tiles)
        for at in range(8):
            out[cuda.threadIdx.x, at] = sums[at]

    a, b = small_integers(64, 16, 64, np.float16)
    chunks, row = np.concatenate([a, b]).reshape(80, 8, 8), np.arange(80)[:, None]
    words, out = chunks[row, np.arange(8) ^ row % 8].view(np.uint32).ravel(), np.zeros((128, 8), np.float32)
    multiply[1, 128, 0, 1024 + words.nbytes](words, out)
    return out, a[:, 16:32] @ b[:, 16:32].T


def test_wgmma(backend):
    (out, expected), i, warp = run_wgmma(), np.arange(8), np.arange(4)[:, None, None]
    rows, columns = 16 * warp + GROUP + 8 * (i // 2 % 2), 8 * (i // 4) + 2 * IN_GROUP + i % 2
    np.testing.assert_array_equal(out.reshape(4, 32, 8), expected[rows, columns])


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ({"fences": False}, "no fence before it"),
        ({"pending": 1}, "read before their wait"),
        ({"proxy_fence": False}, "no proxy fence"),
    ],
)
def test_misused_wgmma_is_reported(mistake, message):
    with credit.simulate(), pytest.raises(credit.RaceError, match=message):
        run_wgmma(**mistake)


def test_a_stage_freed_before_its_products_end_races(monkeypatch):
    wait = warpgroup.wait
    monkeypatch.setattr(warpgroup, "wait", lambda sums, pending: wait(sums, 2 * pending))
    with credit.simulate(), pytest.raises(credit.RaceError, match=r"(?s)data race on ring.*wgmma by"):
        multiplied(*small_integers(8, 8, 192, np.float16), Tiling(64, 64, stages=2))


def test_a_product_that_skips_the_wait_for_its_tile_races(monkeypatch):
    monkeypatch.setattr(mbarrier, "wait", lambda *arguments: None)
    with credit.simulate(), pytest.raises(credit.RaceError, match=r"(?s)data race.*wgmma by"):
        multiplied(*small_integers(8, 8, 64, np.float16), Tiling(64, 64))
