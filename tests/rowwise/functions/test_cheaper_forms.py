"""The shorter forms of exp, log and division: where the compiler takes them, and how exact they are."""

import numpy as np
import pytest

import credit_numba as credit
from credit_numba.intrinsics.convert import BFLOAT16, FLOAT16, FLOAT32
from credit_numba.rowwise import compile as compiler

HALVES = [FLOAT16, BFLOAT16]
SPECIAL = np.array([0.0, -0.0, 1, -1, np.inf, -np.inf, np.nan, 1e-45, -1e-45, 1e-39, -1e-39, 3e38], FLOAT32)
SEAMS = np.array([0.59375, 0.875, 1, 1.125, 1.65625], FLOAT32)


def softmax(x):
    e = np.exp(x - x.max())
    return e / e.sum()


def entropy(x):
    p = softmax(x)
    return -(p * np.log(p + 1e-12)).sum()


def floats_between(low, high, step):
    first, last = np.array([low, high], FLOAT32).view(np.int32)
    return np.arange(first, last, step, np.int32).view(FLOAT32)


def positive_floats(backend):
    """A GPU takes every float32 from 1/4 to 4, and one in 61 of the others."""
    near, far = (1, 61) if backend == "gpu" else (30_011, 4_000_037)
    seams = (SEAMS.view(np.int32)[:, None] + np.arange(-3, 4, dtype=np.int32)).view(FLOAT32).ravel()
    return np.concatenate([seams, floats_between(0.25, 4, near), floats_between(1e-45, np.inf, far)])


def on_each(function, values, dtype):
    """`function` of float32 values, in a kernel whose rows have this dtype. Only per-row values are wider."""
    if dtype == FLOAT32:
        return credit.rowwise(lambda x: function(x))(values[None])[0]
    op = credit.rowwise(
        lambda x, value: function(np.where(x == 0, value, value / 2)).min(), per_row=["value"]
    )
    return op(np.zeros((len(values), 1), dtype), values)


def exactly(function, values):
    with np.errstate(all="ignore"):
        return function(values.astype(float))


@pytest.mark.parametrize(
    "function", [np.log, lambda x: np.log(np.maximum(x, 2.0**-90))], ids=["any", "normal"]
)
def test_float32_log_is_within_four_in_the_last_place(backend, function):
    x = positive_floats(backend)
    expected = exactly(function, x)
    errors = abs(on_each(function, x, FLOAT32) - expected) / np.spacing(abs(expected).astype(FLOAT32))
    assert errors.max() <= 4, (errors.max(), x[errors.argmax()])


def test_log_beside_half_precision_rows(backend):
    x = positive_floats(backend)[:: 3 if backend == "gpu" else 7]
    np.testing.assert_allclose(on_each(np.log, x, BFLOAT16), exactly(np.log, x), rtol=1.5e-6)


def test_exp_beside_half_precision_rows(backend):
    x = np.linspace(-105, 88.5, 4_000_001 if backend == "gpu" else 101, dtype=FLOAT32)
    expected = exactly(np.exp, x)
    allowed = 1e-7 * (5 + abs(x)) * expected + 2.0**-149
    assert (abs(on_each(np.exp, x, BFLOAT16) - expected) / allowed).max() <= 1


@pytest.mark.parametrize("dtype", [FLOAT32, BFLOAT16], ids=str)
@pytest.mark.parametrize("function", [np.log, np.exp, lambda x: 1 + np.exp(x)], ids=["log", "exp", "1+exp"])
def test_special_values(backend, function, dtype):
    actual = on_each(function, SPECIAL, dtype)
    with np.errstate(all="ignore"):
        expected = function(SPECIAL)
    np.testing.assert_allclose(actual, expected, rtol=5e-7)
    is_exact = (expected == 0) | (expected == 1)
    assert actual[is_exact].tobytes() == expected[is_exact].tobytes()


@pytest.mark.parametrize("dtype", [FLOAT32, *HALVES], ids=str)
def test_entropy(backend, dtype):
    x = np.random.default_rng(0).normal(0, [[0.01], [1], [4], [30], [1], [1], [1]], (7, 203))
    x[4, 1:], x[5, ::2], x[6, 9] = -np.inf, -np.inf, np.nan
    x = x.astype(dtype)
    expected = [exactly(entropy, row) for row in x]
    np.testing.assert_allclose(credit.rowwise(entropy)(x), expected, rtol=2e-6, atol=2e-7)


@pytest.mark.parametrize("dtype", [FLOAT32, BFLOAT16], ids=str)
def test_a_picked_element_equals_its_place_in_the_row(backend, dtype):
    def matches(x):
        p, e = softmax(x), np.exp(x - x.max())
        y = np.log(p + 1e-12)
        by_parts = (p == e[5] / e.sum())[5]
        return (p == p[5])[5], by_parts, (y == y[5]).any(), (y == np.log(p.max() + 1e-12)).any()

    x = np.random.default_rng(1).normal(0, 2, (4096 if backend == "gpu" else 12, 24)).astype(dtype)
    assert np.all(credit.rowwise(matches)(x))


