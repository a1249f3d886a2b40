import functools
import math
import sys
import traceback
from math import sqrt

import numpy as np
import pytest
from numpy import array, float32

import credit_numba as credit
from credit_numba import ops
from credit_numba.errors import RowFunctionError
from tests.support import by_rows
from tests.support.bodies import check_gradients, check_values, collected, name_of
from tests.support.routes import without_kernels  # noqa: F401
from tests.support.row_by_row import assert_as_numpy

X = by_rows.arguments()["x"]
TABLE = np.linspace(0, 1, 50) ** 2
CASES = []
case = collected(CASES)
LINES = [
    "np.array([x.mean(), x.max(), 1])",
    "np.array([[x[0], x[1]], [x[2], 0]]).T @ x[:2]",
    "np.mean([x.max(), x.min()]), np.max([x, y], axis=0), np.exp([x[0], 1.0]), np.maximum.reduce([x, y, w])",
    "y = np.asarray(x); y += 1; x",
    "y = np.array(x); y += 1; x",
    "np.asarray(x > 0, dtype=np.int8), np.int32(x.max()), np.float16(x[0]), np.array(x[0], ndmin=2) * x",
    "np.full(len(x), x.max()), np.full((2, 3), x[:3]), np.zeros(k) + x[0], np.arange(k) * x[0]",
    "out = np.zeros(len(x)); out[x > 0] = np.log(x[x > 0]); out",
    "out = np.empty_like(np.ones(len(x))); out[0] = 0; out[1:] = x[:-1]; out[2:] += out[:-2]; out",
    "out = np.ones(48) * 2; part = out.reshape(4, 12)[1]; part *= x[:12]; out += y; out, part",
    "out = np.zeros((3, 4)); out[i] += x[:4]; out[0, i] = y[0]; out",
    "out = np.zeros((3, 4)); line = out[i]; line += x[:4]; out",
    "out = np.zeros(48); np.add.at(out, few, x[:4]); np.exp(out, out=out); out.sum()",
    "out = np.zeros(48); np.multiply(x, y, out); np.copyto(out, w, where=x > 1); out",
    "out = np.zeros(48, int); out[few] = 3; out.fill(1) if False else None; x * out.astype(x.dtype)",
    "table = np.arange(60.0) ** 2; table[n] * x, table.take(few) @ x[:4], table[:48].dot(x)",
    "np.take([0.5, 2, 3], i) * x",
    "a = np.ones(48); b = a * x; a[0] = 5; b + a",
    "float(x.max()) * x, int(abs(x[0]) * 9), x[int(abs(x[0]) * 9)], x[: int(k / 2)]",
    "max(x[0], x[1], 0.3), min([x[0], 1]), max(x), min(x), min(n, 20), max(k, 2) * x",
    "x[round(abs(x[0]) * 5)], x[: round(abs(x[0]) * 5)].sum(), round(x[0], 1), 1 << int(abs(x[0]) * 9)",
    "max(x[x > 2], default=0.0), min(x[x > 0], default=x[0])",
    "max(x[j] for j in range(3)), max(x[0], x[1], key=abs), min(np.sqrt(abs(x[0])), 9, 8)",
    "sum(x), sum(x.reshape(6, 8), 1), sum(x[x > 0]) / len(x[x > 0]), sum([x, y]), any(x > 2), all(x > -2)",
    "sorted(x)[-2], sum(sorted(x, reverse=True)[:3]), sorted([x[0], x[1], 0.0])[1], np.mean(sorted(x)[1:-1])",
    "isinstance(np.zeros(3), np.ndarray) * isinstance(float(x[0]), float) * x.astype(float)[0] * 0 + 1 > 0",
]


@pytest.mark.parametrize("line", LINES)
def test_a_function_that_does_not_dispatch(line):
    by_rows.check_values(line)
    by_rows.check_gradients(line)


def helper(x):
    return array([sqrt(x @ x), float32(2)])


class Scaler:
    table = TABLE

    def norm(self, x):
        return math.hypot(x[0], x[1])

    def __call__(self, x, n):
        return self.norm(x) * self.table[n]


SCALER, APPLIED = Scaler(), functools.partial(lambda function, value: function(value), helper)
TABLES, WEIGHTS = {"table": TABLE, "helper": helper}, [0.5, 2, 3]


@case
def from_math(x, k):
    top = x.max()
    return (
        math.log(top, 3) * math.exp(x[0]) / math.sqrt(k),
        math.floor(top),
        math.isnan(top),
        math.atan2(top, 2),
    )


@case
def through_helpers(x, n):
    return helper(x), APPLIED(x), SCALER(x, n), SCALER.norm(x), sys.modules[__name__].TABLE[3] * x


