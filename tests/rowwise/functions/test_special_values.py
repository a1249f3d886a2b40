"""Every elementwise function at special values and in every dtype, down to the sign of a zero."""

import numpy as np
import pytest

import credit_numba as credit
from tests.rowwise.functions.test_vocabulary import BINARY, UNARY
from tests.support.routes import numpy_route

FLOATS = [0.0, -0.0, 1.0, -1.0, 2.0, -2.0, 0.5, -2.5, 6e4, np.inf, -np.inf, np.nan]
DTYPES = [np.bool_, np.int8, np.uint8, np.int16, np.uint32, np.int64, np.float16, np.float32, np.float64]
OF_ONE = {name: getattr(np, name) for name in [*UNARY.split(), "invert"]}
OF_ONE |= {f"** {p}": lambda a, p=p: a**p for p in (0, 1, 2, 3, 2.0, -1.0, -2.0, -3.0, 0.5, -0.5, 1.5, 9)}
OF_ONE |= {f"round {d}": lambda a, d=d: np.round(a, d) for d in (0, -1)}
OF_ONE |= {"% 2": lambda a: a % 2, "// 2.0": lambda a: a // 2.0, "minus round": lambda a: -np.round(a)}
OF_TWO = {name: getattr(np, name) for name in [*BINARY.split(), "bitwise_and", "bitwise_xor"]}
# IEEE 754 leaves the larger of two zeros open.
EITHER_ZERO = ("maximum", "minimum", "fmax", "fmin")


def special(dtype):
    if np.dtype(dtype).kind == "f":
        return np.array(FLOATS, dtype)
    ends = [] if dtype is np.bool_ else [np.iinfo(dtype).min, np.iinfo(dtype).max]
    return np.unique(np.array([0, 1, -1, 2, -2, 15, *ends]).astype(dtype))


def check(functions, *rows):
    expected = {}
    for name, function in functions.items():
        try:
            with np.errstate(all="ignore"):
                expected[name] = function(*[row[0] for row in rows])
        except (TypeError, OverflowError):
            continue  # NumPy has no such operation
    together = credit.rowwise(
        lambda a, b=None: tuple(functions[name](*[a, b][: len(rows)]) for name in expected)
    )
    for (name, wanted), (actual,) in zip(expected.items(), together(*rows), strict=True):
        where = f"{name} of {[row.dtype.name for row in rows]}"
        if wanted.dtype.kind != "f":
            assert (actual.dtype, actual.tolist()) == (wanted.dtype, wanted.tolist()), where
            continue
        narrower = min(actual.dtype, wanted.dtype, key=lambda dtype: dtype.itemsize)
        with np.errstate(over="ignore"):
            actual, wanted = actual.astype(narrower), wanted.astype(narrower)
        limits = np.finfo(narrower)
        np.testing.assert_allclose(
            actual, wanted, rtol=16 * limits.eps, atol=limits.smallest_subnormal, err_msg=where
        )
        if name not in EITHER_ZERO:
            assert (np.signbit(actual) == np.signbit(wanted))[wanted == 0].all(), where


def grid(first, second):
    return [each.reshape(1, -1) for each in np.meshgrid(special(first), special(second))]


@pytest.mark.parametrize("dtype", DTYPES)
def test_on_the_numpy_route(dtype):
    with numpy_route():
        # The reciprocal of an integer is a float here, and NumPy rounds the largest int64 out of range.
        skipped = ["reciprocal"] * (np.dtype(dtype).kind != "f") + ["round -1"] * (dtype is np.int64)
        check({name: each for name, each in OF_ONE.items() if name not in skipped}, special(dtype)[None])
        for other in DTYPES:
            check(OF_TWO, *grid(dtype, other))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_in_kernels(backend, dtype):
    check(OF_ONE, special(dtype)[None])
    check(OF_TWO, *grid(dtype, dtype))


def test_the_power_of_a_scalar_is_no_square_root(backend):
    roots = credit.rowwise(lambda x: x.max() ** 0.5)(np.float32([[-np.inf], [-0.0]]))
    assert roots.tobytes() == np.float32([np.inf, 0]).tobytes()


def test_a_remainder_keeps_its_slope_at_zero(backend):
    x = np.float32([[-2, 2, 3]])
    assert credit.grad(credit.rowwise(lambda x: (x % 2 + x % -2).sum()))(x).tolist() == [[2, 2, 2]]


def test_a_clip_of_numbers_may_have_a_traced_bound(backend):
    clipped = credit.rowwise(lambda x: np.clip(2.0, 1.0, x.max()))
    assert clipped(np.float32([[1.5], [3]])).tolist() == [1.5, 2]
