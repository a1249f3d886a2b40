"""Each supported NumPy function against NumPy itself, special values included."""

import collections
import math

import numpy as np
import pytest

import credit_numba as credit
from tests.support.compare import BFLOAT16

pytestmark = pytest.mark.usefixtures("assembled_once")
SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 3.5, 7.0, -0.3, 0.9, 20.25, np.inf, -np.inf, np.nan]
UNARY = """sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh arcsin arccos arctan
    arcsinh arccosh arctanh floor ceil trunc rint round absolute fabs negative positive square reciprocal sign
    signbit isnan isinf isfinite logical_not zeros_like ones_like copy"""
BINARY = """add subtract multiply divide hypot arctan2 copysign fmod remainder floor_divide maximum minimum
    fmax fmin logaddexp less less_equal greater greater_equal equal not_equal logical_and
    logical_or logical_xor"""
INTEGER = """add subtract multiply floor_divide remainder fmod maximum minimum fmax fmin bitwise_and
    bitwise_or bitwise_xor less equal logical_and"""
REDUCTIONS = "sum prod mean var std max min amax amin ptp any all argmax argmin count_nonzero"


def assert_agrees(function, *arrays, rtol=2e-6, **keywords):
    """`function` returns a dictionary, whose keys name a failure."""
    results = credit.rowwise(lambda a, b=None: tuple(function(a, b).values()))(*arrays, **keywords)
    for row in range(len(arrays[0])):
        with np.errstate(all="ignore"):
            expected = function(arrays[0][row], arrays[-1][row])
        for (name, wanted), result in zip(expected.items(), results, strict=True):
            assert result.dtype == np.asarray(wanted).dtype, name
            if result.dtype.kind == "f":
                np.testing.assert_allclose(result[row], wanted, rtol=rtol, atol=1e-37, err_msg=name)
            else:
                np.testing.assert_array_equal(result[row], wanted, err_msg=name)


def pairs(values, dtype):
    return [grid.reshape(1, -1).astype(dtype) for grid in np.meshgrid(values, values)]


@pytest.mark.parametrize(("dtype", "rtol"), [(np.float32, 3e-6), (np.float64, 1e-14)])
def test_unary_functions(backend, dtype, rtol):
    x = np.array([SPECIAL[:-1]], dtype), np.array([SPECIAL[1:]], dtype)
    assert_agrees(
        lambda a, _: {name: getattr(np, name)(a) for name in UNARY.split()}, np.vstack(x), rtol=rtol
    )


@pytest.mark.parametrize(("dtype", "rtol"), [(np.float32, 3e-6), (np.float64, 1e-14)])
def test_binary_functions(backend, dtype, rtol):
    assert_agrees(
        lambda a, b: {name: getattr(np, name)(a, b) for name in BINARY.split()},
        *pairs(SPECIAL, dtype),
        rtol=rtol,
    )


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.int64])
def test_integers_wrap_and_divide_as_in_numpy(backend, dtype):
    def function(a, b):
        others = {
            "invert": ~a,
            "abs": abs(a),
            "sign": np.sign(a),
            "cube": a**3,
            "plus": a + 100,
            "max": a.max(),
        }
        return {name: getattr(np, name)(a, b) for name in INTEGER.split()} | others

    ends = np.iinfo(dtype).min, np.iinfo(dtype).max
    assert_agrees(function, *pairs(np.array([0, 1, -1, 7, -7, 100, -127, *ends]), dtype))


def test_power(backend):
    assert_agrees(lambda a, b: {"power": a**b}, *pairs(SPECIAL, np.float32))


def test_constant_powers(backend):
    exponents = [1, 2, 3, 4.0, -1, -2, 0, 0.5, -0.5, 1.7, 11]
    assert_agrees(
        lambda a, _: {p: a**p for p in exponents} | {"base": 2**a}, np.array([[0.3, 1, 2.5, 9]], np.float32)
    )


