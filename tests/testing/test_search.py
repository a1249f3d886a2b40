"""The cases of one check are drawn independently, so a few of them cover a lot."""

import pytest
from numba import cuda

import credit_numba as credit
from credit_numba.testing import In, Out, check_kernel


@credit.jit
def copy(x, out):
    i = cuda.grid(1)
    if i < len(x):
        out[i] = x[i]


@pytest.mark.parametrize("options", [{}, {"dtypes": "all", "layouts": "all", "values": "all"}])
def test_a_dropped_tail_is_found_on_every_seed(options):
    def rounded_down(n):
        return max(n // 256, 1), 256

    for seed in range(10):
        with pytest.raises(AssertionError, match="out is wrong"):
            check_kernel(copy, lambda x: x, In("n"), Out("n"), launch=rounded_down, seed=seed, **options)


@pytest.mark.parametrize("seed", range(5))
def test_most_cases_have_a_length_of_their_own(seed):
    def launch(n):
        return -(-n // 64), 64

    covered = check_kernel(copy, lambda x: x, In("n"), Out("n"), launch=launch, seed=seed, layouts="all")
    lengths = [case["sizes"]["n"] for case in covered.cases]
    assert len(lengths) == 30
    assert len(set(lengths)) >= 18
