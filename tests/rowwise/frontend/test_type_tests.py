"""A body that asks what a value is takes NumPy's branch, or is refused."""

import functools
import numbers
from collections import abc

import numpy as np
import pytest

import credit_numba as credit
from credit_numba.errors import RowFunctionError
from tests.support.routes import without_kernels  # noqa: F401

X = np.float16([[3, 4, 5], [6, 7, 8]])


@functools.singledispatch
def dispatched(value):
    return "other"


dispatched.register(np.ndarray, lambda value: "array")
dispatched.register(float, lambda value: "float")


def matched(value):
    match value:
        case float():
            return "float"
        case np.ndarray():
            return "array"
    return "other"


def answers(value):
    classes = (
        np.ndarray,
        float,
        int,
        bool,
        np.generic,
        np.floating,
        np.float32,
        numbers.Real,
        numbers.Integral,
    )
    names = "shape", "dtype", "ndim", "sum", "astype", "__len__", "graph", "position", "device_type"
    return (
        [isinstance(value, each) for each in (*classes, abc.Sized, abc.Iterable)],
        [hasattr(value, name) for name in names],
        [test(value) for test in (np.isscalar, np.ndim, np.shape, np.size, np.iterable, dispatched, matched)],
        [getattr(value, name, None) for name in ("dtype", "shape", "ndim", "__class__")],
    )


@pytest.mark.parametrize(
    "w",
    [2.0, 2, np.float32(2), np.float64(2), np.int64(2), np.array(2.0), X, X[0], X[:, :1], X.astype(np.int32)],
    ids=lambda w: f"{type(w).__name__}{np.shape(w)}",
)
def test_every_answer_is_numpys(w):
    seen = []

    def function(x, w):
        values = w, w * 2, w / 2, w > 1, x * w, x.sum(), x.max(keepdims=True), x[1], np.sqrt(x.max() * 2)
        seen.append([answers(value) for value in values])
        return x

    credit.rowwise(function)(X, w)
    function(X[0], w[0] if np.ndim(w) == 2 else w)
    assert seen[0] == seen[-1]


def test_each_kind_of_argument_takes_its_own_branch():
    function = credit.rowwise(lambda x, w: x * w if isinstance(w, float) else x)
    results = [function(X, w)[0, 0] for w in (2.0, np.float32(2), 3.0, 2, np.float64(4), X)]
    assert results == [6, 3, 9, 3, 12, 3]


def helper(x):
    total = x.sum()
    return x if type(total) is np.float16 else -x


def catches(x, w):
    try:
        return x * len(range(x.argmax()))
    except TypeError:
        return x


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x, w: x * w if type(w) is float else x, "use isinstance"),
        (lambda x, w: x if type(x * w).__name__ == "ndarray" else -x, "use isinstance"),
        (lambda x, w: helper(x), "use isinstance"),
        (catches, "needs a Python number"),
    ],
)
def test_what_cannot_be_answered_is_refused(function, message):
    with pytest.raises(RowFunctionError, match=message):
        credit.rowwise(function)(X, 2.0)


def test_the_type_of_a_fixed_argument_is_its_own():
    assert (credit.rowwise(lambda x, mode: -x if type(mode) is str else x)(X, "minus") == -X).all()


def test_a_per_row_array_with_no_last_axis_has_no_one_type():
    function = credit.rowwise(lambda x, w: x * w if isinstance(w, np.ndarray) else x, per_row="w")
    with pytest.raises(RowFunctionError, match=r"pass it as \[\.\.\., 1\]"):
        function(X, X[:, 0])
    assert (function(X, X[:, :1]) == X * X[:, :1]).all()
    other = credit.rowwise(lambda x, w: np.add(w, x) if isinstance(x, np.ndarray) else x, per_row="w")
    assert (other(X, X[:, 0]) == X + X[:, :1]).all()
