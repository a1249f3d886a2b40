import numpy as np
import pytest

import credit_numba as credit
from credit_numba import ops
from credit_numba.ops.references import WORKLOADS, reference, sample_arguments
from tests.support.compare import BFLOAT16, as_tuple, check_op

CLUSTER = credit.Schedule(cluster=4, threads=32)


def test_slices_that_are_wholly_masked(backend):
    logits, dy = sample_arguments("softmax_logits_backward", (2, 515), np.float32)
    logits[0, :-1] = logits[1, :-2] = -np.inf
    (dx,) = check_op("softmax_logits_backward", (logits, dy), CLUSTER)
    assert not dx[0].any()


@pytest.mark.parametrize("name", WORKLOADS)
@pytest.mark.parametrize("column", [0, 300])  # an edge element, and one in the third block
def test_a_nan_stays_in_its_row(backend, name, column):
    arguments = sample_arguments(name, (3, 515), np.float32)
    clean = as_tuple(getattr(ops, name)(*arguments, schedule=CLUSTER))
    arguments[0][1, column] = np.nan
    results = as_tuple(getattr(ops, name)(*arguments, schedule=CLUSTER))
    for result, before, expected in zip(results, clean, reference(name, *arguments), strict=True):
        np.testing.assert_array_equal(result[::2], before[::2])
        if result.dtype == np.int8:
            assert not result[1].any()
        else:
            np.testing.assert_array_equal(np.isnan(result[1]), np.isnan(expected[1]))


def test_a_large_mean_does_not_swamp_the_variance(backend):
    x = (1e4 + np.random.default_rng(0).standard_normal((2, 2000))).astype(np.float32)
    variance = credit.rowwise(lambda x: x.var())(x, schedule=CLUSTER)
    np.testing.assert_allclose(variance, x.astype(np.float64).var(-1), rtol=1e-5)


def test_quantize_rounds_ties_to_even_and_keeps_zero_rows(backend):
    x = np.array([[127, 0.5, 1.5, 2.5, -0.5, -1.5, -126.5, -127], [0] * 8], np.float32)
    q, scale = ops.quantize_rows(x)
    np.testing.assert_array_equal(q, [[127, 0, 2, 2, 0, -2, -126, -127], [0] * 8])
    np.testing.assert_array_equal(scale, [1, 0])


@pytest.mark.parametrize("magnitude", [1e-40, 1e-35, 1.0, 1e37])  # the first scale has no float32 reciprocal
def test_quantize_equals_float32_division(backend, magnitude):
    x = (np.random.default_rng(0).standard_normal((2, 1000)) * magnitude).astype(np.float32)
    q, scale = ops.quantize_rows(x)
    np.testing.assert_array_equal(scale, np.abs(x).max(-1) / np.float32(127))
    np.testing.assert_array_equal(q, np.clip(np.rint(x / scale[:, None]), -127, 127))


def test_pearson_takes_grad_with_or_without_its_axis(backend):
    x, y, grad = sample_arguments("pearson_backward", (5, 5), np.float32)  # square, so [...] looks like [N]
    flat = check_op("pearson_backward", (x, y, grad))
    np.testing.assert_array_equal(flat, ops.pearson_backward(x, y, grad[:, None]))


@pytest.mark.parametrize("width", [256, 259])
def test_half_precision_rows_with_float32_parameters(backend, width):
    x, dy, gamma = sample_arguments("layer_norm_backward", (3, width), np.float32)
    (dx,) = check_op("layer_norm_backward", (x.astype(BFLOAT16), dy, gamma), CLUSTER)
    assert dx.dtype == BFLOAT16


@pytest.mark.parametrize("name", WORKLOADS)
@pytest.mark.parametrize("shape", [(0, 128), (2, 0, 7)])
def test_no_rows(backend, name, shape):
    results = as_tuple(getattr(ops, name)(*sample_arguments(name, shape, np.float32)))
    assert results[0].shape == shape


@pytest.mark.parametrize("name", WORKLOADS)
def test_inputs_are_left_alone(backend, name):
    arguments = sample_arguments(name, (2, 70), np.float32)
    copies = [argument.copy() for argument in arguments]
    getattr(ops, name)(*arguments)
    for argument, copy in zip(arguments, copies, strict=True):
        np.testing.assert_array_equal(argument, copy)


@pytest.mark.parametrize("name", [name for name in WORKLOADS if name != "quantize_rows"])
@pytest.mark.parametrize("position", [0, 1])
def test_one_value_per_row_acts_as_a_constant_row(backend, name, position):
    arguments = list(sample_arguments(name, (2, 24), np.float32))
    arguments[position] = np.full((2, 24), 0.75, np.float32)
    expected = as_tuple(getattr(ops, name)(*arguments))
    for constant in (arguments[position][:, :1], 0.75):
        arguments[position] = constant
        np.testing.assert_allclose(as_tuple(getattr(ops, name)(*arguments)), expected, rtol=1e-4, atol=1e-6)
