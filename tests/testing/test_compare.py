import numpy as np
import pytest

from credit_numba.errors import ArgumentError, ArgumentTypeError
from credit_numba.testing import assert_close
from tests.support.compare import BFLOAT16


@pytest.mark.parametrize(
    ("dtype", "limit"),
    [(np.float32, 1e-5), (np.float16, 1e-5 + 2**-11), (BFLOAT16, 1e-5 + 2**-8), (np.float64, 1e-12)],
)
def test_each_dtypes_tolerance(dtype, limit):
    ones = np.ones(100, dtype)
    assert_close(ones, np.full(100, 1 + 0.99 * limit))
    with pytest.raises(AssertionError, match="in norm, over the tolerance"):
        assert_close(ones, np.full(100, 1 + 1.02 * limit))


@pytest.mark.parametrize(
    ("actual", "expected", "message"),
    [
        ([1, np.nan], [1, 2], r"1 of 2 elements; the first is at \[1\]: nan"),
        ([1.0, 2], [1, np.nan], "where the reference has nan"),
        ([np.inf], [-np.inf], "1 of 1 elements"),
        ([1e200], [2e200], "off by 0.5"),
        ([1e-200], [2e-200], "off by 0.5"),
        ([1e-3], [0], "off by inf"),
        ([2**60], [2**60 + 1], "1 of 1 elements"),
        ([True], [False], "1 of 1 elements"),
        ([[1.0]], [1], r"shape \(1, 1\), and the reference has \(1,\)"),
    ],
)
def test_differences(actual, expected, message):
    with pytest.raises(AssertionError, match=message):
        assert_close(actual, expected)


def test_what_a_dtype_cannot_hold_is_rightly_infinite_or_zero():
    assert_close(np.array([np.inf, np.nan, 0], np.float16), [1e6, np.nan, 1e-9])
    with pytest.raises(AssertionError):
        assert_close(np.array([65504], np.float16), [1e6])


def test_tolerance_and_floor():
    assert_close([1.05], [1], tolerance=0.1)
    assert_close(np.float32([1e-6]), [0], floor=1)
    for options in ({"tolerance": 1}, {"tolerance": np.nan}, {"floor": np.inf}):
        with pytest.raises(ArgumentError, match=next(iter(options))):
            assert_close([5.0], [1], **options)
    with pytest.raises(ArgumentTypeError, match="complex128"):
        assert_close([1j], [2j])
