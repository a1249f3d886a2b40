"""Arguments and results whose rows have other lengths than the widest."""

import numpy as np
import pytest

import credit_numba as credit
from credit_numba import ops
from tests.support.routes import numpy_route

RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((4, 24), np.float32)


@credit.rowwise
def two_lengths(x, narrow, shared):
    return x * narrow.sum() * (shared * shared).sum(), narrow * x.max()


def test_rows_and_shared_arrays_of_other_lengths(backend):
    narrow, shared = RANDOM.standard_normal((4, 5), np.float32), RANDOM.standard_normal(40, np.float32)
    ups = RANDOM.standard_normal((4, 24), np.float32), RANDOM.standard_normal((4, 5), np.float32)
    (wide, short), (to_narrow, to_shared) = credit.value_and_grad(two_lengths, ("narrow", "shared"))(
        X, narrow, shared, upstream=ups
    )
    total, squares, top = narrow.sum(1, keepdims=True), (shared * shared).sum(), X.max(1, keepdims=True)
    inner = (ups[0] * X).sum(1, keepdims=True)
    np.testing.assert_allclose(wide, X * total * squares, rtol=1e-5)
    np.testing.assert_allclose(short, narrow * top, rtol=1e-6)
    np.testing.assert_allclose(to_narrow, inner * squares + ups[1] * top, rtol=1e-4)
    np.testing.assert_allclose(to_shared, 2 * shared * (inner * total).sum(), rtol=1e-4)


def test_shipped_ops_still_need_one_length():
    with pytest.raises(ValueError, match="does not broadcast"):
        ops.rms_norm(X, X[0, :5])


def test_an_index_is_checked_against_the_row_that_it_reads():
    picked = credit.rowwise(lambda x, narrow, at: narrow[at] + x.sum(), per_row="at")
    with numpy_route(), pytest.raises(ValueError, match="at holds 7, outside rows of width 5"):
        picked(X, X[:, :5], np.array([0, 1, 7, 2]))
