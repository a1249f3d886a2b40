"""Integers and bools at the ends of their ranges give what the same values give as floats."""

import numpy as np
import pytest

import credit_numba as credit
from credit_numba import ops
from credit_numba.testing import assert_close
from tests.cases.forms import ROW_FORMS, each_of
from tests.support.compare import check_op
from tests.support.routes import numpy_route

# `group_norm` takes only floats, and a gradient's variables are floats.
EACH_OP = each_of(form for form in ROW_FORMS if not form.wrt and form.of != "group_norm")
ONE_WARP = credit.Schedule(cluster=1, threads=32)


def check_at_the_ends(form, dtype, **options):
    sample, random = form.first(form.sample(40), 2), np.random.default_rng(0)
    least, most = (0, 1) if dtype is bool else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    for name, array in sample.items():
        if form.roles[name] != "L":
            low = 0 if name == "w" else least  # no weight of a mean is negative
            # Several near the top, so that no softmax is one-hot.
            sample[name] = random.choice([low, most - 1, most], array.shape).astype(dtype)
    floats = {name: each if form.roles[name] == "L" else np.float64(each) for name, each in sample.items()}
    form.check(form(sample, **options), form.expected(floats))


@EACH_OP
@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int8])
def test_numpy_evaluates_them(form, dtype):
    with numpy_route():
        check_at_the_ends(form, dtype)


@EACH_OP
def test_kernels_take_them(backend, form):
    check_at_the_ends(form, np.int8, schedule=ONE_WARP)


def test_clipped_audio_keeps_its_largest_sample(backend):
    q, scale = ops.quantize_rows(np.int16([[-32768, 5, 1000]]))
    assert (q.tolist(), scale.tolist()) == ([[-127, 0, 4]], [pytest.approx(32768 / 127, rel=1e-12)])


def test_a_weighted_mean_of_counts(backend):
    x, counts = np.int32([[50_000, 50_003, 49_998]]), np.int32([[60_000, 59_000, 61_000]])
    check_op("weighted_variance_backward", (x, counts, np.float32([[1, 0, 2]])))


def test_integer_rates_do_not_wrap(backend):
    w, rate = np.float32([[1, 2, 4]]), np.int8([[100]])
    assert_close(
        ops.lars_step(w, w, w, lr=rate, trust=rate)[0], ops.lars_step(w, w, w, 100.0, trust=100.0)[0]
    )


@pytest.mark.parametrize(("dtype", "value"), [(bool, 1), (np.int8, 100), (np.int32, 50_000)])
def test_a_dot_product_is_exact(backend, dtype, value):
    assert credit.rowwise(lambda x: x @ x)(np.full((1, 64), value, dtype)).tolist() == [64 * value**2]


def test_an_op_takes_an_array_from_outside():
    outside, x = np.array([1, 5, 2]), np.array([[3.0, 1.0, 4.0]])
    with credit.simulate():
        inlined = credit.rowwise(lambda x: ops.layer_norm_backward(x, outside, x))(x)
        assert_close(inlined, ops.layer_norm_backward(x, outside, x))


def test_a_literal_inside_a_row_function_does_not_wrap(backend):
    x, steps = np.float32([[1, 2, 4]]), np.int8([[100, -128, 7]])

    @credit.rowwise
    def both(x, steps):
        return ops.layer_norm_backward(x, 3, steps), *ops.lars_step(steps, steps, steps, 1, 2, 2)

    for actual, expected in zip(both(x, steps), both(x, steps.astype(np.float32)), strict=True):
        assert_close(actual, expected)
