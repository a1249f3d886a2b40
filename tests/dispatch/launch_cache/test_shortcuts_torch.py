"""Shortcuts under PyTorch's modes."""

import contextlib

import pytest

import credit_numba as credit
from credit_numba import ops
from credit_numba.dispatch import libraries
from credit_numba.dispatch.launch_cache import array_keys
from credit_numba.dispatch.launch_cache.recording import Recording, listening
from credit_numba.errors import ArgumentTypeError
from tests.dispatch.launch_cache.test_shortcuts import scale
from tests.support.compiling import compiled  # noqa: F401
from tests.support.fake_driver import fake  # noqa: F401
from tests.support.fake_torch import launches  # noqa: F401

# ruff: noqa: F811
torch = pytest.importorskip("torch")
DispatchMode = pytest.importorskip("torch.utils._python_dispatch").TorchDispatchMode


class Watching(DispatchMode):
    def __init__(self, handle):
        super().__init__()
        self._handle = handle

    def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
        self._handle(function, arguments)
        return function(*arguments, **keywords or {})


CALLS = {"op": ops.softmax, "kernel": lambda x: scale[2, 32](x, 0.5, None)}
each_call = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)


def test_pytorchs_guards_tell_tensors_apart():
    """They are private, so this pins all that a shortcut expects of them."""
    matcher = array_keys.array_kind(torch.Tensor).matcher
    x = torch.zeros(4, 4, dtype=torch.complex64)
    matches = matcher([x, x[0]])
    assert matches(x.clone(), x[1])
    others = [x[:3], x[None], x.t(), x.to(torch.complex128), x.conj(), torch._neg_view(x), x.to_sparse()]
    others += [x.to("meta"), x.clone().requires_grad_(), torch.nn.Parameter(x, False), x.numpy(), None, 1.0]
    assert [other for other in others if matches(other, x[0])] == []
    assert not matches(x, x[:, 0])
    matches = matcher([tracked := x.clone().requires_grad_()])
    assert matches(tracked)
    with torch.no_grad():
        assert not matches(tracked) and matcher([tracked])(tracked)


@each_call
def test_a_second_call_is_warm(launches, monkeypatch, call):
    call(torch.ones(64))
    monkeypatch.setattr(libraries.Torch, "describe", None)
    call(x := torch.ones(64))
    assert len(launches) == 2 and launches[1].pointers[0] == x.data_ptr()


@each_call
def test_no_mode_gets_the_shortcut_of_another(launches, call):
    def outcome(x):
        launches.clear()
        try:
            y = call(x)
        except credit.CreditError as error:
            return repr(error)
        return len(launches), y is not None and (type(y), y.requires_grad, y.is_inference())

    x = torch.ones(64)
    tensors = [x, x.clone().requires_grad_(), torch.nn.Parameter(x.clone()), torch._neg_view(x)]
    modes = [contextlib.nullcontext, torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")]
    for mode in modes * 2:
        for tensor in tensors:
            with mode():
                quick, token = outcome(tensor), listening.set(Recording())
                slow = outcome(tensor)
                listening.reset(token)
            assert quick == slow


@pytest.mark.filterwarnings("ignore:.*torch.jit.*deprecated")
def test_whatever_watches_still_sees_a_warm_call(launches):
    x, seen = torch.ones(64), []
    ops.softmax(x)
    with Watching(lambda function, _: seen.append(str(function))):
        ops.softmax(x)
    assert any("credit_numba" in name for name in seen)
    with pytest.raises(ArgumentTypeError, match=r"jit\.trace"):
        torch.jit.trace(lambda x: ops.softmax(x), x)
    assert torch.func.vmap(ops.softmax)(x.expand(3, 64)).shape == (3, 64)
    _, pull_back = torch.func.vjp(ops.softmax, x)
    launches.clear()
    pull_back(x)
    assert len(launches) == 1
    with (forward_ad := torch.autograd.forward_ad).dual_level():
        assert forward_ad.unpack_dual(ops.softmax(forward_ad.make_dual(x, x))).tangent is not None


@each_call
def test_a_lazy_view_inside_a_dispatch_mode(launches, call):
    x = torch.ones(64)
    negated = torch._neg_view(x)
    with torch.inference_mode():
        call(x)
    with Watching(lambda _, arguments: call(arguments[0])):
        x.clone()
        assert launches[-1].pointers[0] == x.data_ptr()
        negated.clone()
        assert launches[-1].pointers[0] != x.data_ptr()


@each_call
def test_a_lazy_tensor_neither_takes_nor_leaves_a_shortcut(launches, call):
    x = torch.ones(64)
    for lazy in [torch._neg_view(x), torch._efficientzerotensor(64)] * 2:
        call(lazy), call(x)
        assert launches[-2].pointers[0] not in (0, x.data_ptr()) and launches[-1].pointers[0] == x.data_ptr()


@pytest.mark.parametrize("start", [0, 64])
@pytest.mark.parametrize(
    ("call", "name"),
    [(CALLS["op"], "x"), (CALLS["kernel"], "x"), (lambda x: ops.softmax(torch.ones(64), out=x), "out")],
)
def test_a_warm_call_refuses_freed_storage(launches, call, name, start):
    x = torch.ones(128)[start : start + 64]
    call(x), call(x)
    x.untyped_storage().resize_(0)
    with pytest.raises(ArgumentTypeError, match=f"^{name} has no memory.*resized to 0 bytes"):
        call(x)
    assert len(launches) == 2


def test_a_kernel_breaks_a_compiled_graph_and_runs(launches, compiled):
    @compiled
    def step(x):
        scale[2, 32](y := x + 1, 0.5, None)
        return y * 2

    for _ in range(2):
        assert step(torch.ones(64))[0] == 4  # the fake driver computes nothing
    assert [each.arguments[1] for each in launches] == [0.5, 0.5]
