"""Arguments and results whose rows have other lengths than the widest."""

import numpy as np
import pytest

import credit_numba as credit
from credit_numba import ops
from tests.support.routes import numpy_route


def normal(shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


X = normal((4, 24))


@credit.rowwise
def two_lengths(x, narrow, shared):
    return x * narrow.sum() * (shared * shared).sum(), narrow * x.max()


def test_rows_and_shared_arrays_of_other_lengths(backend):
    narrow, shared = abs(normal((4, 5))), normal(40)
    ups = X + 1, normal((4, 5)) ** 2
    (wide, short), (to_narrow, to_shared) = credit.value_and_grad(two_lengths, ("narrow", "shared"))(
        X, narrow, shared, upstream=ups
    )
    total, squares, top = narrow.sum(1, keepdims=True), (shared * shared).sum(), X.max(1, keepdims=True)
    inner = (ups[0] * X).sum(1, keepdims=True)
    np.testing.assert_allclose(wide, X * total * squares, rtol=1e-5)
    np.testing.assert_allclose(short, narrow * top, rtol=1e-6)
    np.testing.assert_allclose(to_narrow, inner * squares + ups[1] * top, rtol=1e-4)
    np.testing.assert_allclose(to_shared, 2 * shared * (inner * total).sum(), rtol=1e-4)


def test_shipped_ops_still_need_one_length():
    with pytest.raises(ValueError, match="does not broadcast"):
        ops.rms_norm(X, X[0, :5])


def test_an_index_is_checked_against_the_row_that_it_reads():
    picked = credit.rowwise(lambda x, narrow, at: narrow[at] + x.sum(), per_row="at")
    with numpy_route(), pytest.raises(ValueError, match="at holds 7, outside rows of width 5"):
        picked(X, X[:, :5], np.array([0, 1, 7, 2]))


def by_rows(function, *arrays):
    return np.stack([function(*rows) for rows in zip(*arrays, strict=True)])


FORGOTTEN = {
    "an index": lambda x, v: x[v],
    "an index that is reduced": lambda x, v: x[v].sum(),
    "a bound": lambda x, v: x[:v].sum(),
    "a factor of the row": lambda x, v: x * v,
    "a factor of a statistic": lambda x, v: x.max() * v,
    "a length in a mask": lambda x, v: np.where(credit.columns(x) < v, x, 0),
}


@pytest.mark.parametrize("function", FORGOTTEN.values(), ids=FORGOTTEN)
@pytest.mark.parametrize("leading", [(4,), (1, 30), (3, 3)])
def test_a_forgotten_per_row_is_refused(function, leading):
    x, v = np.ones((*leading, 9), np.float32), np.ones(leading, np.int64)
    with numpy_route(), pytest.raises(ValueError, match=r'per_row=\["v"\].*pass v\[None\]'):
        credit.rowwise(function)(x, v)


def test_an_array_as_long_as_the_batch_can_be_shared():
    heads = credit.rowwise(lambda x, w: (x.reshape(-1, 4) * w).ravel())
    ids = np.array([3, 0, 7, 7])
    with numpy_route():
        np.testing.assert_array_equal(heads(X, X[0, :4]), X * np.tile(X[0, :4], 6))
        np.testing.assert_array_equal(credit.rowwise(lambda x, v: x[v])(X, ids[None]), X[:, ids])


SHAPES = {
    "shorter": lambda x: x[1:] - x[:-1],
    "longer": lambda x: np.concatenate([x, x[:5]]),
    "one": lambda x: x[:1] * 2,
    "none": lambda x: x[:0] * 2,
    "a vector": lambda x: np.array([x.min(), x.max()]),
    "groups": lambda x: x.reshape(6, 4) * 2,
    "a column": lambda x: x.reshape(6, 4).max(1, keepdims=True),
    "square": lambda x: x[:16].reshape(4, 4).T,
    "the width last": lambda x: np.stack([x, -x]),
    "no groups": lambda x: x[:0].reshape(0, 4),
}


@pytest.mark.parametrize("function", SHAPES.values(), ids=SHAPES)
def test_results_of_any_shape(backend, function):
    both = credit.rowwise(lambda x: (function(x), x.max(keepdims=True)))
    expected, (result, top) = by_rows(function, X), both(X)
    np.testing.assert_array_equal(result, expected, strict=True)
    np.testing.assert_array_equal(top, X.max(1), strict=True)
    out = np.full((4, *expected.shape[1:], 2), np.nan, np.float32)[..., 0]
    assert both(X, out=out)[0] is out
    np.testing.assert_array_equal(out, expected)
    assert credit.rowwise(function)(X[:0]).shape == (0, *expected.shape[1:])


FULL = normal((4, 6, 4))
UPSTREAMS = {
    "dense": FULL,
    "for each group": FULL[:, :, :1],
    "expanded": np.broadcast_to(FULL[:, :1], FULL.shape),
    "one number expanded": np.broadcast_to(np.float32(3), FULL.shape),
    "shared": FULL[0],
    "one axis": FULL[0, 0],
    "for each row": FULL[:, :1, :1],
    "transposed": np.asfortranarray(FULL),
    "reversed": FULL[:, ::-1, ::-1],
}


@pytest.mark.parametrize("upstream", UPSTREAMS.values(), ids=UPSTREAMS)
def test_upstreams_of_several_axes_in_any_layout(backend, upstream):
    gradient = credit.grad(credit.rowwise(lambda x: (x * x).reshape(6, 4)))
    expected = 2 * X * np.broadcast_to(upstream, FULL.shape).reshape(X.shape)
    np.testing.assert_allclose(gradient(X, upstream=upstream), expected, rtol=1e-6)
    second = credit.grad(gradient, "upstream")(X, upstream=upstream, upstream_=X)
    terms = (2 * X * X).reshape(FULL.shape)
    summed = [axis for axis, length in enumerate((1, 1, *upstream.shape)[-3:]) if length == 1]
    np.testing.assert_allclose(
        second, terms.sum(tuple(summed)).reshape(upstream.shape), rtol=1e-5, strict=True
    )


def test_what_one_stride_cannot_reach_is_refused():
    groups = credit.rowwise(lambda x: x.reshape(6, 4) * 2)
    with numpy_route():
        with pytest.raises(ValueError, match="each row of out cannot be read as one; pass a contiguous"):
            groups(X, out=np.empty((4, 4, 6), np.float32).transpose(0, 2, 1))
        with pytest.raises(ValueError, match="upstream is reversed along only some axes"):
            credit.grad(groups)(X, upstream=FULL[:, ::-1])


@pytest.mark.parametrize("schedule", [None, credit.Schedule(cluster=2, threads=32)], ids=str)
def test_rows_of_two_lengths_are_replaced_in_place(backend, schedule):
    def swap(x, narrow):
        return np.roll(x, 40) + narrow[::-1][2], narrow[::-1] + x[:70]

    x, narrow = normal((2, 300)), normal((2, 70))
    expected = [by_rows(lambda *rows, at=at: swap(*rows)[at], x, narrow) for at in range(2)]
    credit.rowwise(swap)(x, narrow, out=(x, narrow), schedule=schedule)
    np.testing.assert_array_equal(x, expected[0])
    np.testing.assert_array_equal(narrow, expected[1])


def test_a_shorter_result_cannot_replace_part_of_its_input():
    x = X.copy()
    with numpy_route(), pytest.raises(ValueError, match="out overlaps x"):
        credit.rowwise(lambda x: np.diff(x))(x, out=x[:, 1:])


@pytest.mark.parametrize(
    ("function", "wide", "narrow", "expected"),
    [
        (lambda x, p: x * 2, "f2", "f4", "f2"),
        (lambda x, p: x * p.sum(), "f2", "f4", "f4"),
        (lambda x, p: p * 2, "f4", "f2", "f4"),
        (lambda x, p: (x.reshape(3, 8) * p[:, None]).ravel(), "i1", "f2", "f2"),
        (lambda x, p: x / 3, "i4", "f2", "f8"),
        (lambda x, p: x[p], "f2", "i8", "f2"),
        (lambda x, p: x[p] * np.linspace(0, 1, 3), "f4", "i8", "f4"),
        (lambda x, p: np.diff(x), "f2", "f2", "f2"),
        (lambda x, p: np.sort(x)[-3:], "f2", "f2", "f2"),
        (lambda x, p: np.sort(x)[-1:], "f2", "f2", "f2"),
        (lambda x, p: np.array([x.mean(), x.var()]), "f2", "f2", "f4"),
        (lambda x, p: np.abs(x).reshape(3, 8).max(1) / 448, "f2", "f2", "f4"),
        (lambda x, p: np.full_like(x, 2) * x.mean(), "f2", "f2", "f2"),
    ],
)
def test_the_dtype_of_a_float_result(function, wide, narrow, expected):
    with numpy_route():
        assert credit.rowwise(function)(np.ones((4, 24), wide), np.ones((4, 3), narrow)).dtype == expected


INVARIANT = {
    "scan": lambda x: np.cumsum(x),
    "groups": lambda x: x.reshape(-1, 32) / x.reshape(-1, 32).sum(1, keepdims=True),
    "odd groups": lambda x: x.reshape(-1, 20).sum(1),
    "selection": lambda x: (x - np.median(x)) / x[1:].sum(),
    "a window": lambda x: np.cumsum(np.diff(x) ** 2),
}


@pytest.mark.parametrize("function", INVARIANT.values(), ids=INVARIANT)
def test_batch_invariant_bits(backend, function):
    rows, width = (1024, 20480) if backend == "gpu" else (3, 320)
    op, invariant = credit.rowwise(function), credit.Schedule(batch_invariant=True)
    x = normal((rows, width))
    misaligned = np.empty((2, width + 1), np.float32)[:, 1:]
    misaligned[...] = x[:2]
    whole = op(x, schedule=invariant)
    np.testing.assert_array_equal(op(x[1], schedule=invariant), whole[1])
    np.testing.assert_array_equal(op(misaligned, schedule=invariant), whole[:2])
