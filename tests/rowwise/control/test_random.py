import numpy as np
import pytest

import credit_numba as credit
from credit_numba.errors import ArgumentError, ArgumentTypeError, RowFunctionError
from credit_numba.rowwise.primitives.random import RandomBits
from tests.support.by_rows import arguments
from tests.support.routes import without_kernels  # noqa: F401

stats = pytest.importorskip("scipy.stats")
X, WIDE = arguments()["x"], np.zeros((64, 1024), np.float32)
SEEDS = np.array([7, -(2**40), 7])
DRAWS = {
    "uniform": lambda rng, size: rng.random(size),
    "norm": lambda rng, size: rng.standard_normal(size),
    "gumbel_r": lambda rng, size: rng.gumbel(size=size),
    "expon": lambda rng, size: rng.exponential(size=size),
}
noise = credit.rowwise(lambda x, seed, offset=0: credit.default_rng(seed, offset).random(len(x)))


def drawn(name, x):
    draw = DRAWS[name]
    return credit.rowwise(lambda x: draw(credit.default_rng(3), x.shape))(x)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", DRAWS)
def test_draws_follow_their_distribution_and_are_independent(name, dtype):
    values = drawn(name, WIDE.astype(dtype))
    assert values.dtype == dtype and stats.kstest(values.ravel(), name).pvalue > 1e-3
    for first, second in ((values[1:], values[:-1]), *[(values[:, k:], values[:, :-k]) for k in (1, 2, 4)]):
        for shown in (np.asarray, np.abs):
            assert abs(np.corrcoef(shown(first).ravel(), shown(second).ravel())[0, 1]) < 0.016


@pytest.mark.parametrize("word", [0, 2**32 - 1])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_extreme_bits_give_finite_numbers(monkeypatch, word, dtype):
    monkeypatch.setattr(RandomBits, "compute", lambda self, key, column, row: (key + column + row) * 0 + word)
    assert all(np.isfinite(drawn(name, X.astype(dtype))).all() for name in DRAWS)
    assert ((uniform := drawn("uniform", X.astype(dtype))) >= 0).all() and (uniform < 1).all()


@pytest.mark.parametrize(("low", "high"), [(0, 7), (-3, 2**32 + 11), (0, 3 * 2**61), (0, 2**63 - 1)])
def test_integers_are_uniform(low, high):
    values = credit.rowwise(lambda x: credit.default_rng(1).integers(low, high, len(x)))(WIDE)
    assert values.dtype == np.int64 and low <= values.min() and values.max() < high
    counts = np.bincount(((values.ravel() - low) / (high - low) * 7 + 1e-9).astype(int))
    assert len(counts) == 7 and stats.chisquare(counts).pvalue > 1e-3


def test_seed_and_offset_choose_the_numbers_however_they_are_passed():
    first = noise(X, 5, 9)
    assert len(np.unique(first)) == first.size
    assert (noise(X, np.array(5), np.array([9], np.int32)) == first).all()
    assert (noise(X, np.array([5]), np.full((3, 1), 9)) == first).all()
    assert (noise(X, 5 + 2**64, 9) == first).all()
    assert not (np.isin(noise(X, 5, 10), first) | np.isin(noise(X, 6, 9), first)).any()


def varied(x, seed):
    rng = credit.default_rng(seed, 4)
    total = rng.normal(x, 2.0) + rng.uniform(-1, 3) + rng.exponential(abs(x[0]), (2, len(x))).sum(0)
    if x[0] > 0.5:
        total += rng.gumbel(size=len(x))
    total = credit.fori_loop(0, 3, lambda i, total: total / 2 + rng.random(x.shape) * x, total)
    return total + rng.standard_normal(), rng.integers(1, 6, (2, 3), np.int8, endpoint=True)


def test_a_row_with_its_own_seed_gets_the_numbers_of_plain_python():
    actual = credit.rowwise(varied, per_row="seed")(X, SEEDS)
    expected = [np.stack(each) for each in zip(*map(varied, X, SEEDS), strict=True)]
    np.testing.assert_allclose(actual[0], expected[0], atol=1e-4)
    assert actual[1].dtype == np.int8 and (actual[1] == expected[1]).all()


def test_each_row_of_a_while_loop_draws_for_itself():
    def rejection(x, seed):
        rng = credit.default_rng(seed)
        return credit.while_loop(lambda v: v < 0.9, lambda v: rng.random(), 0.0), rng.random()

    actual = credit.rowwise(rejection, per_row="seed")(X, np.arange(3))
    np.testing.assert_allclose(np.transpose(actual), [rejection(None, seed) for seed in range(3)], atol=1e-6)


def test_a_gradient_sees_the_same_numbers():
    @credit.rowwise
    def dropout(x, seed):
        rng = credit.default_rng(seed)
        return credit.fori_loop(0, 2, lambda i, x: x * (rng.random(len(x)) > 0.3), x)

    kept = dropout(X, 1) != 0
    assert 0.35 < kept.mean() < 0.63 and (credit.grad(dropout)(X, 1, upstream=1.0) == kept).all()


def test_a_new_seed_does_not_trace_again():
    runs = []

    @credit.rowwise
    def draws(x, seed):
        runs.append(0)
        return x + credit.default_rng(seed).random()

    assert (draws(X, 1) != draws(X, 2)).all() and len(runs) == 1


def test_dtypes():
    @credit.rowwise
    def draws(x):
        rng = credit.default_rng(0)
        return x + rng.random(len(x)), rng.random(len(x), np.float64), x * rng.integers(5, size=len(x))

    assert [each.dtype for each in draws(X.astype(np.float16))] == [np.float16, np.float64, np.float16]


OUTSIDE = credit.default_rng(0)


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda x: x + OUTSIDE.random(), RowFunctionError, "made outside"),
        (lambda x: x + np.random.rand(), RowFunctionError, r"credit\.default_rng"),
        (lambda x: credit.default_rng(x[0]).random(), RowFunctionError, "seed is"),
        (lambda x: credit.default_rng(None).random(), ArgumentTypeError, "seed is None"),
        (lambda x: credit.default_rng(0).choice(4, 2, replace=False), RowFunctionError, "gumbel"),
        (lambda x: credit.default_rng(0).normal(x, size=3), ArgumentError, "size is 3"),
        (lambda x: credit.default_rng(0).random(-1), ArgumentError, "size is -1"),
        (lambda x: credit.default_rng(0).random(2**40), RowFunctionError, "over the limit"),
        (lambda x: credit.default_rng(0).normal(0, x[0]), ArgumentError, "scale is negative"),
        (lambda x: credit.default_rng(0).normal(0, x), ArgumentError, "scale is negative"),
        (lambda x: credit.default_rng(0).exponential(x.reshape(1, -1)), ArgumentError, "scale is negative"),
        (lambda x: credit.default_rng(0).uniform(0, x), ArgumentError, "low <= high"),
        (lambda x: credit.default_rng(0).integers(x.argmax(), 0), ArgumentError, "low < high"),
        (lambda x: credit.default_rng(0).integers(300, dtype=np.int8), ArgumentError, "int8 can hold"),
    ],
)
def test_a_bad_draw_is_refused(function, error, message):
    with pytest.raises(error, match=message):
        credit.rowwise(function)(X * [[1], [-1], [1]])
