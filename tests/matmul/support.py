from unittest import mock

import ml_dtypes
import numpy as np

from credit_numba import sync
from credit_numba.matmul import stage
from credit_numba.matmul.stage import MatmulStage, Shape
from credit_numba.matmul.variant import Epilogue


def instructions(portable):
    """`mma.sync` on Hopper too, if `portable`."""
    return mock.patch.object(stage, "_HOPPER", None if portable else stage._HOPPER)


def small_integers(m, n, k, dtype):
    random = np.random.default_rng(0)
    return tuple(random.integers(-3, 4, (rows, k)).astype(dtype) for rows in (m, n))


def multiplied(a, w, tiling, activation=None, *, out=None, image=None, portable=False):
    c = np.full((len(a), len(w)), np.nan, a.dtype) if out is None else out
    shape = Shape(*c.shape, a.shape[1], image)
    product = MatmulStage(
        "product", ("a", "w", "c", "sums"), shape, tiling, sync.grouped(8), Epilogue(activation=activation)
    )
    sums = np.full(product.sums_of_splits.shape, np.nan, np.float32)
    with instructions(portable):
        sync.Pipeline([product])(a=a, w=w, c=c, sums=sums)
    return c


def normal(m, n, k, dtype, seed=0):
    """Scaled so that the sums are about 1, where GELU bends."""
    random = np.random.default_rng(seed)
    return random.normal(size=(m, k)).astype(dtype), (random.normal(size=(n, k)) / k**0.5).astype(dtype)


def assert_is_product(c, a, w, activation=None):
    """Within one rounding of the result's dtype, and the error of adding in float32."""
    x = a.astype(np.float64) @ w.astype(np.float64).T
    if activation == "gelu_tanh":
        x = x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))
    expected = np.maximum(x, 0) if activation == "relu" else x
    rounding, adding = float(ml_dtypes.finfo(c.dtype).eps) / 2, 1e-5 + 3e-8 * a.shape[1]
    np.testing.assert_allclose(c.astype(np.float64), expected, rounding, adding, equal_nan=False)
