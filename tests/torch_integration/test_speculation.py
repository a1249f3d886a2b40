"""Reduced losses write their gradient in the forward pass, for a guess at the upstream gradient."""

import functools
from types import SimpleNamespace

import pytest

import credit_numba as credit
from credit_numba import ops
from credit_numba.dispatch.launch_cache import shortcuts

torch = pytest.importorskip("torch")
from torch.nn import functional  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402

from credit_numba.torch import speculation  # noqa: E402
from tests.torch_integration.support import assert_near, exact, leaf  # noqa: E402

SMALL = credit.Schedule(cluster=1, threads=32)


@pytest.fixture
def case(backend, monkeypatch):
    monkeypatch.setattr(speculation, "MIN_BYTES", 0)
    monkeypatch.setattr(speculation, "_latest", {})
    shortcuts.forget()
    device = "cuda" if backend == "gpu" else "cpu"
    logits, target = leaf(2, 40, device=device), torch.tensor([3, 39], device=device)
    doubles = exact(logits)
    (expected,) = torch.autograd.grad(functional.cross_entropy(doubles, target), doubles)
    loss = functools.partial(ops.cross_entropy, target=target, schedule=SMALL)
    return SimpleNamespace(logits=logits, target=target, loss=loss, expected=expected)


def skips(launches):
    return [bool(skip) for skip in launches if skip is not None]


def test_a_repeated_upstream_is_guessed_and_any_other_is_exact(case, launches):
    scales = [1, 1024, 1024, 1024, float("nan"), 1]
    gradients = [torch.autograd.grad(scale * case.loss(case.logits), case.logits)[0] for scale in scales]
    # The forward pass leaves the gradient unwritten after a wrong guess.
    assert skips(launches)[::2] == [False, False, True, False, False, True]
    assert skips(launches)[1::2] == [True, False, False, True, False, False]
    for scale, gradient in zip(scales, gradients, strict=True):
        assert_near(gradient, scale * case.expected)
    assert torch.equal(gradients[1], gradients[2])
    assert torch.equal(gradients[1], gradients[3])


def test_forward_passes_keep_their_own_guesses(case):
    first, second = case.loss(case.logits), case.loss(case.logits)
    for loss in (first, second):
        assert_near(torch.autograd.grad(3 * loss, case.logits)[0], 3 * case.expected)


def test_the_leaf_takes_the_buffer_and_a_second_backward_recomputes(case):
    loss = case.loss(case.logits)
    address = loss.grad_fn.guess[1].data_ptr()
    loss.backward(retain_graph=True)
    assert case.logits.grad.data_ptr() == address
    case.logits.grad.fill_(1)
    loss.backward()
    assert_near(case.logits.grad, 1 + case.expected)


def test_create_graph(case):
    def curvature(loss, logits):
        (gradient,) = torch.autograd.grad(loss, logits, create_graph=True)
        return torch.autograd.grad(gradient.square().sum(), logits)[0]

    doubles = exact(case.logits)
    expected = curvature(functional.cross_entropy(doubles, case.target), doubles)
    assert_near(curvature(case.loss(case.logits), case.logits), expected)


@pytest.mark.parametrize(("use_reentrant", "expected_skips"), [(False, []), (True, [False, True])])
def test_a_checkpoint_holds_no_gradient(case, launches, use_reentrant, expected_skips):
    checkpoint(case.loss, case.logits, use_reentrant=use_reentrant).backward()
    assert skips(launches) == expected_skips
    assert_near(case.logits.grad, case.expected)


def test_a_first_call_in_inference_mode(case):
    with torch.inference_mode(), torch.enable_grad():
        case.loss(case.logits)
    (2 * case.loss(case.logits)).backward()
    assert_near(case.logits.grad, 2 * case.expected)


def test_every_target_ignored(case):
    case.target.fill_(-100)
    loss = case.loss(case.logits)
    loss.backward()
    assert loss.isnan()
    assert not case.logits.grad.any()


def test_a_parameters_gradient_is_not_guessed(case, launches):
    distance = credit.rowwise(lambda x, scale: ((x * scale) ** 2).sum())
    row, scale = case.logits[0], leaf(device=case.logits.device)
    distance(row, scale, schedule=SMALL).backward()
    assert skips(launches) == []
    assert_near(scale.grad, 2 * scale * row.square().sum())


def test_numpy_does_not_guess(launches):
    ops.cross_entropy(leaf(2, 8), torch.tensor([0, 1])).backward()
    assert launches == [None, None]


def test_two_weights_in_each_step_stop_the_guessing(case, launches):
    for _ in range(3):
        loss = case.loss(case.logits) + 0.25 * case.loss(case.logits)
        assert_near(torch.autograd.grad(loss, case.logits)[0], 1.25 * case.expected)
    assert skips(launches)[-4:] == [True, True, False, False]
