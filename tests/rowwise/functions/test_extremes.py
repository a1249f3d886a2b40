"""Extremes and their places, which a thread finds for a whole vector at once."""

import numpy as np
import pytest

import credit_numba as credit
from credit_numba.intrinsics.convert import BFLOAT16, FLOAT16, FLOAT32

SCHEDULES = {
    "chosen": None,
    "reread": credit.Schedule(1, 32, "reread"),
    "cluster": credit.Schedule(2, 32, "shared"),
}


def extremes(x):
    return x.max(), x.min(), np.argmax(x), np.argmin(x)


def awkward_rows(dtype, rows, width):
    """Full of ties. Of each eight, all but the first have a kind of special value."""
    rng = np.random.default_rng(0)
    x = rng.integers(-40, 40, (rows, width)).astype(float)
    for first in range(0, rows, 8):
        _, nans, neighbours, infinite, low, zeros, masked, subnormal = x[first : first + 8]
        nans[rng.integers(width, size=4)] = np.inf, -np.inf, np.nan, -np.nan
        neighbours[(at := rng.integers(width - 3)) : at + 4] = np.inf, -np.inf, -np.nan, np.nan
        infinite[rng.integers(width, size=4)] = np.inf, -np.inf, np.inf, -np.inf
        low[:] = -abs(low) * 0.0 ** (low > 0)
        zeros[:], masked[:] = zeros * 0, -np.inf
        subnormal *= 2.0**-24 if dtype == FLOAT16 else 2.0**-133
    return x.astype(dtype)


def check(x, axis=-1, **options):
    wide = x.astype(float)
    expected = wide.max(axis), wide.min(axis), wide.argmax(axis), wide.argmin(axis)
    for actual, wanted in zip(credit.rowwise(extremes)(x, axis=axis, **options), expected, strict=True):
        np.testing.assert_array_equal(actual.astype(float), wanted)


@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize("dtype", [FLOAT16, BFLOAT16, FLOAT32], ids=str)
def test_floats(backend, dtype, schedule):
    check(awkward_rows(dtype, 512 if backend == "gpu" else 8, 1093), schedule=SCHEDULES[schedule])


@pytest.mark.parametrize("dtype", [np.bool_, np.int8, np.uint16, np.int32])
def test_integers(backend, dtype):
    x = np.random.default_rng(1).choice([0, 1, -1, 127, -128, 2**31 - 1, -(2**31)], (4, 300)).astype(dtype)
    check(x, schedule=SCHEDULES["reread"])


def test_along_the_first_axis(backend):
    check(np.ascontiguousarray(awkward_rows(BFLOAT16, 512 if backend == "gpu" else 16, 301).T), axis=0)


def test_rows_that_are_split(backend):
    check(awkward_rows(BFLOAT16, 8, 2200), schedule=credit.Schedule(1, 32, "reread", split=2))


@pytest.mark.parametrize("dtype", [FLOAT16, BFLOAT16], ids=str)
def test_it_assembles(assembled, dtype):
    with credit.simulate():
        check(awkward_rows(dtype, 8, 64), schedule=SCHEDULES["reread"])
