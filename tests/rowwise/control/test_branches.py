import numpy as np
import pytest

import credit_numba as credit
from credit_numba import ops
from credit_numba.errors import ArgumentError, RowFunctionError
from tests.support.bodies import check_gradients, check_values, collected, compiled, name_of
from tests.support.by_rows import arguments
from tests.support.routes import without_kernels  # noqa: F401

X = arguments()["x"]
CASES = []
case = collected(CASES)


@case
def clipped(x, w):
    norm = np.linalg.norm(x * w)
    if norm > 6:
        x *= 6 / norm
    return x * w, norm


@case
def three_ways(x, y):
    if x[0] > 1:
        return np.sqrt(x[0] - 1) * y
    elif x[0] > 0 and not y[0] > 5:
        return np.log(x[0]) + x
    return x / y.std()


@case
def operators_give_their_operands(x):
    return (x[0] > 0 and x[1]) or x[2], 1 if x[3] > 0 else 0.5, not x[4] > 0


@case
def a_value_from_before_the_branch(x):
    root, safe = np.sqrt(x[0]), x.sum()
    return root * safe if x[0] > 0 else safe


@case
def used_on_two_of_three_paths(x):
    root = np.sqrt(x[0])
    if x[0] > 1:
        return root
    if x[1] > 9 or x[0] <= 0:
        return x[1]
    return root * x[2]


@case
def an_index_past_the_end(x, n):
    return x[n] if n < len(x) else 0.0


@case
def indices_past_the_end(x, n, few):
    return x[few + n].sum() if n < 10 else x[0]


@case
def breaks_early(x):
    for step in range(20):  # noqa: B007
        if x.std() < 0.3:
            break
        x = x * 0.8
    return x, step


@case
def a_scalar_chooses_the_shape(x, k):
    return x[:4] if k > 5 else x.sum()


@case
def a_scalar_ends_a_while(x, k):
    while k > 0:
        x, k = np.sin(x), k - 2
    return x


@case
def writes_a_view(x):
    half = x[:24]
    if x[0] > 0.5:
        half += x[24:]
    return x.reshape(4, 12)


@case
def catches_its_own_error(x):
    try:
        if x[0] < 0.5:
            raise ValueError
    except ValueError:
        return -x
    return x


@pytest.mark.parametrize("function", CASES, ids=name_of)
def test_each_row_takes_its_own_path(function):
    check_values(function)
    check_gradients(function)


def test_an_untaken_branch_is_in_no_derivative():
    def scaled(x):
        total = x.sum()
        return x / total if total > 0 else x * x

    x, op = np.array([[1.0, -1.0], [1.0, 3.0]]), credit.rowwise(scaled)
    first = credit.grad(op)
    assert first(x, upstream=np.array([1.0, 0.0])).tolist() == [[2, 0], [3 / 16, -1 / 16]]
    assert credit.grad(first)(x, upstream=1.0, upstream_=1.0)[0].tolist() == [2, 2]


def test_a_shared_argument_sums_only_the_rows_that_use_it():
    op = credit.rowwise(lambda x, t: np.sqrt(x[0] * t) if x[0] > 0 else 0.0)
    assert credit.grad(op, "t")(np.array([[4.0, 0], [-1, 0], [0, 0]]), 1.0) == 1


def test_a_raise_fails_only_calls_with_a_row_that_reaches_it():
    @credit.rowwise
    def checked(x):
        assert x.max() < 50, "too large"
        if x.sum() <= 0:
            raise ValueError("no mass\x1b[0m")
        return x / x.sum()

    np.testing.assert_allclose(checked(abs(X)).sum(1), 1, 1e-6)
    with pytest.raises(ArgumentError, match=r"test_branches.py:\d+, in checked: .* ValueError: no mass\\x1b"):
        checked(X * [[1], [1], [0]])
    with pytest.raises(ArgumentError, match="AssertionError: too large"):
        credit.grad(checked)(abs(X) + 50, upstream=1.0)


def test_a_fault_on_one_path_is_raised_at_once():
    with pytest.raises(IndexError):
        credit.rowwise(lambda x: x if x[0] < 99 else [x][1])(X)


def test_an_index_is_still_checked_on_the_path_that_is_taken():
    op, (x, n), _ = compiled(lambda x, n: x[n] if n > 6 else 0.0)
    with pytest.raises(ArgumentError, match="outside its row"):
        op(x, n)
    op, _, _ = compiled(lambda x, n: 1.0 if x[n + 0] > 0 else 0.0)
    with pytest.raises(ArgumentError, match="outside its row"):
        op(x, n)


def test_an_op_under_a_branch_ignores_the_labels_of_other_rows():
    op = credit.rowwise(
        lambda x, n: ops.cross_entropy(x, n, reduction="none") if n < len(x) else 0.0, per_row="n"
    )
    expected = ops.cross_entropy(X, np.array([5, -100, 17]), reduction="none")
    np.testing.assert_allclose(op(X, np.array([5, 48, 17])), expected, 1e-6)


def test_paths_of_nested_row_functions_do_not_multiply():
    def fold(x):
        return x - 0.3 if x.mean() > 0 else x + 0.2

    def repeated(step):
        def body(x):
            for _ in range(12):
                x = step(x)
            return x

        return body

    expected = np.stack([repeated(fold)(row) for row in X])
    np.testing.assert_allclose(credit.rowwise(repeated(credit.rowwise(fold)))(X), expected, atol=1e-5)
    with pytest.raises(RowFunctionError, match="over 128 paths"):
        credit.rowwise(repeated(fold))(X)


def test_too_many_paths_show_after_a_few_runs():
    runs = []

    def body(x):
        runs.append(0)
        return x * sum(1 for column in range(40) if x[column] > 0)

    with pytest.raises(RowFunctionError, match="over 128 paths"):
        credit.rowwise(body)(X)
    assert len(runs) < 6


def test_casts_survive_a_merge():
    for dtype in (np.float16, "float8_e4m3fn", np.int8):
        op = credit.rowwise(lambda x, dtype: x.astype(dtype) if x[0] > 0.5 else (2 * x).astype(dtype))
        assert (result := op(X, dtype)).dtype == dtype
        assert (result == np.where(X[:, :1] > 0.5, X, 2 * X).astype(dtype)).all()


def spins(x):
    is_large = x.max() > 9
    while is_large:
        pass
    return x


def halves(x):
    while x.max() > 1:
        x = x / 2
    return x


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (halves, "credit.while_loop"),
        (spins, "credit.while_loop"),
        (lambda x: x if x > 0 else -x, "ambiguous; use .any"),
        (lambda x: max(x, 0), "np.maximum"),
        (lambda x: x if x[0] > 0 else 0.0, r"gives array\(48,\), and another number"),
        (lambda x: x[0] if x[0] > 0 else None, "np.nan for None"),
    ],
)
def test_what_has_no_one_kernel_is_refused(function, message):
    with pytest.raises(RowFunctionError, match=message):
        credit.rowwise(function)(X)
