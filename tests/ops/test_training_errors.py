"""Bad arguments are named, before anything is written."""

import copy
import inspect
import pickle

import numpy as np
import pytest

import credit_numba as credit
from credit_numba import ops
from credit_numba.errors import ArgumentError, ArgumentTypeError, RowFunctionError
from credit_numba.ops.references import WORKLOADS, sample_arguments
from tests.support.routes import without_kernels  # noqa: F401
from tests.support.training_ops import sample


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


@pytest.mark.parametrize(
    ("name", "changes", "error", "message"),
    [
        ("softmax", {"axis": 2}, ArgumentError, "axis is 2, but the array has 2 axes"),
        ("log_softmax", {"axis": 0.5}, ArgumentTypeError, "axis"),
        ("logsumexp", {"axis": None}, ArgumentTypeError, "axis"),
        ("softmax", {"x": 1.0}, ArgumentTypeError, "is a row"),
        ("logsumexp", {"x": ones(3, 0)}, ArgumentError, "width 0"),
        ("layer_norm", {"weight": ones(7)}, ArgumentError, r"weight has shape \(7,\)"),
        ("layer_norm", {"bias": ones(2, 3, 8)}, ArgumentError, "bias has shape"),
        ("layer_norm", {"weight": "ones"}, ArgumentTypeError, "weight is 'ones'"),
        ("layer_norm", {"eps": -1.0}, ArgumentError, "eps is -1.0"),
        ("layer_norm", {"eps": np.nan}, ArgumentError, "eps is nan"),
        ("layer_norm", {"eps": ones(8)}, ArgumentError, r"eps has shape \(8,\)"),
        ("rms_norm", {"eps": None}, ArgumentTypeError, "eps is None"),
        ("rms_norm", {"residual": ones(4, 8)}, ArgumentError, "residual has shape"),
        ("rms_norm", {"residual": True}, ArgumentTypeError, "residual is True"),
        ("cross_entropy", {"target": ones(8, dtype=int)}, ArgumentError, r"it needs \(3,\)"),
        ("cross_entropy", {"target": ones(3)}, ArgumentError, "pass integer classes"),
        ("cross_entropy", {"target": ones(3, dtype=bool)}, ArgumentTypeError, "pass integers"),
        ("cross_entropy", {"target": 8}, ArgumentError, "target holds 8"),
        ("cross_entropy", {"weight": ones(3)}, ArgumentError, "one value per class"),
        ("cross_entropy", {"ignore_index": None}, ArgumentTypeError, "ignore_index is None"),
        ("cross_entropy", {"reduction": "batchmean"}, ArgumentError, "'none', 'mean', 'sum'"),
        ("cross_entropy", {"label_smoothing": 1.5}, ArgumentError, "from 0 to 1"),
        ("cross_entropy", {"softcap": 0}, ArgumentError, "softcap is 0; it must be finite, and above 0"),
        ("cross_entropy", {"z_loss": -1}, ArgumentError, "z_loss is -1"),
        ("cross_entropy", {"z_loss": ones(3)}, ArgumentError, r"z_loss has shape \(3,\)"),
        ("cross_entropy", {"logits": None}, ArgumentTypeError, "logits is None"),
        ("logprob_entropy", {"index": ones(3)}, ArgumentTypeError, "pass integers"),
        ("logprob_entropy", {"index": np.array([0, 8, 1])}, ArgumentError, "index holds 8"),
        ("logprob_entropy", {"temperature": 0.0}, ArgumentError, "temperature is 0.0"),
        ("logprob_entropy", {"temperature": ones(8)}, ArgumentError, r"temperature has shape \(8,\)"),
        ("kl_div", {"teacher": ones(3, 7)}, ArgumentError, "do not broadcast"),
        ("kl_div", {"teacher": 1.0}, ArgumentTypeError, "teacher is 1.0"),
        ("kl_div", {"temperature": np.inf}, ArgumentError, "temperature is inf"),
        ("jsd", {"beta": -0.1}, ArgumentError, "beta is -0.1"),
        ("jsd", {"reduction": None}, ArgumentError, "reduction is None"),
        ("pearson", {"y": ones(3, 7)}, ArgumentError, "do not broadcast"),
        ("pearson", {"y": None}, ArgumentTypeError, "y is None"),
        ("softmax", {"x": None}, ArgumentTypeError, "x is None"),
        ("rms_norm", {"weight": [8]}, ArgumentError, "normalized_shape"),
        ("layer_norm", {"weight": [8]}, ArgumentError, "normalized_shape"),
        ("group_norm", {"x": ones(4)}, ArgumentTypeError, r"\[batch, channels, ...\]"),
        ("group_norm", {"x": ones(3, 4, 8, dtype=int)}, ArgumentTypeError, "pass floats"),
        ("group_norm", {"groups": 3}, ArgumentError, "a divisor of the 4 channels"),
        ("group_norm", {"groups": 0}, ArgumentError, "groups is 0"),
        ("group_norm", {"groups": 2.0}, ArgumentTypeError, "groups"),
        ("group_norm", {"bias": ones(2)}, ArgumentError, "one value per channel"),
        ("group_norm", {"eps": ones(1)}, ArgumentTypeError, "pass a number"),
        ("group_norm", {"activation": "relu"}, ArgumentError, "None, 'silu'"),
        ("quantize_rows", {"dtype": "int4"}, ArgumentError, '"int8" or "float8_e4m3fn"'),
    ],
)
def test_bad_arguments(name, changes, error, message):
    with pytest.raises(error, match=message):
        getattr(ops, name)(**sample(name, (3, 8)) | changes)


