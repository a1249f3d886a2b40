"""Padding labels, the rows that they leave out, and masks."""

import numpy as np
import pytest
import torch

import credit_numba as credit
from credit_numba import ops
from credit_numba.errors import ArgumentError
from credit_numba.rowwise.runtime.op_impl import impl
from credit_numba.testing import assert_close
from tests.support.compare import BFLOAT16, as_tuple
from tests.support.routes import numpy_route
from tests.support.schedules import SCHEDULE_KINDS, kind_name


def padded_batch(width=12, dtype=np.float32):
    """The first and last rows count. The others hold what padding may hold."""
    logits = np.random.default_rng(0).standard_normal((8, width))
    logits[1], logits[2, -1], logits[3, 1], logits[4, 0], logits[5] = -np.inf, np.nan, np.inf, -np.inf, -3e38
    return logits.astype(dtype), np.array([3, *[-100] * 6, 0])


def check_padding_changes_nothing(op, logits, labels, wrt=(), schedule=None, **options):
    both, counted = credit.value_and_grad(op, ["logits", *wrt]), labels != -100
    upstream = (1.0, 0.5) if op is ops.logprob_entropy else 1.0
    values, (gradient, *others) = both(logits, labels, **options, upstream=upstream, schedule=schedule)
    with numpy_route():
        expected, (wanted, *rest) = both(logits[counted], labels[counted], **options, upstream=upstream)
    for actual, each in zip(
        (*as_tuple(values), gradient, *others), (*as_tuple(expected), wanted, *rest), strict=True
    ):
        if actual.shape[:1] == labels.shape:
            np.testing.assert_array_equal(actual[~counted].astype(np.float32), 0)
            actual = actual[counted]
        assert np.isfinite(each).all()
        assert_close(actual, each)


def test_a_padding_label_scores_no_token(route):
    logits = np.zeros((3, 200), np.float32)
    logprob, entropy = ops.logprob_entropy(logits, np.array([-100, 100, -1]))
    assert_close(logprob, np.log(200) * np.array([0, -1, -1]))
    assert_close(entropy, np.log(200) * np.array([0, 1, 1]))


@pytest.mark.parametrize(
    ("ignored", "dtype"), [(-100, np.int8), (-1, np.int32), (0, np.uint8), (255, np.uint8)]
)
def test_any_label_may_be_the_padding(ignored, dtype):
    logits, labels = np.zeros((2, 4), np.float32), np.array([ignored, 2], dtype)
    inside = credit.rowwise(
        lambda x, index: ops.logprob_entropy(x, index, ignore_index=ignored), per_row="index"
    )
    with numpy_route():
        for results in (ops.logprob_entropy(logits, labels, ignore_index=ignored), inside(logits, labels)):
            assert_close(np.array(results), np.log(4) * np.array([[0, -1], [0, 1]]))
        assert ops.logprob_entropy(logits[0], ignored, 1.0, ignored) == (0, 0)


@pytest.mark.parametrize("op", [ops.cross_entropy, ops.logprob_entropy])
def test_an_ignored_row_has_no_gradient_whatever_it_holds(route, op):
    check_padding_changes_nothing(op, *padded_batch(dtype=BFLOAT16))


@pytest.mark.parametrize("schedule", SCHEDULE_KINDS[::3], ids=kind_name)
def test_ignored_rows_under_other_schedules(backend, schedule):
    logits, labels = padded_batch(301)
    check_padding_changes_nothing(
        ops.cross_entropy, logits[:3], labels[:3], schedule=schedule, reduction="sum"
    )


@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
@pytest.mark.parametrize(
    "names", ["weight", "label_smoothing z_loss", "weight label_smoothing softcap z_loss"]
)
def test_an_ignored_row_adds_nothing_to_the_gradients_of_options(reduction, names):
    options = {name: np.array(0.25, np.float32) for name in names.split()}
    if "weight" in options:
        options["weight"] = np.linspace(1, 2, 12, dtype=np.float32)
    with numpy_route():
        check_padding_changes_nothing(
            ops.cross_entropy, *padded_batch(), options, reduction=reduction, **options
        )
        check_padding_changes_nothing(ops.logprob_entropy, *padded_batch(), ["temperature"], temperature=0.7)


@pytest.mark.parametrize("is_compiled", [False, True])
def test_ignored_rows_through_autograd(is_compiled):
    def loss(logits, labels):
        return ops.cross_entropy(logits, labels) + sum(ops.logprob_entropy(logits, labels)).sum()

    logits, labels = map(torch.tensor, padded_batch())
    run = torch.compile(loss, backend="aot_eager", fullgraph=True) if is_compiled else loss
    with numpy_route():
        (gradient,) = torch.autograd.grad(
            run(logits.requires_grad_(), labels), logits, create_graph=not is_compiled
        )
        (second,) = (gradient,) if is_compiled else torch.autograd.grad(gradient.square().sum(), logits)
    for each in (gradient, second):
        assert each.isfinite().all()
        assert each.any(1).tolist() == (labels != -100).tolist()


def test_ignoring_rows_costs_the_gradient_one_selection_and_the_loss_nothing():
    logits, labels = padded_batch(dtype=BFLOAT16)
    for op, operations in ((ops.cross_entropy, [1, 3, 0]), (ops.cross_entropy_with_grad, [1, 3, 6])):
        program = impl(op).compilation(impl(op).take((logits, labels), {})).program
        assert [len(each.body.positions) for each in program.all_passes] == operations


@pytest.mark.parametrize(("label", "expected"), [(1, np.log(4)), (-100, 0)])
def test_a_row_function_may_give_one_label_for_all_rows(label, expected):
    def losses(x, label):
        return ops.cross_entropy(x, label, reduction="none"), -ops.logprob_entropy(x, label)[0]

    logits = np.zeros((2, 4), np.float32)
    with numpy_route():
        for results in (
            credit.rowwise(losses)(logits, label),
            credit.rowwise(lambda x: losses(x, label))(logits),
        ):
            assert_close(np.array(results), np.full((2, 2), expected))


def test_a_bad_label_that_a_row_function_passes_on_is_an_error():
    inside = credit.rowwise(lambda x, t: ops.cross_entropy(2 * x, t, reduction="none"), per_row="t")
    with numpy_route(), pytest.raises(ArgumentError, match="target holds 4, but there are 4 classes"):
        inside(np.zeros((2, 4), np.float32), np.array([0, 4]))


@pytest.mark.parametrize("target", [np.array([0]), np.float32([[1, 0]])], ids=["class", "probabilities"])
def test_a_softcap_keeps_masks(route, target):
    both = credit.value_and_grad(ops.cross_entropy, ["logits", "softcap"])
    loss, (gradient, of_softcap) = both(np.float32([[0.5, -np.inf]]), target, softcap=1.0)
    assert loss == 0
    assert_close(gradient, np.zeros((1, 2)), floor=1.0)
    assert_close(of_softcap, np.zeros(()), floor=1.0)


def test_a_masked_target_has_an_infinite_loss_under_a_softcap():
    with numpy_route():
        assert ops.cross_entropy(np.float32([0, -np.inf]), 1, softcap=1) == np.inf
