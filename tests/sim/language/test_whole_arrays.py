"""What a kernel can do with a whole array, and that each element's access is still checked."""

import numpy as np
import pytest
from numba import cuda

import credit_numba as credit
from credit_numba.errors import ArgumentTypeError, OutOfBoundsError


def simulate(kernel, *arguments, threads=1, typed=True):
    with credit.simulate(typed=typed):
        kernel[1, threads](*arguments)


def test_flat_goes_in_c_order():
    @credit.jit
    def gather(x, out, extra):
        for position in range(len(x.flat) + extra):
            out.flat[position] = x.flat[position]

    x, out = np.arange(6.0).reshape(2, 3).T, np.zeros((2, 3))
    assert ".entry" in gather.ptx(x, out, 0)
    simulate(gather, x, out, 0)
    np.testing.assert_array_equal(out.ravel(), x.ravel())
    with pytest.raises(OutOfBoundsError, match=r"flat\[6\] is out of bounds for x"):
        simulate(gather, x, out, 1)


def test_ufuncs_write_their_output():
    @credit.jit
    def apply(x, out):
        np.sin(x, out[0])
        np.arctan2(x, 2.0, out[1])
        np.cos(0.0, out[2])
        np.greater(x, 1, out[3])

    x, out = np.arange(4.0), np.zeros((4, 4))
    assert ".entry" in apply.ptx(x, out)
    simulate(apply, x, out)
    np.testing.assert_array_equal(out, [np.sin(x), np.arctan2(x, 2), np.ones(4), x > 1])
    with pytest.raises(credit.RaceError, match=r"np\.sin\(x, out\[0\]\)"):
        simulate(apply, x, out, threads=2)


def test_a_ufunc_needs_an_output():
    with pytest.raises(ArgumentTypeError, match=r"np\.sin on x; pass an output array"):
        simulate(credit.jit(lambda x: np.sin(x)), np.ones(2), typed=False)


def test_summaries():
    @credit.jit
    def summarise(x, out):
        out[0], out[1], out[2], out[3] = x.sum(), np.sum(x), x.mean(), x.prod()
        out[4], out[5], out[6], out[7] = x.argmax(), x.any(), x.var(), x[:1].item()

    x, out = np.array([100, 120, 2], np.int8), np.zeros(8)
    assert ".entry" in summarise.ptx(x, out)
    simulate(summarise, x, out)
    np.testing.assert_allclose(out, [222, 222, 74, 24000, 1, 1, x.var(), 100])


def test_a_race_through_numpy_names_the_kernels_line():
    @credit.jit
    def total(x):
        x[cuda.threadIdx.x] = np.mean(x)

    with pytest.raises(credit.RaceError, match=r"read by .*\n.*, in total\n"):
        simulate(total, np.ones(2), threads=2)


def test_python_types_as_dtypes():
    @credit.jit
    def fill(out):
        reals, whole = cuda.local.array(1, float), cuda.shared.array(1, int)
        reals[0] = whole[0] = 1.5
        out[0], out[1] = reals[0], whole[0]

    out = np.zeros(2)
    simulate(fill, out, typed=False)
    np.testing.assert_array_equal(out, [1.5, 1])
    with pytest.raises(ArgumentTypeError, match="no arrays of"):
        simulate(credit.jit(lambda: cuda.local.array(1, object)), typed=False)
