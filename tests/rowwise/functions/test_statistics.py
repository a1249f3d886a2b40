"""Statistics, fits, and NumPy's and SciPy's special functions, against their own results on each row."""

import numpy as np
import pytest
from scipy import special, stats

import credit_numba as credit
from credit_numba.errors import ArgumentError
from tests.support.routes import without_kernels  # noqa: F401
from tests.support.row_by_row import assert_as_numpy, assert_gradient, awkward, normal

ORDERS = (0, 1, -1, 2, 3, 0.5, np.inf, -np.inf)
ONE_ARGUMENT = (
    "erfc erfcx erfinv erfcinv gammaln gamma digamma ndtr ndtri log_ndtr logit log_expit entr softplus"
)
TWO_ARGUMENTS = "xlogy xlog1py rel_entr kl_div huber"
VALUES = [0.0, -0.0, 1, -1, 0.5, 0.501, -2.5, 3.5, 0.9, 20, -20.25, 1e-20, np.inf, -np.inf, np.nan]

ANY_VALUES = {
    "nan sums": lambda x: (np.nansum(x), np.nanprod(x), np.nanmean(x), np.nanvar(x), np.nanstd(x, ddof=1)),
    "nan extremes": lambda x: (
        np.nanmax(x),
        x - np.nanmin(x, keepdims=True),
        np.fmax.reduce(x),
        np.nanmax(x, initial=1),
    ),
    "nan where": lambda x: (np.nanmean(x, where=x != 0), np.nansum(x[x != 0]), np.nanstd(x[x != 0])),
    "nan_to_num": lambda x: (np.nan_to_num(x), np.nan_to_num(x, nan=3, posinf=4, neginf=-5)),
    "average": lambda x: (np.average(x), *np.average(x, weights=np.arange(len(x)) + 1, returned=True)),
    "norms": lambda x: tuple(np.linalg.norm(x, order) for order in ORDERS),
    "logsumexp": lambda x: (
        special.logsumexp(x),
        np.logaddexp.reduce(x),
        x - special.logsumexp(x, keepdims=True),
    ),
    "softmax": lambda x: (special.softmax(x), special.log_softmax(x)),
    "close": lambda x: (
        np.isclose(x, x[::-1], atol=0.6),
        np.allclose(x, x),
        np.array_equal(x, x + 0, equal_nan=True),
        x * 1.0,
    ),
    "choices": lambda x: (np.select([x > 1, x > 0], [x * x, 7], -x), np.heaviside(x, 0.5), np.isposinf(x)),
    "parts": lambda x: (*np.modf(x), *np.frexp(x), np.ldexp(x, 3), *divmod(x, 0.75), np.fix(x)),
    "others": lambda x: (
        np.sinc(x),
        np.sinc(x / 100),
        np.deg2rad(x),
        np.degrees(x),
        np.logaddexp2(x, x[::-1]),
        np.float_power(x, 2),
    ),
}
FINITE = {
    "nan axes": lambda x: (
        np.nanmean(x.reshape(3, 4), 1),
        np.nanmax(x.reshape(3, 4), 0),
        np.nanargmin(x),
        np.nanargmax(x.reshape(3, 4), 1),
    ),
    "weights": lambda x: (
        np.average(x.reshape(3, 4), 0, [1, 2, 3]),
        np.average(x[x > -1], weights=np.exp(x)[x > -1]),
    ),
    "cov": lambda x: (
        np.cov(x),
        np.cov(x, x * x, bias=True),
        np.cov(x.reshape(4, 3), rowvar=False),
        np.cov(x, aweights=x * x),
    ),
    "corrcoef": lambda x: (
        np.corrcoef(x, np.exp(x))[0, 1],
        np.corrcoef(x.reshape(3, 4)),
        np.corrcoef(x[:-1], x[1:]),
    ),
    "polyfit": lambda x: (
        np.polyfit(np.arange(12), x, 1),
        np.polyfit(x, np.sin(x), 3, w=x + 4),
        np.polyfit(x[x > -1], np.sin(x)[x > -1], 1),
    ),
    "polyval": lambda x: (
        np.polyval([1, -2, 0.5], x),
        np.polyval(np.polyfit(np.arange(12), x, 2), np.arange(12)),
    ),
    "matrix norms": lambda x: (
        *[np.linalg.norm(x.reshape(3, 4), order) for order in ("fro", 1, np.inf)],
        np.linalg.vector_norm(x.reshape(3, 4), ord=3),
    ),
    "weighted logsumexp": lambda x: (
        special.logsumexp(x, b=x * x),
        *special.logsumexp(x.reshape(3, 4), 1, x[:4], return_sign=True),
    ),
    "moments": lambda x: (
        stats.zscore(x, ddof=1),
        stats.skew(x),
        stats.kurtosis(x),
        stats.skew(x, bias=False),
        stats.kurtosis(x, 0, False, False),
    ),
    "moment axes": lambda x: (
        stats.zscore(x.reshape(3, 4)),
        stats.skew(x.reshape(3, 4), 1),
        stats.kurtosis(x, nan_policy="omit"),
    ),
    "entropy": lambda x: (stats.entropy(x * x, base=2), stats.entropy(x * x, np.exp(x)), stats.gmean(abs(x))),
    "one argument": lambda x: tuple(
        getattr(special, name)(special.expit(x)) for name in ONE_ARGUMENT.split()
    ),
    "normal": lambda x: (
        stats.norm.pdf(x, 1, x.std()),
        stats.norm.logpdf(x, 1, x.std()),
        stats.norm.cdf(x),
        stats.norm.sf(x, 1, 2),
        stats.norm.logcdf(x),
        stats.norm.logsf(x),
        stats.norm.ppf(special.expit(x), scale=2),
    ),
    "selections": lambda x: (
        special.logsumexp(x[x > 0]),
        special.softmax(x[x > 0]).max(),
        special.log_softmax(x[x > 0]).min(),
        stats.skew(x[x > -1]),
        stats.entropy(x[x > 0]),
        stats.zscore(x[x > -1]).max(),
        stats.iqr(x[x > -1]),
    ),
    "einsum": lambda x: (
        np.einsum("i,i", x, x),
        np.einsum("hd,d->h", x.reshape(3, 4), x[:4]),
        np.einsum("ji", x.reshape(3, 4)),
        np.tensordot(x.reshape(2, 3, 2), x.reshape(3, 4), (1, 0)),
    ),
    "matrices": lambda x: (
        np.trace(x.reshape(3, 4)),
        np.tril(x.reshape(3, 4)),
        np.triu(x[:3], 1),
        np.diag(x[:3], -1),
        np.diag(x[:3], 1),
        np.cross(x.reshape(4, 3), [1, 2, 3]),
    ),
    "ranges": lambda x: (
        np.linspace(x.min(), x.max(), 5),
        np.linspace(0, x[:2], 3, False),
        np.logspace(x[0], 1, 3),
        np.geomspace(1, x.max() + 1, 4),
    ),
    "indices": lambda x: (
        np.choose((x > 0) * 2, [x, 5, x * x]),
        np.compress(x > 0, x).sum(),
        *np.unravel_index(x.argmax(), (3, 4)),
        np.real(x) * np.conj(x) + np.imag(x),
    ),
    "reduce": lambda x: (
        np.hypot.reduce(x),
        np.logical_and.reduce(x.reshape(3, 4) > -1),
        np.logical_xor.reduce(x > 0),
        np.bitwise_xor.reduce((x[1:] * 9).astype(np.int32)),
    ),
    "tails": lambda x: (special.gammaln(x * 3), special.log_ndtr(x * 9), special.erfcx(abs(x) * 50)),
    "two arguments": lambda x: tuple(
        getattr(special, name)(np.exp(x), x * x)
        for name in [*TWO_ARGUMENTS.split(), "betaln", "boxcox", "boxcox1p"]
    ),
}


