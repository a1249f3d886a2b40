import numpy as np
import pytest

import credit_numba as credit
from credit_numba.errors import ArgumentError
from tests.rowwise.control import test_branches, test_custom_grad, test_loops
from tests.support.bodies import check_values, compiled, name_of

X = np.random.default_rng(0).standard_normal((3, 301), np.float32)
CLUSTER, PACKED = credit.Schedule(cluster=2, threads=32), credit.Schedule(rows_per_block=4, threads=32)


@pytest.mark.parametrize(
    "function",
    [
        test_branches.indices_past_the_end,
        test_loops.nested_state,
        test_loops.nested,
        test_loops.a_branch_in_each_iteration,
        test_loops.bisection,
        test_loops.searches_up_to_the_end,
        test_loops.a_mask_as_state,
        test_loops.would_not_end_on_the_other_path,
    ],
    ids=name_of,
)
def test_a_kernel_gives_what_python_gives(backend, function):
    check_values(function)


@pytest.mark.parametrize(
    "function",
    [test_branches.three_ways, test_loops.a_scalar_bound, test_custom_grad.through_a_while_loop],
    ids=name_of,
)
def test_a_gradients_kernel(backend, function):
    op, given, _ = compiled(function)
    step = np.random.default_rng(0).standard_normal(given[0].shape)

    def total(size):
        rows = given[0] + size * step
        others = [[each if np.ndim(each) < 2 else each[row] for each in given[1:]] for row in range(3)]
        return sum(function(row, *rest).sum() for row, rest in zip(rows, others, strict=True))

    slope = (credit.grad(op)(*given, upstream=1.0) * step).sum()
    np.testing.assert_allclose(slope, (total(1e-7) - total(-1e-7)) / 2e-7, 1e-3)


def noisy(x, seed, offset):
    rng = credit.default_rng(seed, offset)
    bits = credit.fori_loop(
        0, 2, lambda i, bits: bits + rng.integers(2**40, size=len(x)), rng.integers(9, size=len(x))
    )
    return bits, rng.random(len(x)), np.argmax(x + rng.gumbel(size=len(x))), rng.normal(x)


def test_random_numbers_are_the_same_on_every_route(backend):
    given = X[:, 1:42], np.array(2**40 + 1), 3
    op = credit.rowwise(noisy)
    first = op(*given)
    expected = noisy(given[0][0], *given[1:])  # outside a row function, it draws as row 0
    assert (first[0][0] == expected[0]).all() and first[2][0] == expected[2]
    np.testing.assert_allclose(first[1][0], expected[1], atol=2**-24)
    np.testing.assert_allclose(first[3][0], expected[3], atol=1e-4)
    assert all((one == other).all() for one, other in zip(op(*given, schedule=CLUSTER), first, strict=True))
    assert len(np.unique(first[0])) == first[0].size


def test_rows_keep_their_numbers_when_they_share_a_block(backend):
    op = credit.rowwise(lambda x: x * credit.default_rng(1).random(len(x)))
    x = np.ones((9, 27), np.float16)
    expected = credit.default_rng(1).random(27, np.float32).astype(np.float16)
    assert ((packed := op(x, schedule=PACKED)) == op(x, schedule=CLUSTER)).all()
    assert (packed[0] == expected).all()


def test_a_loops_requirement_fails_in_the_kernel():
    op = credit.rowwise(lambda x: credit.while_loop(lambda v: v < 1, lambda v: v * 2, x[0], max_steps=5))
    with credit.simulate(), pytest.raises(ArgumentError, match="max_steps=5"):
        op(np.array([[0.5, 0], [0, 0]], np.float32))


def test_a_vector_shares_its_calls_of_philox_and_a_users_message_stays_text():
    def checked(x):
        assert x[0] > 0, '"}; trap; // %s é\n'
        return x * credit.default_rng(0).random(len(x))

    ptx = credit.rowwise(checked).ptx(np.zeros((4096, 1024), np.float32))
    assert "}; trap" not in ptx
    # One makes the key. A vector of four has one, and another that it skips if it is aligned.
    assert 1 < ptx.count(".reg .b32 a, b, c, d, k, l") <= 1 + 2 * ptx.count("st.global.v4")
