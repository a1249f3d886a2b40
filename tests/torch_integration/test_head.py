"""`ops.linear_cross_entropy`, against PyTorch on all the logits at once."""

import math

import numpy as np
import pytest

import credit_numba as credit
from credit_numba import ops
from credit_numba.errors import ArgumentError, ArgumentTypeError
from credit_numba.ops.head import chunks

torch = pytest.importorskip("torch")
import torch.nn.functional as F  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402

from tests.torch_integration.support import assert_near, assert_same_function, exact, leaf  # noqa: E402

WIDTH, CLASSES = 5, 19
one_chunk_or_several = pytest.mark.parametrize("chunk_size", [None, 4])
each_reduction = pytest.mark.parametrize("reduction", ["mean", "sum", "none"])


def layer(*leading, dtype=torch.float32):
    """`hidden`, `weight`, `target` and `bias`. The first row is ignored if there are several."""
    target = torch.randint(CLASSES, leading)
    target.view(-1)[: int(target.numel() > 1)] = -100
    hidden, weight = leaf(*leading, WIDTH, dtype=dtype), leaf(CLASSES, WIDTH, dtype=dtype)
    return hidden, weight, target, leaf(CLASSES, dtype=dtype)


def stock(hidden, weight, target, bias=None, class_weight=None, reduction="mean", **options):
    logits = F.linear(hidden, weight, bias).reshape(-1, len(weight))
    target = target.reshape(logits.shape) if target.is_floating_point() else target.flatten().long()
    loss = F.cross_entropy(logits, target, class_weight, reduction=reduction, **options)
    return loss.view(hidden.shape[:-1]) if reduction == "none" else loss


def count_products(profile):
    return sum(event.name in ("aten::mm", "aten::addmm") for event in profile.events())


def assert_as_stock(*arguments, chunk_size, **options):
    assert_same_function(
        lambda *given: ops.linear_cross_entropy(*given, chunk_size=chunk_size, **options),
        lambda *given: stock(*given, **options),
        *arguments,
    )


@each_reduction
@pytest.mark.parametrize(
    ("leading", "chunk_size"),
    [
        ((), 1),
        ((11,), None),
        ((11,), 1),
        ((3, 7), 4),
        ((3, 7), 15),
        ((2, 3, 2), 5),
        ((CLASSES * 2,), CLASSES),
    ],
)
def test_any_leading_axes_and_chunks(leading, chunk_size, reduction):
    assert_as_stock(*layer(*leading), torch.rand(CLASSES), chunk_size=chunk_size, reduction=reduction)


@each_reduction
@one_chunk_or_several
def test_probabilities_and_smoothing(reduction, chunk_size):
    hidden, weight, _, bias = layer(2, 5)
    target = torch.rand(2, 5, CLASSES).softmax(-1).requires_grad_()
    options = {"chunk_size": chunk_size, "reduction": reduction, "label_smoothing": 0.2}
    assert_as_stock(hidden, weight, target, bias, torch.rand(CLASSES), **options)


@each_reduction
@one_chunk_or_several
def test_options_that_pytorch_lacks_and_their_gradients(reduction, chunk_size):
    def head(hidden, weight, target, bias, class_weight, softcap):
        options = 3, reduction, 0.1, softcap, 0.01
        return ops.linear_cross_entropy(
            hidden, weight, target, bias, class_weight, *options, chunk_size=chunk_size
        )

    def whole(hidden, weight, target, bias, class_weight, softcap):
        logits = F.linear(hidden, weight, bias)
        return ops.cross_entropy(logits, target, class_weight, 3, reduction, 0.1, softcap, 0.01)

    hidden, weight, _, bias = layer(9)
    class_weight, softcap = torch.rand(CLASSES, requires_grad=True), torch.tensor(4.0, requires_grad=True)
    assert_same_function(head, whole, hidden, weight, torch.arange(9), bias, class_weight, softcap)


@one_chunk_or_several
def test_views_and_narrow_labels(chunk_size):
    hidden, _, target, bias = layer(3, 6)
    target = target.clamp(0).to(torch.uint8)
    assert_as_stock(hidden[:, :-1], leaf(WIDTH, CLASSES).T, target[:, 1:], bias, chunk_size=chunk_size)


