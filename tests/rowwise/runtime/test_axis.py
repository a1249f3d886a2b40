"""`axis=` and memory formats, against NumPy's own reductions in float64."""

import math
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numba import cuda
from scipy import special

import credit_numba as credit
from credit_numba import ops
from credit_numba.dispatch.libraries import describe
from credit_numba.errors import ArgumentError, ArgumentTypeError, RowFunctionError
from credit_numba.testing import In, assert_close, check_rowwise
from tests.cases.forms import FORMS, each_of
from tests.support.compare import BFLOAT16
from tests.support.fake_driver import fake  # noqa: F401
from tests.support.routes import numpy_route

# ruff: noqa: F811
RNG = np.random.default_rng(0)


@credit.rowwise(per_row="scale")
def mixed(x, other, weight, scale, is_ordered=True):
    y = (x - x.mean()) * weight * scale + other
    return y, (y * x).sum(), x[:1] if is_ordered else x.max()


def mixed_in_numpy(x, other, weight, scale, axes):
    y = (x - x.mean(axes, keepdims=True)) * weight * scale + other
    return y, (y * x).sum(axes)


def stored(values, order, step=1):
    """The same values, with their axes in this order in memory, and gaps along the outermost."""
    room = np.zeros([values.shape[axis] * (abs(step) if at == 0 else 1) for at, axis in enumerate(order)])
    array = room.astype(values.dtype)[::step].transpose(np.argsort(order))
    array[...] = values
    return array


def memory_order(array):
    return [axis for axis in np.argsort(-np.abs(array.strides), kind="stable") if array.shape[axis] > 1]


@st.composite
def calls(draw, dtypes=(np.float64, np.float32, np.float16, BFLOAT16)):
    rank = draw(st.integers(1, 4))
    shape = tuple(draw(st.lists(st.integers(1, 4), min_size=rank, max_size=rank)))
    axes = tuple(draw(st.permutations(range(rank)))[: draw(st.integers(1, rank))])
    dtype, rng = draw(st.sampled_from(dtypes)), np.random.default_rng(draw(st.integers(0, 99)))

    def array(shape):
        values = rng.integers(-8, 9, shape) / 4
        order = draw(st.permutations(range(len(shape))))
        return stored(values.astype(dtype), order, draw(st.sampled_from([1, 1, 2, -1])))

    x, other = array(shape), array(tuple(draw(st.sampled_from([length, 1])) for length in shape))
    weight = array(tuple(shape[axis] for axis in axes))
    in_place = np.expand_dims(
        weight.transpose(np.argsort(axes)), [axis for axis in range(rank) if axis not in axes]
    )
    scale = array(tuple(1 if axis in axes else length for axis, length in enumerate(shape)))
    forms = [in_place, weight if len(axes) < rank else in_place, weight.ravel()]
    arguments = x, other, draw(st.sampled_from(forms)), draw(st.sampled_from([scale, scale.squeeze(axes)]))
    named = tuple(axis - rank * draw(st.booleans()) for axis in axes)
    exact = [each.astype(np.float64) for each in (x, other, in_place, scale)]
    return arguments, named[0] if len(axes) == 1 else named, exact, axes, array(shape), draw(st.booleans())


def summed_to(array, shape):
    return array.sum(tuple(axis for axis, length in enumerate(shape) if length == 1), keepdims=True)


def check_call(arguments, axis, exact, axes, upstream, is_ordered):
    x = arguments[0]
    y, total, first = mixed(*arguments, is_ordered, axis=axis)
    for actual, expected in zip((y, total), mixed_in_numpy(*exact, axes), strict=True):
        assert_close(actual, expected, floor=1)
    assert y.dtype == x.dtype and memory_order(y) == memory_order(x) and total.flags.c_contiguous
    corner = x[tuple(slice(1) if at in axes else slice(None) for at in range(x.ndim))]
    np.testing.assert_array_equal(first.ravel(), (corner if is_ordered else exact[0].max(axes)).ravel())

    gradients = credit.grad(mixed, ["x", "other", "weight", "scale"])(
        *arguments, axis=axis, upstream=(upstream, None, None)
    )
    (x, other, weight, scale), dy = exact, upstream.astype(np.float64)
    centred, scaled = x - x.mean(axes, keepdims=True), dy * weight * scale
    dweight = np.moveaxis(by_weight := summed_to(dy * centred * scale, weight.shape), axes, range(len(axes)))
    expected = (
        scaled - scaled.mean(axes, keepdims=True),
        summed_to(dy, other.shape),
        by_weight if arguments[2].ndim == x.ndim else dweight,
        summed_to(dy * centred * weight, scale.shape),
    )
    for argument, actual, each in zip(arguments, gradients, expected, strict=True):
        assert_close(actual, each.reshape(argument.shape), floor=8)


@settings(max_examples=30)
@given(calls())
def test_every_kind_of_argument_and_result_with_numpy(call):
    with numpy_route():
        check_call(*call)