def test_a_bounded_division_is_rounded_as_the_general_one(backend):
    def both(x, one):
        e = np.exp(x - x.max())
        return e / e.sum(), e / (e.sum() * one)

    x = np.random.default_rng(2).normal(0, 30, (4096 if backend == "gpu" else 4, 100)).astype(FLOAT32)
    bounded, general = credit.rowwise(both)(x, 1.0)
    assert bounded.tobytes() == general.tobytes()


def awkward_floats(count):
    bits = np.random.default_rng(3).integers(0, 2**32, count, np.uint32)
    return np.concatenate([SPECIAL, [3, 0.7, 2.0**-126, 2.0**127], bits.view(FLOAT32)], dtype=FLOAT32)


def check_quotients(actual, dividends, divisors):
    with np.errstate(all="ignore"):
        expected = dividends / divisors
    is_number = ~np.isnan(expected)
    assert (np.isnan(actual) != is_number).all()
    steps = abs(actual.view(np.int32).astype(int) - expected.view(np.int32))
    assert steps[is_number].max() <= 1
    assert steps[is_number & (abs(expected) > 2.0**-90) & (abs(dividends) > 2.0**-90)].sum() < 1e-5 * len(
        steps
    )
    assert not steps[is_number & ((dividends == divisors) | (dividends == 0) | np.isinf(dividends))].any()


@pytest.mark.parametrize("dtype", [FLOAT32, BFLOAT16], ids=str)
def test_division_by_a_per_row_value(backend, dtype):
    values = awkward_floats(2000 if backend == "gpu" else 4)
    dividends, divisors = (each.ravel() for each in np.meshgrid(values, values))
    op = credit.rowwise(lambda x, a, b: (np.where(x == 0, a, 1) / b).min(), per_row=["a", "b"])
    check_quotients(op(np.zeros((len(dividends), 1), dtype), dividends, divisors), dividends, divisors)


@pytest.mark.parametrize("divisor", [30.0, -0.7, 0.0, np.inf, 1e-40, 3e38])
def test_division_of_a_per_row_value(backend, divisor):
    dividends = awkward_floats(1_000_000 if backend == "gpu" else 40)
    actual = credit.rowwise(lambda x, b: x.min() / b)(dividends[:, None], divisor)
    check_quotients(actual, dividends, np.float32(divisor))


def test_a_dividend_that_is_clipped_to_one_keeps_its_nan(backend):
    op = credit.rowwise(lambda x, a: np.clip(a, 1, 1) / np.exp(x - x.max()).sum(), per_row=["a"])
    np.testing.assert_array_equal(op(np.zeros((2, 8), FLOAT32), np.float32([np.nan, 2])), [np.nan, 1 / 8])


CHOICES = [
    (entropy, FLOAT32, "exp short_log_of_normal"),
    (entropy, BFLOAT16, "coarse_exp coarse_log_of_normal"),
    (lambda x: np.log(x).astype(np.float32), BFLOAT16, "short_log"),
    (lambda x: np.log(x + 1e-12), FLOAT32, "short_log"),
    (lambda x: np.log(abs(x) + 1e-40), FLOAT32, "short_log"),
    (lambda x: np.log(x * x + 1e-12), FLOAT32, "short_log_of_normal"),
    (lambda x: np.log(np.minimum(x, 1)), FLOAT32, "short_log"),
    (lambda x: np.log(abs(x) / x.sum() + 1), FLOAT32, "short_log quotient"),
    (lambda x: np.log(abs(x) / abs(x).sum() + 1), FLOAT32, "short_log_of_normal quotient"),
    (lambda x: np.log(x.sum()), BFLOAT16, "log"),
    (lambda x: np.log(x), np.float64, "log"),
    (lambda x: 1 + np.exp(x), FLOAT32, "quick_exp"),
    (lambda x: x + np.exp(x), FLOAT32, "exp"),
    (lambda x: (1 + np.exp(x), np.exp(x)), FLOAT32, "exp"),
    (lambda x: np.exp(x) / np.exp(x).sum(), FLOAT32, "exp quotient"),
    (lambda x: softmax(x), FLOAT32, "exp"),
    (lambda x: (e := np.exp((x - x.max()) / 0.7)) / e.sum(), FLOAT32, "exp quotient"),
    (lambda x: (e := np.exp(x - x.max())[1:]) / e.sum(), FLOAT32, "exp quotient"),
    (lambda x: (e := np.exp(x - x.min())) / e.sum(), FLOAT32, "exp quotient"),
]


@pytest.mark.parametrize(("function", "dtype", "expected"), CHOICES)
def test_choices(monkeypatch, function, dtype, expected):
    found = set()

    def note(stage, nodes, roots, is_lowered):
        if stage == "extraction":
            found.update(node.op for node in nodes if any(map(node.op.__contains__, ("exp", "log", "quot"))))

    monkeypatch.setattr(compiler, "observers", [*compiler.observers, note])
    credit.rowwise(function).schedule(np.zeros((4, 1000), dtype))
    assert found == set(expected.split())
