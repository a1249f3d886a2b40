"""What a pipeline refuses, before it launches anything."""

import contextlib
from unittest.mock import Mock

import numpy as np
import pytest

import credit_numba as credit
from credit_numba import ops, sync
from credit_numba.dispatch import libraries
from credit_numba.dispatch.allocation import model_for_scratch
from credit_numba.gpu import driver
from tests.sync.kernels import BLOCK, double, matmul, poison


def stage(arguments=("x", "h", "delay"), **options):
    return sync.Stage(double, arguments, (2, 2), BLOCK, **options)


def chain(policy=sync.Tile(), array="h", **options):  # noqa: B008
    first, second = stage(name="first"), stage(["h", "y", "delay"], name="second")
    return sync.Pipeline([first, second], [sync.Dependency(first, array, second, policy)], **options)


def cycle():
    first, second = stage(name="first"), stage(["h", "x", "delay"], name="second")
    return sync.Pipeline(
        [first, second], [sync.Dependency(first, "h", second), sync.Dependency(second, "x", first)]
    )


def before_rows(function, arguments, tile_rows=2, **constants):
    first, second = stage(), sync.RowStage(function, arguments, ["y"], 4, tile_rows, constants=constants)
    return sync.Pipeline([first, second], [sync.Dependency(first, "h", second)])


def large():
    return sync.Stage(double, ["x", "h", "delay"], (10**6, 1), BLOCK)


def long_halos():
    first, second = large(), large()
    return sync.Pipeline(
        [first, second], [sync.Dependency(first, "h", second, sync.Conv2D(999, 999, 1, 99, 99))]
    )


def twice():
    first, second, third = stage(), stage(), stage(["h", "y", "delay"])
    return sync.Pipeline(
        [first, second, third], [sync.Dependency(each, "h", third) for each in (first, second)]
    )


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: sync.Pipeline(stage()), "stages is"),
        (lambda: sync.Pipeline([stage()], None), "dependencies is None"),
        (lambda: sync.Pipeline([stage(order=sync.strided)]), "a function of 3 integers"),
        (lambda: chain(lambda row, column: (0, 4)), "a function of 4 integers"),
        (lambda: before_rows(ops.softmax, ["h"], tile_rows=4), "tile_rows is 4"),
        (lambda: before_rows(ops.softmax, ["h"], axis=0), "axis is 0"),
        (lambda: before_rows(ops.rms_norm, ["h"], weight=np.ones(4)), "an array for weight"),
        (lambda: before_rows(ops.softmax, ["h"], tile_rows=None), "give it tile_rows"),
        (cycle, "the cycle first -> second -> first"),
        (twice, "two dependencies on h"),
        (
            lambda: sync.Pipeline([stage(order=lambda at, rows, columns: (0, at % 2))]),
            r"never takes tile \(1, 0\)",
        ),
        (lambda: sync.Pipeline([stage(order=lambda at, rows, columns: at)]), "return two integers"),
        (lambda: sync.Pipeline([stage(order=sync.strided(3))]), "a divisor of the stage's 2 columns"),
        (
            lambda: chain(lambda row, column, rows, columns: (row, 3)),
            "2 post to it, so a wait could never end",
        ),
        (lambda: chain(lambda row, column, rows, columns: (row, 1)), "end before the tile is written"),
        (lambda: chain(sync.Row), r"an instance such as Row\(\)"),
        (lambda: chain(array="y"), "which first does not take"),
        (lambda: chain(array=np.ones(4)), "pass its name"),
        (lambda: chain(launch="eager"), "launch is 'eager'"),
        (lambda: chain(time_limit=0), "time_limit is 0"),
        (lambda: chain(time_limit=True), "time_limit is True"),
        (lambda: chain(time_limit=np.nan), "time_limit is nan"),
        (lambda: chain(time_limit="2"), "time_limit is '2'"),
        (lambda: chain(lambda row, column, rows, columns: (row, 10**30)), "could never end"),
        (lambda: sync.Stage(double, list("xhd"), (40000, 40000), BLOCK), "over the limit of 16,777,216"),
        (lambda: stage(splits=10**9), "over the limit of 16,777,216"),
        (lambda: sync.RowStage(ops.softmax, ["x"], ["y"], 10**9, 2), "rows is 1,000,000,000, over the limit"),
        (lambda: sync.Conv2D(8, 8, 10**9), "pixels is 1,000,000,000, over the limit of 1,048,576"),
        (lambda: sync.Conv2D(8, 8, 4, 10**9 + 1), "filter_height is 1,000,000,001, over the limit of 255"),
        (lambda: sync.Pipeline([large() for _ in range(20)]), "20,000,000 tiles in all, over the limit"),
        (long_halos, "tiles in all, over the limit"),
        (lambda: stage(name=3), "name is 3"),
        (lambda: sync.RowStage(ops.softmax, ["x"], ["y"], 4, 2, constants=3), "constants is 3"),
        (lambda: sync.Pipeline([stage()], [sync.Dependency([], "h", [])]), "not in stages"),
        (lambda: sync.Pipeline([]), "one or more stages"),
        (lambda: sync.Pipeline([stage()], [sync.Dependency(stage(), "h", stage())]), "not in stages"),
        (lambda: stage(["x"]), "give it a stage first"),
        (lambda: stage("xyz"), "a list of names"),
        (lambda: stage(splits=0), "splits is 0"),
        (
            lambda: sync.Stage(credit.jit(extensions=[Mock()])(lambda stage: 0), [], (1, 1), 1),
            "has extensions",
        ),
        (lambda: sync.Stage(print, [], (1, 1), 1), "under credit.jit"),
        (lambda: sync.Conv2D(4, 4, 2, filter_width=2), "an odd size"),
        (
            lambda: sync.RowStage(ops.softmax, ["x"], ["y"], 4, 2, schedule=credit.Schedule(split=2)),
            "one cluster",
        ),
    ],
)
def test_declarations(declare, message):
    with pytest.raises(credit.CreditError, match=message):
        declare()