@pytest.mark.parametrize("name", ANY_VALUES)
@pytest.mark.parametrize(("width", "dtype"), [(1, np.float64), (11, np.float32), (12, np.float64)])
def test_special_values(name, width, dtype):
    assert_as_numpy(ANY_VALUES[name], awkward(width, dtype))


@pytest.mark.parametrize("name", FINITE)
def test_axes_and_options(name):
    assert_as_numpy(FINITE[name], normal(12))


@pytest.mark.parametrize("name", ANY_VALUES | FINITE)
def test_gradients(name):
    assert_gradient((ANY_VALUES | FINITE)[name], normal(12))


@pytest.mark.parametrize("name", ANY_VALUES)
def test_integers(name):
    assert_as_numpy(ANY_VALUES[name], (normal(10) * 3).astype(np.int32))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", f"{ONE_ARGUMENT} {TWO_ARGUMENTS}".split())
def test_scipy_at_the_ends_of_its_domains(name, dtype):
    function, count = getattr(special, name), 1 + (name in TWO_ARGUMENTS.split())
    grids = [grid.reshape(1, -1).astype(dtype) for grid in np.meshgrid(VALUES, VALUES)]
    assert_as_numpy(lambda x, y: function(*(x, y)[:count]), *grids)


def test_what_is_left_out_gets_a_gradient_of_zero():
    @credit.rowwise
    def function(x):
        p = np.nan_to_num(x)
        return np.nanmean(x) + np.nanstd(x) + np.nanmax(x) + np.nanmedian(x) + special.xlogy(p, p).sum()

    gradient = credit.grad(function)(np.array([[1, np.nan, 3, 0, 4]]))
    assert np.isfinite(gradient).all()
    assert gradient[0, 1] == 0


