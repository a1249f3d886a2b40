"""What a gradient costs: its passes, reductions and traffic."""

import numpy as np
import pytest

import credit_numba as credit
from credit_numba import ops
from tests.support.autograd import check_gradients, upstream_for
from tests.support.compare import BFLOAT16
from tests.support.training_ops import REFERENCES, sample, variables


@credit.rowwise(per_row="target")
def five_line_loss(logits, target):
    z = logits - logits.max()
    log_p = z - np.log(np.exp(z).sum())
    return -log_p[target]


@credit.rowwise
def own_softmax(x):
    e = np.exp(x - x.max())
    return e / e.sum()


def facts(op, **arguments):
    return op.explain(**arguments, device="h100").as_dict()


def reductions(op, **arguments):
    return [each["reductions"] for each in facts(op, **arguments)["passes"]]


def test_the_shift_of_a_users_loss_costs_no_reduction(backend):
    arguments = sample("cross_entropy", (2, 40))
    arguments["logits"][0, :3] = 20  # tied
    assert reductions(credit.value_and_grad(five_line_loss), **arguments) == [["max"], ["sum"], []]
    check_gradients(
        five_line_loss,
        lambda **named: REFERENCES["cross_entropy"](**named, reduction="none"),
        arguments,
        ("logits",),
    )


def test_a_users_softmax_has_the_passes_of_the_handwritten_gradient():
    x = np.ones((2, 64), np.float32)
    by_hand = reductions(ops.softmax_logits_backward, logits=x, dy=x)
    assert reductions(credit.grad(own_softmax), x=x, upstream=x) == by_hand


@pytest.mark.parametrize("share", [0.0, 0.5, 1 - 2**-10])
def test_a_maximum_that_does_not_cancel_keeps_its_gradient(backend, share):
    op = credit.rowwise(lambda x: np.log(np.exp(x - x.max()).sum()) + share * x.max())
    x = sample("softmax", (2, 40), np.float64)["x"]
    x[0, [3, 30]] = 9
    check_gradients(op, lambda x: x.logsumexp(-1) + (share - 1) * x.amax(-1), {"x": x}, ("x",))


@pytest.mark.parametrize(
    ("name", "rows_read", "passes"),
    [
        ("cross_entropy", 1, 3),
        ("logsumexp", 1, 3),
        ("logprob_entropy", 1, 3),
        ("kl_div", 2, 3),
        ("jsd", 2, 4),
    ],
)
def test_a_loss_and_its_gradient_take_one_read_and_one_write(name, rows_read, passes):
    op, arguments = getattr(ops, name), sample(name, (1, 65536), BFLOAT16)
    arguments = {key: np.empty((4096, *value.shape[1:]), value.dtype) for key, value in arguments.items()}
    told = facts(credit.value_and_grad(op), **arguments, upstream=upstream_for(op, arguments))
    assert told["bytes_per_element"]["least"] == 2 * (rows_read + 1)
    assert len(told["passes"]) == passes
    assert len(told["candidates"][0]["on_chip"]) == rows_read


@pytest.mark.parametrize(("name", "passes"), [("layer_norm", 3), ("rms_norm", 2)])
def test_a_norm_gives_all_its_gradients_in_the_passes_of_its_value(name, passes):
    op, arguments = getattr(ops, name), sample(name, (2, 4096), BFLOAT16)
    told = facts(credit.grad(op, variables(name, arguments)), **arguments, upstream=arguments["x"])
    assert len(told["passes"]) == len(facts(op, **arguments)["passes"]) == passes
    assert told["bytes_per_element"]["least"] == 6
