"""Second derivatives of `jsd` and `group_norm`, whose first ones take short cuts."""

import numpy as np
import pytest

import credit_numba as credit
from credit_numba import ops
from credit_numba.errors import ArgumentError
from credit_numba.testing import assert_close
from tests.support.autograd import by_autograd, torch
from tests.support.compare import BFLOAT16
from tests.support.training_ops import REFERENCES


def normal(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def check(name, arguments, wrt, upstream):
    """The Hessian times a vector."""
    vectors = tuple(normal(*np.shape(arguments[each]), seed=9) for each in wrt)

    def gradient(upstream, **tensors):
        inputs = [tensors[each] for each in wrt]
        return torch.autograd.grad(REFERENCES[name](**tensors), inputs, upstream, create_graph=True)

    arguments = arguments | {"upstream": upstream}
    results = credit.grad(credit.grad(getattr(ops, name), wrt), wrt)(**arguments, upstream_=vectors)
    for each, actual, expected in zip(
        wrt, results, by_autograd(gradient, arguments, wrt, vectors)[1], strict=True
    ):
        assert actual.dtype == arguments[each].dtype
        assert_close(actual, expected, floor=1e-2)


@pytest.mark.parametrize("beta", [0, 0.3, 1])
def test_jsd(beta):
    arguments = {
        "student": normal(3, 12),
        "teacher": normal(3, 12, seed=1),
        "temperature": np.array(0.7, "f4"),
    }
    check("jsd", arguments | {"beta": beta}, tuple(arguments), normal(3))


@pytest.mark.parametrize("mask", [-np.inf, -60, -90, -1e4])
def test_jsd_of_masked_classes(mask):
    student, teacher, vector = (normal(2, 8, seed=seed) for seed in range(3))
    second = credit.grad(credit.grad(ops.jsd))
    expected = second(student[:, 2:], teacher[:, 2:], upstream_=vector[:, 2:])
    student[:, :2] = teacher[:, :2] = mask
    assert_close(second(student, teacher, upstream_=vector), np.pad(expected, [(0, 0), (2, 0)]))


def test_a_gradient_of_jsd_inside_a_body_can_be_differentiated():
    student, teacher = normal(3, 12), normal(3, 12, seed=1)
    penalty = credit.rowwise(lambda student, teacher: (credit.grad(ops.jsd)(student, teacher) ** 2).sum())
    first = credit.grad(ops.jsd)
    expected = credit.grad(first)(student, teacher, upstream_=2 * first(student, teacher))
    assert_close(credit.grad(penalty)(student, teacher), expected)


@pytest.mark.parametrize(
    ("shape", "groups"), [((2, 6, 3, 5), 2), ((2, 4, 5), 4), ((3, 6), 1), ((1, 1, 7), 1)]
)
@pytest.mark.parametrize("dtype", [np.float32, BFLOAT16])
def test_group_norm_with_channels_last(shape, groups, dtype):
    x, upstream = (
        np.moveaxis(normal(shape[0], *shape[2:], shape[1], dtype=dtype, seed=at), -1, 1) for at in (0, 1)
    )
    arguments = {"x": x, "weight": normal(shape[1]), "bias": normal(shape[1], seed=1)}
    check("group_norm", arguments | {"groups": groups, "activation": "silu"}, tuple(arguments), upstream)


def test_group_norms_kernel(backend, assembled_once):
    arguments = {"x": normal(2, 6, 3, 5), "weight": normal(6)}
    check("group_norm", arguments | {"groups": 2}, tuple(arguments), normal(2, 6, 3, 5, seed=1))


def test_group_norm_beside_its_value():
    x, weight, upstream = normal(2, 4, 3), normal(4), normal(2, 4, 3, seed=1)
    first = credit.value_and_grad(ops.group_norm, ["x", "weight"])
    value, gradient = credit.value_and_grad(first)(
        x, 2, weight, upstream=upstream, upstream_=(upstream, (None, None))
    )
    y, (dx, dweight) = first(x, 2, weight, upstream=upstream)
    for actual, expected in zip((value[0], *value[1], gradient), (y, dx, dweight, dx), strict=True):
        assert_close(actual, expected)


def test_group_norm_with_no_images():
    second = credit.grad(credit.grad(ops.group_norm), "weight")
    assert second(normal(0, 4, 3), 2, normal(4), upstream=1.0, upstream_=1.0).tolist() == [0] * 4


@pytest.mark.parametrize("wrt", ["eps", "upstream"])
def test_what_group_norm_has_no_gradient_for(wrt):
    with pytest.raises(ArgumentError, match=f"{wrt} is .* leave it out of wrt"):
        credit.grad(credit.grad(ops.group_norm), wrt)(normal(2, 4, 3), 2, upstream=normal(3), upstream_=1.0)
