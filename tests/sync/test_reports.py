"""A mistake in a pipeline is reported by stage, tile and line, with its own fix."""

import functools
import re

import numpy as np
import pytest
from numba import cuda

import credit_numba as credit
from credit_numba import ops, sync
from tests.sync.kernels import BLOCK, SIDE, box_filter, double, element, poison

each_seed = pytest.mark.parametrize("seed", range(3))


@credit.jit
def no_post(stage, x, y, delay):
    y[element(stage)] = 1


@credit.jit
def skips_a_post(stage, x, y, delay):
    row, column = stage.tile()
    y[element(stage)] = 1
    if (row, column) != (1, 1):
        stage.post(row, column)  # not always


@credit.jit
def posts_early(stage, x, y, delay):
    row, column = stage.tile()
    stage.post(row, column)  # too soon
    y[element(stage)] = 1


@credit.jit
def posts_with_no_barrier(stage, x, y, delay):
    row, column = stage.tile()
    y[element(stage)] = 1
    if cuda.threadIdx.x + cuda.threadIdx.y == 0:
        stage.post_alone(row, column)


@credit.jit
def posts_the_first_column(stage, x, y, delay):
    y[element(stage)] = 1
    stage.post(stage.tile()[0], 0)


@credit.jit
def posts_from_one_thread(stage, x, y, delay):
    row, column = stage.tile()
    if cuda.threadIdx.x == 0:
        stage.post(row, column)  # some threads
    else:
        stage.post(row, column)  # the others


@credit.jit
def posts_transposed(stage, x, y, delay):
    row, column = stage.tile()
    y[element(stage)] = 1
    stage.post(column, row)


@credit.jit
def goes_by_its_index(stage, x, y, delay):
    row, column = divmod(3 - cuda.blockIdx.x, 2)
    y[SIDE * row + cuda.threadIdx.y, SIDE * column + cuda.threadIdx.x] = 1
    stage.post(*stage.tile())


@credit.jit
def no_wait(stage, source, y, delay):
    y[element(stage)] = source[element(stage)]


@credit.jit
def waits_alone(stage, source, y, delay):
    row, column = stage.tile()
    if cuda.threadIdx.x + cuda.threadIdx.y == 0:
        stage.wait_alone(source, row, column)
    for _ in range((cuda.threadIdx.x + cuda.threadIdx.y) * 20):
        cuda.nanosleep(1000)
    y[element(stage)] = source[element(stage)]


def report(error, seed, producer=double, consumer=double, policy=sync.Tile()):  # noqa: B008
    first = sync.Stage(producer, ["x", "h", "delay"], (2, 2), BLOCK, name="first")
    if not isinstance(consumer, sync.RowStage):
        consumer = sync.Stage(consumer, ["h", "y", "delay"], (2, 2), BLOCK, name="second")
    pipeline = sync.Pipeline([first, consumer], [sync.Dependency(first, "h", consumer, policy)])
    with pytest.raises(error) as caught, credit.simulate(seed):
        pipeline(**{name: np.zeros((4, 4), np.float32) for name in "xhy"}, delay=0)
    assert "context" not in str(caught.value) and "functools" not in str(caught.value)
    return "\n".join([str(caught.value), *getattr(caught.value, "__notes__", ())])


def at(function, text):
    return rf"\.py:\d+, in {function}\n +{re.escape(text)}"


def says(message, *patterns):
    assert re.search(".*".join(patterns), message, re.DOTALL), message


@each_seed
def test_a_forgotten_post(seed):
    says(
        report(credit.DeadlockError, seed, no_post),
        r"tile \(., .\) of second waited for tile \(., .\) of h",
        at("double", "stage.wait(x, row, column)"),
        r"first did not post tiles \(0, 0\), \(0, 1\), \(1, 0\), \(1, 1\)",
        at("no_post", "def no_post("),
        r"fix: in first, call stage\.post\(row, column\) after",
    )


