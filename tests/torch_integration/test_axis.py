"""`axis=` and memory formats under autograd, `torch.compile` and `torch.func`."""

import pytest

import credit_numba as credit
from credit_numba import ops

torch = pytest.importorskip("torch")
from torch.nn import functional  # noqa: E402

import credit_numba.torch as ours  # noqa: E402
from tests.torch_integration.support import assert_near, assert_same_function, exact, leaf  # noqa: E402

SHAPE = (2, 3, 4, 5)
WEIGHTS = {1: (3,), (2, 3): (4, 5), (3, 1): (5, 3), (0, 2, 3): (3, 1, 1)}
scaled = credit.rowwise(lambda x, weight: (x * weight / x.std(), (x * weight).max()))


def in_torch(x, weight, axis):
    axes = axis if isinstance(axis, tuple) else (axis,)
    if weight.shape != (3, 1, 1):
        weight = weight[(..., *[None] * (4 - len(axes)))].movedim(tuple(range(len(axes))), axes)
    return x * weight / x.std(axes, correction=0, keepdim=True), (x * weight).amax(axes)


def channels_last(*shape, device="cpu"):
    return torch.randn(shape, device=device).contiguous(memory_format=torch.channels_last).requires_grad_()


@pytest.mark.parametrize("axis", WEIGHTS)
def test_autograd(device, axis):
    x, weight = channels_last(*SHAPE, device=device), leaf(*WEIGHTS[axis], device=device)
    for _ in range(2):  # on a GPU, the second is warm
        assert_same_function(
            lambda *both: scaled(*both, axis=axis), lambda *both: in_torch(*both, axis), x, weight
        )
        y, _ = scaled(x, weight, axis=axis)
        assert y.stride() == torch.autograd.grad(y.sum(), x)[0].stride() == x.stride() and y._base is None


@pytest.mark.parametrize("axis", [1, (3, 1)])
@pytest.mark.parametrize(
    "transform",
    [
        lambda f, x, w: torch.func.vmap(f, (0, None))(x, w[0]),
        lambda f, x, w: torch.func.vmap(torch.func.grad(lambda *both: f(*both).sin().sum(), 1))(x, w),
        lambda f, x, w: torch.func.jvp(f, (x[0], w[0]), (x[1], w[1]))[1],
        lambda f, x, w: torch.func.hessian(lambda w: f(x[0], w).sin().sum())(w[0]),
    ],
    ids=["vmap", "per-sample gradients", "jvp", "hessian"],
)
def test_torch_func(axis, transform):
    x, weight = torch.randn(2, *SHAPE), torch.randn(2, *WEIGHTS[axis])
    expected = transform(lambda *both: in_torch(*both, axis)[0], exact(x), exact(weight))
    assert_near(transform(lambda *both: scaled(*both, axis=axis)[0], x, weight), expected)


def test_vmap_of_one_array_and_of_a_loss():
    x, target = torch.randn(2, *SHAPE), torch.randint(3, (2, 2, 4, 5))
    assert_near(torch.func.vmap(lambda x: ops.logsumexp(x, (0, 2)))(x), exact(x).logsumexp((1, 3)))
    expected = torch.func.vmap(torch.func.grad(functional.cross_entropy))(exact(x), target)
    assert_near(torch.func.vmap(torch.func.grad(ours.CrossEntropyLoss()))(x, target), expected)


def test_a_compiled_graph_knows_the_strides_at_any_size():
    axis = 2, 3

    def function(x, weight):
        y, top = scaled(x, weight, axis=axis)
        return y.permute(0, 2, 3, 1).view(-1), top

    def reference(x, weight):
        y, top = in_torch(x, weight, axis)
        return y.permute(0, 2, 3, 1).flatten(), top

    torch.compiler.reset()
    compiled = torch.compile(function, backend="aot_eager", fullgraph=True, dynamic=True)
    for shape, stance in ((SHAPE, "default"), ((3, 7, 6, 4), "fail_on_recompile")):
        with torch.compiler.set_stance(stance):
            weight = leaf(*shape[2:])
            assert_same_function(compiled, reference, channels_last(*shape), weight)


@pytest.mark.parametrize("make", [leaf, channels_last])
def test_a_loss_over_images_has_its_gradient_in_their_format(backend, make):
    device = "cuda" if backend == "gpu" else "cpu"
    logits, target = make(*SHAPE, device=device), torch.randint(3, (2, 4, 5), device=device)
    assert_same_function(ours.CrossEntropyLoss(), functional.cross_entropy, logits, target)
    assert torch.autograd.grad(ours.CrossEntropyLoss()(logits, target), logits)[0].stride() == logits.stride()


@pytest.mark.parametrize("module", [ours.LayerNorm, ours.RMSNorm])
def test_the_norm_modules_return_contiguous_tensors_as_those_of_pytorch_do(module):
    x = leaf(2, 6, 5).transpose(1, 2)
    assert module(6)(x).is_contiguous()
    assert torch.compile(module(6), backend="aot_eager", fullgraph=True)(x).is_contiguous()


def test_a_linear_head_takes_the_last_axis_by_any_number():
    hidden, weight = torch.randn(2, 3, 4), torch.randn(5, 4)
    assert_near(credit.linear_head(ops.logsumexp)(hidden, weight, axis=2), (hidden @ weight.T).logsumexp(2))


def test_group_norm_keeps_channels_last(device):
    module, x = (
        ours.GroupNorm(2, 8, activation="silu", device=device),
        channels_last(2, 8, 3, 5, device=device),
    )

    def function(x, weight, bias):
        return (
            torch.func.functional_call(module, {"weight": weight, "bias": bias}, x)
            .permute(0, 2, 3, 1)
            .view(-1)
        )

    def reference(x, weight, bias):
        return functional.silu(functional.group_norm(x, 2, weight, bias)).permute(0, 2, 3, 1).flatten()

    for each in (function, function, torch.compile(function, backend="aot_eager", fullgraph=True)):
        assert_same_function(each, reference, x, leaf(8, device=device), leaf(8, device=device))
    assert torch.autograd.grad(module(x).sum(), x)[0].stride() == x.stride()
    assert module(leaf(2, 5, 8, device=device).transpose(1, 2)).is_contiguous()


def test_transforms_of_group_norm_with_its_channels_on_another_axis():
    def reference(x, weight):
        return functional.group_norm(x.movedim(-1, 1).contiguous(), 2, weight).movedim(1, -1)

    def transformed(function):
        gradient = torch.func.grad(lambda *both: function(*both).sin().sum())
        return torch.func.vmap(
            torch.func.grad(lambda *both: gradient(*both).square().sum(), (0, 1)), (0, None)
        )

    x, weight = torch.randn(2, 2, 3, 4), torch.randn(4)
    actual = transformed(lambda x, weight: ops.group_norm(x, 2, weight, axis=-1))(x, weight)
    for each, expected in zip(actual, transformed(reference)(exact(x), exact(weight)), strict=True):
        assert_near(each, expected)


@pytest.mark.gpu
def test_a_segmentation_loss_large_enough_to_guess_its_upstream():
    logits, target = leaf(4, 150, 256, 256, device="cuda"), torch.randint(150, (4, 256, 256), device="cuda")
    for _ in range(3):
        assert_same_function(ours.CrossEntropyLoss(), functional.cross_entropy, logits, target)
