import numpy as np
import pytest
from numba import cuda, float32, float64, uint64

import credit_numba as credit

pytestmark = pytest.mark.usefixtures("backend", "assembled")


@pytest.mark.parametrize("scope", ["warp", "block", "cluster"])
def test_reductions_of_one_and_of_several_values(scope):
    group = getattr(credit, scope)

    @credit.jit(cluster=2)
    def reduce(x, out):
        thread = cuda.threadIdx.x + cuda.blockDim.x * cuda.threadIdx.y
        for repeat in range(2):  # the second round reuses the scratch of the first
            value = x[repeat, cuda.blockIdx.x, thread]
            mine = out[repeat, cuda.blockIdx.x, thread]
            mine[0] = group.sum(value)
            mine[1], mine[2], mine[3] = group.max((value, -float64(value), thread * 2**33))
            mine[4] = group.min(value)

    for block in [(96, 1), (11, 3), (5, 1)]:  # whole warps, one thread past a warp, and part of one
        threads = block[0] * block[1]
        x = np.random.default_rng(0).integers(-99, 99, (2, 4, threads)).astype(np.float32)
        x[1, 3, 2] = np.nan
        out = np.zeros((*x.shape, 5))
        reduce[4, block](x, out)
        blocks, lanes = np.indices((4, threads))
        groups = {"warp": 4 * blocks + lanes // 32, "block": blocks, "cluster": blocks // 2}[scope]
        for repeat, label in np.ndindex(2, groups.max() + 1):
            if (members := groups == label).any():
                values = x[repeat][members]
                expected = [
                    values.sum(),
                    values.max(),
                    -values.min(),
                    lanes[members].max() * 2**33,
                    values.min(),
                ]
                np.testing.assert_array_equal(out[repeat][members], [expected] * len(values))


def test_a_combiner_need_not_commute():
    @credit.jit(device=True)
    def compose(first, then):
        return first[0] * then[0] % 1009, (first[1] * then[0] + then[1]) % 1009

    @credit.jit(cluster=4)
    def affine_maps(maps, out):
        i = cuda.grid(1)
        out[i, 0], out[i, 1] = credit.cluster.reduce((maps[i, 0], maps[i, 1]), compose)

    maps = np.random.default_rng(0).integers(1, 1009, (4 * 70, 2))
    out = np.zeros_like(maps)
    affine_maps[4, 70](maps, out)
    slope, offset = 1, 0
    for a, b in maps:
        slope, offset = slope * a % 1009, (offset * a + b) % 1009
    np.testing.assert_array_equal(out, [[slope, offset]] * len(out))


@pytest.mark.parametrize(
    ("size", "threads"), [(1, 32), (4, 64), (8, 3)]
)  # the last has fewer threads than peers
def test_both_all_gathers(size, threads):
    @credit.jit(cluster=size)
    def gather(out):
        barrier = cuda.shared.array(1, uint64)
        scalars = cuda.shared.array(size, float64)
        pairs = cuda.shared.array((size, 2), float32)
        if cuda.threadIdx.x == 0:
            credit.mbarrier.init(barrier, 0, 1)
            credit.fence.mbarrier_init()
        for use in range(2):
            credit.cluster.sync()
            credit.cluster.all_gather(cuda.blockIdx.x + use, scalars)
            credit.cluster.all_gather_async((2 * cuda.blockIdx.x, use), pairs, barrier, 0, use & 1)
            if cuda.threadIdx.x == threads - 1:
                for rank in range(size):
                    out[use, cuda.blockIdx.x, rank] = (
                        scalars[rank] + 100 * pairs[rank, 0] + pairs[rank, 1] / 2
                    )

    out = np.zeros((2, 2 * size, size))
    gather[2 * size, threads](out)
    use, block, rank = np.indices(out.shape)
    np.testing.assert_array_equal(out, 201 * (block // size * size + rank) + 1.5 * use)


@credit.jit(cluster=4)
def centre_rows(x, out):
    """Two rows to a cluster, so that the tile and the barrier are used twice."""
    barrier = cuda.shared.array(1, uint64)
    tile = cuda.shared.array(256, float32, alignment=16)
    if cuda.threadIdx.x == 0:
        credit.mbarrier.init(barrier, 0, 1)
        credit.fence.mbarrier_init()
    for use in range(2):
        row = 2 * credit.cluster.index()[0] + use
        start, count = credit.cluster.stage(x[row], tile, barrier, 0, use & 1)
        total = float32(0)
        for column in range(cuda.threadIdx.x, count, cuda.blockDim.x):
            total += tile[count - 1 - column]  # what another thread staged
        total = credit.cluster.sum(total)
        for column in range(cuda.threadIdx.x, count, cuda.blockDim.x):
            out[row, start + column] = tile[column] - total


@pytest.mark.parametrize(("width", "step"), [(1024, 1), (1001, 1), (3, 1), (500, 2)])
def test_staging_a_row(width, step):
    x = np.random.default_rng(0).integers(-9, 9, (4, width * step)).astype(np.float32)[:, ::step]
    out = np.full((4, width), np.nan, np.float32)
    centre_rows[8, 64](x, out)
    np.testing.assert_array_equal(out, x - x.sum(-1, keepdims=True))


def test_row_slices_cover_the_row_in_order():
    @credit.jit(cluster=4)
    def slices(width, out):
        out[cuda.blockIdx.x, 0], out[cuda.blockIdx.x, 1] = credit.cluster.row_slice(width)

    out = np.zeros((4, 2), np.int64)
    slices[4, 1](140, out)
    assert out.tolist() == [[0, 64], [64, 64], [128, 12], [140, 0]]
