import numpy as np
import pytest

import credit_numba as credit
from credit_numba.errors import ArgumentError, RowFunctionError
from tests.support.bodies import check_gradients, check_values, collected, name_of
from tests.support.by_rows import arguments
from tests.support.routes import without_kernels  # noqa: F401

X = arguments()["x"]
CASES = []
case = collected(CASES)


def newton(a, tolerance=1e-5):
    return credit.while_loop(
        lambda r: abs(r * r / a - 1).max() > tolerance**2 + 1e-6 * (a.dtype == np.float32),
        lambda r: (r + a / r) / 2,
        a + 1,
    )


root = credit.custom_grad(newton, lambda g, y, a: g / (2 * y))
straight_through = credit.custom_grad(lambda x: np.round(x), lambda g, y, x: g)


def moments_backward(upstream, result, x, w, power):
    (of_row, of_sum, _), (row, _, _) = upstream, result
    return (of_row + of_sum) * w * power * x ** (power - 1), (of_row + of_sum) * row / w, None


moments = credit.custom_grad(lambda x, w, power: (r := x**power * w, r.sum(), r.argmax()), moments_backward)


@case
def through_a_while_loop(x):
    return root(x * x + 1) * x


@case
def several_results(x, w):
    row, total, column = moments(x, w=w, power=3)
    return row, total * x[column]


@case
def an_unused_result(x, w):
    return moments(x, w, 2)[1]


@case
def in_a_loop_and_a_branch(x):
    return credit.fori_loop(0, 3, lambda i, x: root(x * x + 1) - 1 if x[i] > 0 else x * 2, x)


def a_backward_with_a_loop_and_a_branch(x, y):
    def backward(g, result, v):
        return credit.fori_loop(0, 3, lambda i, g: g * 2, g) * y if v[0] > 0 else g

    fixed = credit.stop_gradient(y)
    return credit.custom_grad(lambda v: v * 8 * fixed if v[0] > 0 else v, backward)(x) + 0 * y


@pytest.mark.parametrize("function", CASES, ids=name_of)
def test_a_right_backward_gives_the_gradient(function):
    check_values(function)
    check_gradients(function)


def test_a_backward_may_loop_branch_and_read_the_body():
    x, y = X, arguments()["y"]
    gradient = credit.grad(credit.rowwise(a_backward_with_a_loop_and_a_branch))(x, y, upstream=1.0)
    np.testing.assert_allclose(gradient, np.where(x[:, :1] > 0, 8 * y, 1))


def test_the_backward_is_used_and_can_be_differentiated():
    op = credit.rowwise(lambda x: straight_through(x) ** 2)
    assert (credit.grad(op)(X, upstream=1.0) == 2 * np.round(X)).all()
    assert (credit.grad(credit.grad(op))(X, upstream=1.0, upstream_=1.0) == 2).all()


def test_it_wraps_a_whole_row_function_and_follows_outside_values():
    scale = [2.0]

    def function(x, t, n):
        return x[n] * t

    def backward(g, y, x, t, n):
        return g * scale[0], g * 5

    n = np.arange(3)
    wrapped = credit.custom_grad(credit.rowwise(function, per_row="n"), backward)
    for op in (wrapped, credit.rowwise(credit.custom_grad(function, backward), per_row="n")):
        assert (op(X, 2.0, n) == 2 * X[n, n]).all()
        for scale[0] in (2.0, 3.0):
            of_x, of_t = credit.grad(op, ["x", "t"])(X, 2.0, n)
            assert (of_x == scale[0]).all() and of_x.shape == X.shape and of_t == 15


def test_autograd_calls_it():
    torch = pytest.importorskip("torch")
    x = torch.tensor(X, requires_grad=True)
    credit.rowwise(straight_through)(x).sum().backward()
    assert (x.grad == 1).all()
    with pytest.raises(TypeError, match=r"credit\.rowwise"):
        straight_through(x)


def test_only_a_gradient_checks_what_the_backward_requires():
    def backward(g, y, x):
        assert x[0] > 0.5, "no slope"
        return g

    same = credit.custom_grad(lambda x: x, backward)
    assert (credit.rowwise(same)(X) == X).all()
    with pytest.raises(ArgumentError, match="no slope"):
        credit.grad(credit.rowwise(same))(X, upstream=1.0)
    assert (credit.grad(credit.rowwise(lambda x: same(x) if x[0] > 1 else x))(X, upstream=1.0) == 1).all()


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: credit.custom_grad(lambda v: v * x, lambda g, y, v: g)(x), "from outside itself"),
        (lambda x: credit.custom_grad(lambda a, b: a * b, lambda g, y, a, b: g)(x, x), "too few gradients"),
        (lambda x: credit.custom_grad(lambda a: a, lambda g, y, a: (g, g))(x), "2 gradients for 1"),
        (lambda x: credit.custom_grad(lambda a: a * np.ones(3), lambda g, y, a: g)(x[0]), "argument's shape"),
        (lambda x: credit.custom_grad(lambda a: a, lambda g: g)(x), "the upstream gradient, the result"),
    ],
)
def test_a_gradient_that_would_be_wrong_is_refused(function, message):
    with pytest.raises(RowFunctionError, match=message):
        credit.grad(credit.rowwise(function))(X, upstream=1.0)
