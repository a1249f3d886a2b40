"""`trap` ends a launch."""

import numpy as np
import pytest

import credit_numba as credit
from credit_numba.errors import DeviceError, OutOfBoundsError
from credit_numba.intrinsics.control import trap, when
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
