"""An op's option means the same as a number, in an array, and passed on by a row function."""

import numpy as np
import pytest
from numba import cuda

import credit_numba as credit
from credit_numba import ops
from credit_numba.errors import ArgumentError
from credit_numba.kernel.nested import leaves
from credit_numba.ops.references import WORKLOADS, sample_arguments
from credit_numba.rowwise.runtime import host_values
from credit_numba.testing import assert_close
from tests.support.compare import as_tuple
from tests.support.routes import numpy_route
from tests.support.training_ops import sample

# Each option, with a value outside its limits.
OPTIONS = [
    *[("cross_entropy", *each) for each in (("label_smoothing", 1.5), ("softcap", -1.0), ("z_loss", -1.0))],
    *[(name, "temperature", -1.0) for name in ("logprob_entropy", "kl_div", "jsd")],
    ("jsd", "beta", 2.0),
    *[(name, "eps", -1e-3) for name in ("layer_norm", "rms_norm", "lars_step", "pearson_backward")],
    *[(name, "eps", -1e-3) for name in ("layer_norm_backward", "weighted_variance_backward")],
    *[("lars_step", option, np.inf) for option in ("lr", "momentum", "weight_decay", "trust")],
]
every_option = pytest.mark.parametrize(("name", "option", "bad"), OPTIONS)
STUDENT, TEACHER = np.float32([[0, 1]]), np.float32([[1, 0]])
passes_beta_on = credit.rowwise(lambda student, teacher, beta: ops.jsd(student, teacher, beta))


def caller(name, option, shape, is_passed_on=False):
    """A function of the option's value, which returns the op's results as a tuple."""
    arrays = sample_arguments(name, shape, np.float32) if name in WORKLOADS else sample(name, shape).values()
    others = {"reduction": "none"} if name == "cross_entropy" else {}
    op, padding = getattr(ops, name), [None] * (3 - len(arrays))

    def call(a, b, c, value):
        return op(*[each for each in (a, b, c) if each is not None], **{option: value}, **others)

    per_row = {"cross_entropy": "b", "logprob_entropy": "b", "pearson_backward": "c"}.get(name, ())
    run = credit.rowwise(call, per_row=per_row) if is_passed_on else call
    return lambda value: as_tuple(run(*arrays, *padding, value))


@every_option
@pytest.mark.parametrize("width", [1, 3])
def test_one_value_per_row(name, option, bad, width):
    call, values = caller(name, option, (3, width)), np.float32([[0.25], [1], [0.5]])
    with numpy_route():
        together = call(values)
        for row, value in enumerate(values.flat):
            for actual, expected in zip(together, call(float(value)), strict=True):
                assert actual.shape == expected.shape
                assert_close(actual[row], expected[row], floor=1e-1)


@every_option
def test_a_row_function_may_pass_any_form_on(name, option, bad):
    direct, passed_on = (caller(name, option, (2, 4), each) for each in (False, True))
    with numpy_route():
        for value in (1, 1.0, np.ones((), np.int64), np.ones((2, 1), np.float32)):
            for actual, expected in zip(passed_on(value), direct(1.0), strict=True):
                assert actual.dtype == expected.dtype
                assert_close(actual, expected)
        with pytest.raises(ArgumentError, match=f"^{option} is {bad}; it must be"):
            passed_on(bad)


def test_the_gradient_of_one_value_per_row_at_width_1():
    logits, z_loss = np.float32([[1], [2], [3]]), np.ones((3, 1), np.float32)
    with numpy_route():
        loss, gradient = credit.value_and_grad(ops.cross_entropy, "z_loss")(
            logits, [0, -100, 0], z_loss=z_loss
        )
    assert_close(loss, 5.0)
    assert_close(gradient, [[0.5], [0], [4.5]])


@every_option
def test_one_value_per_column_is_refused(name, option, bad):
    with pytest.raises(ArgumentError, match=rf"{option} has shape \(2,\); pass a number, or \[..., 1\]"):
        caller(name, option, (2, 2))([0.5, 0.25])


