import numpy as np

from credit_numba import ops
from credit_numba.intrinsics import convert
from credit_numba.ops.references import reference
from credit_numba.testing import assert_close

BFLOAT16, FLOAT_DTYPES = convert.BFLOAT16, convert.FLOAT_DTYPES


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


def check_result(actual, expected, floor=0.0):
    if actual.dtype == np.int8:
        # Half a step is correct rounding. The rest is float32's error in a quotient of at most 127.
        assert actual.shape == expected.shape
        assert np.all(np.abs(actual - expected) <= 0.5 + 127 * 2**-23)
    else:
        assert_close(actual, expected, floor=floor)


def check_op(name, arguments, schedule=None, floor=0.0, **keywords):
    results = as_tuple(getattr(ops, name)(*arguments, schedule=schedule, **keywords))
    for actual, expected in zip(results, reference(name, *arguments, **keywords), strict=True):
        check_result(actual, expected, floor)
    return results
