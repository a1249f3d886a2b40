"""A mean and the squares about it, in one pass."""

import numpy as np
import pytest

import credit_numba as credit
from credit_numba import Schedule
from credit_numba.errors import ArgumentError
from credit_numba.kernel.buffer import blank
from tests.support.compare import BFLOAT16
from tests.support.strips import by_columns

F4, F8 = np.float32, np.float64
SCHEDULES = {
    "cluster": Schedule(2, 64, "reread", online=True),
    "split": Schedule(1, 32, split=3, online=True),
    "resident": Schedule(1, 32, "shared", split=2, online=True),
    "strip": Schedule(2, 32, "reread", strip=8, online=True),
    "split strip": Schedule(1, 32, "reread", split=2, strip=8, online=True),
}
variance = credit.rowwise(lambda x: x.var())


def online(function, x, schedule):
    return function(by_columns(x) if "strip" in schedule else x, schedule=SCHEDULES[schedule])


@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize("dtype", [F4, F8, BFLOAT16], ids=["float32", "float64", "bfloat16"])
def test_it_is_as_exact_as_two_passes(backend, dtype, schedule):
    width = 20_011 if backend == "gpu" else 1201
    x = np.random.default_rng(0).standard_normal((8, width))
    x[1] += 1e3
    x[2] += 1e9 if dtype == F8 else 1e4
    x[3, 0], x[4], x[5], x[6], x[7] = 1e6, np.linspace(-50, 900, width), 3, x[6] * 1e-15, x[7] * 1e15
    x = x.astype(dtype)
    exact = x.astype(F8)
    rtol = 1e-12 if dtype == F8 else 2e-6
    np.testing.assert_allclose(online(variance, x, schedule), (exact - exact[:, 1:2]).var(-1), rtol)


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_special_values_are_those_of_two_passes(backend, schedule):
    x = np.tile(np.linspace(-1, 2, 70, dtype=F4), (8, 1))
    x[0, 5], x[1, 69], x[2, 9], x[3, [0, 50]] = np.inf, -np.inf, np.nan, (np.inf, -np.inf)
    x[4], x[5], x[6], x[7] = 3e38, x[5] * 1e30, 2.0**100, 0

    def squares(x):
        return x.var(), ((x - x.sum() / -4) ** 2).sum()

    with np.errstate(all="ignore"):
        expected = np.array([squares(row) for row in x]).T
    np.testing.assert_array_equal(online(credit.rowwise(squares), x, schedule), expected)


@pytest.mark.parametrize("schedule", ["split", "strip"])
def test_a_z_score_and_a_softmax_share_one_pass(backend, assembled_once, schedule):
    def both(x):
        return (x - x.mean()) / x.std(ddof=1) + np.exp(x - x.max()) / np.exp(x - x.max()).sum()

    x = np.random.default_rng(1).normal(3, 2, (8, 301)).astype(F4)
    expected = [both(row) for row in x.astype(F8)]
    np.testing.assert_allclose(online(credit.rowwise(both), x, schedule), expected, 1e-5, 1e-6)


@pytest.mark.parametrize(
    "body",
    [
        lambda x: ((x - x.max()) ** 2).sum(),
        lambda x: ((x - np.nan_to_num(x.mean())) ** 2).sum(),
        lambda x: ((2 * x - x.mean()) ** 2).sum(),
        lambda x: ((x - x.sum() / x.max()) ** 2).sum(),
        lambda x: ((x - x.mean()) ** 3).sum(),
        lambda x: x.var() + abs(x - x.mean()).sum(),
    ],
)
def test_other_sums_keep_their_own_pass(body):
    with pytest.raises(ArgumentError, match="online needs"):
        credit.rowwise(body).schedule(blank((64, 2**22), np.dtype(F4)), schedule=Schedule(online=True))


def test_a_row_that_fits_nowhere_is_read_once():
    wide = blank((16, 2**25), np.dtype(F4))
    assert variance.schedule(wide).online
    assert "online" in str(variance.explain(wide))


def test_totals_that_start_as_constants_compile_in_a_resident_row():
    z_score = credit.rowwise(lambda x: (x - x.mean()) / x.std())
    x = np.empty((2, 2**14 + 3), F4)[:, :-3]
    assert "ld.acquire" in z_score.ptx(x, schedule=Schedule(1, 512, "registers", split=2, online=True))
