import numpy as np
import pytest

import credit_numba as credit
from credit_numba import ops
from credit_numba.intrinsics.convert import FLOAT8
from credit_numba.intrinsics.emitter import Emitter
from tests.support.compare import FLOAT_DTYPES


def boundaries():
    """Every float8 number, every tie, the float32 neighbours of both, and what is too large."""
    numbers = np.arange(127, dtype=np.uint8).view(FLOAT8).astype(np.float32)
    points = np.concatenate([numbers, (numbers[1:] + numbers[:-1]) / 2, np.float32([464, 480, 1e-45, 1e38])])
    sizes = np.concatenate(
        [points, np.nextafter(points, np.float32(0)), np.nextafter(points, np.float32(np.inf))]
    )
    return np.concatenate([sizes, -sizes, np.float32([np.inf, -np.inf, np.nan, -np.nan])])


def assert_rounded(actual, exact):
    """ml_dtypes makes NaN of what is too large, and the GPU saturates."""
    assert actual.dtype == FLOAT8
    is_number = ~np.isnan(exact)
    expected = np.clip(exact[is_number], -448, 448).astype(FLOAT8)
    np.testing.assert_array_equal(actual[is_number].view(np.uint8), expected.view(np.uint8))
    np.testing.assert_array_equal(np.isnan(actual), ~is_number)


def check_boundaries():
    narrow = credit.rowwise(lambda x: x.astype(FLOAT8))
    values = boundaries()
    # Dense rows are narrowed two at a time, and strided ones singly.
    for x in (values, np.repeat(values, 2)[::2]):
        assert_rounded(narrow(x, schedule=credit.Schedule(cluster=1, threads=32)), x)
    return narrow


def test_every_boundary(backend):
    check_boundaries()


@pytest.mark.gpu
def test_every_boundary_without_the_instruction(monkeypatch):
    monkeypatch.setattr(Emitter, "from_arch", lambda self, number, modern, portable: portable())
    assert "e4m3x2" not in check_boundaries().ptx(boundaries())


@pytest.mark.parametrize("dtype", FLOAT_DTYPES[:3], ids=str)
def test_quantize_rows(backend, dtype):
    x = np.random.default_rng(0).standard_normal((4, 131)).astype(dtype)
    x[1], x[2, 5] = 0, np.nan
    q, scale = ops.quantize_rows(x, "float8_e4m3fn")
    wide = x.astype(np.float32)
    np.testing.assert_array_equal(scale, np.abs(wide).max(-1) / np.float32(448))
    assert_rounded(q, wide / np.where(scale == 0, 1, scale)[:, None])


def test_float64_rows_and_a_given_array(backend):
    x, q = np.array([[-896, 1, 34, 38]], np.float64), np.zeros((1, 8), FLOAT8)
    _, scale = ops.quantize_rows(x, FLOAT8, out=q[:, 1:5])
    np.testing.assert_array_equal(q.astype(np.float32), [[0, -448, 0.5, 16, 20, 0, 0, 0]])
    np.testing.assert_array_equal(scale, [2])


def test_the_scale_has_a_gradient_and_the_values_have_none(backend):
    x = np.float32([[1, -4, 2]])
    gradient = credit.grad(ops.quantize_rows)(x, "float8_e4m3fn", upstream=(x, 448.0))
    np.testing.assert_allclose(gradient, [[0, -1, 0]], rtol=1e-6)
