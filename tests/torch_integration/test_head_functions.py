"""`credit.linear_head` on other row functions, and heads under PyTorch's tracers."""

import copy
import pickle

import numpy as np
import pytest

import credit_numba as credit
from credit_numba import ops
from credit_numba.errors import ArgumentError, ArgumentTypeError

torch = pytest.importorskip("torch")
import torch.nn.functional as F  # noqa: E402

from tests.torch_integration.support import assert_near, assert_same_function, leaf  # noqa: E402

WIDTH, CLASSES = 4, 19
each_chunk_size = pytest.mark.parametrize("chunk_size", [None, 1, 3, 10])


@credit.rowwise(per_row=["token", "old", "advantage"])
def policy_loss(logits, token, old, advantage, temperature=1.0, weight=1.0):
    ratio = np.exp(ops.log_softmax(logits * weight / temperature)[token] - old)
    return -np.minimum(ratio * advantage, np.clip(ratio, 0.8, 1.2) * advantage)


@credit.rowwise
def several(logits, other):
    return logits.argmax(), (np.diff(logits) * np.roll(other, 1)[1:], (logits * other).sum())


@credit.rowwise
def noisy(logits, seed, own_seed):
    rng = credit.default_rng(seed)
    logits = credit.fori_loop(0, 2, lambda _, x: x * credit.default_rng(seed, 1).random(x.shape), logits)
    return (logits * rng.random(logits.shape) * credit.default_rng(own_seed).random(logits.shape)).sum()


def assert_as_unchunked(function, *rest, chunk_size, leading=(3, 5), finish=lambda found: found, **named):
    def whole(hidden, weight, bias, *rest):
        options = {name: value for name, value in named.items() if name != "reduction"}
        found = finish(function(F.linear(hidden, weight, bias), *rest, **options))
        return getattr(found, named["reduction"])() if "reduction" in named else found

    def head(hidden, weight, bias, *rest):
        return finish(
            credit.linear_head(function)(hidden, weight, *rest, bias=bias, chunk_size=chunk_size, **named)
        )

    assert_same_function(head, whole, leaf(*leading, WIDTH), leaf(CLASSES, WIDTH), leaf(CLASSES), *rest)


@each_chunk_size
@pytest.mark.parametrize("named", [{}, {"reduction": "mean"}, {"reduction": "sum", "weight": 0.5}])
def test_arguments_for_each_row_for_each_sequence_and_for_all(chunk_size, named):
    token, temperature = torch.randint(CLASSES, (3, 5)), torch.tensor(1.5, requires_grad=True)
    assert_as_unchunked(
        policy_loss, token, leaf(3, 5) - 2, leaf(3, 1), temperature, chunk_size=chunk_size, **named
    )


@each_chunk_size
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("named", [{}, {"reduction": "mean"}])
def test_a_teacher_that_is_a_view_and_learns(chunk_size, dtype, named):
    teacher = leaf(3, 6, CLASSES, dtype=dtype)[:, 1:]
    assert_as_unchunked(ops.jsd, teacher, chunk_size=chunk_size, temperature=2.0, **named)


@each_chunk_size
@pytest.mark.parametrize("shape", [(CLASSES,), (3, 1, CLASSES), (5, CLASSES), (1, 1, CLASSES)])
def test_several_results_and_broadcast_rows(chunk_size, shape):
    assert_as_unchunked(several, leaf(*shape), chunk_size=chunk_size, finish=lambda found: found[1])


@each_chunk_size
def test_a_result_that_is_not_used(chunk_size):
    index = torch.randint(CLASSES, (3, 5))
    assert_as_unchunked(ops.logprob_entropy, index, chunk_size=chunk_size, finish=lambda found: found[1])


