"""`trap` ends a launch, and `ensure` cleans up after an exception that ends only a thread."""

import numpy as np
import pytest

import credit_numba as credit
from credit_numba.errors import DeviceError, OutOfBoundsError
from credit_numba.intrinsics.control import ensure, trap, when
from credit_numba.intrinsics.definition import macro


@macro
def refuse_negative(value):
    when(value < 0, lambda: trap(OutOfBoundsError, f"index {value} is negative"))


@credit.jit
def checked(x):
    refuse_negative(x[0])
    if x[0] == 1:
        trap()
    x[0] = 7


@pytest.mark.parametrize(
    ("value", "error", "message"), [(-2, OutOfBoundsError, "index -2 is"), (1, DeviceError, "trapped")]
)
def test_the_simulator_raises_the_callers_error(value, error, message):
    x = np.array([value])
    with credit.simulate(), pytest.raises(error, match=message):
        checked[1, 1](x)
    assert x[0] == value


def test_it_is_one_instruction_and_no_call():
    ptx = checked.ptx(np.zeros(1, np.int64))
    assert ptx.count("trap;") == 2
    assert "call.uni" not in ptx


@credit.jit(device=True)
def fail():
    raise ValueError


@macro
def fail_then_mark(x):
    ensure(fail, lambda: x.__setitem__(0, 12345))


@credit.jit
def cleans_up(x):
    fail_then_mark(x)
    x[0] = 54321


def test_a_thread_that_raises_cleans_up_and_goes_no_further():
    ptx = cleans_up.ptx(np.zeros(1, np.int64))
    assert "12345" in ptx and "54321" not in ptx
