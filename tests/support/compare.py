import ml_dtypes
import numpy as np

from credit_numba import ops
from credit_numba.ops.references import reference

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
FLOAT_DTYPES = [np.dtype(np.float32), np.dtype(np.float16), BFLOAT16, np.dtype(np.float64)]
# Relative error in norm. The half types add one rounding of the result to float32's.
TOLERANCES = dict(zip(FLOAT_DTYPES, [1e-5, 1e-5 + 2**-11, 1e-5 + 2**-8, 1e-12], strict=True))


def assert_close(actual, expected, floor=0.0):
    """`floor` stands in for the norm of a result that cancels to nearly nothing."""
    assert actual.shape == expected.shape
    tolerance, wide = TOLERANCES[actual.dtype], actual.astype(np.float64)
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(wide[~finite], expected[~finite])
    underflow = float(ml_dtypes.finfo(actual.dtype).smallest_subnormal) / 2 * np.sqrt(actual.size)
    error = np.linalg.norm(wide[finite] - expected[finite])
    assert error <= tolerance * max(np.linalg.norm(expected[finite]), floor) + underflow


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


def check_op(name, arguments, schedule=None, floor=0.0, **keywords):
    results = as_tuple(getattr(ops, name)(*arguments, schedule=schedule, **keywords))
    for actual, expected in zip(results, reference(name, *arguments, **keywords), strict=True):
        if actual.dtype == np.int8:
            # Half a step is correct rounding. The rest is float32's error in a quotient of at most 127.
            assert actual.shape == expected.shape
            assert np.all(np.abs(actual - expected) <= 0.5 + 127 * 2**-23)
        else:
            assert_close(actual, expected, floor)
    return results
