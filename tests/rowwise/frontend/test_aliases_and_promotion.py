"""Copies, views, in-place updates and dtypes are NumPy's, and ints are Python's."""

import copy

import numpy as np
import pytest

import credit_numba as credit
from credit_numba import ops
from credit_numba.errors import ArgumentError, RowFunctionError
from tests.support.compare import BFLOAT16
from tests.support.routes import numpy_route

X = np.float32([[3, 4, 5]])
TIMES = 1_700_000_000 + np.arange(8)[None]


@pytest.fixture
def in_numpy():
    with numpy_route():
        yield


@credit.rowwise
def centre(x):
    x -= x.mean()
    return x


def test_a_callee_leaves_its_callers_row_alone(backend):
    outer = credit.rowwise(lambda x: centre(x) + x)
    assert outer(X).tolist() == [[2, 4, 6]]
    assert credit.grad(outer)(X, upstream=np.float32([[3, 0, 0]])).tolist() == [[5, -1, -1]]


def test_a_callees_result_is_a_new_array(in_numpy):
    same = credit.rowwise(lambda x: x)

    @credit.rowwise
    def outer(x):
        y = same(x)
        y += 1
        return x

    assert outer(X).tolist() == X.tolist()


MAKERS = {
    "astype": lambda x: x.astype(x.dtype),
    "astype without a copy": lambda x: x.astype(x.dtype, copy=False),
    "astype to float32": lambda x: x.astype(np.float32, copy=False),
    "astype to float16": lambda x: x.astype(np.float16, copy=False),
    "np.astype": lambda x: np.astype(x, x.dtype, copy=False),
    "slice": lambda x: x[:],
    "ellipsis": lambda x: x[...],
    "copy": lambda x: x.copy(),
    "np.copy": np.copy,
    "copy.copy": copy.copy,
    "copy.deepcopy": copy.deepcopy,
    "positive": lambda x: +x,
    "power": lambda x: x**1,
    "round": np.round,
    "floor": np.floor,
    "clip": lambda x: np.clip(x, None, 100),
    "broadcast": lambda x: np.broadcast_arrays(x, x * 2)[0],
    "out": lambda x: np.add(x, 1, out=x),
}


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.int32])
@pytest.mark.parametrize("is_computed", [False, True])
def test_each_operation_copies_or_aliases_as_in_numpy(in_numpy, dtype, is_computed):
    def function(x, make):
        x = x * 2 if is_computed else x
        y = MAKERS[make](x)
        y += 1
        return x, y

    for make in MAKERS:
        actual, expected = credit.rowwise(function)(X.astype(dtype), make), function(X[0].astype(dtype), make)
        assert [each[0].tolist() for each in actual] == [each.tolist() for each in expected], make


def test_a_cast_row_keeps_its_dtype_when_updated(backend):
    def function(x):
        y = x.astype(np.float16)
        y *= 1.001
        total = np.zeros_like(y)
        total += x / 3
        return y, total, y * 1024

    actual, expected = credit.rowwise(function)(X), function(X[0])
    assert [each.dtype for each in actual[:2]] == [np.float16] * 2
    assert [each[0].tolist() for each in actual] == [each.tolist() for each in expected]


def test_per_row_arrays_are_updated_in_place_and_scalars_are_not(in_numpy):
    def function(x, w):
        kept, scalar = x.max(keepdims=True), x.max()
        for each in (kept, scalar, w):
            each += 1
        return x * kept, x * scalar, x * w

    results = credit.rowwise(function)(X, np.float32([[2]]))
    assert [each[0, 0] for each in results] == [18, 15, 9]


def test_a_broadcast_view_cannot_be_written(in_numpy):
    def function(x, w):
        _, spread = np.broadcast_arrays(x, w)
        spread += 1
        return w

    with pytest.raises(RowFunctionError, match="read-only view"):
        credit.rowwise(function)(X, np.float32([[2]]))


