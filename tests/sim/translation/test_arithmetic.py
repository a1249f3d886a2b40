"""Values that depend on the types that Numba infers."""

import cmath
import math
import sys

import ml_dtypes
import numpy as np
import pytest
from numba import cuda, float32, int8, int32, uint8, uint64
from numba.cuda import bf16

import credit_numba as credit


def test_integers_and_bools(run):
    @credit.jit
    def compute(x, out):
        i = cuda.grid(1) + 1
        out[0] = (x[0] > 0) + (x[1] > 0)
        h = uint64(1)
        for turn in range(3):
            h = h * uint64(2654435761) + uint64(turn)
        out[1] = h % uint64(1000)
        out[2] = cuda.clz(cuda.threadIdx.x)
        out[3] = cuda.clz(i)
        out[4] = 1 if ~(i > 0) else 0
        out[5] = 7 // (i - 1) + 7 % (i - 1)
        out[6] = -uint8(i)
        out[7] = cuda.popc(int8(-i))
        out[8] = (2 * i) ** -1 + (-i) ** -3

    out = np.zeros(9, np.int64)
    run(compute, 1, 1, np.ones(2, np.float32), out)
    h = ((2654435761 * 2654435761 + 1) * 2654435761 + 2) % 2**64
    assert out.tolist() == [2, h % 1000, 32, 63, 0, 0, 255, 8, -1]


def test_a_product_of_literals_and_counters_wraps():
    @credit.jit
    def mix(out):
        h = 1
        for i in range(3):
            h = h * 2654435761 + i
        out[0] = h % 1000

    with credit.simulate():
        mix[1, 1](out := np.zeros(1, np.int64))
    assert out[0] == 316


