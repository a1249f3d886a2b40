"""Each `numba.cuda` call against NumPy. On a GPU these tests show that the expectations are right."""

import math

import numpy as np
import pytest
from numba import cuda, float32, int32, uint32
from numba.cuda import libdevice

import credit_numba as credit

FULL = 0xFFFFFFFF
LANES = np.arange(32)


def bits(lanes):
    return sum(1 << int(lane) for lane in np.flatnonzero(lanes))


def test_indices(run):
    @credit.jit(cluster=(2, 1, 2))
    def record(out):
        x, y, z = cuda.grid(3)
        out[x, y, z, 0] = cuda.threadIdx.x + 10 * cuda.threadIdx.y + 100 * cuda.threadIdx.z
        out[x, y, z, 1] = cuda.blockIdx.x + 10 * cuda.blockIdx.y + 100 * cuda.blockIdx.z
        out[x, y, z, 2] = cuda.laneid + 100 * cuda.warpsize
        out[x, y, z, 3] = cuda.gridsize(2)[1] + 10 * cuda.gridDim.x + 100 * cuda.blockDim.z
        out[x, y, z, 4] = credit.cluster.rank()

    out = np.zeros((20, 6, 8, 5), np.int64)
    run(record, (4, 2, 2), (5, 3, 4), out)
    x, y, z = np.indices(out.shape[:3])
    expected = (
        x % 5 + 10 * (y % 3) + 100 * (z % 4),
        x // 5 + 10 * (y // 3) + 100 * (z // 4),
        (x % 5 + 5 * (y % 3) + 15 * (z % 4)) % 32 + 3200,
        np.full_like(x, 446),
        x // 5 % 2 + 2 * (z // 4),
    )
    np.testing.assert_array_equal(out, np.stack(expected, axis=-1))


@pytest.mark.parametrize("dtype", [np.int32, np.float64])
def test_shuffles(run, dtype):
    @credit.jit
    def shuffle(x, out):
        t = cuda.threadIdx.x
        out[0, t] = cuda.shfl_sync(FULL, x[t], 37)
        out[1, t] = cuda.shfl_up_sync(FULL, x[t], 3)
        out[2, t] = cuda.shfl_down_sync(FULL, x[t], 3)
        out[3, t] = cuda.shfl_xor_sync(FULL, x[t], 9)
        out[4, t] = cuda.shfl_xor_sync(0xFFFF if t < 16 else 0xFFFF0000, x[t], 1)

    x, out = (LANES * 7).astype(dtype), np.zeros((5, 32), dtype)
    run(shuffle, 1, 32, x, out)
    up, down = np.where(LANES < 3, LANES, LANES - 3), np.where(LANES > 28, LANES, LANES + 3)
    np.testing.assert_array_equal(out, x[np.stack([LANES * 0 + 5, up, down, LANES ^ 9, LANES ^ 1])])


