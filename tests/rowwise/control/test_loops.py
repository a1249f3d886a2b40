import numpy as np
import pytest

import credit_numba as credit
from credit_numba.errors import ArgumentError, ArgumentTypeError, RowFunctionError
from tests.support.bodies import check_gradients, check_values, collected, compiled, name_of
from tests.support.by_rows import arguments
from tests.support.routes import without_kernels  # noqa: F401

X = arguments()["x"]
COUNTED, OPEN = [], []
counted, open_ended = collected(COUNTED), collected(OPEN)


@counted
def centred(x):
    return credit.fori_loop(0, 5, lambda i, x: np.tanh(x - x.mean()) + i, x)


@counted
def a_scalar_bound(x, w, k):
    return credit.fori_loop(2, k - 1, lambda i, x: x * w / i + x[i], x)


@counted
def nested_state(x, y):
    def step(i, state):
        total, (row, same) = state["total"], state["rows"]
        row += same[i]
        return {"rows": [row / 2, same], "total": total + row.max()}

    state = credit.fori_loop(0, 4, step, {"total": 0, "rows": (x, y)})
    return state["total"], *state["rows"], x


@counted
def a_sum_of_rows_from_zero(x):
    return credit.fori_loop(1, 5, lambda i, total: total + np.sum(total) / 99 + x**2 / i, 0.0)


@counted
def a_list_of_coefficients(x):
    return credit.fori_loop(0, 3, lambda i, total: total * x + [2.0, -1.0, 0.5][i], np.zeros_like(x))


@counted
def an_array_of_coefficients(x):
    table = np.array([2.0, -1.0, 0.5])
    return credit.fori_loop(0, 3, lambda i, total: total * x + table[i], np.zeros(len(x)))


@counted
def fills_an_array(x):
    def step(i, out):
        out[i] = out[i - 1] * 0.5 + x[i]
        return out

    return credit.fori_loop(1, 6, step, np.ones(6))


@counted
def sinkhorn(x):
    def step(i, p):
        p = p / p.sum(1, keepdims=True)
        return p / p.sum(0)

    return credit.fori_loop(0, 3, step, np.exp(x).reshape(6, 8))


@counted
def nested(x):
    def outer(i, x):
        return credit.fori_loop(0, 2, lambda j, x: np.sin(x + x[i + j]) + j, x) * 0.9

    return credit.fori_loop(0, 3, outer, x)


@counted
def a_branch_in_each_iteration(x, n):
    def step(i, total):
        if i < n and x[i] > 0:
            return total + np.log(x[i])
        return total

    return credit.fori_loop(0, 20, step, 0.0)


@counted
def a_loop_before_and_in_a_branch(x):
    x = credit.fori_loop(0, 2, lambda i, x: x - x.mean() / 2, x)
    return credit.fori_loop(0, 2, lambda i, x: x * np.sqrt(x[0]), x) if x[0] > 0 else x


@counted
def no_iterations(x):
    return credit.fori_loop(3, 1, lambda i, x: x + 1, x)


@open_ended
def per_row_bounds(x, n, i):
    return credit.fori_loop(i, n, lambda j, total: total + x[j], 0)


@open_ended
def bisection(x):
    def halve(bounds):
        middle = (bounds[0] + bounds[1]) / 2
        return (middle, bounds[1]) if np.maximum(x - middle, 0).sum() > 1 else (bounds[0], middle)

    return credit.while_loop(lambda b: b[1] - b[0] > 1e-5, halve, (x.min() - 1, x.max()))


@open_ended
def counts_its_steps(x):
    x, steps = credit.while_loop(lambda s: s[0].max() > 0.13, lambda s: (s[0] / 2, s[1] + 1), (x, 0))
    return x / steps, steps


@open_ended
def searches_up_to_the_end(x):
    return credit.while_loop(lambda j: j < len(x) and x[j] < 1.9, lambda j: j + 1, 0)


@open_ended
def a_mask_as_state(x):
    def clip(state):
        keep = abs(x - x[state[0]].mean()) < 2 * x[state[0]].std()
        return keep, (keep != state[0]).any()

    return credit.while_loop(lambda state: state[1], clip, (np.ones_like(x, bool), True))[0]


@open_ended
def would_not_end_on_the_other_path(x):
    if x[0] > 0:
        return credit.while_loop(lambda v: v < 100, lambda v: v * 2, x[0])
    return x[0]


@open_ended
def a_triangle(x):
    return credit.fori_loop(0, 4, lambda i, t: credit.fori_loop(0, i, lambda j, t: t + x[j], t), 0.0)


@pytest.mark.parametrize("function", COUNTED + OPEN, ids=name_of)
def test_a_loop_gives_what_python_gives(function):
    check_values(function)


@pytest.mark.parametrize("function", COUNTED, ids=name_of)
def test_a_counted_loop_has_a_gradient(function):
    check_gradients(function)


def test_the_kernel_does_not_grow_with_the_iterations():
    calls = []

    def step(i, x):
        return np.tanh(x - x.mean())

    for count in (3, 100_000):
        op = credit.rowwise(lambda x, count=count: credit.fori_loop(0, count, step, x))
        calls.append(str(op.explain(X)))
    assert calls[0] == calls[1]