@every_option
def test_a_value_outside_its_limits_is_an_error_on_the_host(name, option, bad):
    for value in (bad, np.array(bad), np.float32([[0.5], [bad]]), np.array(np.nan)):
        with numpy_route(), pytest.raises(ArgumentError, match=f"^{option} (is|holds) .*; it must be"):
            caller(name, option, (2, 4))(value)


@every_option
def test_a_value_that_the_host_cannot_read_spoils_only_its_row(name, option, bad, monkeypatch):
    monkeypatch.setattr(host_values, "host_values", lambda array: np.empty(0))
    call = caller(name, option, (2, 4))
    with numpy_route():
        actual, expected = call(np.float32([[0.5], [bad]]))[0], call(0.5)[0]
    assert_close(actual[0], expected[0])
    assert np.isnan(actual[1]).all()


@pytest.mark.gpu
def test_a_bad_beta_on_a_device():
    student, teacher = (cuda.to_device(each.repeat(3, 0)) for each in (STUDENT, TEACHER))
    loss, gradient = credit.value_and_grad(ops.jsd)(
        student, teacher, cuda.to_device(np.float32([[0], [2], [1]]))
    )
    assert_close(loss.copy_to_host(), np.array([np.tanh(0.5), np.nan, np.tanh(0.5)]))
    assert np.isnan(gradient.copy_to_host()).all(1).tolist() == [False, True, False]


def test_beta_is_special_at_its_ends_in_an_array(route):
    student, teacher = STUDENT.repeat(3, 0), TEACHER.repeat(3, 0)
    assert_close(
        ops.jsd(student, teacher, np.float32([[0], [0.5], [1]])), [0.46211716, 0.11094407, 0.46211716]
    )


def test_a_row_function_may_pass_beta_on(route):
    for beta, expected in ((0.5, 0.11094407), (0.0, 0.46211716), (1.0, 0.46211716)):
        assert_close(passes_beta_on(STUDENT, TEACHER, beta), [expected])
    with pytest.raises(ArgumentError, match=r"beta is 2\.0; it must be from 0 to 1"):
        passes_beta_on(STUDENT, TEACHER, 2.0)


@pytest.mark.parametrize("beta", [0, 0.3, 1])
def test_betas_gradients_with_masks_and_distant_logits(beta):
    student, teacher = sample("jsd", (4, 8)).values()
    student[0, 0] = teacher[1, 0] = -np.inf
    student[2, 0] -= 500

    def everything(op, beta):
        return leaves(credit.value_and_grad(op, ["student", "teacher"])(student, teacher, beta))

    with numpy_route():
        for op, given in ((ops.jsd, np.array(beta, np.float32)), (passes_beta_on, beta)):
            for actual, expected in zip(everything(op, given), everything(ops.jsd, beta), strict=True):
                np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-7)


def test_what_a_row_function_gives_an_op_is_checked():
    with numpy_route():
        assert_close(
            credit.rowwise(lambda s, t: ops.jsd(s, t, np.float32(0)))(STUDENT, TEACHER), [0.46211716]
        )
        assert np.isnan(credit.rowwise(lambda s, t: ops.jsd(s, t, 2 * s.max()))(STUDENT, TEACHER))
        with pytest.raises(ArgumentError, match=r"beta is 2\.0"):
            credit.rowwise(lambda s, t: ops.jsd(s, t, 2))(STUDENT, TEACHER)
        with pytest.raises(ArgumentError, match=r"beta holds 2\.0"):
            passes_beta_on(STUDENT, TEACHER, np.array(2.0))
        with pytest.raises(ArgumentError, match=r"beta has shape \(2,\)"):
            passes_beta_on(STUDENT, TEACHER, np.float32([0.5, 0.5]))


@pytest.mark.parametrize("op", [ops.kl_div, ops.jsd])
def test_a_divergence_is_never_negative_and_keeps_its_gradient(route, op):
    student = np.float32([[0, 1]]).repeat(16, 0)
    teacher = student + np.float32([1e-4, 0]) * np.arange(4, 20, dtype=np.float32)[:, None] / 4
    loss, gradient = credit.value_and_grad(op)(
        student, teacher, schedule=credit.Schedule(rows_per_block=32, threads=32)
    )
    assert loss.min() >= 0
    assert (gradient[:, 0] < 0).all()
    assert (gradient[:, 1] > 0).all()
