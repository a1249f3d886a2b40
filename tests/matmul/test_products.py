import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import credit_numba as credit
from credit_numba.intrinsics import cluster
from credit_numba.intrinsics.machine import thread
from credit_numba.intrinsics.tensor_map import load_box
from credit_numba.matmul.variant import Tiling
from tests.matmul.support import assert_is_product, multiplied, normal, small_integers
from tests.support.compare import BFLOAT16

PATHS = pytest.mark.parametrize("portable", [False, True], ids=["wgmma", "mma.sync"])
TILES = pytest.mark.parametrize(
    ("rows", "columns", "portable"), [(128, 256, False), (192, 192, False), (128, 128, True), (64, 128, True)]
)


@PATHS
@settings(max_examples=4)
@given(
    m=st.integers(1, 70),
    n=st.integers(1, 10).map(lambda eighths: 8 * eighths),
    k=st.integers(1, 10).map(lambda eighths: 8 * eighths),
    dtype=st.sampled_from([np.float16, BFLOAT16]),
    activation=st.sampled_from([None, "gelu_tanh", "relu"]),
)
def test_any_shape(backend, portable, m, n, k, dtype, activation):
    a, w = normal(m, n, k, dtype)
    assert_is_product(multiplied(a, w, Tiling(64, 64), activation, portable=portable), a, w, activation)


@TILES
def test_each_tile_shape_with_ragged_edges(backend, portable, rows, columns):
    """Five k tiles take a ring of two into its third lap."""
    a, w = normal(rows - 3, columns - 8, 56 if portable else 264, BFLOAT16)
    assert_is_product(
        multiplied(a, w, Tiling(rows, columns, stages=2), "gelu_tanh", portable=portable), a, w, "gelu_tanh"
    )


def test_several_tiles_each_way(backend):
    a, w = small_integers(65, 72, 8, np.float16)
    assert_is_product(multiplied(a, w, Tiling(64, 64)), a, w)


@pytest.mark.parametrize("n", [72, 120, 136])
def test_a_ragged_last_tile_of_columns(backend, n):
    a, w = normal(3, n, 8, np.float16)
    assert_is_product(multiplied(a, w, Tiling(64, 64)), a, w)


def test_no_box_of_weights_passes_their_edge(monkeypatch):
    load, first_rows = load_box.meaning, set()
    monkeypatch.setattr(load_box, "meaning", lambda *given: (first_rows.add(int(given[2])), load(*given))[1])
    with credit.simulate():
        multiplied(*normal(3, 136, 8, np.float16), Tiling(64, 64))
    assert first_rows == {0, 64, 72}


@PATHS
def test_padded_rows_are_neither_read_nor_written(backend, portable):
    wide_a, wide_w = (np.full((rows, 48), np.nan, np.float16) for rows in (20, 32))
    a, w, wide_c = wide_a[:19, :40], wide_w[:24, :40], np.full((20, 32), 7, np.float16)
    a[...], w[...] = normal(19, 24, 40, np.float16)
    assert_is_product(multiplied(a, w, Tiling(64, 64), out=wide_c[:19, :24], portable=portable), a, w)
    assert (wide_c[19] == 7).all() and (wide_c[:, 24:] == 7).all()


@PATHS
def test_uneven_splits(backend, portable):
    a, w = normal(17, 8 if portable else 72, 136, np.float16)
    assert_is_product(multiplied(a, w, Tiling(64, 64, splits=2), "relu", portable=portable), a, w, "relu")


@pytest.mark.parametrize("seed", range(3))
def test_splits_are_added_in_order_whichever_finishes_last(seed):
    a, w = np.zeros((1, 192), BFLOAT16), np.ones((8, 192), BFLOAT16)
    a[0, ::64] = 2**30, -(2**30), 1  # float32 loses the 1 unless it comes last
    with credit.simulate(seed):
        assert (multiplied(a, w, Tiling(64, 64, splits=3)) == 1).all()


@pytest.mark.parametrize(("m", "rows", "splits"), [(3, 64, 4), (70, 64, 2), (100, 128, 2)])
def test_splits_in_a_cluster(backend, m, rows, splits):
    """Their sums take the place of a ring that has gone round."""
    a, w = normal(m, 72 if m < 64 else 8, 200 * splits, BFLOAT16)
    tiling = Tiling(rows, 64, splits, 2, is_clustered=True)
    assert_is_product(multiplied(a, w, tiling, "relu"), a, w, "relu")


def test_sums_that_are_sent_before_a_peer_is_done_with_its_ring_race(monkeypatch):
    monkeypatch.setattr(cluster.arrive, "meaning", lambda: thread().cluster_arrive(release=False))
    a, w = normal(20, 8, 136, np.float16)
    with pytest.raises(credit.RaceError), credit.simulate():
        multiplied(a, w, Tiling(64, 64, 2, 2, is_clustered=True))


@pytest.mark.gpu
@TILES
@pytest.mark.parametrize(
    ("m", "splits", "dtype"), [(1, 4, np.float16), (300, 3, BFLOAT16), (2048, 1, BFLOAT16)]
)
def test_full_size(portable, rows, columns, m, splits, dtype):
    """The first product of GPT-3's MLP."""
    a, w = normal(m, 6144, 12288, dtype)
    first, second = (
        multiplied(a, w, Tiling(rows, columns, splits), "gelu_tanh", portable=portable) for _ in "12"
    )
    assert first.tobytes() == second.tobytes()
    assert_is_product(first[::7], a[::7], w, "gelu_tanh")
