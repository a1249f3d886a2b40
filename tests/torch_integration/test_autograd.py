"""The eager route: what autograd expects of any function."""

import collections
import weakref

import numpy as np
import pytest

import credit_numba as credit
from credit_numba import ops
from credit_numba.rowwise.runtime.op_impl import impl

torch = pytest.importorskip("torch")
from torch.nn import functional  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402

from credit_numba.torch import backward  # noqa: E402
from tests.torch_integration.support import assert_near, assert_same_function, leaf  # noqa: E402

Scaled = collections.namedtuple("Scaled", "rows largest position")


@credit.rowwise
def scaled(x, weight):
    return Scaled(np.tanh(x) * weight, x.max(), x.argmax())


def test_a_users_function_is_differentiable(backend):
    device = "cuda" if backend == "gpu" else "cpu"
    schedule = credit.Schedule(cluster=1, threads=32)
    assert_same_function(
        lambda x, weight: scaled(x, weight, schedule=schedule)[:2],
        lambda x, weight: (x.tanh() * weight, x.amax(-1)),
        leaf(2, 40, device=device),
        leaf(40, device=device),
    )


def test_results_keep_their_packing_and_integers_have_no_gradient():
    result = scaled(leaf(2, 8), leaf(8))
    assert type(result) is Scaled
    assert [each.requires_grad for each in result] == [True, True, False]
    quantized, scale = ops.quantize_rows(leaf(2, 8), "float8_e4m3fn")
    assert (quantized.dtype, quantized.requires_grad, scale.requires_grad) == (
        torch.float8_e4m3fn,
        False,
        True,
    )


def test_only_what_is_needed_reaches_the_gradient(monkeypatch):
    seen = []
    gradient = impl(scaled).gradient(("weight",))
    run = gradient.run
    monkeypatch.setattr(gradient, "run", lambda flat, *rest: seen.append(flat) or run(flat, *rest))
    x, weight = torch.randn(3, 8), leaf(8)
    scaled(x, weight).rows.sum().backward()
    (flat,) = seen
    strides = [value.stride() for value in flat.values() if isinstance(value, torch.Tensor)]
    assert strides == [(8, 1), (1,), (0, 0)]
    assert_near(weight.grad, x.tanh().sum(0))


def test_inputs_are_not_overwritten(device):
    """A residual around a norm, a softmax feeding a loss, and two backward passes."""
    x, weight = leaf(4, 24, device=device), leaf(24, device=device)
    target = torch.arange(4, device=device)
    hidden = x + ops.layer_norm(x, weight)
    probabilities = ops.softmax(hidden)
    before = [tensor.detach().clone() for tensor in (x, hidden, probabilities)]
    loss = ops.cross_entropy(probabilities, target)
    first = torch.autograd.grad(loss, x, retain_graph=True)
    assert torch.equal(first[0], torch.autograd.grad(loss, x)[0])
    assert all(map(torch.equal, before, (x, hidden, probabilities)))
    expected = functional.cross_entropy((x + functional.layer_norm(x, (24,), weight)).softmax(-1), target)
    assert_near(first[0], torch.autograd.grad(expected, x)[0])


@pytest.mark.parametrize(
    ("function", "reference"),
    [
        (lambda x: ops.softmax(x, axis=1), lambda x: x.softmax(1)),
        (lambda x: ops.group_norm(x, 2), lambda x: functional.group_norm(x, 2)),
    ],
)
def test_a_result_may_be_changed_in_place(function, reference):
    assert_same_function(lambda x: function(x).relu_(), lambda x: reference(x).relu(), leaf(2, 4, 3))


def test_an_input_changed_before_the_backward_pass_is_noticed():
    x = leaf(2, 8) * 1
    result = ops.logsumexp(x)
    x.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.sum().backward()


def test_second_derivatives():
    arguments = leaf(2, 3, dtype=torch.float64), leaf(3, dtype=torch.float64)
    assert torch.autograd.gradgradcheck(ops.rms_norm, arguments, fast_mode=True)


