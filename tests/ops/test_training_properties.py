"""The training ops, with all their options, against float64 PyTorch."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import assume, given, note, settings
from hypothesis import strategies as st
from scipy import stats

import credit_numba as credit
from credit_numba import ops
from credit_numba.testing import assert_close
from credit_numba.testing.capacity import completed
from tests.support.autograd import upstream_for
from tests.support.routes import numpy_route
from tests.support.schedules import SCHEDULE_KINDS
from tests.support.training_ops import TRAINING_OPS, calls, check_training_op, check_value, sample, variables

SMALL_KINDS = [replace(kind, cluster=min(kind.cluster, 2), threads=32) for kind in SCHEDULE_KINDS[:-2]]


@pytest.mark.parametrize("name", TRAINING_OPS)
def test_kernels_match_pytorch(backend, name):
    on_gpu = backend == "gpu"
    arguments = calls(name, 3000) if on_gpu else calls(name, 150, [(), (2,)][: 1 + (name != "group_norm")])

    @settings(max_examples=3 if name == "group_norm" else 4)
    @given(arguments, st.sampled_from([None, *(SCHEDULE_KINDS if on_gpu else SMALL_KINDS)]))
    def check(arguments, schedule):
        op = getattr(ops, name)
        both, upstream = credit.value_and_grad(op, variables(name, arguments)), upstream_for(op, arguments)
        chosen = completed(
            lambda schedule: both.schedule(**arguments, upstream=upstream, schedule=schedule), schedule
        )
        assume(chosen)
        note(chosen)
        check_training_op(name, arguments, schedule)

    check()


@pytest.mark.parametrize("name", TRAINING_OPS)
def test_the_value_alone_matches_pytorch(backend, name):
    check_value(name, sample(name, (1, 70)))


@pytest.mark.parametrize("name", TRAINING_OPS)
def test_every_option_on_the_numpy_route(name):
    @settings(max_examples=80 if name == "cross_entropy" else 15)
    @given(calls(name, 600))
    def check(arguments):
        values, _ = check_training_op(name, arguments)
        for alone, value in zip(check_value(name, arguments), values, strict=True):
            assert alone.dtype == value.dtype
        rows = next(iter(arguments.values()))
        per_row = np.float64 if rows.dtype == np.float64 else np.float32
        assert values[0].dtype == (rows.dtype if values[0].shape == rows.shape else per_row)

    with numpy_route():
        check()


@pytest.mark.filterwarnings("ignore:An input array is constant")
def test_pearson_is_scipys_statistic(backend):
    x, y = sample("pearson", (4, 50)).values()
    x[1], y[2], y[3] = 0.1, -x[2], 1e4 + y[3]
    expected = stats.pearsonr(x.astype(np.float64), y.astype(np.float64), axis=-1).statistic
    result = ops.pearson(x, y)
    assert_close(result, expected)
    assert np.nanmax(np.abs(result)) <= 1
