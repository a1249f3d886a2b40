"""Randomly composed row functions against NumPy in float64."""

import numpy as np
import pytest
from hypothesis import given, note, settings
from hypothesis import strategies as st

import credit_numba as credit
from credit_numba.testing import assert_close, strategies
from tests.support.compare import FLOAT_DTYPES
from tests.support.programs import composed, signed, steps
from tests.support.schedules import affordable_schedules


@pytest.mark.parametrize("dtype", FLOAT_DTYPES, ids=str)
@settings(max_examples=12)
@given(program=steps, width=strategies.widths(), seed=st.integers(0, 2**16), data=st.data())
def test_composed_functions_match_numpy(backend, program, width, dtype, seed, data):
    random = np.random.default_rng(seed)
    shapes = [(2, width), (2, width), (width,), (2,)]
    arrays = [signed(random, shape, dtype) for shape in shapes]
    function = composed(program)
    op = credit.rowwise(function, per_row="per_row")
    schedule = data.draw(affordable_schedules(backend, op, (*arrays, 0.7)))
    note(op.schedule(*arrays, 0.7, schedule=schedule))
    results = op(*arrays, 0.7, schedule=schedule)
    x, y, shared, per_row = (array.astype(np.float64) for array in arrays)
    expected = zip(*(function(x[row], y[row], shared, per_row[row], 0.7) for row in range(2)), strict=True)
    for result, rows in zip(results, expected, strict=True):
        assert_close(result, np.array(rows).reshape(result.shape))
