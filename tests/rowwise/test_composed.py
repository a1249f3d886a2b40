"""Randomly composed row functions against NumPy in float64."""

import numpy as np
import pytest
from hypothesis import given, note, settings
from hypothesis import strategies as st

import credit_numba as credit
from credit_numba.testing import assert_close, strategies
from tests.support.compare import FLOAT_DTYPES
from tests.support.schedules import affordable_schedules

# Each keeps values within a few units and has a modest slope, so that errors cannot grow step by step.
STEPS = {
    "add": lambda a, b, x: (a + b) / 2,
    "centre": lambda a, b, x: (a - np.mean(b)) / 2,
    "multiply": lambda a, b, x: a * np.tanh(b),
    "divide": lambda a, b, x: a / (1 + b * b),
    "scale": lambda a, b, x: a / (1 + np.max(np.abs(b))),
    "softmax": lambda a, b, x: np.exp(a - np.max(a)) / np.sum(np.exp(a - np.max(a))),
    "covariance": lambda a, b, x: np.sum(a * b * np.ones_like(x)) / (2 * len(x)),
    "variance": lambda a, b, x: np.var(a) / 2 - np.min(b) / 2,
    "deviation": lambda a, b, x: np.std(a + credit.columns(x) % 2 * 8) / 4,
    "maximum": lambda a, b, x: np.maximum(a, -b),
    "clip": lambda a, b, x: np.clip(a, -0.5, 0.25),
    "where": lambda a, b, x: np.where(x > 0, a, b),
    "mask": lambda a, b, x: np.where(credit.columns(x) % 3 == 1, a, 0.5),
    "count": lambda a, b, x: a * (x > 0).sum() / len(x),
    "softplus": lambda a, b, x: np.log1p(np.exp(a)) / 2,
    "root": lambda a, b, x: np.sqrt(1 + a**2) * np.cos(b) / 2,
    "last": lambda a, b, x: (a * np.ones_like(x))[-1],
}
# An operand is counted back from the newest value, so that short programs are deep too.
steps = st.lists(
    st.tuples(st.sampled_from(list(STEPS)), st.integers(0, 3), st.integers(0, 12)), min_size=1, max_size=8
)


def composed(program):
    def function(x, y, shared, per_row, scalar):
        values = [scalar * per_row, shared, y, x]
        for name, first, second in program:
            values.append(STEPS[name](values[-1 - first], values[-1 - second % len(values)], x))
        return values[-1] + 3 * x, np.mean(values[-2] + y) + 5

    return function


@pytest.mark.parametrize("dtype", FLOAT_DTYPES, ids=str)
@settings(max_examples=20)
@given(program=steps, width=strategies.widths(), seed=st.integers(0, 2**16), data=st.data())
def test_composed_functions_match_numpy(backend, program, width, dtype, seed, data):
    random = np.random.default_rng(seed)
    shapes = [(2, width), (2, width), (width,), (2,)]
    # No element is near zero, so neither is the norm of a result.
    arrays = [
        (random.uniform(0.75, 1.5, shape) * random.choice([-1, 1], shape)).astype(dtype) for shape in shapes
    ]
    function = composed(program)
    op = credit.rowwise(function, per_row="per_row")
    schedule = data.draw(affordable_schedules(backend, op, (*arrays, 0.7)))
    note(op.schedule(*arrays, 0.7, schedule=schedule))
    results = op(*arrays, 0.7, schedule=schedule)
    x, y, shared, per_row = (array.astype(np.float64) for array in arrays)
    expected = zip(*(function(x[row], y[row], shared, per_row[row], 0.7) for row in range(2)), strict=True)
    for result, rows in zip(results, expected, strict=True):
        assert_close(result, np.array(rows).reshape(result.shape))
