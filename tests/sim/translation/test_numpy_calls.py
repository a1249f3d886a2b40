"""NumPy's functions and whole arrays in typed kernels."""

import numpy as np
import pytest
from numba import cuda, float32
from numba.cuda import config

import credit_numba as credit


def test_totals_have_numbas_types(run):
    @credit.jit
    def compute(x, out):
        out[0] = sum(x)
        out[1] = sum(x, float32(0))
        out[2] = x.mean()
        out[3] = np.var(x)

    x, out = np.array([2**24, 1, 1], np.float32), np.zeros(4)
    run(compute, 1, 1, x, out)
    mean = 2**24 / 3
    expected = [2**24 + 2, 2**24, mean, ((2**24 - mean) ** 2 + 2 * (1 - mean) ** 2) / 3]
    np.testing.assert_allclose(out, expected, rtol=1e-14)


def test_ufuncs_compute_in_numbas_loop(run):
    @credit.jit
    def compute(n, x, out):
        np.maximum(n, x, out[:1])
        out[1] = np.greater(n[0], float32(2**24))
        out[2] = np.sin(n[0] > 0)

    run(compute, 1, 1, np.array([2**24 + 1], np.int32), np.zeros(1, np.float32), out := np.zeros(3))
    assert out[:2].tolist() == [2**24, 0]
    np.testing.assert_allclose(out[2], np.sin(1), rtol=1e-6)


def test_operators_in_place_and_arrays_as_indices(run):
    @credit.jit
    def compute(places, out):
        places >>= 1
        out[places] = 7

    run(compute, 1, 1, np.array([6, 2]), out := np.zeros(4))
    assert out.tolist() == [0, 7, 0, 7]


@pytest.fixture
def runtime(monkeypatch):
    monkeypatch.setattr(config, "CUDA_ENABLE_NRT", True)


def test_new_arrays_and_views(runtime):
    @credit.jit
    def compute(x, out):
        copy, zeros = x.copy(), np.zeros(2, np.int8)
        copy[0] = zeros[0] = 300
        np.flip(out)[0] = copy[0] + x[0]
        out[0], out[1] = zeros[0], x[x > 1][0]

    with credit.simulate():
        compute[1, 1](np.array([1.0, 2]), out := np.zeros(3))
    assert out.tolist() == [44, 2, 301]


@pytest.mark.parametrize("way", range(3))
def test_copies_views_and_gathers_race_as_their_elements_do(runtime, way):
    with credit.simulate(), pytest.raises(credit.RaceError, match=r"x\[1\]"):
        racing[1, 2](np.zeros(2), np.ones(1, np.int64), way)


@credit.jit
def racing(x, places, way):
    if cuda.threadIdx.x:
        x[1] = 1
    else:
        x[0] = x.copy()[0] if way == 0 else np.flip(x)[0] if way == 1 else x[places][0]


def test_a_function_that_writes_an_array_is_refused():
    @credit.jit
    def compute(x):
        np.round(x, 0, x)

    with credit.simulate(), pytest.raises(credit.CreditError, match="round writing to an array"):
        compute[1, 1](np.zeros(2))
