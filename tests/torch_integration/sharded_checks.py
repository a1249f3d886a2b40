"""One rank of `test_sharded.py`: `python -m tests.torch_integration.sharded_checks RANK RANKS FILE`."""

import datetime
import itertools
import math
import sys

import pytest
import torch
import torch.distributed as dist
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor, init_device_mesh
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode

import credit_numba as credit
from credit_numba import ops
from tests.torch_integration.support import as_tuple, assert_near, exact, leaf

ROWS, COLUMNS, WHOLE = [Shard(0)], [Shard(1)], [Replicate()]


class Traffic(TorchDispatchMode):
    """The number of elements that this rank gives to each collective."""

    def __init__(self):
        super().__init__()
        self.sizes = []

    def __torch_dispatch__(self, function, types, given=(), named=None):
        if DTensor in types:
            return NotImplemented
        if "c10d" in function.namespace and not any(word in str(function) for word in ("wait", "wrap")):
            self.sizes.append(given[0].numel())
        return function(*given, **named or {})


def spread(mesh, tensor, placements):
    return tensor if placements is None else distribute_tensor(tensor, mesh, placements, src_data_rank=None)


def compare(mesh, function, reference, *pairs):
    """Each pair is a tensor and its placements. Returns the results, the gradients and the traffic."""
    given = [spread(mesh, tensor, placements) for tensor, placements in pairs]
    doubles = [exact(tensor) for tensor, _ in pairs]
    expected = as_tuple(reference(*doubles))
    upstreams = [torch.randn(each.shape) for each in expected]
    with Traffic() as traffic:
        results = as_tuple(function(*given))
        gradients = torch.autograd.grad(
            results,
            [each for each in given if each.requires_grad],
            [spread(mesh, each, result.placements) for each, result in zip(upstreams, results, strict=True)],
        )
    wanted = torch.autograd.grad(expected, [each for each in doubles if each.requires_grad], upstreams)
    for actual, each in zip((*results, *gradients), (*expected, *wanted), strict=True):
        assert_near(actual.full_tensor() if isinstance(actual, DTensor) else actual, each)
    return results, gradients, traffic.sizes


def cross_entropy(logits, target, weight=None, reduction="mean", softcap=None, z_loss=0.0, **options):
    logits = logits if softcap is None else softcap * (logits / softcap).tanh()
    is_kept = target != options.get("ignore_index", -100)
    losses = functional.cross_entropy(logits.movedim(-1, 1), target, weight, reduction="none", **options)
    losses = losses + z_loss * logits.logsumexp(-1).square() * is_kept
    count = is_kept.sum() if weight is None else weight[target[is_kept]].sum()
    return {"none": losses, "sum": losses.sum(), "mean": losses.sum() / count}[reduction]


def logprob_entropy(logits, index, temperature=1.0):
    logprobs = (logits / temperature).log_softmax(-1)
    entropy = -(logprobs.exp() * logprobs.clamp(min=-1e30)).sum(-1)
    return logprobs.gather(-1, index[..., None])[..., 0], entropy


def with_options(mesh, op, reference, options, *pairs):
    return compare(
        mesh, lambda *given: op(*given, **options), lambda *given: reference(*given, **options), *pairs
    )


def check_rows_run_locally(mesh):
    def reference(x, weight):
        return functional.layer_norm(x, (8,), weight)

    for shape, axis in (((5, 8), 0), ((2, 3, 8), 1)):
        pairs = (leaf(*shape), [Shard(axis)]), (leaf(8), WHOLE)
        (result,), gradients, sizes = compare(mesh, ops.layer_norm, reference, *pairs)
        assert [each.placements for each in (result, *gradients)] == [(Shard(axis),)] * 2 + [(Partial(),)]
        assert sizes == []
    for placements in (None, ROWS):
        compare(mesh, ops.layer_norm, reference, (leaf(5, 8), ROWS), (leaf(8), placements))
    compare(mesh, ops.layer_norm, reference, (leaf(1, 8), ROWS), (leaf(8), WHOLE))
    compare(mesh, lambda x: ops.softmax(x, 0), lambda x: x.softmax(0), (leaf(4, 3), COLUMNS))
    compare(
        mesh, lambda x: ops.group_norm(x, 2), lambda x: functional.group_norm(x, 2), (leaf(3, 4, 5), ROWS)
    )


