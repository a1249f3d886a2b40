"""Inputs that have broken other libraries, for the training ops and their gradients."""

import contextlib
import sys

import numpy as np
import pytest
from numba import cuda

import credit_numba as credit
from credit_numba import ops
from credit_numba.errors import ArgumentError
from credit_numba.kernel.nested import leaves, map_leaves
from credit_numba.testing import assert_close
from tests.support.autograd import upstream_for
from tests.support.compare import BFLOAT16
from tests.support.routes import numpy_route
from tests.support.training_ops import TRAINING_OPS, check_training_op, check_value, sample, variables

CLUSTER = credit.Schedule(cluster=2, threads=32)
ON_LOGITS = ["softmax", "log_softmax", "logsumexp", "cross_entropy", "logprob_entropy", "kl_div", "jsd"]
NORMS = ["layer_norm", "rms_norm", "group_norm"]


@pytest.fixture
def route(request):
    with {"numpy": numpy_route, "simulator": credit.simulate, "gpu": contextlib.nullcontext}[request.param]():
        yield


def across(names, simulated=None, on_gpu=None):
    """Every op on the NumPy route, and by default in the simulator and on a GPU too."""
    cases = [(name, "numpy") for name in names]
    cases += [(name, "simulator") for name in (names if simulated is None else simulated.split())]
    cases += [
        pytest.param(name, "gpu", marks=pytest.mark.gpu) for name in (on_gpu.split() if on_gpu else names)
    ]
    return pytest.mark.parametrize(("name", "route"), cases, indirect=["route"])


def everything(name, arguments, schedule=None, upstream=None):
    """The results and all the gradients, flat."""
    op = getattr(ops, name)
    upstream = upstream_for(op, arguments) if upstream is None else upstream
    both = credit.value_and_grad(op, variables(name, arguments))
    return list(leaves(both(**arguments, upstream=upstream, schedule=schedule)))


def first(arguments):
    return next(iter(arguments.values()))


def per_row_losses(name, arguments):
    return arguments | {"reduction": "none"} if name == "cross_entropy" else arguments


@pytest.mark.parametrize("name", TRAINING_OPS)
@pytest.mark.parametrize("shape", [(0, 128), (2, 0, 7)])
def test_no_rows(backend, name, shape):
    arguments = per_row_losses(name, sample(name, shape))
    _, gradients = check_training_op(name, arguments)
    assert gradients[0].shape == first(arguments).shape
    assert not any(gradient.any() for gradient in gradients)


def test_the_mean_loss_of_no_rows_is_nan_and_their_sum_is_zero(backend):
    for name in ("cross_entropy", "kl_div"):
        op, arguments = getattr(ops, name), sample(name, (0, 8))
        assert np.isnan(op(**arguments, reduction="mean"))
        assert op(**arguments, reduction="sum") == 0


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_the_mean_loss_for_a_lone_label(backend, dtype):
    logits = np.zeros((2, 8), dtype)
    for loss in (ops.cross_entropy(logits, 1), ops.cross_entropy(logits[0], np.int64(1))):
        assert loss.dtype == np.promote_types(dtype, np.float32)
        assert_close(loss, np.log(8))


@across(TRAINING_OPS[:-1])
@pytest.mark.parametrize("width", [1, 2])
def test_rows_narrower_than_the_cluster(name, route, width):
    arguments = sample(name, (2, width))
    if name in NORMS:
        arguments["eps"] = 1.0
    # Results cancel to 0, or nearly, from terms of about 1.
    check_training_op(name, arguments, CLUSTER, floor=1.0)


def test_pearson_of_one_and_two_columns(backend):
    assert np.isnan(ops.pearson(*sample("pearson", (2, 1)).values())).all()
    assert_close(ops.pearson(np.float32([[1, 2], [1, 2]]), np.float32([[5, 7], [0.3, 0.1]])), [1, -1])


@pytest.mark.parametrize("scale", [1e-30, 1e-20, 1e20, 1e30])
def test_pearson_where_squares_leave_the_range_of_float32(backend, scale):
    arguments = sample("pearson", (2, 40))
    check_training_op("pearson", {name: each * np.float32(scale) for name, each in arguments.items()})


