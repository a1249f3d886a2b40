"""A warm training step makes the launches that a first one does, and reaches nothing else."""

import contextlib
import functools
import gc
import weakref

import pytest

import credit_numba as credit
from credit_numba import ops
from credit_numba.dispatch import libraries
from credit_numba.dispatch.launch_cache import array_keys, shortcuts
from tests.support.fake_driver import fake  # noqa: F401
from tests.support.fake_torch import launches  # noqa: F401

# ruff: noqa: F811
torch = pytest.importorskip("torch")
from credit_numba.torch import speculation  # noqa: E402

GAIN = 2.0


@credit.rowwise
def amplified(x):
    return x * x * GAIN, x.argmax()


def tensors():
    x, weight = torch.ones(4, 64, requires_grad=True), torch.ones(64, requires_grad=True)
    return {"x": x, "weight": weight, "target": torch.zeros(4, dtype=torch.int64), "dy": torch.ones(4, 64)}


def norm(x, weight, target, dy, number=1):
    y = ops.rms_norm(x, eps=1e-3 * number, weight=weight)
    return y, *torch.autograd.grad(y, (x, weight), dy)


def loss(x, weight, target, dy, number=1):
    value = ops.cross_entropy(x, target, z_loss=0.1 * number)
    return value, *torch.autograd.grad(value, x, dy[0, 0])


def two_results(x, weight, target, dy, number=1):
    y, column = amplified(x)
    assert not column.requires_grad
    return y, column, *torch.autograd.grad(y, x, dy)


@pytest.fixture(params=[False, True], ids=["recomputed", "guessed"])
def guesses(request, monkeypatch):
    monkeypatch.setattr(speculation, "_is_large", lambda rows: request.param)
    return request.param


@pytest.fixture
def scratch(launches, monkeypatch):
    """Keeps every new tensor, so that no two share an address."""
    kept, empty = [], torch.empty
    monkeypatch.setattr(
        torch, "empty", lambda *given, **named: kept.append(empty(*given, **named)) or kept[-1]
    )
    kind = array_keys._kinds["torch"]

    def allocator(like):
        return functools.partial(torch.empty, like.shape, dtype=like.owner.dtype)

    monkeypatch.setitem(array_keys._kinds, "torch", kind._replace(allocator=allocator))


def described(launches, step, **named):
    """A step's launches, with each address as a tensor's name or its number in order of use."""
    launches.clear()
    given = tensors()
    results = step(**given, **named)
    names = {each.data_ptr(): name for name, each in (given | dict(enumerate(results))).items()}
    return [
        (
            each.function,
            each.grid,
            [
                names.setdefault(word, -len(names)) if word in each.pointers else str(word)
                for word in each.arguments
            ],
        )
        for each in launches
    ]


@pytest.mark.usefixtures("scratch", "guesses")
@pytest.mark.parametrize("step", [norm, loss, two_results])
def test_a_warm_step_repeats_a_first_one(launches, monkeypatch, step):
    first = described(launches, step, number=2)
    shortcuts.forget()
    assert described(launches, step) != first or step is two_results
    monkeypatch.setattr(libraries.Torch, "describe", None)
    assert described(launches, step, number=2) == first


def test_a_mean_loss_counts_its_rows_once(launches, guesses):
    loss(**tensors())
    assert len(launches) == (7 if guesses else 5)
    assert not launches[-1].starts_early or not guesses  # its clusters loop, so they must all fit at once


def test_a_backward_pass_keeps_its_own_numbers_and_outside_values(launches, monkeypatch):
    x, weight, _, dy = tensors().values()

    def forward(number):
        monkeypatch.setitem(globals(), "GAIN", float(number))
        return ops.rms_norm(x, weight, 1e-3 * number), amplified(x)[0]

    def backward(results):
        launches.clear()
        for result in results:
            torch.autograd.grad(result, x, dy)
        return [(each.function, [w for w in each.arguments if w not in each.pointers]) for each in launches]

    expected = [backward(forward(number)) for number in (3, 5, 5)]
    assert expected[0] != expected[1]
    assert list(map(backward, [forward(number) for number in (3, 5, 5)])) == expected


def test_hooks_stop_a_warm_guess(launches, monkeypatch):
    monkeypatch.setattr(speculation, "_is_large", lambda rows: True)
    x, _, target, _ = tensors().values()
    for has_hooks in (False, True) * 2:
        with torch.autograd.graph.save_on_cpu() if has_hooks else contextlib.nullcontext():
            assert bool(ops.cross_entropy(x, target).grad_fn.guess) is not has_hooks


def test_a_warm_step_keeps_no_tensor_and_checks_versions(launches, guesses):
    gc.disable()
    try:
        for _ in range(2):
            given = tensors()
            references = list(map(weakref.ref, [*given.values(), *loss(**given), *norm(**given)]))
            del given
            assert not any(reference() is not None for reference in references)
    finally:
        gc.enable()
    x, _, target, _ = tensors().values()
    value = ops.cross_entropy(x, target, z_loss=0.1)
    target += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        value.backward()


def test_a_warm_gradient_can_be_differentiated(launches):
    x, _, _, dy = tensors().values()
    for create_graph in (False, True) * 2:
        (gradient,) = torch.autograd.grad(ops.softmax(x), x, dy, create_graph=create_graph)
        assert gradient.requires_grad is create_graph


@pytest.mark.parametrize("step", [ops.softmax, lambda x: ops.cross_entropy(x, tensors()["target"])])
def test_a_warm_backward_pass_still_takes_a_batch_of_upstreams(launches, guesses, step):
    x = tensors()["x"]
    for _ in range(4):
        torch.autograd.grad(y := step(x), x, torch.ones_like(y))
        upstreams = torch.ones(3, *y.shape)
        assert torch.autograd.grad(step(x), x, upstreams, is_grads_batched=True)[0].shape == (3, 4, 64)
        pull_back = functools.partial(torch.autograd.grad, step(x), x)
        assert torch.vmap(pull_back)(upstreams)[0].shape == (3, 4, 64)


@pytest.mark.parametrize("transform", [torch.func.vmap, torch.func.grad])
def test_a_warm_call_on_tensors_that_a_transform_leaves_alone(launches, transform):
    x = tensors()["x"]
    for _ in range(4):
        assert transform(lambda gain: (ops.softmax(x) * gain).sum())(torch.ones(1)).shape == (1,)
        launches.clear()
        torch.autograd.grad(ops.softmax(x), x, x.detach())
        assert len(launches) == 2