def check_means_divide_by_the_whole_batch(mesh):
    target = torch.tensor([1, 7, 2, -100, -100])  # the last rank keeps no row
    for reduction, weights in itertools.product(("mean", "sum"), ([], [(torch.rand(8), WHOLE)])):
        pairs = (leaf(5, 8), ROWS), (target, ROWS), *weights
        (loss,), _, sizes = with_options(
            mesh, ops.cross_entropy, cross_entropy, {"reduction": reduction}, *pairs
        )
        assert loss.placements == (Replicate(),)
        assert sum(sizes) <= 2
    soft = (leaf(5, 8), ROWS), (torch.randn(5, 8).softmax(-1), ROWS)
    compare(mesh, ops.cross_entropy, functional.cross_entropy, *soft)
    compare(
        mesh,
        lambda student, teacher: ops.kl_div(student, teacher, reduction="mean"),
        lambda student, teacher: functional.kl_div(
            student.log_softmax(-1), teacher.softmax(-1), None, None, "batchmean"
        ),
        *soft,
    )


def check_gradient_ops(mesh):
    logits, target, weight = leaf(5, 8), torch.tensor([1, 7, 2, -100, 0]), leaf(8)
    with torch.no_grad():
        loss, gradient = ops.cross_entropy_with_grad(spread(mesh, logits, ROWS), target, upstream=3.0)
        summed = credit.grad(ops.rms_norm, "weight")(spread(mesh, logits, ROWS), weight, upstream=1.0)
    assert_near(loss.full_tensor(), expected := functional.cross_entropy(logits, target))
    assert_near(gradient.full_tensor(), torch.autograd.grad(3 * expected, logits)[0])
    assert_near(summed.full_tensor(), functional.rms_norm(logits, (8,), eps=1e-6).sum(0))


def check_a_vocabulary_sends_only_partials(mesh):
    target = torch.tensor([0, 100, 5, 51])
    extras = {"label_smoothing": 0.1, "softcap": 2.0, "z_loss": 0.01, "ignore_index": 5}
    for reduction, options in itertools.product(("mean", "sum", "none"), ({}, extras)):
        pairs = (leaf(4, 101), COLUMNS), (target, None), *[(torch.rand(101), WHOLE)] * bool(options)
        options = options | {"reduction": reduction}
        _, (gradient,), sizes = with_options(mesh, ops.cross_entropy, cross_entropy, options, *pairs)
        assert gradient.placements == (Shard(1),)
        assert sizes in ([4 * 4], [6 * 4])
    pairs = (leaf(4, 101), COLUMNS), (target, WHOLE)
    assert with_options(mesh, ops.logprob_entropy, logprob_entropy, {"temperature": 0.7}, *pairs)[2] == [
        4 * 4
    ]
    temperature = torch.tensor(0.7, requires_grad=True)
    compare(mesh, ops.logprob_entropy, logprob_entropy, *pairs, (temperature, None))


def check_awkward_vocabularies(mesh):
    masked = torch.randn(2, 6)
    masked[0, :5] = masked[1, 4:] = -math.inf
    target = torch.tensor([5, 1])
    for logits in (masked, torch.randn(2, 6) + 1e4):
        pairs = (logits.requires_grad_(), COLUMNS), (target, None)
        compare(mesh, ops.cross_entropy, cross_entropy, *pairs)
        compare(mesh, ops.logprob_entropy, logprob_entropy, *pairs)
    for width in (1, 3):  # an empty shard, and one of a single column
        pairs = (leaf(2, width), COLUMNS), (target % width, None)
        options = {"label_smoothing": 0.1, "z_loss": 0.1}
        with_options(mesh, ops.cross_entropy, cross_entropy, options, *pairs, (torch.rand(width), None))
        compare(mesh, ops.logprob_entropy, logprob_entropy, *pairs)


def check_ignored_and_bad_labels(mesh):
    for placements in (ROWS, COLUMNS):
        logits = spread(mesh, leaf(2, 6), placements)
        loss = ops.cross_entropy(logits, torch.tensor([-100, -100]))
        loss.backward()
        assert loss.to_local().isnan()
        assert not logits.grad.to_local().any()
    bad = torch.tensor([6, 0])
    for values in (ops.cross_entropy(logits, bad, reduction="none"), ops.logprob_entropy(logits, bad)[0]):
        assert values.full_tensor().isnan().tolist() == [True, False]


def check_ignored_rows_and_masks_match_one_process(mesh):
    logits, target = torch.randn(5, 6), torch.tensor([1, -100, -100, -100, 5])
    logits[0, 2:], logits[1], logits[2, 0], logits[3, 5] = -math.inf, -math.inf, math.nan, math.inf
    number = torch.tensor(0.7, requires_grad=True)
    for placements, function in itertools.product(
        (ROWS, COLUMNS),
        (
            lambda logits, target, number: ops.cross_entropy(logits, target, softcap=number),
            lambda logits, target, number: ops.logprob_entropy(logits, target, number),
        ),
    ):
        pairs = (logits.requires_grad_(), placements), (target, None), (number, None)
        _, (gradient, of_number), _ = compare(mesh, function, function, *pairs)
        assert not gradient.full_tensor()[1:4].any()
        assert of_number.isfinite()


