"""`ops.topk` against a stable sort."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import credit_numba as credit
from credit_numba import ops
from credit_numba.collectives import smallest
from credit_numba.errors import ArgumentError, ArgumentTypeError
from credit_numba.rowwise.targets.cuda.emit.row_slice import RowSlice
from tests.support.compare import BFLOAT16
from tests.support.logits import ROWS, logits_of
from tests.support.routes import numpy_route
from tests.support.schedules import kind_name


def check(x, k, largest=True, **options):
    values, indices = ops.topk(x, k, largest, **options)
    exact = x.astype(np.float64)
    expected = np.argsort(-exact if largest else exact, axis=-1, kind="stable")[..., :k]
    np.testing.assert_array_equal(indices, expected)
    np.testing.assert_array_equal(values.astype(np.float64), np.take_along_axis(exact, expected, -1))
    assert values.dtype == x.dtype


@settings(max_examples=40)
@given(
    st.data(),
    st.integers(1, 300),
    st.sampled_from([np.float32, np.float16, BFLOAT16, np.float64]),
    st.booleans(),
)
def test_any_row_on_the_numpy_route(data, width, dtype, largest):
    with numpy_route():
        check(logits_of(ROWS, width, width, dtype), data.draw(st.integers(0, width)), largest)


@pytest.mark.parametrize("cluster", [1, 2])
@settings(max_examples=3)
@given(kind=st.sampled_from(list(ROWS)), k=st.integers(1, 40))
def test_any_row_in_the_simulator(cluster, kind, k):
    with credit.simulate():
        check(logits_of([kind], 1201 * cluster, k), k, schedule=credit.Schedule(cluster, 32))


GPU_SCHEDULES = [
    None,
    *(credit.Schedule(*each) for each in [(1, 64), (1, 1024), (4, 256, "shared"), (16, 128)]),
]


@pytest.mark.gpu
@pytest.mark.parametrize("schedule", GPU_SCHEDULES, ids=kind_name)
@settings(max_examples=15)
@given(k=st.sampled_from([1, 64, 2048]) | st.integers(1, 2048), seed=st.integers(0, 99))
def test_any_row_on_the_gpu(schedule, k, seed):
    check(logits_of(ROWS, 50257, seed), k, schedule=schedule)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("width", "k", "dtype"),
    [(151936, 50, BFLOAT16), (32000, 5000, np.float16), (3_000_001, 64, np.float32), (9, 9, np.float32)],
)
def test_other_sizes_and_dtypes(width, k, dtype):
    check(logits_of(list(ROWS)[:5], width, dtype=dtype), k, largest=k != 64)


@pytest.mark.parametrize("cluster", [1, 2])
@pytest.mark.parametrize(
    "fault", [{"_DEVIATIONS": 0, "_SPARE_SAMPLES": -8}, {"_MOST_CANDIDATES": 40}], ids=str
)
def test_a_bound_that_is_too_tight_or_too_loose_costs_only_sweeps(monkeypatch, fault, cluster):
    for name, value in fault.items():
        monkeypatch.setattr(smallest, name, value)
    sweeps, again = [], RowSlice.sweep_again
    monkeypatch.setattr(RowSlice, "sweep_again", lambda *given: (sweeps.append(1), again(*given)))
    with credit.simulate():
        check(logits_of(["normal", "rising"], 1200), 30, schedule=credit.Schedule(cluster, 32))
    assert sweeps


def test_ties_go_to_the_lower_index_and_nan_is_the_largest(route):
    x = np.full((3, 16), -np.inf, np.float32)
    x[:2, :5] = [1, 2, 2, 2, 3], [0.0, np.inf, -np.nan, -0.0, np.nan]
    assert ops.topk(x, 4).indices.tolist() == [[4, 1, 2, 3], [2, 4, 1, 0], [0, 1, 2, 3]]
    assert ops.topk(-x, 4, largest=False).indices.tolist() == [[4, 1, 2, 3], [1, 0, 3, 5], [0, 1, 2, 3]]


def test_lengths(route):
    x = np.tile(np.array([1, -np.inf, 3, *[np.nan] * 13], np.float32), (3, 1))
    values, indices = ops.topk(x, 4, lengths=np.array([3, 0, 99]))
    assert indices.tolist() == [[2, 0, 1, -1], [-1] * 4, [3, 4, 5, 6]]
    assert values[:2].tolist() == [[3, 1, -np.inf, -np.inf], [-np.inf] * 4]


def test_the_gradient_goes_to_the_chosen_elements(route):
    x, upstream = logits_of(["tied", "normal"], 40), np.array([[1, 2, 3], [4, 5, 6]], np.float32)
    expected = np.zeros_like(x)
    np.put_along_axis(expected, np.argsort(-x, kind="stable")[:, :3], upstream, 1)
    np.testing.assert_array_equal(credit.grad(ops.topk)(x, 3, upstream=(upstream, None)), expected)


def test_a_wide_row_is_read_once():
    facts = ops.topk.explain(np.empty((64, 151936), np.float32), 64).as_dict()
    assert [(each["length"], each["steps"]) for each in facts["sweeps"]] == [(151936, ["top-k"]), (64, [])]


@pytest.mark.parametrize(
    ("given", "error", "message"),
    [
        ({"k": 9}, ArgumentError, "k is 9, but a row has 8"),
        ({"k": -1}, ArgumentError, "k is -1"),
        ({"k": 2.0}, ArgumentTypeError, "k is 2.0; pass an int"),
        ({"k": 2, "largest": "no"}, ArgumentTypeError, "largest is 'no'"),
        ({"k": 2, "largest": -1}, ArgumentTypeError, "largest is -1; pass a bool. topk has no dim"),
        ({"k": 2, "lengths": np.ones(2)}, ArgumentTypeError, "lengths is an array of float64"),
    ],
)
def test_bad_arguments(given, error, message):
    with pytest.raises(error, match=message):
        ops.topk(np.ones((2, 8), np.float32), **given)
