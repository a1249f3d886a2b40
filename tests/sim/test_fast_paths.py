"""What the simulator reuses for speed must not change what a kernel computes, or what is reported."""

import numpy as np
import pytest
from numba import cuda

import credit_numba as credit
from credit_numba.errors import RaceError


def test_a_helpers_access_names_the_call_that_made_it():
    @credit.jit(device=True)
    def put(x, i):
        x[i] = 1

    @credit.jit
    def kernel(x):
        put(x, cuda.threadIdx.x)
        put(x, 2)

    with pytest.raises(RaceError) as caught, credit.simulate():
        kernel[1, 2](np.zeros(3))
    assert str(caught.value).count("put(x, 2)") == 2


def test_a_field_may_have_the_name_of_a_summary():
    @credit.jit
    def kernel(records):
        records["sum"][0] = records.weight.sum()
        records[1].sum = 1

    records = np.array([(0, 2), (0, 3)], [("sum", "f4"), ("weight", "f4")])
    with credit.simulate():
        kernel[1, 1](records)
    assert records["sum"].tolist() == [5, 1]


@pytest.mark.parametrize("dtype", ["f4", [("weight", "f4")]])
def test_an_unknown_attribute_is_named(dtype):
    @credit.jit
    def kernel(x):
        x.tolist()

    with (
        pytest.raises(AttributeError, match="simulated kernels have no attribute 'tolist'"),
        credit.simulate(typed=False),
    ):
        kernel[1, 1](np.zeros(2, dtype))