@case
def imports_inside(x):
    import math as m
    from math import erf

    import numpy

    return numpy.array([m.tanh(x[0]), erf(x[1])])


@case
def a_table_from_outside(x, few):
    out = TABLE.copy()
    out[few] = x[0]
    return TABLE[few] @ x[:4], out.sum()


@case
def containers_from_outside(x, i):
    return TABLES["table"][i] * WEIGHTS[i] * TABLES["helper"](x)[0] * sum(map(float, x[:2]))


@case
def constants_for_an_op(x):
    return (
        ops.rms_norm(x, np.ones(len(x))) * ops.softmax(np.arange(48.0)) * math.isclose(x[0], 0, abs_tol=0.2)
    )


@pytest.mark.parametrize("function", CASES, ids=name_of)
def test_names_are_found_wherever_the_body_gets_them(function):
    check_values(function)
    check_gradients(function)


def test_a_name_that_is_not_called_is_the_real_thing():
    def body(x, act, dtype):
        assert act is helper and dtype is np.float32 and type(len("a")) is int
        return np.float32(act(np.ones(4))[0]) * x.astype(float).astype(np.float32)

    assert (credit.rowwise(body)(X, helper, np.float32) == 2 * X).all()
    assert np.array is array and math.sqrt is sqrt


def test_max_treats_nan_as_python_does():
    x = np.array([[np.nan, 1, 2], [1, np.nan, 2]])
    results = credit.rowwise(lambda x: (max(x), max(x[0], x[1], x[2])))(x)
    np.testing.assert_array_equal(results, [[np.nan, 2]] * 2)


def test_a_made_array_can_stop_a_gradient():
    def body(x):
        out = np.zeros(len(x))
        out += x
        return credit.stop_gradient(out) * x

    assert (credit.grad(credit.rowwise(body))(X, upstream=1.0) == X).all()


def test_a_changed_table_is_seen(monkeypatch):
    op = credit.rowwise(lambda x: TABLE[x.argmax()])
    before = op(X)
    monkeypatch.setitem(globals(), "TABLE", TABLE * 2)
    assert (op(X) == 2 * before).all()


def test_a_traceback_shows_the_users_lines():
    with pytest.raises(ZeroDivisionError) as caught:
        credit.rowwise(lambda x: x * (1 // len(helper(x)[:0])))(X)
    assert "1 // len" in traceback.extract_tb(caught.tb)[-1].line


def writes_outside(x):
    TABLE[0] = x[0]
    return x


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (writes_outside, "write a .copy"),
        (lambda x: float(x), "only one element"),
        (lambda x: sorted(x)[:2] + sorted(x)[-2:], "use np.sort"),
        (lambda x: np.zeros(x.argmax()), "Python number"),
        (lambda x: math.factorial(x.argmax()), "Python number"),
    ],
)
def test_what_cannot_be_followed_is_refused(function, message):
    with pytest.raises(RowFunctionError, match=message):
        credit.rowwise(function)(X)


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int8, np.int32, np.int64])
def test_pythons_sum_keeps_an_integer_type(dtype):
    def body(x):
        return (
            sum(x),
            sum(x, 3),
            sum(x, np.int64(3)),
            sum(x, x[0]),
            sum(x, 0.5),
            sum(x[x > 0]),
            sum(x.reshape(2, 2)),
        )

    assert_as_numpy(body, np.array([[2**31 - 1, 100, 120, 7]]).astype(dtype))


def test_a_table_in_a_closure_may_be_indexed_and_computed_with():
    levels = TABLE

    def is_default(table):
        return table is TABLE

    def quantised(x):
        return levels[np.abs(x[:, None] - levels).argmin(1)] * is_default(levels)

    assert_as_numpy(quantised, X)
    assert_as_numpy(lambda x: x * levels[3] if TABLE is levels else x, X)


@pytest.mark.parametrize(
    "body",
    [
        lambda n: 10 ** int(n) / 1e20,
        lambda n: (1 << int(n)) / 1e20,
        lambda n: credit.fori_loop(0, n, lambda i, total: total + 1 / 2**i, 0.0),
        lambda n: credit.fori_loop(0, n, lambda i, product: product * (i + 1), 1) / 1e20,
        lambda n: credit.fori_loop(0, n, lambda i, total: total + total, 1) / 1e20,
    ],
)
def test_a_python_int_never_wraps(body):
    function = credit.rowwise(lambda x: body(x[0]))
    np.testing.assert_allclose(function(np.array([[3, 0], [18, 0]])), [body(3), body(18)])
    with pytest.raises(credit.CreditError, match="past 64 bits"):
        function(np.array([[3, 0], [70, 0]]))