def test_reductions(backend):
    x = np.random.default_rng(0).uniform(0.9, 1.1, (4, 150)).astype(np.float32)
    x[1, 3], x[2, [70, 140]], x[3, 99] = 0, 2, np.nan

    def function(a, b):
        return {name: getattr(np, name)(a) for name in REDUCTIONS.split()} | {
            "ddof": a.var(ddof=1),
            "axis": a.sum(axis=-1),
            "dot": a @ a,
            "norms": np.linalg.norm(a) + np.linalg.norm(a, 1) + np.linalg.norm(a, np.inf),
            "ufunc": np.maximum.reduce(a),
            "count": (a > 1).sum(),
            "length": a.max() / math.sqrt(len(a)),
        }

    assert_agrees(function, x, rtol=1e-5, schedule=credit.Schedule(cluster=2))


def test_casts(backend):
    targets = [np.float16, BFLOAT16, np.float32, np.float64, np.int8, np.int16, np.int32, np.int64, bool]
    x = np.array([[0, 1.00390625, 1.01171875, -2.5, 3.9, -100.7, 2049 / 2048, 1e-7] * 4], np.float32)

    def function(a, _):
        return {str(dtype): a.astype(dtype) for dtype in targets} | {
            "back": a.astype(np.float16).astype(np.float32)
        }

    assert_agrees(function, x, rtol=0)


@pytest.mark.parametrize("shape", [(-1, 1), ()], ids=["per-row", "scalar"])
def test_division_by_a_fixed_divisor_is_correctly_rounded(backend, shape):
    random = np.random.default_rng(0)
    x = np.concatenate([SPECIAL, random.standard_normal(242) * 10.0 ** random.integers(-9, 9, 242)]).astype(
        np.float32
    )
    divisors = np.array([*SPECIAL, 1e-44, -3e-39, 3e38, 0.7, 127], np.float32)
    divide = credit.rowwise(lambda x, divisor: x / divisor)
    result = (
        divide(x, divisors[:, None]) if shape else np.array([divide(x, float(each)) for each in divisors])
    )
    with np.errstate(all="ignore"):
        expected = x / divisors[:, None]
    normal = ~(np.abs(expected) < 2**-126) | (x == 0)
    np.testing.assert_array_equal(result[normal], expected[normal])
    np.testing.assert_array_equal(np.signbit(result[expected == 0]), np.signbit(expected[expected == 0]))
    np.testing.assert_allclose(result[~normal], expected[~normal], rtol=0, atol=2**-149)


def test_the_hardest_divisor_is_within_one_unit(backend):
    x, divisor = np.array([1, 0.5, 3, 0.7], np.float32), 1 - 2**-24  # its significand is all ones
    quotients = credit.rowwise(lambda x, divisor: x / divisor)(x, divisor)
    np.testing.assert_array_max_ulp(quotients, x / np.float32(divisor), 1)