def test_floats(run):
    @credit.jit
    def compute(x, n, out):
        out[0] = float32(n) + 1
        out[1] = round(float32(-0.35), 1)
        out[2] = x[0] * (cuda.threadIdx.x + 3)
        s = 0.0
        if cuda.threadIdx.x == 0:
            s = x[0]
        out[3] = s * x[0]
        out[4] = max(x[1], x[0])
        out[5] = float32(2**60 + 2**36 + n // n)
        out[6] = round(2.5 + x[0] - x[0])
        out[7] = n / (n - n)

    x, out = np.array([0.1, np.nan], np.float32), np.zeros(8)
    run(compute, 1, 1, x, 2**31, out)
    tenth = float(x[0])
    expected = [2**31 + 1, np.float32(-0.3), tenth * 3, tenth * tenth, tenth, 2**60 + 2**37, 2, math.inf]
    assert out.tolist() == expected


def test_integer_powers(run):
    @credit.jit
    def compute(x, n, out):
        largest, three, zero, one = x
        out[0], out[1], out[2] = int32(largest) ** 2, three**39, three ** n[0]
        out[3], out[4] = pow(int8(-three), uint8(n[0])), uint64(three) ** uint64(n[0] + 1) // uint64(2)
        out[5] = three
        out[5] **= n[0]
        out[6], out[7], out[8], out[9] = three**-1, (-one) ** -n[0], (-one) ** n[1], zero**zero
        out[10] = zero ** -n[0]

    def kept(power):
        """Numba returns it from a conditional expression with a float, which Python 3.12 splits in two."""
        return power if sys.version_info >= (3, 12) else int(float(power))

    out = np.zeros(11, np.int64)
    run(compute, 1, 1, np.array([2**31 - 1, 3, 0, 1]), np.array([39, 70_001], np.int32), out)
    large = [kept((2**31 - 1) ** 2), kept(3**39), kept(3**39), kept(-(3**39)), kept(3**40) // 2, kept(3**39)]
    assert out.tolist() == [*large, 0, -1, -1, 1, -(2**63)]


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_complex_numbers_have_numbas_special_values(run, dtype):
    @credit.jit
    def compute(z, out):
        zero, imaginary, large, unknown = z
        out[0], out[1], out[2] = zero**-1, imaginary**imaginary, unknown**zero
        out[3], out[4] = cmath.exp(large), cmath.cosh(large)
        out[5], out[6], out[7] = np.tanh(large), np.sinh(large), np.cos(unknown)
        out[8] = imaginary**3 / cmath.sqrt(imaginary)

    run(compute, 1, 1, np.array([0, 2j, 1000, math.nan], dtype), out := np.ones(9, dtype))
    overflow, nans = complex(math.inf, math.nan), complex(math.nan, math.nan)
    expected = np.array([overflow, 0, 1, overflow, overflow, nans, overflow, nans], dtype)
    np.testing.assert_array_equal([out[:8].real, out[:8].imag], [expected.real, expected.imag])
    np.testing.assert_allclose(out[8], -4 - 4j, rtol=8 * np.finfo(dtype).eps)


def test_a_remainder_comes_from_the_rounded_quotient(run):
    @credit.jit
    def compute(x, y, out):
        i = cuda.threadIdx.x
        out[0, i], out[1, i] = x[i] % y[i], x[i] // y[i]

    x, y = np.array([[2**30, -(2**30), 7.5, -1], [3, 3, -2, 0.1]], np.float32)
    run(compute, 1, 4, x, y, out := np.zeros((2, 4), np.float32))
    third = int(np.float32(2**30 / 3))
    assert out[:, :2].tolist() == [[2**30 - 3 * third + 3, 3 * third - 2**30], [third, -third]]
    np.testing.assert_array_equal(out[::-1, 2:], np.divmod(x[2:], y[2:]))


@pytest.mark.parametrize(("arch", "expected"), [("sm_90", math.nan), ("sm_100", 2)])
def test_a_remainder_by_infinity_depends_on_the_compiler(arch, expected):
    @credit.jit
    def compute(x):
        x[0] %= x[1]

    x = np.array([2, math.inf])
    assert ("testp.infinite" in compute.ptx(x, arch=arch)) == (expected == 2)
    with credit.simulate(arch=arch):
        compute[1, 1](x)
    np.testing.assert_equal(x[0], expected)


def test_special_values(run):
    @credit.jit
    def compute(x, out):
        zero = x[0]
        out[0], out[1] = (-1 / zero) ** 0.5, math.pow(-zero, 0.5)
        out[2], out[3] = max(zero, -zero), min(-zero, zero)
        out[4] = round(zero - 3, -1)
        out[5] = cmath.log(zero).real
        out[6] = float32(zero + 0.1) in (0.1, 0.2)
        out[7] = math.gamma(zero - 1e-320)
        out[8] = math.pow(float32(zero - 1), int32(zero + 2**24 + 1))

    run(compute, 1, 1, np.zeros(1), out := np.ones(9))
    expected = [math.inf, 0, 0, -0.0, 0, -math.inf, 0, -math.inf, -1]
    assert out.tobytes() == np.array(expected).tobytes()


def test_bits_limits_and_addresses(run):
    @credit.jit
    def compute(bits, times, out):
        out[0] = bits[0].view(np.float64)
        out[1], out[2] = np.iinfo(np.int16).max, np.finfo(np.float32).eps
        out[3] = np.int64(times[0]) + int(times[0])
        out[4] = out[2:].ctypes.data - out.ctypes.data
        out[5] = slice(None, 5).start + slice(None, 5).step

    run(compute, 1, 1, np.array([1.5]).view(np.int64), np.array([7], "m8[s]"), out := np.zeros(6))
    assert out.tolist() == [1.5, 32767, 2**-23, 14, 16, 1]


def test_a_complex_division_by_zero_is_always_an_error():
    @credit.jit
    def divide(x):
        x[0] = 1 / x[0]

    with credit.simulate(), pytest.raises(ZeroDivisionError):
        divide[1, 1](np.zeros(1, np.complex64))


def test_an_endless_loop_is_reported_at_the_users_line_and_not_inside_a_power():
    @credit.jit
    def spin(x):
        value = x[0]
        while value**60_000 < 1:
            pass

    with credit.simulate(max_polls=100), pytest.raises(credit.DeadlockError, match=r"spins\n.*, in spin\n"):
        spin[1, 1](np.zeros(1))


def test_a_float_that_an_integer_cannot_hold():
    @credit.jit
    def store(x, narrow, wide):
        for i in range(len(x)):
            narrow[i], wide[i] = x[i], x[i]

    narrow, wide = np.zeros(3, np.int8), np.zeros(3, np.int32)
    with credit.simulate():
        store[1, 1](np.array([300.5, 1e20, -1e20]), narrow, wide)
    assert (narrow.tolist(), wide.tolist()) == ([44, -1, 0], [300, 2**31 - 1, -(2**31)])


@pytest.mark.parametrize("is_power", [False, True])
def test_debug_makes_division_by_zero_an_error(is_power):
    @credit.jit(debug=True, opt=False)
    def divide(x):
        x[0] = x[0] ** -1 if is_power else 1 // x[0]

    with credit.simulate(), pytest.raises(ZeroDivisionError):
        divide[1, 1](np.zeros(1, np.int32))


def test_fastmath_never_checks_a_float32_divisor(run):
    @credit.jit(debug=True, opt=False, fastmath=True)
    def divide(x):
        x[0] = x[0] / x[1]

    run(divide, 1, 1, x := np.array([1, 0], np.float32))
    assert x[0] == math.inf


def test_bfloat16(run):
    @credit.jit
    def compute(x, out):
        out[0] = x[0] + bf16.bfloat16(1)
        out[1] = bf16.hfma(x[1], x[1], x[1])
        out[2] = bf16.float32_to_bfloat16_ru(float32(257))
        out[3] = bf16.bfloat16_to_int32_rd(-x[1])
        out[4] = math.sqrt(x[0])
        out[5] = int32(x[1]) + (x[1] < x[0])

    out = np.zeros(6, np.float32)
    run(compute, 1, 1, np.array([256, 1.5], ml_dtypes.bfloat16), out)
    assert out.tolist() == [256, 3.75, 258, -2, 16, 2]


def test_a_collective_combines_in_numbas_types(run):
    @credit.jit(device=True)
    def combine(a, b):
        return (a > 0) + (b > 0)

    @credit.jit
    def count(x, out):
        out[cuda.threadIdx.x] = credit.warp.reduce(x[cuda.threadIdx.x], combine)

    out = np.zeros(2, np.int32)
    run(count, 1, 2, np.array([5, 9], np.int32), out)
    assert out.tolist() == [2, 2]
