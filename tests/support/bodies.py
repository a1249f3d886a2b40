"""Compares a row function with the same Python function run on each row. It takes the arguments it names."""

import inspect

import numpy as np

import credit_numba as credit
from tests.support.by_rows import arguments, as_tuple, by_rows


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
    """Against a central difference along a random direction, in float64."""
    op, given, names = compiled(function, np.float64)
    source, results = np.random.default_rng(1), by_rows(function, given)
    weights = [source.standard_normal(each.shape) * (each.dtype == np.float64) for each in results]
    steps = {
        name: source.standard_normal(each.shape)
        for name, each in zip(names, given, strict=True)
        if name in "xyws"
    }

    def loss(size):
        moved = [
            each + size * steps[name] if name in steps else each
            for name, each in zip(names, given, strict=True)
        ]
        return sum(
            (each * weight).sum() for each, weight in zip(by_rows(function, moved), weights, strict=True)
        )

    gradients = credit.grad(op, tuple(steps))(*given, upstream=tuple(weights) if weights[1:] else weights[0])
    slope = sum((each * step).sum() for each, step in zip(gradients, steps.values(), strict=True))
    np.testing.assert_allclose(slope, (loss(1e-7) - loss(-1e-7)) / 2e-7, 1e-5, 1e-5, equal_nan=False)


def collected(cases):
    """A decorator that adds a function to the list."""

    def add(function):
        cases.append(function)
        return function

    return add


def name_of(function):
    return function.__name__
