"""Host arrays as users have them, through each way in."""

import numpy as np
import pytest
from numba import cuda

import credit_numba as credit
from credit_numba import ops, sync
from credit_numba.errors import ArgumentError, ArgumentTypeError
from credit_numba.kernel.buffer import aligned_empty
from tests.support.compare import BFLOAT16
from tests.support.lenders import Lender, OldLender, StandardLender
from tests.support.pipelined import attention_case, conv_case, mlp_case
from tests.support.routes import numpy_route
from tests.sync.kernels import BLOCK, double, poison, whole_numbers

X = whole_numbers((1, 2))
centre = credit.rowwise(lambda x: x - x.min())
square = credit.rowwise(lambda x: x * x)


@credit.jit
def copy(x, y):
    y[cuda.grid(2)] = x[cuda.grid(2)]


def doubling():
    return sync.Pipeline([sync.Stage(double, ["x", "y", "delay"], tiles=(1, 2), block=BLOCK)])


class Subclass(np.ndarray):
    pass


def shifted(array, nbytes):
    memory = aligned_empty((array.nbytes + nbytes,), np.dtype(np.uint8))
    moved = np.ndarray(array.shape, array.dtype, memory, nbytes)
    moved[...] = array
    return moved


def read_only(array):
    return np.lib.stride_tricks.as_strided(array, writeable=False)


IN_PLACE = {
    "Fortran": np.asfortranarray,
    "reversed": lambda x: np.flip(np.flip(x).copy()),
    "every other": lambda x: np.repeat(x, 2, -1)[..., ::2],
    "with gaps": lambda x: np.concatenate([x, x], -1)[..., : x.shape[-1]],
    "one element in": lambda x: shifted(x, x.itemsize),
    "read-only": read_only,
    "subclass": lambda x: x.view(Subclass),
    "DLPack": lambda x: Lender(np.asfortranarray(x)),
    "DLPack before 1.0": OldLender,
}
COPIED = {
    "big-endian": lambda x: x.astype(x.dtype.newbyteorder()),
    "misaligned": lambda x: shifted(x, 1),
    "list": list,
}
FORMS = IN_PLACE | COPIED
OF_ROWS = FORMS | {
    "nested list": np.ndarray.tolist,
    "integers": lambda x: x.astype(np.int16),
    "axis of 1 with an odd stride": lambda x: np.lib.stride_tricks.as_strided(
        x, (1, *x.shape), (1, *x.strides)
    ),
}


def each(forms):
    return pytest.mark.parametrize("form", forms.values(), ids=forms)


@each(OF_ROWS)
def test_row_functions(backend, form):
    result = centre(form(X))
    assert type(result) is np.ndarray
    np.testing.assert_array_equal(result.reshape(X.shape), X - X.min(-1, keepdims=True))


@each(FORMS)
def test_gradients_and_group_norm(form):
    image, weight = X.reshape(1, 4, 2), X[0]
    with numpy_route():
        np.testing.assert_array_equal(credit.grad(square)(form(X), upstream=form(X + 1)), 2 * X * (X + 1))
        np.testing.assert_allclose(
            ops.group_norm(form(image), 2, form(weight)), ops.group_norm(image, 2, weight), rtol=1e-6
        )


@each(IN_PLACE)
def test_kernels_and_pipelines_read(backend, form):
    copy[1, X.shape](form(X), y := poison((1, 2)))
    np.testing.assert_array_equal(y, X)
    doubling()(x=form(X), y=y, delay=0)
    np.testing.assert_array_equal(y, 2 * X)


@each({name: form for name, form in IN_PLACE.items() if name not in ("read-only", "DLPack before 1.0")})
def test_kernels_and_out_write(backend, form):
    copy[1, X.shape](X, y := form(poison((1, 2))))
    np.testing.assert_array_equal(np.from_dlpack(y), X)
    assert square(y, out=y) is y
    np.testing.assert_array_equal(np.from_dlpack(y), X * X)


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (COPIED["big-endian"](X), r"x has the other byte order; pass x.astype"),
        (X.tolist(), "x is a list; pass a NumPy"),
        (np.ma.array(X), "x is a masked array"),
        (X.view("V4"), r"x has dtype \|V4, which Numba lacks"),
    ],
)
def test_what_kernels_and_pipelines_refuse(x, message):
    with pytest.raises(ArgumentTypeError, match=message):
        copy[1, X.shape](x, X.copy())
    with pytest.raises(ArgumentTypeError, match=message):
        doubling()(x=x, y=X.copy(), delay=0)


def test_a_pipeline_refuses_a_misaligned_array():
    with pytest.raises(ArgumentTypeError, match="x has elements that are not aligned to 4 bytes; pass an"):
        doubling()(x=shifted(X, 1), y=X.copy(), delay=0)


@pytest.mark.parametrize(
    "case", [mlp_case(3), attention_case(2, 3), conv_case(1, 2, 3)], ids=["mlp", "attention", "conv"]
)
@each(FORMS)
def test_pipelined_ops_take_any_host_layout(case, form):
    arrays = [array.astype(np.float16) for array in case.arrays]
    with numpy_route():
        expected = case._replace(arrays=arrays)()
        np.testing.assert_allclose(case._replace(arrays=map(form, arrays))(), expected, atol=2e-3)


def test_the_kernels_get_a_pipelined_ops_copies(backend):
    x, w1, w2 = (case := mlp_case(3)).arrays
    case.check(ops.mlp(shifted(x, 2), np.asfortranarray(w1), IN_PLACE["reversed"](w2)))


def test_a_zero_dimensional_array_is_one_value_for_all_rows(backend):
    scale = credit.rowwise(lambda x, factor: x * factor)
    for factor in (np.array(3, np.float32), Lender(np.array(3, np.float32))):
        np.testing.assert_array_equal(scale(X, factor), 3 * X)


def test_a_library_with_a_namespace_gets_its_own_kind_back(backend):
    quantized, scale = ops.quantize_rows(StandardLender(np.array([[1, -127]], np.float32)))
    assert (type(scale), scale.array.tolist()) == (StandardLender, [1])
    assert (type(quantized), quantized.tolist()) == (np.ndarray, [[1, -127]])  # it has no int8


def test_bfloat16_through_dlpack(backend):
    x = pytest.importorskip("torch").tensor(X).bfloat16()
    result = square(Lender(x[:, 1:]))
    assert (result.dtype, result.tolist()) == (BFLOAT16, (X * X)[:, 1:].tolist())


class Elsewhere(Lender):
    def __dlpack_device__(self):
        return 10, 0


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (Elsewhere(X), r"x cannot be read through DLPack \(its device is of type 10\); pass"),
        (Lender(X.astype(">f4")), "x cannot be read through DLPack .*byte order"),
        ([[1], [1, 2]], "x is a list that makes no array.*rows of equal length"),
    ],
)
def test_what_makes_no_array(x, message):
    with pytest.raises(ArgumentTypeError, match=message):
        ops.softmax(x)


@each({"read-only": read_only, "flagged": lambda x: Lender(read_only(x)), "unflagged": OldLender})
def test_read_only_arrays_are_never_written(backend, form):
    y = form(memory := X.copy())
    with pytest.raises(ArgumentError, match="out is read-only"):
        square(X, out=y)
    with pytest.raises(credit.CreditError, match=r"to y, which is read-only"):
        copy[1, X.shape](X + 1, y)
    np.testing.assert_array_equal(memory, X)