def interleaved(x):
    left, right = stage(["x", "a", "delay"]), stage(["x", "b", "delay"])
    product = sync.Stage(matmul, ["a", "b", "y"], (2, 2), BLOCK)
    edges = [sync.Dependency(left, "a", product), sync.Dependency(right, "b", product)]
    both = poison((2, 4))
    sync.Pipeline([left, right, product], edges)(x=x, a=both[:, :4], b=both[:, 4:], y=x, delay=0)


def rows(function, out, count, x):
    sync.Pipeline([sync.RowStage(function, ["x"], ["y"], count, 2)])(x=np.ones_like(x), y=out)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda y: chain()(x=y, y=y), "takes x, h, delay, y, and was given x, y"),
        (lambda y: chain()(x=y, h=1.0, y=y, delay=0), "a stage waits on it"),
        (lambda y: chain(launch="dependent")(x=y, h=y, y=y, delay=0), "needs sm_90"),
        (lambda y: before_rows(ops.rms_norm, ["x", "h"])(x=y, h=y[0], y=y, delay=0), "row by row"),
        (lambda y: before_rows(ops.softmax, ["h"])(x=y, h=y, y=None, delay=0), "y takes a result"),
        (interleaved, "a and b interleave"),
        (lambda y: rows(ops.softmax, y, 3, y), "given 4 rows"),
        (
            lambda y: rows(
                credit.grad(credit.rowwise(lambda x, k=1.0: k * x.sum()), "k"), y[0, 0, ...], 4, y
            ),
            "sums over rows",
        ),
    ],
)
def test_calls(call, message):
    y = poison((2, 2))
    with pytest.raises(credit.CreditError, match=message), credit.simulate(arch="sm_80"):
        call(y)
    assert np.isnan(y).all()


def test_a_graph_is_refused_scratch_that_it_would_not_keep(monkeypatch):
    on_gpu = libraries.describe("x", poison((2, 2)))._replace(device=0)
    monkeypatch.setattr(libraries.NumPy, "stream", lambda self, buffer: 7)
    monkeypatch.setattr(driver, "on_device", contextlib.nullcontext)
    monkeypatch.setattr(driver, "is_capturing", lambda stream: stream == 7)
    with pytest.raises(credit.CreditError, match="pass PyTorch tensors"):
        model_for_scratch([on_gpu])


def test_ptx_names_a_read_only_array_that_a_stage_writes():
    x = np.ones((2, 4), np.float32)
    with pytest.raises(ValueError, match="writes to h, which is read-only"):
        sync.Pipeline([stage()]).ptx(x=x, h=np.broadcast_to(x, x.shape), delay=0)


@pytest.mark.parametrize("launch", ["dependent", "streams", "stream"])
def test_a_stage_over_the_simulators_limit_stops_those_before_it(launch):
    first, wide = stage(name="first"), sync.Stage(double, ["x", "y", "delay"], (2, 2), (16, 16))
    x, h = np.ones((4, 4), np.float32), poison((2, 2))
    with credit.simulate(max_threads=512), pytest.raises(credit.CreditError, match="1,024 threads"):
        sync.Pipeline([first, wide], launch=launch)(x=x, h=h, y=poison((2, 2)), delay=0)
    assert np.isnan(h).all()


def test_an_axis_among_a_row_stages_arguments_must_be_the_last():
    pipeline, arrays = before_rows(ops.softmax, ["h", "axis"]), {name: poison((2, 2)) for name in "hy"}
    with credit.simulate():
        with pytest.raises(credit.CreditError, match="axis is 0, but a stage waits for rows along the last"):
            pipeline(x=np.ones((4, 4), np.float32), **arrays, delay=0, axis=0)
        assert np.isnan(arrays["h"]).all()
        pipeline(x=np.ones((4, 4), np.float32), **arrays, delay=0, axis=-1)
    assert (arrays["y"] == 0.25).all()
