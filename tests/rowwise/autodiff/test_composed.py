"""The gradients of randomly composed row functions, against float64 PyTorch."""

import numpy as np
import pytest
from hypothesis import given, note, settings
from hypothesis import strategies as st

import credit_numba as credit
from credit_numba.testing import assert_close, strategies
from credit_numba.testing.capacity import threads_per_row
from tests.support.autograd import by_autograd, torch
from tests.support.compare import FLOAT_DTYPES
from tests.support.in_torch import IN_TORCH
from tests.support.programs import composed, signed, steps
from tests.support.routes import numpy_route

NAMES = ("x", "y", "shared", "per_row", "scalar")


def row_by_row(function):
    def reference(x, y, shared, per_row, scalar):
        leading, y = x.shape[:-1], y.expand_as(x)
        rows = [function(x[at], y[at], shared, per_row[at], scalar) for at in np.ndindex(leading)]
        return tuple(torch.stack(each).reshape(*leading, *each[0].shape) for each in zip(*rows, strict=True))

    return reference


def check(program, shape, dtype, seed, draw_schedule=lambda gradient, arguments: None):
    random = np.random.default_rng(seed)
    shapes = [shape, shape[1:], shape[-1:], shape[:-1]]  # y lacks the first axis
    arguments = dict(zip(NAMES, [*(signed(random, each, dtype) for each in shapes), 0.7], strict=True))
    upstream = signed(random, shape, dtype), signed(random, shape[:-1], dtype)
    gradient = credit.grad(credit.rowwise(composed(program), per_row="per_row"), NAMES)
    schedule = draw_schedule(gradient, arguments | {"upstream": upstream})
    results = gradient(**arguments, upstream=upstream, schedule=schedule)
    _, expected = by_autograd(row_by_row(composed(program, IN_TORCH)), arguments, NAMES, upstream)
    for name, actual, wanted in zip(NAMES, results, expected, strict=True):
        assert actual.dtype == dtype or name == "scalar"
        # A step may cancel an argument, as `a - a.mean()` does a scalar. These terms are what cancels.
        assert_close(
            actual, wanted, floor=0 if name == "x" else 0.1 * np.linalg.norm(upstream[0].astype(float))
        )


@pytest.mark.parametrize("dtype", FLOAT_DTYPES, ids=str)
def test_kernels(backend, dtype):
    on_gpu = backend == "gpu"

    @settings(max_examples=5)
    @given(steps, strategies.widths(3000 if on_gpu else 200), st.integers(0, 2**16), st.data())
    def run(program, width, seed, data):
        def draw_schedule(gradient, arguments):
            legal = strategies.schedules(gradient, (), arguments, max_threads=96 if on_gpu else 32)
            schedule = data.draw(
                legal.filter(lambda each: on_gpu or is_small(gradient.schedule(**arguments, schedule=each)))
            )
            note(schedule)
            return schedule

        check(program, (3, 2, width) if on_gpu else (2, 1, width), dtype, seed, draw_schedule)

    run()


def is_small(schedule):
    return threads_per_row(schedule) <= 64


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@settings(max_examples=60)
@given(program=steps, width=strategies.widths(300), seed=st.integers(0, 2**16))
def test_graphs_on_the_numpy_route(program, width, dtype, seed):
    with numpy_route():
        check(program, (2, 3, width), dtype, seed)
