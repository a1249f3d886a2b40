"""How a check matches its descriptions to what it runs."""

import numpy as np
import pytest
from numba import cuda

import credit_numba as credit
from credit_numba.errors import ArgumentError
from credit_numba.testing import In, Out, check_kernel, check_rowwise


@credit.jit
def copy(*arrays):
    for i in range(cuda.threadIdx.x, len(arrays[0]), cuda.blockDim.x):
        arrays[1][i] = arrays[0][i]


def test_a_kernel_with_star_arguments():
    check_kernel(copy, lambda x: x, In("n"), Out("n"), launch=(1, 4), examples=3)
    with pytest.raises(AssertionError, match=r"arrays\[1\] is off"):
        check_kernel(copy, lambda x: -x, In("n"), Out("n"), launch=(1, 4), examples=3)


def test_a_misspelt_size_is_refused():
    with pytest.raises(ArgumentError, match=r"sizes has 'N'.*the shapes have n"):
        check_kernel(copy, lambda x: x, In("n"), Out("n"), launch=(1, 4), sizes={"N": 5})
    with pytest.raises(ArgumentError, match="sizes has 'n'"):
        check_rowwise(credit.rowwise(lambda x: x.max()), lambda x: x.max(-1), sizes={"n": 5})


def test_a_size_that_only_a_function_names():
    x, out = In(lambda half: 2 * half), Out(lambda half: 2 * half)
    sizes = {"half": 3, "threads": [1, 4]}
    check_kernel(copy, lambda x: x, x, out, launch=lambda threads: (1, threads), sizes=sizes)


def test_every_kind_of_values_is_tried():
    @credit.rowwise
    def overflowing(x):
        return np.log(np.exp(x).sum())

    options = {"dtypes": "float32", "sizes": {"N": 3, ...: ()}, "schedule": credit.Schedule(1, 32)}
    for seed in range(3):
        with pytest.raises(AssertionError, match="inf") as caught:
            check_rowwise(overflowing, np.logaddexp.reduce, values="all", examples=1, seed=seed, **options)
        assert "'values': 'offset'" in caught.value.__notes__[-1]