def test_a_bias_alone():
    loss = ops.linear_cross_entropy(torch.zeros(1, 4), torch.zeros(2, 4), 0, torch.tensor([0, math.log(3)]))
    assert loss.item() == pytest.approx(math.log(4))


@each_reduction
@one_chunk_or_several
@pytest.mark.parametrize("rows", [0, 9])
def test_no_row_counts(reduction, chunk_size, rows):
    hidden, weight, target, bias = layer(rows)
    class_weight = torch.ones(CLASSES, requires_grad=True)
    arguments = hidden, weight, target.fill_(-100), bias, class_weight
    loss = ops.linear_cross_entropy(*arguments, reduction=reduction, chunk_size=chunk_size)
    assert loss.isnan() if reduction == "mean" else not loss.any()
    assert not any(
        each.any() for each in torch.autograd.grad(loss.sum(), (hidden, weight, bias, class_weight))
    )


@each_reduction
def test_many_chunks_are_summed_in_float32(reduction):
    """In bfloat16, sums of 0.5 stop growing at 128."""
    rows = 320
    hidden, target = torch.ones(rows, 1, dtype=torch.bfloat16), torch.ones(rows, dtype=torch.int64)
    weight, bias = (torch.zeros(shape, dtype=torch.bfloat16, requires_grad=True) for shape in ((2, 1), 2))
    loss = ops.linear_cross_entropy(hidden, weight, target, bias, reduction=reduction, chunk_size=1)
    (loss.sum() * (rows if reduction == "mean" else 1)).backward()
    assert weight.grad.flatten().tolist() == bias.grad.tolist() == [160, -160]


@one_chunk_or_several
@pytest.mark.parametrize("has_bound", [True, False])
@pytest.mark.parametrize("scale", [2.0**-10, 2.0**15])
def test_float16_under_a_loss_scale(chunk_size, has_bound, scale):
    """One class has a probability of 2e-8, which is 0 in float16. The scale may bring it back."""
    hidden, weight = torch.full((8, 1), 1.0, dtype=torch.float16), torch.tensor([[0.0], [0], [-17]]).half()
    arguments = hidden, weight.requires_grad_(), torch.zeros(8, dtype=torch.int64), None
    class_weight = None if has_bound else torch.ones(3)
    (ops.linear_cross_entropy(*arguments, class_weight, chunk_size=chunk_size) * scale).backward()
    expected = scale * (weight.detach().double().softmax(0) - torch.eye(3, 1))
    torch.testing.assert_close(weight.grad, expected.half(), rtol=2e-3, atol=0)


@each_reduction
@one_chunk_or_several
def test_autocast_leaves_a_float32_gradient_unrounded(reduction, chunk_size):
    hidden, weight, target, bias = layer(9)
    with torch.autocast("cpu", torch.bfloat16):
        loss = ops.linear_cross_entropy(
            hidden, weight, target, bias, reduction=reduction, chunk_size=chunk_size
        )
    halves = [each.detach().bfloat16().requires_grad_() for each in (hidden, weight, bias)]
    expected = ops.linear_cross_entropy(
        *halves[:2], target, halves[2], reduction=reduction, chunk_size=chunk_size
    )
    assert torch.equal(loss, expected)
    (loss.sum() + expected.sum()).backward()
    assert torch.equal(weight.grad.bfloat16(), halves[1].grad)
    assert not torch.equal(weight.grad, halves[1].grad.float())


@one_chunk_or_several
def test_half_precision_rows_meet_a_float32_weight(chunk_size):
    hidden, *rest = layer(9)
    assert_as_stock(hidden.detach().bfloat16().requires_grad_(), *rest, chunk_size=chunk_size)


@one_chunk_or_several
@pytest.mark.parametrize("trained", [(0,), (1,), (3,), (0, 3)])
def test_frozen_parts(chunk_size, trained):
    arguments = [each if at in trained else each.detach() for at, each in enumerate(layer(9))]
    assert_as_stock(*arguments, chunk_size=chunk_size)


