"""What a report names, and what is not reported."""

import re

import numpy as np
import pytest
from numba import cuda, int32

import credit_numba as credit
from credit_numba.errors import MemoryAccessError


@cuda.jit(device=True)
def put(array, index, value):
    array[index] = value


@cuda.jit(device=True)
def put_two(array, index):
    put(array, index, 2)


def test_a_race_in_a_helper_names_the_calls():
    @credit.jit
    def cross(x):
        t = cuda.threadIdx.x
        put(x, t, 1)
        put_two(x, 1 - t)

    for seed in range(20):
        with credit.simulate(seed), pytest.raises(credit.RaceError) as caught:
            cross[1, 2](np.zeros(2))
        for line in ("array[index] = value", "put(x, t, 1)", "put(array, index, 2)", "put_two(x, 1 - t)"):
            assert line in str(caught.value)


def test_an_exchange_initialises_shared_memory_unless_its_result_is_used():
    @credit.jit
    def exchange(out, keep):
        cell = cuda.shared.array(1, int32)
        if keep:
            out[0] = cuda.atomic.exch(cell, 0, 7)
        else:
            cuda.atomic.exch(cell, 0, 7)
            out[0] = cell[0]

    out = np.zeros(1)
    with credit.simulate():
        exchange[1, 1](out, False)
        assert out[0] == 7
        with pytest.raises(MemoryAccessError, match="uninitialised"):
            exchange[1, 1](out, True)


def uses_an_atomic(x):
    cuda.atomic.add(x, 9, 1)


def sums_a_whole_array(x):
    x[0] = cuda.shared.array(2, int32).sum()


def waits_on_no_mbarrier(x):
    credit.mbarrier.wait(cuda.shared.array(1, np.uint64), 0, 0)


def shuffles_outside_its_mask(x):
    cuda.shfl_sync(2, 1, 1)


@pytest.mark.parametrize(
    "function", [uses_an_atomic, sums_a_whole_array, waits_on_no_mbarrier, shuffles_outside_its_mask]
)
def test_a_fault_found_in_any_of_the_simulators_folders_names_the_users_line(function):
    with credit.simulate(), pytest.raises(credit.CreditError) as caught:
        credit.jit(function)[1, 1](np.zeros(2, np.int32))
    places = re.findall(r"(\S+\.py):(\d+)", str(caught.value))
    assert set(places) == {(__file__, str(function.__code__.co_firstlineno + 1))}
