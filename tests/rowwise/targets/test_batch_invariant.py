"""In batch-invariant mode a row's bits depend on nothing but the row."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import credit_numba as credit
from credit_numba import Schedule, ops
from credit_numba.ops.references import sample_arguments
from credit_numba.testing import memory, strategies
from tests.support.compare import BFLOAT16, check_op

INVARIANT = Schedule(batch_invariant=True)


@settings(max_examples=25)
@given(
    width=strategies.widths(1100).filter(lambda width: width > 2),
    dtype=strategies.dtypes(),
    layout=st.sampled_from(list(memory.LAYOUTS)),
    row=st.integers(0, 2),
)
def test_a_row_alone_and_in_a_batch(backend, width, dtype, layout, row):
    x, dy, gamma = sample_arguments("layer_norm_backward", (3, width), dtype)
    x = memory.lay_out(x, layout)
    (batch,) = check_op("layer_norm_backward", (x, dy, gamma), INVARIANT)
    alone = ops.layer_norm_backward(x[row].copy(), dy[row].copy(), gamma, schedule=INVARIANT)
    assert alone.tobytes() == batch[row].tobytes()


def test_a_rows_own_value_may_be_a_numpy_scalar():
    """As a run-time scalar it would go through float64 on the host."""
    scale = credit.rowwise(lambda x, t: x / x.sum() * (1 / (t * t + 0.1)), per_row="t")
    x, t = (np.random.default_rng(0).random(shape, np.float32) for shape in [(8, 124), 8])
    with credit.simulate():
        alone = np.stack([scale(x[row], t[row], schedule=INVARIANT) for row in range(8)])
        assert alone.tobytes() == scale(x, t, schedule=INVARIANT).tobytes()


def test_without_the_mode_a_misaligned_row_sums_in_another_order(backend):
    x, dy, gamma = sample_arguments("layer_norm_backward", (4, 1001), np.float32)
    alone = [ops.layer_norm_backward(x[row].copy(), dy[row].copy(), gamma) for row in range(4)]
    assert np.stack(alone).tobytes() != ops.layer_norm_backward(x, dy, gamma).tobytes()


@pytest.mark.parametrize("width", [8, 100, 4096, 50257, 2**21])
def test_the_schedule_ignores_the_row_count(width):
    def schedules(wanted):
        return {ops.softmax.schedule(np.empty((n, width), "f2"), schedule=wanted) for n in (1, 7, 512)}

    (only,) = schedules(INVARIANT)
    assert only.batch_invariant
    assert width < 2**21 or len(schedules(credit.Schedule(keep="reread"))) > 1


@pytest.mark.gpu
@pytest.mark.parametrize(("width", "dtype"), [(8192, np.float32), (5003, np.float32), (5003, BFLOAT16)])
def test_one_row_and_a_batch_of_4096(width, dtype):
    logits, dy = sample_arguments("softmax_logits_backward", (4096, width), dtype)
    batch = ops.softmax_logits_backward(logits, dy, schedule=INVARIANT)
    for rows in (slice(1, 2), slice(4030, None)):
        few = ops.softmax_logits_backward(logits[rows].copy(), dy[rows].copy(), schedule=INVARIANT)
        assert few.tobytes() == batch[rows].tobytes()