def test_only_another_argument_learns():
    hidden, weight, teacher = torch.randn(7, WIDTH), torch.randn(CLASSES, WIDTH), leaf(7, CLASSES)
    loss = credit.linear_head(ops.kl_div)(hidden, weight, teacher, reduction="sum", chunk_size=3)
    expected = ops.kl_div(hidden @ weight.T, teacher, reduction="sum")
    assert_near(*torch.autograd.grad(loss, teacher), *torch.autograd.grad(expected, teacher))


@each_chunk_size
@pytest.mark.parametrize("own_seed", [7, torch.arange(3).view(3, 1, 1), torch.arange(15).view(3, 5, 1)])
def test_random_numbers_are_those_of_the_whole_batch(chunk_size, own_seed):
    assert_as_unchunked(noisy, 5, own_seed, chunk_size=chunk_size)


@each_chunk_size
@pytest.mark.parametrize("seed", [7, torch.arange(15).view(3, 5)])
def test_sampled_tokens_are_those_of_the_whole_batch(chunk_size, seed):
    hidden, weight = torch.randn(3, 5, WIDTH), torch.randn(CLASSES, WIDTH)
    tokens = credit.linear_head(ops.sample)(hidden, weight, seed=seed, chunk_size=chunk_size)
    assert torch.equal(tokens, ops.sample(hidden @ weight.T, seed=seed))


def test_kernels_that_draw_numbers_or_read_other_columns_work_in_place():
    with credit.simulate():
        assert_as_unchunked(noisy, 5, 6, chunk_size=2, leading=(4,), reduction="sum")
        assert_as_unchunked(several, leaf(CLASSES), chunk_size=2, leading=(4,), finish=lambda found: found[1])


def test_the_backward_pass_has_the_values_of_the_forward_pass():
    factor, shift = 2.0, np.ones(CLASSES, np.float32)
    head = credit.linear_head(credit.rowwise(lambda logits, shift: (factor * shift * logits).sum()))
    hidden, weight = leaf(7, WIDTH), torch.randn(CLASSES, WIDTH)
    loss = head(hidden, weight, shift, chunk_size=3)
    factor, shift[:] = 5.0, 0
    loss.sum().backward()
    assert_near(hidden.grad, 2 * weight.sum(0).expand(7, WIDTH))


def test_a_function_keeps_its_own_parameter_reduction():
    function = credit.rowwise(lambda logits, reduction: getattr(logits, reduction)())
    hidden, weight = torch.randn(7, WIDTH), torch.randn(CLASSES, WIDTH)
    assert_near(credit.linear_head(function)(hidden, weight, reduction="max"), (hidden @ weight.T).amax(1))


def test_a_model_that_holds_a_head_can_be_copied_and_saved():
    head, arguments = credit.linear_head(ops.logsumexp), (torch.randn(3, WIDTH), torch.randn(CLASSES, WIDTH))
    for other in (copy.deepcopy(head), pickle.loads(pickle.dumps(head))):
        assert torch.equal(other(*arguments), head(*arguments))


@pytest.mark.parametrize(
    ("function", "named", "error", "message"),
    [
        (np.sum, {}, ArgumentTypeError, "row_function is .*credit.rowwise"),
        (ops.softmax, {"axis": 0}, ArgumentError, "each row of logits by itself"),
        (ops.group_norm, {"groups": 1}, ArgumentError, "each row of logits by itself"),
        (ops.cross_entropy_with_grad, {"target": torch.arange(3)}, ArgumentError, "is a gradient"),
        (ops.kl_div, {"teacher": torch.ones(2, 3, CLASSES)}, ArgumentError, "more rows than hidden"),
        (ops.softmax, {"reduction": "sum"}, ArgumentError, "just one float for each row"),
        (ops.softmax, {"out": torch.ones(3, CLASSES)}, ArgumentTypeError, "no out="),
    ],
)
def test_what_a_head_cannot_run(function, named, error, message):
    with pytest.raises(error, match=message):
        credit.linear_head(function)(torch.ones(3, WIDTH), torch.ones(CLASSES, WIDTH), **named)


