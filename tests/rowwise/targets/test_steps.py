"""Each kind of collective step, under each kind of schedule that it allows."""

import numpy as np
import pytest

import credit_numba as credit
from credit_numba.errors import ArgumentError
from credit_numba.rowwise.runtime.op_impl import impl
from credit_numba.rowwise.runtime.write_condition import SKIP_WRITES
from credit_numba.testing import assert_close
from tests.support.compare import BFLOAT16, as_tuple
from tests.support.schedules import SCHEDULE_KINDS, kind_name


def in_groups(size):
    def scaled(x):
        groups = x[: len(x) // size * size].reshape(-1, size)
        peaks = np.abs(groups).max(1, keepdims=True) + 1
        return (groups / peaks).ravel(), peaks.ravel()

    return scaled


def smoothed(x):
    for _ in range(3):
        x = np.roll(x, 1) + np.roll(x, -2) - x
    return x


def long_chain(x):
    for _ in range(9):
        x = np.abs(x - x.max() // 2)
    return x


FUNCTIONS = {
    "scan": lambda x: np.cumsum(x) - x.max(),
    "scans both ways": lambda x: np.maximum.accumulate(np.cumsum(x)[::-1])[::-1] + np.cumsum(x),
    "two lengths": lambda x: (np.diff(x) * x.min(), x[3::7]),
    "groups of 16": in_groups(16),
    "groups of 24": in_groups(24),
    "stored rows": smoothed,
    "long chain": long_chain,
    "selection": lambda x: x - np.median(x),
    "sort": lambda x: np.argsort(x, kind="stable"),
    "top-k": lambda x: np.sort(x)[::-1][:20],
    "scatter": lambda x: np.bincount((x + 9).astype(np.int64), x, minlength=19),
}


def whole_numbers(rows, width):
    """Their sums are exact in any order, and they tie often. The rows start misaligned."""
    return np.random.default_rng(0).integers(-9, 10, (rows, width + 1)).astype(np.float32)[:, 1:]


def check(function, x, results):
    for result, *rows in zip(
        as_tuple(results), *[as_tuple(function(row.astype(np.float64))) for row in x], strict=True
    ):
        np.testing.assert_allclose(result.astype(np.float64), rows, rtol=2e-7)


def legal(op, x, kinds):
    for kind in kinds:
        try:
            op.schedule(x, schedule=kind)
        except ArgumentError as error:
            assert "split=1" in str(error) or "rows_per_block" in str(error)
        else:
            yield kind


@pytest.mark.parametrize("name", FUNCTIONS)
def test_under_schedules(backend, name):
    op, number = credit.rowwise(FUNCTIONS[name]), list(FUNCTIONS).index(name)
    x = whole_numbers(*((37, 2503) if backend == "gpu" else (1, 203)))
    kinds = list(legal(op, x, SCHEDULE_KINDS))
    small = [kind for kind in kinds if kind.cluster * kind.threads * (kind.split or 1) <= 128]
    for kind in kinds[number % 2 :: 2] if backend == "gpu" else small[number % 5 :: 5]:
        check(FUNCTIONS[name], x, op(x, schedule=kind))


@pytest.mark.parametrize("name", ["scans both ways", "stored rows"])
def test_in_place(backend, name):
    x = whole_numbers(*((300, 20001) if backend == "gpu" else (1, 150))).copy()
    before = x.copy()
    check(FUNCTIONS[name], before, credit.rowwise(FUNCTIONS[name])(x, out=x, schedule=credit.Schedule(2, 32)))


@pytest.mark.parametrize(
    "kind", [credit.Schedule(2, 32, "shared"), credit.Schedule(1, 32, "registers")], ids=kind_name
)
def test_a_kernel_that_takes_rows_in_turn_reuses_its_tables(backend, kind):
    x = whole_numbers(*((3001, 1000) if backend == "gpu" else (9, 40)))
    op = credit.rowwise(lambda x, weight: np.cumsum(np.sort(x)) * weight)
    gradient = credit.grad(op, "weight")(x, x[0], upstream=1.0, schedule=kind)
    assert_close(gradient, np.cumsum(np.sort(x.astype(np.float64)), 1).sum(0))


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["scan", "selection", "sort", "top-k", "stored rows", "scatter"])
@pytest.mark.parametrize("shape", [(3, 1_500_001), (20, 151_936), (70_001, 13)], ids=str)
def test_huge_wide_and_narrow_rows(name, shape):
    x = whole_numbers(*shape)
    results = as_tuple(credit.rowwise(FUNCTIONS[name])(x))
    check(FUNCTIONS[name], x[-20:], tuple(each[-20:] for each in results))


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [np.float32, BFLOAT16])
def test_a_long_scan_sums_in_float32_and_keeps_its_bits(dtype):
    x = np.random.default_rng(0).random((2, 10**6)).astype(dtype)
    op = credit.rowwise(lambda x: np.cumsum(x, dtype=np.float32))
    np.testing.assert_allclose(first := op(x), np.cumsum(x.astype(np.float64), 1), rtol=3e-6)
    assert first.tobytes() == op(x).tobytes()


def test_a_kernel_that_may_skip_its_writes_writes_a_replicated_row(assembled_once):
    function = impl(credit.rowwise(lambda x: np.cumsum(x[:8]) * x.max()))
    x = whole_numbers(3, 128)
    with credit.simulate():
        arguments = function.bind((x,), {})[0] | {SKIP_WRITES: np.zeros((), bool)}
        (found,) = function.run(arguments, credit.Schedule(2, 32))
    np.testing.assert_array_equal(found, np.cumsum(x[:, :8], 1) * x.max(1, keepdims=True))