def check_meshes_of_two_dimensions(mesh):
    target = torch.randint(7, (3, 2))
    for shape in sorted({(mesh.size() // 2, 2), (2, mesh.size() // 2)}):
        grid = init_device_mesh("cpu", shape)
        for axes in ((0, 2), (2, 2), (1, 0)):
            pairs = (leaf(3, 2, 7), [Shard(axis) for axis in axes]), (target, None)
            compare(grid, ops.cross_entropy, cross_entropy, *pairs, (torch.rand(7), None))
            compare(grid, ops.logprob_entropy, logprob_entropy, *pairs)


def check_compiled(mesh):
    compiled = torch.compile(lambda *given: ops.cross_entropy(*given), backend="aot_eager", fullgraph=True)
    logits, target = leaf(4, 6), torch.arange(4)
    (expected,) = torch.autograd.grad(functional.cross_entropy(logits, target), logits)
    sharded = spread(mesh, logits, COLUMNS)
    compiled(sharded, target).backward()
    assert_near(sharded.grad.full_tensor(), expected)


def check_rows_of_several_lengths(mesh):
    op = credit.rowwise(lambda x, ids, w: (x.reshape(-1, 2) * w, x.cumsum()[ids]))

    def reference(x, ids, w):
        return x.unflatten(-1, (-1, 2)) * w, x.cumsum(-1).gather(-1, ids)

    ids = torch.randint(8, (5, 3))
    results, *_ = compare(mesh, op, reference, (leaf(5, 8), ROWS), (ids, None), (leaf(2), ROWS))
    assert [each.placements for each in results] == [(Shard(0),)] * 2
    with pytest.raises(credit.CreditError, match="ids is sharded along its rows"):
        op(torch.rand(5, 8), spread(mesh, ids, COLUMNS), torch.rand(2))


def check_other_axes(mesh):
    logits, target, weight = leaf(4, 5, 3), torch.randint(5, (4, 3)), torch.rand(5)
    for placements in (ROWS, COLUMNS, [Shard(2)]):
        compare(
            mesh,
            lambda *given: ops.cross_entropy(*given, axis=1),
            functional.cross_entropy,
            *[(logits, placements), (target, WHOLE), (weight, WHOLE)],
        )
    compare(mesh, lambda x: ops.logsumexp(x, (0, 2)), lambda x: x.logsumexp((0, 2)), (logits, COLUMNS))
    result = ops.softmax(spread(mesh, torch.rand(6, 4), COLUMNS).T)
    assert result.stride() == (1, 4) and result.to_local().stride() == (1, 2)
    with pytest.raises(credit.CreditError, match="is sharded along its rows"):
        ops.softmax(spread(mesh, logits, ROWS), (0, 2))


def check_random_numbers(mesh):
    noisy, x = credit.rowwise(lambda x: x + credit.default_rng(3).random(len(x))), torch.rand(4, 6)
    assert torch.equal(noisy(spread(mesh, x, WHOLE)).full_tensor(), noisy(x))
    with pytest.raises(credit.CreditError, match="every rank would repeat"):
        noisy(spread(mesh, x, ROWS))


def check_a_linear_head_is_refused(mesh):
    weight = spread(mesh, torch.ones(6, 4), [Shard(0)])
    with pytest.raises(credit.CreditError, match=r"weight is a DTensor.*full_tensor"):
        ops.linear_cross_entropy(torch.ones(3, 4), weight, torch.arange(3))


def check_other_cut_rows_are_refused(mesh):
    x = spread(mesh, torch.rand(2, 6), COLUMNS)
    for call in (lambda: ops.softmax(x), lambda: ops.cross_entropy(x, x)):
        with pytest.raises(credit.CreditError, match=r"is sharded along its rows.*redistribute"):
            call()


if __name__ == "__main__":
    rank, ranks, store = int(sys.argv[1]), int(sys.argv[2]), f"file://{sys.argv[3]}"
    dist.init_process_group("gloo", store, datetime.timedelta(seconds=120), ranks, rank)
    torch.manual_seed(0)
    line = init_device_mesh("cpu", (ranks,))
    for name, check in list(globals().items()):
        if name.startswith("check_"):
            check(line)
            print(name, flush=True)
    dist.barrier()
    dist.destroy_process_group()