def test_a_gradient_inside_a_loop():
    energy = credit.rowwise(lambda x: credit.fori_loop(0, 2, lambda i, e: e + (x * x).sum(), 0.0))
    descend = credit.rowwise(lambda x: credit.fori_loop(0, 3, lambda i, x: x - credit.grad(energy)(x) / 8, x))
    np.testing.assert_allclose(descend(X), X / 8, 1e-6)
    np.testing.assert_allclose(credit.grad(descend)(X, upstream=1.0), 1 / 8, 1e-6)


def test_half_rows_compute_in_float32_and_keep_a_cast():
    x = X.astype(np.float16)
    plain = credit.rowwise(lambda x: credit.fori_loop(0, 50, lambda i, x: x + 1e-4, x))(x)
    np.testing.assert_array_equal(plain, (x.astype(float) + 5e-3).astype(np.float16))
    cast = credit.rowwise(lambda x: credit.fori_loop(0, 3, lambda i, x: (x * 2).astype(np.float16), x))(X)
    assert cast.dtype == np.float16 and (cast == x * 8).all()


def test_max_steps_is_an_error_in_a_body_and_outside():
    def halved(x, steps):
        return credit.while_loop(lambda x: x.max() > 1, lambda x: x / 2, x, max_steps=steps)

    for function in (halved, credit.rowwise(halved)):
        assert function(np.array([8.0, 4.0]), 3).tolist() == [1, 0.5]
        with pytest.raises(ArgumentError, match="has not ended after max_steps=2"):
            function(np.array([8.0, 4.0]), 2)


def test_what_an_iteration_requires_is_checked():
    def step(i, total):
        assert total < 10, "diverged"
        return total * 2

    op, (x, n), _ = compiled(lambda x, n: credit.fori_loop(0, n, step, 1.0) + x[0] * 0)
    assert op(x, np.array([0, 1, 4])).tolist() == [1, 2, 16]
    with pytest.raises(ArgumentError, match="diverged"):
        op(x, np.array([0, 1, 5]))
    with pytest.raises(ArgumentError, match="outside its row"):
        credit.rowwise(lambda x: credit.fori_loop(0, 49, lambda i, t: np.fmax(t, x[i]), 0.0))(X)
    unused, _, _ = compiled(lambda x, n: credit.fori_loop(n, 20, lambda i, t: t + x[n], 0.0))
    np.testing.assert_allclose(unused(x, n), [15 * x[0, 5], 0, 3 * x[2, 17]], 1e-5)


def test_a_loop_on_data_has_no_gradient_and_says_so():
    op, given, _ = compiled(bisection)
    with pytest.raises(RowFunctionError, match=r"credit\.custom_grad"):
        credit.grad(op)(*given, upstream=(1.0, 1.0))
    op = credit.rowwise(lambda x: x * credit.stop_gradient(bisection(x)[0]))
    assert np.isfinite(credit.grad(op)(X, upstream=1.0)).all()


def test_nesting_does_not_multiply_the_work_of_a_refusal(capsys):
    def deep(x, depth=20):
        print(end="." * (depth == 0))
        return credit.fori_loop(0, 2, lambda i, x: deep(x, depth - 1), x) if depth else np.fft.fft(x)

    with pytest.raises(RowFunctionError, match="fft"):
        credit.rowwise(lambda x: deep(x))(X)
    assert 0 < len(capsys.readouterr().out) <= 8


def writes_a_closure(x):
    out = np.zeros(4)

    def step(i, state):
        out[i] = x[i]
        return state

    credit.fori_loop(0, 4, step, 0)
    return out


def rebinds_a_closure(x):
    def step(i, state):
        nonlocal x
        x = x + 1
        return state

    credit.fori_loop(0, 4, step, 0)
    return x


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (writes_a_closure, RowFunctionError, "put that value in the state"),
        (rebinds_a_closure, RowFunctionError, "put that value in the state"),
        (lambda x: credit.while_loop(lambda v: v.sum() > 0, lambda v: v[1:], x), RowFunctionError, "shapes"),
        (lambda x: credit.while_loop(lambda v: v > 0, lambda v: v - 1, x), RowFunctionError, "ambiguous"),
        (lambda x: credit.while_loop(lambda v: None, lambda v: v - 1, x), RowFunctionError, "one bool"),
        (lambda x: credit.fori_loop(0, 3, lambda i, v: None, x), RowFunctionError, "returns None"),
        (lambda x: credit.fori_loop(0, x[0], lambda i, v: v, x), RowFunctionError, "upper is"),
        (lambda x: credit.fori_loop(0, 2.5, lambda i, v: v, x), ArgumentTypeError, "upper is 2.5"),
        (lambda x: credit.fori_loop(0, 2, x, lambda i, v: v), ArgumentTypeError, "body is"),
    ],
)
def test_a_bad_loop_is_refused(function, error, message):
    with pytest.raises(error, match=message):
        credit.rowwise(function)(X)
