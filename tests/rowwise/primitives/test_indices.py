"""An index outside the row is never lost: it shows as NaN, or it stops the work."""

import subprocess
import sys

import numpy as np
import pytest

import credit_numba as credit
from credit_numba.errors import ArgumentError
from tests.support.routes import numpy_route
from tests.support.schedules import SCHEDULE_KINDS, kind_name

RISING = np.array([[5, 4, 3], [3, 4, 5]])
WITHOUT_A_NAN = {
    "integers": (lambda x: x[x.argmax() + 1], np.int32),
    "bools": (lambda x: (x > 3)[x.argmax() + 1], np.float32),
    "a comparison": (lambda x: x[x.argmax() + 1] > 0, np.float32),
    "a mask": (lambda x: np.where(x > x[x.argmax() + 1], x, 0), np.float32),
    "fmax": (lambda x: np.fmax(x, x[x.argmax() + 1]), np.float32),
    "a cast": (lambda x: x[x.argmax() + 1].astype(np.int32), np.float32),
}


@pytest.mark.parametrize("route", [numpy_route, credit.simulate])
@pytest.mark.parametrize("name", WITHOUT_A_NAN)
def test_a_result_that_cannot_show_it_is_an_error(route, name):
    body, dtype = WITHOUT_A_NAN[name]
    x = RISING.astype(dtype)
    with route():
        np.testing.assert_array_equal(credit.rowwise(body)(x[:1])[0], body(x[0]))
        with pytest.raises(ArgumentError, match="index is outside its row"):
            credit.rowwise(body)(x)


@pytest.mark.parametrize("schedule", SCHEDULE_KINDS[1::3], ids=kind_name)
def test_every_kind_of_kernel_checks(assembled_once, schedule):
    after_peak = credit.rowwise(lambda x: x - x[x.argmax() + 1])
    x = np.arange(200, dtype=np.int32).reshape(2, 100)
    with credit.simulate():
        np.testing.assert_array_equal(after_peak(-x, schedule=schedule), x[:, 1:2] - x)
        with pytest.raises(ArgumentError, match="index is outside its row"):
            after_peak(x, schedule=schedule)


def test_a_nan_that_shows_needs_no_check():
    assert "__assertfail" not in credit.rowwise(lambda x: x - x[x.argmax() + 1]).ptx(RISING.astype("f4"))


ON_A_DEVICE = """
import torch, credit_numba as credit
after_peak = credit.rowwise(lambda x: x[x.argmax() + 1])
print(after_peak(torch.tensor([[5, 4, 3]], device="cuda")).item(), flush=True)
result = after_peak(torch.tensor([[3, 4, 5]], device="cuda"))
print("slipped past:", (result + 1).item())
"""


@pytest.mark.gpu
def test_on_a_device_no_later_result_slips_past():
    ran = subprocess.run([sys.executable, "-c", ON_A_DEVICE], capture_output=True, text=True, timeout=120)
    assert ran.returncode and ran.stdout.startswith("4\n") and "slipped" not in ran.stdout
    assert "index is outside its row" in ran.stdout + ran.stderr
