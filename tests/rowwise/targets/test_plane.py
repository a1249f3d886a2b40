"""The ends of the plane of shapes: several rows to a block, and rows split over many clusters."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import credit_numba as credit
from credit_numba import Schedule
from credit_numba.ops.references import sample_arguments
from credit_numba.rowwise.runtime.op_impl import impl
from credit_numba.testing import assert_close, memory, strategies
from tests.support.compare import BFLOAT16, check_op

softmax = credit.rowwise(lambda x: np.exp(x - x.max()) / np.exp(x - x.max()).sum())


def softmax_reference(x):
    powers = np.exp(x.astype(np.float64) - x.astype(np.float64).max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


@settings(max_examples=40)
@given(
    rows=st.integers(1, 37),  # the last block is seldom full
    width=st.sampled_from([3, 4, 8, 19, 20, 24, 25, 33, 64, 101]),
    team=st.sampled_from([1, 2, 4, 8, 16, 32]),
    keep=st.sampled_from(["registers", "reread"]),
    dtype=st.sampled_from([np.float32, BFLOAT16, np.float64]),
    layout=st.sampled_from(list(memory.LAYOUTS)),
)
def test_packed_rows(backend, rows, width, team, keep, dtype, layout):
    x, dy, gamma = sample_arguments("layer_norm_backward", (rows, width), dtype)
    schedule = Schedule(threads=64, rows_per_block=64 // team, keep=keep if width < 8 * team else "reread")
    check_op("layer_norm_backward", (memory.lay_out(x, layout), dy, gamma), schedule)


def test_a_nan_stays_in_its_own_row_of_a_warp(backend):
    x = np.random.default_rng(0).standard_normal((9, 16)).astype(np.float32)
    x[2, 5] = np.nan
    assert_close(softmax(x, schedule=Schedule(threads=32, rows_per_block=8)), softmax_reference(x))


@settings(max_examples=12)
@given(
    name=st.sampled_from(["pearson_backward", "quantize_rows", "softmax_logits_backward"]),
    shape=strategies.shapes(max_width=1500).filter(lambda shape: shape[-1] > 2),
    dtype=strategies.dtypes(),
    split=st.integers(2, 5),
    cluster=st.sampled_from([1, 1, 2]),
)
def test_split_rows(backend, name, shape, dtype, split, cluster):
    check_op(name, sample_arguments(name, shape, dtype), Schedule(cluster, 32, split=split))


def test_more_parts_than_a_block_collects_at_once(backend, assembled):
    x = np.random.default_rng(0).integers(-9, 9, (1, 2090)).astype(np.float64)
    total, positive = credit.rowwise(lambda x: (x.sum(), (x > 0).sum()))(
        x, schedule=Schedule(threads=32, split=131)
    )
    assert (total[0], positive[0]) == (x.sum(), (x > 0).sum())


def test_splitting_an_elementwise_function_takes_one_launch_and_no_scratch(backend):
    double, x = credit.rowwise(lambda x: 2 * x), np.arange(2002, dtype=np.float32).reshape(2, -1)
    schedule = Schedule(threads=32, split=5)
    np.testing.assert_array_equal(double(x, schedule=schedule), 2 * x)
    plan = impl(double).plan(impl(double).take((x,), {}), schedule)
    assert (plan.variant.launches, plan.scratch) == (1, [])


def test_every_split_shares_one_kernel(backend):
    centre, x = credit.rowwise(lambda x: x - x.max()), np.arange(512, dtype=np.float32)
    for split in (2, 3, 4):
        np.testing.assert_array_equal(centre(x, schedule=Schedule(threads=32, split=split)), x - 511)
    assert len(impl(centre)._sources) == 1


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"rows_per_block": 3}, "rows_per_block is 3; use one of 1, 2, 4"),
        ({"rows_per_block": 2, "threads": 128}, "quotient a power of two, from 1 to 32"),
        ({"rows_per_block": 2, "cluster": 2}, "use cluster=1"),
        ({"split": 0}, "split is 0; use 1 to 4096"),
        ({"online": 1}, "online must be True or False"),
        ({"retain": -1}, "retain is -1"),
        ({"batch_invariant": "yes"}, "batch_invariant must be True or False"),
    ],
)
def test_contradictory_schedules(fields, message):
    with pytest.raises(credit.CreditError, match=message):
        Schedule(**fields)


@pytest.mark.gpu
@pytest.mark.parametrize("shape", [(131072, 8), (100001, 5), (4099, 101), (1, 2**24), (5, 2**21 + 3)])
@pytest.mark.parametrize("dtype", [np.float32, BFLOAT16])
def test_default_schedules_at_the_ends(shape, dtype):
    x = np.random.default_rng(0).standard_normal(shape, np.float32).astype(dtype)
    assert_close(softmax(x), softmax_reference(x))


@pytest.mark.gpu
def test_a_first_call_on_split_rows_can_be_captured():
    torch = pytest.importorskip("torch")
    centre, x = credit.rowwise(lambda x: x - x.max()), torch.zeros((2, 2**23), device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = centre(x)
    assert centre.schedule(x).split > 1
    for _ in range(3):
        x.normal_()
        graph.replay()
        assert torch.equal(result, x - x.amax(-1, keepdim=True))