def test_pearson_of_a_long_row_that_is_constant_but_for_one_bit(backend):
    """One warp's rounded mean of it is further off than its whole range."""
    x, y = np.full((1, 20_011), 0.7, np.float32), sample("softmax", (1, 20_011))["x"]
    x[0, 5], y[0, 5] = np.nextafter(x[0, 5], 1, dtype=np.float32), 100
    result = ops.pearson(x, y, schedule=credit.Schedule(cluster=1, threads=32, keep="reread"))
    assert_close(result, [np.corrcoef(np.arange(20_011) == 5, y[0].astype(np.float64))[0, 1]])


def one_element_in(array):
    moved = np.empty(array.size + 1, array.dtype)[1:].reshape(array.shape)
    moved[...] = array
    return moved


def without_the_last_step(array):
    return array if array.ndim < 2 else np.concatenate([array, array[:, :1]], 1)[:, :-1]


VIEWS = {
    "misaligned": one_element_in,
    "sliced": without_the_last_step,
    "transposed": np.asfortranarray,
    "reversed": lambda array: np.flip(np.flip(array).copy()),
}


@across(
    ["layer_norm", "cross_entropy", "jsd", "group_norm"],
    "layer_norm cross_entropy",
    on_gpu="layer_norm cross_entropy",
)
@pytest.mark.parametrize("view", VIEWS)
def test_views(name, route, view):
    arguments = sample(name, (2, 2, 24), BFLOAT16 if view == "misaligned" else np.float32)
    arrays = {key: VIEWS[view](value) for key, value in arguments.items() if isinstance(value, np.ndarray)}
    check_training_op(name, arguments | arrays)


@across(["log_softmax", *NORMS], "group_norm")
def test_an_upstream_with_no_strides(name, route):
    arguments = sample(name, (2, 24))
    upstream = np.broadcast_to(np.float32(2), arguments["x"].shape)
    check_training_op(name, arguments, upstream=upstream)


@pytest.mark.parametrize("shape", [(2, 4), (1, 4, 3, 5), (1, 4, 2, 1, 3), (2, 4, 0)], ids=str)
def test_images_of_any_rank(backend, shape):
    arguments = sample("group_norm", (1, 1)) | {"groups": 1, "activation": "silu"}
    arguments["x"] = np.random.default_rng(0).standard_normal(shape, np.float32)
    if 0 in shape:
        assert not any(result.any() for result in everything("group_norm", arguments))
    else:
        check_training_op("group_norm", arguments)


@across(ON_LOGITS)
def test_slices_that_are_wholly_masked(name, route):
    """A masked class changes nothing, and has no gradient."""
    arguments, kept = sample(name, (2, 300)), 3
    arguments |= {key: np.array([0, 2]) for key in ("target", "index") if key in arguments}
    rows = variables(name, arguments)
    narrow = arguments | {key: arguments[key][:, :kept].copy() for key in rows}
    upstream = upstream_for(getattr(ops, name), narrow)
    values, gradients = check_training_op(name, narrow, upstream=upstream)
    for key in rows:
        arguments[key][:, kept:] = -np.inf

    def padded(array, fill):
        return (
            np.pad(array, [(0, 0), (0, 300 - kept)], constant_values=fill) if np.ndim(array) == 2 else array
        )

    fill = -np.inf if name == "log_softmax" else 0
    expected = [*(padded(value, fill) for value in values), *(padded(gradient, 0) for gradient in gradients)]
    results = everything(name, arguments, CLUSTER, upstream if len(values) > 1 else padded(upstream, 0))
    for actual, wanted in zip(results, expected, strict=True):
        assert_close(actual, wanted)


