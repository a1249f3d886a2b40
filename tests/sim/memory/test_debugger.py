"""Looking at memory from pdb is not an access."""

import io
import pdb
import sys

import numpy as np
import pytest
from numba import cuda, int32

import credit_numba as credit


def debugger(commands, transcript):
    return pdb.Pdb(stdin=io.StringIO(commands), stdout=transcript, nosigint=True, readrc=False)


def test_looking_at_other_threads_elements_is_no_race():
    transcript = io.StringIO()

    @credit.jit
    def reverse(out):
        tile = cuda.shared.array(4, int32)
        t = cuda.threadIdx.x
        if t == 1:
            debugger("p len([*tile]), len(out.flat), out.sum()\nc\n", transcript).set_trace()
        tile[t] = t
        cuda.syncthreads()
        out[t] = tile[3 - t]

    out, tracer = np.zeros(1000, np.int64), sys.gettrace()
    try:
        with credit.simulate():
            reverse[1, 4](out)
    finally:
        sys.settrace(tracer)
    assert "(4, 1000, 0)" in transcript.getvalue()
    np.testing.assert_array_equal(out[:4], [3, 2, 1, 0])


def test_arrays_can_be_read_after_a_failure():
    @credit.jit
    def overrun(x):
        tile = cuda.shared.array(1, int32)
        tile[0] = 7
        x[2] = 0

    with credit.simulate(), pytest.raises(IndexError) as caught:
        overrun[1, 1](np.arange(2))
    [names] = [entry.locals for entry in caught.traceback if entry.name == "overrun"]
    assert (names["tile"][0], names["x"][1]) == (7, 1)
    with pytest.raises(IndexError, match="out of bounds for x"):
        names["x"][2]
