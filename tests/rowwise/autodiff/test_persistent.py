"""Persistent kernels: column sums and skipped writes. Also results written in place."""

from dataclasses import replace

import numpy as np
import pytest

import credit_numba as credit
from credit_numba import ops
from credit_numba.rowwise.runtime.op_impl import impl
from credit_numba.rowwise.runtime.write_condition import SKIP_WRITES
from credit_numba.testing import assert_close
from tests.support.schedules import SCHEDULE_KINDS, kind_name

ITERATIONS = 5
# Two stages, so that exchanges follow each other.
centred = credit.rowwise(lambda x, weight: (x - x.max()) * weight - (x - x.max()).sum())
shifted = credit.rowwise(lambda x, weight, shift: centred(x, weight) + shift, per_row="shift")
FILLS = ["aligned", "exactly full", "ragged"]


def sized(backend, kind, fill):
    """A schedule of this kind, and a shape that takes at least `ITERATIONS`, the last of them uneven."""
    if backend == "simulator":
        team = 32 // (kind.rows_per_block or 1)
        kind = replace(kind, cluster=min(kind.cluster, 2), threads=32)
        workers, vectors = 2 * (kind.rows_per_block or 1) // min(kind.split or 1, 2), 1
    else:
        team = kind.threads // (kind.rows_per_block or 1)
        # No multiprocessor holds more than 32 blocks, and the largest GPUs have under 200.
        workers, vectors = 32 * 200 * (kind.rows_per_block or 1) // (kind.cluster * (kind.split or 1)), 2
    full = 4 * vectors * team * kind.cluster
    width = {"exactly full": full, "aligned": full + 4 * team // 2, "ragged": full - 5}[fill]
    return kind, (max(ITERATIONS, (ITERATIONS - 1) * workers + 1), width)


def whole_numbers(shape, seed=0):
    """Their sums are exact in any order, so one row lost or counted twice shows among thousands."""
    random = np.random.default_rng(seed)
    x = random.integers(-3, 4, shape).astype(np.float32)
    x[np.arange(len(x)), random.integers(0, shape[1], len(x))] = 4  # the maximum, with no tie
    return x, random.integers(1, 4, shape[1]).astype(np.float32)


def fills(backend, kind):
    """The simulator can afford one width for each kind."""
    return FILLS if backend == "gpu" else [FILLS[sum(divmod(SCHEDULE_KINDS.index(kind), 3)) % 3]]


@pytest.mark.parametrize("kind", SCHEDULE_KINDS, ids=kind_name)
def test_column_sums(backend, kind):
    gradient = credit.grad(shifted, ("x", "weight", "shift"))
    for fill in fills(backend, kind):
        schedule, shape = sized(backend, kind, fill)
        (x, weight), (dy, _) = whole_numbers(shape), whole_numbers(shape, seed=1)
        arguments = {"x": x, "weight": weight, "shift": np.ones(len(x), np.float32), "upstream": dy}
        assert (
            len(x)
            > (ITERATIONS - 1) * impl(gradient).plan(impl(gradient).take((), arguments), schedule).workers
        )
        of_gaps = dy * weight - dy.sum(-1, keepdims=True)
        expected = of_gaps - (x == 4) * of_gaps.sum(-1, keepdims=True), (dy * (x - 4)).sum(0), dy.sum(-1)
        # In place, a row is written while the next is being loaded.
        results = gradient(**arguments, schedule=schedule, out=dy if fill == "aligned" else None)
        for actual, wanted in zip(results, expected, strict=True):
            np.testing.assert_array_equal(actual, wanted)


@pytest.mark.parametrize("kind", SCHEDULE_KINDS, ids=kind_name)
def test_in_place_reads_an_index_before_it_is_overwritten(backend, kind):
    schedule, (rows, width) = sized(backend, kind, "ragged")
    x, _ = whole_numbers((rows if backend == "gpu" else 2, width))
    index = np.random.default_rng(0).integers(0, width, (len(x), 1))
    expected = x - np.take_along_axis(x, index, -1)
    credit.rowwise(lambda x, index: x - x[index])(x, index, schedule=schedule, out=x)
    np.testing.assert_array_equal(x, expected)


@pytest.mark.parametrize("kind", SCHEDULE_KINDS, ids=kind_name)
def test_skip(backend, kind):
    schedule, (rows, width) = sized(backend, kind, "ragged")
    # A third iteration is the first to reuse a set of slots.
    x, weight = whole_numbers((rows if backend == "gpu" else (rows + 1) // 2, width))
    out = np.full_like(x, 7)
    arguments, _ = impl(centred).bind((x, weight), {})
    impl(centred).run(arguments | {SKIP_WRITES: np.array(True)}, schedule, out)
    assert (out == 7).all()
    impl(centred).run(arguments | {SKIP_WRITES: np.array(False)}, schedule, out)
    np.testing.assert_array_equal(out, (x - 4) * weight - (x - 4).sum(-1, keepdims=True))


def test_skip_on_the_gradient_of_a_mean_loss(backend):
    logits, target = whole_numbers((3, 40))[0], np.array([1, -100, 39])
    gradient = impl(ops.cross_entropy).gradient(("logits",))
    arguments = gradient.with_upstream(
        impl(ops.cross_entropy).bind((logits, target), {})[0], [np.array(3, np.float32)]
    )
    out = np.full_like(logits, 7)
    gradient.run(arguments | {SKIP_WRITES: np.array(True)}, None, [out])
    assert (out == 7).all()
    gradient.run(arguments | {SKIP_WRITES: np.array(False)}, None, [out])
    assert_close(out, 3 * ops.cross_entropy_with_grad(logits, target)[1])


def test_column_sums_have_the_same_bits_each_time(backend):
    random = np.random.default_rng(0)
    x, dy = random.standard_normal((2, *((5, 200) if backend == "simulator" else (20000, 1000))), np.float32)

    def run():
        gradient, schedule = credit.grad(ops.rms_norm, "weight"), credit.Schedule(cluster=2, threads=32)
        return gradient(x, x[0], upstream=dy, schedule=schedule).tobytes()

    if backend == "gpu":
        assert len({run() for _ in range(5)}) == 1
        return
    first = run()
    with credit.simulate(seed=2):  # another order of the threads
        assert run() == first