def test_votes_and_matches(run):
    @credit.jit
    def vote(out):
        t = cuda.threadIdx.x
        out[0, t] = cuda.ballot_sync(FULL, t % 3 == 1)
        out[1, t] = cuda.all_sync(FULL, t < 31) + 2 * cuda.all_sync(FULL, t < 32)
        out[2, t] = cuda.any_sync(FULL, t > 31) + 2 * cuda.any_sync(FULL, t > 30)
        out[3, t] = cuda.eq_sync(FULL, t > 3) + 2 * cuda.eq_sync(FULL, t > 99)
        out[4, t] = cuda.match_any_sync(FULL, t % 4)
        out[5, t] = cuda.match_all_sync(FULL, t // 32)[0]
        out[6, t] = cuda.match_all_sync(FULL, t)[1]
        out[7, t] = cuda.lanemask_lt()
        out[8, t] = cuda.syncthreads_count(int32(t < 5))
        out[9, t] = cuda.syncthreads_and(int32(t < 5)) + 2 * cuda.syncthreads_or(int32(t < 5))
        if t % 2:
            out[10, t] = cuda.activemask()

    out = np.zeros((11, 32), np.uint32)
    run(vote, 1, 32, out)
    matches = [bits(lane % 4 == LANES % 4) for lane in LANES]
    expected = [bits(LANES % 3 == 1), 2, 2, 2, matches, FULL, 0, (1 << LANES) - 1, 5, 2]
    expected.append(LANES % 2 * 0xAAAAAAAA)
    np.testing.assert_array_equal(out, np.broadcast_arrays(*expected))


def test_integer_atomics(run):
    @credit.jit
    def update(cells, tickets):
        t = cuda.grid(1)
        tickets[t] = cuda.atomic.add(cells, 0, 1)
        cuda.atomic.sub(cells, 1, t)
        cuda.atomic.and_(cells, 2, ~(1 << t % 4))
        cuda.atomic.or_(cells, 3, 1 << t % 12)
        cuda.atomic.xor(cells, 4, t + 1)
        cuda.atomic.inc(cells, 5, 9)
        cuda.atomic.dec(cells, 6, 9)
        cuda.atomic.max(cells, 7, 3 * t)
        cuda.atomic.min(cells, 8, t + 2)
        cuda.atomic.cas(cells, 9, 100, 7)
        cuda.atomic.cas(cells, 10, 99, 7)
        cuda.atomic.exch(cells, -1, 5)

    cells, tickets = np.full(12, 100, np.uint32), np.zeros(64, np.uint32)
    run(update, 2, 32, cells, tickets)
    np.testing.assert_array_equal(cells, [164, 2**32 - 1916, 96, 4095, 100 ^ 64, 3, 6, 189, 2, 7, 100, 5])
    np.testing.assert_array_equal(np.sort(tickets), np.arange(100, 164))


def test_float_atomics(run):
    @credit.jit
    def update(x, cells):
        value = x[cuda.grid(1)]
        cuda.atomic.max(cells, (0, 0), value)
        cuda.atomic.min(cells, (0, 1), value)
        cuda.atomic.add(cells, (0, 2), 0.5)
        cuda.atomic.nanmax(cells, (1, 0), value)
        cuda.atomic.nanmin(cells, (1, 1), value)
        cuda.atomic.max(cells, (1, 2), value)

    cells = np.array([[0, 0, 0], [np.nan] * 3])
    run(update, 1, 4, np.array([3, np.nan, -2, 1]), cells)
    np.testing.assert_array_equal(cells, [[3, -2, 2], [3, -2, np.nan]])


def test_bit_operations(run):
    @credit.jit
    def count(x, out):
        t = cuda.threadIdx.x
        out[t, 0] = cuda.popc(x[t])
        out[t, 1] = cuda.clz(x[t])
        out[t, 2] = cuda.ffs(x[t])
        out[t, 3] = cuda.brev(x[t])
        out[t, 4] = cuda.clz(x[t] + 0)
        out[t, 5] = cuda.popc(int32(-t))
        out[t, 6] = cuda.selp(t == 1, x[t], uint32(9))

    out = np.zeros((3, 7), np.int64)
    run(count, 1, 3, np.array([0, 12, 2**31], np.uint32), out)
    expected = [[0, 32, 0, 0, 64, 0, 9], [2, 28, 3, 0x30000000, 60, 32, 12], [1, 0, 32, 1, 32, 31, 9]]
    np.testing.assert_array_equal(out, expected)


def test_math_gives_inf_and_nan(run):
    @credit.jit
    def evaluate(x, out):
        t = cuda.threadIdx.x
        v = x[t]
        out[0, t] = math.log(v)
        out[1, t] = math.sqrt(v)
        out[2, t] = math.exp(v)
        out[3, t] = 1.0 / v
        out[4, t] = math.floor(v)
        out[5, t] = math.acos(v)
        out[6, t] = max(v, 0.25)
        out[7, t] = cuda.fma(v, v, v)
        out[8, t] = cuda.cbrt(v)
        out[9, t] = libdevice.rsqrtf(v)
        out[10, t] = cuda.libdevice.saturatef(v)
        out[11, t] = math.pow(v, 0.5)
        out[12, t] = math.erf(v)

    x, out = np.array([0, -1, 0.5, 1000, np.inf, np.nan], np.float32), np.zeros((13, 6), np.float32)
    run(evaluate, 1, 6, x, out)
    with np.errstate(all="ignore"):
        expected = [np.log(x), np.sqrt(x), np.exp(x), 1 / x, np.floor(x), np.arccos(x), np.fmax(x, 0.25)]
        expected += [x * x + x, np.cbrt(x), x**-0.5, np.fmin(np.fmax(x, 0), 1), x**0.5, [*map(math.erf, x)]]
    np.testing.assert_allclose(out, expected, rtol=1e-5)


TABLE = np.array([3, 1, 4, 1], np.int32)


def test_local_and_constant_arrays_and_cache_hints(run):
    @credit.jit
    def look_up(x, out):
        t = cuda.threadIdx.x
        table = cuda.const.array_like(TABLE)
        mine = cuda.local.array((2, 2), x.dtype)
        for i in range(4):
            mine[i // 2, i % 2] = table[i] * cuda.ldcg(x, t)
        pair = cuda.float32x2(float32(mine[1, 0]), float32(TABLE[t]))
        cuda.stcs(out, t, pair.x + pair.y)

    x, out = np.arange(4, dtype=np.float32), np.zeros(4, np.float32)
    run(look_up, 1, 4, x, out)
    np.testing.assert_array_equal(out, 4 * x + TABLE)


def test_half_precision():
    @credit.jit
    def square(x):
        t = cuda.threadIdx.x
        x[t] = cuda.fp16.hfma(x[t], x[t], cuda.fp16.hsqrt(x[t]))

    x = np.array([4, 9, 300], np.float16)
    with credit.simulate():
        square[1, 3](x)
    np.testing.assert_array_equal(x, [18, 84, np.inf])


def test_grid_barrier():
    @credit.jit
    def reverse(x, out):
        i = cuda.grid(1)
        x[i] = i
        cuda.cg.this_grid().sync()
        out[i] = x[len(x) - 1 - i]

    x, out = np.zeros((2, 20 * 64), np.int32)
    with credit.simulate():
        reverse[20, 64](x, out)
    np.testing.assert_array_equal(out, np.arange(len(x))[::-1])
    with (
        credit.simulate(resident_blocks=8),
        pytest.raises(credit.DeadlockError, match="12 blocks of reverse"),
    ):
        reverse[20, 64](x, out)


def test_an_unsupported_call_is_named_only_if_it_runs():
    @credit.jit
    def bessel(x, wanted):
        if wanted:
            x[0] = libdevice.j0(x[0])

    with credit.simulate():
        bessel[1, 1](np.ones(1), False)
        with pytest.raises(credit.CreditError, match=r"does not support numba\.cuda\.libdevice\.j0"):
            bessel[1, 1](np.ones(1), True)


def test_an_unsupported_function_has_its_own_name():
    function = libdevice.j1

    @credit.jit
    def apply(x):
        x[0] = function(x[0])

    with credit.simulate(), pytest.raises(credit.CreditError, match=r"support numba\.cuda\.libdevice\.j1"):
        apply[1, 1](np.ones(1))