@settings(max_examples=3)
@given(calls([np.float32, BFLOAT16]).filter(lambda call: call[0][0].ndim > 2))
def test_every_kind_of_argument_and_result_in_kernels(backend, call):
    check_call(*call)


@pytest.mark.parametrize("axis", [0, 1, (1, 2), (2, 0)])
def test_out_may_have_any_order_or_be_the_input(backend, axis):
    x = RNG.standard_normal((3, 4, 5)).astype(np.float32)
    expected = special.softmax(x.astype(np.float64), axis)
    for out in (stored(np.zeros_like(x), (1, 2, 0), 2), x):
        assert ops.softmax(x, axis, out=out) is out
        assert_close(out, expected)


class TestWithNumpy:
    @pytest.fixture(autouse=True)
    def without_kernels(self):
        with numpy_route():
            yield

    def test_results_of_other_shapes_take_the_place_of_the_axis(self):
        x = RNG.standard_normal((5, 4, 3))
        values, indices = ops.topk(x, 2, axis=1)
        np.testing.assert_array_equal(indices, np.argsort(-x, 1)[:, :2])
        np.testing.assert_array_equal(values, np.take_along_axis(x, indices, 1))
        np.testing.assert_array_equal(
            ops.topk(x, 2, axis=(2, 0))[0], -np.sort(-x.T.swapaxes(1, 2).reshape(15, 4), 0)[:2]
        )

        def outer(row):
            return row[:2, None] * row[:3]

        function = credit.rowwise(outer)
        assert_close(y := function(x, axis=1), np.apply_along_axis(outer, 1, x))
        moved = credit.grad(function)(x.swapaxes(1, 2), upstream=y.transpose(0, 3, 1, 2))
        assert_close(credit.grad(function)(x, axis=1, upstream=y), moved.swapaxes(1, 2))

    def test_a_tuple_is_flattened_in_its_own_order(self):
        x = RNG.standard_normal((3, 4, 5))
        position = credit.rowwise(lambda x: x.argmax())(x, axis=[2, 0])
        np.testing.assert_array_equal(position, x.transpose(1, 2, 0).reshape(4, 15).argmax(1))

    def test_a_reshape_is_of_the_row_in_that_order_too(self):
        x = RNG.standard_normal((3, 4))
        assert_close(credit.rowwise(lambda x: x.reshape(2, 6))(x, axis=(1, 0)), x.T.reshape(2, 6))

    def test_a_vector_lies_along_the_axis_even_of_a_square(self):
        x, weight = RNG.standard_normal((4, 4)), RNG.standard_normal(4)
        assert_close(credit.rowwise(lambda x, w: x @ w)(x, weight, axis=0), weight @ x)

    def test_lower_ranks_broadcast_as_in_numpy(self):
        x, gain = RNG.standard_normal((3, 3, 4, 5)), RNG.standard_normal((3, 1, 1))
        function = credit.rowwise(lambda x, gain: x / x.std() * gain)
        for axis in (1, (0, 2, 3), (1, 3)):
            assert_close(function(x, gain, axis=axis), x / x.std(axis, keepdims=True) * gain)

    def test_labels_weights_and_a_mean(self):
        logits, weight = RNG.standard_normal((2, 3, 4, 5)), RNG.random(3)
        target = RNG.integers(0, 3, (2, 4, 5))
        picked = np.take_along_axis(special.log_softmax(logits, 1), target[:, None], 1)[:, 0]
        expected = -(picked * weight[target]).sum() / weight[target].sum()
        for labels in (target, target[:, None]):
            assert_close(ops.cross_entropy(logits, labels, weight, axis=1), expected)

    def test_indices_are_checked_after_their_copy(self):
        x, index = RNG.standard_normal((2, 3, 2)), np.full((2, 3, 2), 3)
        gather = credit.rowwise(lambda x, index: x[index])
        assert_close(gather(x, index, axis=(0, 2)), np.broadcast_to(x[1:, :, 1:], x.shape))
        with pytest.raises(ArgumentError, match="index holds 4"):
            gather(x, index + 1, axis=(0, 2))

    @pytest.mark.parametrize("axis", [0, 1, (0, 2), (2, 1)])
    def test_inside_a_body(self, axis):
        x = RNG.standard_normal((2, 24))
        centred = credit.rowwise(lambda x: x - x.mean())
        function = credit.rowwise(
            lambda x: (centred(y := x.reshape(2, 3, 4), axis=axis), ops.logsumexp(y, axis))
        )
        for row, *results in zip(x.reshape(2, 2, 3, 4), *function(x), strict=True):
            assert_close(results[0], row - row.mean(axis, keepdims=True))
            assert_close(results[1], special.logsumexp(row, axis))

    def test_a_function_keeps_its_own_parameter(self):
        x = RNG.standard_normal((2, 6))
        function = credit.rowwise(lambda x, axis=1: x.reshape(2, 3).sum(axis))
        assert_close(function(x, axis=0), x.reshape(2, 2, 3).sum(1))
        assert_close(credit.grad(credit.rowwise(lambda x, axis: (x * axis).sum()))(x, axis=2.5), x * 0 + 2.5)

    @pytest.mark.parametrize("shape", [(0, 3, 2), (3, 0, 2)])
    def test_empty_arrays(self, shape):
        assert ops.softmax(np.zeros(shape), axis=(2, 0)).shape == shape

    def test_a_pickled_gradient_takes_axis(self):
        x = RNG.standard_normal((3, 4))
        assert_close(pickle.loads(pickle.dumps(credit.grad(ops.logsumexp)))(x, 0), special.softmax(x, 0))

    def test_a_transposed_array_keeps_its_format_with_no_axis(self):
        x = np.asfortranarray(RNG.standard_normal((3, 4, 5)))
        assert ops.rms_norm(x).flags.f_contiguous and ops.topk(x, 2).indices.flags.f_contiguous
        assert ops.softmax(np.broadcast_to(x[:1], x.shape)).flags.c_contiguous

    @pytest.mark.parametrize(
        ("named", "error", "message"),
        [
            ({"axis": 3}, ArgumentError, "axis is 3, but the array has 3 axes; use -3 to 2"),
            ({"axis": (0, -3)}, ArgumentError, "names an axis twice"),
            ({"axis": ()}, ArgumentError, "axis has 0 entries"),
            ({"axis": None}, ArgumentTypeError, "for the whole array, pass"),
            ({"axis": (0, 1.0)}, ArgumentTypeError, "must be an integer or a tuple"),
            ({"axis": np.array(1)}, ArgumentTypeError, "must be an integer or a tuple"),
            (
                {"axis": 1, "scale": np.ones((2, 3, 4))},
                ArgumentError,
                "one value per row, so leave axis=1 out",
            ),
            ({"axis": (0, 1), "other": np.ones((3, 3, 4))}, ArgumentError, r"along axis=\(0, 1\)"),
            ({"axis": (1, 2), "weight": np.ones((4, 3))}, ArgumentError, r"whose lengths are \(3, 4\)"),
            ({"axis": 1, "weight": np.ones(4)}, RowFunctionError, r"reads x \(2, 3, 4\) as \(2, 4, 3\)"),
            ({"axis": 1, "out": (np.ones((2, 4, 3)), None, None)}, ArgumentError, r"needs \(2, 3, 4\)"),
        ],
    )
    def test_refusals(self, named, error, message):
        with pytest.raises(error, match=message):
            mixed(np.ones((2, 3, 4)), **{"other": 1.0, "weight": 1.0, "scale": 1.0} | named)


