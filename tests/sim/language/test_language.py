"""Arithmetic, arrays and names, as Numba has them in kernels."""

import collections
import sys
import types

import ml_dtypes
import numba
import numpy as np
import pytest
from numba import cuda, float32, int8, int32, int64, njit, uint8, uint32, uint64
from numba.cuda import syncthreads
from numba.cuda.random import init_xoroshiro128p_states_cpu, xoroshiro128p_dtype, xoroshiro128p_next

import credit_numba as credit
from credit_numba.errors import ArgumentError, OutOfBoundsError


def integer_results(x, y, out):
    a, b = x[0], y[0]
    out[0] = a + b
    out[1] = a - b
    out[2] = a * b >> 3
    out[3] = a // 7
    out[4] = a % 7
    out[5] = (a << 9) ^ b
    out[6] = ~a
    out[7] = -a
    out[8] = uint8(a + 200)
    out[9] = int8(b)
    out[10] = np.int32(uint32(a) * uint32(2654435761))
    out[11] = (uint64(a) * uint64(6364136223846793005) + uint64(1)) >> uint64(33)
    out[12] = 1000 - a
    out[13] = int64(a) * -1000 >> 7
    out[14] = int32(float32(-7.9))


@pytest.mark.parametrize("kinds", ["i1 i1", "u1 u1", "i4 u2", "u4 u4", "i4 i4"])
def test_integers_widen_and_wrap_as_numbas_do(run, kinds):
    kernel, compiled = credit.jit(integer_results), njit(integer_results)
    left, right = map(np.iinfo, kinds.split())
    for a, b in [(left.max, right.max), (left.min + 1, right.max), (100, 101)]:
        x, y = np.array([a], left.dtype), np.array([b], right.dtype)
        out, expected = np.zeros((2, 15), np.int64)
        run(kernel, 1, 1, x, y, out)
        compiled(x, y, expected)
        np.testing.assert_array_equal(out, expected)


def test_a_float_literal_is_float64(run):
    @credit.jit
    def add(x, out):
        out[0] = x[0] + 1e-10
        out[1] = x[0] + float32(1e-10)
        out[2] = 1.0 / (len(x) - 1)

    out = np.zeros(3)
    run(add, 1, 1, np.ones(1, np.float32), out)
    np.testing.assert_array_equal(out, [1 + 1e-10, 1, np.inf])


def test_array_attributes_and_views(run):
    @credit.jit
    def inspect(x, out, flat):
        out[0], out[1], out[2], out[3] = x.ndim, x.size, len(x), x.strides[0]
        out[4] = x[-1, -2]
        out[5] = x[1][2]
        out[6] = x[::-1, 1:][0, 0]
        for value in x[:, 1]:
            out[7] += value
        out[8] = flat.reshape(2, 3)[1, 0]
        out[9] = flat.view(np.uint8)[4]
        out[10] = len(flat[4:100])
        out[11:] = 7

    x, out = np.arange(24, dtype=np.int32).reshape(3, 8)[::-1, ::2], np.zeros(13, np.int64)
    run(inspect, 1, 1, x, out, np.arange(6, dtype=np.int32))
    np.testing.assert_array_equal(out, [2, 12, 3, -32, 4, 12, 2, 30, 3, 1, 2, 7, 7])


def test_records_complex_numbers_and_named_tuples(run):
    Arguments = collections.namedtuple("Arguments", "points scale")

    @credit.jit
    def convert(arguments, out):
        t = cuda.threadIdx.x
        point = arguments.points[t]
        point.weight = point["count"] * arguments.scale
        out[t] = out[t] * 1j + point.weight

    points = np.array([(1, 0), (2, 0)], np.dtype([("count", "i2"), ("weight", "f8")], align=True))
    out = np.ones(2, np.complex64)
    run(convert, 1, 2, Arguments(points, 1.5), out)
    np.testing.assert_array_equal(points["weight"], [1.5, 3])
    np.testing.assert_array_equal(out, [1.5 + 1j, 3 + 1j])


@credit.jit
def copy(source, destination):
    i = cuda.grid(1)
    destination[i] = source[i]


