"""What a body cannot call, or not with these arguments, is refused with its line and what to do."""

import numpy as np
import pytest
from scipy import signal, special, stats

import credit_numba as credit
from credit_numba import ops
from credit_numba.errors import RowFunctionError
from tests.support.routes import without_kernels  # noqa: F401
from tests.support.row_by_row import normal


@pytest.mark.parametrize(
    ("body", "advice"),
    [
        (lambda x: np.fft.rfft(x), "no FFT"),
        (lambda x: np.angle(x), "np.arctan2"),
        (lambda x: np.unique(x), "np.sort"),
        (lambda x: np.linalg.inv(x.reshape(20, 20)), "np.polyfit"),
        (lambda x: np.subtract.accumulate(x), "not associative"),
        (lambda x: np.i0(x), "docs/numpy.md"),
        (lambda x: special.j0(x), "docs/numpy.md"),
        (lambda x: stats.pearsonr(x, x), "np.corrcoef"),
        (lambda x: signal.savgol_filter(x, 5, 2), "np.convolve"),
        (lambda x: signal.lfilter([1], [1, 2, 3], x), "first-order"),
        (lambda x: np.convolve(np.tile(x, 2), np.ones(513)), "513 taps, and the limit is 1 to 512"),
        (lambda x: np.convolve(x, [1, 2], "wrap"), "use 'full', 'same', 'valid'"),
        (lambda x: np.diff(x, 17), "n is 17; use 0 to 16"),
        (lambda x: np.gradient(x[:1]), "at least 2 elements"),
        (lambda x: np.sort(x, axis=1), "sees one row"),
        (lambda x: np.sort(x.sum()), "needs a row"),
        (lambda x: np.partition(x, 400), "from -400 to 399"),
        (lambda x: np.quantile(x, 50), "from 0 to 1"),
        (lambda x: np.quantile(x, 0.5, method="cubic"), "'linear'"),
        (lambda x: np.quantile(x, 0.5, weights=x), "np.searchsorted"),
        (lambda x: np.histogram(x, "auto"), "pass a number"),
        (lambda x: np.histogram(x, 10**9), "use 1 to 1,048,576"),
        (lambda x: np.histogram(x, 4, (1, 0)), "the lower first"),
        (lambda x: np.histogram(x, [1, 0]), "must not fall"),
        (lambda x: np.bincount(x > 0), "needs `minlength`"),
        (lambda x: np.digitize(x, [0, 2, 1]), "sort them"),
        (lambda x: np.interp(x, [0, 1], [1]), "one value for each point"),
        (lambda x: np.polyfit(x, x, 9), "deg is 9; use 0 to 8"),
        (lambda x: np.cov(x.reshape(20, 20)), "over the limit of 8"),
        (lambda x: np.linalg.norm(x.reshape(20, 20), 2), "takes 'fro'"),
        (lambda x: np.fromiter(iter(x[:4]), float), "needs a Python number"),
        (lambda x: x.argmax() in {1, 2}, "key of a dict or a set"),
        (lambda x: setattr(x, "shape", (20, 20)), "x.reshape"),
        (lambda x: np.ldexp(x, x), "integer exponent"),
        (lambda x: np.einsum("...i,i", x, x), "no ellipsis"),
        (lambda x: ops.mlp(x, x, x), "pipelined op takes whole matrices"),
        (lambda x: ops.linear_cross_entropy(x, x, 0), "linear head takes whole matrices"),
    ],
)
def test_when_the_body_is_traced(body, advice):
    with pytest.raises(RowFunctionError) as caught:
        credit.rowwise(body)(normal(400))
    message = str(caught.value)
    assert message.startswith(f"{__file__}:{body.__code__.co_firstlineno},")
    assert advice in message.splitlines()[0]


@pytest.mark.parametrize(
    ("body", "advice"),
    [
        (lambda x: np.bincount(x.astype(int), minlength=9), "outside 0 to 8"),
        (lambda x: np.histogram(np.log(x))[0], "pass range="),
        (lambda x: np.nanargmax(x * np.nan), "only NaN"),
        (lambda x: np.quantile(x, x.max()), "from 0 to 1"),
        (lambda x: np.digitize(x, x), "sort them"),
    ],
)
def test_when_the_data_is_bad(body, advice):
    with pytest.raises(credit.CreditError, match=advice):
        credit.rowwise(body)(normal(400))


def test_a_refusal_outside_any_body_names_the_callers_line():
    with pytest.raises(RowFunctionError) as caught:
        credit.rowwise(np.unique)(normal(400))
    assert str(caught.value).startswith(f"{__file__}:")