def test_a_fit_far_from_the_origin_keeps_its_accuracy():
    years, y = np.arange(1990.0, 2030), normal(40, dtype=np.float32)
    smooth = credit.rowwise(lambda y: np.polyval(np.polyfit(years, y, 3), years))(y)
    wanted = [np.polynomial.Polynomial.fit(years, row, 3)(years) for row in y]
    np.testing.assert_allclose(smooth, wanted, atol=1e-6)


def test_the_skew_of_a_constant_row_is_nan():
    assert np.isnan(credit.rowwise(lambda x: stats.skew(x * 0 + 0.1))(normal(6))).all()


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda x: np.average(x, weights=x - 0.5), "sum to 0"),
        (lambda x: np.average(x.reshape(3, 2), 1, x.reshape(3, 2) - 0.5), "sum to 0"),
        (lambda x: np.cov(x, aweights=x > 1), "sum to 0"),
        (lambda x: np.polyfit(x, x, 2), "more than 2 distinct points"),
        (lambda x: np.polyfit(x[x > 0.5], x[x > 0.5], 1), "more than 1 distinct points"),
        (lambda x: np.polyfit(x[x > 1], x[x > 1], 0), "more than 0 distinct points"),
    ],
)
def test_what_has_no_one_answer_fails_the_call(body, message):
    x = np.array([[0.25, 0.75] * 3, [1, 2, 3, 4, 5, 6]])
    with pytest.raises(ArgumentError, match=message):
        credit.rowwise(body)(x)
    guarded = credit.rowwise(lambda x: np.sum(body(x)) if x.max() > 1 else 0.0)
    np.testing.assert_allclose(guarded(x), [0, np.sum(body(x[1]))])


def test_a_fit_to_nan_spoils_only_its_own_row():
    x = np.array([[1, np.nan, 3], [1, 2, 3]])
    np.testing.assert_allclose(credit.rowwise(lambda x: np.polyfit(x, 2 * x, 1)[0])(x), [np.nan, 2])


def test_bits_are_counted_in_the_absolute_value():
    assert_as_numpy(lambda x: np.bitwise_count(x), np.array([[0, -1, 7, -128, 127]], np.int8))
