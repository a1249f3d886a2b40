"""Scans in kernels that take a strip of strided rows."""

import numpy as np
import pytest

import credit_numba as credit
from credit_numba import Schedule
from credit_numba.kernel.buffer import blank
from credit_numba.testing import assert_close
from tests.support.compare import BFLOAT16
from tests.support.fake_driver import fake  # noqa: F401
from tests.support.strips import by_columns

F4, F8 = np.float32, np.float64
WHOLE_ROWS = Schedule(1, 32, "reread", strip=128)
IN_REGISTERS = Schedule(2, 64, "registers", strip=32)
IN_SHARED_MEMORY = Schedule(2, 32, "shared", "barrier", strip=16)
SPLIT = Schedule(1, 64, split=5, strip=128)
SPLIT_CLUSTERS = Schedule(2, 32, split=2, strip=16)
cumsum = credit.rowwise(lambda x: x.cumsum())


def normal(*shape, dtype=F4, seed=0):
    return by_columns(np.random.default_rng(seed).standard_normal(shape).astype(dtype))


def backwards(scan, x):
    return scan(x[..., ::-1], axis=-1)[..., ::-1]


def check(function, schedule, *arrays):
    """The function works on NumPy's batches too."""
    found = credit.rowwise(function)(*arrays, schedule=schedule)
    with np.errstate(all="ignore"):
        expected = function(*[each if each.dtype.kind == "i" else each.astype(F8) for each in arrays])
    for pair in zip(found, expected, strict=True):
        assert_close(*pair)


def with_reductions(x):
    """A pass with both a sum and a scan's totals, and then one that reduces the scan."""
    running = np.cumsum(x, axis=-1)
    return running - x.mean(-1, keepdims=True), running.max(-1)


def in_segments(x):
    """A recurrence, which does not commute."""
    return (np.cumsum(x.reshape(*x.shape[:-1], -1, 25), axis=-1).reshape(x.shape),)


@pytest.mark.parametrize("schedule", [WHOLE_ROWS, IN_REGISTERS, IN_SHARED_MEMORY, SPLIT, SPLIT_CLUSTERS])
def test_both_directions_with_reductions(backend, schedule):
    check(with_reductions, schedule, normal(4, 43))
    check(lambda x: (backwards(np.cumsum, x) * x.sum(-1, keepdims=True),), schedule, normal(4, 43))


@pytest.mark.parametrize("schedule", [IN_REGISTERS, SPLIT, SPLIT_CLUSTERS])
def test_runs_are_combined_in_order(backend, schedule):
    check(in_segments, schedule, normal(4, 50))
    gradient = credit.grad(credit.rowwise(lambda x: in_segments(x)[0]))
    upstream = normal(4, 50, seed=1)
    expected = backwards(np.cumsum, upstream.astype(F8).reshape(4, 2, 25)).reshape(4, 50)
    assert_close(gradient(normal(4, 50), upstream=upstream, schedule=schedule), expected)


def test_every_kind_with_nan_and_infinities(backend):
    x = normal(7, 21)
    x[1, 9], x[2, 4], x[3, :11], x[4, 15], x[5, 2], x[5, 17] = np.nan, np.inf, -np.inf, 0, np.inf, -np.inf
    kinds = np.add, np.multiply, np.maximum, np.minimum, np.logaddexp
    schedule = Schedule(2, 32, "shared", strip=8)
    check(lambda x: tuple(each.accumulate(x, axis=-1) for each in kinds), schedule, x)


def test_integers_are_exact_and_wrap(backend):
    x = by_columns(np.random.default_rng(0).integers(-(2**63), 2**63, (6, 19)))
    check(lambda x: (np.cumsum(x, axis=-1), np.minimum.accumulate(x, axis=-1)), SPLIT_CLUSTERS, x)


def test_scans_of_scans_and_of_other_lengths(backend):
    def function(x):
        return np.cumsum(np.cumsum(x, axis=-1), axis=-1), np.cumsum(x[..., 3:8], axis=-1)

    check(function, IN_REGISTERS, normal(3, 2, 11, dtype=BFLOAT16))


def test_a_scan_has_the_same_bits_in_every_pass(backend):
    function = credit.rowwise(lambda x: (x.cumsum(), x.cumsum().max()))
    running, largest = function(normal(4, 90), schedule=Schedule(1, 32, "shared", strip=32))
    np.testing.assert_array_equal(running.max(-1), largest)


@pytest.mark.parametrize(
    "schedule", [Schedule(2, 32, "registers", strip=8), Schedule(1, 32, split=2, strip=8)]
)
def test_gradients_with_column_sums(backend, schedule):
    x, weight, upstream = normal(20, 19), np.linspace(1, 2, 19, dtype=F4), normal(20, 19, seed=1)
    gradient = credit.grad(credit.rowwise(lambda x, w: (x * w).cumsum()), ("x", "w"))
    of_x, of_weight = gradient(x, weight, upstream=upstream, schedule=schedule)
    later = backwards(np.cumsum, upstream.astype(F8))
    assert_close(of_x, later * weight)
    assert_close(of_weight, (later * x).sum(0))


