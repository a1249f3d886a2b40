"""Two products on separate streams, ordered only by a counter for each row tile."""

import numpy as np
import pytest
from numba import cuda

import credit_numba as credit
from credit_numba.dispatch.placement import select_backend
from credit_numba.matmul.launch import Matmul
from credit_numba.matmul.variant import Hooks, Tiling
from tests.matmul.support import assert_is_product, buffers, multiplied, normal

PATHS = pytest.mark.parametrize("portable", [False, True], ids=["wgmma", "mma.sync"])


@credit.jit(device=True)
def post(context, row_tile, column_tile):
    credit.memory.add_release(context[0], row_tile, 1)


@credit.jit(device=True)
def wait_for_row(context, row_tile, k_tile):
    while credit.memory.load_acquire(context[0], row_tile) < 2:
        pass


def run_chain(portable, consumer_hooks):
    (x, w1), w2 = normal(9, 72, 8 if portable else 72, np.float16), normal(9, 8, 72, np.float16)[1]
    hidden, y = np.full((9, 72), np.nan, np.float16), np.full((9, 8), np.nan, np.float16)
    context = buffers(posts := np.zeros(1, np.uint32))
    stages = [
        (buffers(hidden, w2, y), Tiling(64, 64), consumer_hooks),
        (buffers(x, w1, hidden), Tiling(64, 64, splits=1 if portable else 2), Hooks(after_writing=post)),
    ]
    with credit.simulate() as device:
        for matrices, tiling, hooks in stages:
            product = Matmul(
                select_backend({}), *matrices, tiling, hooks=hooks, context=context, portable=portable
            )
            product(*matrices, context, stream=device.stream())
    assert posts[0] == 2
    assert_is_product(hidden, x, w1)
    assert_is_product(y, hidden, w2)


@PATHS
def test_a_consumer_that_waits_may_start_first(portable):
    run_chain(portable, Hooks(before_reading_a=wait_for_row))


@PATHS
def test_a_consumer_that_does_not_wait_races(portable):
    with pytest.raises(credit.RaceError, match="data race"):
        run_chain(portable, Hooks())


@pytest.mark.parametrize(("period", "expected"), [(2, [0, 2, 3, 4]), (None, [0, 3])])
def test_each_split_waits_at_its_first_k_tile_and_then_once_a_period(backend, period, expected):
    @credit.jit(device=True)
    def count(context, row_tile, k_tile):
        context[0][k_tile] += 1

    hooks, calls = Hooks(before_reading_a=count, k_tiles_per_wait=period), np.zeros(5, np.int64)
    multiplied(*normal(1, 8, 320, np.float16), Tiling(64, 64, splits=2), hooks=hooks, context=(calls,))
    assert np.repeat(np.arange(5), calls).tolist() == expected


def test_a_hook_chooses_the_tile(backend):
    a, w = normal(65, 8, 72, np.float16)

    @credit.jit(device=True)
    def upside_down(context):
        return 1 - cuda.blockIdx.x, 0, 0

    @credit.jit(device=True)
    def note_block(context, row_tile, column_tile):
        context[0][row_tile] = cuda.blockIdx.x

    hooks, blocks = Hooks(tile=upside_down, after_writing=note_block), np.full(2, -1)
    assert_is_product(multiplied(a, w, Tiling(64, 64), hooks=hooks, context=(blocks,)), a, w)
    assert blocks.tolist() == [1, 0]