def test_torch_func_and_batches_of_upstreams():
    hidden, weight, target = torch.randn(5, WIDTH), torch.randn(CLASSES, WIDTH), torch.arange(5)

    def loss(weight, hidden=hidden, target=target):
        return ops.linear_cross_entropy(hidden, weight, target, reduction="none", chunk_size=2)

    expected = torch.func.jacrev(lambda w: F.cross_entropy(hidden @ w.T, target, reduction="none"))(weight)
    assert_near(torch.func.vmap(torch.func.grad(loss), (None, 0, 0))(weight, hidden, target), expected)
    assert_near(torch.autograd.functional.jacobian(loss, weight, vectorize=True), expected)
    mean = torch.func.grad(lambda weight: ops.linear_cross_entropy(hidden, weight, target))(weight)
    assert_near(mean, expected.mean(0))


def test_meta_tensors():
    hidden, weight = leaf(3, 5, WIDTH, device="meta"), leaf(CLASSES, WIDTH, device="meta")
    loss = ops.linear_cross_entropy(hidden, weight, torch.zeros(3, 5, dtype=torch.int64, device="meta"))
    loss.backward()
    assert (loss.shape, loss.is_meta, weight.grad.shape) == ((), True, weight.shape)


@pytest.mark.parametrize(("reduction", "chunk_size", "dynamic"), [("mean", 3, True), ("sum", None, False)])
def test_compiled_with_no_break_and_once_for_any_number_of_chunks(reduction, chunk_size, dynamic):
    torch.compiler.reset()

    def step(hidden, weight, bias, target):
        options = {"reduction": reduction, "chunk_size": chunk_size}
        loss = ops.linear_cross_entropy(hidden, weight, target, bias, softcap=5.0, **options)
        return loss, *credit.linear_head(ops.logprob_entropy)(hidden, weight, target, chunk_size=chunk_size)

    compiled = torch.compile(step, backend="aot_eager", fullgraph=True, dynamic=dynamic)
    for rows in (7, 13) if dynamic else (7,):
        layer = leaf(2, rows, WIDTH), leaf(CLASSES, WIDTH), leaf(CLASSES)
        with torch.compiler.set_stance("default" if rows == 7 else "fail_on_recompile"):
            assert_same_function(compiled, step, *layer, torch.randint(CLASSES, (2, rows)))


def test_compiled_under_autocast_with_a_users_function():
    torch.compiler.reset()
    head = credit.linear_head(policy_loss)

    def step(hidden, weight, *rest):
        with torch.autocast("cpu", torch.bfloat16):
            return head(hidden, weight, *rest, temperature=2.0, reduction="mean", chunk_size=3)

    arguments = leaf(7, WIDTH), leaf(CLASSES, WIDTH), torch.arange(7), torch.randn(7) - 2, torch.randn(7)
    losses = torch.compile(step, backend="aot_eager", fullgraph=True)(*arguments), step(*arguments)
    assert torch.equal(*losses)
    assert torch.equal(*[torch.autograd.grad(loss, arguments[1])[0] for loss in losses])


@pytest.mark.parametrize(("reduction", "chunk_size"), [("sum", 3), ("sum", None), ("none", 3)])
def test_the_custom_op_describes_itself_truly(reduction, chunk_size):
    class Calls(torch.utils._python_dispatch.TorchDispatchMode):
        def __torch_dispatch__(self, function, types, given=(), named=None):
            if function.namespace == "credit_numba":
                seen.append((function, given))
            return function(*given, **named or {})

    seen, arguments = [], (leaf(7, WIDTH), leaf(CLASSES, WIDTH), torch.arange(7))
    with Calls():
        ops.linear_cross_entropy(*arguments, reduction=reduction, chunk_size=chunk_size).sum().backward()
    assert len(seen) == 2
    for function, given in seen:
        with torch.no_grad():
            torch.library.opcheck(function, given, test_utils=("test_schema", "test_faketensor"))
