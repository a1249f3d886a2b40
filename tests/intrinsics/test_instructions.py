"""Each instruction, with the same exact expectation in the simulator and on the GPU."""

import numpy as np
import pytest
from numba import cuda, float32, int32, types, uint32, uint64

import credit_numba as credit
from tests.support.compare import BFLOAT16

pytestmark = pytest.mark.usefixtures("backend", "assembled")


def test_places_in_a_three_dimensional_cluster():
    @credit.jit(cluster=(2, 1, 2))
    def places(out):
        mine = out[cuda.blockIdx.z, cuda.blockIdx.y, cuda.blockIdx.x]
        mine[0], mine[1] = credit.cluster.rank(), credit.cluster.size()
        for axis in range(3):
            mine[2 + axis] = credit.cluster.block_index()[axis]
            mine[5 + axis] = credit.cluster.shape()[axis]
            mine[8 + axis] = credit.cluster.index()[axis]
            mine[11 + axis] = credit.cluster.grid_shape()[axis]

    out = np.full((4, 3, 2, 14), -1)
    places[(2, 3, 4), 1](out)
    for z, y, x in np.ndindex(4, 3, 2):
        assert list(out[z, y, x]) == [x + 2 * (z % 2), 4, x, 0, z % 2, 2, 1, 2, 0, y, z // 2, 1, 3, 2]


@pytest.mark.parametrize("size", [1, 4, 16])
def test_loads_from_a_peer(size):
    @credit.jit(cluster=size)
    def rotate(x, out):
        tile = cuda.shared.array(32, float32)
        tile[cuda.threadIdx.x] = x[cuda.grid(1)]
        credit.cluster.sync()
        peer = credit.cluster.map(tile, (credit.cluster.rank() + 1) % credit.cluster.size())
        out[cuda.grid(1)] = peer[cuda.threadIdx.x]
        credit.cluster.sync()

    x = np.arange(2 * size * 32, dtype=np.float32)
    out = np.zeros_like(x)
    rotate[2 * size, 32](x, out)
    np.testing.assert_array_equal(out.reshape(2, size, 32), np.roll(x.reshape(2, size, 32), -1, axis=1))


def test_stores_and_atomics_on_a_peer_with_a_split_barrier():
    @credit.jit(cluster=(2, 2))
    def collect(ranks, totals):
        table = cuda.shared.array((4, 8), int32)
        sums = cuda.shared.array(2, float32)
        thread, rank = cuda.threadIdx.x, credit.cluster.rank()
        if thread < 2:
            sums[thread] = 0
        credit.cluster.arrive()
        first_table, first_sums = credit.cluster.map(table, 0), credit.cluster.map(sums, 0)
        credit.cluster.wait()
        first_table[rank, thread] = 10 * rank + thread
        cuda.atomic.add(first_sums, 0, 1.5)
        cuda.atomic.max(first_sums, 1, rank + thread)
        credit.cluster.sync()
        if rank == 0:
            for block in range(4):
                ranks[block, thread] = table[block, thread]
            totals[thread] = sums[thread % 2]

    ranks, totals = np.zeros((4, 8), np.int32), np.zeros(8, np.float32)
    collect[(2, 2), 8](ranks, totals)
    np.testing.assert_array_equal(ranks, 10 * np.arange(4)[:, None] + np.arange(8))
    np.testing.assert_array_equal(totals[:2], [48, 10])


@pytest.mark.parametrize("scope", ["block", "cluster", "gpu", "system"])
def test_a_message_passed_through_fences(scope):
    fence, blocks = getattr(credit.fence, scope), 1 if scope == "block" else 2

    @credit.jit(cluster=blocks)
    def message(data, flag):
        if cuda.grid(1) == 0:
            data[0] = 42
            fence()
            cuda.atomic.exch(flag, 0, 1)
        if cuda.grid(1) == cuda.gridsize(1) - 1:
            while cuda.atomic.add(flag, 0, 0) == 0:
                pass
            fence()
            data[1] = data[0]

    data = np.zeros(2, np.int32)
    message[blocks, 64](data, np.zeros(1, np.int32))
    assert data[1] == 42


@pytest.mark.parametrize(
    ("scope", "dtype"),
    [("block", np.int32), ("cluster", np.uint64), ("gpu", np.float32), ("system", np.int64)],
)
def test_acquire_and_release(scope, dtype):
    blocks = 1 if scope == "block" else 2

    @credit.jit(cluster=blocks)
    def message(data, flags):
        if cuda.grid(1) == 0:
            data[0] = 42
            credit.memory.store_release(flags, 0, 3, scope)
            data[1] = 43
            credit.memory.add_release(flags, 0, 4, scope=scope)
        if cuda.grid(1) == cuda.gridsize(1) - 1:
            while credit.memory.load_acquire(flags, 0, scope) != 7:
                pass
            data[2] = data[0] + data[1]

    data = np.zeros(3, np.int32)
    message[blocks, 64](data, np.zeros(1, dtype))
    assert data[2] == 85


def test_an_mbarrier_over_several_phases():
    @credit.jit
    def shift(out):
        barrier = cuda.shared.array(1, uint64)
        tiles = cuda.shared.array((3, 64), int32)
        thread = cuda.threadIdx.x
        if thread == 0:
            credit.mbarrier.init(barrier, 0, 64)
        cuda.syncthreads()
        value = thread
        for use in range(3):
            tiles[use, thread] = value
            credit.mbarrier.arrive(barrier, 0)
            credit.mbarrier.wait(barrier, 0, use & 1, "block")
            value = tiles[use, (thread + 1) % 64]
        out[thread] = value

    out = np.zeros(64, np.int32)
    shift[1, 64](out)
    np.testing.assert_array_equal(out, np.roll(np.arange(64), -3))


@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_asynchronous_stores_and_arrivals_at_a_peer(dtype):
    nbytes = 32 * np.dtype(dtype).itemsize

    @credit.jit(cluster=2)
    def swap(x, out):
        barriers = cuda.shared.array(2, uint64)
        inbox = cuda.shared.array((2, 32), dtype)
        thread, peer = cuda.threadIdx.x, 1 - credit.cluster.rank()
        if thread == 0:
            credit.mbarrier.init(barriers, 0, 1)
            credit.mbarrier.init(barriers, 1, 32)
            credit.fence.mbarrier_init()
            credit.mbarrier.arrive_expect(barriers, 0, nbytes)
        credit.cluster.arrive(relaxed=True)
        credit.cluster.wait()
        credit.memory.store_async(inbox, (0, thread), x[cuda.grid(1)], barriers, 0, peer)
        credit.cluster.map(inbox, peer)[1, thread] = 1000
        credit.mbarrier.arrive_peer(barriers, 1, peer)
        credit.mbarrier.wait(barriers, 0, 0)
        credit.mbarrier.wait(barriers, 1, 0)
        out[cuda.grid(1)] = inbox[0, thread] + inbox[1, thread]

    x = np.arange(64, dtype=dtype)
    out = np.zeros_like(x)
    swap[2, 32](x, out)
    np.testing.assert_array_equal(out, 1000 + np.roll(x, 32))


def test_bulk_copies_through_large_dynamic_shared_memory():
    @credit.jit
    def double(x, out):
        barrier = cuda.shared.array(1, uint64)
        tile = cuda.shared.array(0, float32, alignment=128)[-128:]
        start = 128 * cuda.blockIdx.x
        if cuda.threadIdx.x == 0:
            credit.mbarrier.init(barrier, 0, 1)
            credit.fence.mbarrier_init()
            credit.mbarrier.arrive_expect(barrier, 0, 512)
            credit.memory.bulk_load(tile, x[start : start + 128], barrier, 0)
        cuda.syncthreads()
        credit.mbarrier.wait(barrier, 0, 0, "block")
        tile[cuda.threadIdx.x] *= 2
        credit.fence.proxy_async()
        cuda.syncthreads()
        if cuda.threadIdx.x == 0:
            credit.memory.bulk_store(out[start : start + 128], tile)
            credit.memory.bulk_wait()

    x = np.arange(256, dtype=np.float32)
    out = np.zeros_like(x)
    double[2, 128, 0, 200 * 1024](x, out)
    np.testing.assert_array_equal(out, 2 * x)


@pytest.mark.parametrize("dtype", [np.int8, np.float16, BFLOAT16, np.float32, np.float64])
def test_sixteen_byte_accesses(dtype):
    lanes = 16 // np.dtype(dtype).itemsize

    @credit.jit
    def reverse_vectors(x, out, seconds):
        vector = credit.memory.load16(x, lanes * cuda.threadIdx.x)
        credit.memory.store16(out, lanes * (3 - cuda.threadIdx.x), vector)
        seconds[cuda.threadIdx.x] = vector[1]

    x = np.arange(-9, 4 * lanes - 9).astype(dtype)
    out, seconds = np.zeros_like(x), np.zeros(4, dtype)
    reverse_vectors[1, 4](x, out, seconds)
    np.testing.assert_array_equal(out.reshape(4, lanes), x.reshape(4, lanes)[::-1])
    np.testing.assert_array_equal(seconds, x[1::lanes])


@pytest.mark.parametrize("dtype", [np.float16, BFLOAT16])
def test_half_precision_conversions(dtype):
    narrow = credit.convert.to_float16 if dtype == np.float16 else credit.convert.to_bfloat16

    @credit.jit
    def round_trip(x, halves, back):
        i = cuda.threadIdx.x
        halves[i] = narrow(x[i])
        back[i] = credit.convert.to_float32(halves[i])

    ties = [1 + 2**-8, 1 + 3 * 2**-8, 1 + 2**-11, 1 + 3 * 2**-11]
    x = np.array([*ties, 0.1, -0.0, 7e4, 3.4e38, 1e-7, 1e-39, -np.inf, np.nan], np.float32)
    halves, back = np.zeros(len(x), dtype), np.zeros_like(x)
    round_trip[1, len(x)](x, halves, back)
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(back, x.astype(dtype).astype(np.float32))


def test_instructions_that_a_user_defines():
    @credit.intrinsic(uint32(uint32, uint32), "mul.hi.u32 $0, $1, $2;", pure=True)
    def high_half(a, b):
        return int(a) * int(b) >> 32

    @credit.intrinsic(types.UniTuple(float32, 2)(float32[::1]), "ld.v2.f32 {$0, $1}, [$2];")
    def load_pair(array):
        return array[0], array[1]

    @credit.jit
    def kernel(x, out):
        first, second = load_pair(x[2:])
        out[0] = high_half(3 << 30, 8) + first * second

    out = np.zeros(1, np.float32)
    kernel[1, 1](np.arange(4, dtype=np.float32), out)
    assert out[0] == 12


def test_a_users_ptx_keeps_its_lines_and_its_signature_converts():
    ptx = """{ .reg .u32 t;
        mul.hi.u32 t, $1, $2;  // a "comment" ends with its line
        add.u32 $0, t, 1; }"""

    @credit.intrinsic(uint32(uint32, uint32), ptx, pure=True)
    def high_half_plus_one(a, b):
        return (a * b >> 32) + 1

    @credit.jit("int32(float32)", device=True)
    def truncated(value):
        return value

    @credit.jit
    def kernel(out):
        out[0] = high_half_plus_one(out[0] * 2654435761, 100)
        out[1] = 2 * truncated(2.5)
        out[2] = credit.memory.load_acquire(out, -1)

    out = np.array([12345, 0, 0, 9])
    kernel[1, 1](out)
    assert out.tolist() == [63, 4, 9, 9]