def test_a_recomputed_value_has_the_same_bits(backend):
    """Fused into one multiply-add, `z - z.max()` would be off by thousands here, and exp would overflow."""
    x = np.random.default_rng(0).standard_normal((8, 64)).astype(np.float32)
    peak = credit.rowwise(lambda x, scale: np.exp(x * scale - (x * scale).max()).max())
    np.testing.assert_array_equal(peak(x, 1.234e12), 1)


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
@pytest.mark.parametrize("width", [1, 300])
def test_indexing_by_a_per_row_integer(backend, dtype, width):
    x = np.random.default_rng(0).standard_normal((4, width)).astype(np.float32)
    index = np.array([0, width - 1, -1, width // 2], dtype)
    picked = credit.rowwise(lambda x, index: (2 * x)[index])(
        x, index[:, None], schedule=credit.Schedule(cluster=2)
    )
    np.testing.assert_array_equal(picked, 2 * x[np.arange(4), index])


def test_an_index_outside_the_row(backend):
    x, index = np.ones((2, 2), np.float32), np.array([[1], [2]])
    with pytest.raises(ValueError, match="index holds 2, outside rows of width 2"):
        credit.rowwise(lambda x, index: x[index])(x, index)
    # The host cannot see a computed index, just as it cannot see one on a device.
    np.testing.assert_array_equal(credit.rowwise(lambda x, index: x[index + 0])(x, index), [1, np.nan])


def test_augmented_assignment_changes_the_row_and_not_the_array(backend):
    @credit.rowwise
    def centred(x):
        alias = x
        alias -= x.mean()
        return x

    x = np.array([[1, 2, 6]], np.float32)
    np.testing.assert_array_equal(centred(x), [[-2, -1, 3]])
    np.testing.assert_array_equal(x, [[1, 2, 6]])


def test_scalars_combine_in_float64(backend):
    """In float32, 1 - 0.99999 is wrong in its third digit."""
    result = credit.rowwise(lambda x, beta: x * (1 - beta))(np.ones((1, 4), np.float32), 0.99999)
    np.testing.assert_allclose(result, 1e-5, rtol=1e-7)


def test_row_functions_compose_into_one_kernel(backend):
    centre = credit.rowwise(lambda x: x - x.mean())
    outer = credit.rowwise(lambda x: centre(x).max())
    np.testing.assert_array_equal(outer(np.array([[1, 2, 6]], np.float32)), [3])


def test_integers_stay_exact(backend):
    def function(a, b):
        small = b.astype(np.uint8)
        wrapped = b.astype(np.int8)
        wrapped += b * 40
        return {
            "mask": a % (2 ** b.max()),
            "powers": b**b + b**0 + b**11,
            "fmod": np.fmod(-a, b),
            "round": np.round(b * 37, -1),
            "typed scalar": small * np.int64(256),
            "in place": wrapped,
            "filled": np.full_like(a, 0.5, dtype=np.float32),
            "from bools": np.full_like(a > 0, 3, dtype=np.int32),
            "cast": small.astype(np.float32) / 3,
        }

    assert_agrees(function, np.array([[2**60 + 5, 7, 9]]), np.array([[4, 3, 2]]))


def test_narrow_integers_widen_where_numpy_would_raise(backend):
    function = credit.rowwise(lambda x: (x + 300, np.where(x > 100, x, -1)))
    assert [each.tolist() for each in function(np.uint8([200, 3]))] == [[500, 303], [200, -1]]


@pytest.mark.parametrize("k", [100, np.int8(100), np.int32(1000)], ids=repr)
def test_an_int_argument_promotes_as_in_numpy(backend, k):
    def body(x, k):
        return (
            x * k // 7,
            x - k,
            np.where(x > 100, x, k) * x,
            x**k,
            np.clip(x, 0, k + 1000 if isinstance(k, int) else k) * x,
        )

    x = np.uint8([200, 3])
    for actual, wanted in zip(credit.rowwise(body)(x, k), body(x, k), strict=True):
        np.testing.assert_array_equal(actual, wanted, strict=True)


def test_an_int_argument_must_fit_the_integers_that_it_meets():
    with (
        credit.simulate(),
        pytest.raises(credit.errors.ArgumentError, match="k does not fit the uint8 array"),
    ):
        credit.rowwise(lambda x, k: x * k)(np.uint8([200, 3]), 1000)


def test_out_fills_a_row_and_tuples_specialise(backend):
    Result = collections.namedtuple("Result", "row wide")

    @credit.rowwise
    def function(x, weights=(2, 3)):
        row, total = np.zeros_like(x), x.sum()
        total += sum(weights)
        np.add(total, 1, out=row)
        return Result(row, x.astype(np.float64).sum())

    result = function(np.float32([[1, 2**-30]]))
    assert (result.row.tolist(), result.wide.tolist()) == ([[7, 7]], [1 + 2**-30])
    assert function(np.float32([[1, 0]]), (4,)).row.tolist() == [[6, 6]]