@one_chunk_or_several
def test_a_tied_weight_and_its_second_derivative(chunk_size):
    _, weight, target, _ = layer(9)

    def penalised(head, weight, **options):
        loss = head(weight[:9].tanh(), weight, target, **options)
        return loss, torch.autograd.grad(loss, weight, create_graph=True)[0]

    ours = lambda weight: penalised(ops.linear_cross_entropy, weight, chunk_size=chunk_size)  # noqa: E731
    assert_same_function(ours, lambda weight: penalised(stock, weight), weight)


@each_reduction
@one_chunk_or_several
def test_a_second_backward_and_checkpointing_give_the_same_bits(reduction, chunk_size):
    hidden, weight, target, _ = layer(9)

    def step(hidden):
        return (
            0.3
            * ops.linear_cross_entropy(
                hidden, weight, target, reduction=reduction, chunk_size=chunk_size
            ).sum()
        )

    loss = step(hidden)
    first = torch.autograd.grad(loss, (hidden, weight), retain_graph=True)
    for again in (loss, *[checkpoint(step, hidden, use_reentrant=each) for each in (False, True)]):
        hidden.grad = weight.grad = None
        again.backward()
        assert torch.equal(hidden.grad, first[0]) and torch.equal(weight.grad, first[1])


@pytest.mark.parametrize(("retain_graph", "products"), [(False, 2), (True, 3)])
def test_a_captured_backward_pass_that_may_repeat_uses_up_nothing(monkeypatch, retain_graph, products):
    monkeypatch.setattr("credit_numba.ops.head.eager.is_capturing", lambda tensor: True)
    loss = ops.linear_cross_entropy(leaf(4, 2), leaf(8, 2), torch.arange(4))
    with torch.profiler.profile() as profile:
        loss.backward(retain_graph=retain_graph)
    assert count_products(profile) == products


def test_a_weight_that_changes_before_the_backward_pass_is_noticed():
    hidden, weight, target, _ = layer(9)
    loss = ops.linear_cross_entropy(hidden, weight, target)
    weight.detach().zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize(
    ("reduction", "chunk_size", "is_frozen", "products"),
    [
        ("mean", 16, False, 3),
        ("mean", 16, True, 2),
        ("none", 16, False, 4),
        ("none", 64, False, 3),
        (None, 16, False, 1),
    ],
)
def test_the_products_and_the_largest_allocation(reduction, chunk_size, is_frozen, products):
    hidden, weight, target = leaf(64, 2), leaf(128, 2).requires_grad_(not is_frozen), torch.arange(64)
    with torch.profiler.profile(profile_memory=True) as profile, torch.set_grad_enabled(bool(reduction)):
        loss = ops.linear_cross_entropy(
            hidden, weight, target, reduction=reduction or "sum", chunk_size=chunk_size
        )
        if reduction:
            loss.sum().backward()
    assert count_products(profile) == products * 64 // chunk_size
    assert max(event.self_cpu_memory_usage for event in profile.events()) == chunk_size * 128 * 4


@pytest.mark.parametrize(
    ("rows", "width", "classes", "expected"),
    [(16384, 896, 151936, 4096), (16384, 4096, 128256, 4096), (8192, 2304, 256000, 2048)],
)
def test_the_default_chunks_of_real_models(rows, width, classes, expected):
    found = chunks.cut([rows], chunks.default_size(width, classes, 2))
    assert {chunk.shape for chunk in found} == {(expected,)}