@pytest.mark.parametrize(
    ("function", "k"),
    [
        (lambda x, k: x / 10**k, 20),
        (lambda x, k: x * 10**k, -3),
        (lambda x, k: x * (k * k * k % 1000), 2**40 + 1),
        (lambda x, k: x * (k % 7), 10**30),
        (lambda x, k: x * (10**30 // k % 11), 7),
        (lambda x, k: np.where(k * k > 0, x, 0), 2**32),
        (lambda x, k: x * ((k > 0) + (k > 1)), 2),
        (lambda x, k: x * abs(-k - 1), 2**63 - 1),
    ],
)
def test_python_ints_do_not_wrap(backend, function, k):
    np.testing.assert_allclose(credit.rowwise(function)(X, k), function(X, k), rtol=1e-6)


@pytest.mark.parametrize(
    ("function", "k", "message"),
    [
        (lambda x, k: x.astype(int) + 10**k, 20, "from k does not fit in int64"),
        (lambda x, k: x.astype(int) * 10**k, -1, "from k has a negative exponent"),
        (lambda x, k: x * 10**k, 400, "from k does not fit in float64"),
        (lambda x, k: x * 10**k, 10**12, "from k has over 16,384 bits"),
        (lambda x, k: x * (1 // k), 0, "divides an int by zero; change k"),
        (lambda x, k: x.astype(int) ** k, -1, "exponent is negative"),
        (lambda x, k: 2 ** (x.astype(int) - k), 4, "exponent is negative"),
    ],
)
def test_ints_that_python_or_numpy_refuse(in_numpy, function, k, message):
    with pytest.raises(ArgumentError, match=message):
        credit.rowwise(function)(X, k)


def test_integer_arrays_keep_their_digits(backend, assembled_once):
    ones = np.ones((1, 8), np.float32)
    assert (credit.rowwise(lambda y, t: y * (t - t.mean()))(ones, TIMES) == np.arange(8) - 3.5).all()
    assert credit.rowwise(lambda t, y: t - y)(np.int64([[2**24 + 1]]), np.float32([[2**24]])) == 1
    assert (credit.rowwise(lambda y, t: y + t)(ones, TIMES.astype(np.int32)) == TIMES + 1).all()


def test_ops_keep_an_integers_digits_and_their_own_dtypes(in_numpy):
    correlation = ops.pearson(TIMES, np.arange(8, dtype=np.float32)[None])
    assert correlation.dtype == np.float32
    np.testing.assert_allclose(correlation, 1, rtol=1e-6)


def test_counts_and_column_numbers_stay_in_float32(in_numpy):
    function = credit.rowwise(lambda x: (x * credit.columns(x)).sum() / (x > 0).sum() + x.argmax())
    assert function(X).dtype == np.float32
    assert ".f64" not in function.ptx(X)


@pytest.mark.parametrize(
    ("first", "second", "shape", "expected"),
    [
        (np.float16, np.float32, (2, 4), np.float32),
        (np.float16, BFLOAT16, (2, 4), np.float32),
        (np.float32, np.float64, (2, 4), np.float64),
        (BFLOAT16, np.float32, (4,), BFLOAT16),
        (BFLOAT16, np.float32, (2, 1), BFLOAT16),
        (BFLOAT16, np.int64, (2, 1), BFLOAT16),
        (BFLOAT16, np.int64, (4,), BFLOAT16),
        (BFLOAT16, np.bool_, (2, 4), BFLOAT16),
    ],
)
def test_rows_come_out_in_the_widest_rows_dtype(in_numpy, first, second, shape, expected):
    x, y = np.full((2, 4), 300, first), np.full(shape, 300).astype(second)
    product = credit.rowwise(lambda x, y: x * y)(x, y)
    assert product.dtype == expected
    assert (product == (x.astype(float) * y.astype(float)).astype(expected)).all()


def test_ops_keep_the_first_rows_dtype(in_numpy):
    assert ops.softmax_logits_backward(X.astype(np.float16), X).dtype == np.float16


def test_a_python_number_is_compared_in_the_rows_dtype(backend):
    function = credit.rowwise(lambda x, wide, k: (x == 0.1, x >= k))
    for dtype in (np.float16, np.float32):
        assert all(each.all() for each in function(np.full((1, 2), 0.1, dtype), np.ones(2), 0.1))
