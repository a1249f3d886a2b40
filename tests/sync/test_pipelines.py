"""Every policy, order and way of launching gives NumPy's result, however few blocks the device holds."""

import contextlib
import itertools
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numba import cuda
from scipy import ndimage

import credit_numba as credit
from credit_numba import ops, sync
from credit_numba.sync import launching
from credit_numba.sync.policies import longest_halo
from credit_numba.testing import assert_close
from tests.sync.kernels import BLOCK, SIDE, box_filter, double, fold_slices, matmul, poison, whole_numbers

sizes = st.integers(1, 4)
modes = st.sampled_from(launching.MODES)
devices = st.fixed_dictionaries({"seed": st.integers(0, 999), "resident_blocks": st.integers(2, 9)})
on_both = pytest.mark.parametrize("on_gpu", [False, pytest.param(True, marks=pytest.mark.gpu)])


def backwards(position, rows, columns):
    return sync.row_major(rows * columns - 1 - position, rows, columns)


def pairs_of_rows(row, column, rows, columns):
    return -(row // 2), columns * min(2, rows - row // 2 * 2)


orders = st.sampled_from([sync.row_major, sync.column_major, sync.grouped(2), sync.grouped(3), backwards])
policies = st.sampled_from([sync.Tile(), sync.Row(), pairs_of_rows])


def running(on_gpu, device):
    return contextlib.nullcontext() if on_gpu else credit.simulate(**device)


@on_both
@settings(max_examples=25)
@given(
    st.tuples(sizes, sizes, sizes),
    st.lists(orders, min_size=4, max_size=4),
    policies,
    policies,
    modes,
    devices,
)
def test_two_producers_and_two_consumers(on_gpu, shape, order, first, second, mode, device):
    rows, inner, columns = shape
    left = sync.Stage(double, ["x", "a", "delay"], (rows, inner), BLOCK, order=order[0])
    right = sync.Stage(double, ["w", "b", "delay"], (inner, columns), BLOCK, order=order[1])
    product = sync.Stage(matmul, ["a", "b", "c"], (rows, columns), BLOCK, order=order[2])
    again = sync.Stage(double, ["a", "d", "delay"], (rows, inner), BLOCK, order=order[3])
    last = sync.Stage(double, ["c", "e", "delay"], (rows, columns), BLOCK)
    dependencies = [
        sync.Dependency(left, "a", product, first),
        sync.Dependency(right, "b", product, second),
        sync.Dependency(left, "a", again, second),
        sync.Dependency(product, "c", last),
    ]
    pipeline = sync.Pipeline([last, again, product, right, left], dependencies, launch=mode)
    x, w = whole_numbers((rows, inner)), whole_numbers((inner, columns), seed=1)
    like = {"a": x, "b": w, "c": x @ w, "d": x, "e": x @ w}
    written = {name: np.full_like(array, np.nan) for name, array in like.items()}
    with running(on_gpu, device):
        pipeline(x=x, w=w, delay=3, **written)
    np.testing.assert_array_equal(written["d"], 4 * x)
    np.testing.assert_array_equal(written["e"], 8 * x @ w)


@on_both
@settings(max_examples=12)
@given(sizes, sizes, st.integers(1, 3), st.booleans(), modes, devices)
def test_strided(on_gpu, rows, width, slices, in_its_order, mode, device):
    tiles, order = (rows, width * slices), sync.strided(slices) if in_its_order else sync.column_major
    first = sync.Stage(double, ["x", "h", "delay"], tiles, BLOCK, order=order)
    second = sync.Stage(fold_slices, ["h", "y"], (rows, width), BLOCK)
    pipeline = sync.Pipeline(
        [first, second], [sync.Dependency(first, "h", second, sync.Strided(slices))], launch=mode
    )
    x, y = whole_numbers(tiles), poison((rows, width))
    with running(on_gpu, device):
        pipeline(x=x, h=poison(tiles), y=y, delay=3)
    np.testing.assert_array_equal(y, 2 * x.reshape(len(x), slices, -1).sum(1))


def filtered(policy, height, width, mode=None):
    """Of two images."""
    tiles = (height * width, 2)
    first = sync.Stage(double, ["x", "h", "delay"], tiles, BLOCK)
    second = sync.Stage(box_filter, ["h", "y", "height", "width"], tiles, BLOCK)
    pipeline = sync.Pipeline([first, second], [sync.Dependency(first, "h", second, policy)], launch=mode)
    x, y = whole_numbers(tiles), poison(tiles)
    pipeline(x=x, h=poison(tiles), y=y, height=height, width=width, delay=3)
    expected = ndimage.convolve(2 * x.reshape(2, height, width, -1), np.ones((1, 3, 3, 1)), mode="constant")
    np.testing.assert_array_equal(y, expected.reshape(y.shape))


@on_both
@settings(max_examples=10)
@given(sizes, sizes, modes, devices)
def test_a_convolution_waits_for_its_halo(on_gpu, height, width, mode, device):
    with running(on_gpu, device):
        filtered(sync.Conv2D(height, width, SIDE), height, width, mode)


@pytest.mark.parametrize("seed", range(3))
def test_a_convolution_that_ignores_its_halo_is_caught(seed):
    with pytest.raises(credit.RaceError), credit.simulate(seed):
        filtered(sync.Tile(), 2, 3)


@given(st.tuples(*[st.integers(1, 9)] * 2, st.integers(1, 40), *[st.sampled_from([1, 3, 7])] * 2))
def test_a_halo_is_the_tiles_of_every_pixel_in_reach(sizes):
    (height, width, pixels, down, across), policy = sizes, sync.Conv2D(*sizes)
    tile_of = np.arange(3 * height * width).reshape(3, height, width) // pixels
    for row in range(rows := tile_of.max() + 1):
        reached = ndimage.maximum_filter(tile_of == row, (1, down, across), mode="constant")
        assert set(tile_of[reached]) <= policy.halo(row, rows)
        assert row == rows - 1 or set(tile_of[reached]) == policy.halo(row, rows)
        assert len(policy.halo(row, rows)) <= longest_halo(policy)


def test_a_halo_stays_within_its_image():
    policy = sync.Conv2D(height=4, width=4, pixels=4)
    assert [policy.halo(row, 8) for row in (0, 1, 3, 4, 7)] == [{0, 1}, {0, 1, 2}, {2, 3}, {4, 5}, {6, 7}]


@credit.jit(cluster=2)
def add_in_parts(stage, total):
    row, column = stage.tile()
    cuda.atomic.add(
        total, (row * SIDE + cuda.threadIdx.y, column * SIDE + cuda.threadIdx.x), 1 + stage.split()
    )
    stage.post(row, column)


@credit.jit
def copy_from_one_thread(stage, x, y):
    row, column = stage.tile()
    stage.wait_alone(x[1:], row, column)  # a view counts as its array
    for i in range(row * SIDE, (row + 1) * SIDE):
        for j in range(column * SIDE, (column + 1) * SIDE):
            y[i, j] = x[i, j]
    stage.post_alone(row, column)


@pytest.mark.parametrize("mode", ["dependent", "streams"])
def test_a_tile_needs_every_block_of_every_split(backend, assembled_once, mode):
    first = sync.Stage(add_in_parts, ["total"], (2, 2), BLOCK, splits=3)
    second = sync.Stage(copy_from_one_thread, ["total", "y"], (2, 2), 1)
    pipeline, y = (
        sync.Pipeline([first, second], [sync.Dependency(first, "total", second)], launch=mode),
        poison((2, 2)),
    )
    for _ in range(2):
        pipeline(total=np.zeros_like(y), y=y)
        assert (y == 2 * (1 + 2 + 3)).all()


@pytest.mark.parametrize(("cluster", "keep"), [(2, "shared"), (1, "registers")])
def test_a_row_function_between_two_tiled_kernels(backend, request, cluster, keep):
    if backend == "simulator" and cluster > 1:
        request.getfixturevalue("assembled_once")
    tiles, schedule = (2, 32), credit.Schedule(cluster, 32, keep)
    first = sync.Stage(double, ["x", "h", "delay"], tiles, BLOCK)
    norm = sync.RowStage(
        ops.rms_norm, ["h", "gain"], ["n"], 4, SIDE, constants={"eps": 0.5}, schedule=schedule
    )
    last = sync.Stage(copy_from_one_thread, ["n", "y"], (2, 1), 1)
    in_pairs = sync.Dependency(norm, "n", last, lambda row, column, rows, columns: (0, rows))
    pipeline = sync.Pipeline([first, norm, last], [sync.Dependency(first, "h", norm), in_pairs])
    x, gain, n, y = whole_numbers(tiles), np.arange(64, dtype=np.float32), poison(tiles), poison((2, 1))
    pipeline(x=x, h=poison(tiles), gain=gain, n=n, y=y, delay=5)
    assert_close(n, 2 * x / np.sqrt((4.0 * x * x).mean(-1, keepdims=True) + 0.5) * gain)
    np.testing.assert_array_equal(y, n[:, :SIDE])


def chain(tiles, order=sync.row_major, **options):
    first = sync.Stage(double, ["x", "h", "delay"], tiles, BLOCK, name="first")
    second = sync.Stage(double, ["h", "y", "no_delay"], tiles, BLOCK, order=order, name="second")
    arguments = {
        "x": whole_numbers(tiles),
        "h": poison(tiles),
        "y": poison(tiles),
        "delay": 60,
        "no_delay": 0,
    }
    return sync.Pipeline([first, second], [sync.Dependency(first, "h", second)], **options), arguments


@pytest.mark.parametrize(("mode", "overlaps"), [("dependent", True), ("streams", True), ("stream", False)])
def test_a_trace_shows_whether_stages_overlap(mode, overlaps, tmp_path):
    pipeline, arguments = chain((2, 2), launch=mode)
    with credit.simulate():
        timeline = pipeline.trace(**arguments)
    first, second = (
        {span.tile: span for span in timeline.spans if span.stage == name} for name in ("first", "second")
    )
    assert len(first) == len(second) == 4
    assert (second[1, 1].end < first[0, 0].end) == overlaps
    assert (second[0, 0].waited > 30) == overlaps
    timeline.save(tmp_path / "trace.json")
    slices = [
        event
        for event in json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
        if event["ph"] == "X"
    ]
    assert sum(event["name"].startswith("tile") for event in slices) == 8
    lanes = [[span for span in first.values() if span.lane == lane] for lane in range(4)]
    assert all(a.end <= b.start for lane in lanes for a, b in itertools.pairwise(lane))
    if mode == "dependent":
        timeline.plot(tmp_path / "trace.png")
        assert (tmp_path / "trace.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(("resident_blocks", "wait_kernels"), [(8, 0), (7, 1)])
def test_the_wait_kernel_is_left_out_of_one_wave(resident_blocks, wait_kernels, monkeypatch):
    pipeline, arguments = chain((2, 2), launch="streams")
    with credit.simulate(resident_blocks=resident_blocks, arch="sm_80") as device:
        launched, launch = [], device.launch
        monkeypatch.setattr(
            device, "launch", lambda *given: (launched.append(given[0].__name__), launch(*given))
        )
        pipeline(**arguments)
    assert launched.count("wait_for_start") == wait_kernels
    np.testing.assert_array_equal(arguments["y"], 4 * arguments["x"])


def test_consumers_that_starve_their_producer_are_caught(monkeypatch):
    def run_on_some_seeds():
        for seed in range(4):
            pipeline, arguments = chain((3, 3), backwards, launch="streams")
            with credit.simulate(seed, resident_blocks=2):
                pipeline(**arguments | {"delay": 0})

    run_on_some_seeds()
    monkeypatch.setattr(launching, "_fit_in_one_wave", lambda *arguments: True)
    with pytest.raises(credit.DeadlockError, match="cannot start"):
        run_on_some_seeds()


def test_a_race_within_a_stage_names_the_kernels_own_parameter():
    @credit.jit
    def all_write(stage, own):
        own[0] = 1

    with pytest.raises(credit.RaceError, match=r"race on own\[0\](?s:.*)tile \(0, 1\)"), credit.simulate():
        sync.Pipeline([sync.Stage(all_write, ["x"], (1, 2), 1)])(x=np.zeros(1))


def test_ptx_shows_what_numba_would_refuse():
    @credit.jit
    def untyped(stage, x):
        x[0, 0] = len({1: 2})

    pipeline, arguments = chain((2, 2))
    rows = sync.RowStage(ops.softmax, ["y"], ["z"], 4, SIDE)
    texts = sync.Pipeline([*pipeline._graph.stages, rows]).ptx(**arguments, z=poison((2, 2)), arch="sm_80")
    assert [".target sm_80" in text for text in texts] == [True] * 3
    assert ["softmax" in text for text in texts] == [False, False, True]
    with pytest.raises(Exception, match="DictType"):
        sync.Pipeline([sync.Stage(untyped, ["x"], (1, 1), 1)]).ptx(x=arguments["x"])


def test_a_post_with_no_release_is_caught(monkeypatch):
    @credit.jit(device=True)
    def relaxed(array, index, value, scope):
        cuda.atomic.add(array, index, value)

    monkeypatch.setattr("credit_numba.sync.handle.add_release", relaxed)
    pipeline, arguments = chain((1, 1))
    with pytest.raises(credit.RaceError), credit.simulate():
        pipeline(**arguments)


def test_stages_keep_the_order_in_which_they_are_listed():
    a, b, c = (sync.Stage(double, [*pair, "delay"], (1, 1), BLOCK) for pair in ("xh", "hy", "yz"))
    x, (h, y, z) = whole_numbers((1, 1)), (poison((1, 1)) for _ in "hyz")
    with credit.simulate():
        sync.Pipeline([a, b, c], [sync.Dependency(a, "h", b)], launch="stream")(x=x, h=h, y=y, z=z, delay=0)
    np.testing.assert_array_equal(z, 8 * x)


def test_a_row_stage_follows_a_value_that_its_function_reads(backend):
    scale, x, y = 1, whole_numbers((1, 1)), poison((1, 1))
    pipeline = sync.Pipeline([sync.RowStage(credit.rowwise(lambda x: x * scale), ["x"], ["y"], 2, 2)])
    for scale in (2, 3):
        pipeline(x=x, y=y)
        np.testing.assert_array_equal(y, scale * x)


def test_a_row_stage_stores_rows_on_chip_or_is_refused(backend):
    tiles, ordered = (1, 8), credit.rowwise(lambda x: np.cumsum(np.sort(x))[::2])
    first, last = (
        sync.Stage(double, ["x", "h", "delay"], tiles, BLOCK),
        sync.RowStage(ordered, ["h"], ["y"], 2, 2),
    )
    x, y = whole_numbers(tiles), poison((1, 4))
    sync.Pipeline([first, last], [sync.Dependency(first, "h", last)])(x=x, h=poison(tiles), y=y, delay=5)
    np.testing.assert_array_equal(y, np.sort(2 * x).cumsum(1)[:, ::2])
    with pytest.raises(ValueError, match="a stage has no scratch"):
        sync.Pipeline([last])(h=np.empty((2, 2**21), np.float32), y=np.empty((2, 2**20), np.float32))
