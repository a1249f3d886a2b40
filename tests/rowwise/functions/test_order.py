"""Sorts, quantiles, searches and histograms, against NumPy on each row."""

import ml_dtypes
import numpy as np
import pytest
from scipy import stats

import credit_numba as credit
from credit_numba.rowwise import compile as compiler
from credit_numba.rowwise.ir.node import ancestors
from tests.support.compare import BFLOAT16
from tests.support.routes import without_kernels  # noqa: F401
from tests.support.row_by_row import assert_as_numpy, assert_gradient, awkward, by_numpy, normal

METHODS = """linear lower higher nearest midpoint inverted_cdf averaged_inverted_cdf closest_observation
    interpolated_inverted_cdf hazen weibull median_unbiased normal_unbiased"""
LEVELS = [0, 0.1, 0.25, 0.35, 0.5, 0.75, 0.99, 1]
KNOTS = np.linspace(-2, 2, 21)


def in_place(x):
    alias = x[:]
    x.sort()
    return alias


def filled(x):
    column, is_gap = np.arange(len(x)), x > 0.3
    x[is_gap] = np.interp(column[is_gap], column[~is_gap], x[~is_gap])
    return x


ANY_WIDTH = {
    "sort": lambda x: (np.sort(x), x.argsort(stable=True), np.sort(x)[-1], np.sort(x > 0)),
    "in place": in_place,
    "partition": lambda x: (np.partition(x, len(x) // 2)[len(x) // 2], x[np.argpartition(x, -1)[-1]]),
    "lexsort": lambda x: np.lexsort((x, x > 0)),
    "median": lambda x: (np.median(x), np.nanmedian(x), x - np.median(x, keepdims=True), np.median(x[x > 0])),
    "quantile": lambda x: (np.quantile(x, 0.3), np.percentile(x, [25, 75]), np.quantile(x, LEVELS)),
    "nanquantile": lambda x: (
        np.nanquantile(x, 0.3),
        np.nanpercentile(x, [25, 75]),
        np.nanquantile(x, LEVELS),
    ),
    "selection": lambda x: (
        np.cumsum(np.sort(x[x > 0])).sum(),
        np.cumsum(np.argsort(x[x > 0], stable=True)).sum(),
    ),
    "one search": lambda x: tuple(
        np.searchsorted(np.sort(x), v, side) for v in (0.5, np.nan) for side in ("left", "right")
    ),
    "searches": lambda x: (
        np.searchsorted(np.sort(x), x),
        np.searchsorted(KNOTS, x, "right"),
        np.sort(x).searchsorted([0, 1]),
    ),
    "digitize": lambda x: (
        np.digitize(x, KNOTS),
        np.digitize(x, [1, 0, -1]),
        np.digitize(x, KNOTS[::-1], True),
    ),
    "isin": lambda x: (
        np.isin(x, [0, 1.5]),
        np.isin(x, KNOTS, invert=True),
        np.isin(x + 1, x),
        np.isin(1, x),
    ),
    "interp": lambda x: (
        np.interp(x, KNOTS, KNOTS**3),
        np.interp(x, [0, 1], [3, 5], -1, 9),
        np.interp(0.7, np.arange(len(x)), x),
    ),
    "histogram": lambda x: (
        *np.histogram(x, 8, (-2, 2)),
        np.histogram(x, [-1, 0, 0.5, 2])[0],
        np.histogram(x[x > 0], KNOTS)[0],
    ),
    "ranks": lambda x: tuple(
        stats.rankdata(x, method) * 1.0 for method in ("average", "min", "max", "dense", "ordinal")
    ),
}
TWELVE = {
    "sort axes": lambda x: (
        np.sort(x.reshape(3, 4)),
        np.sort(x.reshape(3, 4), 0),
        np.argsort(x.reshape(2, 3, 2), 1, stable=True),
    ),
    "median axes": lambda x: (
        np.median(x.reshape(3, 4), 1),
        np.median(x.reshape(2, 3, 2), (0, 2), keepdims=True),
        np.nanmedian(x.reshape(3, 4), 0),
    ),
    "quantile axes": lambda x: (
        np.quantile(x.reshape(3, 4), [0.2, 0.7], 1),
        np.nanquantile(x.reshape(3, 4), LEVELS, 0),
    ),
    "long runs": lambda x: (
        np.sort(np.stack([x, -x])),
        np.argsort(np.stack([x, -x]), stable=True),
        np.median(np.stack([x, x * x]), 1),
    ),
    "rank axes": lambda x: stats.rankdata(x.reshape(3, 4), axis=1, nan_policy="omit"),
}
FINITE = {
    "own range": lambda x: (
        *np.histogram(x, 5),
        np.histogram(x, 4, (x.min(), 9))[0],
        np.histogram(x[x > 0], 3)[0],
    ),
    "weights": lambda x: (
        np.histogram(x, 4, (-1, 1), weights=x * x)[0],
        np.histogram(x, [-3, 0, 1, 3], density=True)[0],
    ),
    "bincount": lambda x: (np.bincount(abs(x).astype(int), minlength=5), np.bincount(x > 0, x, 2)),
    "own knots": lambda x: (np.interp(x / 2, np.sort(x), x), np.digitize(x / 2, np.sort(x)[::-1])),
    "gaps": filled,
    "selected": lambda x: (
        np.searchsorted(np.sort(x[x > -1]), x / 2),
        np.partition(x[x > -1], 1)[1],
        np.digitize(x[x > 0], KNOTS).sum(),
        np.trapezoid(x[x > -1], np.exp(x)[x > -1]),
    ),
    "own level": lambda x: (
        np.quantile(x, np.cos(x[0]) ** 2),
        np.quantile(x, np.cos(x) ** 2),
        np.quantile(x[x > -1], 0.4),
    ),
    "robust": lambda x: (
        stats.median_abs_deviation(x, scale="normal"),
        stats.iqr(x),
        stats.trim_mean(x, 0.2),
    ),
}


@pytest.mark.parametrize("name", ANY_WIDTH)
@pytest.mark.parametrize(
    ("width", "dtype"), [(1, np.float64), (2, np.float32), (21, np.float32), (32, np.float64)]
)
def test_special_values(name, width, dtype):
    assert_as_numpy(ANY_WIDTH[name], awkward(width, dtype))


@pytest.mark.parametrize("name", TWELVE | FINITE)
def test_axes_and_options(name):
    assert_as_numpy((TWELVE | FINITE)[name], awkward(12) if name in TWELVE else normal(12))


@pytest.mark.parametrize(
    "name",
    sorted(
        {*ANY_WIDTH, *TWELVE, *FINITE}
        - {"lexsort", "one search", "searches", "digitize", "isin", "histogram"}
    ),
)
def test_gradients(name):
    assert_gradient((ANY_WIDTH | TWELVE | FINITE)[name], normal(12))


@pytest.mark.parametrize("dtype", [np.int16, np.int64])
@pytest.mark.parametrize("name", sorted(ANY_WIDTH))
def test_integers(name, dtype):
    assert_as_numpy(ANY_WIDTH[name], (normal(10) * 3).astype(dtype))


@pytest.mark.parametrize("method", METHODS.split())
def test_every_method_of_quantile(method):
    def body(x, q):
        levels = (LEVELS, 0.5, q)
        return tuple(
            each(x, level, method=method) for each in (np.quantile, np.nanquantile) for level in levels
        )

    for width in (10, 11):
        x = normal(width, rows=8)
        x[1, 3] = x[2, :4] = np.nan
        assert_as_numpy(body, x, np.array(LEVELS))


@pytest.mark.parametrize("dtype", [np.float16, BFLOAT16, np.float32, np.float64])
def test_values_near_the_largest_do_not_overflow(dtype):
    top = float(ml_dtypes.finfo(dtype).max)
    function = credit.rowwise(lambda x: (np.median(x), np.quantile(x, 0.75)))
    medians, quantiles = function(np.array([[top, top], [-top, top]], dtype))
    np.testing.assert_allclose(medians, [top, 0])
    np.testing.assert_allclose(quantiles, [top, top / 2], 1e-7)


@pytest.mark.parametrize("dtype", [np.float16, BFLOAT16.type, np.float32, np.float64])
def test_values_on_and_beside_the_edges_fall_in_numpys_bins(dtype):
    edges = np.linspace(-0.3, 1.7, 31).astype(dtype)
    x = np.concatenate([edges, *[np.nextafter(edges, dtype(end)) for end in (-9, 9)]])
    x = np.stack([x, np.clip(x, edges[0], edges[-1])])

    def body(x, low=-0.3):
        exact = np.linspace(-0.3, 1.7, 31)
        counts = (
            np.histogram(x, 30, (-0.3, 1.7)),
            np.histogram(x, 30, (low, 1.7)),
            np.histogram(x, 30),
            np.histogram(x, exact),
        )
        return *[each for each, _ in counts], np.digitize(x, exact), np.searchsorted(np.sort(x), low)

    assert_as_numpy(body, x)


def test_a_level_or_a_rank_may_change_with_each_call():
    x = normal(50)
    function = credit.rowwise(lambda x, q, k: (np.percentile(x, q), np.partition(x, -k)[-k]))
    for q, k in ((10.0, 1), (62.5, 20)):
        wanted = np.percentile(x, q, 1), np.sort(x)[:, -k]
        np.testing.assert_allclose(function(x, q, k), wanted)
    with pytest.raises(credit.CreditError, match="keep it from 0 to 100"):
        function(x, 101.0, 1)


@pytest.mark.parametrize(
    ("body", "longest"),
    [
        (lambda x: np.sort(x)[-5], 0),
        (lambda x, k=5: np.sort(x)[-k], 0),
        (lambda x, k=5: np.sort(x)[::-1][k - 1], 0),
        (lambda x: np.partition(x, 5)[5], 0),
        (lambda x: np.searchsorted(np.sort(x), 0.5), 0),
        (lambda x: np.percentile(x, [5, 50, 95]), 0),
        (lambda x: np.nanmedian(x), 0),
        (lambda x: np.sort(x)[::-1][:5], 5),
        (lambda x: np.argsort(-x)[:5], 5),
        (lambda x: np.argsort(x)[::-1][:5], 5),
        (lambda x: x[np.argpartition(-x, 5)[:5]], 5),
        (lambda x: np.partition(x, -5)[-5:].sum(), 5),
        (lambda x: np.sort(x), 1000),
    ],
)
def test_only_what_is_read_is_sorted(body, longest, monkeypatch):
    lengths = []

    def observe(stage, nodes, roots, is_lowered):
        if stage == "simplifying":
            lengths.append(
                max([nodes[at].extent for at in ancestors(nodes, roots) if "sort" in nodes[at].op], default=0)
            )

    monkeypatch.setattr(compiler, "observers", [*compiler.observers, observe])
    x = normal(1000)
    result, (wanted,) = credit.rowwise(body)(x), by_numpy(body, x)
    np.testing.assert_allclose(*[np.sort(each.reshape(3, -1)) for each in (result, wanted)])
    assert set(lengths) == {longest}
