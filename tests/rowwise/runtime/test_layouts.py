"""Views, offsets and broadcasting give what the dense copy gives."""

import dataclasses
import functools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import credit_numba as credit
from credit_numba.ops.references import sample_arguments
from credit_numba.rowwise.targets.cuda.schedule import geometry
from credit_numba.testing import memory, strategies
from tests.support.compare import check_op
from tests.support.schedules import SCHEDULE_KINDS

LAYOUTS = {name: functools.partial(memory.lay_out, layout=name) for name in memory.LAYOUTS} | {
    "one value everywhere": lambda a: np.broadcast_to(a.flat[0], a.shape),
    "big-endian": lambda a: a.astype(a.dtype.newbyteorder()) if a.dtype.kind == "f" else a,
}
layouts = st.sampled_from(list(LAYOUTS))


@settings(max_examples=35)
@given(
    st.tuples(layouts.filter(lambda name: name != "one value everywhere"), layouts, layouts),
    st.sampled_from([256, 259, 64, 23, 19, 8, 601]),
    strategies.dtypes(),
    st.sampled_from(SCHEDULE_KINDS),
)
def test_any_layout(backend, names, width, dtype, schedule):
    if backend == "simulator" and schedule.cluster == 4:
        schedule = dataclasses.replace(schedule, cluster=2, threads=32)  # a quarter of the threads
    dense = sample_arguments("layer_norm_backward", (2, 2, width), dtype)
    if names[1] == names[2] == "one value everywhere":
        names = (*names[:2], "dense")  # the gradient would be zero
    check_op(
        "layer_norm_backward",
        [LAYOUTS[name](array) for name, array in zip(names, dense, strict=True)],
        schedule,
    )


@pytest.mark.parametrize("name", LAYOUTS)
def test_per_row_results_need_no_row_output_to_align_with(backend, assembled, name):
    x = LAYOUTS[name](np.random.default_rng(0).standard_normal((2, 2, 203)).astype(np.float32))
    np.testing.assert_allclose(
        credit.rowwise(lambda x: x.var())(x), x.astype(float).var(-1), rtol=1e-5, atol=1e-12
    )


def test_leading_dimensions_broadcast(backend, assembled):
    random = np.random.default_rng(0)
    x, y, scale = (
        random.standard_normal(shape).astype(np.float32) for shape in [(2, 1, 3, 40), (2, 1, 40), (3, 1)]
    )
    result = credit.rowwise(lambda x, y, scale: (x - y.max()) * scale)(x, y, scale)
    np.testing.assert_array_equal(result, (x - y.max(-1, keepdims=True)) * scale)


@pytest.mark.parametrize("width", [128, 131])
@pytest.mark.parametrize("keep", ["shared", "registers"])
def test_bool_and_int8_rows(backend, assembled, width, keep):
    random = np.random.default_rng(0)
    q, mask = random.integers(-127, 127, (2, width), dtype=np.int8), random.random((2, width)) < 0.5

    def function(q, mask, scale):
        x = np.where(mask, q * scale, 0)
        return x - x.max(axis=-1, keepdims=True), mask & (x == x.max(axis=-1, keepdims=True))

    arguments = q, mask, np.array([[0.5], [2]], np.float32)
    results = credit.rowwise(function)(*arguments, schedule=credit.Schedule(cluster=2, keep=keep))
    for result, expected in zip(results, function(*arguments), strict=True):
        np.testing.assert_array_equal(result, expected, strict=True)


def test_rows_that_prefetch_others(backend, monkeypatch):
    monkeypatch.setattr(
        geometry, "_LOOKAHEAD_SHARE", 2.5 * 8 * 203 / (50 * 2**20)
    )  # the last two rows have none
    x, dy, gamma = sample_arguments("layer_norm_backward", (3, 3, 203), np.float32)
    check_op("layer_norm_backward", (x[:, :2], dy[:, :2], gamma), credit.Schedule(cluster=2))


def test_a_long_reread_sums_in_runs(backend):
    x = np.full((1, 70001), 0.1, np.float32)  # one warp makes three runs of it
    total = credit.rowwise(lambda x: x.sum())(
        x, schedule=credit.Schedule(cluster=1, threads=32, keep="reread")
    )
    np.testing.assert_allclose(total, x.astype(float).sum(), rtol=1e-6)


def test_the_largest_block_and_cluster(backend):
    arguments = sample_arguments("quantize_rows", (1, 700), np.float32)
    check_op("quantize_rows", arguments, credit.Schedule(cluster=2, threads=1024))
    check_op("quantize_rows", arguments, credit.Schedule(cluster=16, threads=32))


@pytest.mark.parametrize("keep", ["shared", "registers", "reread"])
def test_older_gpus_use_one_block_and_no_bulk_copy(keep):
    arguments = sample_arguments("layer_norm_backward", (2, 1001), np.float32)
    with credit.simulate(arch="sm_80"):
        check_op("layer_norm_backward", arguments, credit.Schedule(keep=keep))
        assert credit.ops.quantize_rows.schedule(np.empty((1, 2**20), np.float32)).cluster == 1
