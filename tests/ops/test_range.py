"""Rows whose squares leave the range of their dtype."""

import numpy as np
import pytest
import torch

import credit_numba as credit
from credit_numba import ops
from credit_numba.ops.references import reference, sample_arguments
from credit_numba.testing import assert_close
from tests.support.compare import BFLOAT16, as_tuple
from tests.support.routes import numpy_route
from tests.support.schedules import SCHEDULE_KINDS, kind_name

# Ordinary rows lie between the others, so that one kernel takes both branches.
SIZES = np.array([1, 3e19, 1e-23, 1, 1e36, 1e-35, 1e12])[:, None]
F = torch.nn.functional
STOCK = {
    "rms_norm": lambda x, weight, eps: F.rms_norm(x, x.shape[-1:], weight, eps),
    "layer_norm": lambda x, weight, eps: F.layer_norm(x, x.shape[-1:], weight, None, eps),
}


def rows(width, sizes=SIZES, dtype=np.float32, seed=0):
    return (np.random.default_rng(seed).standard_normal((len(sizes), width)) * sizes).astype(dtype)


def assert_rows_close(actual, expected):
    for got, wanted in zip(actual, expected, strict=True):
        assert_close(got, wanted)


def check_norm(name, x, eps, schedule=None):
    weight, upstream = rows(x.shape[1], [[1]], x.dtype, 1)[0], rows(x.shape[1], SIZES**0, x.dtype, 2)
    y, (dx, dweight) = credit.value_and_grad(getattr(ops, name), ["x", "weight"])(
        x, weight, eps=eps, upstream=upstream, schedule=schedule
    )
    wide = [torch.tensor(each.astype(np.float64), requires_grad=True) for each in (x, weight)]
    expected = STOCK[name](*wide, eps)
    expected.backward(torch.tensor(upstream.astype(np.float64)))
    assert_rows_close(y, expected.detach().numpy())
    assert_rows_close(dx, wide[0].grad.numpy())
    assert_close(dweight, wide[1].grad.numpy())


@pytest.mark.parametrize(
    ("size", "dtype"),
    [(1e19, np.float32), (1e-23, np.float32), (8e37, np.float32), (2.0**-149, np.float32)]
    + [(size, np.float64) for size in (1e200, 1e-200)],
)
def test_a_norm_does_not_depend_on_the_size_of_its_row(route, size, dtype):
    x = (np.array([3.0, 4.0]) * size).astype(dtype)
    assert_close(ops.rms_norm(x, eps=0.0), np.array([3, 4]) / 12.5**0.5)
    assert_close(ops.layer_norm(x, eps=0.0), np.array([-1.0, 1.0]))
    assert_close(ops.group_norm(x[None, :], 1, eps=0.0), np.array([[-1.0, 1.0]]))
    assert_close(ops.pearson(x, x[::-1]), np.array(-1.0))


@pytest.mark.parametrize("name", STOCK)
@pytest.mark.parametrize("eps", [0.0, 1e-5])
@pytest.mark.parametrize("dtype", [np.float32, BFLOAT16])
def test_norms_and_their_gradients(name, eps, dtype):
    with numpy_route():
        check_norm(name, rows(40, dtype=dtype), eps)


@pytest.mark.parametrize("schedule", SCHEDULE_KINDS, ids=kind_name)
def test_every_schedule_falls_back_in_place(backend, schedule):
    x = rows(301, SIZES[:3])
    expected = STOCK["layer_norm"](torch.tensor(x).double(), None, 0.0).numpy()
    assert_rows_close(ops.layer_norm(x, eps=0.0, out=x, schedule=schedule), expected)


@pytest.mark.parametrize("schedule", SCHEDULE_KINDS[1::3], ids=kind_name)
def test_column_sums_take_both_kinds_of_row(backend, schedule):
    check_norm("rms_norm", rows(264), 0.0, schedule)


def test_a_huge_constant_row_keeps_its_eps(route):
    x, upstream = np.full((1, 3), 1e30, np.float32), np.array([[1, 0, -1]], np.float32)
    y, dx = credit.value_and_grad(ops.layer_norm)(x, eps=0.25, upstream=upstream)
    assert not y.any()
    assert_close(dx, 2.0 * upstream)


