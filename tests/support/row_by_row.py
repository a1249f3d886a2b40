"""Compares a row function with its own body, run by NumPy on each row."""

import inspect
import warnings

import numpy as np

import credit_numba as credit


def normal(width, seed=0, rows=3, dtype=np.float64):
    return np.random.default_rng(seed).standard_normal((rows, width)).astype(dtype)


def awkward(width, dtype=np.float64):
    """Rows with ties and zeros of both signs, with NaN, with infinities, and constant."""
    x = np.round(normal(width, rows=8) * 2) / 2
    x[1, width // 2] = x[2, ::3] = x[3] = np.nan
    x[4, -1] = x[5, ::2] = np.inf
    x[5, width // 3] = x[6, : width // 2] = -np.inf
    x[7] = 2.5
    return x.astype(dtype)


def as_tuple(result):
    return result if isinstance(result, tuple) else (result,)


def by_numpy(body, *arrays):
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        rows = [as_tuple(body(*[array[row].copy() for array in arrays])) for row in range(len(arrays[0]))]
    return [np.stack(column) for column in zip(*rows, strict=True)]


def compiled(body, *arrays):
    names = inspect.signature(body).parameters
    return credit.rowwise(body, per_row=[name for name, a in zip(names, arrays, strict=False) if a.ndim == 1])


def assert_as_numpy(body, *arrays, tolerance=None, **options):
    """Integers and bools must be equal, and floats close for the first array's dtype."""
    tolerance = tolerance or (2e-5 if arrays[0].dtype == np.float32 else 1e-11)
    results = as_tuple(compiled(body, *arrays)(*arrays, **options))
    for number, (got, wanted) in enumerate(zip(results, by_numpy(body, *arrays), strict=True)):
        assert got.shape == wanted.shape, f"result {number}"
        if wanted.dtype.kind in "biu":
            np.testing.assert_array_equal(got, wanted, f"result {number}", strict=True)
        else:
            assert got.dtype.kind not in "biu", f"result {number}"
            np.testing.assert_allclose(got, wanted, tolerance, tolerance, err_msg=f"result {number}")


def assert_gradient(body, x, **options):
    """Against a central difference of NumPy's float results, along a random direction."""

    def total(x):
        results = [each for each in as_tuple(body(x.copy())) if isinstance(each, np.ndarray | np.floating)]
        results = [each for each in results if each.dtype.kind == "f"]
        return sum(
            (each * np.cos(np.arange(each.size) + at).reshape(each.shape)).sum()
            for at, each in enumerate(results)
        )

    direction, step = normal(x.shape[1], seed=9, rows=len(x)), 1e-6
    (above,), (below,) = (by_numpy(total, x + each * direction) for each in (step, -step))
    gradient = credit.grad(credit.rowwise(total))(x, **options)
    np.testing.assert_allclose((gradient * direction).sum(1), (above - below) / (2 * step), 1e-5, 1e-6)