def test_only_a_function_that_knows_its_columns_needs_axes_in_their_order_in_memory(fake):
    x = fake.array((4, 8, 64))
    with fake.on(0):
        ops.layer_norm(x, axis=(-1, -2)), credit.grad(ops.softmax)(x, (2, 1), upstream=x)
        assert len(fake.launches) == 2
        credit.rowwise(lambda x: x.cumsum())(x, axis=(-1, -2))
        assert len(fake.launches) == 5


def test_explain_and_ptx_describe_the_call_that_runs():
    x = np.zeros((64, 256), np.float32)
    assert ops.rms_norm.schedule(x, axis=0) == ops.rms_norm.schedule(x.T)
    assert str(ops.rms_norm.explain(x, axis=0)) == str(ops.rms_norm.explain(x.T))
    assert str(ops.rms_norm.explain(x, axis=0)) != str(ops.rms_norm.explain(x.T.copy()))


def test_check_rowwise_passes_axis_on():
    function = credit.rowwise(lambda x, w: (x * w).sum())

    def reference(x, w, axis):
        return math.prod([x, w[:, None]]).sum(axis)

    arguments = In("N", 3), In("N")
    check_rowwise(
        function,
        reference,
        *arguments,
        keywords={"axis": 0},
        sizes={"N": [5, 40]},
        examples=2,
        dtypes=[np.float32],
        layouts="dense",
    )


@each_of(form for form in FORMS.values() if not form.is_pipelined and form.of != "group_norm")
def test_every_op_along_the_first_axis(form):
    sample = form.sample(24)
    with numpy_route():
        results = form({name: each.T.copy() for name, each in sample.items()}, axis=0)
    form.check([each.T for each in results], form.expected(sample))


@pytest.mark.gpu
@pytest.mark.parametrize("library", ["torch", "cupy", "numba"])
def test_each_library_allocates_in_any_order_when_cold_and_warm(library):
    module = cuda if library == "numba" else pytest.importorskip(library)
    to_gpu, to_host = {
        "torch": (lambda x: module.from_numpy(x).cuda(), lambda x: x.cpu().numpy()),
        "cupy": (lambda x: module.asarray(x), lambda x: x.get()),
        "numba": (cuda.to_device, lambda x: x.copy_to_host()),
    }[library]
    for axis in (1, 1, (0, 2), (0, 2)):
        x = np.asfortranarray(RNG.standard_normal((64, 150, 33), np.float32))
        y = ops.softmax(to_gpu(x), axis)
        assert describe("y", y).order == "F"
        assert_close(to_host(y), special.softmax(x.astype(np.float64), axis))
