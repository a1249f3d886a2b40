"""A sample of NumPy's and SciPy's functions as kernels, and the exactness of power-of-two scales."""

import numpy as np
import pytest
from scipy import signal, special, stats

import credit_numba as credit
from tests.support.routes import numpy_route
from tests.support.row_by_row import assert_as_numpy, awkward, normal

KNOTS = np.linspace(-2, 2, 21)
BODIES = {
    "scans": lambda x: (np.nancumsum(x), np.fmax.accumulate(x), np.cumsum(x.reshape(-1, 12), 1)),
    "order": lambda x: (np.nanmedian(x), np.percentile(x, [10, 60]), np.median(x.reshape(-1, 12), 1)),
    "bins": lambda x: (np.histogram(x, 8, (-2, 2))[0], np.interp(x, KNOTS, KNOTS**3), stats.rankdata(x)),
    "filters": lambda x: (
        np.convolve(x, [1, 2, 4], "same"),
        np.gradient(x),
        signal.lfilter([0.1], [1, -0.9], np.tanh(x)),
    ),
}


@pytest.mark.parametrize("name", BODIES)
def test_kernels_give_numpys_results(backend, name):
    assert_as_numpy(BODIES[name], awkward(72, np.float32)[[0, 2, 4]])


def test_a_fit_and_a_gradient_through_gammaln(backend):
    x = normal(40, dtype=np.float32)
    assert_as_numpy(lambda x: np.polyfit(np.arange(40), x, 1), x)
    gradient = credit.grad(credit.rowwise(lambda x: special.gammaln(x * x).sum()))(x)
    np.testing.assert_allclose(gradient, special.digamma(np.float64(x * x)) * 2 * x, 1e-5, 1e-5)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_powers_of_two_are_exact_in_numpy(dtype):
    info = np.finfo(dtype)
    powers = np.arange(info.minexp - info.nmant, info.maxexp)
    with numpy_route():
        scales = credit.rowwise(lambda n: (np.exp2(n), 2**n, np.exp2(n.max())))(powers.astype(dtype))
    exact = np.ldexp(dtype(1), powers)
    for scale, expected in zip(scales, (exact, exact, exact[-1]), strict=True):
        np.testing.assert_array_equal(scale, expected, strict=True)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_rounded_logarithms_and_powers_of_two_are_exact(backend, dtype):
    @credit.rowwise
    def function(x):
        down, up = np.floor(np.log2(x)), np.ceil(np.log2(x))
        return down, up, np.floor(3 - np.log2(x)), 2**down, np.exp2(down), 2.0 ** down.astype(int)

    info = np.finfo(dtype)
    powers = np.arange(info.minexp - info.nmant + 2, info.maxexp, 1 if dtype == np.float32 else 11)
    exact = np.ldexp(dtype(1), powers)
    down, up, flipped, *scales = function(
        np.stack([np.nextafter(exact, 0), exact, np.nextafter(exact, np.inf)])
    )
    np.testing.assert_array_equal(down, [powers - 1, powers, powers])
    np.testing.assert_array_equal(up, [powers, powers, powers + 1])
    np.testing.assert_array_equal(flipped, 3 - up)
    for scale in scales:
        np.testing.assert_array_equal(scale, [exact / 2, exact, exact])


def test_a_block_scale_just_over_a_power_of_two(backend):
    @credit.rowwise
    def scales(x):
        return 2.0 ** np.ceil(np.log2(np.abs(x.reshape(-1, 32)).max(1) / 448))

    x = np.zeros((1, 160), np.float32)
    x[0, ::32] = 448 * 2**10, np.nextafter(np.float32(448 * 2**10), np.inf), 0, np.inf, np.nan
    np.testing.assert_array_equal(scales(x), [[2**10, 2**11, 0, np.inf, np.nan]])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("largest", [448, 6, 32767])
def test_every_spelling_of_a_scale_is_exact(backend, dtype, largest):
    @credit.rowwise(per_row="per_row")
    def exponents(x, scalar, per_row):
        logarithms = [
            np.log2(x / largest),
            np.log2(x) - np.log2(largest),
            -np.log2(largest) + np.log2(x),
            -(np.log2(largest) - np.log2(x)),
            np.clip(np.log2(x) - np.log2(scalar), -127, 127),
            np.log2(x) - np.log2(per_row),
        ]
        return tuple(rounded(each) for each in logarithms for rounded in (np.floor, np.ceil))

    powers = np.arange(-110, 110, 5)
    exact = np.ldexp(dtype(largest), powers)
    x = np.stack([np.nextafter(exact, 0), exact, np.nextafter(exact, np.inf)])
    results = np.array(exponents(x, float(largest), np.full(3, largest, dtype)))
    assert (results[::2] == [powers - 1, powers, powers]).all()
    assert (results[1::2] == [powers, powers, powers + 1]).all()


def test_a_shifted_logarithm_keeps_its_special_values(backend):
    def body(x):
        return (
            np.ceil(np.log2(x) - np.log2(448)),
            np.floor(np.log2(x) + 0.5),
            np.floor(np.log2(x) - np.log2(x[::-1])),
        )

    assert_as_numpy(body, np.array([[0, -1, np.inf, np.nan, 1e-42, 1.41, 1.42, 3, 0, 5, np.inf]], np.float32))