@pytest.mark.parametrize(
    "name", ["layer_norm_backward", "weighted_variance_backward", "pearson_backward", "lars_step"]
)
def test_the_papers_workloads(route, name):
    x, *others = sample_arguments(name, (len(SIZES), 24), np.float32)
    if name == "lars_step":
        others = [(each * SIZES[::-1]).astype(np.float32) for each in others]
    arguments, options = [(x * SIZES).astype(np.float32), *others], {"eps": 0.0}
    results = as_tuple(getattr(ops, name)(*arguments, **options))
    for actual, expected in zip(results, reference(name, *arguments, **options), strict=True):
        assert_rows_close(actual, expected)


def test_group_norm_has_the_gradients_of_its_parameters(route):
    x, weight = rows(24).reshape(-1, 2, 12), np.array([2, 3], np.float32)
    upstream = rows(24, SIZES**0, seed=1).reshape(x.shape)
    dx, dweight = credit.grad(ops.group_norm, ["x", "weight"])(x, 1, weight, eps=1e-5, upstream=upstream)
    wide = [torch.tensor(each).double().requires_grad_() for each in (x, weight)]
    F.group_norm(wide[0], 1, wide[1], torch.zeros(2).double()).backward(torch.tensor(upstream).double())
    assert_rows_close(dx, wide[0].grad.numpy())
    assert_close(dweight, wide[1].grad.numpy())


@pytest.mark.parametrize("name", STOCK)
def test_second_derivatives_on_both_sides_of_the_switch(name):
    x = torch.tensor(rows(16, 10.0 ** np.array([-18, -9.2, -8.8, 0, 8.8, 9.2, 15])[:, None]))
    upstream, direction = (torch.tensor(rows(16, SIZES**0, seed=seed)) for seed in (1, 2))

    def second(norm, x):
        (first,) = torch.autograd.grad(
            (norm(x.requires_grad_(), None, eps=0.0) * upstream).sum(), x, create_graph=True
        )
        return torch.autograd.grad((first * direction).sum(), x)[0].numpy()

    with numpy_route():
        assert_rows_close(second(getattr(ops, name), x.clone()), second(STOCK[name], x.double()))


def test_a_norm_inside_a_row_function_falls_back_too(route):
    twice = credit.rowwise(lambda x: ops.rms_norm(ops.rms_norm(x, eps=0.0) * 1e30, eps=0.0))
    x = rows(16)
    assert_rows_close(twice(x), STOCK["rms_norm"](torch.tensor(x).double(), None, 0.0).numpy())


@pytest.mark.parametrize("eps", [1e-46, 1e39])
def test_an_eps_that_float32_cannot_hold_is_refused(route, eps):
    x = np.float32([[3e-25, 4e-25]])
    for norm in (
        lambda x: ops.rms_norm(x, eps=eps),
        lambda x: credit.grad(ops.layer_norm)(x, eps=eps, upstream=x),
        lambda x: ops.group_norm(x, 1, eps=eps),
        credit.rowwise(lambda x: ops.layer_norm(x, eps=eps)),
    ):
        with pytest.raises(credit.errors.ArgumentError, match="eps is outside the range of float32"):
            norm(x)
    wide = x.astype(np.float64)
    assert_close(ops.rms_norm(wide, eps=eps), wide / np.sqrt((wide**2).mean() + eps))


@pytest.mark.parametrize(("dtype", "largest"), [("int8", 127), ("float8_e4m3fn", 448)])
def test_a_subnormal_scale_neither_clips_nor_zeroes_its_row(route, dtype, largest):
    unit = 2.0**-149
    x = (np.array([[8, -4], [largest + 1, 2], [2 * largest, 4]]) * unit).astype(np.float32)
    q, scale = ops.quantize_rows(x, dtype)
    assert (scale.astype(np.float64) / unit).tolist() == [1, 2, 2]
    assert q.astype(np.float64).tolist() == [[8, -4], [(largest + 1) // 2, 1], [largest, 2]]
