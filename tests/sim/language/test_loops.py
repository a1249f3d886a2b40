"""Loops that look endless and are not, and endless ones that never touch memory."""

import numpy as np
import pytest
from numba import cuda, int32

import credit_numba as credit

ZEROS = np.zeros(500, np.int32)


def reused_variable(x):
    for _ in range(100):
        for _ in range(4):
            cuda.atomic.max(x, 0, 0)


def reused_variable_in_a_while(x):
    while cuda.atomic.max(x, 0, 0) == 0:
        for _ in range(100):
            for _ in range(4):
                cuda.atomic.max(x, 1, 0)
        cuda.atomic.max(x, 0, 1)


def constant_array(x):
    for value in cuda.const.array_like(ZEROS):
        cuda.atomic.max(x, 0, value)


def flat_local_array(x):
    values = cuda.local.array((20, 20), int32)
    values[:] = 0
    for value in values.flat:
        cuda.atomic.max(x, 0, value)


def count_in_a_vector(x):
    count = cuda.int32x1(0)
    while count.x < 500:
        count = cuda.int32x1(count.x + 1)
        cuda.atomic.max(x, 0, 0)


def long_arithmetic(x):
    count = 0
    while count < 5000:
        count += 1


@pytest.mark.parametrize(
    "function",
    [reused_variable, reused_variable_in_a_while, constant_array, flat_local_array, count_in_a_vector],
)
def test_a_loop_that_ends_is_no_deadlock(function):
    for seed in range(3):
        with credit.simulate(seed):
            credit.jit(function)[1, 2](np.zeros(2, np.int32))


def test_arithmetic_may_outlast_max_polls():
    with credit.simulate(max_polls=100):
        credit.jit(long_arithmetic)[1, 2](np.zeros(2, np.int32))


def test_a_spin_around_a_for_loop_is_still_proved_endless():
    @credit.jit
    def wait_for_any(flags):
        seen = 0
        while not seen:
            for _ in range(2):
                for place in range(2):
                    seen |= credit.memory.load_acquire(flags, place)

    with credit.simulate(), pytest.raises(credit.DeadlockError, match="no thread can continue"):
        wait_for_any[1, 2](np.zeros(2, np.int32))


def stale(flag):
    ready = flag[0]
    while not ready:
        pass


def stale_with_a_fence(flag):
    ready = flag[0]
    while not ready:
        cuda.threadfence()


def cycling(flag):
    step = flag[0]
    while step != 7:
        step = (step + 1) % 7


@pytest.mark.parametrize("function", [stale, stale_with_a_fence, cycling])
def test_a_loop_that_never_reads_again(function):
    report = rf"(?s)without reading memory.*thread \d+ of block 0.*in {function.__name__}.*seed=3"
    with credit.simulate(3, max_polls=1000), pytest.raises(credit.DeadlockError, match=report):
        credit.jit(function)[1, 32](np.zeros(1, np.int32))


def test_range_behaves_as_pythons():
    @credit.jit
    def use(out):
        steps = range(1, 7, 2)
        for first in steps:
            for second in steps:
                out[0] += first * second
        out[1], out[2], out[3] = len(steps), 3 in steps, steps.stop

    out = np.zeros(4, np.int64)
    with credit.simulate():
        use[1, 1](out)
    np.testing.assert_array_equal(out, [81, 3, 1, 7])
