"""Kernels from Numba's and CUDA's manuals, unchanged but for the decorator."""

import numpy as np
from numba import cuda, float32, int32

import credit_numba as credit

TILE = 8


def random(*shape):
    return np.random.default_rng(0).random(shape, np.float32)


def test_tiled_matmul(run):
    @credit.jit
    def matmul(a, b, c):
        left = cuda.shared.array(shape=(TILE, TILE), dtype=float32)
        right = cuda.shared.array(shape=(TILE, TILE), dtype=float32)
        x, y = cuda.grid(2)
        tx, ty = cuda.threadIdx.x, cuda.threadIdx.y
        total = float32(0.0)
        for start in range(0, a.shape[1], TILE):
            left[ty, tx] = a[y, start + tx] if y < a.shape[0] and start + tx < a.shape[1] else 0
            right[ty, tx] = b[start + ty, x] if x < b.shape[1] and start + ty < b.shape[0] else 0
            cuda.syncthreads()
            for k in range(TILE):
                total += left[ty, k] * right[k, tx]
            cuda.syncthreads()
        if y < c.shape[0] and x < c.shape[1]:
            c[y, x] = total

    a, b, c = random(13, 20), random(20, 17), np.zeros((13, 17), np.float32)
    run(matmul, (3, 2), (TILE, TILE), a, b, c)
    np.testing.assert_allclose(c, a @ b, rtol=1e-5)


def test_tree_reduction(run):
    @credit.jit
    def partial_sums(x, out):
        scratch = cuda.shared.array(0, float32)
        t, i = cuda.threadIdx.x, cuda.grid(1)
        scratch[t] = x[i] if i < x.size else 0
        cuda.syncthreads()
        stride = cuda.blockDim.x // 2
        while stride > 0:
            if t < stride:
                scratch[t] += scratch[t + stride]
            cuda.syncthreads()
            stride //= 2
        if t == 0:
            out[cuda.blockIdx.x] = scratch[0]

    x, out = random(500), np.zeros(4, np.float32)
    run(partial_sums, 4, 128, x, out, shared_bytes=512)
    np.testing.assert_allclose(out, np.add.reduceat(x, [0, 128, 256, 384]), rtol=1e-5)


def test_atomic_histogram(run):
    @credit.jit
    def histogram(x, counts):
        private = cuda.shared.array(16, int32)
        t = cuda.threadIdx.x
        if t < 16:
            private[t] = 0
        cuda.syncthreads()
        for i in range(cuda.grid(1), x.size, cuda.gridsize(1)):
            cuda.atomic.add(private, int(x[i] * 16), 1)
        cuda.syncthreads()
        if t < 16:
            cuda.atomic.add(counts, t, private[t])

    x, counts = random(3000), np.zeros(16, np.int32)
    run(histogram, 5, 96, x, counts)
    np.testing.assert_array_equal(counts, np.bincount((x * 16).astype(int), minlength=16))


def test_stencil(run):
    @credit.jit
    def smooth(x, out):
        i, j = cuda.grid(2)
        if not (0 < i < x.shape[0] - 1 and 0 < j < x.shape[1] - 1):
            return
        out[i, j] = 0.25 * (x[i - 1, j] + x[i + 1, j] + x[i, j - 1] + x[i, j + 1])

    x, out = random(20, 30), np.zeros((20, 30), np.float32)
    run(smooth, (3, 4), (8, 8), x, out)
    expected = (x[:-2, 1:-1] + x[2:, 1:-1] + x[1:-1, :-2] + x[1:-1, 2:]) / 4
    np.testing.assert_allclose(out, np.pad(expected, 1), rtol=1e-6)


def test_grid_stride_loop_in_place(run):
    @credit.jit
    def axpy(scale, x, y):
        for i in range(cuda.grid(1), len(x), cuda.gridsize(1)):
            y[i] += scale * x[i]

    x, y = random(1000), np.ones(1000, np.float32)
    run(axpy, 3, 50, 2.5, x, y)
    np.testing.assert_allclose(y, 1 + 2.5 * x, rtol=1e-6)


def test_threads_that_have_exited_count_as_arrived(run):
    @credit.jit
    def reverse(x):
        tile = cuda.shared.array(128, float32)
        t = cuda.threadIdx.x
        if t >= len(x):
            return
        tile[t] = x[t]
        cuda.syncthreads()
        x[t] = tile[len(x) - 1 - t]

    x = random(70)
    run(reverse, 1, 128, x)
    np.testing.assert_array_equal(x, random(70)[::-1])


def test_one_thread_spins_and_the_block_fences_after_a_barrier(run):
    @credit.jit
    def hand_over(x, out, flag):
        t = cuda.threadIdx.x
        if cuda.blockIdx.x == 0:
            x[t] = t
            cuda.syncthreads()
            if t == 0:
                cuda.threadfence()
                cuda.atomic.exch(flag, 0, 1)
            return
        while t == 0 and cuda.atomic.add(flag, 0, 0) == 0:
            cuda.nanosleep(20)
        cuda.syncthreads()
        cuda.threadfence()
        out[t] = x[t]

    out = np.zeros(64, np.int32)
    run(hand_over, 2, 64, np.zeros(64, np.int32), out, np.zeros(1, np.int32))
    np.testing.assert_array_equal(out, np.arange(64))
