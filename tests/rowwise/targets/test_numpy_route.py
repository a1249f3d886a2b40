"""Host arrays with no GPU. No test of a kernel passes through here."""

import subprocess
import sys

import numpy as np
import pytest

import credit_numba as credit
from credit_numba.gpu import driver
from credit_numba.ops.references import WORKLOADS, sample_arguments
from tests.support.compare import FLOAT_DTYPES, check_op

pytestmark = pytest.mark.filterwarnings("ignore:credit_numba found no CUDA GPU")


@pytest.fixture(autouse=True)
def no_gpu(monkeypatch):
    monkeypatch.setattr(driver, "device_count", lambda: 0)


@pytest.mark.parametrize("name", WORKLOADS)
@pytest.mark.parametrize("dtype", FLOAT_DTYPES, ids=str)
def test_ops(name, dtype):
    check_op(name, [np.asfortranarray(array) for array in sample_arguments(name, (2, 3, 50001), dtype)])


def test_lists_columns_and_indices():
    function = credit.rowwise(lambda x, index: (np.where(credit.columns(x) > 0, x, x[index]), 2.5))
    row, constant = function([[1, 2, 3], [4, 5, 6]], [[2], [1]])
    np.testing.assert_array_equal(row, [[3, 2, 3], [5, 5, 6]])
    np.testing.assert_array_equal(constant, [2.5, 2.5])


def test_one_notice_per_process(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    script = "from credit_numba import ops\nops.quantize_rows([1.0])\nops.lars_step([1.0], [1.0], [1.0])"
    run = subprocess.run(
        [sys.executable, "-W", "always", "-c", script], capture_output=True, text=True, check=True
    )
    assert run.stderr.count("<string>:2: RuntimeWarning: credit_numba found no CUDA GPU") == 1
    assert run.stderr.count("found no CUDA GPU") == 1


@pytest.mark.filterwarnings("ignore:credit_numba found no CUDA GPU")
def test_a_callable_objects_attributes_are_copied_but_replace_none_of_the_ops():
    class Doubler:
        def __init__(self):
            self._calls, self.factor = 0, 2

        def __call__(self, x):
            return x * self.factor

    op = credit.rowwise(Doubler())
    assert (op.factor, op(np.ones(2)).tolist()) == (2, [2, 2])
