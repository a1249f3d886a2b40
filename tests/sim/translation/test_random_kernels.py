"""Random kernels give the same results in the simulator as compiled: for the CPU, or on a GPU."""

import math

import numba
import numpy as np
import pytest
from hypothesis import given, settings
from numba import cuda

import credit_numba as credit
from tests.sim.translation.random_kernels import FLOATS, INPUTS, INTEGERS, MOST_RESULTS, sources

THREADS = 96


def column(name, random):
    if name == "bool":
        return random.random(THREADS) < 0.5
    if name in FLOATS:
        special = [0, -0.0, 0.5, 2.5, np.inf, np.nan]
        values = random.normal(size=THREADS) * 10.0 ** random.integers(-2, 12, THREADS)
    else:
        info = np.iinfo(name)
        special = [0, 1, 2, info.max, info.min, -1 if info.min else 3]
        values = random.integers(info.min, info.max, THREADS, name) >> random.integers(
            0, info.bits, THREADS, name
        )
    values[: 4 * len(special)] = special * 4
    return random.permutation(values.astype(name))


def function_of(source):
    namespace = {name: getattr(numba, name) for name in INTEGERS + FLOATS} | {"math": math}
    exec(source, namespace)
    return namespace["compute"]


def results(run):
    random = np.random.default_rng(0)
    whole, real = np.zeros((THREADS, MOST_RESULTS), np.int64), np.zeros((THREADS, MOST_RESULTS))
    run(tuple(column(name, random) for name in INPUTS), whole, real)
    return whole, real


def launched(source):
    compute = credit.jit(function_of(source), device=True)

    @credit.jit(cache=False)
    def kernel(inputs, whole, real):
        compute(inputs, whole, real, cuda.grid(1))

    return results(kernel[1, THREADS])


def on_the_cpu(source):
    compute = numba.njit(function_of(source), error_model="numpy")
    return results(lambda *arguments: [compute(*arguments, i) for i in range(THREADS)])


def check(source, oracle):
    with credit.simulate():
        simulated = launched(source)
    for ours, theirs in zip(simulated, oracle(source), strict=True):
        np.testing.assert_array_equal(ours, theirs, source)


@settings(max_examples=3)
@given(sources)
def test_the_simulator_agrees_with_numbas_cpu_target(source):
    check(source, on_the_cpu)


@pytest.mark.gpu
@settings(max_examples=20)
@given(sources)
def test_the_simulator_agrees_with_the_gpu(source):
    check(source, launched)
