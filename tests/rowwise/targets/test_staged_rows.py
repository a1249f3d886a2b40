"""Narrow rows that a block moves through shared memory as one run."""

import numpy as np
import pytest

import credit_numba as credit
from credit_numba import Schedule, ops
from credit_numba.errors import ArgumentError
from credit_numba.testing import assert_close
from tests.cases.forms import FORMS
from tests.support.compare import BFLOAT16

F2, F4, F8 = np.float16, np.float32, np.float64
ALONE, IN_PAIRS = (Schedule(threads=32, keep="shared", rows_per_block=rows) for rows in (32, 16))


def normal(*shape, dtype=F4):
    return np.random.default_rng(0).standard_normal(shape).astype(dtype)


@pytest.mark.parametrize(
    ("name", "width", "dtype", "schedule"),
    [
        ("softmax", 13, BFLOAT16, IN_PAIRS),
        ("cross_entropy_with_grad", 7, F2, ALONE),
        ("layer_norm", 45, F4, Schedule(threads=64, keep="shared", rows_per_block=16)),
        ("pearson_backward", 9, F8, IN_PAIRS),
        ("quantize_rows", 11, F4, IN_PAIRS),
    ],
)
def test_ops(backend, name, width, dtype, schedule):
    form = FORMS[name]
    sample = form.sample(width, dtype)
    form.check(form(sample, schedule=schedule), form.expected(sample))


@pytest.mark.parametrize(("rows", "width"), [(1, 1), (1, 3), (16, 5), (37, 5), (35, 64)])
def test_any_number_of_rows_with_results_of_several_sizes(backend, rows, width):
    function = credit.rowwise(lambda x, y: (x - x.max() * y, x > x.mean(), (x * y).sum()))
    x, y = normal(rows, width), normal(rows, width + 3)[:, 1:-2]  # only x is staged
    shifted, is_above, total = function(x, y, schedule=IN_PAIRS)
    x = x.astype(F8)
    assert_close(shifted, x - x.max(-1, keepdims=True) * y)
    assert_close(total, (x * y).sum(-1))
    assert (is_above == (x > x.mean(-1, keepdims=True))).all()


def test_an_unusual_row_in_place(backend):
    x = normal(19, 7)
    x[[2, -1]] *= F4(1e30)
    expected = x.astype(F8) / np.sqrt((x.astype(F8) ** 2).mean(-1, keepdims=True) + 1e-6)
    assert_close(ops.rms_norm(x, eps=1e-6, out=x, schedule=IN_PAIRS), expected)


@pytest.mark.parametrize("schedule", [ALONE, IN_PAIRS])
def test_scans_and_picks(backend, schedule):
    function = credit.rowwise(lambda x: (np.cumsum(x) * x[3], np.argmax(x)))
    x = normal(33, 11)
    sums, places = function(x, schedule=schedule)
    assert_close(sums, np.cumsum(x.astype(F8), -1) * x[:, 3:4])
    assert (places == x.argmax(-1)).all()


def test_a_result_with_gaps_is_refused_and_left_alone():
    x, room = normal(16, 5), np.zeros((16, 6), F4)
    with credit.simulate(), pytest.raises(ArgumentError, match="results that are contiguous"):
        ops.softmax(x, out=room[:, :5], schedule=IN_PAIRS)
    assert not room.any()


def test_too_few_rows_in_a_block_are_refused():
    with pytest.raises(ArgumentError, match="16 rows a block or more"):
        ops.softmax.schedule(normal(16, 5), schedule=Schedule(keep="shared", rows_per_block=8))


def test_only_ragged_rows_are_ranked_staged():
    def is_ranked(width):
        facts = ops.softmax.explain(np.empty((4096, width), F4)).as_dict()
        schedules = [each["schedule"] for each in facts["candidates"]]
        return any(each["keep"] == "shared" and each["rows_per_block"] > 1 for each in schedules)

    assert [is_ranked(width) for width in (30, 32, 197, 1001)] == [True, False, True, False]


def test_rows_are_taken_in_memory_order(backend):
    function = credit.rowwise(lambda x, scale: (np.cumsum(x) * scale, x.max()))
    x, scale = normal(2, 21, 5).T, normal(1, 21, 2)
    sums, largest = function(x, scale, axis=0)
    assert_close(sums, np.cumsum(x.astype(F8), 0) * scale)
    assert (largest == x.max(0)).all()
    assert_close(ops.softmax(x, axis=0, schedule=IN_PAIRS), np.exp(x) / np.exp(x.astype(F8)).sum(0))
