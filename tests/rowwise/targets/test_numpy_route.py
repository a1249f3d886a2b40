"""Host arrays with no GPU. No test of a kernel passes through here."""

import subprocess
import sys

import numpy as np
import pytest

import credit_numba as credit
from credit_numba import ops
from credit_numba.dispatch import threads
from credit_numba.gpu import driver
from credit_numba.ops.references import WORKLOADS, sample_arguments
from tests.support.compare import FLOAT_DTYPES, check_op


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


def test_it_gives_no_warning(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    script = "from credit_numba import ops\nops.quantize_rows([1.0])"
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert not run.stderr


def test_explain_says_where_it_runs(monkeypatch):
    monkeypatch.setattr(threads, "core_count", lambda: 3)
    x = np.zeros((1024, 1024), np.float32)
    assert "This call runs in NumPy, in 4 blocks of up to 256 rows, on 3 threads." in str(
        ops.softmax.explain(x)
    )
    assert ops.softmax.explain(x[:2]).as_dict()["runs"] == "in NumPy, in one block of rows"
    with credit.simulate():
        assert ops.softmax.explain(x).as_dict()["runs"] == "in the simulator"
    assert ops.softmax.explain(x, device="h100").as_dict()["runs"] is None


def test_a_callable_objects_attributes_are_copied_but_replace_none_of_the_ops():
    class Doubler:
        def __init__(self):
            self._calls, self.factor = 0, 2

        def __call__(self, x):
            return x * self.factor

    op = credit.rowwise(Doubler())
    assert (op.factor, op(np.ones(2)).tolist()) == (2, [2, 2])