def test_one_unmasked_class_is_certain(backend):
    logits = np.full((1, 300), -np.inf, np.float32)
    logits[0, -1], target = 5, np.array([299])
    np.testing.assert_array_equal(ops.softmax(logits, schedule=CLUSTER), logits == 5)
    for classes in (target, (logits == 5).astype(np.float32)):
        loss, gradient = ops.cross_entropy_with_grad(logits, classes, schedule=CLUSTER)
        assert loss == 0
        assert not gradient.any()
    np.testing.assert_array_equal(ops.logprob_entropy(logits, target), [[0], [0]])


def test_infinite_rows_and_masked_targets(backend):
    x = np.float32([[-np.inf] * 3, [1, np.inf, 2], [1, -np.inf, 2]])
    check_value("logsumexp", {"x": x})
    check_training_op("cross_entropy", {"logits": x[2:], "target": np.array([1])})
    np.testing.assert_array_equal(ops.kl_div(x[2:], np.ones_like(x[2:])), [np.inf])
    # With no class in common, the divergence is at its bound.
    assert_close(ops.jsd(np.float32([[0, -np.inf]]), np.float32([[-np.inf, 0]])), [np.log(2)])


@across(TRAINING_OPS)
def test_a_nan_stays_in_its_row(name, route):
    arguments = per_row_losses(name, sample(name, (2, 300)))
    first(arguments)[1].flat[290] = np.nan
    check_training_op(name, arguments, CLUSTER)


@across(TRAINING_OPS)
def test_a_large_offset_costs_no_accuracy(name, route):
    arguments = sample(name, (1, 300))
    for key in {"x", "y", "logits", "student", "teacher"} & arguments.keys():
        arguments[key] += 2e4
    check_training_op(name, arguments, CLUSTER)


@across(["layer_norm", "group_norm"], "")
@pytest.mark.parametrize("value", [0, 0.1, 1000.1])
def test_constant_rows(name, route, value):
    arguments = sample(name, (2, 300))
    arguments["x"][0] = value
    check_training_op(name, arguments, CLUSTER)


@across(ON_LOGITS, "")
def test_logits_that_are_far_apart(name, route):
    arguments = sample(name, (4, 300))
    for key in variables(name, arguments):
        arguments[key][:, ::2] -= 500
    check_training_op(name, arguments, CLUSTER)


def test_a_scaled_float16_loss_keeps_small_gradients(backend):
    rows, classes = (4096, 32768) if backend == "gpu" else (2, 512)
    # The simulator's smaller batch has a smaller scale, for the same gradient.
    scale, target = 2.0**-17 * rows * classes, np.arange(rows)
    loss, gradient = ops.cross_entropy_with_grad(
        np.zeros((rows, classes), np.float16), target, upstream=scale
    )
    assert_close(loss, np.log(classes))
    assert_close(gradient[target, target], np.full(rows, 2.0**-17 * (1 - classes)))
    gradient[target, target] = 2.0**-17
    assert (gradient.view(np.uint16) == np.float16(2.0**-17).view(np.uint16)).all()


@pytest.mark.parametrize(
    "options", [{}, {"weight": np.ones(8, np.float32), "label_smoothing": 0.1, "z_loss": 0.1}]
)
def test_all_targets_ignored(backend, options):
    logits, target = sample("cross_entropy", (3, 8))["logits"], np.full(3, -100)
    for reduction, expected in (("mean", np.nan), ("sum", 0), ("none", [0, 0, 0])):
        loss, gradient = ops.cross_entropy_with_grad(logits, target, reduction=reduction, **options)
        np.testing.assert_array_equal(loss, expected)
        np.testing.assert_array_equal(gradient, 0)


@pytest.mark.parametrize("label", [2, -1, 2**40])
def test_a_bad_label_on_the_host_is_an_error(label):
    logits = np.ones((2, 2), np.float32)
    with pytest.raises(ArgumentError, match=f"target holds {label}, but there are 2 classes"):
        ops.cross_entropy_with_grad(logits, np.array([0, label]), out=logits)
    assert (logits == 1).all()