def test_broadcast_source_of_bfloat16(run):
    out = np.zeros(8, ml_dtypes.bfloat16)
    run(copy, 1, 8, np.broadcast_to(ml_dtypes.bfloat16(1.5), 8), out)
    np.testing.assert_array_equal(out.astype(np.float32), 1.5)


def test_slice_assignment_copies_each_element():
    @credit.jit
    def spread(x, out):
        out[cuda.threadIdx.x, :] = x[::-1]

    out = np.zeros((2, 3))
    with credit.simulate(typed=False):  # Numba needs its runtime for this
        spread[1, 2](np.arange(3), out)
    np.testing.assert_array_equal(out, [[2, 1, 0]] * 2)


def test_arguments_that_overlap_are_one_memory():
    x = np.arange(17.0)
    with credit.simulate():
        copy[1, 8](x[:16:2], x[1::2])
        np.testing.assert_array_equal(x[1::2], x[:16:2])
        with pytest.raises(credit.RaceError):
            copy[1, 8](x[1:], x)
        with pytest.raises(credit.RaceError, match=r"(source\[\d\]|destination\[\d+\])"):
            copy[1, 8](x[:8][::-1], x)


def test_invalid_accesses():
    frozen = np.zeros(4)
    frozen.flags.writeable = False
    with credit.simulate():
        with pytest.raises(ArgumentError, match="destination, which is read-only"):
            copy[1, 4](np.ones(4), frozen)
        with pytest.raises(OutOfBoundsError, match=r"source, of shape \(0,\)"):
            copy[1, 1](np.ones(0), np.ones(4))


@credit.jit("int64(int64)", device=True)
def triangle(n):
    return 0 if n == 0 else n + triangle(n - 1)


@njit
def scaled(value, by=2):
    return value * by


@cuda.jit(device=True)
def neighbour(value):
    tile = cuda.shared.array(4, int64)
    tile[cuda.threadIdx.x] = value
    syncthreads()
    return tile[numba.cuda.threadIdx.x ^ 1]


@cuda.jit(device=True)
def apply(function, value):
    return function(value)


helpers = types.ModuleType("helpers")
helpers.neighbour = neighbour


def test_helpers_are_found_however_they_are_reached(run):
    enclosed = scaled

    @credit.jit
    def combine(out):
        t = cuda.threadIdx.x
        out[0, t] = helpers.neighbour(t)
        out[1, t] = enclosed(t, by=3) + scaled(t)
        out[2, t] = apply(scaled, t)

    out = np.zeros((3, 4), np.int64)
    run(combine, 1, 4, out)
    np.testing.assert_array_equal(out, [[1, 0, 3, 2], [0, 5, 10, 15], [0, 2, 4, 6]])
    assert sys.modules[__name__].cuda is numba.cuda


def test_recursion():
    @credit.jit
    def count(out):
        out[cuda.threadIdx.x] = triangle(cuda.threadIdx.x)

    out = np.zeros(5)
    with credit.simulate():
        count[1, 5](out)
    np.testing.assert_array_equal(out, [0, 1, 3, 6, 10])


def test_closures_of_one_definition_have_their_own_shared_arrays(run):
    def make(value):
        @cuda.jit(device=True)
        def filled(fill):
            tile = cuda.shared.array(1, int32)
            if fill:
                tile[0] = value
            return tile[0]

        return filled

    ones, twos = make(1), make(2)

    @credit.jit
    def both(out):
        for step in range(2):
            out[0], out[1] = ones(step == 0), twos(step == 0)

    out = np.zeros(2)
    run(both, 1, 1, out)
    np.testing.assert_array_equal(out, [1, 2])


def test_numbas_random_number_generator():
    @credit.jit
    def draw(states, out):
        for _ in range(3):
            out[cuda.threadIdx.x] = xoroshiro128p_next(states, cuda.threadIdx.x)

    states, out = np.zeros(2, xoroshiro128p_dtype), np.zeros(2, np.uint64)
    init_xoroshiro128p_states_cpu(states, 1, 0)
    on_host = states.copy()
    with credit.simulate():
        draw[1, 2](states, out)
    assert out.tolist() == [[xoroshiro128p_next(on_host, i) for _ in range(3)][-1] for i in range(2)]
