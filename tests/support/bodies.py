"""Compares a row function with the same Python function run on each row. It takes the arguments it names."""

import inspect

import numpy as np

import credit_numba as credit
from tests.support.by_rows import arguments, as_tuple, by_rows, check_slope


def compiled(function, dtype=np.float32):
    names = list(inspect.signature(function).parameters)
    op = credit.rowwise(function, per_row=[name for name in names if name in ("n", "i")])
    return op, [arguments(dtype)[name] for name in names], names


def check_values(function, **options):
    op, given, _ = compiled(function)
    for actual, expected in zip(as_tuple(op(*given, **options)), by_rows(function, given), strict=True):
        assert actual.shape == expected.shape
        assert actual.dtype == (np.float32 if expected.dtype == np.float64 else expected.dtype)
        np.testing.assert_allclose(actual.astype(float), expected.astype(float), 1e-4, 2e-5)


def check_gradients(function):
    assert np.isfinite(check_slope(function, *compiled(function, np.float64)))


def collected(cases):
    """A decorator that adds a function to the list."""

    def add(function):
        cases.append(function)
        return function

    return add


def name_of(function):
    return function.__name__