@pytest.mark.parametrize("use_reentrant", [False, True])
def test_checkpointing_frees_the_inputs(device, use_reentrant):
    inner = []

    def block(x):
        inner.append(weakref.ref(doubled := 2 * x))
        return ops.softmax(doubled)

    x = leaf(4, 24, device=device)
    result = checkpoint(block, x, use_reentrant=use_reentrant)
    assert inner[0]() is None
    result.square().sum().backward()
    assert_near(x.grad, torch.autograd.grad((2 * x).softmax(-1).square().sum(), x)[0])


def test_autocast_keeps_the_inputs_dtype(device):
    x, weight = leaf(4, 24, device=device, dtype=torch.bfloat16), leaf(24, device=device)
    with torch.autocast(device, torch.bfloat16):
        rows = ops.layer_norm(x, weight)
        loss = ops.cross_entropy(rows, torch.arange(4, device=device))
    loss.backward()
    dtypes = [each.dtype for each in (rows, loss, x.grad, weight.grad)]
    assert dtypes == [torch.bfloat16, torch.float32, torch.bfloat16, torch.float32]
    assert_near(loss, functional.cross_entropy(rows.double(), torch.arange(4, device=device)))


def test_a_parameter_left_on_the_meta_device_is_refused():
    with pytest.raises(credit.CreditError, match="meta tensors beside real ones"):
        ops.rms_norm(torch.ones(2, 8), torch.ones(8, device="meta"))


def test_a_gradient_that_does_not_fit_the_schedule_gets_its_own():
    schedule, x = credit.Schedule(cluster=1, keep="shared"), leaf(1, 40000)
    with pytest.raises(credit.CreditError, match="shared"):
        credit.grad(ops.softmax).schedule(x, upstream=x, schedule=schedule)
    gradient = impl(ops.softmax).gradient(("x",))
    assert (
        backward.inherited(gradient, gradient.with_upstream({"x": x, "axis": -1}, [x]), schedule).keep is None
    )


def test_inference_mode():
    weight, out = leaf(8), torch.empty(2, 8)
    with torch.inference_mode():
        x = torch.randn(2, 8)
        assert_near(ops.rms_norm(x, weight, out=out), functional.rms_norm(x, (8,), weight, 1e-6))
        assert ops.softmax(x, out=x) is x


def test_numpy_arrays_beside_tensors(device):
    x, weight = np.linspace(-1, 1, 16, dtype=np.float32).reshape(2, 8), leaf(8, device=device)
    expected = torch.tensor(np.tanh(x).sum(0), device=device)
    rows = scaled(x, weight).rows
    x[:] = 0
    rows.sum().backward()
    assert_near(weight.grad, expected)


def test_out_counts_as_a_change():
    x, out = leaf(2, 8), torch.zeros(2, 8)
    product = (x * out).sum()
    with torch.no_grad():
        assert ops.softmax(x, out=out) is out
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.backward()


@pytest.mark.parametrize("tracked", ["x", "out"])
def test_out_is_refused_while_recording(tracked):
    tensors = {"x": torch.zeros(2, 8), "out": torch.zeros(2, 8), tracked: leaf(2, 8)}
    with pytest.raises(credit.CreditError, match=f"{tracked} requires grad; drop out="):
        ops.softmax(**tensors)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_trace_that_would_miss_the_kernel_is_refused():
    x = torch.randn(2, 8)
    with pytest.raises(credit.CreditError, match=r"use torch\.compile"):
        torch.jit.trace(lambda x: ops.softmax(x), x)


def test_the_value_beside_a_first_order_gradient_is_differentiable(device):
    student, teacher = leaf(2, 9, device=device), torch.randn(2, 9, device=device)
    loss, gradient = credit.value_and_grad(ops.jsd)(student, teacher)
    loss.sum().backward()
    assert torch.allclose(student.grad, gradient, atol=1e-7)


@pytest.mark.filterwarnings("error")
def test_a_tensor_inside_a_body_is_a_constant():
    scaled = credit.rowwise(lambda x, factor: x * factor)
    assert credit.rowwise(lambda x: scaled(x, torch.tensor(2.0)))(torch.ones(1, 2)).tolist() == [[2, 2]]
