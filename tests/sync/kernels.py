"""Small tiled kernels, as users would write them."""

import numpy as np
from numba import cuda, float32

import credit_numba as credit

SIDE = 2
BLOCK = (SIDE, SIDE)


@credit.jit(device=True)
def element(stage):
    row, column = stage.tile()
    return row * SIDE + cuda.threadIdx.y, column * SIDE + cuda.threadIdx.x


@credit.jit
def matmul(stage, a, b, c):
    (row, column), (i, j) = stage.tile(), element(stage)
    total = float32(0)
    for step in range(a.shape[1] // SIDE):
        stage.wait(a, row, step)
        stage.wait(b, step, column)
        for k in range(step * SIDE, (step + 1) * SIDE):
            total += a[i, k] * b[k, j]
    c[i, j] = total
    stage.post(row, column)


@credit.jit
def double(stage, x, y, delay):
    (row, column), (i, j) = stage.tile(), element(stage)
    stage.wait(x, row, column)
    for _ in range(delay * (row + column == 0)):
        cuda.nanosleep(1000)
    y[i, j] = 2 * x[i, j]
    stage.post(row, column)


@credit.jit
def fold_slices(stage, x, y):
    """The sum of a row's slices. One wait must cover them all."""
    (row, column), (i, j) = stage.tile(), element(stage)
    stage.wait(x, row, column)
    total = float32(0)
    for at in range(j, x.shape[1], y.shape[1]):
        total += x[i, at]
    y[i, j] = total


@credit.jit
def box_filter(stage, x, y, height, width):
    """3 by 3 sums of `[pixels, channels]`."""
    (row, column), (pixel, channel) = stage.tile(), element(stage)
    stage.wait(x, row, column)
    total = float32(0)
    for down in range(-1, 2):
        for across in range(-1, 2):
            if 0 <= pixel // width % height + down < height and 0 <= pixel % width + across < width:
                total += x[pixel + down * width + across, channel]
    y[pixel, channel] = total


def whole_numbers(tiles, seed=0):
    return np.random.default_rng(seed).integers(-3, 4, np.multiply(tiles, SIDE)).astype(np.float32)


def poison(tiles):
    return np.full(np.multiply(tiles, SIDE), np.nan, np.float32)
