import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from credit_numba import ops
from credit_numba.ops.references import WORKLOADS, sample_arguments
from credit_numba.testing import strategies
from tests.support.compare import check_op
from tests.support.schedules import SCHEDULE_KINDS, affordable_schedules, kind_name


def cancelled_term(name, arguments):
    """Rows of one or two elements have a gradient of almost zero: a difference of terms of this size."""
    x, *others = (np.asarray(argument, np.float64) for argument in arguments)
    if x.shape[-1] > 2 or name in ("lars_step", "quantize_rows"):
        return 0.0
    if name == "softmax_logits_backward":
        return np.linalg.norm(others[0])
    spread = x.var(-1, keepdims=True)
    if name == "pearson_backward":
        narrowest = np.minimum(spread, others[0].var(-1, keepdims=True))
        return np.linalg.norm(others[1][..., None] / np.sqrt(narrowest + 1e-6))
    upstream = others[0] * others[1] if name == "layer_norm_backward" else others[1]
    return np.linalg.norm(upstream / np.sqrt(spread + 1e-5))


@pytest.mark.parametrize("name", WORKLOADS)
@settings(max_examples=18)
@given(shape=strategies.shapes(), dtype=strategies.dtypes(), seed=st.integers(0, 2**16), data=st.data())
def test_op_matches_its_reference(backend, name, shape, dtype, seed, data):
    arguments = sample_arguments(name, shape, dtype, seed)
    schedule = data.draw(affordable_schedules(backend, getattr(ops, name), arguments))
    results = check_op(name, arguments, schedule, floor=cancelled_term(name, arguments))
    if name == "quantize_rows":
        assert [result.dtype for result in results] == [
            np.int8,
            np.float64 if dtype == np.float64 else np.float32,
        ]
    else:
        assert all(result.dtype == dtype for result in results)


@pytest.mark.parametrize("schedule", SCHEDULE_KINDS, ids=kind_name)
@pytest.mark.parametrize("width", [1536, 1531], ids=["aligned", "misaligned"])
def test_every_schedule_kind(backend, schedule, width):
    check_op("layer_norm_backward", sample_arguments("layer_norm_backward", (3, width), np.float32), schedule)


@settings(max_examples=8)
@given(st.floats(1e-4, 1), st.floats(0, 1), st.floats(0, 0.1), st.floats(1e-3, 1), st.floats(1e-8, 1))
def test_lars_takes_every_scalar(backend, lr, momentum, weight_decay, trust, eps):
    arguments = sample_arguments("lars_step", (2, 100), np.float32)
    check_op(
        "lars_step", arguments, lr=lr, momentum=momentum, weight_decay=weight_decay, trust=trust, eps=eps
    )


@pytest.mark.parametrize("name", ["layer_norm_backward", "weighted_variance_backward", "pearson_backward"])
def test_eps_is_honoured(backend, name):
    check_op(name, sample_arguments(name, (2, 100), np.float32), eps=30.0)
