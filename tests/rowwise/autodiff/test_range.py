"""The rewrites that save passes and instructions keep the range that the function was written for."""

import numpy as np
import pytest

import credit_numba as credit
from credit_numba import ops
from credit_numba.rowwise.runtime.op_impl import impl
from credit_numba.testing import assert_close
from tests.support.compare import BFLOAT16

ONE_WARP = credit.Schedule(cluster=1, threads=32)


@credit.rowwise
def eighth_norm(x):
    largest = np.abs(x).max()
    return ((x / largest) ** 8).sum() ** 0.125 * largest


@credit.rowwise
def kurtosis(x):
    return (((x - x.mean()) / x.std()) ** 4).mean()


@pytest.mark.parametrize("scale", [1e-12, 1e10])
def test_a_row_that_is_rescaled_before_a_power(backend, scale):
    x = np.array([[1, 2, 3, 7]], np.float64)
    scaled = (x * scale).astype(np.float32)
    assert_close(credit.grad(eighth_norm)(scaled, schedule=ONE_WARP), (x / (x**8).sum() ** 0.125) ** 7)
    z = (x - x.mean()) / x.std()
    expected = (z**3 - (z**3).mean() - z * (z**4).mean()) / (x.std() * scale)
    assert_close(credit.grad(kurtosis)(scaled, schedule=ONE_WARP), expected)


def test_a_users_exponential_keeps_subnormal_results(backend):
    x = np.full((1, 8), -90, np.float16)
    result = credit.rowwise(lambda x: np.log(np.exp(x).sum()))(x, schedule=ONE_WARP)
    assert_close(result, [np.log(8) - 90])


@pytest.mark.parametrize(
    ("function", "is_quick"),
    [
        (lambda x: np.exp(x - x.max()).sum(), True),
        (lambda x: np.exp(x - x.max()), False),
        (lambda x: np.exp(x - x.min()).sum(), False),
        (lambda x: np.exp(x - x.max()).sum() + np.exp(x - x.max()).min(), False),
    ],
)
def test_only_an_exponential_that_is_summed_beside_a_one_is_flushed(function, is_quick):
    forward = credit.rowwise(function)
    for op, named in ((forward, {}), (credit.grad(forward), {"upstream": 1.0})):
        program = impl(op).plan(impl(op).take((np.ones((2, 8), BFLOAT16),), named), None).program
        assert ("quick_exp" in {node.op for node in program.nodes}) == is_quick


def test_a_smoothing_of_zero_at_run_time_ignores_a_mask(backend):
    logits, target = np.float32([[0, -np.inf, 0]]), np.array([0])
    loss, gradient = ops.cross_entropy_with_grad(logits, target, label_smoothing=np.zeros((), np.float32))
    assert_close(loss, np.log(2))
    assert_close(gradient, [[-0.5, 0, 0.5]])