@pytest.mark.parametrize("name", ["cross_entropy", "logprob_entropy"])
def test_a_bad_label_on_a_device_spoils_only_its_row(backend, name, monkeypatch):
    arguments = per_row_losses(name, sample(name, (4, 2)))
    key = "target" if name == "cross_entropy" else "index"
    clean = everything(name, arguments)
    labels = np.array([arguments[key][0], 2, -3, 2**40])
    if backend == "gpu":
        labels = cuda.to_device(labels)
    else:
        for module in ("credit_numba.rowwise.runtime.call", "credit_numba.rowwise.runtime.host_values"):
            monkeypatch.setattr(sys.modules[module], "host_values", lambda labels: np.empty(0, int))
    results = everything(name, arguments | {key: labels})
    value, *_, gradient = [each.copy_to_host() if backend == "gpu" else each for each in results]
    for actual, before in ((value, clean[0]), (gradient, clean[-1])):
        assert_close(actual[0], before[0])
        assert np.isnan(actual[1:]).all()


@across(TRAINING_OPS, "layer_norm cross_entropy")
def test_a_row_has_the_same_bits_alone_and_in_a_batch(name, route, request):
    rows, width = (4096, 1001) if request.node.get_closest_marker("gpu") else (2, 37)
    arguments, invariant = (
        per_row_losses(name, sample(name, (rows, width))),
        credit.Schedule(batch_invariant=True),
    )
    upstream = upstream_for(getattr(ops, name), arguments)

    def last(value):
        return value[-1:].copy() if np.shape(value)[:1] == (rows,) else value

    together = everything(name, arguments, invariant, upstream)
    alone = everything(
        name, {key: last(value) for key, value in arguments.items()}, invariant, map_leaves(last, upstream)
    )
    pairs = [(last(whole), one) for whole, one in zip(together, alone, strict=True) if len(whole) == rows]
    assert len(pairs) >= 2
    assert all(whole.tobytes() == one.tobytes() for whole, one in pairs)


@across(TRAINING_OPS, "softmax cross_entropy group_norm", on_gpu="softmax cross_entropy jsd group_norm")
def test_inputs_change_only_on_request(name, route):
    op, arguments = getattr(ops, name), sample(name, (2, 40))
    rows, upstream = first(arguments), upstream_for(op, arguments)
    before = rows.copy()
    value, (gradient, *_) = check_training_op(name, arguments, upstream=upstream)
    np.testing.assert_array_equal(rows, before)
    if value[0].shape == rows.shape:
        assert op(**arguments, out=rows) is rows
        assert_close(rows, value[0])
    else:
        assert credit.value_and_grad(op)(**arguments, upstream=upstream, out=rows)[1] is rows
        assert_close(rows, gradient)


def test_a_residual_norm_may_overwrite_both_its_inputs(backend):
    x, residual = sample("pearson", (2, 40)).values()
    expected = check_value("rms_norm", {"x": x, "residual": residual})
    ops.rms_norm(x, residual=residual, out=(x, residual))
    assert_close(x, expected[0])
    np.testing.assert_array_equal(residual, expected[1])


def test_an_integer_residual_does_not_wrap(backend):
    x = np.int8([100, -100])
    assert_close(ops.rms_norm(x, eps=0, residual=x), [[1, -1], [200, -200]])


def test_a_float32_residual_stays_float32(backend):
    x, residual = sample("pearson", (2, 40)).values()
    y, total = check_value("rms_norm", {"x": x.astype(BFLOAT16), "residual": residual})
    assert (y.dtype, total.dtype) == (BFLOAT16, np.float32)


@across(["layer_norm", "cross_entropy", "group_norm"], "layer_norm")
def test_every_result_may_be_given(name, route):
    arguments = sample(name, (2, 40))
    op, expected = getattr(ops, name), everything(name, arguments)
    out = [one_element_in(np.full_like(each, np.nan)) for each in expected]
    both = credit.value_and_grad(op, variables(name, arguments))
    results = both(**arguments, upstream=upstream_for(op, arguments), out=(out[0], tuple(out[1:])))
    for result, given, wanted in zip(leaves(results), out, expected, strict=True):
        assert result is given
        assert_close(given, wanted)