@pytest.mark.parametrize("norm", [ops.layer_norm, ops.rms_norm])
@pytest.mark.parametrize("following", [(), (ones(2),)])
@pytest.mark.parametrize(
    "shape", [2, np.int64(2), np.array(2), (2,), [2], [2, 2], [3, 2, 2], (2, 2)], ids=repr
)
def test_pytorchs_argument_order_is_refused(norm, shape, following):
    with pytest.raises(ArgumentError, match=r"normalized_shape.* layer_norm\(x, weight, bias, eps\)"):
        norm(ones(3, 2, 2), shape, *following)


@pytest.mark.parametrize("norm", [ops.layer_norm, ops.rms_norm])
def test_pytorchs_argument_order_inside_a_row_function_and_at_width_1(norm):
    x = sample("softmax", (3, 8))["x"]
    passed_on = credit.rowwise(lambda x, weight: norm(x + 1, weight))
    np.testing.assert_array_equal(passed_on(x, 8.0), 2 * passed_on(x, 4))
    for call in (
        lambda: passed_on(x, 8),
        lambda: credit.rowwise(lambda x: norm(x, len(x)))(x),
        lambda: credit.rowwise(lambda x: norm(x, x.shape))(x),
        lambda: norm(ones(3, 1), 1, ones(1)),
    ):
        with pytest.raises(ArgumentError, match="normalized_shape"):
            call()


def read_only(array):
    view = array.view()
    view.flags.writeable = False
    return view


def broadcast_row(array):
    return np.lib.stride_tricks.as_strided(array, strides=(0, array.strides[1]))


@pytest.mark.parametrize(
    ("make_out", "error", "message"),
    [
        (lambda x, dy, w, spare: (spare,), ArgumentError, "1 entries for 2 results"),
        (lambda x, dy, w, spare: spare[:2], ArgumentError, r"the result needs \(3, 8\)"),
        (lambda x, dy, w, spare: spare.view(np.int32), ArgumentTypeError, "the result needs float32"),
        (lambda x, dy, w, spare: (spare, 1.0), ArgumentTypeError, r"out\[1\] is a float"),
        (lambda x, dy, w, spare: read_only(spare), ArgumentError, "read-only"),
        (lambda x, dy, w, spare: broadcast_row(spare), ArgumentError, "share memory"),
        (lambda x, dy, w, spare: x[::-1], ArgumentError, "out overlaps x"),
        (lambda x, dy, w, spare: (dy, w), ArgumentError, r"out\[1\] overlaps weight"),
        (lambda x, dy, w, spare: (spare, spare[1]), ArgumentError, r"out\[1\] overlaps out\[0\]"),
        (lambda x, dy, w, spare: (dy, spare.reshape(-1)[:16:2]), ArgumentError, "must be dense"),
    ],
)
def test_bad_out(make_out, error, message):
    arrays = x, dy, weight, _ = ones(3, 8), ones(3, 8), ones(8), ones(3, 8)
    with pytest.raises(error, match=message):
        credit.grad(ops.rms_norm, ("x", "weight"))(x, weight, upstream=dy, out=make_out(*arrays))
    assert all((array == 1).all() for array in arrays)


@pytest.mark.parametrize("name", [name for name in WORKLOADS if name != "quantize_rows"])
def test_none_for_an_array_or_a_number(name):
    op = getattr(ops, name)
    given = inspect.signature(op).bind(*sample_arguments(name, (3, 8), np.float32)).arguments
    for parameter in inspect.signature(op).parameters:
        with pytest.raises(ArgumentTypeError, match=f"^{parameter} is None"):
            op(**given | {parameter: None})


def test_a_ufunc_is_no_row_function():
    with pytest.raises(ArgumentTypeError, match=r"lambda x: np\.exp\(x\)"):
        credit.rowwise(np.exp)


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested")
@pytest.mark.parametrize("layout", ["strided", "jagged"])
@pytest.mark.parametrize("is_tracked", [False, True])
def test_a_nested_tensor(layout, is_tracked):
    torch = pytest.importorskip("torch")
    parts = [torch.ones(2, 8), torch.ones(3, 8)]
    x = torch.nested.nested_tensor(parts, layout=getattr(torch, layout), requires_grad=is_tracked)
    with pytest.raises(ArgumentTypeError, match="x is a nested tensor"):
        ops.softmax(x)


def test_one_array_for_two_rows_is_refused():
    with pytest.raises(ArgumentError, match="pass a tuple"):
        ops.rms_norm(ones(3, 8), residual=ones(3, 8), out=ones(3, 8))


def test_group_norm_refuses_to_overwrite_what_its_gradient_reads_again():
    x, dy = ones(2, 4, 3), ones(2, 4, 3)
    with pytest.raises(ArgumentError, match="reads twice"):
        credit.grad(ops.group_norm, ("x", "weight"))(x, 2, ones(4), upstream=dy, out=dy)
    assert (dy == 1).all()


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda x: ops.cross_entropy(x, 0), 'reduction="none"'),
        (lambda x: credit.grad(ops.cross_entropy)(x, 0), 'reduction="none"'),
        (lambda x: ops.softmax(x, out=x), "takes no `out`"),
        (lambda x: ops.softmax(x, axis=1), "axis is 1"),
        (lambda x: ops.group_norm(x, 1), "use layer_norm"),
        (lambda x: x.astype("float8_e4m3fn") * 2, "cast to it last"),
    ],
)
def test_what_a_body_cannot_ask_of_an_op(body, message):
    with pytest.raises(RowFunctionError, match=message):
        credit.rowwise(body)(ones(3, 8))


@pytest.mark.parametrize("name", ops.__all__)
def test_a_model_that_holds_an_op_can_be_copied_and_saved(name):
    op = getattr(ops, name)
    assert copy.deepcopy(op) is op
    assert pickle.loads(pickle.dumps(op)) is op
