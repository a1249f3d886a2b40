"""Long bodies work up to the stated limits, and are refused past them."""

import functools

import numpy as np
import pytest

import credit_numba as credit
from credit_numba import ops
from credit_numba.errors import ArgumentError, RowFunctionError
from tests.support.routes import without_kernels  # noqa: F401

X = np.float64([[3, 4, 5]])
DEEP = functools.reduce(lambda inner, _: (inner,), range(3000), 1.0)


def chain(x, iterations=500):
    y = x - x.max()
    for _ in range(iterations):
        y = y * 0.999 + x
    return np.log(np.exp(y).sum())


def centred(x, iterations=100):
    for _ in range(iterations):
        x = np.tanh(x - x.mean())
    return x[0]


@pytest.mark.parametrize("function", [chain, centred])
def test_a_long_chain_has_a_gradient(function):
    x = X / 1000
    value, gradient = credit.value_and_grad(credit.rowwise(lambda x: function(x)))(x)
    steps = np.eye(3) * 1e-8
    differences = [(function(x[0] + step) - function(x[0] - step)) / 2e-8 for step in steps]
    np.testing.assert_allclose(value, function(x[0]), rtol=1e-9)
    np.testing.assert_allclose(gradient[0], differences, rtol=1e-6)


@pytest.mark.parametrize(
    ("function", "limit"), [(chain, "4,096 operations"), (centred, "128 reductions that each need")]
)
def test_an_endless_body_is_stopped_at_the_limit(function, limit):
    with pytest.raises(RowFunctionError, match=f"over {limit}.*split it"):
        credit.rowwise(lambda x: function(x, 10**12))(X)


def test_a_deep_tuple_is_refused():
    with pytest.raises(ArgumentError, match="result has tuples nested over 32 deep"):
        credit.rowwise(lambda x: functools.reduce(lambda inner, _: (inner,), range(3000), x))(X)


def test_a_deep_argument_is_refused():
    inner = credit.rowwise(lambda x, w: x)
    for call in (lambda: inner(X, DEEP), lambda: credit.rowwise(lambda x: inner(x, DEEP))(X)):
        with pytest.raises(ArgumentError, match="w has tuples nested over 32 deep"):
            call()


def test_32_axes_are_the_most():
    assert ops.softmax(np.ones((1,) * 31 + (2,))).ravel().tolist() == [0.5, 0.5]
    with pytest.raises(ArgumentError, match=r"x has 33 .* 32"):
        ops.softmax(np.ones((1,) * 33))
