import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import credit_numba as credit
from credit_numba.dispatch.placement import select_backend
from credit_numba.errors import ArgumentError, ArgumentTypeError, DeviceError
from credit_numba.matmul.kernel import grouped_tile
from credit_numba.matmul.launch import Matmul
from credit_numba.matmul.variant import Tiling
from tests.matmul.support import assert_is_product, buffers, multiplied, normal, small_integers
from tests.support.compare import BFLOAT16

PATHS = pytest.mark.parametrize("portable", [False, True], ids=["wgmma", "mma.sync"])
TILES = [(128, 256), (128, 128), (64, 128)]


@PATHS
@settings(max_examples=4)
@given(
    m=st.integers(1, 70),
    n=st.integers(1, 10).map(lambda eighths: 8 * eighths),
    k=st.integers(1, 10).map(lambda eighths: 8 * eighths),
    dtype=st.sampled_from([np.float16, BFLOAT16]),
    activation=st.sampled_from([None, "gelu", "relu"]),
)
def test_any_shape(backend, portable, m, n, k, dtype, activation):
    a, w = normal(m, n, k, dtype)
    assert_is_product(multiplied(a, w, Tiling(64, 64), activation, portable=portable), a, w, activation)


@PATHS
@pytest.mark.parametrize(("rows", "columns"), TILES)
def test_each_tile_shape_with_ragged_edges(backend, portable, rows, columns):
    """Five k tiles take a ring of two into its third lap."""
    a, w = normal(rows - 3, columns - 8, 56 if portable else 264, BFLOAT16)
    assert_is_product(
        multiplied(a, w, Tiling(rows, columns, stages=2), "gelu", portable=portable), a, w, "gelu"
    )


def test_several_tiles_each_way(backend):
    a, w = small_integers(65, 72, 8, np.float16)
    assert_is_product(multiplied(a, w, Tiling(64, 64)), a, w)


@pytest.mark.parametrize("row_tiles", [1, 8, 19])
def test_the_default_order_takes_each_tile_once(row_tiles):
    tiles = [grouped_tile(position, row_tiles, 3) for position in range(3 * row_tiles)]
    assert sorted(tiles) == list(np.ndindex(row_tiles, 3))


@PATHS
def test_padded_rows_are_neither_read_nor_written(backend, portable):
    wide_a, wide_w = (np.full((rows, 48), np.nan, np.float16) for rows in (20, 32))
    a, w, wide_c = wide_a[:19, :40], wide_w[:24, :40], np.full((20, 32), 7, np.float16)
    a[...], w[...] = normal(19, 24, 40, np.float16)
    assert_is_product(multiplied(a, w, Tiling(64, 64), out=wide_c[:19, :24], portable=portable), a, w)
    assert (wide_c[19] == 7).all() and (wide_c[:, 24:] == 7).all()


@PATHS
def test_uneven_splits_and_scratch_that_is_used_again(backend, portable):
    a, w = normal(17, n := 8 if portable else 72, 136, np.float16)
    matrices = buffers(a, w, c := np.empty((17, n), np.float16))
    product = Matmul(select_backend({}), *matrices, Tiling(64, 64, splits=2), "relu", portable=portable)
    scratch = product.new_scratch(matrices[2])
    for _ in range(2):
        a *= -1
        product(*matrices, scratch=scratch)
        assert_is_product(c, a, w, "relu")


@pytest.mark.parametrize("seed", range(3))
def test_splits_are_added_in_order_whichever_finishes_last(seed):
    a, w = np.zeros((1, 192), BFLOAT16), np.ones((8, 192), BFLOAT16)
    a[0, ::64] = 2**30, -(2**30), 1  # float32 loses the 1 unless it comes last
    with credit.simulate(seed):
        assert (multiplied(a, w, Tiling(64, 64, splits=3)) == 1).all()


def test_no_rows(backend):
    assert multiplied(*normal(0, 8, 8, np.float16), Tiling()).shape == (0, 8)


def half(*shape):
    return np.zeros(shape, np.float16)


SQUARE = half(8, 8)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"w": np.zeros((8, 8), BFLOAT16)}, ArgumentTypeError, "w holds bfloat16"),
        ({"w": half(8, 16)}, ArgumentError, r"not \[M, K\]"),
        ({"w": half(12, 8)}, ArgumentError, "c has 12 columns"),
        ({"w": half(8, 8).T}, ArgumentError, "w has strides"),
        ({"a": half(8, 12)[:, :8]}, ArgumentError, "a has strides"),
        ({"a": half(65)[1:].reshape(8, 8)}, ArgumentError, "a does not start"),
        ({"out": SQUARE}, ArgumentError, "c overlaps a"),
        ({"tiling": Tiling(splits=2)}, ArgumentError, "splits is 2"),
        ({"activation": "tanh"}, ArgumentError, "activation is 'tanh'"),
    ],
)
def test_refusals(changes, error, message):
    with credit.simulate(), pytest.raises(error, match=message):
        multiplied(**{"a": SQUARE, "w": SQUARE, "tiling": Tiling(), **changes})


def test_a_gpu_without_the_instructions_is_refused():
    with credit.simulate(arch="sm_75"), pytest.raises(DeviceError, match="sm_80 or later"):
        multiplied(SQUARE, SQUARE, Tiling())


@pytest.mark.gpu
@PATHS
@pytest.mark.parametrize(("rows", "columns"), TILES)
@pytest.mark.parametrize(
    ("m", "splits", "dtype"), [(1, 4, np.float16), (300, 3, BFLOAT16), (2048, 1, BFLOAT16)]
)
def test_full_size(portable, rows, columns, m, splits, dtype):
    """The first product of GPT-3's MLP."""
    a, w = normal(m, 6144, 12288, dtype)
    first, second = (multiplied(a, w, Tiling(rows, columns, splits), "gelu", portable=portable) for _ in "12")
    assert first.tobytes() == second.tobytes()
    assert_is_product(first[::7], a[::7], w, "gelu")


@pytest.mark.gpu
def test_a_graph_keeps_its_own_tensor_maps():
    torch = pytest.importorskip("torch")
    a, other, w = (torch.randint(-3, 4, (256, 256), device="cuda").half() for _ in range(3))
    c = torch.empty_like(a)
    product = Matmul(select_backend({}), *buffers(a, w, c), Tiling(splits=2))
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        product(*buffers(a, w, c))
    product(*buffers(other, w, c))
    a.neg_()
    graph.replay()
    assert torch.equal(c.double(), a.double() @ w.double().T)
