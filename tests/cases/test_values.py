"""Awkward layouts and values, in the simulator."""

import numpy as np
import pytest

import credit_numba as credit
from credit_numba import ops
from credit_numba.ops.references import WORKLOADS
from credit_numba.testing.memory import lay_out
from tests.cases.forms import FORMS, FULLEST, SELECTIONS, each_of
from tests.support.compare import BFLOAT16
from tests.support.training_ops import TRAINING_OPS

# The training ops meet these kinds in tests/ops.
EACH_WORKLOAD = each_of(FORMS[name] for name in WORKLOADS)
FEW_THREADS = credit.Schedule(cluster=1, threads=32, rows_per_block=4)
VIEWS = ["offset by one", "padded rows", "fortran", "reversed columns"]


@pytest.fixture(autouse=True)
def simulated():
    with credit.simulate(seed=1):
        yield


def few_threads(form):
    return credit.Schedule(cluster=1, threads=32) if form.selects else FEW_THREADS


def test_every_op_is_in_the_table():
    # The head takes only tensors, and has its awkward cases in torch_integration/test_head*.py.
    assert set(ops.__all__) - FORMS.keys() == {"linear_cross_entropy"}
    assert {f"{name}_with_grad" for name in TRAINING_OPS} <= FORMS.keys()


@each_of(FULLEST + SELECTIONS)
@pytest.mark.parametrize("turn", range(len(VIEWS)))
def test_views(form, turn):
    """Each argument takes each view in turn."""
    sample = form.first(form.sample(28), 2)
    views = {name: lay_out(sample[name], VIEWS[(at + turn) % len(VIEWS)]) for at, name in enumerate(sample)}
    form.check(form(views, schedule=few_threads(form)), form.expected(sample))


@each_of(FULLEST + SELECTIONS)
def test_half_precision_beside_float32_and_int32(form):
    sample = form.first(form.sample(24), 2)
    sample |= {name: sample[name].astype(np.int32) for name, role in form.roles.items() if role == "L"}
    name = next(iter(sample))
    sample[name] = sample[name].astype(BFLOAT16)
    form.check(results := form(sample, schedule=few_threads(form)), form.expected(sample))
    # A gradient has its variable's dtype, and so has an optimiser's state.
    following = ("w", "m") if form.of == "lars_step" else form.wrt
    for result, variable in zip(results[::-1], following[::-1], strict=False):
        assert result.dtype == sample[variable].dtype
    per_row = np.int64 if form.of == "sample" else np.float32
    assert results[0].dtype in (BFLOAT16, np.int8) if results[0].ndim > 1 else results[0].dtype == per_row


@EACH_WORKLOAD
def test_a_large_offset_costs_no_accuracy(form):
    sample = form.sample(100)
    sample |= {name: sample[name] + np.float32(1e4) for name in {"x", "y", "logits"} & sample.keys()}
    form.check(form(sample, schedule=FEW_THREADS), form.expected(sample))


@EACH_WORKLOAD
def test_a_row_has_the_same_bits_alone_and_in_a_batch(form):
    sample, invariant = form.first(form.sample(37), 2), credit.Schedule(batch_invariant=True)
    last = {name: each if form.roles[name] == "C" else each[1:].copy() for name, each in sample.items()}
    for whole, one in zip(form(sample, schedule=invariant), form(last, schedule=invariant), strict=True):
        assert whole[1:].tobytes() == one.tobytes()


@pytest.mark.parametrize("dtype", [np.float32, BFLOAT16])
def test_an_update_in_place_is_applied_once(dtype):
    form = FORMS["lars_step"]
    sample = form.sample(24)
    sample["w"] = sample["w"].astype(dtype)
    expected = form.expected(sample)
    form(sample, out=(sample["w"], sample["m"]))
    form.check([sample["w"], sample["m"]], expected)