@each_seed
def test_the_tile_without_a_post_is_named_whichever_was_awaited(seed):
    message = report(credit.DeadlockError, seed, skips_a_post, policy=sync.Row())
    says(message, r"first did not post tile \(1, 1\)\n", at("skips_a_post", "stage.post(row, column)  # not"))


@each_seed
@pytest.mark.parametrize("consumer", [double, sync.RowStage(ops.softmax, ["h"], ["y"], 4, SIDE)])
def test_an_early_post(seed, consumer):
    message = report(credit.RaceError, seed, posts_early, consumer)
    says(
        message,
        at("posts_early", "stage.post(row, column)  # too"),
        at("posts_early", "y[element"),
        "fix: move stage.post after the last write",
    )
    i, j, row, column = map(
        int,
        re.match(
            r"data race on h\[(.), (.)\]: tile \((.), (.)\) of first was posted before", message
        ).groups(),
    )
    assert (row, column) == (i // SIDE, j // SIDE)


def test_a_post_from_one_thread_with_no_barrier():
    says(report(credit.RaceError, 0, posts_with_no_barrier), "was posted before", "post_alone also needs")


@each_seed
def test_a_post_of_another_tile(seed):
    message = report((credit.RaceError, credit.DeadlockError), seed, posts_the_first_column)
    says(message, at("posts_the_first_column", "stage.post("), r"fix: post once .* of stage\.tile\(\)")


@each_seed
def test_a_tile_that_another_block_posts(seed):
    says(
        report(credit.RaceError, seed, posts_transposed), r"tile \((.), (.)\) of first posted tile \(\2, \1\)"
    )


def test_a_block_that_goes_by_its_index():
    says(report(credit.RaceError, 0, goes_by_its_index), r"first reads cuda\.blockIdx, but only stage\.tile")


@each_seed
def test_a_missing_halo(seed):
    first = sync.Stage(double, ["x", "h", "delay"], (6, 1), BLOCK)
    second = sync.Stage(box_filter, ["h", "y", "height", "width"], (6, 1), BLOCK)
    pipeline = sync.Pipeline([first, second], [sync.Dependency(first, "h", second)])
    with pytest.raises(credit.RaceError) as caught, credit.simulate(seed):
        pipeline(**{name: poison((6, 1)) for name in "xhy"}, height=4, width=3, delay=0)
    headline = r"data race on h\[(\d+), .\]: tile \((.), 0\) of box_filter reads tile \((.), 0\) of double, "
    pixel, reader, writer = map(
        int, re.match(headline + r"but waited only for tile \(\2, 0\)", str(caught.value)).groups()
    )
    assert writer == pixel // SIDE != reader
    says(
        str(caught.value),
        at("box_filter", "stage.wait(x,"),
        at("box_filter", "total += x["),
        "fix: .*halo.*Conv2D",
    )


@each_seed
def test_no_wait_at_all(seed):
    message = report(credit.RaceError, seed, consumer=no_wait)
    says(
        message, "of first without waiting for it", r"fix: in second, call stage\.wait\(source, row, column\)"
    )


def test_a_wait_in_another_thread():
    says(
        report(credit.RaceError, 0, consumer=waits_alone), r"fix: .*syncthreads\(\) after a stage\.wait_alone"
    )


def test_other_reports_name_the_tile_and_the_users_lines():
    message = report(credit.CreditError, 0, posts_from_one_thread)
    assert "# some threads" in message and "# the others" in message
    says(message, r"of tile \(., .\) of first", "One thread can call wait_alone or post_alone")


def test_a_missing_wait_for_a_row_stage_names_its_rows():
    rows, second = (
        sync.RowStage(ops.softmax, ["x"], ["h"]),
        sync.Stage(double, ["h", "y", "delay"], (2, 1), BLOCK),
    )
    pipeline = sync.Pipeline([rows, second], [sync.Dependency(rows, "h", second)])
    with pytest.raises(credit.RaceError) as caught, credit.simulate():
        pipeline(**{name: np.ones((4, 2), np.float32) for name in "xhy"}, delay=0)
    says(str(caught.value), r"for every row that it reads: a RowStage's tiles are \(row, 0\)")
    assert "rowwise" not in str(caught.value)


@pytest.mark.parametrize("has_copy", [False, True])
def test_a_call_that_numba_rejects_is_shown_without_the_stages_type(has_copy):
    @credit.jit
    def posts_a_pair(stage, x):
        stage.post(stage.tile())

    first, copy = sync.Stage(posts_a_pair, ["x"], (1, 1), 1), sync.Copy("x", "host", SIDE)
    pipeline = sync.Pipeline(*([first, copy], [sync.Dependency(first, "x", copy)]) if has_copy else [[first]])
    expected = r"^stage.post was given .* takes \(row, column\)"
    with pytest.raises(Exception, match=expected) as caught, credit.simulate():
        pipeline(**{name: poison((1, 1)) for name in pipeline._names})
    assert str(caught.value).endswith("in posts_a_pair\n      stage.post(stage.tile())")


def test_a_name_cannot_control_the_terminal():
    first = sync.Stage(no_post, ["x", "h", "delay"], (1, 1), BLOCK, name="a\x1b[2J")
    second = sync.Stage(double, ["h", "y", "delay"], (1, 1), BLOCK, name="b\x1b[2J")
    pipeline = sync.Pipeline([first, second], [sync.Dependency(first, "h", second)])
    with pytest.raises(credit.DeadlockError) as caught, credit.simulate():
        pipeline(**{name: poison((1, 1)) for name in "xhy"}, delay=0)
    assert "\x1b" not in str(caught.value) + repr(pipeline) + "".join(caught.value.__notes__)


def test_stages_that_share_a_name_are_numbered():
    stages = [sync.Stage(double, [*pair, "delay"], (1, 1), BLOCK) for pair in ("xh", "hy")]
    stages.append(sync.Stage(double, ["y", "z", "delay"], lambda z: (1, 1), BLOCK, name="double_2"))
    pipeline = sync.Pipeline(stages, [sync.Dependency(stages[0], "h", stages[1])], launch="stream")
    with credit.simulate():
        timeline = pipeline.trace(**{name: poison((1, 1)) for name in "xhyz"}, delay=0)
    assert [span.stage for span in timeline.spans] == ["double_1", "double_3", "double_2"]
    assert repr(pipeline) == (
        "<pipeline double_1(x, h, delay), double_3(h, y, delay), double_2(y, z, delay); "
        "h: double_1 -> double_3>"
    )
    assert repr(stages[0]) == "<stage double(x, h, delay), (1, 1) tiles>"
    assert repr(stages[2]) == "<stage double_2(y, z, delay), tiles from the arguments>"


@pytest.mark.parametrize("wrap", [tuple, list])
@pytest.mark.parametrize(
    "use",
    [
        lambda deep: double[deep, 1],
        lambda deep: double[1, (1, deep)],
        lambda deep: double[deep],
        lambda deep: sync.Stage(double, list("xyd"), deep, 1),
        lambda deep: sync.Stage(double, list("xyd"), (deep, 1), 1),
        lambda deep: sync.Stage(double, list("xyd"), (1, 1), deep),
        lambda deep: sync.Stage(double, deep, (1, 1), 1),
        lambda deep: sync.RowStage(ops.softmax, ["x"], ["y"], deep, 1),
        lambda deep: sync.Pipeline(deep),
        lambda deep: sync.Pipeline([sync.Stage(double, list("xyd"), (1, 1), 1)], [deep]),
    ],
)
def test_a_deeply_nested_size_gets_a_short_error(use, wrap):
    with pytest.raises(credit.CreditError) as caught:
        use(functools.reduce(lambda inner, _: wrap([inner]), range(3000), 1))
    assert len(str(caught.value)) < 200
