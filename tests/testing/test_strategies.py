import itertools

import numpy as np
import pytest
from hypothesis import find, given, settings
from hypothesis import strategies as st

import credit_numba as credit
from credit_numba import ops
from credit_numba.ops.references import WORKLOADS, sample_arguments
from credit_numba.testing import memory, strategies
from tests.support.compare import BFLOAT16, FLOAT_DTYPES

centre = credit.rowwise(lambda x: x - x.mean())
MANY = settings(max_examples=2000)


def drawn(strategy, count=100):
    seen = []

    @settings(max_examples=count)
    @given(strategy)
    def collect(value):
        seen.append(value)

    collect()
    return seen


def test_widths_crowd_around_the_edges():
    widths = drawn(strategies.widths(1100), 300)
    assert min(widths) == 1 and max(widths) <= 1100
    assert sum(width < 16 for width in widths) > 15
    for edge in (128, 256, 512, 1024):
        assert {np.sign(width - edge) for width in widths if abs(width - edge) < 10} >= {-1, 1}


def test_a_width_shrinks_to_the_smallest_that_fails():
    assert find(strategies.widths(1100), lambda width: width > 300, settings=MANY) == 301


@pytest.mark.parametrize("most", [1, 5, 64, 2**22])
def test_widths_keep_their_limit(most):
    assert all(1 <= width <= most for width in drawn(strategies.widths(most), 30))


@pytest.mark.parametrize("dtype", FLOAT_DTYPES, ids=str)
def test_each_kind_of_values_is_what_it_says(dtype):
    tiny = 2.0 ** {"float16": -14, "float64": -1022}.get(dtype.name, -126)
    kinds = {
        "normal": lambda x: 0.5 < x.std() < 2,
        "positive": lambda x: x.min() > 0,
        "ties": lambda x: (x == x.max()).sum() > 1,
        "zeros": lambda x: not x.any(-1).all() and np.signbit(x[x == 0]).any(),
        "constant": lambda x: np.ptp(x) == 0,
        "offset": lambda x: x.mean() > 10 * x.std() > 0,
        "subnormal": lambda x: 0 < np.abs(x).max() < tiny,
        "masked": lambda x: np.isneginf(x).any() and np.isfinite(x).any(-1).all(),
        "infinity": lambda x: np.isinf(x).sum() == 1,
        "nan": lambda x: np.isnan(x).sum() == 1,
    }
    for kind, holds in kinds.items():
        for array in drawn(strategies.arrays((3, 100), dtype, values=kind), 5):
            assert array.dtype == dtype and holds(array.astype(np.float64)), kind


@settings(max_examples=100)
@given(
    st.sampled_from([(), (0, 3), (1,), (2, 1, 5)]), st.sampled_from([bool, "u1", "i8", BFLOAT16]), st.data()
)
def test_arrays_of_any_shape_and_dtype(shape, dtype, data):
    array = data.draw(strategies.arrays(shape, dtype))
    assert (array.shape, array.dtype) == (shape, dtype)


def test_layouts_keep_the_values_and_differ_in_memory():
    array = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    views = [memory.lay_out(array, name) for name in memory.LAYOUTS]
    assert all(np.array_equal(view, array) for view in views)
    assert len({(view.strides, view.ctypes.data % 64) for view in views}) == len(views)


def test_schedules_are_legal_where_they_are_drawn():
    x = np.empty((1, 60_000), np.float32)
    with credit.simulate(arch="sm_120"):
        used = [centre.schedule(x, schedule=each) for each in drawn(strategies.schedules(centre, (x,)))]
    assert {each.cluster for each in used} == {1, 2, 4, 8}
    assert {each.keep for each in used} >= {"shared", "reread"}


@pytest.mark.parametrize("name", WORKLOADS)
def test_only_registers_rule_out_a_schedule_at_the_default_widths(name):
    """The property tests draw legal schedules, and so would not notice one that is wrongly refused."""
    keeps, exchanges = ("shared", "registers", "reread", None), ("async", "barrier")
    for width, dtype in ((1, np.float16), (3000, np.float64)):
        arguments = sample_arguments(name, (2, width), dtype)
        for fields in itertools.product((1, 2, 4, 8, 16), (32, 96), keeps, exchanges):
            try:
                getattr(ops, name).schedule(*arguments, schedule=credit.Schedule(*fields))
            except credit.CreditError as error:
                assert "registers of the row" in str(error)


def test_bad_arguments_are_not_mistaken_for_illegal_schedules():
    add = credit.rowwise(lambda x, y: x + y)
    with pytest.raises(ValueError, match="do not broadcast"):
        drawn(strategies.schedules(add, (np.ones(3), np.ones(4))))


@pytest.mark.parametrize("keep", ["shared", "registers"])
def test_capacity_widths_end_at_the_limit(keep):
    schedule = credit.Schedule(cluster=2, threads=64, keep=keep)
    widest = max(drawn(strategies.capacity_widths(centre, lambda n: [np.empty((1, n), "f4")], schedule)))
    assert centre.schedule(np.empty((1, widest), "f4"), schedule=schedule).keep == keep
    with pytest.raises(ValueError, match="over the limit"):
        centre.schedule(np.empty((1, widest + 1), "f4"), schedule=schedule)


def test_capacity_widths_straddle_the_choosers_steps():
    widths = drawn(strategies.capacity_widths(centre, lambda n: [np.empty((1, n), "f4")]))
    chosen = {width: centre.schedule(np.empty((1, width), "f4")) for width in widths}
    assert any(chosen.get(width + 1, schedule) != schedule for width, schedule in chosen.items())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: strategies.widths(0), "max_width is 0"),
        (lambda: strategies.arrays(3), "pass a tuple"),
        (lambda: strategies.arrays((3,), values="huge"), "values is 'huge'; use 'all', or some of 'normal'"),
        (lambda: strategies.arrays((3,), complex), "dtype is"),
        (lambda: strategies.schedules(np.sum, ()), "credit.rowwise"),
        (lambda: strategies.schedules(centre, np.ones(3)), r"such as \(x,\)"),
        (
            lambda: strategies.capacity_widths(centre, lambda n: [np.empty(n)], max_width=64),
            "meets no capacity limit",
        ),
    ],
)
def test_misuse(call, message):
    with pytest.raises(credit.CreditError, match=message):
        call()
