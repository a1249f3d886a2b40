"""Stages overlap only where that cannot change the result, and no other kernel overlaps the last."""

import numpy as np
import pytest
from numba import cuda

import credit_numba as credit
from credit_numba import ops, sync
from credit_numba.dispatch.libraries import describe
from credit_numba.errors import DeviceError
from credit_numba.sim.scheduling.hierarchy import Block
from credit_numba.sync.hazards import Accesses, held_back, regions_of
from credit_numba.testing import assert_close
from tests.support.pipelined import attention_case, mlp_case
from tests.sync.kernels import BLOCK, double, element, poison, whole_numbers

TILES = (2, 2)
OVERLAPPING = pytest.mark.parametrize("launch", ["dependent", "streams"])


def doubling(source, result, delay="no_delay"):
    return sync.Stage(double, [source, result, delay], TILES, BLOCK, name=result)


@OVERLAPPING
@pytest.mark.parametrize("name", ["h", "view"])
def test_a_wait_with_no_dependency(backend, launch, name):
    x, h, y = whole_numbers(TILES), poison(TILES), poison(TILES)
    pipeline = sync.Pipeline([doubling("x", "h", "delay"), doubling(name, "y")], launch=launch)
    pipeline(**{"h": h, name: h[:]}, x=x, y=y, delay=50, no_delay=0)
    np.testing.assert_array_equal(y, 4 * x)


@OVERLAPPING
def test_a_stage_that_overwrites_what_an_earlier_one_reads(backend, launch):
    x, h, z = whole_numbers(TILES), poison(TILES), whole_numbers(TILES, seed=1)
    expected = 2 * x, 2 * z
    pipeline = sync.Pipeline([doubling("x", "h", "delay"), doubling("z", "y")], launch=launch)
    pipeline(x=x, h=h, z=z, y=poison(TILES), delay=50, no_delay=0)
    pipeline(x=x, h=h, z=z, y=x, delay=50, no_delay=0)
    np.testing.assert_array_equal((h, x), expected)


@credit.jit
def accumulate(stage, arrays):
    cuda.atomic.add(arrays[1], element(stage), arrays[0][element(stage)])


def test_a_row_function_after_atomics_on_a_member_of_a_tuple(backend):
    x, h, y = whole_numbers(TILES), np.zeros((4, 4), np.float32), poison(TILES)
    stages = [sync.Stage(accumulate, ["pair"], TILES, BLOCK), sync.RowStage(ops.softmax, ["h"], ["y"], 4, 2)]
    sync.Pipeline(stages)(pair=(x, h), h=h, y=y)
    assert_close(y, np.exp(x) / np.exp(x).sum(1, keepdims=True))


def overlap_when_both_read_x():
    pipeline = sync.Pipeline([doubling("x", "h", "delay"), doubling("x", "y")])
    with credit.simulate():
        timeline = pipeline.trace(
            x=whole_numbers(TILES), h=poison(TILES), y=poison(TILES), delay=60, no_delay=0
        )
    ends, starts = (
        [getattr(span, time) for span in timeline.spans if span.stage == name]
        for name, time in (("h", "end"), ("y", "start"))
    )
    return min(starts) < max(ends)


def test_stages_that_only_read_an_array_overlap():
    assert overlap_when_both_read_x()


def test_with_no_compiler_any_argument_counts_as_written(monkeypatch):
    def missing(*arguments):
        raise DeviceError("compiling needs NVVM")

    monkeypatch.setattr("credit_numba.sync.stage.binary_of", missing)
    assert not overlap_when_both_read_x()


@pytest.mark.parametrize(
    ("stages", "held"),
    [
        ([("xh", "h", {}), ("hy", "y", {"h": 0}), ("hz", "z", {"h": 0})], set()),
        ([("h", "h", {}), ("h", "h", {"h": 0}), ("h", "h", {"h": 1})], set()),
        ([("xh", "h", {}), ("hy", "y", {"h": 0}), ("yhz", "z", {"y": 1})], {2}),
        ([("xh", "h", {}), ("hx", "x", {"h": 0})], {1}),
        ([("xh", "h", {}), ("hy", "y", {"h": 0}), ("h", "h", {"h": 0})], {2}),
        ([("h", "h", {}), ("h", "h", {"h": 0}), ("hy", "y", {"h": 0})], {2}),
        ([("h", "h", {}), ("hy", "y", {}), ("hz", "z", {})], {1}),
        ([("h", "h", {}), ("h", "h", {})], {1}),
    ],
    ids=[
        "two consumers",
        "in place",
        "a residual",
        "ping-pong",
        "a sibling writes",
        "the wrong producer",
        "held once",
        "two writers",
    ],
)
def test_which_stages_are_held_back(stages, held):
    regions = {name: (number,) for number, name in enumerate("xhyz")}
    assert held_back([Accesses(*each) for each in stages], regions) == held


def test_arrays_share_a_region_only_if_their_spans_overlap():
    memory = np.zeros(12)
    parts = {"a": memory[8:], "b": memory[:4], "c": memory[4:8], "d": memory[9:6:-1], "e": memory[:0]}
    regions = regions_of({name: describe(name, part) for name, part in parts.items()})
    assert regions == {"a": (0,), "b": (1,), "c": (0,), "d": (0,), "e": ()}


def two_stages(launch):
    first, second = doubling("x", "h"), doubling("h", "y")
    pipeline = sync.Pipeline([first, second], [sync.Dependency(first, "h", second)], launch=launch)
    pipeline(x=whole_numbers(TILES), h=poison(TILES), y=poison(TILES), no_delay=0)


@pytest.mark.parametrize(
    ("run", "early"),
    [
        (lambda: two_stages("dependent"), [True, True, False]),
        (lambda: two_stages("streams"), [True, False, False, False]),
        (lambda: two_stages("stream"), [True, False, False]),
        (lambda: mlp_case(2)("tile"), [True, True, False]),
        (lambda: mlp_case(2)("stream"), [False, False]),
        (lambda: attention_case(1, 2)("row"), [True, True, True, False]),
    ],
)
def test_only_our_own_stages_may_start_before_a_block_exits(monkeypatch, run, early):
    triggered, trigger = {}, Block.let_next_kernel_start

    def note(block, thread):
        triggered[block.kernel] = triggered.get(block.kernel, False) or block.unfinished_threads > 0
        trigger(block, thread)

    monkeypatch.setattr(Block, "let_next_kernel_start", note)
    with credit.simulate():
        run()
    assert list(triggered.values()) == early


def test_a_row_stage_numbers_its_rows_in_c_order_whatever_their_layout():
    first = sync.RowStage(credit.rowwise(lambda x: x + 1), ["x"], ["h"], name="first")
    second = sync.RowStage(credit.rowwise(lambda h: h - h.max()), ["h"], ["y"], name="second")
    pipeline = sync.Pipeline([first, second], [sync.Dependency(first, "h", second)])
    x = np.arange(48, dtype=np.float32).reshape(2, 3, 8)
    h, y = np.zeros((3, 2, 8), np.float32).swapaxes(0, 1), np.zeros_like(x)
    with credit.simulate(seed=0):
        pipeline(x=x, h=h, y=y)
    assert (y == np.arange(-7, 1)).all()