def product_gradient(x, upstream):
    return backwards(np.cumsum, upstream * np.cumprod(x, axis=-1)) / x


def maximum_gradient(x, upstream):
    is_source = np.maximum.accumulate(x, axis=-1)[:, None, :] == x[:, :, None]
    return (is_source * upstream[:, None, :]).sum(-1)


def log_sum_gradient(x, upstream):
    return np.exp(x) * backwards(np.cumsum, upstream / np.cumsum(np.exp(x), axis=-1))


@pytest.mark.parametrize(
    ("kind", "reference", "schedule"),
    [
        (np.multiply, product_gradient, IN_REGISTERS),
        (np.multiply, product_gradient, WHOLE_ROWS),
        (np.maximum, maximum_gradient, Schedule(1, 32, split=2, strip=16)),
        (np.logaddexp, log_sum_gradient, Schedule(1, 64, "shared", strip=32)),
    ],
)
def test_gradients_that_store_rows(backend, kind, reference, schedule):
    x, upstream = normal(4, 19), normal(4, 19, seed=1)
    found = credit.grad(credit.rowwise(lambda x: kind.accumulate(x)))(x, upstream=upstream, schedule=schedule)
    assert_close(found, reference(x.astype(F8), upstream.astype(F8)))


def test_idle_threads_pick_from_no_stored_row(backend):
    def function(x):
        running = np.cumsum(x, axis=-1)
        return (np.roll(running, 1, axis=-1) / running[..., -1:],)

    check(function, Schedule(1, 32, strip=8), by_columns(abs(normal(12, 9))))


def test_a_graph_captures_stored_rows_that_have_their_out(fake):  # noqa: F811
    function, side = credit.rowwise(lambda x: np.roll(x.cumsum(), 1)), fake.stream()
    x, y = [fake.array((64, 64), stream=side) for _ in range(2)]
    assert function.schedule(x, axis=0).strip
    function(x, axis=0, out=y)
    fake.forget()
    fake.capturing.add(side)
    function(x, axis=0, out=y)
    assert [each.is_captured for each in fake.launches] == [True]


@pytest.mark.parametrize("schedule", [IN_SHARED_MEMORY, SPLIT_CLUSTERS])
def test_an_unusual_row_is_scanned_by_the_fallback(backend, schedule):
    x = normal(4, 19)
    x[1] *= F4(1e30)
    exact = x.astype(F8) / np.sqrt((x.astype(F8) ** 2).mean(-1, keepdims=True) + 1e-6)
    function = credit.rowwise(lambda x: credit.ops.rms_norm(x, eps=1e-6).cumsum())
    assert_close(function(x, schedule=schedule), exact.cumsum(-1))


def test_a_thread_with_whole_rows_reads_them_once():
    ptx = cumsum.ptx(normal(128, 64), schedule=WHOLE_ROWS, arch="sm_80")
    assert ptx.count("ld.global.v4") == ptx.count("st.global.v4") > 0
    assert not any(each in ptx for each in (".local", "shfl", "bar.sync"))


def chosen(shape, axis, dtype=F4):
    return cumsum.schedule(blank(shape, np.dtype(dtype)), axis=axis)


def test_scans_get_strips_unless_few_rows_share_a_sector():
    assert chosen((8192, 7168), 0).strip >= 16
    assert chosen((2**19, 2), 0).strip is None


def test_no_thread_adds_up_a_long_run():
    found = chosen((2**14, 2**20), 0)
    assert 2**14 * found.strip <= 512 * 4 * found.threads * found.cluster * found.split


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("shape", "axis", "dtype"),
    [
        ((8192, 1024), 0, BFLOAT16),
        ((7, 5225, 110), 1, BFLOAT16),
        ((1792, 256, 1, 29), 0, F4),
        ((34714, 105), 0, F4),
        ((16, 24, 2**14), 1, F4),
    ],
)
def test_the_chosen_strips(shape, axis, dtype):
    x = np.random.default_rng(0).standard_normal(shape, F4).astype(dtype)
    assert cumsum.schedule(x, axis=axis).strip
    assert_close(cumsum(x, axis=axis), x.astype(F8).cumsum(axis))
    expected = np.flip(np.flip(x.astype(F8), axis).cumsum(axis), axis)
    assert_close(credit.grad(cumsum)(x, axis=axis, upstream=x), expected)


@pytest.mark.gpu
@pytest.mark.parametrize("shape", [(40, 2**14), (3000, 520), (2**16, 24)])
def test_the_chosen_strips_with_stored_rows(shape):
    x, upstream = normal(*shape[::-1]), normal(*shape[::-1], seed=1)
    gradient = credit.grad(credit.rowwise(lambda x: np.roll(x.cumsum(), 1) ** 2))
    assert gradient.schedule(x, upstream=upstream).strip
    expected = backwards(np.cumsum, 2 * x.astype(F8).cumsum(-1) * np.roll(upstream, -1, -1))
    assert_close(gradient(x, upstream=upstream), expected)
