"""Old and new primitives composed at random: values against NumPy, and gradients against float64 PyTorch."""

import numpy as np
import pytest
from hypothesis import given, note, settings
from hypothesis import strategies as st

import credit_numba as credit
from credit_numba.testing import assert_close, strategies
from credit_numba.testing.capacity import threads_per_row
from tests.support.autograd import by_autograd, torch
from tests.support.compare import BFLOAT16
from tests.support.in_torch import IN_TORCH
from tests.support.programs import BY_RANK, composed_of_rows, draws, row_programs, signed
from tests.support.routes import numpy_route

ROWS, WRT = 2, ("x", "y", "shared", "taps")
seeds = st.integers(0, 2**16)


def widths(most):
    return strategies.widths(most).map(lambda width: width + 7)


def arguments_of(width, dtype, random):
    shapes = {"x": (ROWS, width), "y": (ROWS, width), "shared": (width,), "taps": (3,)}
    return {name: signed(random, shape, dtype) for name, shape in shapes.items()} | {
        "ids": np.stack([random.permutation(width)[:5] - width * (row % 2) for row in range(ROWS)]),
        "at": random.integers(0, width, ROWS),
        "k": int(random.integers(1, 7)),
    }


def row_by_row(function, stack):
    def reference(x, y, shared, taps, ids, at, k, noise):
        rows = [function(x[n], y[n], shared, taps, ids[n], at[n], k, noise[n]) for n in range(ROWS)]
        return tuple(map(stack, zip(*rows, strict=True)))

    return reference


def check(program, width, dtype, seed, draw_schedule=lambda op, arguments: None):
    random = np.random.default_rng(seed)
    arguments = arguments_of(width, dtype, random)
    op, names = credit.rowwise(composed_of_rows(program), per_row="at"), {name for name, *_ in program[0]}
    with numpy_route():
        noise = credit.rowwise(draws)(arguments["x"].astype("f8" if dtype == np.float64 else "f4"))
    exact = arguments | {name: arguments[name].astype(np.float64) for name in WRT} | {"noise": noise}
    expected = row_by_row(composed_of_rows(program), np.stack)(**exact)
    results = op(**arguments, schedule=draw_schedule(op, arguments))
    for result, wanted in zip(results, expected, strict=True):
        assert_close(result, wanted)

    # Half precision has ties, at which either side may take the gradient.
    if dtype == BFLOAT16 or (dtype == np.float32 and names & BY_RANK):
        return
    upstream = tuple(signed(random, each.shape, dtype) for each in expected)
    gradient, given = credit.grad(op, WRT), arguments | {"upstream": upstream}
    gradients = gradient(**given, schedule=draw_schedule(gradient, given))
    _, wanted = by_autograd(
        row_by_row(composed_of_rows(program, IN_TORCH), torch.stack), exact, WRT, upstream
    )
    # A step may cancel an argument. These terms are what cancels.
    floor = 0.1 * np.linalg.norm(upstream[0].astype(float))
    for actual, each in zip(gradients, wanted, strict=True):
        assert_close(actual, each, floor=floor)


def check_kernels(backend, examples):
    on_gpu = backend == "gpu"
    dtypes = st.sampled_from([np.float32, np.float64, BFLOAT16])

    @settings(max_examples=examples)
    @given(row_programs, widths(5000 if on_gpu else 150), dtypes, seeds, st.data())
    def run(program, width, dtype, seed, data):
        def draw_schedule(op, arguments):
            def is_quick(schedule):
                return on_gpu or threads_per_row(op.schedule(**arguments, schedule=schedule)) <= 128

            legal = strategies.schedules(op, (), arguments, max_threads=256 if on_gpu else 64)
            note(schedule := data.draw(legal.filter(is_quick)))
            return schedule

        check(program, width, dtype, seed, draw_schedule)

    run()


def test_kernels(backend):
    """The simulator checks for races as it runs."""
    check_kernels(backend, 20 if backend == "gpu" else 8)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@settings(max_examples=50)
@given(program=row_programs, width=widths(300), seed=seeds)
def test_graphs_on_the_numpy_route(program, width, dtype, seed):
    with numpy_route():
        check(program, width, dtype, seed)
