"""Scans, differences and short filters, against NumPy on each row."""

import numpy as np
import pytest
from scipy import integrate, signal

import credit_numba as credit
from tests.support.compare import BFLOAT16
from tests.support.routes import without_kernels  # noqa: F401
from tests.support.row_by_row import assert_as_numpy, assert_gradient, awkward, normal

MODES = ("full", "same", "valid")
SCANS = (np.add, np.multiply, np.maximum, np.minimum, np.fmax, np.fmin, np.logaddexp)
LOGICAL = (np.logical_and, np.logical_or, np.logical_xor)
UNEVEN = np.cumsum(np.linspace(0.5, 2, 12))

ANY_WIDTH = {
    "cumsum": lambda x: (np.cumsum(x), x.cumprod(), x[::-1].cumsum()[::-1], np.cumsum(x > 0)),
    "out": lambda x: (np.cumsum(x, out=x) + x, np.nan_to_num(x, copy=False, posinf=9, neginf=9) + x),
    "nan": lambda x: (np.nancumsum(x), np.nancumprod(x)),
    "initial": lambda x: (
        np.cumulative_sum(x, include_initial=True),
        np.cumulative_prod(x, include_initial=True),
    ),
    "accumulate": lambda x: tuple(ufunc.accumulate(x) for ufunc in SCANS + LOGICAL),
    "selection": lambda x: (np.cumsum(x[x > 0]).sum(), np.abs(np.diff(x[x > 0])).sum()),
    "diff": lambda x: (np.diff(x, prepend=0), np.diff(x, 2, append=[1, 2]), np.diff(x > 0, prepend=False)),
    "ediff1d": lambda x: np.ediff1d(x, to_begin=7, to_end=[1, 2]),
    "convolve": lambda x: tuple(
        np.convolve(x, taps, mode) for mode in MODES for taps in ([1, -2, 3], [0.5, 2])
    ),
    "correlate": lambda x: tuple(np.correlate(x, [1, 2, 5, -1], mode) for mode in MODES),
    "trapezoid": lambda x: (
        np.trapezoid(x),
        np.trapezoid(x, dx=0.5),
        np.trapezoid(x, np.arange(len(x)) ** 2),
    ),
}
TWELVE = {
    "axes": lambda x: tuple(ufunc.accumulate(x.reshape(3, 4), axis) for ufunc in SCANS for axis in (0, 1)),
    "counts": lambda x: (
        np.cumsum(x.reshape(2, 2, 3) > 0, 1),
        np.cumsum(x.reshape(3, 4)),
        np.diff(x.reshape(3, 4), axis=0),
    ),
    "gradient": lambda x: (np.gradient(x), np.gradient(x, 0.1), *np.gradient(x.reshape(3, 4), 2, 3)),
}
FINITE = {
    "uneven": lambda x: (
        np.gradient(x, UNEVEN),
        np.gradient(x, UNEVEN, edge_order=2),
        np.gradient(x, edge_order=2),
    ),
    "own filter": lambda x: (
        np.convolve(x, x[:4], "same"),
        np.correlate(x[:4], x, "same"),
        np.correlate(x, x, "full"),
    ),
    "long filter": lambda x: (
        *[np.convolve(np.tile(x, 3), np.hanning(26), mode) for mode in MODES],
        np.correlate(np.tile(x, 3), np.tile(x, 4), "same"),
    ),
    "unwrap": lambda x: (np.unwrap(x * 4), np.unwrap(x, period=1.5)),
    "integral": lambda x: (
        integrate.cumulative_trapezoid(x, UNEVEN, initial=0),
        integrate.trapezoid(x, x * x),
    ),
    "lfilter": lambda x: (signal.lfilter([0.1], [1, -0.9], x), signal.lfilter([1, 2, 3], 2, x)),
    "state": lambda x: signal.lfilter([0.3, 0.1], [2, np.tanh(x[0])], x, zi=x[:1]),
    "detrend": lambda x: (
        signal.detrend(x),
        signal.detrend(x.reshape(3, 4), 0),
        signal.detrend(x, type="constant"),
    ),
}


@pytest.mark.parametrize("name", ANY_WIDTH)
@pytest.mark.parametrize("width", [1, 2, 11])
def test_special_values(name, width):
    assert_as_numpy(ANY_WIDTH[name], awkward(width))


@pytest.mark.parametrize("name", TWELVE | FINITE)
def test_axes_and_options(name):
    assert_as_numpy((TWELVE | FINITE)[name], awkward(12) if name in TWELVE else normal(12))


@pytest.mark.parametrize("name", ANY_WIDTH | TWELVE | FINITE)
def test_gradients(name):
    assert_gradient((ANY_WIDTH | TWELVE | FINITE)[name], normal(12))


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.int64])
def test_integers_wrap_as_in_numpy(dtype):
    def body(x):
        extremes = np.maximum.accumulate(x), np.minimum.accumulate(x.reshape(3, 4), 1)
        return (
            *extremes,
            np.diff(x),
            np.cumsum(x, dtype=dtype),
            np.convolve(x, x[:3]),
            np.convolve(x, [1, 2]),
            np.gradient(x),
        )

    assert_as_numpy(body, (normal(12) * 100).astype(np.int64).astype(dtype))


@pytest.mark.parametrize("dtype", [np.float16, BFLOAT16])
def test_half_precision_sums_in_float32(dtype):
    total = credit.rowwise(lambda x: np.cumsum(x))(np.ones((1, 8192), dtype))
    np.testing.assert_array_equal(total[0], np.arange(1, 8193, dtype=np.float32).astype(dtype), strict=True)


def test_a_filter_may_be_an_argument():
    x, taps = normal(40), normal(5, rows=1)[0]
    function = credit.rowwise(lambda x, taps: np.convolve(x, taps, "valid"))
    np.testing.assert_allclose(function(x, taps), [np.convolve(row, taps, "valid") for row in x])
    (slopes,) = credit.grad(function, ("taps",))(x, taps, upstream=np.ones((3, 36)))
    np.testing.assert_allclose(slopes, [x[:, 4 - lag : 40 - lag].sum() for lag in range(5)])
