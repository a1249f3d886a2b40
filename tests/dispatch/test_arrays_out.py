"""Every op, and every gradient, checks each array in `out=` before it writes any."""

import numpy as np
import pytest

import credit_numba as credit
from credit_numba import ops
from credit_numba.kernel.nested import leaves
from credit_numba.ops.references import sample_arguments
from credit_numba.rowwise.op import Op
from credit_numba.rowwise.runtime.op_impl import impl
from tests.cases.forms import FORMS
from tests.support.routes import without_kernels  # noqa: F401
from tests.support.training_ops import TRAINING_OPS, sample, variables

SHAPE = (3, 8)
ROW_OPS = [name for name in ops.__all__ if isinstance(getattr(ops, name), Op)]


def call_of(name):
    op = getattr(ops, plain := name.removeprefix("grad of "))
    if (like := plain.removesuffix("_with_grad")) in TRAINING_OPS:
        arguments = sample(like, SHAPE)
    elif (form := FORMS[plain]).selects:
        arguments = form.named(form.sample(SHAPE[1]))
    else:
        arguments = dict(
            zip(impl(op).signature.parameters, sample_arguments(plain, SHAPE, np.float32), strict=False)
        )
    if name == plain:
        return op, arguments
    values = op(**arguments)
    upstream = tuple(map(np.ones_like, values)) if isinstance(values, tuple) else np.ones_like(values)
    return credit.grad(op, variables(plain, arguments)), arguments | {"upstream": upstream}


def wrong_arrays(result):
    shape, dtype = result.shape, result.dtype
    yield np.zeros((1, *shape), dtype), "has shape"
    yield np.zeros(shape, np.float64), "has dtype float64"
    yield np.broadcast_to(np.zeros(shape, dtype), shape), "is read-only"
    yield 0.0, "is a float"
    if dtype.itemsize > 1:
        yield np.zeros(shape, dtype.newbyteorder()), "has the other byte order; the result needs"
    if result.size > 1:
        yield (
            np.lib.stride_tricks.as_strided(np.zeros(1, dtype), shape, (0,) * len(shape)),
            "has elements that share",
        )


@pytest.fixture(params=[*ROW_OPS, *(f"grad of {name}" for name in TRAINING_OPS)])
def call(request):
    op, arguments = call_of(request.param)
    return op, arguments, list(leaves(op(**arguments)))


def test_each_result_goes_to_its_array(call):
    op, arguments, expected = call
    out = tuple(np.zeros_like(each, order="F") for each in expected)
    for result, given, wanted in zip(leaves(op(**arguments, out=out)), out, expected, strict=True):
        assert result is given
        np.testing.assert_array_equal(result, wanted)


def test_a_wrong_array_is_named_and_nothing_is_written(call):
    op, arguments, expected = call
    blanks = [np.zeros_like(each) for each in expected]
    for at, result in enumerate(expected):
        for wrong, message in wrong_arrays(result):
            with pytest.raises(credit.CreditError, match=rf"out\[{at}\] {message}"):
                op(**arguments, out=(*blanks[:at], wrong, *blanks[at + 1 :]))
    assert not any(each.any() for each in blanks)


def test_a_partial_overlap_with_any_argument_is_refused(call):
    op, arguments, expected = call
    for name, array in arguments.items():
        for at, result in enumerate(expected if isinstance(array, np.ndarray) else ()):
            # The result starts on the argument's last element, or its last two.
            memory, out = np.zeros(array.nbytes + result.nbytes + 8, np.uint8), [None] * len(expected)
            moved = np.ndarray(array.shape, array.dtype, memory)
            moved[...] = array
            start = array.nbytes - max(array.itemsize, result.itemsize)
            out[at] = np.ndarray(result.shape, result.dtype, memory, start)
            with pytest.raises(credit.CreditError, match=rf"out\[{at}\] overlaps {name}"):
                op(**arguments | {name: moved}, out=tuple(out))


def test_replacing_an_argument_is_right_or_refused(call):
    op, arguments, expected = call
    for name, array in arguments.items():
        for at, result in enumerate(expected if isinstance(array, np.ndarray) else ()):
            if (array.shape, array.dtype) == (result.shape, result.dtype):
                out = [None] * len(expected)
                out[at] = array.copy()
                try:
                    results = op(**arguments | {name: out[at]}, out=tuple(out))
                except credit.CreditError as error:
                    assert "overlaps" in str(error)
                    np.testing.assert_array_equal(out[at], array)
                else:
                    np.testing.assert_equal(list(leaves(results)), expected)