@one_chunk_or_several
def test_the_kernels_in_the_simulator(chunk_size):
    with credit.simulate():
        assert_as_stock(*layer(2, 4), chunk_size=chunk_size)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"hidden": np.ones((4, WIDTH))}, ArgumentTypeError, "hidden is a ndarray.*pass tensors"),
        ({"weight": torch.nn.Linear(2, 2)}, ArgumentTypeError, "weight is a Linear"),
        ({"weight": torch.ones(WIDTH, CLASSES)}, ArgumentError, r"\[classes, width\]"),
        ({"weight": torch.ones(CLASSES, WIDTH, dtype=torch.int8)}, ArgumentTypeError, "weight has dtype"),
        ({"weight": torch.ones(CLASSES, WIDTH, device="meta")}, ArgumentError, "weight is on meta"),
        ({"bias": torch.ones(WIDTH)}, ArgumentError, "bias has shape"),
        ({"target": torch.arange(5)}, ArgumentError, r"target has shape \(5,\)"),
        ({"target": torch.tensor([0, 0, 0, CLASSES])}, ArgumentError, f"target holds {CLASSES}"),
        ({"class_weight": torch.ones(3)}, ArgumentError, "class_weight .*one value per class"),
        ({"chunk_size": 0}, ArgumentError, "chunk_size is 0"),
        ({"chunk_size": 2.0}, ArgumentTypeError, "chunk_size must be an integer"),
        ({"reduction": "batchmean"}, ArgumentError, "reduction is 'batchmean'"),
        ({"softcap": 0.0}, ArgumentError, "softcap is 0"),
    ],
)
def test_bad_arguments(changes, error, message):
    arguments = dict(zip(("hidden", "weight", "target", "bias"), layer(4), strict=True))
    with pytest.raises(error, match=message):
        ops.linear_cross_entropy(**arguments | changes)


def on_gpu(classes, dtype):
    """Small integers over powers of two, so that the logits are exact in half precision."""
    hidden, weight = (
        torch.randint(-2, 3, (*shape, 16), device="cuda") / 2 for shape in ((3, 100), (classes,))
    )
    bias, target = (
        torch.randint(-2, 3, (classes,), device="cuda"),
        torch.randint(classes, (3, 100), device="cuda"),
    )
    target[0, :7] = -100
    hidden, weight, bias = (each.to(dtype).requires_grad_() for each in (hidden, weight, bias))
    return hidden, weight, target, bias


def assert_half_precision_gradients(loss, arguments, scale=1.0):
    """Within two roundings: of the logits' gradient, and of the result."""
    doubles = [exact(each) for each in arguments]
    expected = stock(*doubles)
    assert_near(loss, expected)
    found = torch.autograd.grad(loss * scale, [each for each in arguments if each.requires_grad])
    wanted = torch.autograd.grad(expected * scale, [each for each in doubles if each.requires_grad])
    for gradient, each in zip(found, wanted, strict=True):
        assert (gradient - each).abs().max() <= 2 * torch.finfo(gradient.dtype).eps * each.abs().max()


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("classes", "dtype", "chunk_size"),
    [(4096, "bfloat16", 64), (50257, "bfloat16", 200), (50257, "bfloat16", None), (4096, "float16", 64)],
)
def test_on_a_gpu_with_no_wait(classes, dtype, chunk_size):
    arguments = on_gpu(classes, getattr(torch, dtype))
    assert_half_precision_gradients(
        ops.linear_cross_entropy(*arguments, chunk_size=chunk_size), arguments, 1000.0
    )
    torch.cuda.set_sync_debug_mode("error")
    try:
        ops.linear_cross_entropy(*arguments, chunk_size=chunk_size).backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.mark.gpu
def test_inductor():
    arguments = on_gpu(4096, torch.bfloat16)
    step = torch.compile(lambda *given: ops.linear_cross_entropy(*given, chunk_size=64), fullgraph=True)
    assert_half_precision_gradients(step(*arguments), arguments)


@pytest.mark.gpu
@pytest.mark.parametrize("chunk_size", [None, 64])
def test_a_cuda_graph_follows_its_inputs(chunk_size):
    hidden, weight, target, _ = on_gpu(4096, torch.bfloat16)
    scale, graph, stream = torch.ones((), device="cuda"), torch.cuda.CUDAGraph(), torch.cuda.Stream()

    def step():
        loss = ops.linear_cross_entropy(hidden, weight, target, chunk_size=chunk_size)
        return loss.detach(), *torch.autograd.grad(loss * scale, (hidden, weight))

    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        step()
    with torch.cuda.graph(graph, stream=stream):
        captured = step()
    hidden.detach().neg_()
    target[1].fill_(-100)
    scale.fill_(3)
    graph.replay()
    for found, expected in zip(captured, step(), strict=True):
        assert_near(found, expected)
