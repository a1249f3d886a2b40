"""A body that needs the value of a number gets it, and every cache tells such calls apart."""

import math

import numpy as np
import pytest

import credit_numba as credit
from tests.support.routes import without_kernels  # noqa: F401

X = np.random.default_rng(0).standard_normal((3, 24))


@pytest.mark.parametrize(
    "function",
    [
        lambda x, k: x[:k],
        lambda x, k: x[: 2 * k - 1],
        lambda x, k: x.reshape(-1, k).sum(1),
        lambda x, k: sum(x**n for n in range(k)),
        lambda x, k: x / math.sqrt(k),
        lambda x, k: x[:k] if k > 2 else x.sum(),
    ],
)
def test_each_value_gets_its_own_result(function):
    op = credit.rowwise(function)
    for k in (2, 3, 2, np.int32(4), 3):
        np.testing.assert_allclose(op(X, k), np.stack([function(row, k) for row in X]), strict=True)


def test_only_a_new_answer_runs_the_body_again(capsys):
    @credit.rowwise
    def head(x, k, scale):
        print("traced")
        return x[: k // 2] * scale

    for k, scale in ((4, 1.0), (5, 2.0), (6, 3.0), (4, 4.0), (7, 5.0)):
        np.testing.assert_array_equal(head(X, k, scale), X[:, : k // 2] * scale)
    assert capsys.readouterr().out.count("traced") == 2


def test_gradients_follow_the_value():
    gradient = credit.grad(credit.rowwise(lambda x, k: x[:k].sum()))
    for k in (2, 5, 2):
        np.testing.assert_array_equal(gradient(X, k), np.broadcast_to(np.arange(24) < k, X.shape))


def test_a_float_that_becomes_a_python_number_has_no_gradient():
    # `float` and `math` are traced, so this asks as a library written in C would.
    op = credit.rowwise(lambda x, t: (x * t).sum() / t.__float__() ** 0.5)
    np.testing.assert_allclose(credit.grad(op)(X, 4.0), np.full(X.shape, 2.0))
    with pytest.raises(ValueError, match="takes t as a Python number, which has no gradient"):
        credit.grad(op, "t")(X, 4.0)
    inner = credit.grad(op, "t")
    with pytest.raises(credit.CreditError, match="would lose its gradient"):
        credit.rowwise(lambda x, t: inner(x, t))(X, 4.0)


def test_a_scalar_argument_can_be_a_key():
    scaled = credit.rowwise(lambda x, bits: x * {4: 7, 8: 127}[bits])
    assert [scaled(np.ones((1, 2)), bits)[0, 0] for bits in (4, 8, 4)] == [7, 127, 7]
