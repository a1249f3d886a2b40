"""Compares a row function, written as one line, with NumPy run on each row."""

import warnings

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import credit_numba as credit

ROWS, WIDTH = 3, 48


def arguments(dtype=np.float32):
    source = np.random.default_rng(0)
    return {
        "x": source.standard_normal((ROWS, WIDTH)).astype(dtype),
        "y": source.standard_normal((ROWS, WIDTH)).astype(dtype),
        "w": source.standard_normal(WIDTH).astype(dtype),
        "s": source.standard_normal((ROWS, 1)).astype(dtype),
        "few": np.array([[1, 5, 5, -1], [0, 47, -48, 2], [7, 3, 9, 3]]),
        "many": source.integers(-WIDTH, WIDTH, (ROWS, 20)).astype(np.int32),
        "n": np.array([5, 48, 17]),
        "i": np.array([2, -3, 0], np.int32),
        "k": 7,
    }


def function_of(line):
    """Statements with `;` between them, of which the last is the result. It takes the arguments it names."""
    *statements, result = line.split("; ")
    used = compile(line, "<line>", "exec").co_names
    names = [name for name in arguments() if name in used or name == "x"]
    scope = {"np": np, "credit": credit, "windows": sliding_window_view, "ops": credit.ops}
    exec("\n    ".join([f"def f({', '.join(names)}):", *statements, f"return {result}"]), scope)
    return scope["f"], names


def as_tuple(result):
    return result if isinstance(result, tuple) else (result,)


def by_rows(function, given):
    def in_row(value, row):
        return value if isinstance(value, int) else (value[row] if len(value) == ROWS else value).copy()

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        rows = [as_tuple(function(*[in_row(each, row) for each in given])) for row in range(ROWS)]
    return [np.stack(results) for results in zip(*rows, strict=True)]


def compiled(line, dtype=np.float32):
    function, names = function_of(line)
    op = credit.rowwise(function, per_row=[name for name in names if name in ("n", "i")])
    return function, op, [arguments(dtype)[name] for name in names], names


def check_values(line):
    function, op, given, _ = compiled(line)
    for actual, expected in zip(as_tuple(op(*given)), by_rows(function, given), strict=True):
        assert actual.shape == expected.shape, line
        # Constants and counts widen NumPy's floats, and must not widen these.
        assert actual.dtype == (np.float32 if expected.dtype == np.float64 else expected.dtype), line
        np.testing.assert_allclose(actual.astype(float), expected.astype(float), 2e-5, 2e-5, err_msg=line)


def check_gradients(line):
    function, op, given, names = compiled(line, np.float64)
    if all(result.dtype == np.float64 for result in by_rows(function, given)):
        check_slope(function, op, given, names, line)


def check_slope(function, op, given, names, label=""):
    """The float64 results' gradient, against a central difference along a random direction."""
    source, results = np.random.default_rng(1), by_rows(function, given)
    upstream = tuple(
        source.standard_normal(result.shape) * (result.dtype == np.float64) for result in results
    )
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
            (result * each).sum() for result, each in zip(by_rows(function, moved), upstream, strict=True)
        )

    gradients = credit.grad(op, wrt=tuple(steps))(
        *given, upstream=upstream if len(upstream) > 1 else upstream[0]
    )
    slope = sum(
        (gradient * step).sum() for gradient, step in zip(as_tuple(gradients), steps.values(), strict=True)
    )
    np.testing.assert_allclose(slope, (loss(1e-7) - loss(-1e-7)) / 2e-7, 1e-5, 1e-5, err_msg=label)
    return slope
