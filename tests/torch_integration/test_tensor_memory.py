"""Tensors whose elements are not in memory as they stand: autograd's lazy ones, and those with none."""

import numpy as np
import pytest
from numba import cuda

import credit_numba as credit
from credit_numba import ops
from credit_numba.errors import ArgumentTypeError, DeviceError
from tests.dispatch.test_arrays_driver import doubling

torch = pytest.importorskip("torch")
functional = torch.nn.functional
FakeTensorMode = pytest.importorskip("torch._subclasses").FakeTensorMode

PAIRS = {
    "softmax": (ops.softmax, lambda x: x.softmax(-1)),
    "group_norm": (lambda x: ops.group_norm(x, 2), lambda x: functional.group_norm(x, 2)),
    "a mean": (
        lambda x: ops.cross_entropy(x[0], torch.arange(4, device=x.device), reduction="mean"),
        lambda x: functional.cross_entropy(x[0], torch.arange(4, device=x.device)),
    ),
}
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def gradient(function, loss, device):
    """And the upstream gradient that `function` was given."""
    x = torch.randn(2, 4, 8, generator=torch.Generator().manual_seed(0)).to(device).requires_grad_()
    upstreams, y = [], function(x)
    y.register_hook(upstreams.append)
    return torch.autograd.grad(loss(y), x)[0], upstreams[0]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", PAIRS)
def test_a_zero_tensor_upstream_gives_zeros(device, name):
    gradient(PAIRS[name][0], lambda y: (2 * y).sum(), device)  # a shortcut for plain tensors
    for _ in range(2):
        found, upstream = gradient(PAIRS[name][0], lambda y: y.sgn().sum(), device)
        assert upstream._is_zerotensor() and (found == 0).all()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("ours", "stock"), PAIRS.values(), ids=PAIRS)
def test_a_negated_upstream_gives_stock_gradients(device, ours, stock):
    def loss(y):
        return (torch.complex(torch.ones_like(y), y).conj() * (2 + 1j)).abs().sum()

    for _ in range(2):
        found, upstream = gradient(ours, loss, device)
        assert upstream.is_neg()
        torch.testing.assert_close(found, gradient(stock, loss, device)[0], rtol=1e-4, atol=1e-5)


@credit.jit
def copy(x, y):
    y[cuda.grid(1)] = x[cuda.grid(1)]


def test_a_kernel_reads_lazy_tensors(backend):
    x = torch.tensor([1 + 2j, 3 - 4j], device="cuda" if backend == "gpu" else "cpu")
    zero = torch._efficientzerotensor(2, dtype=x.dtype, device=x.device)
    for given, values in ((x.conj(), [1 - 2j, 3 + 4j]), (x.conj().imag, [-2, 4]), (zero, [0, 0])):
        copy[1, 2](given, y := torch.ones(2, dtype=given.dtype, device=x.device))
        assert y.tolist() == values


def test_a_lazy_view_is_read_inside_a_dispatch_mode():
    seen = []

    class Copying(torch.utils._python_dispatch.TorchDispatchMode):
        def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
            copy[1, 2](arguments[0], y := np.zeros(2, np.float32))
            seen.append(y.tolist())
            return function(*arguments, **keywords or {})

    negated = torch._neg_view(torch.ones(2))
    with credit.simulate(), Copying():
        negated.clone()
    assert seen == [[-1, -1]]


def test_a_lazy_view_is_not_written():
    with pytest.raises(ArgumentTypeError, match="out is a lazy view"):
        ops.softmax(torch.ones(4), out=torch._neg_view(torch.ones(4)))


class Wrapper(torch.Tensor):
    """As DTensor is: it has a layout, and no memory."""

    @staticmethod
    def __new__(cls, inner):
        return cls._make_wrapper_subclass(cls, inner.shape, inner.stride(), 8, dtype=inner.dtype)

    @classmethod
    def __torch_dispatch__(cls, function, types, arguments=(), keywords=None):
        return NotImplemented


def resized(nbytes):
    def resize(x):
        x.untyped_storage().resize_(nbytes)
        return x

    return resize


USERS = {
    "kernel": lambda x: copy[1, 1](x, np.zeros((8, 8), np.float16)),
    "pipeline": lambda x: doubling()(x=x, y=np.zeros((8, 8), np.float16), delay=0),
    "mlp": lambda x: ops.mlp(x, *np.ones((2, 8, 8), np.float16)),
}


@pytest.mark.parametrize("use", USERS.values(), ids=USERS)
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (Wrapper, "x is a Wrapper, which has no memory"),
        (lambda x: FakeTensorMode().from_tensor(x), "x is a FakeTensor, which has no memory"),
        (lambda x: x.to("meta"), "x is .* on meta"),
        (resized(0), "x has no memory .* 0 bytes"),
        (resized(126), "x has no memory .* 126 bytes"),
        (lambda x: resized(0)(torch._neg_view(x)), "x has no memory"),
    ],
)
def test_a_tensor_with_no_memory_is_named(use, change, message):
    with pytest.raises(ArgumentTypeError, match=message):
        use(change(torch.ones(8, 8, dtype=torch.float16)))


@pytest.mark.parametrize("use", USERS.values(), ids=USERS)
def test_a_tensor_from_torch_func_is_named(use):
    with pytest.raises(ArgumentTypeError, match=r"x .*torch\.func"):
        torch.func.vmap(use)(torch.ones(2, 8, 8, dtype=torch.float16))


def test_a_fake_result_is_not_written():
    x = torch.ones(8, 8, dtype=torch.float16)
    with FakeTensorMode(allow_non_fake_inputs=True), pytest.raises(ArgumentTypeError, match="no memory"):
        ops.mlp(x, *np.ones((2, 8, 8), np.float16))


def test_freed_storage_is_named_in_a_backward_pass():
    weight = torch.ones(8, requires_grad=True)
    y = ops.rms_norm(torch.ones(2, 8), weight)
    weight.untyped_storage().resize_(0)
    with pytest.raises(ArgumentTypeError, match="weight has no memory"):
        y.sum().backward()


@pytest.mark.gpu
def test_a_warm_call_on_freed_storage_leaves_the_gpu_usable():
    x = torch.zeros(16, 64, device="cuda")[8:]
    ops.softmax(x), ops.softmax(x)
    x.untyped_storage().resize_(0)
    with pytest.raises(ArgumentTypeError, match="x has no memory"):
        ops.softmax(x)
    assert (ops.softmax(torch.zeros(8, 64, device="cuda")) == 1 / 64).all()


@pytest.mark.parametrize("use", [ops.softmax, *USERS.values()], ids=["softmax", *USERS])
def test_a_rocm_tensor_is_not_supported(monkeypatch, use):
    x = torch.ones(8, 8, dtype=torch.float16)
    monkeypatch.setattr(torch.version, "hip", "6.4")
    monkeypatch.setattr(torch.Tensor, "is_cuda", True)
    with pytest.raises(DeviceError, match="x is on an AMD GPU, and ROCm is not supported"):
        use(x)


def test_a_misaligned_tensor_is_read_but_not_written():
    x, weight = torch.randn(8), torch.frombuffer(bytearray(33), dtype=torch.float32, offset=1)
    weight.copy_(torch.arange(8)).requires_grad_()
    ours, stock = (
        (y, *torch.autograd.grad(y, weight, x))
        for y in (ops.rms_norm(x, weight, 1e-6), functional.rms_norm(x, (8,), weight, 1e-6))
    )
    torch.testing.assert_close(ours, stock)
    with pytest.raises(ArgumentTypeError, match="out has elements that are not aligned"):
        ops.softmax(x, out=weight.detach())
